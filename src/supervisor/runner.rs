//! Runs a stream of cases, one layout after another.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Instant;

use super::crew::Trouble;
use super::groups::Groups;
use super::head_start::HeadStart;
use super::investigate::investigate;
use super::patience::Patience;
use super::placement::Placement;
use super::refusals::Refusals;
use super::team::Team;
use super::{Settings, eligibility, interruption, stack_size};
use crate::model::{
    Case, CaseResult, Event, Failure, Layout, Measurement, Outcome, Program, Target, Timing, Work,
};
use crate::wire::Pass;

/// Takes the run's events, and breaks when the run should stop.
pub type Sink<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

pub fn run(cases: impl Iterator<Item = Case>, target: &Target, settings: &Settings, sink: Sink) {
    let (patience, groups, refusals) = Default::default();
    let head_start = HeadStart::new(target, settings);
    let mut runner = Runner { target, settings, sink, patience, groups, refusals, head_start };
    let mut cases = cases.peekable();
    while let Some(layout) = cases.peek().map(|case| case.layout.clone()) {
        if runner.run_layout(layout, &mut cases).is_break() {
            break;
        }
    }
    drop(runner.head_start);
    let _ = investigate(&runner.groups, target, settings, runner.sink);
}

struct Runner<'a> {
    target: &'a Target,
    settings: &'a Settings,
    sink: Sink<'a>,
    patience: Patience,
    groups: Groups,
    refusals: Refusals,
    head_start: HeadStart<'a>,
}

/// One layout's cases on their way through its workers.
struct Shift<'a, Cases: Iterator<Item = Case>> {
    layout: Arc<Layout>,
    cases: &'a mut Peekable<Cases>,
    placement: Result<Placement, String>,
    team: Option<Team>,
    /// Cases that can run, oldest first. The team has been sent the first `sent` of them.
    queue: VecDeque<Case>,
    sent: usize,
}

