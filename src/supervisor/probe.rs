//! Learns what the library and the devices are, in a worker and under a deadline.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

use super::placement::users_variable;
use super::pool::deadlines::Deadlines;
use super::pool::{Pool, PoolError, WorkerSpec, limits};
use super::settings::Settings;
use super::switches::TO_START;
use crate::model::{
    Device, DeviceStatus, Failure, FileHash, Fp8Encoding, LibraryChoice, Named, Phase,
    REFERENCE_FP8_VARIABLE, RuntimeKind, Target, counted, lock, map_of,
};
use crate::wire::{Reply, Role, Setup, Survey};

/// It has one stream on each GPU, and each further queue takes time to make and to free.
const FOR_THE_PROBE: [(&str, &str); 2] =
    [("NCCL_SOCKET_IFNAME", "lo"), ("CUDA_DEVICE_MAX_CONNECTIONS", "1")];

const ROOM_BESIDE_THE_PROBE: u64 = 12 << 30;

/// The probe's worker, if it has not been waited for.
static LEAVING: Mutex<Option<Pool>> = Mutex::new(None);

/// Due once the first workers have their GPUs. A driver would make them wait for the probe's end,
/// and then set up again what it had taken down.
pub fn dismiss_probe() {
    lock(&LEAVING).iter().for_each(Pool::kill);
}

/// Due before the first case, and before the program ends.
pub fn await_probes_end() {
    *lock(&LEAVING) = None;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Enough to make a plan.
    ToList,
    /// Also the fp8 encoding.
    ToRun,
    /// Also a communicator and a call on each device.
    Thorough,
}

/// The error says why nothing can run.
pub fn probe(settings: &Settings, depth: Depth) -> Result<Target, String> {
    let (target, devices, is_surveyed, encodings) = Default::default();
    let mut probe = Probe { settings, depth, target, devices, is_surveyed, encodings };
    loop {
        let known = probe.known();
        let failure = match probe.ask_a_worker() {
            Ok(Ok(())) => break,
            Ok(Err(reason)) => return Err(reason),
            Err(PoolError::Interrupted) => return Err("interrupted".to_owned()),
            Err(PoolError::Failed(failure)) => failure,
        };
        limits::check(&failure)?;
        let (phase, problem) = (failure.ranks[0].phase, describe(&failure, usize::MAX));
        let Some(target) = probe.target.as_mut().filter(|_| phase != Phase::Load) else {
            return Err(format!("cannot load the library: {problem}"));
        };
        let index = target.devices.len() as u32;
        match target.devices.last_mut() {
            _ if probe.is_surveyed => {
                probe.encodings.push(("the GPUs".to_owned(), Err(describe(&failure, 1))));
                break;
            }
            Some(tried) if phase == Phase::Init && index > known => {
                (tried.status, tried.problem) = (DeviceStatus::LibraryFails, Some(problem));
            }
            _ if index < probe.devices => {
                target.devices.push(Device::untried(
                    index,
                    DeviceStatus::NonFunctional,
                    Some(problem),
                ));
            }
            _ => break,
        }
    }
    let mut target = probe.target.ok_or("the probe ended without finding a library")?;
    if let Some(absent) = settings.devices.iter().flatten().find(|&&it| it >= probe.devices) {
        let found = counted(probe.devices.into(), "device");
        return Err(format!("--devices names device {absent}, but the runtime has {found}"));
    }
    (target.fp8, target.fp8_doubt) = match settings.fp8 {
        Some(chosen) => (chosen, None),
        None => encoding(&target, &probe.encodings),
    };
    Ok(target)
}

