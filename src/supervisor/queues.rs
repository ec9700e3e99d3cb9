//! How many hardware queues a CUDA context gets when several ranks share it.
//!
//! With too few, a kernel that waits for a peer can hold up that peer. But the driver makes and ends
//! them one by one, and meanwhile holds up the cases of other workers.

use crate::model::{Case, Layout, RuntimeKind, Target, Work};

/// CUDA's default, and its limit.
const FEWEST: u32 = 8;
pub const MOST: u32 = 32;
/// Enough for one stream and one communicator, and all that eight ranks can have.
const FOR_A_PLAIN_RANK: u32 = 4;
/// Enough for several communicators, and for so many streams.
const FOR_A_RANK: u32 = 8;
const USUAL_STREAMS: usize = 4;

pub const MOST_RANKS_WITH_ENOUGH: u32 = MOST / FOR_A_RANK;

/// For so many ranks in the context.
pub fn usual(layout: &Layout, crowd: u32) -> u32 {
    // A suite has many layouts that differ only in their variables, and plain cases for each.
    in_all(if layout.env.is_empty() { FOR_A_RANK } else { FOR_A_PLAIN_RANK }, crowd)
}

fn in_all(for_each: u32, crowd: u32) -> u32 {
    (for_each * crowd).clamp(FEWEST, MOST)
}

/// Whether the case needs more than is usual for its layout.
pub fn are_too_few_for(case: &Case, target: &Target) -> bool {
    let (layout, gpus) = (&case.layout, target.usable_devices().count().max(1) as u32);
    let crowd = layout.ranks.div_ceil(gpus).max(layout.ranks_per_gpu);
    if target.runtime != RuntimeKind::Cuda || crowd.min(layout.each_process().ranks()) == 1 {
        return false;
    }
    let for_each = match case.program().map(|it| (it, it.streams_in(0..it.steps.len()).len())) {
        Some((program, ..=1)) if program.makings().next().is_none() => FOR_A_PLAIN_RANK,
        Some((_, streams)) if streams > USUAL_STREAMS => MOST,
        None if case.work == Work::Function => MOST,
        _ => FOR_A_RANK,
    };
    in_all(for_each, crowd) > usual(layout, crowd)
}

#[cfg(test)]
mod tests {
    use crate::model::{DeviceStatus, Version};
    use crate::plan::{Plan, Selection};
    use crate::supervisor::placement::Placement;
    use crate::supervisor::placement::tests::nccl;
    use crate::supervisor::switches::Provision;

    /// Also whether the case gets workers of its own.
    fn queues(gpus: usize, keys: &str) -> (Option<u32>, bool) {
        let suite = crate::suite::inline(&format!(
            "{{collective: all_reduce, calls: [{{}}, {{}}, {{}}, {{}}, {{}}], {keys}}}"
        ));
        let plan = Plan::new(vec![suite.unwrap()], &Selection::default(), None).unwrap();
        let target = nccl(Version(2, 32, 3), &vec![DeviceStatus::Compatible; gpus]);
        let case = plan.cases().next().unwrap();
        let variables = Placement::for_case(&case, &target).unwrap().variables;
        let count = variables.get("CUDA_DEVICE_MAX_CONNECTIONS").map(|it| it.parse().unwrap());
        (count, Provision::of(&case, &target) != Provision::AsUsual)
    }

    #[test]
    fn a_case_that_needs_more_than_is_usual_gets_all() {
        let of = |keys: &str| queues(1, &format!("modes: threads, {keys}"));
        assert_eq!(
            ["ranks: 2", "ranks: 3", "ranks: 8"].map(of),
            [16, 24, 32].map(|it| (Some(it), false))
        );
        assert_eq!(of("ranks: 3, streams: 2"), (Some(24), false));
        assert_eq!(of("ranks: 3, env: {A: 1}, graph: true"), (Some(12), false));
        for keys in ["streams: 2", "split: whole"] {
            assert_eq!(of(&format!("ranks: 3, env: {{A: 1}}, {keys}")), (Some(32), true));
        }
        assert_eq!(of("ranks: 3, streams: 5"), (Some(32), true));
        assert_eq!(of("ranks: 8, streams: 5, env: {A: 1}"), (Some(32), false));
    }

    #[test]
    fn ranks_with_a_context_each_are_left_alone() {
        let keys = "ranks: 2, env: {A: 1}, streams: 2";
        assert_eq!(queues(2, &format!("modes: threads, {keys}")), (None, false));
        assert_eq!(queues(1, &format!("modes: processes, {keys}")), (None, false));
    }
}
