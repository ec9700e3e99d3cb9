//! Data in the wrong place: tails, alignment, offsets, roots and stray writes.

use super::super::Expected::{Crash, Diagnosed, WrongData};
use super::super::intercept::{head, tail};
use super::{Fault, on_call};
use crate::faults::span::Span;
use crate::model::Diagnosis::*;
use crate::model::Function::*;
use crate::model::{Datatype, Op};

const MIB: usize = 1 << 20;

pub const FAULTS: &[Fault] = &[
    on_call(
        "one-rank-avg-tail",
        "At one rank, an f32 avg all-reduce drops up to 31 elements after a block of 4096",
        Diagnosed(TailNeverWritten),
        |f| {
            f.is_plain(AllReduce)
                && f.computes(Datatype::F32, Op::Avg)
                && f.ranks == 1
                && f.count > 4096
                && (1..32).contains(&(f.count % 4096))
        },
        |call| call.leave_tail_unwritten(call.facts.count % 4096),
    ),
    on_call(
        "vector-tail",
        "A bf16 max reduce-scatter above 64 KiB drops the elements after its last 16 bytes",
        Diagnosed(TailNeverWritten),
        |f| {
            f.is_plain(ReduceScatter)
                && f.computes(Datatype::Bf16, Op::Max)
                && f.bytes() > 64 << 10
                && f.count % 8 > 1
        },
        |call| call.leave_tail_unwritten(call.facts.count % 8),
    ),
    on_call(
        "full-last-block",
        "A broadcast of exactly 512 KiB drops its last 128 bytes",
        Diagnosed(TailNeverWritten),
        |f| f.is_plain(Broadcast) && f.bytes() == 512 << 10,
        |call| call.leave_unwritten(tail(call.output, 128)),
    ),
    on_call(
        "ring-remainder",
        "An all-reduce of 1 MiB or more at five ranks drops the count's remainder by five",
        Diagnosed(TailNeverWritten),
        |f| f.is_plain(AllReduce) && f.ranks == 5 && f.bytes() >= MIB && f.count % 5 != 0,
        |call| call.leave_tail_unwritten(call.facts.count % 5),
    ),
    on_call(
        "size-window",
        "An all-gather of between 40 and 56 KiB a rank leaves a line of zeros",
        Diagnosed(Zeroed),
        |f| f.is_plain(AllGather) && (40 << 10..56 << 10).contains(&f.bytes()),
        |call| call.zero(head(tail(call.output, 8192), 128)),
    ),
    on_call(
        "eight-rank-chunk",
        "At eight ranks, an all-to-all of 256 KiB a pair or more skips a line from rank 7",
        Diagnosed(NeverWritten),
        |f| f.is_plain(AllToAll) && f.ranks == 8 && f.bytes() >= 256 << 10,
        |call| call.leave_unwritten(head(call.piece(call.output, 7), 128)),
    ),
    on_call(
        "second-chunk",
        "A receive of more than 4 MiB skips the first line after them",
        Diagnosed(NeverWritten),
        |f| f.is_plain(Recv) && f.bytes() > 4 * MIB + 128,
        |call| call.leave_unwritten(call.output.slice(4 * MIB..4 * MIB + 64)),
    ),
    on_call(
        "unaligned-head",
        "An all-gather with an aligned input skips the output up to a 16-byte boundary",
        Diagnosed(NeverWritten),
        |f| f.is_plain(AllGather) && f.input_skew == 0 && f.output_skew % 16 != 0,
        |call| call.leave_unwritten(head(call.output, 16 - call.facts.output_skew % 16)),
    ),
    on_call(
        "line-alignment",
        "A reduce whose input is aligned to 64 bytes but not to 128 starts a line late",
        Diagnosed(NeverWritten),
        |f| f.is_plain(Reduce) && f.input_skew % 128 == 64,
        |call| call.leave_unwritten(head(call.output, 64)),
    ),
    on_call(
        "shifted-piece",
        "A scatter of 8-byte elements reads the last rank's piece one element late",
        Diagnosed(Shifted(1)),
        |f| f.is_plain(Scatter) && f.width() == 8 && f.ranks > 1,
        |call| {
            if call.is_last_rank() {
                call.copy(tail(call.output, call.output.bytes - 8), call.output);
            }
        },
    ),
    on_call(
        "wrong-slot",
        "A gather to a root other than 0 puts rank 1's data in rank 0's place too",
        WrongData,
        |f| f.is_plain(Gather) && f.root > 0,
        |call| call.copy(call.piece(call.output, 1), call.output),
    ),
    on_call(
        "wrong-root",
        "ncclBcast takes root 2 for root 0",
        WrongData,
        |f| f.entry == Bcast && f.root == 2 && f.count > 0,
        |call| call.request.root = 0,
    ),
    on_call(
        "in-place-middle-root",
        "An in-place f64 reduce of 64 KiB or more to root 1 of three skips its last element",
        WrongData,
        |f| {
            (f.entry, f.datatype, f.root, f.ranks) == (Reduce, Datatype::F64, 1, 3)
                && f.in_place
                && f.bytes() >= 64 << 10
        },
        |call| call.leave_tail_unwritten(1),
    ),
    on_call(
        "ragged-last-piece",
        "An all-to-all-v that has an empty pair drops the end of the last rank's piece",
        Diagnosed(TailNeverWritten),
        |f| f.is_plain(AllToAllV) && f.ranks > 2,
        |call| {
            if call.request.receives.counts.contains(&0) {
                call.leave_tail_unwritten(4);
            }
        },
    ),
    on_call(
        "empty-message",
        "A receive of nothing writes one element",
        Diagnosed(GuardOverwritten),
        |f| f.entry == Recv && f.count == 0,
        |call| {
            if call.output.address != 0 {
                call.zero(Span { bytes: call.facts.width(), ..call.output });
            }
        },
    ),
    on_call(
        "overrun",
        "An all-to-all of bytes rounds its last store up to 16 bytes",
        Diagnosed(GuardOverwritten),
        |f| f.is_plain(AllToAll) && f.width() == 1 && f.count % 2 == 1,
        |call| {
            let end = call.output.address + call.output.bytes;
            call.zero(Span { address: end, bytes: end.next_multiple_of(16) - end });
        },
    ),
    on_call(
        "read-ahead",
        "A reduce of more than 4 KiB reads 512 bytes past its input, and does not use them",
        Crash,
        |f| f.is_plain(Reduce) && f.bytes() > 4096,
        |call| {
            let last = tail(call.input, 16);
            call.read_in_vain(Span { bytes: last.bytes + 512, ..last });
        },
    )
    .hinted(|_, program| program.has_buffer_at_end()),
    on_call(
        "underrun",
        "A reduce-scatter rounds its first store down to 16 bytes",
        Diagnosed(GuardOverwritten),
        |f| f.is_plain(ReduceScatter) && f.output_skew % 16 != 0,
        |call| {
            let bytes = call.facts.output_skew % 16;
            call.zero(Span { address: call.output.address - bytes, bytes });
        },
    ),
    on_call(
        "input-as-scratch",
        "A prod reduce-scatter leaves partial results in its input",
        Diagnosed(InputChanged),
        |f| f.is_plain(ReduceScatter) && f.op == Op::Prod && f.ranks > 1,
        |call| call.copy(head(call.output, 256), call.input),
    ),
    on_call(
        "non-root-written",
        "A min reduce writes to the output of ranks other than the root",
        Diagnosed(UnusedBufferWritten),
        |f| f.is_plain(Reduce) && f.op == Op::Min && f.ranks > 1,
        |call| {
            if call.output.bytes == 0 && call.output.address != 0 {
                call.copy(call.input, Span { bytes: 64, ..call.output });
            }
        },
    ),
];
