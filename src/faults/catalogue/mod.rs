//! The faults. Each is narrow, as those that ship are: it needs a certain call to show.

mod arithmetic;
mod calling;
mod communicators;
mod kernels;
mod lifecycle;
mod messages;
mod placement;
mod state;

use super::intercept::head;
use super::{Expected, Facts, Fault, Hook, Intercept};
use crate::model::{Action, Call, CommChange, CommEnd, Datatype, Function, Op, Program};
use crate::native::abi;

pub fn all() -> impl Iterator<Item = &'static Fault> + Clone {
    [
        placement::FAULTS,
        arithmetic::FAULTS,
        state::FAULTS,
        calling::FAULTS,
        messages::FAULTS,
        kernels::FAULTS,
        communicators::FAULTS,
        lifecycle::FAULTS,
    ]
    .into_iter()
    .flatten()
}

/// A fault that acts on the calls for which `is_due` holds.
const fn on_call(
    name: &'static str,
    summary: &'static str,
    expected: Expected,
    is_due: fn(&Facts) -> bool,
    act: fn(&mut Intercept),
) -> Fault {
    Fault::new(name, summary, expected, Hook::Call(is_due, act))
}

/// The harm of a fault whose point is its condition.
fn skip_line_if(call: &mut Intercept, holds: bool) {
    if holds {
        call.leave_unwritten(head(call.output, 128));
    }
}

/// Whether a group has two calls of one collective in a row, of which `differ` holds.
fn has_neighbours(program: &Program, differ: fn(&Call, &Call) -> bool) -> bool {
    program.has(|action| {
        let Action::Calls { calls, grouped: true } = action else { return false };
        let mut pairs = program.calls[calls.clone()].windows(2);
        pairs.any(|pair| pair[0].collective == pair[1].collective && differ(&pair[0], &pair[1]))
    })
}

fn changes(program: &Program, how: CommChange) -> bool {
    program.has(|action| matches!(action, Action::ChangeComm { change, .. } if *change == how))
}

fn ends(program: &Program, how: CommEnd) -> bool {
    program.has(|action| matches!(action, Action::EndComm { end, .. } if *end == how))
}

/// Of an all-gather, on a communicator that this function made.
fn store_under_parent_rank(call: &mut Intercept, maker: Function) {
    if let Some(old) = call.history.making.parent_rank.filter(|_| call.history.is_made_by(maker)) {
        call.copy(call.input, call.piece(call.output, old % call.facts.ranks));
    }
}

fn use_op(call: &mut Intercept, op: Op) {
    call.request.op = abi::op_code(op).unwrap_or_default();
}

fn use_datatype(call: &mut Intercept, datatype: Datatype) {
    call.request.datatype = abi::datatype_code(datatype);
}
