//! Runs a stream of cases, one layout after another.

use std::collections::VecDeque;
use std::iter::Peekable;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::FailureBudget;
use super::head_start::HeadStart;
use super::judge::Judge;
use super::observed::Observed;
use super::rounds::Rounds;
use crate::model::{
    Case, CaseResult, Event, Failure, Layout, Outcome, Program, Symptom, Target, Timing, Work,
};
use crate::program::test_inline;
use crate::stack_size;
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::PoolError;
use crate::supervisor::pool::limits;
use crate::supervisor::settings::{Settings, Sink};
use crate::supervisor::skip::eligibility;
use crate::supervisor::skip::refusals::Refusals;
use crate::supervisor::switches::{self, Registration};
use crate::supervisor::triage::census::Census;
use crate::supervisor::triage::groups::Failures;
use crate::supervisor::triage::reruns::investigate;
use crate::supervisor::triage::trial::{Trial, Trials, is_in_teardown};
use crate::supervisor::workers::Workers;
use crate::wire::Pass;

/// Longer than any deadline, which the workers have anyway.
const TIME_FOR_A_TEARDOWN: Duration = Duration::from_secs(24 * 3600);

/// The error says why the run could not go on, through no fault of the library.
pub fn run(
    cases: impl Iterator<Item = Case>,
    target: &Target,
    settings: &Settings,
    sink: Sink,
) -> Result<(), String> {
    let mut runner = Runner {
        target,
        settings,
        sink,
        judge: Judge::new(target, &settings.expected_failures),
        budget: FailureBudget::new(settings.failure_budget),
        rounds: Rounds::new(settings),
        census: Census::default(),
        failures: Failures::default(),
        refusals: Refusals::default(),
        head_start: HeadStart::new(target, settings),
        has_miscalculated: false,
        flaw: Ok(()),
    };
    let mut cases = switches::gathered(cases, target);
    let mut is_whole = true;
    while is_whole
        && !runner.rounds.are_over()
        && let Some(first) = cases.peek().cloned()
    {
        is_whole = runner.run_layout(&first, &mut cases).is_continue();
    }
    drop(runner.head_start);
    let idle =
        runner.judge.idle_entries().into_iter().filter(|_| is_whole && runner.rounds.cover_plan());
    for note in idle.chain(runner.rounds.notes()) {
        let _ = (runner.sink)(Event::Note(&note));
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
    let _ = investigate(&groups, &runner.census, target, settings, runner.sink);
    flaw
}

struct Runner<'a> {
    target: &'a Target,
    settings: &'a Settings,
    sink: Sink<'a>,
    judge: Judge<'a>,
    budget: FailureBudget,
    rounds: Rounds,
    census: Census,
    failures: Failures,
    refusals: Refusals,
    head_start: HeadStart<'a>,
    /// From then on, wrong data of that sort no longer costs the workers.
    has_miscalculated: bool,
    flaw: Result<(), String>,
}

/// One layout's cases on their way through its workers.
struct LayoutRun<'a, Cases: Iterator<Item = Case>> {
    layout: Arc<Layout>,
    registration: Registration,
    cases: &'a mut Peekable<Cases>,
    placement: Result<Placement, String>,
    workers: Option<Workers>,
    /// Cases that can run, oldest first. The workers have been sent the first `sent` of them.
    queue: VecDeque<Case>,
    sent: usize,
    last_passed: Option<Case>,
    /// What the workers had passed when the case in hand failed.
    before_failure: Vec<Case>,
    /// The last case, if it ended its workers early and the run can still pass.
    without_teardown: Option<Case>,
}

impl<Cases: Iterator<Item = Case>> LayoutRun<'_, Cases> {
    fn note(&mut self, result: &CaseResult, ended_early: bool) {
        let can_pass = !matches!(result.outcome, Outcome::Failed(_));
        self.without_teardown = (ended_early && can_pass).then(|| result.case.clone());
        if matches!(result.outcome, Outcome::Passed) {
            self.last_passed = Some(result.case.clone());
        }
    }
}

