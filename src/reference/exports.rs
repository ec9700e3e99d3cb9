//! The C entry points: as a function table, and as the symbols of `libcclcheck.so`.
//!
//! The table and the exports both lead to private functions. A call to an export would go through
//! the dynamic loader, and could land in a real NCCL or in a wrapper.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use super::api::{self, Arguments, Payload, Pieces, Side};
use super::error::{self, catch};
use crate::model::Collective::*;
use crate::native::abi::{Config, RawComm, RawStream, Status, Table, UniqueId, WaitDescriptor};

type Input = *const c_void;
type Output = *mut c_void;
type Sizes = *const usize;

macro_rules! export {
    ($symbol:literal, $name:ident($($arg:ident: $type:ty),*) -> $result:ty) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn exported($($arg: $type),*) -> $result {
                // SAFETY: NCCL's contract.
                unsafe { $name($($arg),*) }
            }
        };
    };
}

macro_rules! entry_points {
    ($($symbol:literal $(| $alias:literal)? => $name:ident $args:tt $body:block)+) => {
        $(
            unsafe extern "C" fn $name $args -> Status {
                #[allow(unused_unsafe, reason = "some calls take no pointer")]
                // SAFETY: NCCL's contract.
                let result = catch(|| unsafe { $body });
                result.unwrap_or_else(|error| {
                    error.report($symbol);
                    error.status
                })
            }
            export!($symbol, $name $args -> Status);
            $(export!($alias, $name $args -> Status);)?
        )+
    };
}