/// A library can have a gigabyte, so it is read while the probe and the first workers start.
fn start_hashing(path: String) -> Option<FileHash> {
    let hash = move || {
        let (mut file, mut hash) =
            (BufReader::with_capacity(1 << 20, File::open(path).ok()?), Sha256::new());
        while let chunk @ [_, ..] = file.fill_buf().ok()? {
            let length = chunk.len();
            hash.update(chunk);
            file.consume(length);
        }
        Some(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
    };
    let pending = FileHash(Arc::default());
    let place = pending.0.clone();
    std::thread::Builder::new().spawn(move || place.set(hash())).ok().map(|_| pending)
}

/// Each architecture tried, with what it gave.
type Encodings = Vec<(String, Result<Fp8Encoding, String>)>;

fn encoding(target: &Target, trials: &Encodings) -> (Fp8Encoding, Option<String>) {
    let found: Vec<_> = trials.iter().filter_map(|(_, found)| found.clone().ok()).collect();
    let is_sure = found.len() == trials.len() && found.iter().all(|&other| other == found[0]);
    let describe = |(architecture, found): &(String, Result<_, String>)| match found {
        Ok(encoding) => format!("on {architecture} it is {encoding}"),
        Err(reason) => format!("the trial on {architecture} failed: {reason}"),
    };
    let doubt = match target.runtime {
        RuntimeKind::Hip if trials.is_empty() => Some("no GPU could try it".to_owned()),
        _ => (!is_sure).then(|| trials.iter().map(describe).collect::<Vec<_>>().join("; ")),
    };
    (found.first().copied().unwrap_or_else(|| usual_encoding(target)), doubt)
}

fn usual_encoding(target: &Target) -> Fp8Encoding {
    let has_ocp = |device: &Device| {
        let architecture = &device.properties.architecture;
        ["gfx950", "gfx12", "gfx117"].iter().any(|prefix| architecture.starts_with(prefix))
    };
    let of_reference = || Fp8Encoding::named(&users_variable(REFERENCE_FP8_VARIABLE)?);
    match target.runtime {
        RuntimeKind::Host => of_reference().unwrap_or(Fp8Encoding::Ocp),
        RuntimeKind::Hip if !target.usable_devices().any(has_ocp) => Fp8Encoding::Fnuz,
        _ => Fp8Encoding::Ocp,
    }
}

/// With at most so many lines from the end of its output.
fn describe(failure: &Failure, most_lines: usize) -> String {
    let lines = Vec::from_iter(failure.logs.iter().flat_map(|log| log.tail.lines()));
    let last = lines[lines.len().saturating_sub(most_lines)..].iter();
    let log: String = last.map(|line| format!("\n  | {line}")).collect();
    let cause = failure.causes().next().map(|(report, symptom)| report.describe(symptom));
    format!("the probe {}{log}", cause.unwrap_or_default())
}

struct Probe<'a> {
    settings: &'a Settings,
    depth: Depth,
    target: Option<Target>,
    devices: u32,
    is_surveyed: bool,
    encodings: Encodings,
}

impl Probe<'_> {
    fn known(&self) -> u32 {
        self.target.as_ref().map_or(0, |target| target.devices.len() as u32)
    }

    /// Goes on from the first device that is not known yet.
    fn ask_a_worker(&mut self) -> Result<Result<(), String>, PoolError> {
        let settings = self.settings;
        let setup = Setup {
            library: settings.library.clone(),
            runtime: settings.runtime,
            sabotage: settings.sabotage.clone(),
            plant: None,
            role: Role::Probe(Survey {
                chosen: settings.devices.clone(),
                known: self.target.iter().flat_map(|target| target.devices.clone()).collect(),
                tries_library: self.depth == Depth::Thorough,
                tries_fp8: self.depth != Depth::ToList && settings.fp8.is_none(),
            }),
        };
        let variables = TO_START.into_iter().chain(FOR_THE_PROBE);
        let unset = variables.filter(|(name, _)| users_variable(name).is_none());
        let variables = map_of(unset.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let spec = WorkerSpec { task: None, ranks: 0..1, variables, setup };
        let mut pool = Pool::start(vec![spec], true, settings.echo_logs)?;
        let mut on_gpu = settings.library != LibraryChoice::Reference
            && settings.runtime != Some(RuntimeKind::Host);
        loop {
            let (_, reply) = pool.next(&Deadlines::new(settings.timeouts, on_gpu), &mut || ())?;
            match (reply, &mut self.target) {
                (Reply::Unusable(reason), _) => return Ok(Err(reason)),
                (Reply::Loaded { mut library, runtime, devices }, target) => {
                    (self.devices, on_gpu) = (devices, runtime != RuntimeKind::Host);
                    if target.is_none() && self.depth == Depth::ToRun {
                        library.sha256 =
                            library.path.clone().and_then(start_hashing).unwrap_or_default();
                    }
                    let (fp8, (fp8_doubt, devices, tasks)) = (Fp8Encoding::Ocp, Default::default());
                    target.get_or_insert(Target {
                        library,
                        runtime,
                        fp8,
                        fp8_doubt,
                        devices,
                        tasks,
                    });
                }
                (Reply::Device(device), _) if let Err(reason) = limits::check_device(&device) => {
                    return Ok(Err(reason));
                }
                (Reply::Device(device), Some(target)) => {
                    target.devices.truncate(device.index as usize);
                    target.devices.push(device);
                }
                (Reply::Surveyed, _) => self.is_surveyed = true,
                (Reply::Encoding(architecture, found), _) => {
                    self.encodings.push((architecture, found));
                }
                _ => break,
            }
        }
        if self.may_leave_aside() {
            *lock(&LEAVING) = Some(pool);
        }
        Ok(Ok(()))
    }

    /// Whether the first workers can start beside the probe.
    fn may_leave_aside(&self) -> bool {
        let has_room = |device: &Device| {
            device.properties.admits_many_processes && device.free_bytes >= ROOM_BESIDE_THE_PROBE
        };
        let is_roomy =
            |target: &Target| target.gpus().is_some() && target.usable_devices().all(has_room);
        self.depth == Depth::ToRun
            && !self.settings.fresh
            && self.target.as_ref().is_some_and(is_roomy)
    }
}
