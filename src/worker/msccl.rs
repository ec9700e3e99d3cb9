//! Gives the library one MSCCL file, and reads from its log whether each call ran it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Mutex, MutexGuard, OnceLock, mpsc};

use rustix::fs::{MemfdFlags, memfd_create};

use super::driver::{Driver, Stop};
use super::launch::Step;
use super::rank::Halt;
use crate::model::{Flavor, Promise, counted, lock};
use crate::wire::{Role, Setup};

const FOLDER: &str = "MSCCL_ALGO_DIR";
const SCHEDULER: &str = "MSCCL_SCHEDULER";
/// A path that cannot exist.
const NO_SCHEDULER: &str = "/dev/null/no-msccl-scheduler.so";
/// Unless the user or the suite says otherwise.
const SWITCHES: [(&str, &str); 5] = [
    ("RCCL_MSCCL_ENABLE", "1"),
    ("RCCL_MSCCL_FORCE_ENABLE", "1"),
    ("RCCL_MSCCL_ENABLE_SINGLE_PROCESS", "1"),
    ("RCCL_MSCCLPP_ENABLE", "0"),
    ("NCCL_MSCCL_ENABLE", "1"),
];
const STARTED: &str = "MSCCL: Initialization finished";
/// Once for each call and rank, from the thread that made the call, before it or its group returns.
const RAN: &str = "Setup Kernel finished";

static LOG: OnceLock<Mutex<Log>> = OnceLock::new();

struct Log {
    file: File,
    /// The start of a line that another thread is still writing.
    unfinished: Vec<u8>,
    /// By thread id.
    runs: HashMap<u32, usize>,
    has_started: bool,
    /// The user asked for the library's `INFO` lines.
    shows_all: bool,
}

/// # Safety
/// No other thread may be using the environment.
pub unsafe fn set_up(setup: &Setup) -> Result<(), String> {
    // SAFETY: the caller's promise.
    let set = |name: &str, value: &str| unsafe { std::env::set_var(name, value) };
    let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
    let xml = match &setup.role {
        Role::Ranks(assignment) if assignment.layout.msccl.is_some() => &assignment.msccl_xml,
        _ => {
            // With no directory, the usual plug-in queries a cloud's metadata address.
            if is_unset(FOLDER) && is_unset(SCHEDULER) {
                set(SCHEDULER, NO_SCHEDULER);
            }
            return Ok(());
        }
    };
    let failed = |error| format!("cannot set up the MSCCL file: {error}");
    let (folder, file) = (folder_with(xml).map_err(failed)?, memory_file("log").map_err(failed)?);
    let level = std::env::var("NCCL_DEBUG").unwrap_or_default().to_ascii_uppercase();
    SWITCHES.iter().filter(|(name, _)| is_unset(name)).for_each(|(name, value)| set(name, value));
    set(FOLDER, &folder);
    set(SCHEDULER, NO_SCHEDULER);
    set("NCCL_DEBUG", "INFO");
    set("NCCL_DEBUG_SUBSYS", "INIT,COLL,ENV");
    set("NCCL_DEBUG_FILE", &format!("/proc/self/fd/{}", file.as_raw_fd()));
    let shows_all = matches!(level.as_str(), "INFO" | "TRACE");
    let (unfinished, runs) = Default::default();
    LOG.get_or_init(|| Mutex::new(Log { file, unfinished, runs, has_started: false, shows_all }));
    Ok(())
}

fn memory_file(name: &str) -> io::Result<File> {
    Ok(memfd_create(format!("cclcheck-msccl-{name}"), MemfdFlags::CLOEXEC)?.into())
}

/// A directory that holds one file and ends with the process, however that ends: the `/proc`
/// listing of a thread with a descriptor table of its own, in which only that file is open.
fn folder_with(xml: &[u8]) -> io::Result<String> {
    let mut file = memory_file("file")?;
    file.write_all(xml)?;
    let (kept, (sender, answer)) = (file.as_raw_fd(), mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        let thread = rustix::thread::gettid().as_raw_nonzero();
        let folder = format!("/proc/self/task/{thread}/fd");
        let _ = sender.send(keep_only(kept, &folder).map(|()| folder));
        loop {
            std::thread::park();
        }
    })?;
    answer.recv().map_err(io::Error::other)?
}

