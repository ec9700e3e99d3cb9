//! Runs a stream of cases, one layout after another.

mod abreast;
mod state;
mod waiting;

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::forecast::{Forecast, need_of};
use super::lanes::Lanes;
use super::observed::Observed;
use super::outbox::Entry;
use super::sets::{CAVEAT, needs_quiet};
use crate::model::{
    Case, CaseResult, Event, Failure, Layout, Outcome, Promise, Symptom, Target, Timing, Work,
};
use crate::stack_size;
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::{PoolError, limits};
use crate::supervisor::settings::{Settings, Sink};
use crate::supervisor::skip::eligibility;
use crate::supervisor::skip::msccl::proved_deadlock;
use crate::supervisor::skip::refusals::Refusals;
use crate::supervisor::switches::{self, Registration};
use crate::supervisor::triage::reruns::investigate;
use crate::supervisor::triage::trial::{Trial, Trials, is_in_teardown};
use crate::supervisor::workers::Workers;
use crate::wire::Pass;
use state::{LastCase, Runner};

/// Longer than any deadline, which the workers have anyway.
const TIME_FOR_A_TEARDOWN: Duration = Duration::from_secs(24 * 3600);

type Cases<'a> = Peekable<Box<dyn Iterator<Item = Case> + 'a>>;

/// The error says why the run could not go on, through no fault of the library.
pub fn run(
    mut cases: impl Iterator<Item = Case>,
    target: &Target,
    settings: &Settings,
    sink: Sink,
) -> Result<(), String> {
    run_with_forecast(&mut cases, &mut std::iter::empty(), target, settings, sink)
}

/// `samples` are some cases of each layout, in order. They tell which workers to start early.
pub fn run_with_forecast(
    cases: &mut dyn Iterator<Item = Case>,
    samples: &mut dyn Iterator<Item = Case>,
    target: &Target,
    settings: &Settings,
    sink: Sink,
) -> Result<(), String> {
    let forecast = Forecast::new(samples, target, &settings.expected_failures);
    let mut runner = Runner::new(forecast, target, settings, sink);
    runner.backstage.start_another();
    let cases: Box<dyn Iterator<Item = Case>> = Box::new(switches::gathered(cases, target));
    let mut cases = cases.peekable();
    let mut is_whole = true;
    while is_whole
        && !runner.rounds.are_over()
        && let Some(first) = cases.peek().cloned()
    {
        is_whole = runner.run_layout(&first, &mut cases).is_continue();
    }
    runner.wind_down();
    let (notes, sink) = (std::mem::take(&mut runner.backstage.notes), runner.outbox.sink);
    drop(runner.backstage);
    let idle =
        runner.judge.idle_entries().into_iter().filter(|_| is_whole && runner.rounds.cover_plan());
    for note in idle.chain(runner.rounds.notes()).chain(notes) {
        let _ = sink(Event::Note(&note));
    }
    let flaw = runner.flaw.and(target.library.check_unchanged());
    let settings = match flaw {
        Ok(()) => settings,
        Err(_) => &Settings { investigate_for: Duration::ZERO, ..settings.clone() },
    };
    let mut groups = runner.failures.into_groups(&runner.census);
    for group in &mut groups {
        let runs = match settings.is_exploring() {
            true => group.cases_like_it(&runner.census),
            false => runner.rounds.runs_of(group.ids.iter()),
        };
        group.runs = (runs > group.ids.len() as u64).then_some(runs.max(group.cases));
    }
    let _ = investigate(&groups, &runner.census, target, settings, sink);
    flaw
}

/// One layout's cases on their way through its workers.
struct LayoutRun<'a, 'b> {
    layout: Arc<Layout>,
    registration: Registration,
    cases: &'a mut Cases<'b>,
    placement: Result<Placement, String>,
    workers: Option<Workers>,
    /// Cases that can run, oldest first. The workers have been sent the first `sent` of them.
    queue: VecDeque<Case>,
    sent: usize,
    lanes: Lanes,
    last_passed: Option<Case>,
    /// What the workers had passed when the case in hand failed.
    before_failure: Vec<Case>,
    /// The last case, if it ended its workers early and the run can still pass.
    without_teardown: Option<Case>,
}

