//! Holds what happened to a case against what the user expects.

use super::eligibility;
use super::placement::Placement;
use crate::model::{
    Case, CaseResult, Expectations, ExpectedFailure, Failure, Outcome, Program, Target, counted,
};

const MOST_ENTRIES_NAMED: usize = 20;

pub struct Judge<'a> {
    target: &'a Target,
    expectations: Expectations<'a>,
    /// By entry.
    has_matched: Vec<bool>,
    for_other_targets: usize,
}

impl<'a> Judge<'a> {
    pub fn new(target: &'a Target, entries: &'a [ExpectedFailure]) -> Self {
        let expectations = Expectations::new(entries, target);
        let applying = expectations.entries.len();
        let (has_matched, for_other_targets) = (vec![false; applying], entries.len() - applying);
        Self { target, expectations, has_matched, for_other_targets }
    }

    pub fn lists(&self, case: &Case, reason: &str) -> bool {
        self.expectations.covering(case).iter().any(|(_, entry)| entry.reason == reason)
    }

    /// For each case of the run, whatever became of it.
    pub fn note(&mut self, case: &Case) {
        self.expectations.covering(case).iter().for_each(|(at, _)| self.has_matched[*at] = true);
    }

    /// In words.
    pub fn idle_entries(&self) -> Vec<String> {
        let entries = self.expectations.entries.iter().zip(&self.has_matched);
        let mut idle = entries.filter(|(_, has_matched)| !**has_matched).map(|(entry, _)| {
            format!("an expected failure matches no case: {} ({})", entry.cases[0], entry.reason)
        });
        let mut notes = Vec::from_iter(idle.by_ref().take(MOST_ENTRIES_NAMED));
        for (count, what) in [
            (idle.count(), "besides, for want of a case"),
            (self.for_other_targets, "for another library, version or GPU"),
        ] {
            let entries = counted(count as u64, "expected failure");
            notes.extend((count > 0).then(|| format!("not applied: {entries} {what}")));
        }
        notes
    }

    pub fn result(
        &self,
        case: Case,
        failure: Option<Failure>,
        placement: &Result<Placement, String>,
    ) -> CaseResult {
        let library = &self.target.library;
        let composes =
            |program: &Program| program.calls().any(|call| library.composes(call.collective));
        let composed = case.program().is_some_and(composes);
        let mut expected = self.expectations.covering(&case).into_iter().map(|(_, entry)| entry);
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
}
