//! Which GPUs and hosts a run has, and which it should have had.

use std::collections::{BTreeMap, BTreeSet};

use crate::health::{Hardware, Roster};
use crate::model::{
    Device, DeviceStatus, Location, Site, Suspect, SuspectKind, Target, counted, host_name, set_of,
};

pub fn roster(sites: &[Site], target: &Target) -> Roster {
    let gpus = set_of(sites.iter().map(|site| (&site.host, &site.gpu)));
    let hardware = match target.gpus() {
        None => Hardware::Cpu,
        Some(_) if gpus.len() < sites.len() => Hardware::SharedGpus,
        Some(_) => Hardware::Gpus,
    };
    let mut sites = Vec::from_iter(sites.iter().cloned().map(Location::from));
    // The library takes tasks with different ids for different hosts, and connects them so.
    for (site, task) in sites.iter_mut().zip(&target.tasks) {
        site.host.extend(task.host_id.iter().map(|id| format!(" as {id}")));
    }
    Roster { sites, hardware }
}

/// The GPUs that failed the probe, and the hosts that have fewer than `wanted`.
pub fn absent(wanted: Option<u32>, sites: &[Site], target: &Target) -> Vec<Suspect> {
    let suspect = |site: Site, evidence: String| Suspect {
        kind: SuspectKind::Gpu,
        ranks: Vec::new(),
        sites: vec![site.into()],
        evidence: vec![evidence],
    };
    let (mut suspects, mut found) = (Vec::new(), BTreeMap::<String, BTreeSet<_>>::new());
    for (host, Device { index, properties, problem, .. }) in target.faulty_devices() {
        let (host, gpu) =
            (host.map_or_else(host_name, str::to_owned), Some((*index, properties.bus_id.clone())));
        found.entry(host.clone()).or_default().insert(gpu.clone());
        let evidence = format!("it failed the probe: {}", problem.as_deref().unwrap_or_default());
        suspects.push(suspect(Site { host, gpu }, evidence));
    }
    for (rank, Site { host, gpu }) in (0..).zip(sites) {
        // On the host runtime each rank stands for a GPU.
        found.entry(host.clone()).or_default().insert(gpu.clone().or(Some((rank, String::new()))));
    }
    for (host, gpus) in found {
        let Some(wanted) = wanted.filter(|&wanted| gpus.len() < wanted as usize) else { continue };
        let bus_ids = gpus.iter().flatten().map(|(_, id)| &id[..]).filter(|id| !id.is_empty());
        let (count, bus_ids) =
            (counted(gpus.len() as u64, "GPU"), Vec::from_iter(bus_ids).join(", "));
        let listed = if bus_ids.is_empty() { bus_ids } else { format!(": {bus_ids}") };
        let evidence =
            format!("--gpus asks for {wanted}, and the run has only {count} there{listed}");
        suspects.push(suspect(Site { host, gpu: None }, evidence));
    }
    suspects
}

/// Notes on the GPUs that no rank checks.
pub fn left_out(sites: &[Site], target: &Target) -> Vec<String> {
    let host = host_name();
    let has_rank = |device: &&Device| {
        let gpu = Some((device.index, device.properties.bus_id.clone()));
        sites.iter().any(|site| site.host == host && site.gpu == gpu)
    };
    let unused = target.devices.iter().filter(|it| target.gpus().is_some() && !has_rank(it));
    let note = |device: &Device| {
        let why = match device.status {
            DeviceStatus::Compatible => "it has no rank".to_owned(),
            status => format!("it is {status}"),
        };
        format!("device {} of {host} was not checked, as {why}", device.index)
    };
    let mut notes = Vec::from_iter(unused.map(note));
    let idle_tasks = target.tasks.len().saturating_sub(sites.len()) as u64;
    notes.extend((idle_tasks > 0).then(|| format!("{} had no rank", counted(idle_tasks, "task"))));
    notes
}
