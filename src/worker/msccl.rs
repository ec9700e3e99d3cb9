//! Gives the library one MSCCL file.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc;

use rustix::fs::{MemfdFlags, memfd_create};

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
