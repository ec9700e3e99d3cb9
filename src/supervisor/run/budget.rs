//! When to stop trying. Most failures cost fresh workers and each hang a whole timeout, so a
//! library that is broken everywhere would otherwise take hours.
//!
//! A defect that is understood must not crowd out the rest of the run. So failures that are alike
//! form a pattern, and it is the cases of that pattern that are left out, and no others.

use std::collections::HashMap;
use std::time::Duration;

use crate::model::{Case, CaseResult, ErrCode, Failure, NOT_TRIED, Outcome, Phase};
use crate::supervisor::triage::census::{Census, Profile, Traits, suspect_calls};

const BUDGET: Duration = Duration::from_secs(60);
/// Of the budget, and besides it: what the repeats of all patterns may cost.
const SHARE_FOR_REPEATS: u32 = 4;
/// Finding the patterns of one kind of failure may cost this many starts, or else the budget.
const STARTS_FOR_A_KIND: u32 = 32;

const FAILURES_FOR_A_PATTERN: u32 = 2;
/// A trait is rare if fewer than one in so many cases have it.
const RARE: u64 = 50;
const MOST_PATTERNS: usize = 100;

const FAILED_STARTS_IN_A_ROW: u32 = 3;
const HANGS_FOR_A_TEST: u32 = 4;
const HANGS_IN_A_ROW_FOR_A_LAYOUT: u32 = 6;
const FAILURES_FOR_A_TEST: u32 = 64;
/// Against the clock, failures are free while a layout has this many passes for each.
const PASSES_FOR_A_RARE_FAILURE: u64 = 10;

/// Traits and sizes at which every case has failed, and in one way.
struct Pattern {
    kind: String,
    /// The reason of the expected failure that accepts them.
    expected: Option<String>,
    traits: Traits,
    /// Those that any of them had.
    seen: Traits,
    least_bytes: u64,
    most_bytes: u64,
    failures: u32,
    hangs: bool,
}

impl Pattern {
    /// Whether no case has passed that is as like the failures as this one is.
    fn can_reach(&self, profile: Profile, census: &Census) -> bool {
        let bytes = self.least_bytes.min(profile.bytes)..=self.most_bytes.max(profile.bytes);
        !census.has_passed(self.traits.shared_with(profile.traits), bytes)
    }

    /// A rare trait may well decide, so a case that brings a new one is tried.
    fn foretells(&self, profile: Profile, census: &Census) -> bool {
        let is_familiar = |one: Traits| {
            one.are_all_in(self.seen) || census.executed_with(one) * RARE >= census.executed
        };
        self.failures >= FAILURES_FOR_A_PATTERN
            && self.traits.are_all_in(profile.traits)
            && profile.traits.each().all(is_familiar)
            && self.can_reach(profile, census)
    }
}

pub struct FailureBudget {
    limit: Duration,
    is_against_clock: bool,
    spent: Duration,
    spent_on_repeats: Duration,
    spent_by_kind: HashMap<String, Duration>,
    longest_start: Duration,
    patterns: Vec<Pattern>,
    layout: InLayout,
}

#[derive(Default)]
struct InLayout {
    passes: u64,
    failures: u64,
    failed_starts: u32,
    hangs: u32,
    given_up: Option<Outcome>,
    test: String,
    test_failures: u32,
    test_given_up: Option<String>,
}

impl FailureBudget {
    pub fn new(limit: Option<Duration>) -> Self {
        let (spent, spent_on_repeats, spent_by_kind, longest_start, patterns, layout) =
            Default::default();
        let limit = limit.unwrap_or(BUDGET);
        let is_against_clock = false;
        Self {
            limit,
            is_against_clock,
            spent,
            spent_on_repeats,
            spent_by_kind,
            longest_start,
            patterns,
            layout,
        }
    }

    /// A run against the clock ends anyway, so each of its rounds gets a new budget. Only the
    /// patterns are kept.
    pub fn next_round(&mut self) {
        (self.is_against_clock, self.spent) = (true, Duration::ZERO);
        self.spent_by_kind.clear();
        self.next_layout();
    }

    pub fn next_layout(&mut self) {
        self.layout = InLayout::default();
    }

    pub fn started(&mut self, took: Duration) {
        self.longest_start = self.longest_start.max(took);
    }

    pub fn kept_workers(&mut self) {
        (self.layout.failed_starts, self.layout.hangs) = (0, 0);
        self.layout.passes += 1;
    }

