//! Which tests, layouts and cases the user asked for.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use aho_corasick::AhoCorasick;

use super::Tuning;
use super::id::{self, IdLayout};
use crate::model::{Call, Case, Collective, Datatype, MAX_RANKS, Mode, Named, Op, Work, set_of};
use crate::suite::Test;

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Substrings of an id, of which one must match; with `exact`, whole ids or test names. A
    /// collective's name also matches the cases that call it.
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
    /// The flags or variables that those two come from.
    pub narrowed_by: String,
    /// A case must call one of these.
    pub collectives: Option<Vec<Collective>>,
    pub min_gpus: Option<u32>,
    pub max_gpus: Option<u32>,
    pub pow2_gpus: bool,
    pub max_ranks_per_gpu: Option<u32>,
    /// The library cannot put two ranks of one process on a GPU.
    pub shares_only_across_processes: bool,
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
    pub named: BTreeSet<IdLayout>,
}

/// A selection that is ready to be held against millions of cases.
#[derive(Debug)]
pub struct Matcher {
    pub selection: Selection,
    filters: Filters,
    skips: Filters,
}

/// Each is known by its position.
#[derive(Debug)]
struct Filters {
    texts: Vec<String>,
    substrings: AhoCorasick,
    /// With `exact`, in place of the others.
    whole: Option<HashMap<String, usize>>,
    collectives: Vec<(Collective, usize)>,
}

impl Filters {
    fn new(texts: &[String], exact: bool) -> Self {
        let texts = set_of(texts.iter().map(|text| respell(text).into_owned()));
        let texts = Vec::from_iter(texts);
        let named = |&collective: &Collective| {
            Some((collective, texts.binary_search_by(|it| (**it).cmp(collective.name())).ok()?))
        };
        Self {
            substrings: AhoCorasick::new(if exact { &[][..] } else { &texts })
                .expect("a command line is short enough"),
            whole: exact.then(|| texts.iter().cloned().zip(0..).collect()),
            collectives: Collective::ALL.iter().filter(|_| !exact).filter_map(named).collect(),
            texts,
        }
    }

    /// `id` may be a test's name alone.
    fn in_id<'a>(&'a self, id: &'a str) -> impl Iterator<Item = usize> + 'a {
        let names = [id, id.split('/').next().unwrap_or_default()];
        let whole = names.into_iter().filter_map(|name| self.whole.as_ref()?.get(name).copied());
        whole.chain(self.substrings.find_overlapping_iter(id).map(|it| it.pattern().as_usize()))
    }

    fn in_case<'a>(&'a self, id: &'a str, case: &'a Case) -> impl Iterator<Item = usize> + 'a {
        let called = self.collectives.iter().filter(|(collective, _)| calls(case, *collective));
        self.in_id(id).chain(called.map(|(_, position)| *position))
    }
}

fn calls(case: &Case, collective: Collective) -> bool {
    if let (Work::Deadlock(_), Some(file)) = (&case.work, &case.layout.msccl) {
        return file.collective == collective;
    }
    case.program().is_some_and(|program| program.calls().any(|it| it.collective == collective))
}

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
        let filters = Filters::new(&selection.filters, selection.exact);
        Self { filters, skips: Filters::new(&selection.skips, false), selection: selection.clone() }
    }

    pub fn wanted(&self, test: &Test) -> Option<Wanted> {
        let Selection { exact, tests, include_disabled, .. } = &self.selection;
        let (name, filters) = (respell(&test.name), &self.filters.texts);
        if tests.as_ref().is_some_and(|tests| !tests.contains(&test.name))
            || self.skips.in_id(&name).next().is_some()
        {
            return None;
        }
        if !exact || filters.is_empty() {
            let enabled = *include_disabled || !test.is_disabled();
            return enabled.then_some(Wanted { usual: true, named: BTreeSet::new() });
        }
        let from_name_on = &filters[filters.partition_point(|filter| **filter < *name)..];
        let rests = from_name_on.iter().map_while(|filter| filter.strip_prefix(&*name));
        let usual = rests.clone().any(str::is_empty);
        let named = set_of(rests.flat_map(id::layouts_of));
        (usual || !named.is_empty()).then_some(Wanted { usual, named })
    }

    /// Whether [`Self::takes`] holds for every case of a test, so that none need be looked at.
    pub fn takes_all_of(&self, test: &str) -> bool {
        let Selection { skips, datatypes, ops, tuning, collectives, .. } = &self.selection;
        skips.is_empty()
            && tuning.reach.is_empty()
            && datatypes.is_none()
            && ops.is_none()
            && collectives.is_none()
            && (self.filters.texts.is_empty()
                || self.filters.in_id(&respell(test)).next().is_some())
    }

    pub fn takes(&self, case: &Case) -> bool {
        self.finds(case) && self.allows(case)
    }

    /// Whether the user asked for it, before types and ops are narrowed.
    pub fn finds(&self, case: &Case) -> bool {
        let id = respell(&case.id);
        let is_called = |chosen: &Vec<Collective>| chosen.iter().any(|&it| calls(case, it));
        (self.filters.texts.is_empty() || self.filters.in_case(&id, case).next().is_some())
            && self.selection.tuning.takes(case)
            && (self.skips.texts.is_empty() || self.skips.in_case(&id, case).next().is_none())
            && (self.selection.collectives.as_ref().is_none_or(is_called)
                || matches!(case.work, Work::Impossible(_)))
    }

    fn allows(&self, case: &Case) -> bool {
        let allows = |call: &Call| {
            let Selection { datatypes, ops, .. } = &self.selection;
            let datatypes = datatypes.as_ref().filter(|_| call.collective != Collective::Barrier);
            let ops = ops.as_ref().filter(|_| call.collective.reduces());
            datatypes.is_none_or(|datatypes| datatypes.contains(&call.datatype))
                && ops.is_none_or(|ops| ops.contains(&call.op))
        };
        case.program().is_none_or(|program| program.calls().all(allows))
    }

    /// The filters that find none of the cases.
    pub fn idle_filters(&self, mut cases: impl Iterator<Item = Case>) -> Vec<&str> {
        let mut idle = set_of(0..self.filters.texts.len());
        while !idle.is_empty()
            && let Some(case) = cases.find(|case| self.finds(case))
        {
            for position in self.filters.in_case(&respell(&case.id), &case) {
                idle.remove(&position);
            }
        }
        idle.into_iter().map(|position| &self.filters.texts[position][..]).collect()
    }

    /// The types, ops and collectives that were chosen by name, and that none of the cases has.
    pub fn idle_names(&self, mut cases: impl Iterator<Item = Case>) -> BTreeSet<&'static str> {
        fn chosen<T: Named>(values: &Option<Vec<T>>) -> impl Iterator<Item = &'static str> {
            let by_name = values.iter().filter(|values| values.len() < T::ALL.len());
            by_name.flatten().map(|value| value.name())
        }
        let Selection { datatypes, ops, collectives, .. } = &self.selection;
        let mut idle = set_of(chosen(datatypes).chain(chosen(ops)).chain(chosen(collectives)));
        while !idle.is_empty()
            && let Some(case) = cases.next()
        {
            for call in case.program().into_iter().flat_map(|program| program.calls()) {
                let op = call.collective.reduces().then(|| call.op.name());
                for name in [call.collective.name(), call.datatype.name()].into_iter().chain(op) {
                    idle.remove(name);
                }
            }
        }
        idle
    }
}
