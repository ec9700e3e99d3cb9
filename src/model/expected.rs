//! Failures that the user knows of and accepts.

use aho_corasick::AhoCorasick;
use wildmatch::WildMatch;

use super::{Case, Failure, Flavor, Phase, Promise, Symptom, Target, Version, set_of};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedFailure {
    /// Wildcard patterns, each for a whole id or a whole test name.
    pub cases: Vec<String>,
    pub reason: String,
    pub library: Option<Flavor>,
    pub from: Option<Version>,
    pub before: Option<Version>,
    /// Some GPU's architecture starts with one of these; empty means any.
    pub architectures: Vec<String>,
    /// The kinds of failure accepted; empty accepts any that the case's ranks lived through.
    pub kinds: Vec<String>,
    /// Empty means any.
    pub phases: Vec<Phase>,
    /// Text that the error of the library or the runtime must hold.
    pub message: Option<String>,
    /// What the case must have, in the words of a group of failures.
    pub traits: Vec<String>,
    /// Some of the cases pass, and that is no news.
    pub may_pass: bool,
    /// It comes with cclcheck, so it is not for the user to mend if it matches nothing.
    pub is_built_in: bool,
}

impl ExpectedFailure {
    pub fn applies_to(&self, target: &Target) -> bool {
        let library = &target.library;
        let is_there = |prefix: &String| {
            target.usable_devices().any(|device| device.properties.architecture.starts_with(prefix))
        };
        self.library.is_none_or(|flavor| flavor == library.flavor)
            && self.from.is_none_or(|version| library.version >= version)
            && self.before.is_none_or(|version| library.version < version)
            && (self.architectures.is_empty() || self.architectures.iter().any(is_there))
    }

    /// A fault of the harness says nothing about the library, so it is never expected.
    pub fn accepts(&self, failure: &Failure) -> bool {
        let is_named =
            |kind: &String| self.kinds.iter().any(|named| named.eq_ignore_ascii_case(kind));
        let is_elsewhere = |phase| !self.phases.is_empty() && !self.phases.contains(phase);
        if failure
            .causes()
            .any(|(it, symptom)| matches!(symptom, Symptom::Harness(_)) || is_elsewhere(&it.phase))
        {
            return false;
        }
        let says = |symptom: &Symptom, text: &str| matches!(symptom, Symptom::CallFailed(error) if error.message.contains(text));
        if self.message.as_ref().is_some_and(|text| !failure.causes().all(|(_, it)| says(it, text)))
        {
            return false;
        }
        if !self.kinds.is_empty() {
            return failure.kinds().iter().all(is_named);
        }
        failure.causes().all(|(report, symptom)| match symptom {
            Symptom::Broken { promise, .. } => *promise != Promise::SatisfiesSanitizers,
            Symptom::WrongData(_) | Symptom::CallFailed(_) => {
                report.phase > Phase::Init && report.phase < Phase::Destroy
            }
            _ => false,
        })
    }
}

/// The entries that apply to a target, ready to be looked up by case.
pub struct Expectations<'a> {
    /// Each with its entry.
    pub patterns: Vec<(WildMatch, &'a ExpectedFailure)>,
    /// Finds the longest plain stretch of each pattern, so that few patterns need trying.
    stretches: AhoCorasick,
}

impl<'a> Expectations<'a> {
    pub fn new(all: &'a [ExpectedFailure], target: &Target) -> Self {
        let entries = all.iter().filter(|entry| entry.applies_to(target));
        let texts = entries.flat_map(|entry| entry.cases.iter().map(move |text| (text, entry)));
        let longest =
            texts.clone().map(|(text, _)| text.split(['*', '?']).max_by_key(|it| it.len()));
        let stretches = AhoCorasick::new(longest.flatten()).expect("the files' sizes are limited");
        let patterns = texts.map(|(text, entry)| (WildMatch::new(text), entry)).collect();
        Self { patterns, stretches }
    }

    /// The entries that name the case, in order, each with the position of the pattern that does.
    pub fn covering(&self, case: &Case) -> Vec<(usize, &'a ExpectedFailure)> {
        let found =
            self.stretches.find_overlapping_iter(&case.id).map(|it| it.pattern().as_usize());
        let likely = set_of(found);
        let fits = |it: &WildMatch| it.matches(&case.id) || it.matches(case.test());
        let fitting = likely.into_iter().filter(|&at| fits(&self.patterns[at].0));
        fitting.map(|at| (at, self.patterns[at].1)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_must_be_of_a_listed_kind() {
        let (cases, reason, kinds) =
            (Vec::new(), String::new(), vec!["hung in phase wait".to_owned()]);
        let entry = ExpectedFailure {
            cases,
            reason,
            library: None,
            from: None,
            before: None,
            architectures: Vec::new(),
            kinds,
            phases: Vec::new(),
            message: None,
            traits: Vec::new(),
            may_pass: false,
            is_built_in: false,
        };
        let mut failure = Failure::without_workers(Phase::Wait, Symptom::Hung);
        assert!(entry.accepts(&failure));
        failure
            .ranks
            .extend(Failure::without_workers(Phase::Wait, Symptom::Exited { code: 0 }).ranks);
        assert!(!entry.accepts(&failure));
    }
}
