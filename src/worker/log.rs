//! Reads the library's log from this worker's own output: why a call failed, and what it ran.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, OnceLock};

use crate::model::{Choice, Promise, Symptom, clipped, lock};
use crate::wire::{Output, Pass, is_sanitizer_report};

const INFO: &str = " NCCL INFO ";
const WARNING: &str = " NCCL WARN ";
/// RCCL's own level, which `ncclGetLastError` does not keep.
const FATAL: &str = "[FATAL ERROR]: ";
const MSCCL_STARTED: &str = "MSCCL: Initialization finished";
/// Once for each call and rank, from the thread that made the call, before it or its group returns.
const MSCCL_RAN: &str = "Setup Kernel finished";
const MSCCL_DROPPED: &str = "so disabling MSCCL";

/// RCCL gives this advice on the host in every init, whatever becomes of the call.
const ADVICE: [&str; 3] = ["iommu=pt", "NUMA auto balancing", "LL cutoff points"];

const MOST_WARNINGS: usize = 1000;
const MOST_REPORTED_FOR_A_CASE: usize = 8;

static LOG: OnceLock<Mutex<Log>> = OnceLock::new();

#[derive(Default)]
pub struct Heard {
    warnings: BTreeSet<String>,
    /// By thread id.
    msccl_runs: HashMap<u32, usize>,
    pub msccl_has_started: bool,
    /// Why the library will not use the MSCCL file.
    pub msccl_refusal: Option<String>,
    in_case: InCase,
    unreported: Remarks,
}

/// What is heard at start-up goes with the first case.
#[derive(Default)]
pub struct Remarks {
    pub warnings: BTreeSet<String>,
    /// The first line of the first report.
    pub sanitizer: Option<String>,
}

impl Remarks {
    /// A sanitizer's report is blamed on this rank.
    pub fn add_to(self, pass: &mut Pass, rank: u32) {
        let report = |detail| Symptom::Broken { promise: Promise::SatisfiesSanitizers, detail };
        pass.failures.extend(self.sanitizer.map(|detail| (rank, report(detail))));
        pass.warnings.extend(self.warnings);
    }
}

#[derive(Default)]
pub struct InCase {
    fatal: BTreeSet<String>,
    warnings: BTreeSet<String>,
    pub choices: BTreeSet<Choice>,
}

pub struct Log {
    output: Output,
    /// The file that the user wanted the log in.
    copy: Option<File>,
    pub heard: Heard,
}

pub fn set_up() -> io::Result<()> {
    // Like the library, go on without a file that cannot be made.
    let pattern = std::env::var(crate::wire::LOG_COPY_VARIABLE).ok();
    let copy = pattern.and_then(|pattern| File::create(file_name(&pattern)).ok());
    let output = Output::open(io::stdout().as_fd().try_clone_to_owned()?.into());
    LOG.get_or_init(|| Mutex::new(Log { output, copy, heard: Heard::default() }));
    Ok(())
}

fn file_name(pattern: &str) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    let host = host.split('.').next().unwrap_or_default();
    pattern.replace("%h", host).replace("%p", &std::process::id().to_string())
}

/// The log as far as it is written.
pub fn read() -> MutexGuard<'static, Log> {
    let mut log = lock(LOG.get().expect("the log is set up before the library is loaded"));
    for line in log.output.take_lines().lines() {
        if let Some(copy) = log.copy.as_mut().filter(|_| line.contains(" NCCL ")) {
            let _ = writeln!(copy, "{line}");
        }
        log.heard.hear(line);
    }
    log
}

pub fn reason(warning: &str) -> Option<String> {
    read().heard.reason(warning)
}

/// How often this thread's calls have run an MSCCL file since it last asked.
pub fn take_msccl_runs() -> usize {
    let thread = rustix::thread::gettid().as_raw_nonzero().get() as u32;
    read().heard.msccl_runs.remove(&thread).unwrap_or(0)
}

pub fn end_case() -> InCase {
    std::mem::take(&mut read().heard.in_case)
}

