//! From suites and a selection to a lazy, ordered stream of cases.

#[cfg(test)]
mod built_in_tests;
mod expand;
mod id;
mod layouts;
mod msccl;
mod pairwise;
mod random;
mod selection;
mod shard;
mod single;
#[cfg(test)]
mod tests;
mod tuning;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use expand::{Expander, Slice};
pub use random::random_program;
use selection::Matcher;
pub use selection::Selection;
pub use single::{file_case, inline_case};
pub use tuning::Tuning;

use crate::model::{Case, Layout};
use crate::suite::{Suite, SuiteError, Test};

#[derive(Debug, thiserror::Error)]
pub enum PlanError {
    /// A fault of one test, with its place in the suite file.
    #[error(transparent)]
    Test(#[from] SuiteError),
    #[error("{0}")]
    Selection(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlannedTest {
    pub name: String,
    pub cases: u64,
}

#[derive(Debug)]
pub struct Plan {
    layouts: BTreeMap<Arc<Layout>, Vec<Slice>>,
    tests: Vec<PlannedTest>,
    matcher: Matcher,
    /// The positions of the cases to keep, if not all.
    shard: Option<Vec<Range<u64>>>,
}

impl Plan {
    /// `gpus` is `None` on the host runtime.
    pub fn new(
        suites: Vec<Suite>,
        selection: &Selection,
        gpus: Option<u32>,
    ) -> Result<Self, PlanError> {
        selection.validate().map_err(PlanError::Selection)?;
        let matcher = Matcher::new(selection);
        let mut expander = Expander::new(selection, gpus);
        let (mut places, mut expanded) = (HashMap::new(), Vec::new());
        for (suite, test) in all_tests(&suites) {
            if let Some(first) = places.insert(&test.name, &test.place) {
                let message = format!("duplicate test `{}`, first at {first}", test.name);
                return Err(test.place.error(message).into());
            }
            if let Some(wanted) = matcher.wanted(test) {
                expanded.push((test, expander.slices(test, suite.built_in, &wanted)?));
            }
        }

        // Counting can take a while, so it waits until the plan is known to be within its limits.
        let mut plan = Self { layouts: BTreeMap::new(), tests: Vec::new(), shard: None, matcher };
        for (test, slices) in expanded {
            let mut cases = 0;
            for slice in slices {
                let selected = if plan.matcher.takes_all_of(&test.name) {
                    slice.size()
                } else {
                    slice.cases().filter(|case| plan.matcher.takes(case)).count() as u64
                };
                if selected > 0 {
                    cases += selected;
                    plan.layouts.entry(slice.layout.clone()).or_default().push(slice);
                }
            }
            if cases > 0 {
                plan.tests.push(PlannedTest { name: test.name.clone(), cases });
            }
        }
        Ok(plan)
    }

    /// The cases of one layout are next to each other and share one `Arc` of it.
    pub fn cases(&self) -> impl Iterator<Item = Case> + '_ {
        let slices = self.layouts.values().flatten();
        let selected = slices.flat_map(Slice::cases).filter(|case| self.matcher.takes(case));
        let is_kept = |position: &u64| {
            self.shard.as_ref().is_none_or(|kept| kept.iter().any(|range| range.contains(position)))
        };
        (0..).zip(selected).filter_map(move |(position, case)| is_kept(&position).then_some(case))
    }

    /// The filters that select no case of any shard.
    pub fn idle_filters(&self) -> Vec<&str> {
        let mut idle: Vec<_> = self.matcher.filters().collect();
        let mut cases = self.layouts.values().flatten().flat_map(Slice::cases);
        while !idle.is_empty()
            && let Some(case) = cases.find(|case| self.matcher.takes(case))
        {
            self.matcher.drop_filters_of(&case, &mut idle);
        }
        idle
    }

    /// Keeps one of `total` shards, counting from 0.
    pub fn keep_shard(&mut self, index: usize, total: usize) {
        let size = |slices: &Vec<Slice>| {
            slices.iter().flat_map(Slice::cases).filter(|case| self.matcher.takes(case)).count()
                as u64
        };
        let sizes: Vec<u64> = self.layouts.values().map(size).collect();
        self.shard = Some(shard::positions(&sizes, index, total));
        let mut kept = HashMap::<String, u64>::new();
        self.cases().for_each(|case| *kept.entry(case.test().to_owned()).or_default() += 1);
        self.tests
            .retain_mut(|test| kept.get(&test.name).map(|&cases| test.cases = cases).is_some());
    }

    /// The tests that have cases, in file order.
    pub fn tests(&self) -> &[PlannedTest] {
        &self.tests
    }
}

/// Every test's name, disabled or not, in file order.
pub fn test_names(suites: &[Suite]) -> Vec<String> {
    all_tests(suites).map(|(_, test)| test.name.clone()).collect()
}

/// A built-in test counts once, because one built-in suite may include another.
fn all_tests(suites: &[Suite]) -> impl Iterator<Item = (&Suite, &Test)> {
    let mut built_in = HashSet::new();
    suites
        .iter()
        .flat_map(|suite| suite.tests.iter().map(move |test| (suite, test)))
        .filter(move |(suite, test)| !suite.built_in || built_in.insert(&test.name))
}
