//! When a case with an MSCCL file is skipped.

use crate::model::{Case, Collective, Feature, LibraryInfo, Promise, Symptom};

const DOES_NOTHING: &str = "the library has no MSCCL: its MSCCL functions do nothing";
const LACKS_STEPS: &str = "the library's MSCCL cannot run fused steps (rcs, rrs, rrc, rrcs)";

pub fn check(case: &Case, library: &LibraryInfo) -> Result<(), String> {
    let Some(file) = &case.layout.msccl else { return Ok(()) };
    if !library.has(Feature::Msccl) {
        return Err(
            "the library has no MSCCL whose runs can be proven: it lacks mscclLoadAlgo".into()
        );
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
    use super::super::placement::tests::nccl;
    use super::super::skip_reason;
    use super::*;
    use crate::model::{CallError, DeviceStatus, Origin, Version};
    use crate::plan::{Plan, Selection};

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
