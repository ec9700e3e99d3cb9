//! Which tests, layouts and cases the user asked for.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Tuning;
use super::id::{self, IdLayout};
use crate::model::{Call, Case, Collective, Datatype, MAX_RANKS, Mode, Op};
use crate::suite::Test;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Substrings of an id, of which one must match; with `exact`, whole ids or test names.
    pub filters: Vec<String>,
    pub exact: bool,
    /// Substrings of an id, of which none may match.
    pub skips: Vec<String>,
    pub tests: Option<BTreeSet<String>>,
    /// These two replace a test's own.
    pub ranks: Option<Vec<u32>>,
    pub modes: Option<Vec<Mode>>,
    /// These two only narrow a test's own.
    pub datatypes: Option<Vec<Datatype>>,
    pub ops: Option<Vec<Op>>,
    pub min_gpus: Option<u32>,
    pub max_gpus: Option<u32>,
    pub pow2_gpus: bool,
    pub max_ranks_per_gpu: Option<u32>,
    pub include_disabled: bool,
    pub tuning: Tuning,
}

impl Selection {
    pub(super) fn validate(&self) -> Result<(), String> {
        let ends = [&self.min_gpus, &self.max_gpus, &self.max_ranks_per_gpu];
        let mut counts = self.ranks.iter().flatten().chain(ends.into_iter().flatten());
        if let Some(count) = counts.find(|count| !(1..=MAX_RANKS).contains(count)) {
            return Err(format!("{count} ranks are outside the limits of 1 to {MAX_RANKS}"));
        }
        match (self.min_gpus, self.max_gpus) {
            (Some(min), Some(max)) if min > max => {
                Err(format!("the lowest GPU count, {min}, is above the highest, {max}"))
            }
            _ => Ok(()),
        }
    }
}

/// Which layouts of a test can hold a selected case.
pub struct Wanted {
    /// Those that the test has under the selection.
    pub usual: bool,
    /// Those of the ids given with `exact`.
    pub named: Vec<IdLayout>,
}

/// A selection whose names are all in one spelling.
#[derive(Debug)]
pub struct Matcher(Selection);

/// rccl-UnitTests renamed its AllToAll suites; either name finds both.
fn respell(text: &str) -> Cow<'_, str> {
    if text.contains("AlltoAll") {
        text.replace("AlltoAll", "AllToAll").into()
    } else {
        text.into()
    }
}

impl Matcher {
    pub fn new(selection: &Selection) -> Self {
        let mut selection = selection.clone();
        for text in selection.filters.iter_mut().chain(&mut selection.skips) {
            *text = respell(text).into_owned();
        }
        Self(selection)
    }

    pub fn wanted(&self, test: &Test) -> Option<Wanted> {
        let Selection { filters, exact, skips, tests, include_disabled, .. } = &self.0;
        let name = respell(&test.name);
        if tests.as_ref().is_some_and(|tests| !tests.contains(&test.name))
            || skips.iter().any(|skip| name.contains(skip))
        {
            return None;
        }
        if !exact || filters.is_empty() {
            let enabled = *include_disabled || !test.is_disabled();
            return enabled.then_some(Wanted { usual: true, named: Vec::new() });
        }
        let rests = filters.iter().filter_map(|filter| filter.strip_prefix(&*name));
        let usual = rests.clone().any(str::is_empty);
        let named: Vec<_> = rests.filter_map(id::layout_of).collect();
        (usual || !named.is_empty()).then_some(Wanted { usual, named })
    }

    /// Whether [`Self::takes`] holds for every case of a test, so that none need be looked at.
    pub fn takes_all_of(&self, test: &str) -> bool {
        let Selection { skips, datatypes, ops, tuning, .. } = &self.0;
        skips.is_empty()
            && tuning.reach.is_empty()
            && datatypes.is_none()
            && ops.is_none()
            && self.matches(&respell(test))
    }

    pub fn takes(&self, case: &Case) -> bool {
        let id = respell(&case.id);
        self.matches(&id)
            && self.0.tuning.takes(case)
            && !self.0.skips.iter().any(|skip| id.contains(skip))
            && case.program().is_none_or(|program| program.calls().all(|call| self.allows(call)))
    }

    pub fn filters(&self) -> impl Iterator<Item = &str> {
        self.0.filters.iter().map(String::as_str)
    }

    pub fn drop_filters_of(&self, case: &Case, filters: &mut Vec<&str>) {
        let id = respell(&case.id);
        filters.retain(|filter| !self.is_found_by(filter, &id));
    }

    fn is_found_by(&self, filter: &str, id: &str) -> bool {
        match self.0.exact {
            true => id == filter || id.split('/').next() == Some(filter),
            false => id.contains(filter),
        }
    }

    fn matches(&self, id: &str) -> bool {
        self.0.filters.is_empty() || self.filters().any(|filter| self.is_found_by(filter, id))
    }

    fn allows(&self, call: &Call) -> bool {
        let datatypes =
            self.0.datatypes.as_ref().filter(|_| call.collective != Collective::Barrier);
        let ops = self.0.ops.as_ref().filter(|_| call.collective.reduces());
        datatypes.is_none_or(|datatypes| datatypes.contains(&call.datatype))
            && ops.is_none_or(|ops| ops.contains(&call.op))
    }
}
