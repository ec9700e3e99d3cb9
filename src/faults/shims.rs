//! The C entry points that stand in for a library's own.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, OnceLock};

use self::communicators::*;
use super::layer::Layer;
use super::span::Span;
use super::watch::Watch;
use super::{Fault, Hook};
use crate::model::Function;
use crate::native::abi::{self, RawComm, RawStream, Status, Table, WaitDescriptor};
use crate::native::request::{Pieces, RawRequest};
use crate::native::runtime::Runtime;

static LAYER: OnceLock<Layer> = OnceLock::new();

/// The library with the fault in it, and the runtime to use with it. It has the same entry points
/// as before. C functions carry no state, so a process can do this once.
pub fn wrap(
    real: Table,
    runtime: Arc<dyn Runtime>,
    fault: &'static Fault,
) -> (Table, Arc<dyn Runtime>) {
    assert!(LAYER.set(Layer::new(real, runtime, fault)).is_ok(), "a fault is already planted");
    macro_rules! table {
        ($($required:ident)*; $($optional:ident)*) => {
            Table { $($required,)* $($optional: real.$optional.and(Some($optional)),)* ..real }
        };
    }
    let table = table!(
        comm_init_rank comm_destroy comm_abort group_start group_end
        all_reduce reduce broadcast all_gather reduce_scatter;
        comm_init_all comm_init_rank_config comm_split comm_register comm_deregister
        bcast send recv gather scatter all_to_all all_to_all_v
        comm_init_rank_scalable comm_shrink comm_grow comm_revoke comm_resume
        window_register window_deregister put_signal signal wait_signal create_premul_sum
    );
    (table, Arc::new(Watch(layer())))
}

fn layer() -> &'static Layer {
    LAYER.get().expect("only `wrap` gives out the shims")
}

/// Calls the library's own function.
macro_rules! forward {
    ($entry:ident($($argument:expr),*)) => {
        // SAFETY: the arguments are the caller's, who keeps to the C API.
        unsafe { (layer().real.$entry)($($argument),*) }
    };
    ($entry:ident?($($argument:expr),*)) => {
        // SAFETY: as above.
        layer().real.$entry.map_or(abi::INTERNAL_ERROR, |real| unsafe { real($($argument),*) })
    };
}

mod communicators;

fn blank(entry: Function, datatype: c_int, comm: RawComm, stream: RawStream) -> RawRequest {
    RawRequest::blank(entry, 0, datatype, comm as usize, stream as usize)
}

/// Each parameter is named after the field of [`RawRequest`] that it fills.
macro_rules! communication {
    ($($name:ident = $entry:ident($($buffer:ident: $pointer:ty),+ $(; $($number:ident),+)?);)+) => {$(
        unsafe extern "C" fn $name(
            $($buffer: $pointer,)+
            count: usize,
            datatype: c_int,
            $($($number: c_int,)+)?
            comm: RawComm,
            stream: RawStream,
        ) -> Status {
            let blank = blank(Function::$entry, datatype, comm, stream);
            layer().communicate(RawRequest { $($buffer: $buffer as usize,)+ count, $($($number,)+)? ..blank })
        }
    )+};
}

type Input = *const c_void;
type Output = *mut c_void;

communication! {
    all_reduce = AllReduce(input: Input, output: Output; op);
    reduce = Reduce(input: Input, output: Output; op, root);
    broadcast = Broadcast(input: Input, output: Output; root);
    bcast = Bcast(output: Output; root);
    all_gather = AllGather(input: Input, output: Output);
    reduce_scatter = ReduceScatter(input: Input, output: Output; op);
    gather = Gather(input: Input, output: Output; root);
    scatter = Scatter(input: Input, output: Output; root);
    all_to_all = AllToAll(input: Input, output: Output);
    send = Send(input: Input; root);
    recv = Recv(output: Output; root);
}

