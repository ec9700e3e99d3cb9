//! Ops, memory, registrations and windows.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Out, answer, datatype};
use crate::model::{Datatype, Op, lock};
use crate::native::abi::{self, RawComm, SCALAR_ON_DEVICE, SCALAR_ON_HOST, SUCCESS, Status};
use crate::native::host::Fenced;
use crate::reference::arithmetic::{Factor, Reduction};
use crate::reference::comm::{Comm, Resource, Window};
use crate::reference::engine::read_scalar;
use crate::reference::error::{Error, Result};
use crate::reference::group::{self, Request};
use crate::reference::rendezvous::{self, Topic};

const WINDOW_ALIGNMENT: usize = 4096;

static ALLOCATIONS: Mutex<BTreeMap<usize, Fenced>> = Mutex::new(BTreeMap::new());

/// Gives a number that no other communicator has, and that is no built-in op's code.
fn add(comm: &Comm, resource: Resource) -> usize {
    const FIRST: usize = 1 << 10;
    static ADDED: AtomicUsize = AtomicUsize::new(0);
    let number = FIRST + ADDED.fetch_add(1, Ordering::Relaxed) % (c_int::MAX as usize - FIRST);
    lock(&comm.resources).insert(number, resource);
    number
}

fn remove(comm: RawComm, number: usize, kind: &str, is: fn(&Resource) -> bool) -> Result<Status> {
    let comm = Comm::find(comm)?;
    let mut resources = lock(&comm.resources);
    if !resources.get(&number).is_some_and(is) {
        return Err(Error::argument(format!("the communicator has no {kind} {}", number as isize)));
    }
    resources.remove(&number);
    Ok(SUCCESS)
}

/// What the op `code` means for `datatype` on this communicator.
pub(super) fn reduction(comm: &Comm, datatype: Datatype, code: c_int) -> Result<Reduction> {
    if let Some(op) = abi::op_of(code) {
        return Ok(Reduction::new(datatype, comm.settings.fp8, op, comm.ranks));
    }
    match lock(&comm.resources).get(&(code as usize)) {
        Some(Resource::Op(made)) if made.datatype == datatype => Ok(*made),
        Some(Resource::Op(made)) => {
            Err(Error::argument(format!("op {code} is for {}, not {datatype}", made.datatype)))
        }
        _ => Err(Error::argument(format!("invalid op {code} for this communicator"))),
    }
}

pub unsafe fn create_premul_sum(
    op: *mut c_int,
    scalar: *mut c_void,
    datatype_code: c_int,
    residence: c_int,
    comm: RawComm,
) -> Result<Status> {
    let create = || {
        let comm = Comm::usable(comm)?;
        let sum = Reduction::new(datatype(datatype_code)?, comm.settings.fp8, Op::Sum, comm.ranks);
        let factor = match residence {
            _ if scalar.is_null() => return Err(Error::argument("the scalar is null")),
            // SAFETY: NCCL's contract.
            SCALAR_ON_HOST => Factor::Value(unsafe { read_scalar(scalar as usize, &sum) }),
            SCALAR_ON_DEVICE => Factor::At(scalar as usize),
            _ => return Err(Error::argument(format!("invalid scalar residence {residence}"))),
        };
        Ok(add(&comm, Resource::Op(Reduction { factor: Some(factor), ..sum })) as c_int)
    };
    // SAFETY: NCCL's contract.
    unsafe { answer(op, create) }
}

pub fn destroy_op(op: c_int, comm: RawComm) -> Result<Status> {
    remove(comm, op as usize, "PreMulSum op", |resource| matches!(resource, Resource::Op(_)))
}

pub unsafe fn mem_alloc(address: *mut *mut c_void, bytes: usize) -> Result<Status> {
    let allocate = || {
        let memory =
            Fenced::new(bytes).map_err(|e| Error::system(&format!("map {bytes} bytes"), e))?;
        let address = memory.address();
        lock(&ALLOCATIONS).insert(address, memory);
        Ok(address as *mut c_void)
    };
    // SAFETY: NCCL's contract.
    unsafe { answer(address, allocate) }
}

pub fn mem_free(address: *mut c_void) -> Result<Status> {
    if !address.is_null() && lock(&ALLOCATIONS).remove(&(address as usize)).is_none() {
        return Err(Error::argument(format!("{address:p} did not come from ncclMemAlloc")));
    }
    Ok(SUCCESS)
}

pub unsafe fn comm_register(
    comm: RawComm,
    buffer: *mut c_void,
    _bytes: usize,
    handle: *mut *mut c_void,
) -> Result<Status> {
    let register = || {
        let comm = Comm::usable(comm)?;
        if buffer.is_null() {
            return Err(Error::argument("the buffer is null"));
        }
        if std::env::var("NCCL_LOCAL_REGISTER").is_ok_and(|value| value.trim() == "0") {
            return Ok(std::ptr::null_mut());
        }
        Ok(add(&comm, Resource::Registration) as *mut c_void)
    };
    // SAFETY: NCCL's contract.
    unsafe { answer(handle, register) }
}

pub fn comm_deregister(comm: RawComm, handle: *mut c_void) -> Result<Status> {
    if handle.is_null() {
        return Comm::find(comm).map(|_| SUCCESS);
    }
    remove(comm, handle as usize, "registration", |found| matches!(found, Resource::Registration))
}

/// Collective, as in NCCL: the handle is written once every rank has made the call.
pub unsafe fn window_register(
    comm: RawComm,
    buffer: *mut c_void,
    bytes: usize,
    window: *mut *mut c_void,
    flags: c_int,
) -> Result<Status> {
    group::submit(|| {
        let comm = Comm::usable(comm)?;
        // SAFETY: NCCL's contract.
        let out = unsafe { Out::new(window) }?;
        out.set(std::ptr::null_mut());
        if buffer.is_null() || !(buffer as usize).is_multiple_of(WINDOW_ALIGNMENT) {
            let message = format!("{buffer:p} is null or not aligned to {WINDOW_ALIGNMENT} bytes");
            return Err(Error::argument(message));
        }
        let own = buffer as usize..(buffer as usize).saturating_add(bytes);
        let note = [own.start as u64, own.end as u64, 0, 0, 0];
        let job = move |comm: &Comm| {
            if comm.overlaps_a_window(&own) {
                return Err(Error::usage("the memory overlaps a window of this communicator"));
            }
            let notes = rendezvous::share(comm.connected()?, Topic::Window, note, &comm.aborted)?;
            let ranges = notes.iter().map(|note| note[0] as usize..note[1] as usize).collect();
            let window = Window { ranges, symmetric: flags & abi::WINDOW_SYMMETRIC != 0 };
            out.set(add(comm, Resource::Window(window)) as *mut c_void);
            Ok(())
        };
        Ok(Request::Setup(comm, Box::new(job)))
    })
}

pub fn window_deregister(comm: RawComm, window: *mut c_void) -> Result<Status> {
    if window.is_null() {
        return Comm::find(comm).map(|_| SUCCESS);
    }
    remove(comm, window as usize, "window", |resource| matches!(resource, Resource::Window(_)))
}
