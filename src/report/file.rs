//! A file that a report goes to.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

pub struct ReportFile {
    path: PathBuf,
    file: File,
    /// False for a pipe, a device or a log that others write to, where nothing can be taken back.
    pub is_rewritable: bool,
}

impl ReportFile {
    /// `file` is empty, if it is rewritable.
    pub fn new(path: &Path, file: File, is_rewritable: bool) -> Self {
        Self { path: path.to_owned(), file, is_rewritable }
    }

    /// A failed write is taken back where possible, because half a report can read as a pass.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let start = if self.is_rewritable { self.file.stream_position().ok() } else { None };
        self.file.write_all(bytes).map_err(|error| {
            let _ = start.map(|start| self.cut_to(start));
            self.explain(&error)
        })
    }

    pub fn replace(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_rewritable {
            self.cut_to(0).map_err(|error| self.explain(&error))?;
        }
        self.append(bytes)
    }

    fn cut_to(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        self.file.seek(io::SeekFrom::Start(length)).map(drop)
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::other(format!("cannot write the report {}: {error}", self.path.display()))
    }
}
