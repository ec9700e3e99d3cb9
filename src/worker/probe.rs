//! Finds out what state each device is in by really using it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::time::Duration;

use super::channel::Channel;
use super::context::Backend;
use super::presence;
use crate::model::{
    CallError, Datatype, Device, DeviceStatus, Fp8Encoding, Function, Op, Origin, Phase,
    RuntimeKind, derive_key, set_of,
};
use crate::native::abi;
use crate::native::handles::{Comm, Place};
use crate::native::library::Scalar;
use crate::native::memory::{Allocation, Staging};
use crate::native::request::Request;
use crate::native::runtime::{Result, Space, Stream};
use crate::wire::{Reply, Survey};

const TRIAL_BYTES: usize = 4096;
/// The supervisor keeps the real deadline.
const FOR_EVER: Duration = Duration::MAX;

pub fn run(backend: &Backend, channel: &Channel, survey: Survey) {
    let Survey { mut known, chosen, tries_library, tries_fp8 } = survey;
    let devices = match backend.runtime.device_count() {
        Ok(devices) => devices,
        Err(error) => {
            let reason = format!("the {} runtime does not work: {error}", backend.runtime_kind);
            return channel.send(&Reply::Unusable(reason));
        }
    };
    let (library, runtime) = (backend.info.clone(), backend.runtime_kind);
    channel.send(&Reply::Loaded { library, runtime, devices });
    let architecture =
        |index| backend.runtime.properties(index).ok().map(|found| found.architecture);
    // Where all devices are alike, the cases themselves show a library that cannot use them.
    let is_chosen = |index: &u32| chosen.as_ref().is_none_or(|chosen| chosen.contains(index));
    let architectures = set_of((0..devices).filter(is_chosen).map(architecture));
    let tries_library = tries_library || architectures.len() > 1;
    for index in known.len() as u32..devices {
        presence::enter_all(Phase::Probe);
        let mut device = match is_chosen(&index) {
            true => examine(backend, index),
            false => Device::untried(index, DeviceStatus::NotChosen, None),
        };
        channel.send(&Reply::Device(device.clone()));
        if tries_library && device.status == DeviceStatus::Compatible {
            // The phase tells the supervisor that what goes wrong now is the library's doing.
            presence::enter_all(Phase::Init);
            (device.status, device.problem) = try_library(backend, index);
            channel.send(&Reply::Device(device.clone()));
        }
        known.push(device);
    }
    channel.send(&Reply::Surveyed);
    let mut alike = BTreeMap::<&str, Vec<u32>>::new();
    for device in known.iter().filter(|device| device.status == DeviceStatus::Compatible) {
        alike.entry(&device.properties.architecture).or_default().push(device.index);
    }
    for (architecture, devices) in alike {
        if tries_fp8 && runtime == RuntimeKind::Hip {
            presence::enter_all(Phase::Init);
            let found = fp8_encoding(backend, &devices[..devices.len().min(2)]);
            channel.send(&Reply::Encoding(architecture.to_owned(), found));
        }
    }
    channel.send(&Reply::Finished(BTreeSet::new()));
    // The supervisor chooses the moment of its end.
    channel.receive();
}

/// Has the library square the e4m3 bits 0x40, which are 1 in FNUZ and 2 in OCP. One rank can only
/// do that with PreMulSum, on which some releases abort, so two are better.
fn fp8_encoding(backend: &Backend, devices: &[u32]) -> std::result::Result<Fp8Encoding, String> {
    const BITS: u8 = 0x40;
    const FOUR_IN_OCP: u8 = 0x48;
    let (library, datatype) = (&backend.library, Datatype::E4M3);
    let square = || {
        let comms = connect(backend, devices)?;
        let premul = |comm| {
            library.create_premul_sum(Scalar::OnHost([BITS; 8]), abi::datatype_code(datatype), comm)
        };
        let op = match &comms[..] {
            [(_, comm)] => premul(comm)?,
            _ => abi::op_code(Op::Prod).unwrap_or_default(),
        };
        reduce(backend, &comms, &[BITS; TRIAL_BYTES], datatype, op)
    };
    match square().map_err(|error| error.to_string())? {
        squares if squares.iter().all(|&bits| bits == BITS) => Ok(Fp8Encoding::Fnuz),
        squares if squares.iter().all(|&bits| bits == FOUR_IN_OCP) => Ok(Fp8Encoding::Ocp),
        _ => Err(format!("the square of {BITS:#x} came out as neither encoding's")),
    }
}

/// An average on one rank is the smallest call that needs one of the library's own kernels.
fn try_library(backend: &Backend, device: u32) -> (DeviceStatus, Option<String>) {
    let sent = [1.5f32.to_ne_bytes(); TRIAL_BYTES / 4];
    let (sent, average) = (sent.as_flattened(), abi::op_code(Op::Avg).unwrap_or_default());
    let trial = || {
        let mut comms = connect(backend, &[device])?;
        let received = reduce(backend, &comms, sent, Datatype::F32, average)?;
        backend.library.destroy(comms.remove(0).1).map(|()| received)
    };
    match trial() {
        Ok(received) if received == sent => (DeviceStatus::Compatible, None),
        Ok(_) => (DeviceStatus::LibraryFails, Some("an all-reduce gave wrong data".to_owned())),
        Err(error) if lacks_code_for_device(backend, &error) => {
            (DeviceStatus::Incompatible, Some(error.to_string()))
        }
        Err(error) => (DeviceStatus::LibraryFails, Some(error.to_string())),
    }
}

