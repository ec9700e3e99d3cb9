//! Ends the processes that a library has started, and that have left their worker's process group.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;

use rustix::process::{Pid, Signal, kill_process};

use crate::wire::WORKER_VARIABLE;

static MARK: OnceLock<String> = OnceLock::new();

/// The value of a variable that workers get, and hand down.
pub fn mark() -> &'static str {
    MARK.get_or_init(|| format!("{:x}", RandomState::new().hash_one(std::process::id())))
}

pub fn end_strays() {
    let (Some(mark), Ok(entries)) = (MARK.get(), std::fs::read_dir("/proc")) else { return };
    let entry = format!("{WORKER_VARIABLE}={mark}");
    for id in entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok()) {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        if environment.split(|&byte| byte == 0).any(|it| it == entry.as_bytes()) {
            let _ = Pid::from_raw(id).map(|id| kill_process(id, Signal::KILL));
        }
    }
}
