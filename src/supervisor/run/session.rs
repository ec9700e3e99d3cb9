//! Runs cases of one layout one at a time, for a caller that chooses each from the results so far.

use std::collections::BTreeMap;
use std::time::Instant;

use super::observed::Observed;
use crate::model::{Case, CaseResult, Laps, Layout, Outcome, Site, Target, Timing};
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::{PoolError, limits};
use crate::supervisor::probe::await_probes_end;
use crate::supervisor::settings::Settings;
use crate::supervisor::skip::eligibility;
use crate::supervisor::workers::Workers;
use crate::wire::Pass;

pub struct Session<'a> {
    target: &'a Target,
    settings: &'a Settings,
    placement: Result<Placement, String>,
    workers: Option<Workers>,
}

/// Why no further case can run.
pub enum Halted {
    Interrupted,
    /// Through no fault of the library.
    Flaw(String),
}

impl<'a> Session<'a> {
    pub fn new(
        layout: &Layout,
        target: &'a Target,
        settings: &'a Settings,
    ) -> Result<Self, String> {
        let placement = Ok(Placement::new(layout, target)?);
        Ok(Self { target, settings, placement, workers: None })
    }

    fn placement(&self) -> &Placement {
        self.placement.as_ref().expect("a session begins only with a placement")
    }

    pub fn sites(&self) -> &[Site] {
        &self.placement().sites
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.placement().variables
    }

    /// The laps are empty if the workers were lost. Wrong data does not lose them.
    pub fn run(&mut self, case: Case) -> Result<(CaseResult, Laps), Halted> {
        eligibility::check(&case, self.target, &self.placement)
            .and_then(|()| eligibility::check_free_memory(&case, self.target, self.placement()))
            .and_then(|()| self.target.library.check_unchanged())
            .map_err(|reason| Halted::Flaw(format!("{} cannot run: {reason}", case.id)))?;
        let loss = self.settings.cluster.as_ref().and_then(|cluster| cluster.loss());
        if let Some(loss) = loss.filter(|_| self.workers.is_none()) {
            return Err(Halted::Flaw(loss));
        }
        let ran = self.attempt(&case);
        self.result(case, ran)
    }

    fn attempt(&mut self, case: &Case) -> Result<Pass, PoolError> {
        let start = Instant::now();
        let mut workers = match self.workers.take() {
            Some(workers) => workers,
            None => Workers::start(case, self.placement(), self.target, self.settings)?,
        };
        await_probes_end();
        let startup = start.elapsed();
        workers.outlive_wrong_data = true;
        workers.send(case, true);
        let mut pass = workers.await_case(case, &mut || ())?;
        pass.timing.startup += startup;
        self.workers = Some(workers);
        Ok(pass)
    }

    /// Ends the workers, and gives the outcome as that of `case`. The next case starts new ones.
    pub fn finish(&mut self, case: Case) -> Option<Result<CaseResult, Halted>> {
        let (workers, start) = (self.workers.take()?, Instant::now());
        let finished = workers.finish().map(|warnings| {
            let timing = Timing { startup: start.elapsed(), ..Timing::default() };
            Pass { warnings, timing, ..Pass::default() }
        });
        Some(self.result(case, finished).map(|(result, _)| result))
    }

    fn result(
        &self,
        case: Case,
        ran: Result<Pass, PoolError>,
    ) -> Result<(CaseResult, Laps), Halted> {
        let placement = Some(self.placement());
        let (Observed { failure, warnings, .. }, timing, laps) = match ran {
            Ok(mut pass) if interruption().is_none() => {
                let (timing, laps) = (pass.timing, std::mem::take(&mut pass.laps));
                (Observed::in_pass(pass, &case, placement), timing, laps)
            }
            Ok(_) | Err(PoolError::Interrupted) => return Err(Halted::Interrupted),
            Err(PoolError::Failed(failure)) => {
                (Observed::in_failure(failure, placement), Timing::default(), Laps::default())
            }
        };
        failure.iter().try_for_each(limits::check).map_err(Halted::Flaw)?;
        let outcome = failure.map_or(Outcome::Passed, Outcome::Failed);
        Ok((CaseResult { timing, warnings, ..CaseResult::new(case, outcome) }, laps))
    }
}
