//! Finds and opens algorithm files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::markup::MAX_BYTES;
use super::{Algorithm, ReadError, read};
use crate::model::ReportKind;

pub fn read_file(path: &Path) -> Result<Algorithm, ReadError> {
    read(&path.display().to_string(), &read_bytes(path)?)
}

/// Stops just beyond what `read` accepts.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>, ReadError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| failure(path, &error))?;
    Ok(bytes)
}

/// The file itself, or the `.xml` files in and below a folder, sorted. Never empty.
pub fn files(path: &Path) -> Result<Vec<PathBuf>, ReadError> {
    if !fs::metadata(path).map_err(|error| failure(path, &error))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    // Links may lead to one folder twice, or in a circle.
    let (mut found, mut visited) = (Vec::new(), HashSet::new());
    let is_new = |entry: &DirEntry| {
        !entry.file_type().is_dir()
            || entry.path().canonicalize().map_or(true, |it| visited.insert(it))
    };
    for entry in WalkDir::new(path).follow_links(true).into_iter().filter_entry(is_new) {
        match entry {
            Ok(entry) => found.push(entry.into_path()),
            Err(error) => match (error.path().unwrap_or(path), error.io_error()) {
                (folder, Some(cause)) if folder.is_dir() => return Err(failure(folder, cause)),
                // A broken link is reported when it is read.
                (link, _) => found.push(link.to_owned()),
            },
        }
    }
    found.retain(|file| file.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("xml")));
    // A report of this folder's files may lie among them.
    found.retain(|file| !file.is_dir() && ReportKind::of_file(file).is_none());
    if found.is_empty() {
        return Err(failure(path, &io::Error::other("the folder holds no .xml file")));
    }
    found.sort();
    Ok(found)
}

fn failure(path: &Path, error: &io::Error) -> ReadError {
    ReadError { origin: path.display().to_string(), line: None, message: error.to_string() }
}
