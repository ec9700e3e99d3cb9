//! Faults between two ranks: sends and receives, and puts, signals and waits.

use super::super::Expected::{Broken, WrongData};
use super::super::intercept::Intercept;
use super::super::span::Span;
use super::{Fault, has_neighbours, on_call, skip_line_if};
use crate::model::Function::*;
use crate::model::{Action, Case, Peer, Program, Promise, Route};

/// The output of the group's first receive from the same peer, if it is of the same length.
fn twin_of(call: &Intercept) -> Option<Span> {
    let own = &call.request;
    let first = call.earlier.iter().find(|it| it.entry == Recv && it.root == own.root)?;
    ((first.count, first.datatype) == (own.count, own.datatype))
        .then_some(Span { address: first.output, ..call.output })
}

fn has_lone_receive(case: &Case, program: &Program) -> bool {
    case.layout.ranks > 2
        && program.has(|action| {
            let Action::Calls { calls, grouped: false } = action else { return false };
            program.calls[calls.clone()].iter().any(|call| matches!(call.route, Route::Recv(_)))
        })
}

/// Only a peer that is held up shows that a wait has ended too early.
fn waits_for_several(_: &Case, program: &Program) -> bool {
    program.has(|action| matches!(action, Action::Delay { .. }))
        && program.calls().any(|call| matches!(call.route, Route::Wait(_)) && call.count > 1)
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "same-peer-twice",
        "A later receive from one peer in a group gets the first one's data, if both are as long",
        WrongData,
        |f| f.entry == Recv && f.ranks > 1 && f.count > 16,
        |call| {
            if let Some(twin) = twin_of(call) {
                call.copy(twin, call.output);
            }
        },
    )
    .hinted(|_, program| has_neighbours(program, |_, _| true)),
    on_call(
        "message-to-self",
        "Beside messages to others, a rank's message to itself skips a line",
        WrongData,
        |f| f.is_plain(Recv) && f.ranks > 1,
        |call| {
            let own = call.rank as i32;
            let has_others = call.earlier.iter().any(|it| it.entry == Send && it.root != own);
            skip_line_if(call, call.request.root == own && has_others);
        },
    )
    .hinted(|_, program| program.calls().any(|call| call.route == Route::Recv(Peer::Ahead(0)))),
    on_call(
        "pairs-left-out",
        "A message between two ranks alone, outside a group, skips a line if there are more ranks",
        WrongData,
        |f| f.is_plain(Recv) && f.ranks > 2,
        |call| skip_line_if(call, !call.is_in_group),
    )
    .hinted(has_lone_receive),
    on_call(
        "put-tail",
        "A put drops the elements after its last 16 bytes",
        WrongData,
        |f| f.entry == PutSignal && f.bytes() > 16 && f.bytes() % 16 != 0,
        |call| call.request.count -= call.facts.bytes() % 16 / call.facts.width(),
    ),
    on_call(
        "put-among-windows",
        "On a communicator with several windows, a put sends only the first half",
        WrongData,
        |f| f.entry == PutSignal && f.count > 1,
        |call| call.request.count >>= u32::from(call.history.windows > 1),
    )
    .hinted(|_, program| program.own_windows),
    on_call(
        "put-waits",
        "A put outside a group blocks the host until its stream is idle",
        Broken(Promise::ReturnsAtOnce),
        |f| f.entry == PutSignal,
        |call| {
            if !call.is_in_group {
                call.wait_for_stream();
            }
        },
    )
    .hinted(|_, program| program.returns_at_once),
    on_call(
        "signal-counted-twice",
        "ncclSignal counts twice, so that later waits end before their puts",
        WrongData,
        |f| f.entry == Signal,
        |call| call.is_made_twice = true,
    )
    .hinted(waits_for_several),
    on_call(
        "wait-for-one",
        "A wait for several signals ends at the first",
        WrongData,
        |f| f.entry == WaitSignal,
        |call| call.request.waits.iter_mut().for_each(|(_, count)| *count = 1),
    )
    .hinted(waits_for_several),
];
