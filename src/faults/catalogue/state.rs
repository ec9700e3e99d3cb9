//! Faults that need more than one call: groups, graphs, streams, threads, splits and timing.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use super::super::Expected::{Broken, Diagnosed, WrongData};
use super::super::intercept::{Intercept, head, tail};
use super::super::scratch::{SLOT_BYTES, Slot, Step};
use super::{Fault, Hook, has_neighbours, on_call, store_under_parent_rank};
use crate::model::Diagnosis::*;
use crate::model::Function::*;
use crate::model::{Action, Case, Colors, Making, Mode, Op, Program, Promise, StreamId, lock};
use crate::native::abi;

/// How far behind the others a rank must be to count as late.
const LATE: Duration = Duration::from_millis(3);

fn is_ordered(program: &Program) -> bool {
    program.has(|action| matches!(action, Action::Delay { .. }))
}

fn reverses_ranks(case: &Case, program: &Program) -> bool {
    let has_negative_key = |colors: &Colors| colors.iter().flatten().any(|&(_, key)| key < 0);
    let mut makings = program.makings();
    case.layout.ranks > 1
        && makings
            .any(|(_, it)| matches!(it, Making::Split { colors, .. } if has_negative_key(colors)))
}

fn has_threads(case: &Case) -> bool {
    case.layout.mode == Mode::Threads && case.layout.ranks > 1
}

fn follows_another_thread() -> bool {
    static LAST: Mutex<Option<ThreadId>> = Mutex::new(None);
    let own = std::thread::current().id();
    lock(&LAST).replace(own).is_some_and(|last| last != own)
}

/// Whether another rank of this process made the same call well before.
fn is_late(call: &Intercept) -> bool {
    static ARRIVALS: Mutex<BTreeMap<u64, Instant>> = Mutex::new(BTreeMap::new());
    let mut arrivals = lock(&ARRIVALS);
    arrivals.retain(|&turn, _| turn + 8 > call.turn);
    arrivals.entry(call.turn).or_insert_with(Instant::now).elapsed() > LATE
}