unsafe extern "C" fn all_to_all_v(
    input: Input,
    sent: *const usize,
    sent_at: *const usize,
    output: Output,
    received: *const usize,
    received_at: *const usize,
    datatype: c_int,
    comm: RawComm,
    stream: RawStream,
) -> Status {
    let Some(place) = layer().place(comm as usize) else {
        return forward!(all_to_all_v?(
            input,
            sent,
            sent_at,
            output,
            received,
            received_at,
            datatype,
            comm,
            stream
        ));
    };
    // SAFETY: the API demands an entry for each rank in each array.
    let read = |array| unsafe { std::slice::from_raw_parts(array, place.ranks as usize) }.to_vec();
    let receives = Pieces { counts: read(received), offsets: read(received_at) };
    layer().communicate(RawRequest {
        input: input as usize,
        output: output as usize,
        count: receives.counts.iter().copied().max().unwrap_or(0),
        sends: Pieces { counts: read(sent), offsets: read(sent_at) },
        receives,
        ..blank(Function::AllToAllV, datatype, comm, stream)
    })
}

unsafe extern "C" fn group_start() -> Status {
    layer().open_group();
    forward!(group_start())
}

unsafe extern "C" fn group_end() -> Status {
    layer().close_group(forward!(group_end()))
}

unsafe extern "C" fn put_signal(
    input: Input,
    count: usize,
    datatype: c_int,
    root: c_int,
    window: *mut c_void,
    offset: usize,
    _signal: c_int,
    _context: c_int,
    _flags: c_uint,
    comm: RawComm,
    stream: RawStream,
) -> Status {
    let (input, window) = (input as usize, (window as usize, offset));
    let blank = blank(Function::PutSignal, datatype, comm, stream);
    layer().communicate(RawRequest { input, count, root, window, ..blank })
}

unsafe extern "C" fn signal(
    root: c_int,
    _signal: c_int,
    _context: c_int,
    _flags: c_uint,
    comm: RawComm,
    stream: RawStream,
) -> Status {
    layer().communicate(RawRequest { root, ..blank(Function::Signal, 0, comm, stream) })
}

unsafe extern "C" fn wait_signal(
    count: c_int,
    first: *mut WaitDescriptor,
    comm: RawComm,
    stream: RawStream,
) -> Status {
    // SAFETY: the API demands so many descriptors.
    let descriptors = unsafe { std::slice::from_raw_parts(first, count as usize) };
    let waits = descriptors.iter().map(|it| (it.peer, it.count)).collect();
    layer().communicate(RawRequest { waits, ..blank(Function::WaitSignal, 0, comm, stream) })
}

unsafe extern "C" fn create_premul_sum(
    op: *mut c_int,
    scalar: *mut c_void,
    datatype: c_int,
    residence: c_int,
    comm: RawComm,
) -> Status {
    if let (Hook::ScalarReadEarly, abi::SCALAR_ON_DEVICE) = (layer().fault.hook, residence)
        && let Some(bytes) = abi::datatype_of(datatype).map(|it| it.bytes() as usize)
        && let Some(copy) = layer().read_now(Span { address: scalar as usize, bytes })
    {
        return forward!(create_premul_sum?(op, copy as _, datatype, abi::SCALAR_ON_HOST, comm));
    }
    forward!(create_premul_sum?(op, scalar, datatype, residence, comm))
}

unsafe extern "C" fn comm_register(
    comm: RawComm,
    buffer: Output,
    bytes: usize,
    handle: *mut *mut c_void,
) -> Status {
    let status = forward!(comm_register?(comm, buffer, bytes, handle));
    if status == abi::SUCCESS {
        // SAFETY: the library has just written the handle.
        let (handle, start) = (unsafe { *handle } as usize, buffer as usize);
        layer().note_registration(comm as usize, handle, Some(start..start + bytes));
    }
    status
}

unsafe extern "C" fn comm_deregister(comm: RawComm, handle: *mut c_void) -> Status {
    layer().note_registration(comm as usize, handle as usize, None);
    forward!(comm_deregister?(comm, handle))
}

unsafe extern "C" fn window_register(
    comm: RawComm,
    buffer: Output,
    bytes: usize,
    window: *mut *mut c_void,
    flags: c_int,
) -> Status {
    layer().note(comm as usize, |history| history.windows += 1);
    forward!(window_register?(comm, buffer, bytes, window, flags))
}

unsafe extern "C" fn window_deregister(comm: RawComm, window: *mut c_void) -> Status {
    layer().note(comm as usize, |history| history.windows = history.windows.saturating_sub(1));
    forward!(window_deregister?(comm, window))
}
