//! When a case with an MSCCL file is skipped.

use crate::model::{
    Case, Collective, Failure, Feature, Flavor, LibraryInfo, Mode, Phase, Promise,
    RCCL_WITH_MSCCL_THREADS, Symptom, Version, Work,
};
use crate::supervisor::placement::users_variable;
use crate::supervisor::switches::MSCCL_THREADS;

/// ROCm 6.0.
const FIRST_RCCL_TO_LOG_RUNS: Version = Version(2, 18, 0);

const DOES_NOTHING: &str = "the library has no MSCCL: its MSCCL functions do nothing";
const LACKS_STEPS: &str = "the library's MSCCL cannot run fused steps (rcs, rrs, rrc, rrcs)";

/// Comes before any skip: the file is at fault even where this library would not run it.
pub fn proved_deadlock(case: &Case, library: &LibraryInfo) -> Option<Failure> {
    let Work::Deadlock(deadlock) = &case.work else { return None };
    let detail = deadlock.on(library.flavor)?.clone();
    let symptom = Symptom::Broken { promise: Promise::FileCanFinish, detail };
    Some(Failure::without_workers(Phase::Load, symptom))
}

pub fn check(case: &Case, library: &LibraryInfo) -> Result<(), String> {
    let Some(file) = &case.layout.msccl else { return Ok(()) };
    if matches!(case.work, Work::Deadlock(_)) {
        return Err("the file deadlocks only with another executor's message sizes".into());
    }
    if !library.has(Feature::Msccl) {
        return Err(
            "the library has no MSCCL whose runs can be proven: it lacks mscclLoadAlgo".into()
        );
    }
    let (layout, is_rccl) = (&case.layout, library.flavor == Flavor::Rccl);
    if is_rccl && library.version < FIRST_RCCL_TO_LOG_RUNS {
        return Err("this RCCL does not log a file's runs, so they cannot be proven".into());
    }
    if layout.mode != Mode::Processes && layout.ranks > 1 {
        let switch = layout.env.get(MSCCL_THREADS).cloned().or(users_variable(MSCCL_THREADS));
        if is_rccl && switch.is_some_and(|value| value.trim() == "0") {
            return Err(format!("with {MSCCL_THREADS}=0, ranks of one process never use MSCCL"));
        }
        if library.flavor == Flavor::Msccl || (is_rccl && library.version < RCCL_WITH_MSCCL_THREADS)
        {
            return Err("in this library, ranks of one process never use MSCCL".into());
        }
    }
    let calls = case.program().into_iter().flat_map(|program| program.calls());
    let mut own = calls.map(|call| call.collective).filter(|own| own.carrier() == file.collective);
    match own.find(|&own| own != Collective::Barrier && library.composes(own)) {
        Some(own) => Err(format!("the library has no function for {own} that could run the file")),
        None => Ok(()),
    }
}

pub fn declined(case: &Case, symptom: &Symptom) -> Option<String> {
    case.layout.msccl.as_ref()?;
    match symptom {
        Symptom::Broken { promise: Promise::HasMsccl, .. } => Some(DOES_NOTHING.to_owned()),
        Symptom::CallFailed(error) => {
            let says = |words: &&str| error.message.contains(words);
            ["support full Ops", "support fill Ops"]
                .iter()
                .any(says)
                .then(|| LACKS_STEPS.to_owned())
        }
        _ => None,
    }
}

/// Whether the reason for a skip holds for the rest of the layout too.
pub fn ends_layout(reason: &str) -> bool {
    [DOES_NOTHING, LACKS_STEPS].contains(&reason)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::{CallError, DeviceStatus, Origin};
    use crate::plan::{Plan, Selection};
    use crate::supervisor::placement::tests::{nccl, rccl};
    use crate::supervisor::skip_reason;

    fn cases() -> Vec<Case> {
        let suites = crate::suite::load("msccl").unwrap();
        Plan::new(suites, &Selection::default(), Some(1)).unwrap().cases().collect()
    }

    #[test]
    fn without_msccl_every_case_is_skipped_before_any_worker_starts() {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        assert!(cases().iter().all(|case| skip_reason(case, &target).is_none()));
        target.library.features.remove(&Feature::Msccl);
        let says_so = |case| skip_reason(case, &target).is_some_and(|why| why.contains("no MSCCL"));
        assert!(cases().iter().all(says_so));
    }

    #[test]
    fn each_executor_gets_the_modes_that_it_supports() {
        let modes = |flavor, version| {
            let mut target = rccl(version, 4);
            target.library.flavor = flavor;
            let running = cases().into_iter().filter(|case| skip_reason(case, &target).is_none());
            Vec::from_iter(running.map(|case| case.layout.mode).collect::<BTreeSet<_>>())
        };
        assert_eq!(modes(Flavor::Rccl, Version(2, 17, 1)), []);
        assert_eq!(modes(Flavor::Rccl, Version(2, 20, 5)), [Mode::Processes]);
        assert_eq!(modes(Flavor::Msccl, Version(2, 23, 4)), [Mode::Processes]);
        assert_eq!(modes(Flavor::Rccl, Version(2, 21, 5)).len(), 3);
    }

    #[test]
    fn a_deadlock_fails_only_on_the_executor_that_has_it() {
        let deadlock =
            crate::model::MscclDeadlock { on_rccl: Some("hangs".into()), on_azure: None };
        let case = Case { work: Work::Deadlock(deadlock), ..cases().remove(0) };
        let mut target = rccl(Version(2, 27, 7), 4);
        assert!(proved_deadlock(&case, &target.library).is_some());
        target.library.flavor = Flavor::Msccl;
        assert!(proved_deadlock(&case, &target.library).is_none());
        assert!(skip_reason(&case, &target).unwrap().contains("another executor's"));
    }

    #[test]
    fn of_the_librarys_errors_only_the_refusal_of_fused_steps_is_a_skip() {
        let reason = |message: &str| {
            let (call, message) = ("ncclAllReduce".to_owned(), message.to_owned());
            let error = CallError { origin: Origin::Library, call, code: 3, message };
            declined(&cases()[0], &Symptom::CallFailed(error))
        };
        let refusal = "MSCCL: this version of MSCCL build doesn't support full Ops";
        assert_eq!(reason(refusal).as_deref(), Some(LACKS_STEPS));
        assert_eq!(reason("internal error"), None);
    }
}
