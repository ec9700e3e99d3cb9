//! From suites and a selection to a lazy, ordered stream of cases.

#[cfg(test)]
mod built_in_tests;
mod expand;
mod id;
mod layouts;
mod msccl;
mod pairwise;
#[cfg(test)]
mod property_tests;
mod selection;
mod shard;
mod single;
#[cfg(test)]
mod single_tests;
mod slice;
mod steps;
#[cfg(test)]
mod tests;
mod tuning;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use expand::Expander;
pub use id::assignment;
use selection::Matcher;
pub use selection::Selection;
pub use single::{file_case, inline_case, only_case};
use slice::Slice;
pub use tuning::Tuning;

use crate::model::{Case, Layout, case_key, derive_key};
use crate::suite::{Suite, SuiteError, Test};

const SAMPLES_OF_A_SLICE: usize = 4;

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
    has_cases: bool,
    /// Follows from the tests and their sizes, before any are left to other shards.
    pub key: u32,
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
        let (layouts, tests, shard, has_cases, key) = Default::default();
        let mut plan = Self { layouts, tests, shard, has_cases, key, matcher };
        for (test, parts) in expanded {
            let cases = parts.into_iter().map(|slices| plan.add(&test.name, slices)).sum();
            if cases > 0 {
                plan.tests.push(PlannedTest { name: test.name.clone(), cases });
            }
        }
        let key =
            plan.tests.iter().fold(0, |key, it| derive_key(case_key(key, &it.name), it.cases));
        Ok(Self { key: key as u32, ..plan })
    }

    /// Adds what is selected of one variant or file, and gives the number of cases.
    fn add(&mut self, test: &str, slices: Vec<Slice>) -> u64 {
        let (matcher, mut count) = (&self.matcher, 0);
        let (mut narrowed_out, mut falling_back, mut runs_file) = (None, None, false);
        for slice in slices {
            let selected = || slice.cases().filter(|case| matcher.takes(case));
            let size = match matcher.takes_all_of(test) {
                true => slice.size(),
                false => selected().count() as u64,
            };
            if size == 0 {
                if narrowed_out.is_none() && slice.cases().any(|case| matcher.finds(&case)) {
                    narrowed_out = Some(slice);
                }
                continue;
            }
            let falls_back =
                |case: Case| case.program().is_some_and(|it| id::falls_back(&case.layout, it));
            runs_file = runs_file || !selected().all(falls_back);
            falling_back.get_or_insert_with(|| slice.clone());
            count += size;
            self.layouts.entry(slice.layout.clone()).or_default().push(slice);
        }
        self.has_cases |= count > 0;
        let Selection { exact, filters, narrowed_by, .. } = &matcher.selection;
        let are_ids = *exact && filters.iter().any(|filter| filter.contains('/'));
        let stand_in = match falling_back {
            Some(_) if runs_file || are_ids => None,
            Some(slice) => Some(slice.into_stand_in("no case runs the MSCCL file".to_owned())),
            None => {
                narrowed_out.map(|it| it.into_stand_in(format!("{narrowed_by} leaves it no case")))
            }
        };
        let Some(slice) = stand_in else { return count };
        self.layouts.entry(slice.layout.clone()).or_default().push(slice);
        count + 1
    }

    fn cases_of<'a>(&'a self, slices: &'a [Slice]) -> impl Iterator<Item = Case> + 'a {
        slices.iter().flat_map(move |slice| {
            slice.cases().filter(move |case| slice.is_stand_in || self.matcher.takes(case))
        })
    }

    /// The cases of one layout are next to each other and share one `Arc` of it.
    pub fn cases(&self) -> impl Iterator<Item = Case> + '_ {
        let selected = self.layouts.values().flat_map(|slices| self.cases_of(slices));
        let is_kept = |position: u64| {
            self.shard.as_ref().is_none_or(|kept| {
                let next = kept.get(kept.partition_point(|range| range.end <= position));
                next.is_some_and(|range| range.contains(&position))
            })
        };
        (0..).zip(selected).filter_map(move |(position, case)| is_kept(position).then_some(case))
    }

    /// Of a plan that has not been cut into shards. It makes no case of another test.
    pub fn cases_of_test<'a>(&'a self, test: &'a str) -> impl Iterator<Item = Case> + 'a {
        let slices = self.layouts.values().flat_map(|slices| slices.chunks(1));
        let own = slices.filter(move |slice| slice[0].id_prefix.split('/').next() == Some(test));
        own.flat_map(|slice| self.cases_of(slice))
    }

    /// Enough of the cases, in their order, to tell which workers they are likely to need.
    pub fn samples(&self) -> Box<dyn Iterator<Item = Case> + '_> {
        // Only a case's position says which shard has it.
        if self.shard.is_some() {
            return Box::new(self.cases());
        }
        let slices = self.layouts.values().flat_map(|slices| slices.chunks(1));
        Box::new(slices.flat_map(|slice| self.cases_of(slice).take(SAMPLES_OF_A_SLICE)))
    }

    /// Whether the selected types and ops have left no case at all, though there were some.
    pub fn is_narrowed_to_nothing(&self) -> bool {
        !self.has_cases && !self.tests.is_empty()
    }

    /// The filters that find no case of any shard.
    pub fn idle_filters(&self) -> Vec<&str> {
        let kept = self.layouts.values().flatten().flat_map(Slice::cases);
        self.matcher.idle_filters(kept)
    }

    /// The same for types, ops and collectives.
    pub fn idle_names(&self) -> BTreeSet<&'static str> {
        self.matcher.idle_names(self.layouts.values().flat_map(|slices| self.cases_of(slices)))
    }

    pub fn keep_tests(&mut self, kept: &BTreeSet<String>) {
        self.tests.retain(|test| kept.contains(&test.name));
        let is_kept =
            |slice: &Slice| slice.cases().next().is_some_and(|it| kept.contains(it.test()));
        self.layouts.values_mut().for_each(|slices| slices.retain(is_kept));
        self.layouts.retain(|_, slices| !slices.is_empty());
    }

    /// Keeps one of `total` shards, counting from 0.
    pub fn keep_shard(&mut self, index: usize, total: usize) {
        let sizes = self.layouts.values().map(|slices| self.cases_of(slices).count() as u64);
        let mut ranges = shard::positions(&Vec::from_iter(sizes), index, total);
        ranges.sort_by_key(|range| range.start);
        self.shard = Some(ranges);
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
