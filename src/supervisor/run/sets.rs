//! A set of workers that runs no case: it is early, it is ending, or it was not needed after all.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::forecast::{Need, need_of};
use super::room::Footprint;
use crate::model::{Case, Program, Target, Work};
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::{PoolError, TIME_TO_ABORT};
use crate::supervisor::settings::Settings;
use crate::supervisor::workers::Workers;
use crate::supervisor::workers::transit::{EndingWorkers, StartingWorkers};

pub const CAVEAT: &str = "other workers were there at the time; --fresh keeps them apart";

/// Whether the case measures the GPU's memory or its speed.
pub fn needs_quiet(case: &Case) -> bool {
    matches!(case.work, Work::Timed(..)) || case.program().is_some_and(Program::is_measured)
}

pub fn with_caveat(mut error: PoolError, had_company: bool) -> PoolError {
    if let (PoolError::Failed(failure), true) = (&mut error, had_company) {
        failure.notes.push(CAVEAT.to_owned());
    }
    error
}

pub struct Early {
    pub need: Need,
    /// The case that it was started for.
    pub first: Case,
    pub footprint: Footprint,
    pub workers: Result<StartingWorkers, PoolError>,
    pub since: Instant,
    pub had_company: bool,
}

impl Early {
    pub fn spawn(first: Case, placement: &Placement, target: &Target, settings: &Settings) -> Self {
        Self {
            need: need_of(&first, target),
            footprint: Footprint::new(&first, placement),
            workers: StartingWorkers::spawn(&first, placement, target, settings),
            first,
            since: Instant::now(),
            had_company: false,
        }
    }

    pub fn is_starting(&self) -> bool {
        self.workers.as_ref().is_ok_and(|workers| !workers.are_ready())
    }

    pub fn urge(&mut self) {
        self.workers.iter_mut().for_each(StartingWorkers::urge);
    }

    pub fn advance(&mut self, patience: Duration) {
        if let Ok(Err(error)) = self.workers.as_mut().map(|workers| workers.advance(patience)) {
            self.workers = Err(error);
        }
    }
}

/// If it went well, what the library warned of.
pub type Teardown = Result<BTreeSet<String>, PoolError>;

pub struct Ending {
    pub footprint: Footprint,
    pub workers: EndingWorkers,
    pub outcome: Option<Teardown>,
    pub since: Instant,
    pub had_company: bool,
}

impl Ending {
    pub fn new(workers: Workers, footprint: Footprint) -> Self {
        let (workers, since) = (EndingWorkers::new(workers), Instant::now());
        Self { footprint, workers, outcome: None, since, had_company: false }
    }

    pub fn advance(&mut self, patience: Duration) {
        if self.outcome.is_none() {
            let outcome = self.workers.advance(patience);
            self.outcome = outcome.map_err(|it| with_caveat(it, self.had_company)).transpose();
        }
    }
}

/// Asked to leave first, as a library that is killed in its init may leave files behind.
pub struct Dismissed {
    pub footprint: Footprint,
    workers: Workers,
    since: Instant,
}

impl Dismissed {
    pub fn new(workers: Workers, footprint: Footprint) -> Self {
        workers.cancel();
        Self { footprint, workers, since: Instant::now() }
    }

    /// Dropping it kills what is left.
    pub fn has_had_its_time(&self) -> bool {
        self.workers.have_ended() || self.since.elapsed() >= TIME_TO_ABORT
    }
}
