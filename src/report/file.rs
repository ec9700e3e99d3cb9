//! A file that a report goes to.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

pub struct ReportFile {
    path: PathBuf,
    file: File,
}

impl ReportFile {
    /// Empties it at once, so that an older report cannot pass for this run's.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = File::create(path).map_err(|error| explain(path, &error))?;
        Ok(Self { path: path.to_owned(), file })
    }

    /// False for a pipe or a device, where nothing can be taken back.
    pub fn is_rewritable(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| metadata.is_file())
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).map_err(|error| explain(&self.path, &error))
    }

    pub fn replace(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_rewritable() {
            let emptied = self.file.set_len(0).and_then(|()| self.file.rewind());
            emptied.map_err(|error| explain(&self.path, &error))?;
        }
        self.append(bytes)
    }
}

fn explain(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write the report {}: {error}", path.display()))
}
