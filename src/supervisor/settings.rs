//! What a run is given, besides its cases and its target.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::pool::deadlines::Timeouts;
use crate::model::{Event, ExpectedFailure, Fp8Encoding, LibraryChoice, RuntimeKind, Sabotage};

/// Takes the run's events, and breaks when the run should stop.
pub type Sink<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub library: LibraryChoice,
    pub runtime: Option<RuntimeKind>,
    /// Overrides what the library and the device imply.
    pub fp8: Option<Fp8Encoding>,
    /// If not all are to be used.
    pub devices: Option<Vec<u32>>,
    pub seed: u64,
    pub timeouts: Timeouts,
    /// The other tasks, under a launcher.
    pub cluster: Option<Arc<Cluster>>,
    /// If each task of a launcher has more than one.
    pub ranks_per_task: Option<u32>,
    pub fail_fast: bool,
    /// No case is begun after this, but for those that the workers already have.
    pub until: Option<Instant>,
    /// The size of the plan, if it is repeated.
    pub cases_a_round: Option<u64>,
    /// How long failures may be rerun and shrunk after the last case.
    pub investigate_for: Duration,
    /// Each such rerun costs a whole timeout, and the report already says where the hang is.
    pub investigate_hangs: bool,
    /// How much time failures may cost before cases are left out.
    pub failure_budget: Option<Duration>,
    pub expected_failures: Vec<ExpectedFailure>,
    /// The ids of cases that only come before others, and are reported only if they fail.
    pub preludes: BTreeSet<String>,
    /// New workers for every case.
    pub fresh: bool,
    /// How many cases may run abreast in the mode `processes`, if the user has chosen.
    pub lanes: Option<u32>,
    /// Other runs use the same devices meanwhile, so their free memory is not all this one's.
    pub is_one_of_many: bool,
    /// Copy what workers print to standard error as it comes.
    pub echo_logs: bool,
    /// Wait for Enter before each case, and keep no deadlines, so that a debugger can attach.
    pub interactive: bool,
    pub print_values: u64,
    pub sabotage: Vec<Sabotage>,
    /// The name of a fault that workers lay over the library.
    pub plant: Option<String>,
}

impl Settings {
    /// Of several sets of workers.
    pub fn allow_overlap(&self) -> bool {
        !(self.interactive || self.echo_logs || self.fresh || self.is_one_of_many)
            && self.cluster.is_none()
    }

    /// Whether the cases are made up as the run goes.
    pub fn is_exploring(&self) -> bool {
        self.until.is_some() && self.cases_a_round.is_none()
    }
}
