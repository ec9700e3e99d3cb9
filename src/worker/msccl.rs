//! Gives the library one MSCCL file, and reads from its log whether each call ran it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;

use rustix::fs::{MemfdFlags, memfd_create};

use super::driver::{Driver, Stop};
use super::launch::Step;
use super::log;
use super::rank::Halt;
use crate::model::{Flavor, Promise, counted};

/// The worker was started with `MSCCL_ALGO_DIR` naming its standard input, which it does not read.
pub fn set_up(xml: &[u8]) -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdin(File::open(folder_with(xml)?)?)?)
}

/// A directory that holds one file and ends with the process, however that ends: the `/proc`
/// listing of a thread with a descriptor table of its own, in which only that file is open.
fn folder_with(xml: &[u8]) -> io::Result<String> {
    let mut file = File::from(memfd_create("cclcheck-msccl-file", MemfdFlags::CLOEXEC)?);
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

impl Driver {
    /// After init. A library that still has MSCCL but did not start it goes on, to fail its cases.
    pub fn confirm_msccl(&self) -> Result<(), Stop> {
        let is_due = self.context.assignment.layout.msccl.is_some();
        if !is_due
            || log::read().heard.msccl_has_started
            || !self.context.backend.library.loads_msccl_from_nowhere()
        {
            return Ok(());
        }
        let detail = "the library's MSCCL functions do nothing".to_owned();
        Err(self.blame_all(Halt::broken(Promise::HasMsccl, detail)))
    }

    /// Those of calls that the harness made for its own ends.
    pub fn forget_msccl_runs(&self) {
        if self.context.assignment.layout.msccl.is_some() {
            log::take_msccl_runs();
        }
    }

    /// After this thread has made a group's calls for each of its ranks.
    pub fn prove_msccl(&self, step: Step) -> Result<(), Stop> {
        let (layout, library) = (&self.context.assignment.layout, &self.context.backend.info);
        let Some(file) = &layout.msccl else { return Ok(()) };
        let calls =
            self.ranks.iter().flat_map(|rank| step.calls().map(|(_, call)| (rank.index, call)));
        let (served, others): (Vec<_>, Vec<_>) =
            calls.partition(|(rank, call)| file.serves(call, step.program, *rank, layout.ranks));
        let (expected, ran) = (served.len(), log::take_msccl_runs());
        // Some releases run a whole group without MSCCL if one of its calls has no file.
        let may_fall_back =
            step.group.calls.len() > 1 && !others.is_empty() && library.flavor != Flavor::Reference;
        if ran == expected {
            return Ok(());
        }
        let (has_started, refusal) = {
            let heard = &log::read().heard;
            (heard.msccl_has_started, heard.msccl_refusal.clone())
        };
        let declined: Vec<_> =
            served.iter().filter_map(|(_, call)| file.is_declined(call, library)).collect();
        let excuse = match declined.first() {
            Some(reason) if ran + declined.len() == expected => Some((*reason).to_owned()),
            _ if ran > 0 => None,
            _ if may_fall_back => Some("the library runs a mixed group without MSCCL".to_owned()),
            _ => refusal.map(|reason| format!("the library does not load the file: {reason}")),
        };
        if let Some(excuse) = excuse {
            self.context.note_unproven(excuse);
            return Ok(());
        }
        let promise =
            if ran < expected { Promise::RunsItsFile } else { Promise::KeepsFileToItsCalls };
        let mut detail = format!(
            "the log shows {} of {} by this thread, expected {expected}",
            counted(ran as u64, "run"),
            file.name
        );
        if !has_started {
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
}
