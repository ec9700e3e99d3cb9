//! `ci/selftest.sh` plants every fault. These check what needs no worker.

use std::collections::HashSet;

use super::*;
use crate::model::{Phase, Symptom};
use crate::plan::{Plan, Selection};

#[test]
fn names_are_unique_and_a_misspelt_one_gets_a_hint() {
    assert_eq!(all().map(|fault| fault.name).collect::<HashSet<_>>().len(), all().count());
    assert!(name("bitflips").unwrap_err().contains("did you mean `bit-flip`?"));
}

#[test]
fn every_fault_that_the_docs_promise_exists() {
    let table = include_str!("../../docs/selftest.md")
        .split("\n## ")
        .find(|it| it.starts_with("The faults"));
    let promised = Vec::from_iter(table.unwrap().split('`').skip(1).step_by(2));
    assert!(!promised.is_empty());
    assert_eq!(Vec::from_iter(promised.iter().filter_map(|it| name(it).err())), [""; 0]);
}

#[test]
fn on_one_gpu_every_fault_has_a_likely_case_outside_the_slow_layouts() {
    let suite = crate::suite::for_selftest().unwrap();
    let plan = Plan::new(suite, &Selection::default(), Some(1)).unwrap();
    let quick: Vec<_> =
        plan.cases().filter(|case| case.layout.mode != crate::model::Mode::Processes).collect();
    let unmet = all().filter(|fault| !quick.iter().any(|case| fault.is_likely_in(case, |_| false)));

    assert_eq!(unmet.map(|fault| fault.name).collect::<Vec<_>>(), [""; 0]);

    // A fault that every call sets off would say nothing about the breadth of the suite.
    let calling =
        Vec::from_iter(quick.iter().filter(|it| it.layout.blocking && it.program().is_some()));
    let of_calls = all().filter(|fault| matches!(fault.hook, Hook::Call(..)));
    let broad =
        of_calls.filter(|fault| calling.iter().all(|case| fault.is_likely_in(case, |_| false)));
    assert_eq!(broad.map(|fault| fault.name).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_failure_of_another_kind_is_no_catch() {
    let failure = |symptom| Failure::without_workers(Phase::Wait, symptom);
    let detail = "threads grew by [1, 1]".to_owned();
    let leak = failure(Symptom::Broken { promise: Promise::DoesNotLeak, detail });
    assert!(Expected::Leak(Resource::Threads).is_met_by(&leak, false));
    assert!(!Expected::Leak(Resource::Heap).is_met_by(&leak, false));
    assert!(!Expected::WrongData.is_met_by(&leak, false));
    assert!(!Expected::Crash.is_met_by(&leak, false) && !Expected::Error.is_met_by(&leak, false));

    let mut hang = failure(Symptom::Hung);
    assert!(Expected::Hang(None).is_met_by(&hang, false));
    assert!(!Expected::Hang(Some(Function::Abort)).is_met_by(&hang, false));
    (hang.ranks[0].last_call, hang.ranks[0].inside_call) = (Some(Function::Abort), true);
    let places = [None, Some(Function::Destroy), Some(Function::Abort)];
    assert_eq!(places.map(|it| Expected::Hang(it).is_met_by(&hang, false)), [false, false, true]);

    let undiagnosed = failure(Symptom::WrongData(Vec::new()));
    assert!(Expected::WrongData.is_met_by(&undiagnosed, false));
    assert!(!Expected::Diagnosed(Diagnosis::Zeroed).is_met_by(&undiagnosed, false));
}
