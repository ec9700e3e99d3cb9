//! Learns what the library and the devices are, in a worker and under a deadline.

use std::collections::BTreeMap;

use super::Settings;
use super::crew::{Crew, Hire, Trouble};
use super::deadlines::Deadlines;
use crate::model::{
    Device, DeviceProperties, DeviceStatus, Failure, Fp8Encoding, LibraryChoice, Phase,
    RuntimeKind, Target,
};
use crate::wire::{Reply, Role, Setup};

/// `thorough` also runs a kernel of the library on each device. The error says why nothing can run.
pub fn probe(settings: &Settings, thorough: bool) -> Result<Target, String> {
    let mut probe = Probe { settings, thorough, target: None, devices: 0 };
    loop {
        let known = probe.known();
        let failure = match probe.ask_a_worker() {
            Ok(Ok(())) => break,
            Ok(Err(reason)) => return Err(reason),
            Err(Trouble::Interrupted) => return Err("interrupted".to_owned()),
            Err(Trouble::Failed(failure)) => failure,
        };
        let report = &failure.ranks[0];
        if report.phase == Phase::Load || probe.target.is_none() {
            return Err(format!("cannot load the library: {}", describe(&failure)));
        }
        // What the library does on a device that works is for the cases to judge.
        let in_library = report.phase == Phase::Init && probe.known() > known;
        if !in_library && probe.known() < probe.devices {
            probe.record(Device {
                index: probe.known(),
                properties: DeviceProperties::default(),
                free_bytes: 0,
                status: DeviceStatus::NonFunctional,
                problem: Some(describe(&failure)),
            });
        }
        if probe.known() == probe.devices {
            break;
        }
    }
    let mut target = probe.target.ok_or("the probe ended without finding a library")?;
    target.fp8 = settings.fp8.unwrap_or(target.fp8);
    Ok(target)
}

fn describe(failure: &Failure) -> String {
    let logs = failure.logs.iter().map(|log| format!("\n{}", log.tail));
    let cause = failure.causes().next().map(|(report, symptom)| report.describe(symptom));
    format!("the probe {}{}", cause.unwrap_or_default(), logs.collect::<String>())
}

struct Probe<'a> {
    settings: &'a Settings,
    thorough: bool,
    target: Option<Target>,
    devices: u32,
}

impl Probe<'_> {
    fn known(&self) -> u32 {
        self.target.as_ref().map_or(0, |target| target.devices.len() as u32)
    }

    fn record(&mut self, device: Device) {
        if let Some(target) = &mut self.target {
            target.devices.truncate(device.index as usize);
            target.devices.push(device);
        }
    }

    /// Goes on from the first device that is not known yet.
    fn ask_a_worker(&mut self) -> Result<Result<(), String>, Trouble> {
        let settings = self.settings;
        let setup = Setup {
            library: settings.library.clone(),
            runtime: settings.runtime,
            sabotage: settings.sabotage.clone(),
            plant: None,
            role: Role::Probe { first_device: self.known(), thorough: self.thorough },
        };
        let mut variables = BTreeMap::new();
        if std::env::var_os("NCCL_SOCKET_IFNAME").is_none() {
            variables.insert("NCCL_SOCKET_IFNAME".to_owned(), "lo".to_owned());
        }
        let hire = Hire { task: None, ranks: 0..1, variables, setup };
        let mut crew = Crew::start(vec![hire], true, settings.echo_logs)?;
        let mut on_gpu = settings.library != LibraryChoice::Reference
            && settings.runtime != Some(RuntimeKind::Host);
        loop {
            match crew.next(&Deadlines::new(settings.timeouts, on_gpu))?.1 {
                Reply::Unusable(reason) => return Ok(Err(reason)),
                Reply::Loaded { library, runtime, devices } => {
                    (self.devices, on_gpu) = (devices, runtime != RuntimeKind::Host);
                    let fp8 = if runtime == RuntimeKind::Hip {
                        Fp8Encoding::Fnuz
                    } else {
                        Fp8Encoding::Ocp
                    };
                    self.target.get_or_insert(Target {
                        library,
                        runtime,
                        fp8,
                        devices: Vec::new(),
                        tasks: Vec::new(),
                    });
                }
                Reply::Device(device) => self.record(device),
                Reply::Encoding(fp8) => self.target.iter_mut().for_each(|target| target.fp8 = fp8),
                _ => return Ok(Ok(())),
            }
        }
    }
}
