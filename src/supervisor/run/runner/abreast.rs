//! How the runner gets the passes of several cases at once.

use std::ops::ControlFlow::{self, Break, Continue};

use super::LayoutRun;
use super::state::Runner;
use crate::model::{Case, Failure, Layout, Mode, Phase, RuntimeKind};
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::{PoolError, limits};
use crate::supervisor::run::lanes::USUAL_LANES;
use crate::supervisor::skip::choices;

impl Runner<'_> {
    pub(super) fn lanes_for(&self, first: &Case, placement: &Placement) -> usize {
        let Layout { mode, ranks, blocking, ref msccl, .. } = *first.layout;
        let is_plain = mode == Mode::Processes && ranks > 1 && blocking && msccl.is_none();
        // The lines of a log do not say whose they are.
        let is_watched = choices::are_logged(first, placement)
            || self.settings.echo_logs
            || self.settings.interactive;
        let takes_turns = self.target.runtime == RuntimeKind::Cuda
            && placement.crowds.iter().any(|(_, ranks)| *ranks > 1);
        match self.settings.lanes {
            _ if !is_plain || is_watched || self.settings.fresh => 1,
            Some(chosen) => chosen as usize,
            // Few random programs are plain enough to repay the lanes.
            None if self.settings.is_exploring() => 1,
            None if takes_turns => self.backstage.lanes_that_fit(placement, USUAL_LANES),
            None => 1,
        }
    }

    /// Runs the cases at the head of the queue if they can go together. They stay in the queue, to
    /// be reported or, if the workers are lost, to run again alone.
    pub(super) fn run_abreast(&mut self, run: &mut LayoutRun) -> ControlFlow<()> {
        self.fill_queue(run, run.lanes.width)?;
        let Some(workers) = &mut run.workers else { return Continue(()) };
        let next = (run.queue.iter())
            .take_while(|it| !self.judge.expects_failure(it) && self.backstage.is_clear_for(it));
        let cases = run.lanes.take(next, workers.history.len());
        if cases.is_empty() {
            return Continue(());
        }
        match self.tend_during(true, |tend| workers.run_abreast(&cases, tend))? {
            Ok(passes) => run.lanes.passes = passes.into(),
            Err((_, PoolError::Interrupted)) => return Break(()),
            Err((lane, PoolError::Failed(failure))) => {
                if let Some(lack) = lack_of_room(&failure) {
                    let note = format!("cases could not run abreast, so they ran alone: {lack}");
                    self.backstage.notes.push(note);
                } else {
                    let mut past = Vec::from(std::mem::take(&mut workers.history));
                    past.retain(|case| !cases.contains(case));
                    run.lanes.doubt(cases, lane, failure, past);
                }
                (run.workers, run.lanes.width) = (None, 1);
                self.backstage.forget_workers();
            }
        }
        Continue(())
    }
}

/// What the machine ran short of as lanes were opened or their memory grew.
fn lack_of_room(failure: &Failure) -> Option<String> {
    let is_early = failure.causes().all(|(report, _)| report.phase <= Phase::Allocate);
    limits::shortage(failure).filter(|_| is_early)
}
