//! What the runner keeps from layout to layout, and how it turns what it has seen into results.

use std::collections::VecDeque;
use std::ops::ControlFlow::{self, Break, Continue};

use crate::model::{Case, CaseResult, Failure, Outcome, Program, Target, Timing};
use crate::program::test_inline;
use crate::supervisor::interrupt::interruption;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::limits;
use crate::supervisor::run::backstage::Backstage;
use crate::supervisor::run::budget::FailureBudget;
use crate::supervisor::run::forecast::Forecast;
use crate::supervisor::run::judge::Judge;
use crate::supervisor::run::observed::Observed;
use crate::supervisor::run::outbox::{Entry, Outbox};
use crate::supervisor::run::rounds::Rounds;
use crate::supervisor::settings::{Settings, Sink};
use crate::supervisor::skip::refusals::Refusals;
use crate::supervisor::triage::census::Census;
use crate::supervisor::triage::groups::Failures;
use crate::wire::Pass;

pub struct Runner<'a> {
    pub target: &'a Target,
    pub settings: &'a Settings,
    pub outbox: Outbox<'a>,
    pub judge: Judge<'a>,
    pub budget: FailureBudget,
    pub rounds: Rounds,
    pub census: Census,
    pub failures: Failures,
    pub refusals: Refusals,
    pub backstage: Backstage<'a>,
    /// Oldest first, as the teardowns are that they wait for.
    pub last_cases: VecDeque<LastCase>,
    /// From then on, wrong data of that sort no longer costs the workers.
    pub has_miscalculated: bool,
    pub flaw: Result<(), String>,
}

/// A layout's last case, which has no verdict until its workers have ended.
pub struct LastCase {
    pub case: Case,
    pub pass: Pass,
    pub timing: Timing,
    pub placement: Result<Placement, String>,
}

impl<'a> Runner<'a> {
    pub fn new(
        forecast: Forecast<'a>,
        target: &'a Target,
        settings: &'a Settings,
        sink: Sink<'a>,
    ) -> Self {
        Self {
            target,
            settings,
            outbox: Outbox::new(sink),
            judge: Judge::new(target, &settings.expected_failures),
            budget: FailureBudget::new(settings.failure_budget),
            rounds: Rounds::new(settings),
            census: Census::default(),
            failures: Failures::default(),
            refusals: Refusals::default(),
            backstage: Backstage::new(forecast, target, settings),
            last_cases: VecDeque::new(),
            has_miscalculated: false,
            flaw: Ok(()),
        }
    }

    /// For a failure of workers that no case of the plan answers for.
    pub fn report_extra(
        &mut self,
        case: Case,
        failure: Failure,
        earlier: Vec<Case>,
        placement: &Result<Placement, String>,
    ) -> ControlFlow<()> {
        self.check_machine(Some(&failure))?;
        let result =
            CaseResult { is_extra: true, ..self.judge.result(case, Some(failure), placement) };
        if let Outcome::Failed(failure) = &result.outcome {
            self.census.note(&result.case, false);
            self.failures.note(&mut self.census, &result, failure, earlier);
        }
        self.report(result)
    }

    pub fn check_machine(&mut self, failure: Option<&Failure>) -> ControlFlow<()> {
        let checked =
            self.target.library.check_unchanged().and(failure.map_or(Ok(()), limits::check));
        if checked.is_ok() {
            return Continue(());
        }
        self.flaw = checked;
        Break(())
    }

    pub fn verdict(
        &self,
        case: Case,
        Observed { failure, unproven, measurement, warnings, choices }: Observed,
        timing: Timing,
        placement: &Result<Placement, String>,
    ) -> CaseResult {
        let judged = match unproven {
            Some(reason) => CaseResult::new(case, Outcome::Skipped(reason)),
            None => self.judge.result(case, failure, placement),
        };
        CaseResult { timing, measurement, warnings, choices, ..judged }
    }

    pub fn note_for_triage(&mut self, result: &CaseResult, mut earlier: Vec<Case>) {
        if !matches!(result.outcome, Outcome::Skipped(_)) {
            self.census.note(&result.case, matches!(result.outcome, Outcome::Passed));
        }
        if let Outcome::Failed(failure) = &result.outcome {
            earlier.retain(|case| *case != result.case);
            self.failures.note(&mut self.census, result, failure, earlier);
        }
    }

    pub fn report(&mut self, result: CaseResult) -> ControlFlow<()> {
        let failed = matches!(result.outcome, Outcome::Failed(_));
        let Some(result) = self.for_report(result) else { return Continue(()) };
        self.outbox.send(Entry::Case(result.into()))?;
        let stops = (failed && self.settings.fail_fast) || interruption().is_some();
        if stops { Break(()) } else { Continue(()) }
    }

    /// Counts the result, and gives it as the reports are to get it, if at all.
    pub fn for_report(&mut self, mut result: CaseResult) -> Option<CaseResult> {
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
                return None;
            }
            result.is_extra = true;
        }
        self.judge.note(&result.case);
        Some(result)
    }
}
