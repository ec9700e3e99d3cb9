//! How a case ended, on each rank and as a whole.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The typed result of a rank, a case or a run. A worse result compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ErrCode {
    /// `TEST_SUCCESS`, exit code 0.
    #[serde(rename = "TEST_SUCCESS")]
    Success = 0,
    /// `TEST_FAIL`, exit code 1: a wrong result, a library error or a crash.
    #[serde(rename = "TEST_FAIL")]
    Fail = 1,
    /// `TEST_TIMEOUT`, exit code 2.
    #[serde(rename = "TEST_TIMEOUT")]
    Timeout = 2,
}

impl fmt::Display for ErrCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Success => "TEST_SUCCESS",
            Self::Fail => "TEST_FAIL",
            Self::Timeout => "TEST_TIMEOUT",
        })
    }
}

/// Who reported an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Library,
    Runtime,
}

/// A call into the library or the GPU runtime that did not succeed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{call} returned {code}: {message}")]
pub struct CallError {
    pub origin: Origin,
    pub call: String,
    pub code: i32,
    /// The library's or the runtime's own words.
    pub message: String,
}
