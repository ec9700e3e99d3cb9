//! How a case ended, on each rank and as a whole.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Case, Choice, Failure, Measurement};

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

/// How the reason starts where a case is skipped only because it is sure to fail as expected.
pub const NOT_TRIED: &str = "not tried";

#[derive(Clone, Debug)]
pub enum Outcome {
    Passed,
    /// The library or the machine cannot do it, for this reason.
    Skipped(String),
    /// Given up on because of other cases' failures, or for want of free memory.
    NotRun(String),
    Failed(Failure),
    /// Failed as the expected-failures file says, for this reason.
    ExpectedFailure(Failure, String),
}

impl Outcome {
    /// The word that scripts read in the JSON output.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Passed => "success",
            Self::Skipped(_) | Self::NotRun(_) => "skip",
            Self::Failed(failure) if failure.code() == ErrCode::Timeout => "timeout",
            Self::Failed(_) => "fail",
            Self::ExpectedFailure(..) => "expected_fail",
        }
    }
}

/// Where a case's time went.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Timing {
    /// Starting and ending workers, communicators and buffers.
    pub startup: Duration,
    /// Enqueueing the calls and waiting for them.
    pub library: Duration,
    /// Filling, copying and checking.
    pub harness: Duration,
}

impl Timing {
    pub fn total(&self) -> Duration {
        self.startup + self.library + self.harness
    }
}

impl std::ops::AddAssign for Timing {
    fn add_assign(&mut self, other: Self) {
        self.startup += other.startup;
        self.library += other.library;
        self.harness += other.harness;
    }
}

#[derive(Clone, Debug)]
pub struct CaseResult {
    pub case: Case,
    pub outcome: Outcome,
    pub timing: Timing,
    /// A collective was built from grouped calls, as the library has no entry point for it.
    pub composed: bool,
    pub measurement: Option<Measurement>,
    /// It passed although it is listed as an expected failure, for this reason.
    pub unexpected_pass: Option<String>,
    /// What the library warned of, though the case passed.
    pub warnings: Vec<String>,
    /// What the library's log says that the calls ran with.
    pub choices: BTreeSet<Choice>,
    /// The plan does not count it.
    pub is_extra: bool,
    /// The command that reruns it, as a file of results has it.
    pub stored_rerun: Option<String>,
    /// The text that `--case` takes for it, if no suite holds it.
    pub inline: Option<String>,
}

impl CaseResult {
    pub fn new(case: Case, outcome: Outcome) -> Self {
        let (timing, composed, measurement, unexpected_pass) = Default::default();
        let (warnings, is_extra, stored_rerun) = Default::default();
        Self {
            case,
            outcome,
            timing,
            composed,
            measurement,
            unexpected_pass,
            warnings,
            is_extra,
            stored_rerun,
            inline: None,
            choices: BTreeSet::new(),
        }
    }
}
