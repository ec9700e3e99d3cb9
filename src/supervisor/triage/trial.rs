//! Runs single cases on the side, to learn more about a failure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::{Case, Failure, Layout, Phase, Target};
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::PoolError;
use crate::supervisor::settings::Settings;
use crate::supervisor::skip::eligibility;
use crate::supervisor::switches::Registration;
use crate::supervisor::workers::Workers;

pub enum Trial {
    Passed,
    Failed(Failure),
    /// It was not run: time is up, or it would be skipped.
    Unknown,
}

pub struct Trials<'a> {
    target: &'a Target,
    settings: Settings,
    pub deadline: Instant,
    /// Workers that have passed every case so far.
    workers: Option<((Arc<Layout>, Registration), Workers)>,
}

impl<'a> Trials<'a> {
    pub fn new(target: &'a Target, settings: &Settings, time: Duration) -> Self {
        let settings =
            Settings { echo_logs: false, interactive: false, print_values: 0, ..settings.clone() };
        Self { target, settings, deadline: Instant::now() + time, workers: None }
    }

    pub fn seed(&self) -> u64 {
        self.settings.seed
    }

    pub fn is_out_of_time(&self) -> bool {
        Instant::now() >= self.deadline || interruption().is_some()
    }

    /// The last of `cases`, after the others, all on new workers.
    pub fn afresh(&mut self, cases: &[&Case], with_teardown: bool) -> Trial {
        self.workers = None;
        let Some((last, earlier)) = cases.split_last() else { return Trial::Unknown };
        if !earlier.iter().all(|case| matches!(self.run(case), Trial::Passed)) {
            return Trial::Unknown;
        }
        match self.run(last) {
            Trial::Passed if with_teardown && let Some((_, workers)) = self.workers.take() => {
                outcome(workers.finish())
            }
            trial => trial,
        }
    }

    /// Starts the workers that `case` needs and ends them, with `passed` in between.
    pub fn teardown(&mut self, case: &Case, passed: Option<&Case>) -> Trial {
        match (passed, Placement::for_case(case, self.target)) {
            (Some(passed), _) => self.afresh(&[passed], true),
            (None, Ok(placement)) => {
                let workers = Workers::start(case, &placement, self.target, &self.settings);
                outcome(workers.and_then(Workers::finish))
            }
            (None, Err(_)) => Trial::Unknown,
        }
    }

    /// On the workers of the last trial where they fit, as starting costs far more than a case.
    pub fn run(&mut self, case: &Case) -> Trial {
        let placement = Placement::for_case(case, self.target);
        let (Ok(()), Ok(placement), false) =
            (eligibility::check(case, self.target, &placement), &placement, self.is_out_of_time())
        else {
            return Trial::Unknown;
        };
        let needs = (case.layout.clone(), Registration::of(case, self.target));
        let workers = match self.workers.take().filter(|(own, _)| *own == needs) {
            Some((_, workers)) => Ok(workers),
            None => Workers::start(case, placement, self.target, &self.settings),
        };
        outcome(workers.and_then(|mut workers| {
            workers.send(case, false);
            let failure = workers.await_case(case, &mut || ())?.failure(case.layout.ranks);
            self.workers = Some((needs, workers));
            failure.map_or(Ok(()), |failure| Err(PoolError::Failed(failure)))
        }))
    }
}

fn outcome<T>(result: Result<T, PoolError>) -> Trial {
    match result {
        Ok(_) => Trial::Passed,
        Err(PoolError::Failed(failure)) => Trial::Failed(failure),
        Err(PoolError::Interrupted) => Trial::Unknown,
    }
}

/// Whether a rerun has to end its workers properly to see the same thing.
pub fn is_in_teardown(failure: &Failure) -> bool {
    failure.causes().any(|(report, _)| matches!(report.phase, Phase::Destroy | Phase::Exit))
}
