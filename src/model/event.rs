//! What the supervisor tells the reports.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{CaseResult, Layout, Target};

pub enum Event<'a> {
    Started(&'a RunInfo),
    /// Workers are about to start, with these variables set by cclcheck.
    Layout(&'a Layout, &'a BTreeMap<String, String>),
    Case(&'a CaseResult),
    /// A failed case was run again on fresh workers.
    Rerun(&'a str, Recurrence),
    Finding(&'a Finding),
    Finished(&'a Ending),
}

#[derive(Clone, Debug)]
pub struct RunInfo {
    pub target: Target,
    /// The reference runs because the machine has no GPU driver and no library was named.
    pub stand_in: bool,
    pub seed: u64,
    /// Each test's name and number of cases.
    pub tests: Vec<(String, u64)>,
    /// Cases are made up as the run goes, and all count towards the one test.
    pub is_open_ended: bool,
    /// The command that repeats this run's set-up, as words, without suites or a filter. For a
    /// run that can be repeated, it ends in the seed.
    pub command: Vec<String>,
    /// The words that select this run's suites.
    pub suite_words: Vec<String>,
}

/// Whether a failure came back. It is a failure either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recurrence {
    Reproducible {
        runs: u32,
    },
    /// The counts include the run that first failed.
    Intermittent {
        failed: u32,
        runs: u32,
    },
    /// It passes alone, and fails again after the cases that its workers had run before.
    NeedsEarlierCases {
        earlier: u32,
    },
}

impl Recurrence {
    pub fn word(self) -> &'static str {
        match self {
            Self::Reproducible { .. } => "reproducible",
            Self::Intermittent { .. } => "intermittent",
            Self::NeedsEarlierCases { .. } => "dependent",
        }
    }
}

impl fmt::Display for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reproducible { runs } => write!(f, "reproducible ({runs} of {runs})"),
            Self::Intermittent { failed, runs } => write!(f, "intermittent ({failed} of {runs})"),
            Self::NeedsEarlierCases { earlier } => write!(
                f,
                "dependent on earlier cases (passes alone, fails after the {earlier} before it)"
            ),
        }
    }
}

/// Failures that look like they have one cause.
#[derive(Clone, Debug)]
pub struct Finding {
    pub signature: String,
    pub cases: u64,
    /// What all of them have in common, and other cases of the run do not: `op avg`, `1 rank`.
    pub common: Vec<String>,
    pub first: CaseResult,
    pub recurrence: Option<Recurrence>,
    /// The smallest case found that fails the same way, with the text that `--case` takes.
    pub shrunk: Option<(String, CaseResult)>,
}

#[derive(Clone, Debug, Default)]
pub struct Ending {
    pub elapsed: Duration,
    /// The signal that ended the run early.
    pub interrupted: Option<i32>,
}
