//! Faults that need one way of calling: from a thread or a device, on a stream, or in some order.

use super::super::Expected::{Error, WrongData, WrongDataOrError};
use super::super::intercept::{Intercept, head};
use super::super::scratch::Step;
use super::{Fault, Hook, on_call, skip_line_if};
use crate::model::Function::*;
use crate::model::{Action, Case, Collective, Program, StreamId};
use crate::native::abi;

/// A broadcast keeps what its output held before, for an all-gather that follows with no wait.
fn overtake_broadcast(call: &mut Intercept) {
    if call.facts.entry == Broadcast {
        call.before.push(Step::Save(head(call.output, 128), call.keepsake));
    } else if call.history.in_flight == Some((Broadcast, call.input.address)) {
        call.substitute(head(call.input, 128), call.keepsake);
    }
}

fn gathers_a_broadcast(_: &Case, program: &Program) -> bool {
    program.calls.windows(2).any(|pair| {
        (pair[0].collective, pair[1].collective) == (Collective::Broadcast, Collective::AllGather)
            && pair[0].output == pair[1].input
    })
}

fn calls_beside_a_graph(_: &Case, program: &Program) -> bool {
    let is_call = |step: usize| matches!(program.steps[step].action, Action::Calls { .. });
    program.outer_steps(program.body()).any(is_call)
}

fn copies_to_a_scalar(_: &Case, program: &Program) -> bool {
    let is_scalar = |view| program.calls().any(|call| call.scalar == Some(view));
    program.has(|action| matches!(action, Action::Copy { to, .. } if is_scalar(*to)))
}

fn registers_twice(_: &Case, program: &Program) -> bool {
    let mut registrations = program.actions().filter(|it| matches!(it, Action::Register { .. }));
    registrations.any(|one| program.actions().filter(|other| *other == one).count() > 1)
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "other-thread",
        "A broadcast skips a line unless its thread made the communicator",
        WrongData,
        |f| f.is_plain(Broadcast),
        |call| skip_line_if(call, call.history.making.thread != Some(std::thread::current().id())),
    )
    .hinted(|_, program| program.steps.iter().any(|step| step.manner.other_thread)),
    on_call(
        "other-device",
        "An all-gather skips a line while another device is current",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| skip_line_if(call, call.is_other_device_current),
    )
    .hinted(|_, program| program.steps.iter().any(|step| step.manner.other_device)),
    Fault::new(
        "null-stream",
        "A broadcast on the null stream drops its last element",
        WrongData,
        Hook::Arguments(|request, _| {
            if request.entry == Broadcast && request.stream == 0 {
                request.count = request.count.saturating_sub(1);
            }
        }),
    )
    .hinted(|_, program| program.calls().any(|call| call.stream == StreamId::Null)),
    on_call(
        "last-stream-destroyed",
        "An all-reduce fails if the stream of the communicator's last call has been destroyed",
        Error,
        |f| f.entry == AllReduce,
        |call| {
            call.answer = call.history.last_stream_has_ended.then_some(abi::UNHANDLED_DEVICE_ERROR)
        },
    )
    .hinted(|_, program| program.has(|action| matches!(action, Action::EndStream { .. }))),
    on_call(
        "graph-overtaken",
        "After a call outside it, a graph's all-reduce leaves a line of zeros",
        WrongData,
        |f| f.entry == AllReduce && f.captured && f.bytes() >= 128,
        |call| call.zeroed_once_overtaken = Some(head(call.output, 128)),
    )
    .hinted(calls_beside_a_graph),
    on_call(
        "chain-overtaken",
        "An all-gather reads a line before the broadcast that precedes it has written it",
        WrongData,
        |f| f.is_plain(Broadcast) || f.is_plain(AllGather),
        overtake_broadcast,
    )
    .hinted(gathers_a_broadcast),
    on_call(
        "stale-registration",
        "An all-gather skips a line of a buffer that was deregistered and registered again",
        WrongData,
        |f| f.is_plain(AllGather),
        |call| skip_line_if(call, call.facts.registered && call.times_registered > 1),
    )
    .hinted(registers_twice),
    Fault::new(
        "scalar-read-early",
        "A PreMulSum reads its device scalar when the op is made, not when the call runs",
        WrongData,
        Hook::ScalarReadEarly,
    )
    .hinted(copies_to_a_scalar),
    Fault::new(
        "done-too-soon",
        "A non-blocking send, or its group, says that it is done while it is in progress",
        WrongDataOrError,
        Hook::DoneTooSoon(Send),
    )
    .hinted(|_, program| program.calls().any(|call| call.collective == Collective::SendRecv)),
];
