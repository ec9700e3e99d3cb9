//! What the supervisor tells the reports.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::{CaseResult, Choice, Layout, Provenance, Suspect, Target, Timings};

pub enum Event<'a> {
    Started(&'a RunInfo),
    /// Workers are about to start, with these variables set by cclcheck.
    Layout(&'a Layout, &'a BTreeMap<String, String>),
    Case(&'a CaseResult),
    /// A failed case was run again on fresh workers.
    Rerun(&'a str, &'a Recurrence),
    /// Something that every report should say, though it is no result.
    Note(&'a str),
    Finding(&'a Finding),
    Timings(&'a Timings),
    Suspect(&'a Suspect),
    Finished(&'a Ending),
}

#[derive(Clone, Debug)]
pub struct RunInfo {
    pub target: Target,
    /// The reference runs because the machine has no GPU driver and no library was named.
    pub stand_in: bool,
    /// Every way that the library has to run a collective.
    pub choices: Vec<Choice>,
    pub seed: u64,
    /// Each test's name and number of cases.
    pub tests: Vec<(String, u64)>,
    /// The run goes on until a time, so no number of cases is planned. Those of a test that is not
    /// listed count towards the first.
    pub is_open_ended: bool,
    /// The program, its subcommand and the flags that repeat this run's set-up, but for the seed.
    /// Empty if stored runs are merged.
    pub command: Vec<String>,
    /// The words that select this run's suites.
    pub suite_words: Vec<String>,
    /// Several if stored runs are merged.
    pub provenance: Vec<Provenance>,
}

/// Whether a failure came back. It is a failure either way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recurrence {
    Reproducible {
        runs: u32,
    },
    /// The counts include the run that first failed.
    Intermittent {
        failed: u32,
        runs: u32,
    },
    /// It passes alone, and fails again after these of the cases that its workers had run before.
    NeedsEarlierCases {
        earlier: Vec<String>,
        /// How many rounds of a repeated run they reach back.
        rounds: u64,
    },
    /// As a file of results has it.
    Stored {
        word: String,
        detail: String,
    },
}

impl Recurrence {
    pub const REPRODUCIBLE: &str = "reproducible";

    pub fn word(&self) -> &str {
        match self {
            Self::Stored { word, .. } => word,
            Self::Reproducible { .. } => Self::REPRODUCIBLE,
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
            Self::NeedsEarlierCases { earlier, .. } => write!(
                f,
                "dependent on earlier cases (passes alone, fails after {} of those before it)",
                earlier.len()
            ),
            Self::Stored { detail, .. } => f.write_str(detail),
        }
    }
}

/// Failures that look like they have one cause.
#[derive(Clone, Debug)]
pub struct Finding {
    pub signature: String,
    pub cases: u64,
    /// How often such cases ran, if they were repeated or some of them passed.
    pub runs: Option<u64>,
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
    /// Why the run is no pass even if no case failed.
    pub flaw: Option<String>,
}