impl Runner<'_> {
    fn run_layout(
        &mut self,
        first: &Case,
        cases: &mut Peekable<impl Iterator<Item = Case>>,
    ) -> ControlFlow<()> {
        let mut run = LayoutRun {
            layout: first.layout.clone(),
            registration: Registration::of(first, self.target),
            cases,
            placement: Placement::for_case(first, self.target),
            workers: None,
            queue: VecDeque::new(),
            sent: 0,
            last_passed: None,
            before_failure: Vec::new(),
            without_teardown: None,
        };
        self.budget.next_layout();
        self.refusals = Refusals::default();
        self.fill_queue(&mut run, 1)?;
        if let (Ok(placement), false) = (&run.placement, run.queue.is_empty()) {
            (self.sink)(Event::Layout(&run.layout, &placement.variables))?;
        }
        while !run.queue.is_empty() {
            self.run_next(&mut run)?;
            if run.workers.is_none() {
                // What has just happened may settle the cases that were waiting.
                for case in std::mem::take(&mut run.queue) {
                    if !self.rounds.are_over() {
                        self.admit(&mut run, case)?;
                    }
                }
            }
            self.fill_queue(&mut run, 1)?;
        }
        self.try_teardown(run)
    }

    /// A failure here is reported for the case whose command reproduces it, a second time.
    fn try_teardown(&mut self, run: LayoutRun<impl Iterator<Item = Case>>) -> ControlFlow<()> {
        let Some(last) = run.without_teardown else { return Continue(()) };
        let mut trials = Trials::new(self.target, self.settings, TIME_FOR_A_TEARDOWN);
        let Trial::Failed(failure) = trials.teardown(&last, run.last_passed.as_ref()) else {
            return Continue(());
        };
        self.check_machine(Some(&failure))?;
        let case = run.last_passed.unwrap_or(last);
        let result =
            CaseResult { is_extra: true, ..self.judge.result(case, Some(failure), &run.placement) };
        if let Outcome::Failed(failure) = &result.outcome {
            self.census.note(&result.case, false);
            self.failures.note(&mut self.census, &result, failure, Vec::new());
        }
        self.report(result)
    }

    fn check_machine(&mut self, failure: Option<&Failure>) -> ControlFlow<()> {
        self.flaw =
            self.target.library.check_unchanged().and(failure.map_or(Ok(()), limits::check));
        if self.flaw.is_ok() { Continue(()) } else { Break(()) }
    }

    /// Takes cases until `wanted` are queued.
    fn fill_queue(
        &mut self,
        run: &mut LayoutRun<impl Iterator<Item = Case>>,
        wanted: usize,
    ) -> ControlFlow<()> {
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
    fn admit(
        &mut self,
        run: &mut LayoutRun<impl Iterator<Item = Case>>,
        case: Case,
    ) -> ControlFlow<()> {
        let Self { target, settings, .. } = *self;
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

    fn run_next(&mut self, run: &mut LayoutRun<impl Iterator<Item = Case>>) -> ControlFlow<()> {
        let (case, start) = (run.queue[0].clone(), Instant::now());
        let (mut timing, starts_workers) = (Timing::default(), run.workers.is_none());
        let attempt = self.attempt(run, &case, &mut timing)?;
        let (lost_workers, placement) = (attempt.is_err(), run.placement.as_ref().ok());
        let at_start = lost_workers && run.workers.take().is_none();
        let Observed { failure, unproven, measurement, warnings, choices } = match attempt {
            Ok(pass) => {
                self.budget.kept_workers();
                Observed::in_pass(pass, &case, placement)
            }
            Err(PoolError::Interrupted) => return Break(()),
            Err(PoolError::Failed(failure)) => {
                timing.library = start.elapsed().saturating_sub(timing.startup);
                run.sent = 0;
                Observed::in_failure(failure, placement)
            }
        };
        if starts_workers || failure.is_some() {
            self.check_machine(failure.as_ref())?;
        }
        let ended_early = !at_start && failure.as_ref().is_some_and(|it| !is_in_teardown(it));
        self.has_miscalculated |= failure.as_ref().is_some_and(is_miscalculation);
        let judged = match unproven {
            Some(reason) => CaseResult::new(case, Outcome::Skipped(reason)),
            None => self.judge.result(case, failure, &run.placement),
        };
        let result = CaseResult { timing, measurement, warnings, choices, ..judged };
        run.note(&result, ended_early);
        self.learn_from(&result, lost_workers, at_start, std::mem::take(&mut run.before_failure));
        self.report(result)
    }

    /// Keeps what decides the fate of later cases, and what the triage will need.
    fn learn_from(
        &mut self,
        result: &CaseResult,
        lost_workers: bool,
        at_start: bool,
        mut earlier: Vec<Case>,
    ) {
        self.refusals.note(result);
        if !matches!(result.outcome, Outcome::Skipped(_)) {
            self.census.note(&result.case, matches!(result.outcome, Outcome::Passed));
        }
        if lost_workers {
            self.budget.lost_workers(result, at_start, &mut self.census);
        }
        if let Outcome::Failed(failure) = &result.outcome {
            earlier.retain(|case| *case != result.case);
            self.failures.note(&mut self.census, result, failure, earlier);
        }
    }

    /// Takes the oldest case off the queue and runs it. The last case of a set of workers also
    /// answers for their teardown, so that its command reproduces a failure there.
    fn attempt(
        &mut self,
        run: &mut LayoutRun<impl Iterator<Item = Case>>,
        case: &Case,
        timing: &mut Timing,
    ) -> ControlFlow<(), Result<Pass, PoolError>> {
        let settings = self.settings;
        if let (None, Ok(placement)) = (&run.workers, &run.placement) {
            let start = Instant::now();
            let started = self.head_start.workers_for(case, placement);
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
        let unsent = run.queue.iter().take(window).skip(run.sent);
        let goes_on = self.has_miscalculated;
        run.sent += unsent.inspect(|case| workers.send(case, goes_on)).count();
        run.queue.pop_front();
        run.sent -= 1;
        let is_last = settings.fresh || run.queue.is_empty();
        self.head_start.note(case);
        let ran = workers.await_case(case).and_then(|mut pass| {
            *timing += pass.timing;
            if provokes_warnings(case) {
                pass.warnings.clear();
            }
            // A failure in teardown would take the place of the case's own.
            if is_last && pass.failures.is_empty() {
                let start = Instant::now();
                let next = run.cases.peek().filter(|_| !self.rounds.are_over());
                let finished = self.head_start.finish(workers, next);
                timing.startup += start.elapsed();
                pass.warnings.extend(finished?);
            }
            Ok(pass)
        });
        if !ran.as_ref().is_ok_and(|pass| pass.failures.is_empty()) {
            run.before_failure = workers.history.clone().into();
        }
        if is_last && ran.is_ok() {
            run.workers = None;
        }
        Continue(ran)
    }

    fn report(&mut self, mut result: CaseResult) -> ControlFlow<()> {
        let failed = matches!(result.outcome, Outcome::Failed(_));
        self.rounds.note(&result);
        // Only the first failure of each group is saved, so the others need their text.
        let is_unsaved = self.settings.is_exploring() && !(failed && self.settings.fail_fast);
        if let (Outcome::Failed(_) | Outcome::ExpectedFailure(..), Some(program), true) =
            (&result.outcome, result.case.program(), is_unsaved)
        {
            let key = Some(result.case.key(self.settings.seed));
            result.inline =
                Some(test_inline(&result.case.layout, &Program { key, ..program.clone() }));
        }
        if self.settings.preludes.contains(&result.case.id) {
            if !failed {
                return Continue(());
            }
            result.is_extra = true;
        }
        self.judge.note(&result.case);
        (self.sink)(Event::Case(&result))?;
        let stops = (failed && self.settings.fail_fast) || interruption().is_some();
        if stops { Break(()) } else { Continue(()) }
    }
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
