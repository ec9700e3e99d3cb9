//! Holds what happened to a case against what the user expects.

use crate::model::{
    Case, CaseResult, Expectations, ExpectedFailure, Failure, Outcome, Program, Symptom, Target,
    clipped, counted,
};
use crate::supervisor::placement::Placement;
use crate::supervisor::skip::eligibility;
use crate::supervisor::triage::census::{has_traits, suspect_calls};

const MOST_ENTRIES_NAMED: usize = 20;

pub struct Judge<'a> {
    target: &'a Target,
    expectations: Expectations<'a>,
    /// By pattern.
    has_matched: Vec<bool>,
    for_other_targets: usize,
}

impl<'a> Judge<'a> {
    pub fn new(target: &'a Target, entries: &'a [ExpectedFailure]) -> Self {
        let expectations = Expectations::new(entries, target);
        let has_matched = expectations.patterns.iter().map(|(_, it)| it.is_built_in).collect();
        let for_other_targets =
            entries.iter().filter(|it| !it.is_built_in && !it.applies_to(target)).count();
        Self { target, expectations, has_matched, for_other_targets }
    }

    /// The entries that name the case and whose traits it has, each with its pattern's position.
    fn covering(&self, case: &Case) -> Vec<(usize, &'a ExpectedFailure)> {
        let calls = || Vec::from_iter(case.program().into_iter().flat_map(Program::calls));
        let mut entries = self.expectations.covering(case);
        entries.retain(|(_, it)| it.traits.is_empty() || has_traits(case, &calls(), &it.traits));
        entries
    }

    pub fn expects_failure(&self, case: &Case) -> bool {
        !self.covering(case).is_empty()
    }

    /// The reasons for which it is expected to.
    pub fn reasons_to_fail(&self, case: &Case) -> Vec<&'a str> {
        Vec::from_iter(self.covering(case).iter().map(|(_, entry)| entry.reason.as_str()))
    }

    pub fn lists(&self, case: &Case, reason: &str) -> bool {
        self.reasons_to_fail(case).contains(&reason)
    }

    /// For each case of the run, whatever became of it.
    pub fn note(&mut self, case: &Case) {
        self.covering(case).iter().for_each(|(at, _)| self.has_matched[*at] = true);
    }

    /// In words.
    pub fn idle_entries(&self) -> Vec<String> {
        let patterns = self.expectations.patterns.iter().zip(&self.has_matched);
        let idle = Vec::from_iter(patterns.filter(|(_, has)| !**has).map(|(pattern, _)| pattern));
        let mut idle = idle.chunk_by(|left, right| std::ptr::eq(left.1, right.1)).map(|of_entry| {
            let texts =
                Vec::from_iter(of_entry.iter().map(|(text, _)| text.to_string())).join(", ");
            let ExpectedFailure { traits, reason, .. } = of_entry[0].1;
            let with = if traits.is_empty() {
                String::new()
            } else {
                format!(" with {}", traits.join(", "))
            };
            format!("an expected failure matches no case: {}{with} ({reason})", clipped(&texts))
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
        let mut expected = self.covering(&case).into_iter().map(|(_, entry)| entry);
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
            (Some(failure), _) => match expected
                .find(|entry| entry.accepts(&failure) && fits_wrong_calls(entry, &case, &failure))
            {
                Some(entry) => Outcome::ExpectedFailure(failure, entry.reason.clone()),
                None => Outcome::Failed(failure),
            },
        };
        CaseResult { composed, unexpected_pass, ..CaseResult::new(case, outcome) }
    }
}

/// A call with the entry's traits must not excuse wrong data from another call of its program.
fn fits_wrong_calls(entry: &ExpectedFailure, case: &Case, failure: &Failure) -> bool {
    !failure.causes().any(|(_, symptom)| matches!(symptom, Symptom::WrongData(_)))
        || suspect_calls(case, failure).iter().all(|call| has_traits(case, &[call], &entry.traits))
}
