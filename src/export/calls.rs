//! A step of calls: its group, its PreMulSum ops, and the wait for a non-blocking library.

use std::ops::Range;

use super::inputs::{encoded, host_scalar};
use super::lines::{Line, merged};
use super::requests::{Caller, is_composed, op_array, wait_for_signals};
use super::subject::{self, Subject};
use super::writer::{Reach, Writer};
use crate::model::{Call, Op, Route, set_of};

/// Whether a rank may need several library calls for it, which then belong in one group.
fn is_several(subject: &Subject, call: &Call) -> bool {
    match call.route {
        _ if call.must_fail() => false,
        Route::Pair(peer) => {
            subject.teams().sizes(call.comm).any(|size| call.root % size == peer % size)
        }
        Route::Ring => is_composed(call, subject.options.runtime) == Some(true),
        _ => false,
    }
}

pub fn issue(writer: &mut Writer, indices: Range<usize>, grouped: bool) {
    let subject = writer.subject;
    let calls = &subject.program.calls[indices.clone()];
    let is_lone_refusal = matches!((calls, grouped), ([call], false) if call.must_fail());
    let is_grouped = !is_lone_refusal
        && (grouped
            || writer.reach != Reach::Own
            || calls.iter().any(|it| is_several(subject, it)));
    let judge = if calls.iter().any(|call| call.is_lost) { "LOST" } else { "NCCL" };
    let with_op = |&index: &usize| subject.program.calls[index].op.is_premul();
    let with_op = Vec::from_iter(indices.clone().filter(with_op));
    for &index in &with_op {
        writer.declare("ncclRedOp_t", op_array(index));
    }
    if calls.iter().any(|call| call.op == Op::PreMulHost) {
        writer.declare("uint64_t", "host_scalar".to_owned());
    }

    writer.lines.extend(is_grouped.then(|| "NCCL(ncclGroupStart());".to_owned()));
    writer.each(statements(subject, indices.clone(), true));
    let refusals = set_of(calls.iter().flat_map(|call| &call.errors));
    if is_grouped && !refusals.is_empty() {
        writer.put(
            "/* The library may drop a group with a refused call. Then the others must run. */",
        );
        writer.nest("", |writer| {
            let tests = Vec::from_iter(refusals.iter().map(|code| format!("ended == {code}")));
            writer.put("ncclResult_t ended = ncclGroupEnd();");
            writer.nest(&format!("if ({})", tests.join(" || ")), |writer| {
                writer.put("NCCL(ncclGroupStart());");
                writer.each(statements(subject, indices, false));
                writer.put("ended = ncclGroupEnd();");
            });
            writer.put("NCCL(ended);");
        });
    } else if is_grouped {
        writer.put(format!("{judge}(ncclGroupEnd());"));
    }

    let comms = set_of(calls.iter().filter(|it| !it.must_fail()).map(|it| it.comm));
    let mut after = Vec::from_iter(comms.into_iter().flat_map(|comm| writer.settling(judge, comm)));
    for index in with_op {
        let call = &subject.program.calls[index];
        let destroy =
            format!("NCCL(ncclRedOpDestroy({}, {}));", op_array(index), subject.comm(call.comm));
        after.extend(writer.only_if(|it| subject.teams().place_in(call, it).is_some(), &destroy));
    }
    writer.each(after);
}

/// The first attempt makes the ops, and the calls that must be refused.
fn statements(subject: &Subject, indices: Range<usize>, is_first: bool) -> Vec<String> {
    let (ranks, mut lines) = (subject.layout.ranks, Vec::new());
    for index in indices.clone().filter(|&it| is_first || !subject.program.calls[it].must_fail()) {
        lines.extend(merged(ranks, |rank| {
            let caller = Caller::new(subject, index, rank).filter(|it| !it.is_waiting());
            let Some(caller) = caller else { return Vec::new() };
            let op =
                if is_first { create_op(subject, index, rank, caller.own) } else { Vec::new() };
            [op, caller.statements()].concat()
        }));
    }
    lines.extend(merged(ranks, |rank| {
        let callers =
            Vec::from_iter(indices.clone().filter_map(|it| Caller::new(subject, it, rank)));
        let waits = Vec::from_iter(callers.iter().filter(|it| it.is_waiting()));
        Vec::from_iter((!waits.is_empty()).then(|| wait_for_signals(&waits).checked("NCCL")))
    }));
    lines
}

fn create_op(subject: &Subject, index: usize, rank: u32, own: u32) -> Vec<Line> {
    let call = &subject.program.calls[index];
    let create = |scalar: Line, residence: &str| {
        let (datatype, comm) = (subject::datatype(call.datatype), subject.comm(call.comm));
        let rest = Line::plain(format!("{datatype}, {residence}, {comm}"));
        let op = Line::plain(format!("&{}", op_array(index)));
        Line::call("ncclRedOpCreatePreMulSum", [op, scalar, rest]).checked("NCCL")
    };
    match (call.op, call.scalar) {
        // A library that reads the scalar later than it may must not find it still there.
        (Op::PreMulHost, _) => vec![
            encoded(call.datatype, host_scalar(subject, index, rank, own))
                .between("host_scalar[r] = ", ";"),
            create(Line::plain("&host_scalar[r]"), "ncclScalarHostImmediate"),
            Line::plain("host_scalar[r] = 0;"),
        ],
        (Op::PreMulDevice, Some(view)) => {
            vec![create(subject.address(view, 0), "ncclScalarDevice")]
        }
        _ => Vec::new(),
    }
}