impl LayoutRun<'_, '_> {
    fn note(&mut self, result: &CaseResult, ended_early: bool) {
        let can_pass = !matches!(result.outcome, Outcome::Failed(_));
        self.without_teardown = (ended_early && can_pass).then(|| result.case.clone());
        if matches!(result.outcome, Outcome::Passed) {
            self.last_passed = Some(result.case.clone());
        }
    }
}

impl Runner<'_> {
    fn run_layout(&mut self, first: &Case, cases: &mut Cases) -> ControlFlow<()> {
        let placement = Placement::for_case(first, self.target);
        let mut run = LayoutRun {
            lanes: Lanes::new(placement.as_ref().map_or(1, |it| self.lanes_for(first, it))),
            layout: first.layout.clone(),
            registration: Registration::of(first, self.target),
            cases,
            placement,
            workers: None,
            queue: VecDeque::new(),
            sent: 0,
            last_passed: None,
            before_failure: Vec::new(),
            without_teardown: None,
        };
        self.backstage.begin_turn(need_of(first, self.target));
        self.budget.next_layout();
        self.refusals = Refusals::default();
        self.fill_queue(&mut run, 1)?;
        if let (Ok(placement), false) = (&run.placement, run.queue.is_empty()) {
            self.outbox.send(Entry::Layout(run.layout.clone(), placement.variables.clone()))?;
        }
        while !run.queue.is_empty() {
            let flow = self.advance(&mut run);
            let next = run.queue.front().filter(|_| flow.is_continue());
            if let Some(doubt) = run.lanes.take_unexplained(next) {
                self.report_extra(doubt.suspect, doubt.failure, doubt.earlier, &run.placement)?;
            }
            flow?;
        }
        self.backstage.end_turn(run.cases.peek().filter(|_| !self.rounds.are_over()));
        self.try_teardown(run)?;
        for (case, failure) in std::mem::take(&mut self.backstage.unclaimed) {
            let placement = Placement::for_case(&case, self.target);
            self.report_extra(case, failure, Vec::new(), &placement)?;
        }
        Continue(())
    }

    /// By one case.
    fn advance(&mut self, run: &mut LayoutRun) -> ControlFlow<()> {
        self.await_late_teardowns()?;
        self.run_abreast(run)?;
        self.run_next(run)?;
        if run.workers.is_none() {
            // What has just happened may settle the cases that were waiting.
            for case in std::mem::take(&mut run.queue) {
                if !self.rounds.are_over() {
                    self.admit(run, case)?;
                }
            }
        }
        self.fill_queue(run, 1)
    }

    /// A failure here is reported for the case whose command reproduces it, a second time.
    fn try_teardown(&mut self, run: LayoutRun) -> ControlFlow<()> {
        let Some(last) = run.without_teardown else { return Continue(()) };
        self.await_backstage(|backstage| backstage.quieten())?;
        let mut trials = Trials::new(self.target, self.settings, TIME_FOR_A_TEARDOWN);
        let Trial::Failed(failure) = trials.teardown(&last, run.last_passed.as_ref()) else {
            return Continue(());
        };
        self.report_extra(run.last_passed.unwrap_or(last), failure, Vec::new(), &run.placement)
    }

    /// Takes cases until `wanted` are queued.
    fn fill_queue(&mut self, run: &mut LayoutRun, wanted: usize) -> ControlFlow<()> {
        while run.queue.len() < wanted
            && !self.rounds.are_over()
            && let Some(case) = run.cases.next_if(|case| {
                case.layout == run.layout && Registration::of(case, self.target) == run.registration
            })
        {
            if self.rounds.begins_one() {
                self.budget.next_round();
            }
            self.admit(run, case)?;
        }
        Continue(())
    }

    /// Queues the case, or settles it if it needs no workers.
    fn admit(&mut self, run: &mut LayoutRun, case: Case) -> ControlFlow<()> {
        let Self { target, settings, .. } = *self;
        if let Some(failure) = proved_deadlock(&case, &target.library) {
            return self.report(self.judge.result(case, Some(failure), &run.placement));
        }
        let eligible = eligibility::check(&case, target, &run.placement);
        let is_listed = |reason: &str| self.judge.lists(&case, reason);
        let lacks_memory =
            || eligibility::check_free_memory(&case, target, run.placement.as_ref().ok()?).err();
        let outcome = match eligible.and_then(|()| self.refusals.check(&case)) {
            Err(reason) => Some(Outcome::Skipped(reason)),
            Ok(()) if case.work == Work::StackSize => {
                return self.report(match stack_size::check(target, settings.timeouts.general) {
                    Outcome::Failed(failure) => {
                        self.judge.result(case, Some(failure), &run.placement)
                    }
                    other => CaseResult::new(case, other),
                });
            }
            Ok(()) if let Some(reason) = lacks_memory() => Some(Outcome::NotRun(reason)),
            Ok(()) => match settings.cluster.as_ref().filter(|_| run.workers.is_none()) {
                Some(cluster) if let Some(loss) = cluster.loss() => Some(Outcome::NotRun(loss)),
                _ => self.budget.leave_out(&case, &mut self.census, is_listed),
            },
        };
        let Some(outcome) = outcome else {
            self.rounds.note_queued();
            run.queue.push_back(case);
            return Continue(());
        };
        match CaseResult::new(case, outcome) {
            result if self.rounds.is_news(&result) => self.report(result),
            _ if interruption().is_some() => Break(()),
            _ => Continue(()),
        }
    }

    fn run_next(&mut self, run: &mut LayoutRun) -> ControlFlow<()> {
        let (case, start) = (run.queue[0].clone(), Instant::now());
        let (mut timing, starts_workers) = (Timing::default(), run.workers.is_none());
        let mut attempt = self.attempt(run, &case, &mut timing)?;
        let at_start = run.workers.is_none();
        if starts_workers && attempt.is_ok() {
            self.check_machine(None)?;
        }
        // The last case of a set of workers also answers for their teardown, so that its command
        // reproduces a failure there. That would take the place of a failure of its own.
        let is_last = self.settings.fresh || run.queue.is_empty();
        let ending = run.workers.take_if(|_| is_last || attempt.is_err());
        if let (Some(workers), Ok(pass)) = (ending, &mut attempt)
            && pass.failures.is_empty()
        {
            self.backstage.end(workers);
            if run.queue.is_empty() {
                self.backstage.end_turn(run.cases.peek().filter(|_| !self.rounds.are_over()));
            }
            if self.can_defer_teardown() {
                let (pass, placement) = (std::mem::take(pass), run.placement.clone());
                run.without_teardown = None;
                self.defer(LastCase { case, pass, timing, placement });
                return Continue(());
            }
            let start = Instant::now();
            let (teardown, earlier) = self.await_teardown()?;
            timing.startup += start.elapsed();
            match teardown {
                Ok(warnings) => pass.warnings.extend(warnings),
                Err(error) => (attempt, run.before_failure) = (Err(error), earlier),
            }
        }
        if run.workers.is_none() {
            self.backstage.forget_workers();
        }
        let (lost_workers, placement) = (attempt.is_err(), run.placement.as_ref().ok());
        let observed = match attempt {
            Ok(pass) => {
                self.budget.kept_workers();
                Observed::in_pass(pass, &case, placement)
            }
            Err(PoolError::Interrupted) => return Break(()),
            Err(PoolError::Failed(failure)) => {
                timing.library = start.elapsed().saturating_sub(timing.startup + timing.harness);
                run.sent = 0;
                Observed::in_failure(failure, placement)
            }
        };
        let failure = observed.failure.as_ref();
        if let Some(failure) = failure {
            self.check_machine(Some(failure))?;
            run.lanes.note_failure(&case, failure);
        }
        let ended_early = !at_start && failure.is_some_and(|it| !is_in_teardown(it));
        self.has_miscalculated |= failure.is_some_and(is_miscalculation);
        let result = self.verdict(case, observed, timing, &run.placement);
        run.note(&result, ended_early);
        self.refusals.note(&result);
        self.note_for_triage(&result, std::mem::take(&mut run.before_failure));
        if lost_workers {
            self.budget.lost_workers(&result, at_start, &mut self.census);
            self.backstage.keep_spare_for(Some(&result.case).filter(|_| !at_start));
        }
        self.report(result)
    }

    /// Takes the oldest case off the queue and runs it.
    fn attempt(
        &mut self,
        run: &mut LayoutRun,
        case: &Case,
        timing: &mut Timing,
    ) -> ControlFlow<(), Result<Pass, PoolError>> {
        let settings = self.settings;
        if let Some(pass) = run.lanes.passes.pop_front() {
            // One more, to know whether this case is the last.
            self.fill_queue(run, 2)?;
            run.queue.pop_front();
            *timing += pass.timing;
            return Continue(Ok(pass));
        }
        if let (None, Ok(placement)) = (&run.workers, &run.placement) {
            let start = Instant::now();
            let started = self.await_workers(case, placement)?;
            timing.startup = start.elapsed();
            match started {
                Ok(workers) => {
                    self.budget.started(timing.startup);
                    run.workers = Some(workers);
                }
                Err(error) => {
                    run.queue.pop_front();
                    return Continue(Err(error));
                }
            }
        }
        let one_at_a_time = settings.fresh || settings.interactive;
        let window = run.workers.as_ref().filter(|_| !one_at_a_time).map_or(1, Workers::window);
        // One more than is sent, to know whether this case is the last.
        self.fill_queue(run, window + 1)?;
        let workers = run.workers.as_mut().expect("a case is queued only if it has a placement");
        if settings.interactive {
            pause(case, workers);
        }
        let mut is_held_up = false;
        for next in run.queue.iter().take(window).skip(run.sent) {
            if run.sent == 0 {
                let start = Instant::now();
                self.await_backstage(|backstage| backstage.clear_for(next))?;
                timing.startup += start.elapsed();
            } else if !self.backstage.is_clear_for(next) {
                is_held_up = true;
                break;
            }
            workers.send(next, self.has_miscalculated);
            run.sent += 1;
        }
        let may_start_more = !is_held_up && !run.queue.iter().take(run.sent).any(needs_quiet);
        run.queue.pop_front();
        run.sent -= 1;
        let had_company = self.backstage.has_company();
        let mut ran = self.tend_during(may_start_more, |tend| workers.await_case(case, tend))?;
        match &mut ran {
            Ok(pass) => {
                *timing += pass.timing;
                pass.warnings.retain(|_| !provokes_warnings(case));
            }
            Err(PoolError::Failed(failure)) if had_company && may_be_crowded_out(failure) => {
                failure.notes.push(CAVEAT.to_owned());
            }
            Err(_) => {}
        }
        if !ran.as_ref().is_ok_and(|pass| pass.failures.is_empty()) {
            run.before_failure = workers.history.clone().into();
        }
        Continue(ran)
    }
}

fn may_be_crowded_out(failure: &Failure) -> bool {
    let is_slow =
        |it: &Symptom| matches!(it, Symptom::Broken { promise: Promise::IsFastEnough, .. });
    limits::shortage(failure).is_some() || failure.causes().any(|(_, it)| is_slow(it))
}

fn is_miscalculation(failure: &Failure) -> bool {
    failure.causes().any(|(_, it)| matches!(it, Symptom::WrongData(_)) && it.leaves_library_sound())
}

fn provokes_warnings(case: &Case) -> bool {
    matches!(case.work, Work::Check(_))
        || case.program().is_some_and(|it| it.calls().any(|call| call.must_fail()))
}

fn pause(case: &Case, workers: &Workers) {
    let (id, processes) = (crate::model::printable(&case.id), workers.worker_names().join(", "));
    eprintln!("next: {id} in {processes}; press Enter");
    let _ = std::io::stdin().read_line(&mut String::new());
}
