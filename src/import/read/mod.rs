//! Reads files of any form, and rebuilds the jobs that they record.

mod flight;
mod groups;
mod log;
mod numbering;
mod recorder;
mod seats;
mod splits;
mod trace;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;

pub use flight::serve_if_decoder;

use super::job::{Form, Job};
use crate::model::{ReportKind, byte_size, counted, printable};
use flight::{Dumps, Encoding};
use trace::Trace;

const MOST_BYTES: u64 = 4 << 30;
const MOST_FILES: usize = 100_000;
const MOST_JOBS: usize = 100;
/// So much of a file tells its form.
const HEAD_BYTES: u64 = 4096;
const ARCHIVE_MARKS: [&[u8]; 5] =
    [b"\x1f\x8b\x08", b"\xfd7zXZ", b"BZh9", b"PK\x03\x04", b"\x28\xb5\x2f\xfd"];

/// The files among these paths and below them. An earlier import's outputs are left out of a folder.
pub fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>, String> {
    let (mut files, mut seen, mut bytes) = (Vec::new(), BTreeSet::new(), 0u64);
    for path in paths {
        let walk = walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|it| it.depth() == 0 || !is_hidden(it.path())) {
            let cannot_read = |error: walkdir::Error| match error.io_error() {
                Some(cause) => {
                    format!("cannot read {}: {cause}", error.path().unwrap_or(path).display())
                }
                None => error.to_string(),
            };
            let entry = entry.map_err(cannot_read)?;
            let metadata = entry.metadata().map_err(cannot_read)?;
            let is_input = match entry.depth() {
                0 => !metadata.is_dir(),
                _ => metadata.is_file() && ReportKind::of_file(entry.path()).is_none(),
            };
            let identity = entry.path().canonicalize().unwrap_or_else(|_| entry.path().to_owned());
            if is_input && seen.insert(identity) {
                bytes = bytes.saturating_add(metadata.len());
                files.push(entry.into_path());
            }
            if bytes > MOST_BYTES || files.len() > MOST_FILES {
                return Err(format!(
                    "{}: the input is past the limit of {} or {MOST_FILES} files; name only the job's records",
                    path.display(),
                    byte_size(MOST_BYTES)
                ));
            }
        }
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// At least one job, all of one form, and what the user should know of the reading.
pub fn jobs(files: &[PathBuf]) -> Result<(Vec<Job>, Vec<String>), String> {
    let mut forms = Forms::default();
    for path in files {
        let file =
            File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        forms.read(path, file)?;
    }
    forms.into_jobs()
}

struct Forms {
    records: Trace,
    logs: Trace,
    dumps: Dumps,
    /// The files that hold no call and no communicator.
    idle: Vec<String>,
}

impl Default for Forms {
    fn default() -> Self {
        let (records, logs) = (Trace::new(Form::Recorder), Trace::new(Form::Log));
        Self { records, logs, dumps: Dumps::default(), idle: Vec::new() }
    }
}

impl Forms {
    fn read(&mut self, path: &Path, mut file: impl Read) -> Result<(), String> {
        let cannot_read = |error| format!("cannot read {}: {error}", path.display());
        let head_of = |file: &mut dyn Read| {
            let mut head = Vec::new();
            file.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head).map_err(cannot_read)
        };
        let head = head_of(&mut file)?;
        let whole = Cursor::new(&head).chain(file);
        if recorder::is_binary(&head) {
            return recorder::read_binary(&mut self.records, path, BufReader::new(whole));
        } else if flight::is_pickle(&head) {
            return self.dumps.read(path, Encoding::Pickle, whole);
        } else if ARCHIVE_MARKS.iter().any(|mark| head.starts_with(mark)) {
            self.idle.push(format!("{} (compressed; unpack it first)", path.display()));
            return Ok(());
        }
        let mut text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(whole);
        let head = head_of(&mut text)?;
        let start = String::from_utf8_lossy(&head).into_owned();
        let whole = BufReader::with_capacity(1 << 16, Cursor::new(head).chain(text));
        if recorder::is_text(&start) {
            recorder::read_text(&mut self.records, path, whole)
        } else if flight::is_json(&start) {
            self.dumps.read(path, Encoding::Json, whole)
        } else {
            let has_any = log::read(&mut self.logs, path, whole)?;
            if !has_any && !start.starts_with(super::MARK) {
                self.idle.push(path.display().to_string());
            }
            Ok(())
        }
    }

    /// Of several forms, the one that lacks the fewest ranks is taken, and then the richest.
    fn into_jobs(self) -> Result<(Vec<Job>, Vec<String>), String> {
        let readings = [seats::jobs(self.records)?, seats::jobs(self.logs)?, self.dumps.job()?];
        let mut readings =
            Vec::from_iter(readings.into_iter().filter(|(jobs, _)| !jobs.is_empty()));
        let missing = |job: &Job| job.ranks.iter().filter(|rank| rank.source.is_none()).count();
        readings.sort_by_key(|(jobs, _)| jobs.iter().map(missing).sum::<usize>());
        let idle = printable(&self.idle[..self.idle.len().min(5)].join(", "));
        let idle = format!("{idle}{}", if self.idle.len() > 5 { " and more" } else { "" });
        let unused = Vec::from_iter(readings.iter().skip(1).map(|(jobs, _)| jobs[0].form));
        let Some((jobs, mut notes)) = readings.into_iter().next() else {
            return Err(format!(
                "no collective call is recorded in {}; run the job with NCCL_DEBUG=INFO and \
                 NCCL_DEBUG_SUBSYS=INIT,COLL, or give the dumps of PyTorch's flight recorder",
                if idle.is_empty() { "the input" } else { &idle }
            ));
        };
        if jobs.len() > MOST_JOBS {
            return Err(format!(
                "the input holds {} unrelated jobs, and the limit is {MOST_JOBS}",
                jobs.len()
            ));
        }
        notes.extend(unused.iter().map(|form| {
            format!("The files of {form} were not used; name them alone to import them.")
        }));
        if !self.idle.is_empty() {
            notes.push(format!(
                "Nothing was found in {}: {idle}.",
                counted(self.idle.len() as u64, "file")
            ));
        }
        Ok((jobs, notes))
    }
}
