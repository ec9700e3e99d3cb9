//! The algorithms and protocols that a run puts its tests on.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{ALGORITHM_VARIABLE, Case, Collective, Layout, PROTOCOL_VARIABLE};
use crate::suite::Layouts;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tuning {
    /// Values of `NCCL_ALGO`, each of which gets every test.
    pub algorithms: Vec<String>,
    /// The same for `NCCL_PROTO`.
    pub protocols: Vec<String>,
    /// In a sweep, what each value has an effect on. Cases with none of that are left out.
    pub reach: BTreeMap<String, BTreeSet<Collective>>,
}

impl Tuning {
    /// A variable that the test sets itself is left to it.
    pub(super) fn apply(&self, own: &Layouts, base: Layout) -> Vec<Layout> {
        let mut layouts = vec![base];
        let axes = [(ALGORITHM_VARIABLE, &self.algorithms), (PROTOCOL_VARIABLE, &self.protocols)];
        for (name, values) in axes {
            if values.is_empty() || own.env.contains_key(name) {
                continue;
            }
            let with = |layout: &Layout, value: &String| {
                let mut layout = layout.clone();
                layout.env.insert(name.to_owned(), value.clone());
                layout
            };
            layouts = layouts.iter().flat_map(|old| values.iter().map(|v| with(old, v))).collect();
        }
        layouts
    }

    pub(super) fn takes(&self, case: &Case) -> bool {
        let reach = case.layout.env.get(ALGORITHM_VARIABLE).and_then(|value| self.reach.get(value));
        reach.zip(case.program()).is_none_or(|(reach, program)| {
            program.calls().any(|call| reach.contains(&call.collective.carrier()))
        })
    }
}
