//! Faults that leave the data right: errors, leaks, hangs and crashes.

use std::os::fd::IntoRawFd;

use super::super::Expected::{Broken, Crash, Error, Hang, Leak};
use super::super::Resource::*;
use super::{Fault, Hook, changes, ends, on_call};
use crate::model::Function::*;
use crate::model::{
    BadArgument, Case, Collective, CommChange, CommEnd, Datatype, Function, LeakCheck, Op, Program,
    Promise,
};
use crate::native::abi;
use crate::native::runtime::{Runtime, Space};

fn hang() {
    loop {
        std::thread::park();
    }
}

fn leak_heap(bytes: usize) {
    std::hint::black_box(vec![1u8; bytes].leak());
}

// Where a resource has run out there is nothing left to leak, so these three ignore errors.
fn leak_descriptor() {
    let _ = std::fs::File::open("/dev/null").map(IntoRawFd::into_raw_fd);
}

fn leak_thread() {
    let _ = std::thread::Builder::new().stack_size(64 << 10).spawn(hang);
}

fn leak_device_memory(runtime: &dyn Runtime, bytes: usize) {
    let _ = runtime.allocate(Space::Device, bytes);
}

fn watches_calls(_: &Case, program: &Program) -> bool {
    program.leak_check == Some(LeakCheck::Calls)
}

fn watches_communicators(_: &Case, program: &Program) -> bool {
    program.leak_check == Some(LeakCheck::Communicators)
}

pub const FAULTS: &[Fault] = &[
    Fault::new(
        "root-wraps",
        "A reduce takes a root one past the last rank for rank 0",
        Broken(Promise::RefusesBadArguments),
        Hook::Arguments(|request, place| {
            if request.entry == Reduce && request.root == place.ranks as i32 {
                request.root = 0;
            }
        }),
    )
    .hinted(|_, program| program.calls().any(|call| call.bad_argument == Some(BadArgument::Root))),
    Fault::new(
        "unknown-type-accepted",
        "An all-gather takes an unknown datatype for bytes",
        Broken(Promise::RefusesBadArguments),
        Hook::Arguments(|request, _| {
            if request.entry == AllGather && abi::datatype_of(request.datatype).is_none() {
                request.datatype = abi::datatype_code(Datatype::U8);
            }
        }),
    )
    .hinted(|_, program| {
        program.calls().any(|call| call.bad_argument == Some(BadArgument::Datatype))
    }),
    on_call(
        "empty-call-refused",
        "A reduce-scatter of nothing is refused",
        Error,
        |f| f.entry == ReduceScatter && f.count == 0,
        |call| call.answer = Some(abi::INVALID_ARGUMENT),
    ),
    on_call(
        "call-leaks-heap",
        "Each reduce leaks 48 bytes",
        Leak(Heap),
        |f| f.entry == Reduce,
        |_| leak_heap(48),
    )
    .hinted(watches_calls),
    on_call(
        "call-leaks-device-memory",
        "At one rank, each avg all-reduce leaks 128 KiB of device memory",
        Leak(DeviceMemory),
        // With no peer to wait for, allocating cannot deadlock.
        |f| f.entry == AllReduce && f.op == Op::Avg && f.ranks == 1 && !f.captured && !f.child,
        |call| leak_device_memory(call.runtime, 128 << 10),
    )
    .hinted(watches_calls),
    on_call(
        "call-leaks-descriptors",
        "Every 16th ncclBcast leaks a descriptor",
        Leak(Descriptors),
        |f| f.entry == Bcast,
        |call| {
            if call.turn % 16 == 0 {
                leak_descriptor();
            }
        },
    )
    .hinted(watches_calls),
    on_call(
        "call-leaks-threads",
        "Every 32nd receive leaks a thread",
        Leak(Threads),
        |f| f.entry == Recv,
        |call| {
            if call.turn % 32 == 0 {
                leak_thread();
            }
        },
    )
    .hinted(watches_calls),
    Fault::new(
        "destroy-leaks-heap",
        "Each destroyed communicator leaks 16 KiB",
        Leak(Heap),
        Hook::Destroy(|| leak_heap(16 << 10)),
    )
    .hinted(watches_communicators),
    Fault::new(
        "init-leaks-device-memory",
        "Each communicator leaks 2 MiB of device memory",
        Leak(DeviceMemory),
        Hook::Init(|runtime| leak_device_memory(runtime, 2 << 20)),
    )
    .hinted(watches_communicators),
    Fault::new(
        "abort-leaks-descriptor",
        "Each aborted communicator leaks a descriptor",
        Leak(Descriptors),
        Hook::Abort(leak_descriptor),
    )
    .hinted(watches_communicators),
    Fault::new(
        "init-leaks-thread",
        "Each communicator leaks a thread",
        Leak(Threads),
        Hook::Init(|_| leak_thread()),
    )
    .hinted(watches_communicators),
    Fault::new(
        "revoke-leaks-thread",
        "Each revoked communicator leaks a thread",
        Leak(Threads),
        Hook::Revoke(leak_thread),
    )
    .hinted(|case, program| {
        watches_communicators(case, program) && changes(program, CommChange::Revoke)
    }),
    on_call(
        "call-hangs",
        "On the last rank, an i64 min all-reduce outside a graph never returns",
        Hang(Some(Function::AllReduce)),
        |f| {
            f.entry == AllReduce && f.computes(Datatype::I64, Op::Min) && f.ranks > 1 && !f.captured
        },
        |call| {
            if call.is_last_rank() {
                hang();
            }
        },
    ),
    on_call(
        "kernel-hangs",
        "An all-gather of one element never ends on its stream",
        Hang(None),
        |f| f.entry == AllGather && f.count == 1 && !f.captured,
        |call| call.stall_stream(),
    ),
    Fault::new(
        "destroy-hangs",
        "ncclCommDestroy never returns",
        Hang(Some(Function::Destroy)),
        Hook::Destroy(hang),
    )
    .hinted(|case, program| {
        watches_communicators(case, program) || ends(program, CommEnd::Destroy)
    }),
    Fault::new(
        "abort-hangs",
        "ncclCommAbort never returns",
        Hang(Some(Function::Abort)),
        Hook::Abort(hang),
    )
    .hinted(|case, program| watches_communicators(case, program) || ends(program, CommEnd::Abort)),
    on_call(
        "null-input-crashes",
        "A broadcast fails an assertion if a rank other than the root passes no input",
        Crash,
        |f| f.is_plain(Broadcast) && f.ranks > 1,
        |call| {
            if call.request.input == 0 {
                std::process::abort();
            }
        },
    )
    .hinted(|_, p| {
        p.calls().any(|call| call.null_unused && call.collective == Collective::Broadcast)
    }),
];
