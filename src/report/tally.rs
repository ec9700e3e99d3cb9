//! The run so far, in memory that does not grow with the number of cases.

use std::collections::{BTreeMap, HashMap};

use super::choices::Coverage;
use crate::model::{
    CaseResult, Ending, ErrCode, Event, Finding, Outcome, Recurrence, RunInfo, Suspect, Timing,
    Timings, map_of,
};

const FAILURES_KEPT_FOR_A_TEST: usize = 20;
const REASONS_KEPT_FOR_A_TEST: usize = 20;
const WARNINGS_KEPT: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub passed: u64,
    pub failed: u64,
    pub timed_out: u64,
    pub expected_failures: u64,
    pub skipped: u64,
    pub not_run: u64,
}

impl Counts {
    pub fn add(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Skipped(_) => &mut self.skipped,
            Outcome::NotRun(_) => &mut self.not_run,
            Outcome::ExpectedFailure(..) => &mut self.expected_failures,
            Outcome::Failed(failure) if failure.code() == ErrCode::Timeout => &mut self.timed_out,
            Outcome::Failed(_) => &mut self.failed,
        } += 1;
    }

    pub fn executed(&self) -> u64 {
        self.passed + self.failed + self.timed_out + self.expected_failures
    }

    pub fn total(&self) -> u64 {
        self.executed() + self.skipped + self.not_run
    }

    /// `None` if everything was skipped. Cases that were given up on are never a success.
    pub fn code(&self) -> Option<ErrCode> {
        if self.timed_out > 0 {
            Some(ErrCode::Timeout)
        } else if self.failed + self.not_run > 0 {
            Some(ErrCode::Fail)
        } else {
            (self.executed() > 0).then_some(ErrCode::Success)
        }
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} passed", self.passed)?;
        let others = [
            (self.failed, "failed"),
            (self.timed_out, "timed out"),
            (self.expected_failures, "failed as expected"),
            (self.skipped, "skipped"),
            (self.not_run, "not run"),
        ];
        let mut present = others.iter().filter(|(count, _)| *count > 0);
        present.try_for_each(|(count, word)| write!(f, ", {count} {word}"))
    }
}

#[derive(Default)]
pub struct TestTally {
    pub name: String,
    pub planned: u64,
    pub counts: Counts,
    pub timing: Timing,
    /// Only the first few are kept, so that memory stays bounded.
    pub failures: Vec<CaseResult>,
    /// Why cases were skipped, given up on or expected to fail, with how many.
    pub reasons: BTreeMap<String, u64>,
}

/// How one test came out.
#[derive(Clone, Copy)]
pub enum Standing {
    Ran(ErrCode),
    Skipped,
    /// Nothing failed before the run ended.
    Unfinished,
}

impl TestTally {
    pub fn standing(&self) -> Standing {
        match self.counts.code() {
            Some(ErrCode::Success) | None if !self.is_complete() => Standing::Unfinished,
            Some(code) => Standing::Ran(code),
            None => Standing::Skipped,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.counts.total() >= self.planned.max(1)
    }

    fn count(&mut self, result: &CaseResult) {
        self.counts.add(&result.outcome);
        self.timing += result.timing;
        let reason = match &result.outcome {
            Outcome::Failed(_) if self.failures.len() < FAILURES_KEPT_FOR_A_TEST => {
                return self.failures.push(result.clone());
            }
            Outcome::Passed if let Some(reason) = &result.unexpected_pass => {
                format!("passed unexpectedly, though listed as failing: {reason}")
            }
            Outcome::Passed | Outcome::Failed(_) => return,
            Outcome::Skipped(reason) => format!("skipped: {reason}"),
            Outcome::NotRun(reason) => format!("not run: {reason}"),
            Outcome::ExpectedFailure(failure, reason) => {
                format!("failed as expected: {reason} ({})", failure.signature())
            }
        };
        let fits =
            self.reasons.len() < REASONS_KEPT_FOR_A_TEST || self.reasons.contains_key(&reason);
        *self.reasons.entry(if fits { reason } else { "other reasons".to_owned() }).or_default() +=
            1;
    }
}

/// How the run as a whole came out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ran(ErrCode),
    NothingRan,
    /// No case failed, but not all that was asked for has run.
    Incomplete,
    Interrupted(i32),
}

impl Verdict {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Ran(code) => code as u8,
            Self::NothingRan | Self::Incomplete => super::could_not_run_code(),
            Self::Interrupted(signal) => 128 + signal as u8,
        }
    }
}

impl std::fmt::Display for Verdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ran(code) => code.fmt(f),
            Self::NothingRan => f.pad("NO CASE RAN"),
            Self::Incomplete => f.pad("INCOMPLETE"),
            Self::Interrupted(_) => f.pad("INTERRUPTED"),
        }
    }
}

