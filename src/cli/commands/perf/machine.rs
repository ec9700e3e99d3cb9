//! The GPUs of a `*_perf` run. Operators judge a node by it, so no GPU may quietly stand in for another.

use super::stop::{Code, OrStop, Stop};
use crate::cli::exit::warn;
use crate::cli::start_up::{StartUp, stands_in};
use crate::model::{ASK_FOR_REFERENCE, Layout, Target, counted, host_name, set_of};
use crate::report::describe_target;
use crate::report::perf::Seat;
use crate::supervisor;

const SHARING_SWITCH: &str = "NCCL_MULTI_RANK_GPU_ENABLE";

pub fn find(start: &mut StartUp, layout: &Layout, first: Option<u32>) -> Result<Target, Stop> {
    if let Some(first) = first {
        if start.settings.devices.is_some() {
            let reason = "NCCL_TESTS_DEVICE cannot go with --devices or CCLCHECK_DEVICES";
            return Err(reason.to_owned()).or_stop(Code::Usage);
        }
        let ranks = layout.each_process().ranks();
        start.settings.devices = Some((first..first.saturating_add(ranks)).collect());
    }
    start.min_gpus = None;
    let named =
        |reason| if first.is_some() { format!("with NCCL_TESTS_DEVICE, {reason}") } else { reason };
    let target = start.target().map_err(named).or_stop(Code::Gpu)?;
    if stands_in(&start.settings, &target) {
        return Err(format!("there is no GPU driver; {ASK_FOR_REFERENCE}")).or_stop(Code::Gpu);
    }
    if !target.faulty_devices().is_empty() {
        return Err(format!("a GPU is faulty\n{}", describe_target(&target))).or_stop(Code::Gpu);
    }
    Ok(target)
}

/// Stops near the size at which nccl-tests runs out of memory, so that a sweep has the same rows.
pub fn largest_size(wanted: u64, is_checked: bool, layout: &Layout, target: &Target) -> u64 {
    let memories = target.usable_devices().map(|device| device.properties.total_bytes);
    let crowd = layout.each_process().ranks().div_ceil(memories.clone().count().max(1) as u32);
    let sixteenths = if is_checked { 5 } else { 6 };
    let most = memories.min().unwrap_or(0) / u64::from(crowd) / 16 * sixteenths;
    if wanted > most {
        warn(&format!("the sizes end at {most} bytes, as the memory does not hold {wanted}"));
    }
    wanted.min(most)
}

/// By rank. `groups` is by task.
pub fn seats(layout: &Layout, target: &Target, groups: &[u32]) -> Result<Vec<Seat>, Stop> {
    let devices = supervisor::devices_of(layout, target).or_stop(Code::Unimplemented)?;
    let seat = |(rank, index): (usize, u32)| {
        let group = groups[rank / layout.each_process().ranks() as usize];
        let (host, process, device) = match target.tasks.get(rank) {
            Some(task) => (task.host.clone(), task.process, &task.device),
            None => (host_name(), std::process::id(), &target.devices[index as usize]),
        };
        Seat { group, host, process, device: device.clone() }
    };
    let seats = Vec::from_iter(devices.into_iter().enumerate().map(seat));
    let gpus = seats.iter().map(|it| (&it.host, it.device.index, &it.device.properties.bus_id));
    let gpus = set_of(gpus).len();
    let may_share = std::env::var(SHARING_SWITCH).is_ok_and(|value| value.trim() == "1");
    if target.gpus().is_some() && gpus < seats.len() && !may_share {
        let (ranks, gpus) = (seats.len(), counted(gpus as u64, "GPU"));
        let reason = format!("{ranks} ranks have only {gpus}; with {SHARING_SWITCH}=1 they share");
        return Err(reason).or_stop(Code::Unimplemented);
    }
    Ok(seats)
}