impl Runner<'_> {
    fn run_layout(
        &mut self,
        layout: Arc<Layout>,
        cases: &mut Peekable<impl Iterator<Item = Case>>,
    ) -> ControlFlow<()> {
        let placement = Placement::new(&layout, self.target);
        let mut shift =
            Shift { layout, cases, placement, team: None, queue: VecDeque::new(), sent: 0 };
        self.patience.next_layout();
        self.refusals = Refusals::default();
        self.fill_queue(&mut shift, 1)?;
        if let (Ok(placement), false) = (&shift.placement, shift.queue.is_empty()) {
            (self.sink)(Event::Layout(&shift.layout, &placement.variables))?;
        }
        while !shift.queue.is_empty() {
            self.run_next(&mut shift)?;
            self.fill_queue(&mut shift, 1)?;
        }
        Continue(())
    }

    /// Takes cases until `wanted` are queued, and settles on the way those that need no workers.
    fn fill_queue(
        &mut self,
        shift: &mut Shift<impl Iterator<Item = Case>>,
        wanted: usize,
    ) -> ControlFlow<()> {
        while shift.queue.len() < wanted
            && let Some(case) = shift.cases.next_if(|case| case.layout == shift.layout)
        {
            let eligible = eligibility::check(&case, self.target, &shift.placement);
            match eligible.and_then(|()| self.refusals.check(&case)) {
                Err(reason) => self.report(CaseResult::new(case, Outcome::Skipped(reason)))?,
                Ok(()) if case.work == Work::StackSize => {
                    let outcome = stack_size::check(self.target, self.settings);
                    self.report(CaseResult::new(case, outcome))?;
                }
                Ok(()) => shift.queue.push_back(case),
            }
        }
        Continue(())
    }

    fn run_next(&mut self, shift: &mut Shift<impl Iterator<Item = Case>>) -> ControlFlow<()> {
        let case = shift.queue[0].clone();
        if let (None, Err(reason)) = (&shift.team, self.refusals.check(&case)) {
            shift.queue.pop_front();
            return self.report(CaseResult::new(case, Outcome::Skipped(reason)));
        }
        let loss = || self.settings.cluster.as_ref()?.loss();
        if shift.team.is_none()
            && let Some(reason) = loss().or_else(|| self.patience.reason_to_give_up(case.test()))
        {
            shift.queue.pop_front();
            return self.report(CaseResult::new(case, Outcome::NotRun(reason)));
        }
        let start = Instant::now();
        let (mut timing, mut measurement) = (Timing::default(), None);
        let attempt = self.attempt(shift, &case, &mut timing)?;
        let lost_workers = attempt.is_err();
        let (failure, history, at_start) = match attempt {
            Ok(Pass { refusal, laps, .. }) => {
                let call = case.program().and_then(|program| program.calls().next());
                measurement = call.and_then(|call| Measurement::of(call, case.layout.ranks, &laps));
                self.patience.passed();
                (refusal.map(Failure::refusal), Vec::new(), false)
            }
            Err(Trouble::Interrupted) => return Break(()),
            Err(Trouble::Failed(mut failure)) => {
                let placement = shift.placement.as_ref().ok();
                failure.notes.extend(placement.and_then(|placement| placement.caveat(&failure)));
                timing.library = start.elapsed().saturating_sub(timing.startup);
                shift.sent = 0;
                let history = shift.team.take().map(|team| Vec::from(team.history));
                let at_start = history.is_none();
                (Some(failure), history.unwrap_or_default(), at_start)
            }
        };
        let result =
            CaseResult { timing, measurement, ..self.judge(case, failure, &shift.placement) };
        self.refusals.note(&result);
        if !matches!(result.outcome, Outcome::Skipped(_)) {
            self.groups.note_executed(&result.case);
        }
        if let Outcome::Failed(failure) = &result.outcome {
            // A refusal costs no workers, so there is no reason to give anything up over it.
            if lost_workers {
                self.patience.failed(result.case.test(), failure.code(), at_start, timing.total());
            }
            let earlier = history.into_iter().filter(|earlier| earlier.id != result.case.id);
            self.groups.note_failure(&result, failure, earlier.collect());
        }
        self.report(result)
    }

    /// Takes the oldest case off the queue and runs it. The last case of a set of workers also
    /// answers for their teardown, so that its command reproduces a failure there.
    fn attempt(
        &mut self,
        shift: &mut Shift<impl Iterator<Item = Case>>,
        case: &Case,
        timing: &mut Timing,
    ) -> ControlFlow<(), Result<Pass, Trouble>> {
        let settings = self.settings;
        if let (None, Ok(placement)) = (&shift.team, &shift.placement) {
            let start = Instant::now();
            let started = self.head_start.team_for(case, placement);
            timing.startup = start.elapsed();
            match started {
                Ok(team) => shift.team = Some(team),
                Err(trouble) => {
                    shift.queue.pop_front();
                    return Continue(Err(trouble));
                }
            }
        }
        let one_at_a_time = settings.fresh || settings.interactive;
        let window = shift.team.as_ref().filter(|_| !one_at_a_time).map_or(1, Team::window);
        // One more than is sent, to know whether this case is the last.
        self.fill_queue(shift, window + 1)?;
        let team = shift.team.as_mut().expect("a case is queued only if it has a placement");
        if settings.interactive {
            pause(case, team);
        }
        let unsent = shift.queue.iter().take(window).skip(shift.sent);
        shift.sent += unsent.inspect(|case| team.send(case)).count();
        shift.queue.pop_front();
        shift.sent -= 1;
        let is_last = settings.fresh || shift.queue.is_empty();
        self.head_start.note(case);
        let ran = team.await_case(case).and_then(|pass| {
            *timing += pass.timing;
            let start = Instant::now();
            let finished =
                if is_last { self.head_start.finish(team, shift.cases.peek()) } else { Ok(()) };
            timing.startup += start.elapsed();
            finished.map(|()| pass)
        });
        if is_last && ran.is_ok() {
            shift.team = None;
        }
        Continue(ran)
    }

    fn judge(
        &self,
        case: Case,
        failure: Option<Failure>,
        placement: &Result<Placement, String>,
    ) -> CaseResult {
        let library = &self.target.library;
        let composes =
            |program: &Program| program.calls().any(|call| library.composes(call.collective));
        let composed = case.program().is_some_and(composes);
        let mut expected =
            self.settings.expected_failures.iter().filter(|entry| entry.covers(&case, library));
        let mut unexpected_pass = None;
        let outcome = match (failure, placement) {
            (None, _) => {
                unexpected_pass =
                    expected.find(|entry| !entry.may_pass).map(|entry| entry.reason.clone());
                Outcome::Passed
            }
            (Some(failure), Ok(placement))
                if let Some(reason) = eligibility::declined(&case, &failure, placement) =>
            {
                Outcome::Skipped(reason)
            }
            (Some(failure), _) => match expected.find(|entry| entry.accepts(&failure)) {
                Some(entry) => Outcome::ExpectedFailure(failure, entry.reason.clone()),
                None => Outcome::Failed(failure),
            },
        };
        CaseResult { composed, unexpected_pass, ..CaseResult::new(case, outcome) }
    }

    fn report(&mut self, result: CaseResult) -> ControlFlow<()> {
        (self.sink)(Event::Case(&result))?;
        let failed = matches!(result.outcome, Outcome::Failed(_));
        let stops = (failed && self.settings.fail_fast) || interruption().is_some();
        if stops { Break(()) } else { Continue(()) }
    }
}

fn pause(case: &Case, team: &Team) {
    let (id, processes) = (crate::model::printable(&case.id), team.worker_names().join(", "));
    eprintln!("next: {id} in {processes}; press Enter");
    let _ = std::io::stdin().read_line(&mut String::new());
}
