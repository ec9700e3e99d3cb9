//! What a worker prints. It goes to a file in memory, not a pipe, so that the worker can read the
//! library's log as soon as a call returns, and the supervisor can still read it after a crash.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, OFlags, SealFlags};

/// Older output is given back to the system, read or not.
const KEPT_BYTES: u64 = 16 << 20;

/// How the standard library's panic starts.
pub const NO_THREAD: &str = "failed to spawn thread";

/// Whether a sanitizer's report begins with this line.
pub fn is_sanitizer_report(line: &str) -> bool {
    let line = console::strip_ansi_codes(line);
    let names_one = |level| {
        let tool = line.split_once(level).and_then(|(_, rest)| rest.split(':').next());
        tool.is_some_and(|tool| tool.ends_with("Sanitizer"))
    };
    line.contains(": runtime error: ") || ["ERROR: ", "WARNING: "].into_iter().any(names_one)
}

pub struct Output {
    file: File,
    read_to: u64,
}

impl Output {
    pub fn create() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(rustix::fs::memfd_create("cclcheck-output", flags)?);
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        // A library that opens /dev/stdout to write over it is refused, and keeps its own stream.
        file.write_all(b"\n")?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self { file, read_to: 1 })
    }

    pub fn open(file: File) -> Self {
        Self { file, read_to: 1 }
    }

    pub fn writer(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    fn length(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.len())
    }

    fn read(&self, start: u64, end: u64) -> Vec<u8> {
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        if self.file.read_exact_at(&mut bytes, start).is_err() {
            bytes.clear();
        }
        bytes
    }

    /// The whole lines that have come since the last call.
    pub fn take_lines(&mut self) -> String {
        let end = self.length();
        let start = self.read_to.max(end.saturating_sub(KEPT_BYTES));
        let mut bytes = self.read(start, end);
        bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1));
        self.read_to = start + bytes.len() as u64;
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn last(&self, bytes: u64) -> String {
        let end = self.length();
        String::from_utf8_lossy(&self.read(end.saturating_sub(bytes), end)).into_owned()
    }

    pub fn forget_old(&self) {
        if let Some(old @ 1..) = self.length().checked_sub(KEPT_BYTES) {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = rustix::fs::fallocate(&self.file, flags, 0, old);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_line_is_taken_once_and_only_when_it_is_whole() {
        let mut output = Output::create().unwrap();
        let mut writer = output.writer().unwrap();
        writer.write_all(b"one\ntw").unwrap();
        assert_eq!(output.take_lines(), "one\n");
        writer.write_all(b"o\n").unwrap();
        assert_eq!([output.take_lines(), output.take_lines()], ["two\n", ""]);
    }

    #[test]
    fn a_flood_takes_bounded_memory_and_its_end_is_kept() {
        let output = Output::create().unwrap();
        let mut writer = output.writer().unwrap();
        writer.write_all(&vec![b'x'; 3 * KEPT_BYTES as usize]).unwrap();
        writer.write_all(b"end").unwrap();
        output.forget_old();
        assert!(writer.metadata().unwrap().blocks() * 512 < 2 * KEPT_BYTES);
        assert_eq!(output.last(4), "xend");
    }
}