pub fn take_remarks() -> Remarks {
    std::mem::take(&mut read().heard.unreported)
}

impl Heard {
    fn hear(&mut self, line: &str) {
        if let Some((start, text)) = line.split_once(INFO) {
            self.msccl_has_started |= text.contains(MSCCL_STARTED);
            if let Some(thread) = thread_of(start).filter(|_| text.contains(MSCCL_RAN)) {
                *self.msccl_runs.entry(thread).or_default() += 1;
            }
            self.in_case.choices.extend(Choice::from_log(text));
        } else if let Some((_, text)) = line.split_once(WARNING) {
            let text = clipped(text.trim());
            if self.unreported.warnings.len() < MOST_REPORTED_FOR_A_CASE {
                self.unreported.warnings.insert(text.clone());
            }
            if text.contains(MSCCL_DROPPED) {
                self.msccl_refusal = text.split(", so ").next().map(str::to_owned);
            }
            if self.warnings.len() < MOST_WARNINGS || self.warnings.contains(&text) {
                self.warnings.insert(text.clone());
                self.in_case.warnings.insert(text);
            }
        } else if let Some((_, text)) = line.split_once(FATAL)
            && self.in_case.fatal.len() < MOST_WARNINGS
        {
            self.in_case.fatal.insert(clipped(text.trim()));
        } else if is_sanitizer_report(line) {
            self.unreported.sanitizer.get_or_insert(clipped(&console::strip_ansi_codes(line)));
        }
    }

    /// The library keeps its last warning for ever, so it is the call's own only if the log shows
    /// that it was given in this case.
    fn reason(&self, warning: &str) -> Option<String> {
        if !self.in_case.fatal.is_empty() {
            let lines = Vec::from_iter(self.in_case.fatal.iter().map(String::as_str));
            return Some(clipped(&lines.join(" ")));
        }
        let first_line = warning.lines().next()?.trim();
        if ADVICE.iter().any(|words| first_line.contains(words)) {
            return None;
        }
        if self.in_case.warnings.contains(first_line) {
            return Some(warning.to_owned());
        }
        // Its log is off, or goes elsewhere.
        let is_unheard = !self.warnings.contains(first_line);
        is_unheard.then(|| format!("(its last warning, perhaps of an earlier call) {warning}"))
    }
}

/// A line starts with `host:process:thread [device]`, perhaps after a time.
fn thread_of(start: &str) -> Option<u32> {
    start.rsplit_once(" [")?.0.rsplit(':').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const BAD_ROOT: &str = "Reduce : invalid root 9";

    fn heard(lines: &[&str]) -> Heard {
        let mut heard = Heard::default();
        lines.iter().for_each(|line| heard.hear(&format!("node:70:73 [0] {line}")));
        heard
    }

    #[test]
    fn a_failure_quotes_only_what_was_said_of_it() {
        let warned = format!("init.cc:161 NCCL WARN {BAD_ROOT}");
        let fatal = heard(&[&warned, "[FATAL ERROR]: HSA_NO_SCRATCH_RECLAIM=1 must be set"]);
        assert_eq!(fatal.reason(BAD_ROOT).unwrap(), "HSA_NO_SCRATCH_RECLAIM=1 must be set");
        assert_eq!(heard(&[&warned]).reason(BAD_ROOT).unwrap(), BAD_ROOT);
        assert_eq!(heard(&[]).reason("Missing \"iommu=pt\" from the command line"), None);

        let mut next_case = heard(&[&warned]);
        next_case.in_case = InCase::default();
        assert_eq!(next_case.reason(BAD_ROOT), None);
        assert!(heard(&[]).reason(BAD_ROOT).unwrap().contains("perhaps of an earlier"));
    }

    #[test]
    fn the_thread_is_read_from_both_forms_of_line() {
        assert_eq!(thread_of("node-1:70:73 [2]"), Some(73));
        assert_eq!(thread_of("[2025-01-01 10:00:00] node:70:74 [0]"), Some(74));
    }
}
