//! Runs a stream of cases, one layout after another.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::Instant;

use super::crew::Trouble;
use super::patience::Patience;
use super::placement::Placement;
use super::team::Team;
use super::{Settings, eligibility, interruption};
use crate::model::{Case, CaseResult, Event, Failure, Layout, Outcome, Target, Timing};

/// Takes the run's events, and breaks when the run should stop.
pub type Sink<'a> = &'a mut dyn FnMut(Event) -> ControlFlow<()>;

pub fn run(cases: impl Iterator<Item = Case>, target: &Target, settings: &Settings, sink: Sink) {
    let mut runner = Runner { target, settings, sink, patience: Patience::default() };
    let mut cases = cases.peekable();
    while let Some(layout) = cases.peek().map(|case| case.layout.clone()) {
        if runner.run_layout(layout, &mut cases).is_break() {
            break;
        }
    }
}

struct Runner<'a> {
    target: &'a Target,
    settings: &'a Settings,
    sink: Sink<'a>,
    patience: Patience,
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
        let placement = Placement::new(&layout, self.target, |name| std::env::var(name).ok());
        let mut shift =
            Shift { layout, cases, placement, team: None, queue: VecDeque::new(), sent: 0 };
        self.patience.next_layout();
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
            match eligibility::check(&case, self.target, &shift.placement) {
                Err(reason) => self.report(CaseResult::new(case, Outcome::Skipped(reason)))?,
                Ok(()) => shift.queue.push_back(case),
            }
        }
        Continue(())
    }

    fn run_next(&mut self, shift: &mut Shift<impl Iterator<Item = Case>>) -> ControlFlow<()> {
        let case = shift.queue[0].clone();
        if shift.team.is_none()
            && let Some(reason) = self.patience.reason_to_give_up(case.test())
        {
            shift.queue.pop_front();
            return self.report(CaseResult::new(case, Outcome::NotRun(reason)));
        }
        let start = Instant::now();
        let mut timing = Timing::default();
        let ran = self.attempt(shift, &case, &mut timing)?;
        let outcome = match ran {
            Ok(()) => {
                self.patience.passed();
                Outcome::Passed
            }
            Err(Trouble::Interrupted) => return Break(()),
            Err(Trouble::Failed(failure)) => {
                timing.library = start.elapsed().saturating_sub(timing.startup);
                let team = shift.team.take();
                shift.sent = 0;
                self.judge(&case, failure, team, &shift.placement, timing)
            }
        };
        let library = &self.target.library;
        let mut calls = case.program().into_iter().flat_map(|program| program.calls());
        let composed = calls.any(|call| library.composes(call.collective));
        drop(calls);
        self.report(CaseResult { timing, composed, ..CaseResult::new(case, outcome) })
    }

    /// Takes the oldest case off the queue and runs it. The last case of a set of workers also
    /// answers for their teardown, so that its command reproduces a failure there.
    fn attempt(
        &mut self,
        shift: &mut Shift<impl Iterator<Item = Case>>,
        case: &Case,
        timing: &mut Timing,
    ) -> ControlFlow<(), Result<(), Trouble>> {
        let settings = self.settings;
        if let (None, Ok(placement)) = (&shift.team, &shift.placement) {
            let start = Instant::now();
            let started = Team::start(case, placement, self.target, settings);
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
        let ran = team.await_case(case).and_then(|pass| {
            *timing += pass.timing;
            let start = Instant::now();
            let finished = if is_last { team.finish() } else { Ok(()) };
            timing.startup += start.elapsed();
            finished
        });
        if is_last && ran.is_ok() {
            shift.team = None;
        }
        Continue(ran)
    }

    fn judge(
        &mut self,
        case: &Case,
        failure: Failure,
        team: Option<Team>,
        placement: &Result<Placement, String>,
        timing: Timing,
    ) -> Outcome {
        let declined = |placement| eligibility::declined(case, &failure, placement);
        if let Some(reason) = placement.as_ref().ok().and_then(declined) {
            return Outcome::Skipped(reason);
        }
        self.patience.failed(case.test(), failure.code(), team.is_none(), timing.total());
        Outcome::Failed(failure)
    }

    fn report(&mut self, result: CaseResult) -> ControlFlow<()> {
        (self.sink)(Event::Case(&result))?;
        let failed = matches!(result.outcome, Outcome::Failed(_));
        let stops = (failed && self.settings.fail_fast) || interruption().is_some();
        if stops { Break(()) } else { Continue(()) }
    }
}

fn pause(case: &Case, team: &Team) {
    let (id, processes) = (crate::model::printable(&case.id), team.process_ids());
    eprintln!("next: {id} in processes {processes:?}; press Enter");
    let _ = std::io::stdin().read_line(&mut String::new());
}