entry_points! {
    "ncclGetVersion" => get_version(version: *mut c_int) { api::get_version(version) }
    "ncclGetUniqueId" => get_unique_id(id: *mut UniqueId) { api::get_unique_id(id) }
    "ncclGroupStart" => group_start() { api::group_start() }
    "ncclGroupEnd" => group_end() { api::group_end() }

    "ncclCommInitRank" =>
    comm_init_rank(comm: *mut RawComm, ranks: c_int, id: UniqueId, rank: c_int) {
        api::comm_init_rank(comm, ranks, id, rank)
    }
    "ncclCommInitRankConfig" => comm_init_rank_config(
        comm: *mut RawComm, ranks: c_int, id: UniqueId, rank: c_int, config: *mut Config
    ) {
        api::comm_init_rank_config(comm, ranks, id, rank, config)
    }
    "ncclCommInitRankScalable" => comm_init_rank_scalable(
        comm: *mut RawComm, ranks: c_int, rank: c_int, id_count: c_int, ids: *mut UniqueId,
        config: *mut Config
    ) {
        api::comm_init_rank_scalable(comm, ranks, rank, id_count, ids, config)
    }
    "ncclCommInitAll" => comm_init_all(comms: *mut RawComm, ranks: c_int, devices: *const c_int) {
        api::comm_init_all(comms, ranks, devices)
    }
    "ncclCommSplit" =>
    comm_split(comm: RawComm, color: c_int, key: c_int, child: *mut RawComm, config: *mut Config) {
        api::comm_split(comm, color, key, child, config)
    }
    "ncclCommShrink" => comm_shrink(
        comm: RawComm, excluded: *mut c_int, count: c_int, child: *mut RawComm,
        config: *mut Config, flags: c_int
    ) {
        api::comm_shrink(comm, excluded, count, child, config, flags)
    }
    "ncclCommGetUniqueId" => comm_get_unique_id(comm: RawComm, id: *mut UniqueId) {
        api::comm_get_unique_id(comm, id)
    }
    "ncclCommGrow" => comm_grow(
        comm: RawComm, ranks: c_int, id: *const UniqueId, rank: c_int, grown: *mut RawComm,
        config: *mut Config
    ) {
        api::comm_grow(comm, ranks, id, rank, grown, config)
    }
    "ncclCommRevoke" => comm_revoke(comm: RawComm, flags: c_int) { api::comm_revoke(comm, flags) }
    "ncclCommSuspend" => comm_suspend(comm: RawComm, flags: c_int) {
        api::comm_suspend(comm, flags)
    }
    "ncclCommResume" => comm_resume(comm: RawComm) { api::comm_resume(comm) }
    "ncclCommMemStats" => comm_mem_stats(comm: RawComm, stat: c_int, value: *mut u64) {
        api::comm_mem_stats(comm, stat, value)
    }
    "ncclCommFinalize" => comm_finalize(comm: RawComm) { api::comm_finalize(comm) }
    "ncclCommDestroy" => comm_destroy(comm: RawComm) { api::comm_destroy(comm) }
    "ncclCommAbort" => comm_abort(comm: RawComm) { api::comm_abort(comm) }
    "ncclCommGetAsyncError" => comm_get_async_error(comm: RawComm, status: *mut Status) {
        api::comm_get_async_error(comm, status)
    }
    "ncclCommCount" => comm_count(comm: RawComm, ranks: *mut c_int) { api::comm_count(comm, ranks) }
    "ncclCommUserRank" => comm_user_rank(comm: RawComm, rank: *mut c_int) {
        api::comm_user_rank(comm, rank)
    }
    "ncclCommCuDevice" => comm_device(comm: RawComm, device: *mut c_int) {
        api::comm_device(comm, device)
    }

    "ncclAllReduce" => all_reduce(
        input: Input, output: Output, count: usize, datatype: c_int, op: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(AllReduce, arguments, Some(op), None)
    }
    "ncclAllReduceWithBias" => all_reduce_with_bias(
        input: Input, output: Output, count: usize, datatype: c_int, op: c_int,
        comm: RawComm, stream: RawStream, bias: Input
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::all_reduce_with_bias(arguments, op, bias)
    }
    "ncclReduce" => reduce(
        input: Input, output: Output, count: usize, datatype: c_int, op: c_int, root: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(Reduce, arguments, Some(op), Some(root))
    }
    "ncclReduceScatter" => reduce_scatter(
        input: Input, output: Output, count: usize, datatype: c_int, op: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(ReduceScatter, arguments, Some(op), None)
    }
    "ncclBroadcast" => broadcast(
        input: Input, output: Output, count: usize, datatype: c_int, root: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(Broadcast, arguments, None, Some(root))
    }
    "ncclBcast" => bcast(
        output: Output, count: usize, datatype: c_int, root: c_int, comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input: output, output, count, datatype, comm, stream };
        api::collective(Broadcast, arguments, None, Some(root))
    }
    "ncclAllGather" => all_gather(
        input: Input, output: Output, count: usize, datatype: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(AllGather, arguments, None, None)
    }
    "ncclGather" => gather(
        input: Input, output: Output, count: usize, datatype: c_int, root: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(Gather, arguments, None, Some(root))
    }
    "ncclScatter" => scatter(
        input: Input, output: Output, count: usize, datatype: c_int, root: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(Scatter, arguments, None, Some(root))
    }
    "ncclAlltoAll" | "ncclAllToAll" => all_to_all(
        input: Input, output: Output, count: usize, datatype: c_int,
        comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count, datatype, comm, stream };
        api::collective(AllToAll, arguments, None, None)
    }
    "ncclAlltoAllv" | "ncclAllToAllv" => all_to_all_v(
        input: Input, input_counts: Sizes, input_starts: Sizes,
        output: Output, output_counts: Sizes, output_starts: Sizes,
        datatype: c_int, comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output, count: 0, datatype, comm, stream };
        let sent = Pieces(input_counts, input_starts);
        api::all_to_all_v(arguments, sent, Pieces(output_counts, output_starts))
    }
    "ncclSend" => send(
        input: Input, count: usize, datatype: c_int, peer: c_int, comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input, output: null_mut(), count, datatype, comm, stream };
        api::point_to_point(Side::Send, arguments, peer)
    }
    "ncclRecv" => recv(
        output: Output, count: usize, datatype: c_int, peer: c_int, comm: RawComm, stream: RawStream
    ) {
        let arguments = Arguments { input: null(), output, count, datatype, comm, stream };
        api::point_to_point(Side::Receive, arguments, peer)
    }

    "ncclPutSignal" => put_signal(
        input: Input, count: usize, datatype: c_int, peer: c_int, window: Output, offset: usize,
        index: c_int, context: c_int, flags: c_uint, comm: RawComm, stream: RawStream
    ) {
        let payload = Payload { input, count, datatype, window, offset };
        api::put(Some(payload), peer, [index, context, flags as c_int], comm, stream)
    }
    "ncclSignal" => signal(
        peer: c_int, index: c_int, context: c_int, flags: c_uint, comm: RawComm, stream: RawStream
    ) {
        api::put(None, peer, [index, context, flags as c_int], comm, stream)
    }
    "ncclWaitSignal" => wait_signal(
        count: c_int, descriptors: *mut WaitDescriptor, comm: RawComm, stream: RawStream
    ) {
        api::wait_signal(count, descriptors, comm, stream)
    }

    "mscclLoadAlgo" => msccl_load(path: *const c_char, handle: *mut c_int, _rank: c_int) {
        api::load_algorithm(path, handle)
    }
    "mscclRunAlgo" => msccl_run(
        input: Input, _input_counts: Sizes, _input_starts: Sizes,
        output: Output, _output_counts: Sizes, _output_starts: Sizes,
        count: usize, datatype: c_int, _root: c_int, _peer: c_int, op: c_int, handle: c_int,
        comm: RawComm, stream: RawStream
    ) {
        api::run_algorithm(Arguments { input, output, count, datatype, comm, stream }, op, handle)
    }
    "mscclUnloadAlgo" => msccl_unload(handle: c_int) { api::unload_algorithm(handle) }

    "ncclRedOpCreatePreMulSum" => create_premul_sum(
        op: *mut c_int, scalar: Output, datatype: c_int, residence: c_int, comm: RawComm
    ) {
        api::create_premul_sum(op, scalar, datatype, residence, comm)
    }
    "ncclRedOpDestroy" => destroy_op(op: c_int, comm: RawComm) { api::destroy_op(op, comm) }
    "ncclMemAlloc" => mem_alloc(address: *mut Output, bytes: usize) {
        api::mem_alloc(address, bytes)
    }
    "ncclMemFree" => mem_free(address: Output) { api::mem_free(address) }
    "ncclCommRegister" =>
    comm_register(comm: RawComm, buffer: Output, bytes: usize, handle: *mut Output) {
        api::comm_register(comm, buffer, bytes, handle)
    }
    "ncclCommDeregister" => comm_deregister(comm: RawComm, handle: Output) {
        api::comm_deregister(comm, handle)
    }
    "ncclCommWindowRegister" => window_register(
        comm: RawComm, buffer: Output, bytes: usize, window: *mut Output, flags: c_int
    ) {
        api::window_register(comm, buffer, bytes, window, flags)
    }
    "ncclCommWindowDeregister" => window_deregister(comm: RawComm, window: Output) {
        api::window_deregister(comm, window)
    }
}