pub struct Tally {
    pub info: RunInfo,
    pub tests: Vec<TestTally>,
    pub counts: Counts,
    pub planned: u64,
    pub timing: Timing,
    pub composed: u64,
    pub coverage: Coverage,
    pub unexpected_passes: u64,
    pub recurrences: HashMap<String, Recurrence>,
    pub findings: Vec<Finding>,
    pub suspects: Vec<Suspect>,
    pub timings: Vec<Timings>,
    pub notes: Vec<String>,
    /// Warnings that differ only in numbers share an entry: the first, and how many cases had one.
    pub warnings: BTreeMap<String, (String, u64)>,
    pub ending: Ending,
    positions: HashMap<String, usize>,
}

impl Tally {
    pub fn new(info: RunInfo) -> Self {
        let test = |(name, planned): &(String, u64)| TestTally {
            name: name.clone(),
            planned: *planned,
            ..TestTally::default()
        };
        Self {
            tests: info.tests.iter().map(test).collect(),
            positions: info.tests.iter().map(|(name, _)| name.clone()).zip(0..).collect(),
            planned: info.tests.iter().map(|(_, cases)| cases).sum(),
            coverage: Coverage::new(&info.choices),
            info,
            counts: Counts::default(),
            timing: Timing::default(),
            composed: 0,
            unexpected_passes: 0,
            recurrences: HashMap::new(),
            findings: Vec::new(),
            suspects: Vec::new(),
            timings: Vec::new(),
            notes: Vec::new(),
            warnings: BTreeMap::new(),
            ending: Ending::default(),
        }
    }

    pub fn count(&mut self, event: &Event) {
        match event {
            Event::Case(result) => {
                self.counts.add(&result.outcome);
                self.timing += result.timing;
                self.composed += u64::from(result.composed);
                self.unexpected_passes += u64::from(result.unexpected_pass.is_some());
                self.coverage.count(&result.choices);
                self.count_warnings(&result.warnings);
                let position = self.position_for(result);
                if result.is_extra {
                    self.planned += 1;
                    self.tests[position].planned += 1;
                }
                self.tests[position].count(result);
            }
            Event::Rerun(id, recurrence) => {
                self.recurrences.insert((*id).to_owned(), (*recurrence).clone());
            }
            Event::Note(note) => self.notes.push((*note).to_owned()),
            Event::Finding(finding) => self.findings.push((*finding).clone()),
            Event::Timings(timings) => self.timings.push((*timings).clone()),
            Event::Suspect(suspect) => self.suspects.push((*suspect).clone()),
            Event::Finished(ending) => self.ending = (*ending).clone(),
            Event::Started(_) | Event::Layout(..) => {}
        }
    }

    fn position_for(&mut self, result: &CaseResult) -> usize {
        let name = result.case.test();
        match self.positions.get(name) {
            Some(&position) => position,
            None if self.info.is_open_ended && !result.is_extra => 0,
            None => {
                self.positions.insert(name.to_owned(), self.tests.len());
                self.tests.push(TestTally { name: name.to_owned(), ..TestTally::default() });
                self.tests.len() - 1
            }
        }
    }

    fn count_warnings(&mut self, warnings: &[String]) {
        let without_numbers = |text: &str| -> String {
            text.split_whitespace().filter(|word| !word.contains(char::is_numeric)).collect()
        };
        let kinds = map_of(warnings.iter().map(|text| (without_numbers(text), text)));
        for (kind, text) in kinds {
            let fits = self.warnings.len() < WARNINGS_KEPT || self.warnings.contains_key(&kind);
            let (kind, text) = if fits { (kind, &text[..]) } else { ("~".into(), "other things") };
            self.warnings.entry(kind).or_insert((text.to_owned(), 0)).1 += 1;
        }
    }

    pub fn test(&self, name: &str) -> Option<&TestTally> {
        self.positions.get(name).map(|&position| &self.tests[position])
    }

    /// Cases of the plan that the run ended before.
    pub fn unreached(&self) -> u64 {
        self.planned.saturating_sub(self.counts.total())
    }

    pub fn verdict(&self) -> Verdict {
        let has_gap = self.unreached() + self.counts.not_run > 0 || self.ending.flaw.is_some();
        match (self.ending.interrupted, self.counts.code()) {
            (Some(signal), _) => Verdict::Interrupted(signal),
            _ if !self.suspects.is_empty() => Verdict::Ran(ErrCode::Fail),
            _ if has_gap && self.counts.failed + self.counts.timed_out == 0 => Verdict::Incomplete,
            (_, Some(code)) => Verdict::Ran(code),
            (_, None) => Verdict::NothingRan,
        }
    }
}