fn keep_only(kept: i32, folder: &str) -> io::Result<()> {
    // Containers often forbid `unshare`, and old kernels lack `close_range`.
    // SAFETY: both give this thread a copy of the table, and the range holds no open descriptor.
    let is_own = unsafe {
        libc::unshare(libc::CLONE_FILES) == 0
            || libc::syscall(libc::SYS_close_range, i32::MAX, i32::MAX, libc::CLOSE_RANGE_UNSHARE)
                == 0
    };
    if !is_own {
        return Err(io::Error::last_os_error());
    }
    let open = std::fs::read_dir(folder)?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for descriptor in open.filter(|&descriptor| descriptor != kept).collect::<Vec<i32>>() {
        // SAFETY: it is this thread's own copy, which nothing uses.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// The log as far as it is written. Warnings go on to the worker's own output.
fn read_log() -> Option<MutexGuard<'static, Log>> {
    let mut guard = lock(LOG.get()?);
    let log = &mut *guard;
    let _ = log.file.read_to_end(&mut log.unfinished);
    let whole = log.unfinished.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    for line in String::from_utf8_lossy(log.unfinished.drain(..whole).as_slice()).lines() {
        log.has_started |= line.contains(STARTED);
        if let Some(thread) = thread_of(line).filter(|_| line.contains(RAN)) {
            *log.runs.entry(thread).or_default() += 1;
        }
        if log.shows_all || !line.contains(" INFO ") {
            let _ = writeln!(io::stdout(), "{line}");
        }
    }
    Some(guard)
}

/// A line starts with `host:process:thread [device]`, perhaps after a time.
fn thread_of(line: &str) -> Option<u32> {
    line.split_once(" NCCL INFO ")?.0.rsplit_once(" [")?.0.rsplit(':').next()?.parse().ok()
}

pub fn pass_on_warnings() {
    drop(read_log());
}

/// How often this thread's calls have run the file since it last asked.
pub fn take_runs() -> usize {
    let thread = || rustix::thread::gettid().as_raw_nonzero().get() as u32;
    read_log().and_then(|mut log| log.runs.remove(&thread())).unwrap_or(0)
}

impl Driver {
    /// After init. A library that still has MSCCL but did not start it goes on, to fail its cases.
    pub fn confirm_msccl(&self) -> Result<(), Stop> {
        let has_started = read_log().is_none_or(|log| log.has_started);
        if has_started || !self.context.backend.library.loads_msccl_from_nowhere() {
            return Ok(());
        }
        let detail = "the library's MSCCL functions do nothing".to_owned();
        Err(self.blame_all(Halt::broken(Promise::HasMsccl, detail)))
    }

    /// After this thread has made a group's calls for each of its ranks.
    pub fn prove_msccl(&self, step: Step) -> Result<(), Stop> {
        let layout = &self.context.assignment.layout;
        let Some(file) = &layout.msccl else { return Ok(()) };
        let calls =
            self.ranks.iter().flat_map(|rank| step.calls().map(|(_, call)| (rank.index, call)));
        let served: Vec<_> =
            calls.map(|(rank, call)| file.serves(call, step.program, rank, layout.ranks)).collect();
        let (expected, ran) = (served.iter().filter(|&&served| served).count(), take_runs());
        // Some releases run a whole group without MSCCL if one of its calls has no file.
        let may_fall_back = step.group.calls.len() > 1
            && served.contains(&false)
            && self.context.backend.info.flavor != Flavor::Reference;
        if ran == expected || (ran == 0 && may_fall_back) {
            return Ok(());
        }
        let promise =
            if ran < expected { Promise::RunsItsFile } else { Promise::KeepsFileToItsCalls };
        let mut detail = format!(
            "the log shows {} of {} by this thread, expected {expected}",
            counted(ran as u64, "run"),
            file.name
        );
        if read_log().is_some_and(|log| !log.has_started) {
            detail += "; MSCCL did not start: it is switched off, or not built in";
        }
        Err(self.blame_all(Halt::broken(promise, detail)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_folder_holds_only_the_file() {
        let entries = std::fs::read_dir(folder_with(b"<algo/>").unwrap()).unwrap();
        let contents: Vec<_> =
            entries.map(|entry| std::fs::read(entry.unwrap().path()).unwrap()).collect();
        assert_eq!(contents, [b"<algo/>"]);
    }

    #[test]
    fn the_thread_is_read_from_both_forms_of_line() {
        assert_eq!(thread_of("node-1:70:73 [2] NCCL INFO MSCCL: typeMask 83 [x]"), Some(73));
        assert_eq!(thread_of("[2025-01-01 10:00:00] node:70:74 [0] NCCL INFO MSCCL:"), Some(74));
    }
}
