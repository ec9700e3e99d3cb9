//! Why a case cannot run on this library and machine. Decided before any rank starts on it.

use super::verdict::{Verdict, need};
use super::{choices, msccl, refusals, sharing};
use crate::model::{
    Action, Call, Case, Check, Collective, CommChange, Datatype, Device, Failure, Feature, Flavor,
    Layout, Memory, Named, Op, Program, Requirements, RuntimeKind, Symptom, Target, Version, Work,
    byte_size, counted, status,
};
use crate::program::Arena;
use crate::supervisor::placement::Placement;

/// The library needs memory of its own.
const USABLE_SHARE_OF_FREE_MEMORY: f64 = 0.8;

const REFERENCE_RANKS: u32 = 256;

pub fn can_place(layout: &Layout, target: &Target) -> bool {
    Placement::new(layout, target).is_ok()
}

pub fn skip_reason(case: &Case, target: &Target) -> Option<String> {
    let placement = Placement::for_case(case, target);
    check(case, target, &placement).err()
}

pub fn check(case: &Case, target: &Target, placement: &Result<Placement, String>) -> Verdict {
    if let Work::Impossible(reason) = &case.work {
        return Err(reason.clone());
    }
    meets(&case.requires, case, target)?;
    msccl::check(case, &target.library)?;
    if case.work == Work::StackSize {
        return Ok(());
    }
    let placement = placement.as_ref().map_err(String::clone)?;
    need(
        target.library.flavor != Flavor::Reference || case.layout.ranks <= REFERENCE_RANKS,
        || format!("the reference takes at most {REFERENCE_RANKS} ranks"),
    )?;
    if !case.layout.blocking {
        has(target, Feature::NonBlocking)?;
    }
    choices::check(case, target, placement)?;
    if case.work == Work::Check(Check::Registration) {
        has(target, Feature::Register)?;
    }
    let Some(program) = case.program() else { return Ok(()) };
    supports(program, case, target)?;
    sharing::check(program, &case.layout, target, placement)?;
    // With room for what the driver takes, so that a case that fits an idle GPU also runs there.
    let room = |device: &Device| device.free_bytes.max(device.properties.total_bytes / 16 * 15);
    fits(program, case.layout.ranks, target, placement, room)
}

/// For a case that [`check`] has let through. The machine could run it, so it is no skip.
pub fn check_free_memory(case: &Case, target: &Target, placement: &Placement) -> Verdict {
    let Some(program) = case.program() else { return Ok(()) };
    fits(program, case.layout.ranks, target, placement, |device| device.free_bytes)
}

fn meets(requires: &Requirements, case: &Case, target: &Target) -> Verdict {
    let library = &target.library;
    need(requires.libraries.is_empty() || requires.libraries.contains(&library.flavor), || {
        let names: Vec<_> = requires.libraries.iter().map(|flavor| flavor.name()).collect();
        format!("needs the library {}", names.join(" or "))
    })?;
    if let Some(version) = requires.min_version {
        since(target, version, "this test")?;
    }
    let devices = target.devices_of_job();
    for device in &devices {
        let own = &device.properties.architecture;
        let is_any = |prefixes: &[String]| prefixes.iter().any(|prefix| own.starts_with(prefix));
        need(requires.architectures.is_empty() || is_any(&requires.architectures), || {
            format!("needs the architecture {}, not {own}", requires.architectures.join(" or "))
        })?;
        need(!is_any(&requires.excluded_architectures), || format!("does not apply to {own}"))?;
        need(device.properties.total_bytes >= requires.min_memory, || {
            format!("needs a device with {} of memory", byte_size(requires.min_memory))
        })?;
    }
    need(target.gpus().map_or(0, |_| devices.len() as u32) >= requires.min_gpus, || {
        format!("needs {}", counted(requires.min_gpus.into(), "GPU"))
    })?;
    if let Some(most) = requires.max_gpus.filter(|_| target.gpus().is_some()) {
        need(devices.len() as u32 <= most, || {
            format!("is for machines with at most {}", counted(most.into(), "GPU"))
        })?;
    }
    need(case.layout.ranks >= requires.min_ranks, || {
        format!("needs {} ranks", requires.min_ranks)
    })?;
    need(requires.fp8.is_none_or(|encoding| encoding == target.fp8), || {
        format!("needs another fp8 encoding than {}", target.fp8)
    })
}

fn has(target: &Target, feature: Feature) -> Verdict {
    need(target.library.has(feature), || format!("the library lacks the feature {feature}"))
}

fn since(target: &Target, first: Version, what: &str) -> Verdict {
    need(target.library.version >= first, || format!("{what} needs version {first} of the library"))
}

