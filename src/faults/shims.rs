//! The C entry points that stand in for a library's own.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};

use super::layer::Layer;
use super::{Fault, Hook};
use crate::model::Function;
use crate::native::abi::{self, Config, RawComm, RawStream, Status, Table, UniqueId};
use crate::native::request::{Pieces, RawRequest};
use crate::native::runtime::Runtime;

static LAYER: OnceLock<Layer> = OnceLock::new();

/// The library with the fault in it. It has the same entry points as before. C functions carry no
/// state, so a process can do this once.
pub fn wrap(real: Table, runtime: Arc<dyn Runtime>, fault: &'static Fault) -> Table {
    assert!(LAYER.set(Layer::new(real, runtime, fault)).is_ok(), "a fault is already planted");
    macro_rules! table {
        ($($required:ident)*; $($optional:ident)*) => {
            Table { $($required,)* $($optional: real.$optional.and(Some($optional)),)* ..real }
        };
    }
    table!(
        comm_init_rank comm_destroy comm_abort group_start group_end
        all_reduce reduce broadcast all_gather reduce_scatter;
        comm_init_all comm_init_rank_config comm_split comm_register comm_deregister
        bcast send recv gather scatter all_to_all all_to_all_v
    )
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

unsafe extern "C" fn comm_init_rank(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
) -> Status {
    layer().before_init();
    forward!(comm_init_rank(comm, ranks, id, rank))
}

unsafe extern "C" fn comm_init_all(comms: *mut RawComm, ranks: c_int, on: *const c_int) -> Status {
    layer().before_init();
    forward!(comm_init_all?(comms, ranks, on))
}

unsafe extern "C" fn comm_init_rank_config(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: *mut Config,
) -> Status {
    // SAFETY: the API demands a config or null.
    match unsafe { config.as_ref() } {
        Some(Config { blocking: 0, .. }) => layer().stand_aside(),
        _ => layer().before_init(),
    }
    forward!(comm_init_rank_config?(comm, ranks, id, rank, config))
}

unsafe extern "C" fn comm_split(
    parent: RawComm,
    color: c_int,
    key: c_int,
    child: *mut RawComm,
    config: *mut Config,
) -> Status {
    let key = if let Hook::SplitKey(change) = layer().fault.hook { change(key) } else { key };
    // SAFETY: the library itself writes there when the group ends.
    unsafe { layer().note_split(parent as usize, child) };
    layer().settle(forward!(comm_split?(parent, color, key, child, config)))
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

unsafe extern "C" fn comm_destroy(comm: RawComm) -> Status {
    if let Hook::Destroy(act) = layer().fault.hook
        && layer().place(comm as usize).is_some()
    {
        act();
    }
    layer().forget(comm as usize);
    forward!(comm_destroy(comm))
}

unsafe extern "C" fn comm_abort(comm: RawComm) -> Status {
    if let Hook::Abort(act) = layer().fault.hook
        && layer().place(comm as usize).is_some()
    {
        act();
    }
    layer().forget(comm as usize);
    forward!(comm_abort(comm))
}
