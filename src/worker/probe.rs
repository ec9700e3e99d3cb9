//! Finds out what state each device is in by really using it.

use std::time::Duration;

use super::channel::Channel;
use super::{Backend, presence};
use crate::model::{
    CallError, Datatype, Device, DeviceProperties, DeviceStatus, Fp8Encoding, Op, Origin, Phase,
    RuntimeKind, derive_key,
};
use crate::native::abi;
use crate::native::library::{Comm, Place, Slot};
use crate::native::memory::{Allocation, Staging};
use crate::native::request::{Entry, Pieces, Request};
use crate::native::runtime::{Result, Space, Stream};
use crate::wire::Reply;

const TRIAL_BYTES: usize = 4096;
/// The supervisor keeps the real deadline.
const FOR_EVER: Duration = Duration::MAX;

pub fn run(backend: &Backend, channel: &Channel, first_device: u32, thorough: bool) {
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
    let all_alike = (1..devices).all(|index| architecture(index) == architecture(0));
    for index in first_device..devices {
        presence::enter_all(Phase::Probe);
        let device = examine(backend, index);
        channel.send(&Reply::Device(device.clone()));
        // Where all devices are alike, the cases themselves show a library that cannot use them.
        if device.status == DeviceStatus::Compatible
            && (thorough || !all_alike)
            && let Err(error) = run_library_kernel(backend)
            && lacks_code_for_device(backend, &error)
        {
            let (status, problem) = (DeviceStatus::Incompatible, Some(error.to_string()));
            channel.send(&Reply::Device(Device { status, problem, ..device }));
        }
    }
    channel.send(&Reply::Encoding(fp8_encoding(backend)));
    channel.send(&Reply::Finished);
}

fn fp8_encoding(backend: &Backend) -> Fp8Encoding {
    let reference_is_fnuz = || {
        std::env::var("CCLCHECK_REFERENCE_FP8").is_ok_and(|name| name.eq_ignore_ascii_case("fnuz"))
    };
    match backend.runtime_kind {
        RuntimeKind::Host if reference_is_fnuz() => Fp8Encoding::Fnuz,
        RuntimeKind::Host | RuntimeKind::Cuda => Fp8Encoding::Ocp,
        RuntimeKind::Hip => Fp8Encoding::Fnuz,
    }
}

fn examine(backend: &Backend, index: u32) -> Device {
    let runtime = &backend.runtime;
    let mut device = Device {
        index,
        properties: DeviceProperties::default(),
        free_bytes: 0,
        status: DeviceStatus::Compatible,
        problem: None,
    };
    let sent: Vec<u8> =
        (0..TRIAL_BYTES as u64).map(|at| derive_key(index.into(), at) as u8).collect();
    let mut trial = || {
        device.properties = runtime.properties(index)?;
        runtime.select(index)?;
        device.free_bytes = runtime.free_bytes()?;
        round_trip(backend, &sent, |from, to, stream| {
            from.span().copy_to(to.span(), &**runtime, stream)
        })
    };
    (device.status, device.problem) = match trial() {
        Ok(received) if received == sent => (DeviceStatus::Compatible, None),
        Ok(_) => (DeviceStatus::NonFunctional, Some("data came back changed".to_owned())),
        Err(error) => (runtime.status_after(error.code), Some(error.to_string())),
    };
    device
}

/// Puts `sent` in one device buffer, runs `work`, and reads the other.
fn round_trip(
    backend: &Backend,
    sent: &[u8],
    work: impl FnOnce(&Allocation, &Allocation, Stream) -> Result<()>,
) -> Result<Vec<u8>> {
    let runtime = &*backend.runtime;
    let stream = runtime.create_stream()?;
    let from = Allocation::new(runtime, Space::Device, sent.len())?;
    let to = Allocation::new(runtime, Space::Device, sent.len())?;
    let mut staging = Staging::new(&backend.runtime, sent.len())?;
    staging.bytes().copy_from_slice(sent);
    staging.upload(from.span(), stream)?;
    staging.wait(FOR_EVER)?;
    staging.bytes().fill(0);
    work(&from, &to, stream)?;
    staging.download(to.span(), stream)?;
    staging.wait(FOR_EVER)?;
    let received = staging.bytes().to_vec();
    staging.free()?;
    from.free(runtime)?;
    to.free(runtime)?;
    runtime.destroy_stream(stream).map(|()| received)
}

/// An average on one rank is the smallest call that needs one of the library's own kernels.
fn run_library_kernel(backend: &Backend) -> Result<()> {
    let (library, slot) = (&backend.library, Slot::default());
    library.init(&slot, library.unique_id()?, Place { rank: 0, ranks: 1 }, true)?;
    let comm = Comm(slot.get());
    round_trip(backend, &[0; TRIAL_BYTES], |from, to, stream| {
        library.enqueue(&Request {
            entry: Entry::AllReduce,
            input: from.span().address,
            output: to.span().address,
            count: TRIAL_BYTES / 4,
            datatype: abi::datatype_code(Datatype::F32),
            op: abi::op_code(Op::Avg).unwrap_or_default(),
            root: 0,
            sends: Pieces::default(),
            receives: Pieces::default(),
            comm,
            stream,
        })
    })?;
    library.destroy(comm)
}

fn lacks_code_for_device(backend: &Backend, error: &CallError) -> bool {
    const PHRASES: [&str; 4] =
        ["no kernel image", "invalid device function", "invalid kernel file", "NoBinaryForGpu"];
    match error.origin {
        Origin::Runtime => backend.runtime.status_after(error.code) == DeviceStatus::Incompatible,
        Origin::Library => PHRASES.iter().any(|phrase| error.message.contains(phrase)),
    }
}