fn supports(program: &Program, case: &Case, target: &Target) -> Verdict {
    for buffer in &program.buffers {
        match buffer.memory {
            Memory::Device | Memory::Managed => {}
            Memory::Library => has(target, Feature::MemAlloc)?,
            Memory::Registered => has(target, Feature::Register)?,
            Memory::Window => has(target, Feature::Window)?,
        }
    }
    if program.has_register_step() {
        has(target, Feature::Register)?;
    }
    for action in program.actions() {
        match action {
            Action::NewComm { making, .. } => {
                making.feature().map_or(Ok(()), |it| has(target, it))?
            }
            Action::ChangeComm { change: CommChange::Revoke, .. } => has(target, Feature::Revoke)?,
            Action::ChangeComm { .. } => has(target, Feature::Suspend)?,
            _ => {}
        }
    }
    let mut fields = program.configs.values().flat_map(|config| config.keys());
    fields.try_for_each(|field| since(target, field.since(), field.name()))?;
    if program.has_graph() {
        let is_rccl = target.library.flavor == Flavor::Rccl;
        since(target, if is_rccl { Version(2, 13, 4) } else { Version(2, 9, 0) }, "graph capture")?;
    }
    let is_one_sided = |it: &Action| matches!(*it, Action::BeginCapture { graph, .. } if program.has_one_sided_in(graph));
    if program.has(is_one_sided) && target.library.flavor != Flavor::Reference {
        since(target, Version(2, 30, 3), "a one-sided call in a graph")?;
    }
    need(!program.calls().any(Call::must_fail) || case.layout.blocking, || {
        "a bad argument is fatal to a non-blocking communicator".to_owned()
    })?;
    program.calls().try_for_each(|call| supports_call(call, target))
}

fn supports_call(call: &Call, target: &Target) -> Verdict {
    let library = &target.library;
    match call.collective.descriptor().feature {
        Some(_) if library.composes(call.collective) => has(target, Feature::SendRecv)?,
        Some(feature) => has(target, feature)?,
        None => {}
    }
    if call.is_one_sided() {
        has(target, Feature::OneSided)?;
    }
    if call.op.is_premul() {
        has(target, Feature::PreMulSum)?;
    }
    if call.bias.is_some() {
        has(target, Feature::Bias)?;
        let has_kernels = |device: &&Device| {
            let own = &device.properties.architecture;
            ["gfx942", "gfx950", "gfx125"].iter().any(|prefix| own.starts_with(prefix))
        };
        let is_built =
            library.flavor != Flavor::Rccl || target.devices_of_job().iter().all(has_kernels);
        need(is_built, || "RCCL has a bias on gfx942, gfx950 and gfx1250 only".to_owned())?;
    }
    if call.op == Op::Avg {
        since(target, Version(2, 10, 3), "avg")?;
    }
    if call.datatype == Datatype::Bf16 && library.flavor != Flavor::Rccl {
        since(target, Version(2, 10, 3), "bf16")?;
    }
    if call.datatype.is_fp8() { supports_fp8(call, target) } else { Ok(()) }
}

fn supports_fp8(call: &Call, target: &Target) -> Verdict {
    let library = &target.library;
    let (first, least_sm) = match library.flavor {
        Flavor::Reference => return Ok(()),
        Flavor::Rccl => return since(target, Version(2, 20, 5), "fp8"),
        Flavor::Msccl => (Version(2, 23, 4), 80),
        Flavor::Nccl => (Version(2, 24, 3), 90),
    };
    since(target, first, "fp8")?;
    let only_copies = call.collective == Collective::SendRecv
        || (!call.collective.reduces() && library.version >= Version(2, 28, 3));
    let is_new_enough = target.devices_of_job().iter().all(|device| {
        let sm = device.properties.architecture.trim_start_matches("sm_").parse::<u32>();
        sm.is_ok_and(|sm| sm >= least_sm)
    });
    need(only_copies || is_new_enough, || format!("fp8 needs sm_{least_sm} or newer"))
}

fn fits(
    program: &Program,
    ranks: u32,
    target: &Target,
    placement: &Placement,
    room: fn(&Device) -> u64,
) -> Verdict {
    let each = Arena::at_ranks(program, ranks).bytes();
    placement.crowds.iter().try_for_each(|(device, ranks)| {
        let needed = each.saturating_mul(u64::from(*ranks));
        need(needed as f64 <= room(device) as f64 * USABLE_SHARE_OF_FREE_MEMORY, || {
            let place = match target.runtime {
                RuntimeKind::Host => "the host".to_owned(),
                _ => format!("GPU {}", device.index),
            };
            let (needed, free) = (byte_size(needed), byte_size(device.free_bytes));
            format!("needs {needed} on {place}, which has {free} free")
        })
    })
}

