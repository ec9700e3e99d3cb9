//! How the runner waits for workers to start or to end, and keeps the other sets moving meanwhile.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use super::state::{LastCase, Runner};
use crate::model::{Case, Outcome};
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::PoolError;
use crate::supervisor::run::backstage::{Backstage, MOMENT};
use crate::supervisor::run::observed::Observed;
use crate::supervisor::run::outbox::Entry;
use crate::supervisor::run::sets::Teardown;
use crate::supervisor::workers::Workers;

impl Runner<'_> {
    /// Keeps the other sets moving, and reports the teardowns that are over.
    pub(super) fn tend(&mut self, may_start_more: bool) -> ControlFlow<()> {
        if interruption().is_some() {
            return Break(());
        }
        if self.backstage.look() && may_start_more {
            self.backstage.start_another();
        }
        self.report_teardowns()
    }

    /// Tends them before `wait`, and whenever that calls back.
    pub(super) fn tend_during<T>(
        &mut self,
        may_start_more: bool,
        wait: impl FnOnce(&mut dyn FnMut()) -> T,
    ) -> ControlFlow<(), T> {
        let mut flow = self.tend(may_start_more);
        let answer = wait(&mut || {
            if flow.is_continue() {
                flow = self.tend(may_start_more);
            }
        });
        flow.map_continue(|()| answer)
    }

    pub(super) fn await_workers(
        &mut self,
        case: &Case,
        placement: &Placement,
    ) -> ControlFlow<(), Result<Workers, PoolError>> {
        loop {
            match self.backstage.claim(case, placement) {
                Some(started) => return Continue(started),
                None => self.tend(false)?,
            }
        }
    }

    pub(super) fn await_backstage(
        &mut self,
        is_done: impl Fn(&mut Backstage) -> bool,
    ) -> ControlFlow<()> {
        while !is_done(&mut self.backstage) {
            std::thread::sleep(MOMENT);
            self.tend(false)?;
        }
        Continue(())
    }

    /// Whether later layouts may run before a teardown is over. They may not if its outcome decides
    /// whether they run at all.
    pub(super) fn can_defer_teardown(&self) -> bool {
        self.backstage.may_overlap() && !self.settings.fail_fast && self.settings.until.is_none()
    }

    pub(super) fn defer(&mut self, last: LastCase) {
        self.last_cases.push_back(last);
        self.outbox.keep_place();
    }

    /// For the one that was begun last, and not deferred.
    pub(super) fn await_teardown(&mut self) -> ControlFlow<(), (Teardown, Vec<Case>)> {
        self.await_deferred()?;
        loop {
            self.backstage.start_another();
            self.backstage.press_teardown();
            match self.backstage.take_teardown() {
                Some(teardown) => return Continue(teardown),
                None => self.tend(false)?,
            }
        }
    }

    pub(super) fn await_deferred(&mut self) -> ControlFlow<()> {
        while !self.last_cases.is_empty() {
            self.press_deferred();
            self.tend(false)?;
        }
        Continue(())
    }

    /// A teardown that takes long holds back every later result, so it gets the machine to itself.
    pub(super) fn await_late_teardowns(&mut self) -> ControlFlow<()> {
        while !self.last_cases.is_empty() && self.backstage.is_a_teardown_late() {
            self.press_deferred();
            self.tend(false)?;
        }
        Continue(())
    }

    fn press_deferred(&mut self) {
        let start = Instant::now();
        self.backstage.press_teardown();
        self.last_cases[0].timing.startup += start.elapsed();
    }

    /// However the run has stopped, the cases that have run get their verdicts.
    pub(super) fn wind_down(&mut self) {
        self.backstage.dismiss_early_sets();
        while !self.last_cases.is_empty() && !self.outbox.is_closed() {
            self.press_deferred();
            let _ = self.report_teardowns();
        }
    }

    fn report_teardowns(&mut self) -> ControlFlow<()> {
        while !self.last_cases.is_empty()
            && let Some((teardown, earlier)) = self.backstage.take_teardown()
        {
            let last = self.last_cases.pop_front().expect("there is one");
            self.report_deferred(last, teardown, earlier)?;
        }
        Continue(())
    }

    fn report_deferred(
        &mut self,
        LastCase { case, mut pass, timing, placement }: LastCase,
        teardown: Teardown,
        earlier: Vec<Case>,
    ) -> ControlFlow<()> {
        let observed = match teardown {
            Ok(warnings) => {
                pass.warnings.extend(warnings);
                Some(Observed::in_pass(pass, &case, placement.as_ref().ok()))
            }
            Err(PoolError::Failed(failure)) if self.check_machine(Some(&failure)).is_continue() => {
                Some(Observed::in_failure(failure, placement.as_ref().ok()))
            }
            Err(_) => None,
        };
        let Some(observed) = observed else {
            self.outbox.give_up_place()?;
            return Break(());
        };
        let result = self.verdict(case, observed, timing, &placement);
        self.note_for_triage(&result, earlier);
        if matches!(result.outcome, Outcome::Failed(_)) {
            self.budget.failed_in_earlier_layout(&result, &mut self.census);
        }
        match self.for_report(result) {
            Some(result) => self.outbox.send_late(Entry::Case(result.into())),
            None => self.outbox.give_up_place(),
        }
    }
}
