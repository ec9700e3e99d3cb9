//! `ci/selftest.sh` plants every fault. These check what needs no worker.

use std::collections::HashSet;

use super::*;
use crate::model::{Phase, Symptom};
use crate::plan::{Plan, Selection};

#[test]
fn names_are_unique_and_a_misspelt_one_gets_a_hint() {
    assert_eq!(all().map(|fault| fault.name).collect::<HashSet<_>>().len(), all().count());
    assert!(all().count() >= 36);
    assert!(name("bitflips").unwrap_err().contains("did you mean `bit-flip`?"));
}

#[test]
fn on_one_gpu_every_fault_has_a_likely_case_outside_the_slow_layouts() {
    let suite = crate::suite::for_selftest().unwrap();
    let plan = Plan::new(suite, &Selection::default(), Some(1)).unwrap();
    let quick: Vec<_> =
        plan.cases().filter(|case| case.layout.mode != crate::model::Mode::Processes).collect();
    let unmet = all().filter(|fault| !quick.iter().any(|case| fault.is_likely_in(case, |_| false)));
    assert_eq!(unmet.map(|fault| fault.name).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_failure_of_another_kind_is_no_catch() {
    let failure = |symptom| Failure::without_workers(Phase::Wait, symptom);
    let detail = "threads grew by [1, 1]".to_owned();
    let leak = failure(Symptom::Broken { promise: Promise::DoesNotLeak, detail });
    assert!(Expected::Leak(Resource::Threads).is_met_by(&leak, false));
    assert!(!Expected::Leak(Resource::Heap).is_met_by(&leak, false));
    assert!(!Expected::WrongData.is_met_by(&leak, false));

    let hang = failure(Symptom::Hung);
    assert!(Expected::Hang(None).is_met_by(&hang, false));
    assert!(!Expected::Hang(Some(Function::Abort)).is_met_by(&hang, false));

    let undiagnosed = failure(Symptom::WrongData(Vec::new()));
    assert!(Expected::WrongData.is_met_by(&undiagnosed, false));
    assert!(!Expected::Diagnosed(Diagnosis::Zeroed).is_met_by(&undiagnosed, false));
}