/// A failure that is only the library declining what it never promised.
pub fn declined(case: &Case, failure: &Failure, placement: &Placement) -> Option<String> {
    let reason = |symptom: &Symptom| {
        let Symptom::CallFailed(error) = symptom else { return None };
        let message = error.message.to_lowercase();
        if message.contains("no algorithm/protocol") && placement.has_choice() {
            return Some(refusals::NOT_OFFERED.to_owned());
        }
        // NCCL has them only where every rank can map the others' memory, or the network can.
        if ["host rma is not supported", "peerwin is null"]
            .iter()
            .any(|words| message.contains(words))
        {
            return Some(refusals::NO_ONE_SIDED.to_owned());
        }
        let no_sharing = placement.may_be_refused
            && error.code == status::INVALID_USAGE
            && (message.contains("duplicate gpu") || message.contains("same gpu"));
        no_sharing.then(|| format!("the library refuses ranks that share a GPU: {error}"))
    };
    failure
        .causes()
        .map(|(_, symptom)| reason(symptom).or_else(|| msccl::declined(case, symptom)))
        .collect::<Option<Vec<_>>>()?
        .pop()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{CallError, DeviceStatus, Layout, Mode, Origin, Phase, Task};
    use crate::program::Outline;
    use crate::supervisor::placement::tests::nccl;

    fn reason(call: Call, target: &Target) -> Option<String> {
        let layout = Layout::new(Mode::Single, 1).into();
        let work = Work::Program(Outline::single(call).lower(1).into());
        skip_reason(
            &Case { id: "A.B/x".into(), layout, requires: Default::default(), work, round: 0 },
            target,
        )
    }

    #[test]
    fn fp8_is_skipped_where_the_library_or_the_gpu_lacks_it() {
        let fp8 = |collective| Call { datatype: Datatype::E4M3, ..Call::new(collective) };
        let old = nccl(Version(2, 21, 5), &[DeviceStatus::Compatible]);
        assert!(reason(fp8(Collective::AllGather), &old).unwrap().contains("2.24.3"));

        let mut ampere = nccl(Version(2, 28, 3), &[DeviceStatus::Compatible]);
        ampere.devices[0].properties.architecture = "sm_80".to_owned();
        assert!(reason(fp8(Collective::AllReduce), &ampere).unwrap().contains("sm_90"));
        assert_eq!(reason(fp8(Collective::AllGather), &ampere), None);
    }

    #[test]
    fn a_refused_algorithm_is_known_in_the_words_of_each_release() {
        let target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        for message in [
            "Error : no algorithm/protocol available for function AllGather",
            "No algorithm/protocol nor symKernelId available for function AllGather",
        ] {
            let (call, message) = ("ncclAllGather".to_owned(), message.to_owned());
            let error =
                CallError { origin: Origin::Library, call, code: status::INVALID_USAGE, message };
            let failure = Failure::without_workers(Phase::Enqueue, Symptom::CallFailed(error));
            let reason = |algorithm: Option<&str>| {
                let mut layout = Layout::new(Mode::Threads, 3);
                layout.env.extend(algorithm.map(|it| ("NCCL_ALGO".to_owned(), it.to_owned())));
                let case = Case::new(String::new(), layout, Work::Probe);
                declined(&case, &failure, &Placement::for_case(&case, &target).unwrap())
            };
            assert_eq!(reason(Some("PAT")).as_deref(), Some(refusals::NOT_OFFERED));
            assert_eq!(reason(None), None);
        }
    }

    #[test]
    fn the_gpus_of_every_task_count() {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        let task = |bus_id: &str| {
            let mut device = target.devices[0].clone();
            device.properties.bus_id = bus_id.to_owned();
            Task { host: "node".to_owned(), host_id: None, process: 1, device, faulty: Vec::new() }
        };
        target.tasks = vec![task("a"), task("b"), task("b")];
        let reason = |min_gpus| {
            let requires = Requirements { min_gpus, ..Requirements::default() }.into();
            let (layout, work) = (Layout::new(Mode::Processes, 2).into(), Work::Function);
            skip_reason(&Case { id: "A.B/x".into(), layout, requires, work, round: 0 }, &target)
        };
        assert_eq!((reason(2), reason(3)), (None, Some("needs 3 GPUs".to_owned())));
    }

    #[test]
    fn a_test_may_ask_for_a_large_device() {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        target.devices[0].properties.total_bytes = 8 << 30;
        let reason = |min_memory| {
            let requires = Requirements { min_memory, ..Requirements::default() }.into();
            let (layout, work) = (Layout::new(Mode::Single, 1).into(), Work::Function);
            skip_reason(&Case { id: "A.B/x".into(), layout, requires, work, round: 0 }, &target)
        };
        assert_eq!(reason(8 << 30), None);
        assert_eq!(reason(9 << 30).unwrap(), "needs a device with 9.0 GiB of memory");
    }

    #[test]
    fn a_buffer_that_does_not_fit_is_skipped_with_the_sizes() {
        let target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        let call = Call { count: 1 << 30, ..Call::new(Collective::AllReduce) };
        assert_eq!(
            reason(call, &target).unwrap(),
            "needs 8.0 GiB on GPU 0, which has 1.0 GiB free"
        );
    }
}