fn examine(backend: &Backend, index: u32) -> Device {
    let runtime = &backend.runtime;
    let mut device = Device::untried(index, DeviceStatus::Compatible, None);
    let sent: Vec<u8> =
        (0..TRIAL_BYTES as u64).map(|at| derive_key(index.into(), at) as u8).collect();
    let mut trial = || {
        device.properties = runtime.properties(index)?;
        runtime.select(index)?;
        device.free_bytes = runtime.free_bytes()?;
        let trip = RoundTrip::begin(backend, &sent)?;
        trip.from.span().copy_to(trip.to.span(), &**runtime, &trip.stream)?;
        trip.end(backend)
    };
    (device.status, device.problem) = match trial() {
        Ok(received) if received == sent => (DeviceStatus::Compatible, None),
        Ok(_) => (DeviceStatus::NonFunctional, Some("data came back changed".to_owned())),
        Err(error) => (runtime.status_after(error.code), Some(error.to_string())),
    };
    device
}

/// Two buffers of the current device: data goes into one, and comes back from the other.
struct RoundTrip {
    stream: Stream,
    from: Allocation,
    to: Allocation,
    staging: Staging,
}

impl RoundTrip {
    fn begin(backend: &Backend, sent: &[u8]) -> Result<Self> {
        let runtime = &*backend.runtime;
        let stream = runtime.create_stream()?;
        let from = Allocation::new(runtime, Space::Device, sent.len())?;
        let to = Allocation::new(runtime, Space::Device, sent.len())?;
        let mut staging = Staging::new(&backend.runtime, sent.len())?;
        staging.bytes().copy_from_slice(sent);
        staging.upload(from.span(), &stream)?;
        staging.wait(FOR_EVER)?;
        // Fresh memory may still hold the right answer of an earlier trial.
        staging.bytes().fill(0);
        staging.upload(to.span(), &stream)?;
        staging.wait(FOR_EVER)?;
        Ok(Self { stream, from, to, staging })
    }

    fn end(mut self, backend: &Backend) -> Result<Vec<u8>> {
        let runtime = &*backend.runtime;
        self.staging.download(self.to.span(), &self.stream)?;
        self.staging.wait(FOR_EVER)?;
        let received = self.staging.bytes().to_vec();
        self.staging.free()?;
        self.from.free(runtime)?;
        self.to.free(runtime)?;
        runtime.destroy_stream(self.stream).map(|()| received)
    }
}

/// One rank on each device. The probe ends without the library's teardown, which is the cases' job.
fn connect(backend: &Backend, devices: &[u32]) -> Result<Vec<(u32, Comm)>> {
    let (library, ranks) = (&backend.library, devices.len() as u32);
    let (id, mut comms) = (library.unique_id()?, Vec::new());
    in_group(backend, devices, |rank| {
        let (comm, _) = library.init(id, Place { rank: rank as u32, ranks }, None)?;
        comms.push((devices[rank], comm));
        Ok(())
    })?;
    Ok(comms)
}

fn in_group(
    backend: &Backend,
    devices: &[u32],
    mut call: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let mut on_device = |(rank, &device)| backend.runtime.select(device).and_then(|()| call(rank));
    if devices.len() == 1 {
        return on_device((0, &devices[0]));
    }
    backend.library.group_start()?;
    let called = devices.iter().enumerate().try_for_each(on_device);
    called.and(backend.library.group_end().map(drop))
}

/// Every rank's result, one after another.
fn reduce(
    backend: &Backend,
    comms: &[(u32, Comm)],
    sent: &[u8],
    datatype: Datatype,
    op: c_int,
) -> Result<Vec<u8>> {
    let devices: Vec<u32> = comms.iter().map(|(device, _)| *device).collect();
    let begin = |&device: &u32| {
        backend.runtime.select(device).and_then(|()| RoundTrip::begin(backend, sent))
    };
    let trips = devices.iter().map(begin).collect::<Result<Vec<_>>>()?;
    in_group(backend, &devices, |rank| {
        let (trip, count) = (&trips[rank], sent.len() / datatype.bytes() as usize);
        let (input, output) = (trip.from.span(), trip.to.span());
        let request =
            Request::new(Function::AllReduce, datatype, count, &comms[rank].1, &trip.stream);
        backend.library.enqueue(Request { input, output, op, ..request }).map(drop)
    })?;
    let end = |(trip, device): (RoundTrip, u32)| {
        backend.runtime.select(device).and_then(|()| trip.end(backend))
    };
    Ok(trips.into_iter().zip(devices).map(end).collect::<Result<Vec<_>>>()?.concat())
}

fn lacks_code_for_device(backend: &Backend, error: &CallError) -> bool {
    const PHRASES: [&str; 6] = [
        "no kernel image",
        "invalid device function",
        "invalid kernel file",
        "NoBinaryForGpu",
        "InvalidDeviceFunction",
        "InvalidKernelFile",
    ];
    match error.origin {
        Origin::Runtime => backend.runtime.status_after(error.code) == DeviceStatus::Incompatible,
        Origin::Library => PHRASES.iter().any(|phrase| error.message.contains(phrase)),
    }
}
