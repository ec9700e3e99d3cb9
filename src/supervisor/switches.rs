//! The variables that a library needs in order to start, and to take the path that a case is for.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{
    ALGORITHM_VARIABLE, Case, Flavor, Layout, Memory, PROTOCOL_VARIABLE, Target, map_of,
};

/// Also for the probe, which does not know the library yet. RCCL refuses to start without the
/// second unless it finds recent firmware.
pub const TO_START: [(&str, &str); 2] = [("NCCL_DEBUG", "WARN"), ("HSA_NO_SCRATCH_RECLAIM", "1")];

const FOR_RCCLS_MSCCL: [(&str, &str); 4] = [
    ("RCCL_MSCCL_ENABLE", "1"),
    ("RCCL_MSCCL_FORCE_ENABLE", "1"),
    (MSCCL_THREADS, "1"),
    ("RCCL_MSCCLPP_ENABLE", "0"),
];
pub const MSCCL_THREADS: &str = "RCCL_MSCCL_ENABLE_SINGLE_PROCESS";

/// These engines take calls without looking at `NCCL_ALGO` or `NCCL_PROTO`.
const FOR_A_CHOICE: [(&str, &str); 5] = [
    ("RCCL_MSCCL_ENABLE", "0"),
    ("RCCL_MSCCLPP_ENABLE", "0"),
    ("RCCL_DDA_ENABLE", "0"),
    ("RCCL_DIRECT_ALLGATHER_DISABLE", "1"),
    ("RCCL_DIRECT_REDUCE_SCATTER_DISABLE", "1"),
];

/// So many cases wait for their turn at most.
const MOST_HELD_BACK: usize = 10_000;

/// What RCCL must be told to do, as it registers nothing by default. Both switches change how
/// other calls run too, so the cases that need them get workers of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Registration {
    #[default]
    AsUsual,
    Buffers,
    Windows,
}

impl Registration {
    pub fn of(case: &Case, target: &Target) -> Self {
        Self::with(case, target.library.flavor)
    }

    fn with(case: &Case, flavor: Flavor) -> Self {
        match case.program().filter(|_| flavor == Flavor::Rccl) {
            Some(program) if program.has_memory(Memory::Window) => Self::Windows,
            Some(program) if program.registers() => Self::Buffers,
            _ => Self::AsUsual,
        }
    }
}

pub fn wanted(
    layout: &Layout,
    flavor: Flavor,
    registration: Registration,
    has_choice: bool,
) -> Vec<(&'static str, &'static str)> {
    let is_rccl = flavor == Flavor::Rccl;
    let mut wanted = TO_START[..if is_rccl { 2 } else { 1 }].to_vec();
    match flavor {
        Flavor::Rccl if layout.msccl.is_some() => wanted.extend(FOR_RCCLS_MSCCL),
        Flavor::Rccl if has_choice => wanted.extend(FOR_A_CHOICE),
        Flavor::Msccl if layout.msccl.is_some() || has_choice => {
            wanted.push(("NCCL_MSCCL_ENABLE", if layout.msccl.is_some() { "1" } else { "0" }));
        }
        _ => {}
    }
    wanted.extend((registration >= Registration::Buffers).then_some(("NCCL_LOCAL_REGISTER", "1")));
    wanted.extend((registration == Registration::Windows).then_some(("NCCL_CUMEM_ENABLE", "1")));
    wanted
}

/// What a run would set for the case, apart from what lets ranks share a GPU.
pub fn switches_on_one_host(case: &Case, flavor: Flavor) -> BTreeMap<String, String> {
    let is_set = |name: &&str| case.layout.env.contains_key(*name) || std::env::var(name).is_ok();
    let has_choice = [ALGORITHM_VARIABLE, PROTOCOL_VARIABLE].iter().any(is_set);
    let mut all = wanted(&case.layout, flavor, Registration::with(case, flavor), has_choice);
    all.extend((flavor != Flavor::Reference).then_some(("NCCL_SOCKET_IFNAME", "lo")));
    map_of(all.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())))
}

/// Moves the cases that need other workers to the end of their layout, so that those start once.
pub fn gathered<'a>(
    cases: impl Iterator<Item = Case> + 'a,
    target: &'a Target,
) -> impl Iterator<Item = Case> + 'a {
    let (mut cases, mut held, mut due) = (cases.peekable(), Vec::<Case>::new(), VecDeque::new());
    let next = move || {
        while due.is_empty() {
            let joins = |case: &Case| {
                held.first().is_none_or(|it| (&it.layout, it.round) == (&case.layout, case.round))
            };
            match cases.next_if(|case| joins(case) && held.len() < MOST_HELD_BACK) {
                Some(case) if Registration::of(&case, target) == Registration::AsUsual => {
                    return Some(case);
                }
                Some(case) => held.push(case),
                None if held.is_empty() => return None,
                None => {
                    held.sort_by_key(|case| Registration::of(case, target));
                    due.extend(held.drain(..));
                }
            }
        }
        due.pop_front()
    };
    std::iter::from_fn(next)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::super::placement::tests::rccl;
    use super::*;
    use crate::model::Version;
    use crate::plan::{Plan, Selection};

    #[test]
    fn gathering_loses_no_case_and_starts_each_set_of_workers_once() {
        let target = rccl(Version(2, 27, 7), 2);
        let suites = crate::suite::load("default").unwrap();
        let plan = Plan::new(suites, &Selection::default(), Some(2)).unwrap();
        let cases: Vec<Case> = gathered(plan.cases(), &target).collect();
        let ids: BTreeSet<_> = cases.iter().map(|case| case.id.clone()).collect();
        assert_eq!(ids, plan.cases().map(|case| case.id).collect());
        assert_eq!(ids.len(), cases.len());

        let mut sets: Vec<_> =
            cases.iter().map(|case| (&case.layout, Registration::of(case, &target))).collect();
        sets.dedup();
        assert!(sets.iter().any(|(_, registration)| *registration == Registration::Windows));
        assert_eq!(sets.len(), sets.iter().collect::<BTreeSet<_>>().len());
    }
}