unsafe extern "C" fn get_error_string(status: Status) -> *const c_char {
    error::describe(status).as_ptr()
}
export!("ncclGetErrorString", get_error_string(status: Status) -> *const c_char);

unsafe extern "C" fn get_last_error(comm: RawComm) -> *const c_char {
    catch(|| Ok(api::last_error(comm))).unwrap_or(c"".as_ptr())
}
export!("ncclGetLastError", get_last_error(comm: RawComm) -> *const c_char);

/// Its presence tells the reference from the libraries whose names it shares.
#[unsafe(export_name = "cclcheckReference")]
extern "C" fn marker() -> c_int {
    1
}

pub fn table() -> Table {
    Table {
        get_version,
        get_unique_id,
        get_error_string,
        comm_init_rank,
        comm_destroy,
        comm_abort,
        comm_get_async_error,
        comm_count,
        comm_user_rank,
        group_start,
        group_end,
        all_reduce,
        reduce,
        broadcast,
        all_gather,
        reduce_scatter,
        get_last_error: Some(get_last_error),
        comm_init_all: Some(comm_init_all),
        comm_init_rank_config: Some(comm_init_rank_config),
        comm_finalize: Some(comm_finalize),
        comm_device: Some(comm_device),
        comm_split: Some(comm_split),
        all_reduce_with_bias: Some(all_reduce_with_bias),
        bcast: Some(bcast),
        send: Some(send),
        recv: Some(recv),
        gather: Some(gather),
        scatter: Some(scatter),
        all_to_all: Some(all_to_all),
        all_to_all_v: Some(all_to_all_v),
        create_premul_sum: Some(create_premul_sum),
        destroy_op: Some(destroy_op),
        msccl_load: Some(msccl_load),
        msccl_run: Some(msccl_run),
        msccl_unload: Some(msccl_unload),
        mem_alloc: Some(mem_alloc),
        mem_free: Some(mem_free),
        comm_register: Some(comm_register),
        comm_deregister: Some(comm_deregister),
        window_register: Some(window_register),
        window_deregister: Some(window_deregister),
        comm_init_rank_scalable: Some(comm_init_rank_scalable),
        comm_shrink: Some(comm_shrink),
        comm_revoke: Some(comm_revoke),
        comm_get_unique_id: Some(comm_get_unique_id),
        comm_grow: Some(comm_grow),
        comm_suspend: Some(comm_suspend),
        comm_resume: Some(comm_resume),
        comm_mem_stats: Some(comm_mem_stats),
        put_signal: Some(put_signal),
        signal: Some(signal),
        wait_signal: Some(wait_signal),
    }
}
