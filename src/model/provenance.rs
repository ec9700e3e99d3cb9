//! Where and how a run was made.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// In RFC 3339.
    pub started: String,
    pub host: String,
    pub library_sha256: FileHash,
    /// Those of the user's that bear on the result.
    pub variables: BTreeMap<String, String>,
    pub shard: Option<Part>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// From 1.
    pub index: usize,
    pub total: usize,
    /// The same for all parts of one plan.
    pub plan: u32,
}

/// Where a rank ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub host: String,
    /// Its number and its bus id; none on the host runtime.
    pub gpu: Option<(u32, String)>,
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A file's SHA-256, which another thread may still be working out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Option<String>", into = "Option<String>")]
pub struct FileHash(pub Arc<OnceLock<Option<String>>>);

impl FileHash {
    /// `None` if there is no file, or it cannot be read.
    pub fn wait(&self) -> Option<&str> {
        self.0.wait().as_deref()
    }
}

impl Default for FileHash {
    fn default() -> Self {
        None.into()
    }
}

impl From<Option<String>> for FileHash {
    fn from(known: Option<String>) -> Self {
        Self(Arc::new(known.into()))
    }
}

impl From<FileHash> for Option<String> {
    fn from(hash: FileHash) -> Self {
        hash.wait().map(str::to_owned)
    }
}

/// Differs once a file has been replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStamp {
    inode: u64,
    bytes: u64,
    modified: (i64, i64),
}

impl FileStamp {
    pub fn of(path: &str) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        let modified = (file.mtime(), file.mtime_nsec());
        Some(Self { inode: file.ino(), bytes: file.len(), modified })
    }
}