    /// What to report in place of running the case. `is_listed` says whether the expected failure
    /// with a reason covers it.
    pub fn leave_out(
        &self,
        case: &Case,
        census: &mut Census,
        is_listed: impl Fn(&str) -> bool,
    ) -> Option<Outcome> {
        let layout = &self.layout;
        let for_test = layout.test_given_up.clone().filter(|_| layout.test == case.test());
        if let Some(outcome) = layout.given_up.clone().or(for_test.map(Outcome::NotRun)) {
            return Some(outcome);
        }
        let is_dear = |pattern: &&Pattern| {
            self.spent_on_repeats >= self.limit / SHARE_FOR_REPEATS
                || (pattern.hangs && pattern.failures >= HANGS_FOR_A_TEST)
                || (pattern.expected.is_none() && pattern.failures >= FAILURES_FOR_A_TEST)
        };
        let mut dear = self.patterns.iter().filter(is_dear).peekable();
        let profile = dear.peek().map(|_| census.profile(case))?;
        let applies = |pattern: &&Pattern| pattern.expected.as_deref().is_none_or(&is_listed);
        let pattern = dear.filter(applies).find(|pattern| pattern.foretells(profile, census))?;
        Some(match &pattern.expected {
            Some(reason) => Outcome::Skipped(format!(
                "{NOT_TRIED}, as all cases like it failed as expected and cost new workers: {reason}"
            )),
            None => Outcome::NotRun(format!("all cases like it have failed: {}", pattern.kind)),
        })
    }

    /// For a result whose failure cost its workers. The census has counted it.
    pub fn lost_workers(&mut self, result: &CaseResult, at_start: bool, census: &mut Census) {
        let (failure, expected) = match &result.outcome {
            Outcome::Failed(failure) => (failure, None),
            Outcome::ExpectedFailure(failure, reason) => (failure, Some(reason.clone())),
            _ => return,
        };
        // The next start is the price of this failure, whichever case then pays it.
        let cost = result.timing.library + self.longest_start.max(result.timing.startup);
        self.layout.failed_starts = if at_start { self.layout.failed_starts + 1 } else { 0 };
        if self.layout.failed_starts >= FAILED_STARTS_IN_A_ROW {
            let words = format!("the layout failed to start {FAILED_STARTS_IN_A_ROW} times");
            self.layout.given_up = Some(match &expected {
                Some(reason) => Outcome::Skipped(format!("{words}, as expected: {reason}")),
                None => Outcome::NotRun(words),
            });
        }
        let is_of_case = !at_start && failure.causes().all(|(it, _)| it.phase < Phase::Exit);
        if is_of_case && self.was_foretold(&result.case, failure, &expected, census) {
            self.spent_on_repeats += cost;
        } else if expected.is_none() {
            self.charge(result.case.test(), failure, cost);
        }
    }

    /// For a teardown, which says nothing about the layout whose turn it is by now.
    pub fn failed_in_earlier_layout(&mut self, result: &CaseResult, census: &mut Census) {
        let present = std::mem::take(&mut self.layout);
        self.lost_workers(result, false, census);
        self.layout = present;
    }

    /// Adds the failure to the nearest pattern that can take it, or starts one.
    fn was_foretold(
        &mut self,
        case: &Case,
        failure: &Failure,
        expected: &Option<String>,
        census: &mut Census,
    ) -> bool {
        let whole = census.profile(case);
        let traits = census.profile_of(case, &suspect_calls(case, failure)).traits;
        let (profile, kind) = (Profile { traits, ..whole }, failure.signature());
        let is_full = self.patterns.len() >= MOST_PATTERNS;
        let alike = self.patterns.iter_mut().filter(|pattern| {
            (&pattern.kind, &pattern.expected) == (&kind, expected)
                && pattern.can_reach(profile, census)
        });
        let lost = |pattern: &&mut Pattern| {
            pattern.traits.len() - pattern.traits.shared_with(traits).len()
        };
        let Some(pattern) = alike.min_by_key(lost) else {
            self.patterns.extend((!is_full).then(|| Pattern {
                kind,
                expected: expected.clone(),
                traits,
                seen: whole.traits,
                least_bytes: profile.bytes,
                most_bytes: profile.bytes,
                failures: 1,
                hangs: failure.code() == ErrCode::Timeout,
            }));
            return false;
        };
        let was_foretold = pattern.foretells(profile, census);
        pattern.traits = pattern.traits.shared_with(traits);
        pattern.least_bytes = pattern.least_bytes.min(profile.bytes);
        pattern.most_bytes = pattern.most_bytes.max(profile.bytes);
        pattern.seen = pattern.seen.joined_with(whole.traits);
        pattern.failures += 1;
        was_foretold
    }

