//! Whether a run can share the machine with another of its size.

use super::room::{Footprint, Room, Urgency};
use super::sets::needs_quiet;
use crate::model::{Case, Target};
use crate::supervisor::placement::Placement;
use crate::supervisor::settings::Settings;

/// By the rules for the sets of workers within one run.
pub fn can_have_company(
    cases: impl Iterator<Item = Case>,
    target: &Target,
    settings: &Settings,
) -> bool {
    if !settings.allow_overlap() {
        return false;
    }
    let (room, mut cases) = (Room::of_this_machine(target.runtime), cases.peekable());
    while let Some(first) = cases.peek().cloned() {
        let placement = Placement::for_case(&first, target).unwrap_or_default();
        let mut footprint = Footprint::new(&first, &placement);
        while let Some(case) = cases.next_if(|case| case.layout == first.layout) {
            if needs_quiet(&case) {
                return false;
            }
            footprint.grow_for(&case);
        }
        if !room.holds(&[&footprint; 2], Urgency::Ahead) {
            return false;
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceStatus, RuntimeKind, Version};
    use crate::plan::{Plan, Selection};
    use crate::supervisor::placement::tests::nccl;

    #[test]
    fn only_small_and_unmeasured_tests_can() {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        target.runtime = RuntimeKind::Host;
        target.devices[0].properties.admits_many_processes = true;
        let can = |keys: &str, settings: &Settings| {
            let text = format!(
                "{{suite: T, defaults: {{collective: all_reduce, counts: 7, ranks: 2, modes: threads}},
                   tests: [{{name: A}}, {{name: B, {keys}}}]}}"
            );
            let suites = crate::suite::parse("t", text.as_bytes()).unwrap();
            let plan = Plan::new(suites, &Selection::default(), None).unwrap();
            can_have_company(plan.cases(), &target, settings)
        };
        assert!(can("ranks: 3", &Settings::default()));
        assert!(!can("ranks: 3", &Settings { echo_logs: true, ..Settings::default() }));
        for keys in ["counts: 32Mi", "ranks: 33", "leak_check: calls", "env: {NCCL_DEBUG_FILE: a}"]
        {
            assert!(!can(keys, &Settings::default()), "{keys}");
        }
    }
}