/// No rank ends an all-gather before all have begun it, so ranks of one process always collide.
fn use_scratch_of_process(call: &mut Intercept) {
    static SHARED: OnceLock<Slot> = OnceLock::new();
    if std::env::var_os("MSCCL_ALGO_DIR").is_some() {
        let slot = *SHARED.get_or_init(|| call.scratch.slot());
        let own = call.piece(call.output, call.rank);
        call.before.push(Step::Save(head(call.input, SLOT_BYTES), slot));
        call.after.push(Step::Load(slot, head(own, SLOT_BYTES)));
    }
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "group-first-type",
        "A group's all-reduces of one element size all run in the first one's type",
        WrongData,
        |f| f.entry == AllReduce && f.ranks > 1 && f.op != Op::PreMulHost,
        |call| {
            let width = |code| abi::datatype_of(code).map(|datatype| datatype.bytes());
            let mut fused = call.earlier.iter().filter(|other| other.entry == AllReduce);
            if let Some(first) = fused.find(|it| width(it.datatype) == width(call.request.datatype))
            {
                call.request.datatype = first.datatype;
            }
        },
    )
    .hinted(|_, program| has_neighbours(program, |a, b| a.datatype != b.datatype)),
    on_call(
        "group-first-op",
        "A reduce-scatter that follows another in a group takes its op",
        Diagnosed(OpOfCall(0)),
        |f| f.is_plain(ReduceScatter) && f.ranks > 1,
        |call| {
            let previous = call.earlier.last().filter(|other| other.entry == ReduceScatter);
            if let Some(previous) = previous.filter(|other| abi::op_of(other.op).is_some()) {
                call.request.op = previous.op;
            }
        },
    )
    .hinted(|_, program| has_neighbours(program, |a, b| a.op != b.op)),
    on_call(
        "group-overflow",
        "The 65th call of a group is lost if it is an all-gather",
        Diagnosed(NeverWritten),
        |f| f.entry == AllGather && f.count > 0,
        |call| {
            if call.earlier.len() == 64 {
                call.answer = Some(abi::SUCCESS);
            }
        },
    )
    .hinted(|_, program| program.calls().count() > 64),
    on_call(
        "group-first-stream",
        "An all-gather runs on the stream of its group's first call",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| call.request.stream = call.earlier.first().unwrap_or(&call.request).stream,
    )
    .hinted(|_, p| is_ordered(p) && p.has_group() && p.calls().any(|call| call.stream != StreamId::MAIN)),
    on_call(
        "input-read-early",
        "A broadcast reads its first line when it is called, not when its stream gets there",
        WrongData,
        |f| f.is_plain(Broadcast),
        |call| call.read_now(head(call.input, 128)),
    )
    .hinted(|_, program| is_ordered(program)),
    on_call(
        "graph-lags",
        "Each replay of a captured all-to-all delivers a line of the replay before",
        WrongData,
        |f| f.entry == AllToAll && f.captured && f.bytes() >= 128,
        |call| call.lag(head(call.output, 128)),
    ),
    on_call(
        "graph-tail",
        "A captured in-place reduce-scatter of 128 KiB or more drops its last line",
        WrongData,
        |f| {
            f.entry == ReduceScatter
                && f.captured
                && f.in_place
                && f.ranks > 1
                && f.bytes() >= 128 << 10
        },
        |call| call.leave_unwritten(tail(call.output, 128)),
    ),
    on_call(
        "stale-line",
        "A receive of 1021 elements delivers a line of the one before",
        Diagnosed(LeftFromPreviousCall),
        |f| f.is_plain(Recv) && f.count == 1021 && f.width() == 4,
        |call| call.lag(head(call.output, 256)),
    )
    .hinted(|_, program| program.repeats > 1 && program.calls().count() == 1),
    on_call(
        "registered-reuse",
        "From its second use on, an all-gather into a registered buffer skips a line",
        Diagnosed(NeverWritten),
        |f| f.is_plain(AllGather) && f.registered,
        |call| {
            if call.turn > 1 {
                call.leave_unwritten(head(call.output, 128));
            }
        },
    ),
    on_call(
        "split-parent-rank",
        "An all-gather on a split communicator also stores a rank's data under its parent number",
        WrongData,
        |f| f.is_plain(AllGather) && f.child && f.ranks > 1,
        |call| {
            store_under_parent_rank(call, Split);
        },
    ),
    Fault::new(
        "split-ignores-key",
        "A split keeps the parent's order of ranks",
        Broken(Promise::KnowsItsRanks),
        Hook::SplitKey(|_| 0),
    )
    .hinted(reverses_ranks),
    Fault::new(
        "split-unsigned-key",
        "A split sorts negative keys last",
        Broken(Promise::KnowsItsRanks),
        Hook::SplitKey(|key| key & i32::MAX),
    )
    .hinted(reverses_ranks),
    on_call(
        "process-wide-flag",
        "A reduce-scatter takes another thread's done flag for its own and ends early",
        Diagnosed(TailNeverWritten),
        |f| f.is_plain(ReduceScatter),
        |call| {
            if follows_another_thread() {
                call.leave_tail_unwritten(16);
            }
        },
    )
    .hinted(|case, _| has_threads(case)),
    on_call(
        "rare-race",
        "One all-to-all in 250 loses a line on the last rank",
        Diagnosed(NeverWritten),
        |f| f.is_plain(AllToAll) && f.ranks > 1,
        |call| {
            if call.is_last_rank() && call.turn % 250 == 0 {
                call.leave_unwritten(head(call.output, 64));
            }
        },
    )
    .hinted(|_, program| program.repeats >= 250),
    on_call(
        "counter-wraps",
        "A communicator's 4096th all-reduce leaves a line of zeros",
        Diagnosed(Zeroed),
        |f| f.entry == AllReduce && f.ranks > 1 && f.bytes() >= 64,
        |call| {
            if call.turn == 4096 {
                call.zero(head(call.output, 64));
            }
        },
    )
    .hinted(|_, program| program.repeats as usize * program.calls().count() >= 4096),
    on_call(
        "late-rank",
        "A rank that comes late to a broadcast misses the first line",
        Diagnosed(NeverWritten),
        |f| f.is_plain(Broadcast),
        |call| {
            if is_late(call) {
                call.leave_unwritten(head(call.output, 128));
            }
        },
    )
    .hinted(|case, program| has_threads(case) && program.has(|it| matches!(it, Action::Sleep { .. }))),
    on_call(
        "msccl-shared-state",
        "MSCCL has one scratch buffer for the process, and an all-gather's own piece goes through it",
        WrongData,
        |f| f.entry == AllGather && f.ranks > 1 && !f.child && f.bytes() >= 256,
        use_scratch_of_process,
    )
    .hinted(|case, _| case.layout.msccl.is_some() && has_threads(case)),
];
