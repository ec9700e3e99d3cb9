//! Finds out what state each device is in by really using it.

use std::ffi::c_int;
use std::time::Duration;

use super::channel::Channel;
use super::{Backend, presence};
use crate::model::{
    CallError, Datatype, Device, DeviceProperties, DeviceStatus, Fp8Encoding, Op, Origin, Phase,
    REFERENCE_FP8_VARIABLE, RuntimeKind, derive_key,
};
use crate::native::abi;
use crate::native::library::{Comm, Place, Scalar, Slot};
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
    let mut knows_fp8 = false;
    for index in first_device..devices {
        presence::enter_all(Phase::Probe);
        let device = examine(backend, index);
        channel.send(&Reply::Device(device.clone()));
        if device.status != DeviceStatus::Compatible {
            continue;
        }
        // Sent at once, as the library or a later device may end this worker.
        if !knows_fp8 {
            channel.send(&Reply::Encoding(usual_fp8(backend, &device)));
        }
        // The phase tells the supervisor that what goes wrong now is the library's doing.
        presence::enter_all(Phase::Init);
        // Where all devices are alike, the cases themselves show a library that cannot use them.
        if (thorough || !all_alike)
            && let Err(error) = run_library_kernel(backend)
            && lacks_code_for_device(backend, &error)
        {
            let (status, problem) = (DeviceStatus::Incompatible, Some(error.to_string()));
            channel.send(&Reply::Device(Device { status, problem, ..device }));
            continue;
        }
        if !knows_fp8 && releases_differ_on(&device) && squares_as_fnuz(backend) == Ok(true) {
            channel.send(&Reply::Encoding(Fp8Encoding::Fnuz));
        }
        knows_fp8 = true;
    }
    channel.send(&Reply::Finished);
}

/// Newer RCCL uses OCP on these, and older RCCL FNUZ, under the same datatype codes.
fn releases_differ_on(device: &Device) -> bool {
    let architecture = &device.properties.architecture;
    ["gfx950", "gfx12", "gfx117"].iter().any(|prefix| architecture.starts_with(prefix))
}

fn usual_fp8(backend: &Backend, device: &Device) -> Fp8Encoding {
    let reference_is_fnuz = || {
        std::env::var(REFERENCE_FP8_VARIABLE).is_ok_and(|name| name.eq_ignore_ascii_case("fnuz"))
    };
    match backend.runtime_kind {
        RuntimeKind::Host if reference_is_fnuz() => Fp8Encoding::Fnuz,
        RuntimeKind::Hip if !releases_differ_on(device) => Fp8Encoding::Fnuz,
        _ => Fp8Encoding::Ocp,
    }
}

/// The e4m3 bits 0x40 are 1 in FNUZ and 2 in OCP, so only FNUZ squares them to themselves.
fn squares_as_fnuz(backend: &Backend) -> Result<bool> {
    const BITS: u8 = 0x40;
    let (library, comm) = (&backend.library, lone_communicator(backend)?);
    let (scalar, sent) = (Scalar::OnHost([BITS; 8]), [BITS; TRIAL_BYTES]);
    let op = library.create_premul_sum(scalar, abi::datatype_code(Datatype::E4M3), comm)?;
    let received = reduce_alone(backend, comm, &sent, Datatype::E4M3, op)?;
    library.destroy_op(op, comm)?;
    library.destroy(comm).map(|()| received == sent)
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
    let (comm, average) = (lone_communicator(backend)?, abi::op_code(Op::Avg).unwrap_or_default());
    reduce_alone(backend, comm, &[0; TRIAL_BYTES], Datatype::F32, average)?;
    backend.library.destroy(comm)
}

fn lone_communicator(backend: &Backend) -> Result<Comm> {
    let (library, slot) = (&backend.library, Slot::default());
    library.init(&slot, library.unique_id()?, Place { rank: 0, ranks: 1 }, true)?;
    Ok(Comm(slot.get()))
}

fn reduce_alone(
    backend: &Backend,
    comm: Comm,
    sent: &[u8],
    datatype: Datatype,
    op: c_int,
) -> Result<Vec<u8>> {
    round_trip(backend, sent, |from, to, stream| {
        backend.library.enqueue(&Request {
            entry: Entry::AllReduce,
            input: from.span().address,
            output: to.span().address,
            count: sent.len() / datatype.bytes() as usize,
            datatype: abi::datatype_code(datatype),
            op,
            root: 0,
            sends: Pieces::default(),
            receives: Pieces::default(),
            comm,
            stream,
        })
    })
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
