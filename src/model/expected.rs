//! Failures that the user knows of and accepts.

use super::{Case, Failure, Flavor, LibraryInfo, Symptom, Version, matches_wildcard};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExpectedFailure {
    /// Wildcard patterns, each for a whole id or a whole test name.
    pub cases: Vec<String>,
    pub reason: String,
    pub library: Option<Flavor>,
    pub from: Option<Version>,
    pub before: Option<Version>,
    /// The kinds of failure accepted; empty accepts any.
    pub kinds: Vec<String>,
    /// Some of the cases pass, and that is no news.
    pub may_pass: bool,
}

impl ExpectedFailure {
    pub fn covers(&self, case: &Case, library: &LibraryInfo) -> bool {
        let matches = |pattern: &String| {
            matches_wildcard(pattern, &case.id) || matches_wildcard(pattern, case.test())
        };
        self.library.is_none_or(|flavor| flavor == library.flavor)
            && self.from.is_none_or(|version| library.version >= version)
            && self.before.is_none_or(|version| library.version < version)
            && self.cases.iter().any(matches)
    }

    /// A fault of the harness says nothing about the library, so it is never expected.
    pub fn accepts(&self, failure: &Failure) -> bool {
        let signature = failure.signature();
        !failure.causes().any(|(_, symptom)| matches!(symptom, Symptom::Harness(_)))
            && (self.kinds.is_empty()
                || self.kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&signature)))
    }
}
