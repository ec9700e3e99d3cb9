//! Failures that the user knows of and accepts.

use super::{Case, Failure, Flavor, Phase, Symptom, Target, Version, matches_wildcard};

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
    /// The kinds of failure accepted; empty accepts any.
    pub kinds: Vec<String>,
    /// Some of the cases pass, and that is no news.
    pub may_pass: bool,
}

impl ExpectedFailure {
    pub fn covers(&self, case: &Case, target: &Target) -> bool {
        let library = &target.library;
        let is_there = |prefix: &String| {
            target.usable_devices().any(|device| device.properties.architecture.starts_with(prefix))
        };
        let matches = |pattern: &String| {
            matches_wildcard(pattern, &case.id) || matches_wildcard(pattern, case.test())
        };
        self.library.is_none_or(|flavor| flavor == library.flavor)
            && self.from.is_none_or(|version| library.version >= version)
            && self.before.is_none_or(|version| library.version < version)
            && (self.architectures.is_empty() || self.architectures.iter().any(is_there))
            && self.cases.iter().any(matches)
    }

    /// A fault of the harness says nothing about the library, so it is never expected. One in
    /// start-up or teardown is not the listed case's own, so its kind must be named.
    pub fn accepts(&self, failure: &Failure) -> bool {
        let is_named =
            |kind: &String| self.kinds.iter().any(|named| named.eq_ignore_ascii_case(kind));
        let is_in_case = |phase: Phase| phase > Phase::Init && phase < Phase::Destroy;
        if failure.causes().any(|(_, symptom)| matches!(symptom, Symptom::Harness(_))) {
            false
        } else if self.kinds.is_empty() {
            failure.causes().all(|(report, symptom)| {
                is_in_case(report.phase) || matches!(symptom, Symptom::Broken { .. })
            })
        } else {
            failure.kinds().iter().all(is_named)
        }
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
            may_pass: false,
        };
        let mut failure = Failure::without_workers(Phase::Wait, Symptom::Hung);
        assert!(entry.accepts(&failure));
        failure
            .ranks
            .extend(Failure::without_workers(Phase::Wait, Symptom::Exited { code: 0 }).ranks);
        assert!(!entry.accepts(&failure));
    }
}
