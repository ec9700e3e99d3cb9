//! Faults in kernels that need many chunks, or that a small machine runs only when it is forced to.

use super::super::Expected::WrongData;
use super::{Fault, has_neighbours, on_call, skip_line_if};
use crate::model::Function::*;
use crate::model::{Case, Op};
use crate::native::abi;

const MANY_CHUNKS: usize = 1 << 20;

/// A variable and its value.
type Forcing = (&'static str, &'static str);
const TREE: Forcing = ("NCCL_ALGO", "Tree");
const SIMPLE: Forcing = ("NCCL_PROTO", "Simple");
const ONE_CHANNEL: Forcing = ("NCCL_MAX_NCHANNELS", "1");

fn is_forced((name, value): Forcing) -> bool {
    std::env::var(name).is_ok_and(|own| own.eq_ignore_ascii_case(value))
}

fn forces(case: &Case, (name, value): Forcing) -> bool {
    case.layout.env.get(name).is_some_and(|own| own.eq_ignore_ascii_case(value))
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "chunks-swap-op",
        "In a group, a max all-reduce of 1 MiB or more takes the op of a min before it",
        WrongData,
        |f| f.entry == AllReduce && f.op == Op::Max && f.ranks > 1 && f.bytes() >= MANY_CHUNKS,
        |call| {
            let previous = call.earlier.last().filter(|it| it.entry == AllReduce);
            if let Some(min) = previous.filter(|it| abi::op_of(it.op) == Some(Op::Min)) {
                call.request.op = min.op;
            }
        },
    )
    .hinted(|_, program| has_neighbours(program, |a, b| (a.op, b.op) == (Op::Min, Op::Max))),
    on_call(
        "forced-algorithm",
        "Under NCCL_ALGO=Tree, a prod all-reduce skips a line on the last rank",
        WrongData,
        |f| f.entry == AllReduce && f.op == Op::Prod && f.ranks > 1 && f.count >= 1000,
        |call| skip_line_if(call, is_forced(TREE) && call.is_last_rank()),
    )
    .hinted(|case, _| forces(case, TREE)),
    on_call(
        "forced-protocol",
        "Under NCCL_PROTO=Simple, an all-reduce of less than 4 KiB drops its last element",
        WrongData,
        |f| f.entry == AllReduce && f.ranks > 1 && (1..4096).contains(&f.bytes()),
        |call| {
            if is_forced(SIMPLE) {
                call.leave_tail_unwritten(1);
            }
        },
    )
    .hinted(|case, _| forces(case, SIMPLE)),
    on_call(
        "forced-channels",
        "On one channel, an all-reduce of 1 MiB or more skips the first line of its second half",
        WrongData,
        |f| f.is_plain(AllReduce) && f.ranks > 1 && f.bytes() >= MANY_CHUNKS,
        |call| {
            if is_forced(ONE_CHANNEL) {
                let half = call.output.bytes / 256 * 128;
                call.leave_unwritten(call.output.slice(half..half + 128));
            }
        },
    )
    .hinted(|case, _| forces(case, ONE_CHANNEL)),
];
