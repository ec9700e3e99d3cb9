//! Opens the report files, and harms no other file.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use same_file::Handle;

use crate::model::ReportKind;
use crate::report::{Html, JsonLines, Junit, ReportFile, Reports};

/// What a command reads, and where its reports go.
#[derive(Default)]
pub struct Files {
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<(ReportKind, PathBuf)>,
}

/// Opens all that it can, so that no older report outlives a failed start.
pub fn open(reports: &mut Reports, files: &Files) -> Result<(), String> {
    let mut opener = Opener { taken: files.inputs.clone(), has_taken_stdout: false };
    let mut add = |(kind, path): &(ReportKind, PathBuf)| {
        let file = opener.open(*kind, path).map_err(|error| {
            io::Error::other(format!("cannot write the report {}: {error}", path.display()))
        })?;
        match kind {
            ReportKind::Junit => reports.add(Junit::new(file)?),
            ReportKind::Json => reports.add(JsonLines(file)),
            ReportKind::Html => reports.add(Html::new(file)?),
        }
        Ok(())
    };
    let results: Vec<io::Result<()>> = files.outputs.iter().map(&mut add).collect();
    if opener.has_taken_stdout {
        // The console makes way, so that the report can be piped.
        let _ = rustix::stdio::dup2_stdout(io::stderr());
    }
    results.into_iter().try_for_each(|result| result.map_err(|error| error.to_string()))
}

/// `O_PATH` needs no right to read, and does not wait for a pipe's other end.
fn identity(path: &Path) -> Option<Handle> {
    Handle::from_file(File::options().read(true).custom_flags(libc::O_PATH).open(path).ok()?).ok()
}

struct Opener {
    /// Paths, since there may be more inputs than descriptors.
    taken: Vec<PathBuf>,
    has_taken_stdout: bool,
}

impl Opener {
    fn open(&mut self, kind: ReportKind, path: &Path) -> io::Result<ReportFile> {
        if kind == ReportKind::Junit && path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return self.open(kind, &new_file_in(path)?);
        }
        let path = if path == "-" { Path::new("/dev/stdout") } else { path };
        // A terminal or /dev/null can take any number of writers.
        let is_shared = std::fs::metadata(path).is_ok_and(|it| it.file_type().is_char_device());
        if let Some(existing) = identity(path).filter(|_| !is_shared) {
            if self.taken.iter().filter_map(|it| identity(it)).any(|it| it == existing) {
                return Err(io::Error::other("it is already in use in this command"));
            }
            self.taken.push(path.to_owned());
            // Opening it again would write over what is there.
            for (stream, is_stdout) in [(Handle::stdout()?, true), (Handle::stderr()?, false)] {
                if stream == existing {
                    self.has_taken_stdout |= is_stdout;
                    return Ok(ReportFile::new(path, stream.as_file().try_clone()?, false));
                }
            }
        }
        let file = File::options().write(true).create(true).truncate(false).open(path)?;
        let opened = file.metadata()?;
        if opened.is_file() {
            self.taken.push(path.to_owned());
            // Some file systems have no locks, and that is no reason to refuse.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                return Err(io::Error::other("another run is writing it"));
            }
            if opened.len() > 0 && ReportKind::of_file(path) != Some(kind) {
                return Err(io::Error::other(format!("it exists, and is no {kind} report")));
            }
            file.set_len(0)?;
        }
        Ok(ReportFile::new(path, file, opened.is_file()))
    }
}

/// Numbered as gtest does it.
fn new_file_in(folder: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let mut path = folder.join("cclcheck.xml");
    for number in 1u64.. {
        match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|_| path),
        }
        path = folder.join(format!("cclcheck_{number}.xml"));
    }
    unreachable!("no folder holds that many files")
}

/// Writes a text that begins with `mark` to a file, or for `-` to standard output. Like a report,
/// it replaces only an empty file or one of its own kind, and so never an input.
pub fn save(path: &Path, text: &str, mark: &str, kind: &str) -> Result<(), String> {
    let write = || {
        if path == "-" {
            return io::stdout().write_all(text.as_bytes());
        }
        let mut start = Vec::new();
        if path.is_file() {
            File::open(path)?.take(mark.len() as u64).read_to_end(&mut start)?;
        }
        match start.is_empty() || start == mark.as_bytes() {
            true => std::fs::write(path, text),
            false => Err(io::Error::other(format!("it exists, and is no {kind}"))),
        }
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}
