//! Finds suites by name, file or directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::text::MAX_FILE_BYTES;
use super::{Suite, SuiteError, parse};
use crate::model::nearest;

const BUILT_IN: [&str; 5] = ["default", "quick", "rccl", "msccl", "full"];

const DEFAULT: (&str, &str) = ("suites/default.yaml", include_str!("../../suites/default.yaml"));
const CALLING: (&str, &str) = ("suites/calling.yaml", include_str!("../../suites/calling.yaml"));
const FORCED: (&str, &str) = ("suites/forced.yaml", include_str!("../../suites/forced.yaml"));
const QUICK: (&str, &str) = ("suites/quick.yaml", include_str!("../../suites/quick.yaml"));
const RCCL: (&str, &str) = ("suites/rccl.yaml", include_str!("../../suites/rccl.yaml"));
const MSCCL: (&str, &str) = ("suites/msccl.yaml", include_str!("../../suites/msccl.yaml"));
const FULL: (&str, &str) = ("suites/full.yaml", include_str!("../../suites/full.yaml"));

/// A built-in name wins over a path of that name, which `./` reaches.
pub fn load(source: &str) -> Result<Vec<Suite>, SuiteError> {
    let path = Path::new(source);
    let embedded: &[_] = match source.to_ascii_lowercase().as_str() {
        "default" => &[DEFAULT, CALLING, FORCED],
        "quick" => &[QUICK],
        "rccl" => &[RCCL],
        "msccl" => &[MSCCL],
        "full" => &[DEFAULT, CALLING, FORCED, FULL],
        _ if path.is_dir() => return directory(path),
        _ if matches!(path.try_exists(), Ok(false)) => return Err(not_found(source)),
        _ => return file(path),
    };
    let mut suites = Vec::new();
    for (origin, text) in embedded {
        let parsed = parse(origin, text.as_bytes())?;
        suites.extend(parsed.into_iter().map(|suite| Suite { built_in: true, ..suite }));
    }
    Ok(suites)
}

/// The suites that must catch every planted fault.
pub fn for_selftest() -> Result<Vec<Suite>, SuiteError> {
    Ok([load("default")?, load("msccl")?].concat())
}

fn file(path: &Path) -> Result<Vec<Suite>, SuiteError> {
    parse(&path.display().to_string(), &bounded_bytes(path)?)
}

/// One byte more than a file may have, so that the reader can tell it is too long.
pub(super) fn bounded_bytes(path: &Path) -> Result<Vec<u8>, SuiteError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, error))?;
    Ok(bytes)
}

/// The suite files of a directory, in order.
pub fn files_in(path: &Path) -> Result<Vec<PathBuf>, SuiteError> {
    let mut files: Vec<_> = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| unreadable(path, error))?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        // Hidden files are editors' locks and archivers' metadata.
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    if files.is_empty() {
        let message = "the directory has no .yaml or .yml file".into();
        return Err(SuiteError::Source { origin: path.display().to_string(), message });
    }
    files.sort();
    Ok(files)
}

fn directory(path: &Path) -> Result<Vec<Suite>, SuiteError> {
    let mut suites = Vec::new();
    for path in files_in(path)? {
        suites.extend(file(&path)?);
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
    let below = entries.filter(|entry| files_in(entry).is_ok());
    let warning =
        |it: PathBuf| format!("{} is not read: it needs a --suite of its own", it.display());
    suites[0].warnings.extend(below.map(warning));
    Ok(suites)
}

fn unreadable(path: &Path, error: io::Error) -> SuiteError {
    let message = format!("cannot read it: {error}");
    SuiteError::Source { origin: path.display().to_string(), message }
}

fn not_found(source: &str) -> SuiteError {
    let hint = nearest(source, BUILT_IN).map(|name| format!("; did you mean `{name}`?"));
    let message = format!(
        "no such file, directory or built-in suite{} (built in: {})",
        hint.unwrap_or_default(),
        BUILT_IN.join(", ")
    );
    SuiteError::Source { origin: source.into(), message }
}
