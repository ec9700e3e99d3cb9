//! Suites: YAML files that say which cases exist. `docs/suites.md` describes the format.

mod expected;
mod fields;
mod keys;
mod load;
mod msccl;
mod number;
#[cfg(test)]
mod property_tests;
mod read;
mod schema;
mod setting;
mod space;
mod spelling;
mod steps;
mod template;
#[cfg(test)]
mod tests;
mod text;
mod tokens;
mod tree;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use expected::{expected_failures, known_defects};
pub use keys::{Key, Setting};
pub use load::{files_in, for_selftest, load};
pub use msccl::{MscclSource, msccl_deadlock, msccl_file, msccl_suite};
pub use number::{parse_duration, parse_number};
pub use read::{function_test, inline, parse};
pub use schema::suite_schema;
pub use setting::{Chosen, Pick};
pub use space::{Space, Tuple};
pub use steps::Steps;
pub use template::Template;
pub use tree::Place;

use crate::model::{Check, Init, Mode, Requirements};

#[derive(Debug, thiserror::Error)]
pub enum SuiteError {
    #[error("{origin}:{line}:{column}: {message}")]
    At { origin: String, line: usize, column: usize, message: String },
    #[error("{origin}: {message}")]
    Source { origin: String, message: String },
}

#[derive(Clone, Debug)]
pub struct Suite {
    pub built_in: bool,
    pub tests: Vec<Test>,
    /// Of its file, if it is the first there.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Test {
    /// `Suite.Name`.
    pub name: String,
    pub place: Place,
    /// One for each variant, or just one.
    pub sweeps: Vec<Sweep>,
}

impl Test {
    pub fn is_disabled(&self) -> bool {
        self.name.starts_with(DISABLED) || self.name.contains(&format!(".{DISABLED}"))
    }
}

const DISABLED: &str = "DISABLED_";

/// Some work, and the layouts it runs on.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub variant: Option<String>,
    pub layouts: Layouts,
    pub requires: Arc<Requirements>,
    pub job: Job,
}

#[derive(Clone, Debug)]
pub enum Job {
    Programs(Arc<Template>),
    Steps(Arc<Steps>),
    StackSize,
    Check(Check),
    /// It cannot be run, for this reason, and says so.
    Skip(String),
    Function,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RankCount {
    Exactly(u32),
    /// The top of the default sweep.
    Max,
    /// All of the default sweep.
    Each,
}

/// What a test says about its layouts. The plan fills in the rest.
#[derive(Clone, Debug)]
pub struct Layouts {
    pub modes: Option<Vec<Mode>>,
    pub ranks: Option<Vec<RankCount>>,
    /// If present, only these combinations of `modes` and `ranks` run.
    pub pairs: Option<Vec<(Mode, RankCount)>>,
    pub ranks_per_gpu: u32,
    pub blocking: Vec<bool>,
    /// For the mode `threads`.
    pub inits: Vec<Init>,
    pub env: BTreeMap<String, Vec<String>>,
    pub msccl: Vec<MscclSource>,
    pub pinned: bool,
}

impl Default for Layouts {
    fn default() -> Self {
        Self {
            modes: None,
            ranks: None,
            pairs: None,
            ranks_per_gpu: 1,
            blocking: vec![true],
            inits: vec![Init::PerRank],
            env: BTreeMap::new(),
            msccl: Vec::new(),
            pinned: false,
        }
    }
}
