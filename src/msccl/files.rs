//! Finds and opens algorithm files.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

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
    let (mut found, mut folders) = (Vec::new(), vec![path.to_owned()]);
    let mut visited = std::collections::HashSet::new();
    while let Some(folder) = folders.pop() {
        let fail = |error| failure(&folder, &error);
        // Links may lead in a circle.
        if !visited.insert(folder.canonicalize().map_err(fail)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(fail)? {
            let entry = entry.map_err(fail)?.path();
            if entry.is_dir() {
                folders.push(entry);
            } else if entry.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("xml"))
                // A report of this folder's files may lie among them.
                && ReportKind::of_file(&entry).is_none()
            {
                found.push(entry);
            }
        }
    }
    if found.is_empty() {
        return Err(failure(path, &io::Error::other("the folder holds no .xml file")));
    }
    found.sort();
    Ok(found)
}

fn failure(path: &Path, error: &io::Error) -> ReadError {
    ReadError { origin: path.display().to_string(), line: None, message: error.to_string() }
}
