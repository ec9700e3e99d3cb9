//! The variables that a worker is started with, so that it never has to change its own.

use std::collections::BTreeMap;

use crate::wire::{LOG_COPY_VARIABLE, Role};

const LEVEL: &str = "NCCL_DEBUG";
const SUBSYSTEMS: &str = "NCCL_DEBUG_SUBSYS";
const LOG_FILE: &str = "NCCL_DEBUG_FILE";
const USUAL_SUBSYSTEMS: &str = "INIT,BOOTSTRAP,ENV";
/// Where the executors log that they have started, and each run.
const MSCCL_SUBSYSTEMS: [&str; 3] = ["INIT", "COLL", "ENV"];

const MSCCL_FOLDER: &str = "MSCCL_ALGO_DIR";
/// The worker puts a folder with its one file there.
const STANDARD_INPUT: &str = "/proc/self/fd/0";
const SCHEDULER: &str = "MSCCL_SCHEDULER";
/// A path that cannot exist.
const NO_SCHEDULER: &str = "/dev/null/no-msccl-scheduler.so";

const GLIBC_TUNABLES: &str = "GLIBC_TUNABLES";
/// Freed blocks in a thread's cache count as in use, so filling caches would look like a leak.
const NO_THREAD_CACHES: &str = "glibc.malloc.tcache_count=0";

const SANITIZERS: [&str; 4] = ["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS", "MSAN_OPTIONS"];

/// What is laid over this process's own environment, which may differ from task to task.
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// The library logs at `INFO` for the worker's sake, and the user did not ask for that.
    pub hides_info: bool,
}

impl Environment {
    pub fn new(variables: BTreeMap<String, String>, role: &Role) -> Self {
        let (has_file, logs_choices) = match role {
            Role::Ranks(own) => (own.layout.msccl.is_some(), own.logs_choices),
            Role::Probe(_) => (false, false),
        };
        let mut own = Self { variables, hides_info: false };
        for name in SANITIZERS {
            // A sanitizer that reports to a file cannot be heard, so it must end the worker.
            if let Some(options) = own.get(name).filter(|options| options.contains("log_path")) {
                own.variables
                    .entry(name.to_owned())
                    .or_insert(options + ":halt_on_error=1:exitcode=1");
            }
        }
        if matches!(role, Role::Ranks(ranks) if !ranks.is_timed) {
            let tunables = own.get(GLIBC_TUNABLES).map_or(String::new(), |theirs| theirs + ":");
            own.set(GLIBC_TUNABLES, &(tunables + NO_THREAD_CACHES));
        }
        // With no directory, the usual plug-in queries a cloud's metadata address.
        if has_file || (own.get(MSCCL_FOLDER).is_none() && own.get(SCHEDULER).is_none()) {
            own.set(SCHEDULER, NO_SCHEDULER);
        }
        let mut needed = Vec::new();
        if has_file {
            own.set(MSCCL_FOLDER, STANDARD_INPUT);
            needed.extend(MSCCL_SUBSYSTEMS);
        }
        needed.extend(logs_choices.then_some("TUNING"));
        if !needed.is_empty() {
            own.log_to_output(&needed);
        }
        own
    }

    /// Has the library log these subsystems where the worker reads, besides what the user asked for.
    fn log_to_output(&mut self, needed: &[&str]) {
        let level = self.get(LEVEL).unwrap_or_default().to_ascii_uppercase();
        self.hides_info = !matches!(level.as_str(), "INFO" | "TRACE");
        if self.hides_info {
            self.set(LEVEL, "INFO");
            self.set(SUBSYSTEMS, &needed.join(","));
        } else {
            self.set(SUBSYSTEMS, &widened(self.get(SUBSYSTEMS).as_deref(), needed));
        }
        self.set(LOG_COPY_VARIABLE, &self.get(LOG_FILE).unwrap_or_default());
        self.set(LOG_FILE, "");
    }

    fn get(&self, name: &str) -> Option<String> {
        let inherited = || Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        self.variables.get(name).cloned().or_else(inherited).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }
}

fn widened(chosen: Option<&str>, needed: &[&str]) -> String {
    let chosen = chosen.unwrap_or(USUAL_SUBSYSTEMS);
    let Some(excluded) = chosen.strip_prefix('^') else {
        return format!("{chosen},{}", needed.join(","));
    };
    let is_spared = |name: &&str| !needed.iter().any(|own| own.eq_ignore_ascii_case(name));
    format!("^{}", excluded.split(',').filter(is_spared).collect::<Vec<_>>().join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_subsystems_are_kept() {
        assert_eq!(widened(Some("NET"), &["TUNING"]), "NET,TUNING");
        assert_eq!(widened(Some("^net,tuning"), &["TUNING"]), "^net");
        assert_eq!(widened(None, &["TUNING"]), "INIT,BOOTSTRAP,ENV,TUNING");
    }
}