    /// For a failure that nothing foretold.
    fn charge(&mut self, test: &str, failure: &Failure, cost: Duration) {
        self.layout.failures += 1;
        let is_rare = self.layout.passes >= self.layout.failures * PASSES_FOR_A_RARE_FAILURE;
        // Hangs in a row are no rare fault, however much passed before them.
        if self.is_against_clock && is_rare && self.layout.hangs == 0 {
            self.layout.hangs = u32::from(failure.code() == ErrCode::Timeout);
            return;
        }
        let on_kind = self.spent_by_kind.entry(failure.signature()).or_default();
        if *on_kind < self.limit.max(self.longest_start * STARTS_FOR_A_KIND) {
            *on_kind += cost;
        } else {
            self.spent += cost;
        }
        let layout = &mut self.layout;
        if layout.test != test {
            (layout.test, layout.test_failures, layout.test_given_up) = (test.to_owned(), 0, None);
        }
        layout.test_failures += 1;
        layout.hangs = if failure.code() == ErrCode::Timeout { layout.hangs + 1 } else { 0 };

        let is_over = |times| self.spent > self.limit.saturating_mul(times);
        let out_of_time =
            || format!("failures had cost over the --failure-budget of {:?}", self.limit);
        if layout.hangs >= HANGS_IN_A_ROW_FOR_A_LAYOUT {
            let reason = format!("{} cases of the layout hung in a row", layout.hangs);
            layout.given_up.get_or_insert(Outcome::NotRun(reason));
        } else if is_over(2) {
            layout.given_up.get_or_insert(Outcome::NotRun(out_of_time()));
        } else if layout.hangs >= HANGS_FOR_A_TEST {
            layout.test_given_up = Some("the cases before it hung, one after another".to_owned());
        } else if layout.test_failures >= FAILURES_FOR_A_TEST {
            layout.test_given_up =
                Some(format!("{FAILURES_FOR_A_TEST} cases of the test had failed in this layout"));
        } else if is_over(1) {
            layout.test_given_up = Some(out_of_time());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::model::{BadArgument, Collective, Op, Symptom, case_key};
    use crate::plan::{Plan, Selection};

    static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
        let suites = crate::suite::load("default").unwrap();
        Plan::new(suites, &Selection::default(), None).unwrap().cases().collect()
    });

    #[derive(Debug, Default)]
    struct Toll {
        restarts: u32,
        sound_left_out: u32,
        not_run: u32,
    }

    /// The default suite, on a library that takes 30 s to start.
    fn toll(is_expected: bool, defect: impl Fn(&Case) -> Option<Symptom>) -> Toll {
        let (mut budget, mut census) = (FailureBudget::new(None), Census::default());
        let mut toll = Toll::default();
        budget.started(Duration::from_secs(30));
        for cases in CASES.chunk_by(|left, right| left.layout == right.layout) {
            budget.next_layout();
            for case in cases {
                let symptom = defect(case);
                if let Some(outcome) = budget.leave_out(case, &mut census, |_| true) {
                    toll.sound_left_out += u32::from(symptom.is_none());
                    toll.not_run += u32::from(matches!(outcome, Outcome::NotRun(_)));
                    continue;
                }
                census.note(case, symptom.is_none());
                let Some(symptom) = symptom else {
                    budget.kept_workers();
                    continue;
                };
                let outcome = match Failure::without_workers(Phase::Wait, symptom) {
                    failure if is_expected => Outcome::ExpectedFailure(failure, "known".into()),
                    failure => Outcome::Failed(failure),
                };
                budget.lost_workers(&CaseResult::new(case.clone(), outcome), false, &mut census);
                toll.restarts += 1;
            }
        }
        toll
    }

    fn crashes(case: &Case) -> Option<Symptom> {
        let program = case.program()?;
        let call = program.calls().next()?;
        let scales = call.op == Op::Avg || call.op.is_premul();
        let bad_argument = program.calls().find_map(|call| call.bad_argument);
        let is_null = bad_argument == Some(BadArgument::NullCommunicator);
        if case.layout.ranks == 1 && call.datatype.is_fp8() && scales && call.count > 0 {
            Some(Symptom::Crashed { signal: 6 })
        } else {
            let is_hit = match call.collective {
                Collective::AllReduce => is_null,
                Collective::Gather => bad_argument.is_some() && !is_null,
                _ => false,
            };
            is_hit.then_some(Symptom::Crashed { signal: 11 })
        }
    }

    #[test]
    fn understood_defects_cost_few_starts_and_no_sound_case() {
        assert!(CASES.iter().filter_map(crashes).count() > 200);
        for is_expected in [false, true] {
            let toll = toll(is_expected, crashes);
            assert!(toll.restarts <= 25 && toll.sound_left_out == 0, "{toll:?}");
            assert_eq!(toll.not_run == 0, is_expected);
        }
    }

    #[test]
    fn a_library_that_hangs_everywhere_or_at_random_is_given_up_on() {
        let layouts = CASES.chunk_by(|left, right| left.layout == right.layout).count();
        let most = layouts as u32 * HANGS_IN_A_ROW_FOR_A_LAYOUT;
        for odds in [1, 20] {
            let hangs = |case: &Case| case_key(1, &case.id).is_multiple_of(odds);
            let toll = toll(false, |case| hangs(case).then_some(Symptom::Hung));
            assert!(toll.restarts <= most && toll.not_run > 10_000, "{odds}: {toll:?}");
        }
    }

    #[test]
    fn a_pass_ends_a_streak_of_failed_starts() {
        let (mut budget, mut census) = (FailureBudget::new(None), Census::default());
        let failure = Failure::without_workers(Phase::Init, Symptom::Hung);
        let result = CaseResult::new(CASES[0].clone(), Outcome::Failed(failure));
        let mut gives_up_after = |starts| {
            budget.kept_workers();
            (0..starts).for_each(|_| budget.lost_workers(&result, true, &mut census));
            budget.leave_out(&CASES[0], &mut census, |_| true).is_some()
        };
        assert_eq!([2, 2, 3].map(&mut gives_up_after), [false, false, true]);
    }
}
