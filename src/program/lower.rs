//! Turns an outline into steps.

use std::ops::Range;
use std::time::Duration;

use super::outline::{Late, Outline, OutlinedCall, Scope};
use super::teams::Teams;
use crate::model::{
    Action, Buffer, Call, Making, Op, Program, RankSet, Route, Step, StreamId, View, WORLD, status,
};

/// Many times what a small collective takes.
const LATE_BY: Duration = Duration::from_millis(5);
/// Long enough for a call that ignores its stream to run ahead of its input.
const INPUT_DELAY: Duration = Duration::from_millis(2);

impl Outline {
    pub fn lower(&self, ranks: u32) -> Program {
        let mut program = Program {
            repeats: self.repeats,
            leak_check: self.leak_check,
            latency_limit: self.latency_limit,
            ..Program::of(Vec::new())
        };
        if let Some(split) = self.split {
            let making = Making::Split { parent: WORLD, colors: split.colors(ranks) };
            program.steps.push(Action::NewComm { comm: Scope::Child as usize, making }.into());
        }
        let child = self.split.map(|_| Teams::new(&program, ranks).largest(Scope::Child as usize));
        let mut lowering = Lowering { outline: self, program, fills: Vec::new(), body: Vec::new() };
        for outlined in self.groups.iter().flat_map(|group| &group.calls) {
            lowering
                .add_call(outlined, child.filter(|_| outlined.call.comm != WORLD).unwrap_or(ranks));
        }
        lowering.add_steps(ranks);
        let Lowering { mut program, fills, body, .. } = lowering;
        program.setup = program.steps.len();
        let fill = |(id, view)| Step::from(Action::Fill { id, view, count: None });
        program.steps.extend((0..).zip(fills).map(fill).chain(body));
        program
    }
}

/// The program's own steps are the set-up so far.
struct Lowering<'a> {
    outline: &'a Outline,
    program: Program,
    fills: Vec<View>,
    body: Vec<Step>,
}

impl Lowering<'_> {
    fn add_call(&mut self, outlined: &OutlinedCall, ranks: u32) {
        let &OutlinedCall { ref call, in_place, input_offset, output_offset, bias } = outlined;
        let Outline { memory, ordered, .. } = *self.outline;
        let mut buffer = |skew, is_input: bool| {
            let buffers = &mut self.program.buffers;
            let own = View::of(buffers.len());
            // An ordered case keeps the data in a twin, which is the next buffer.
            let buffer = Buffer { memory, skew, ..Buffer::of(call.datatype) };
            buffers.extend(std::iter::repeat_n(buffer, 1 + usize::from(ordered)));
            self.fills.extend(if ordered { Some(twin(own)) } else { is_input.then_some(own) });
            own
        };
        let input = Some(buffer(input_offset, true));
        let is_one = in_place || call.collective.has_one_buffer();
        let call = Call {
            id: self.program.calls.len() as u32,
            input,
            output: if is_one { input } else { Some(buffer(output_offset, false)) },
            bias: bias.then(|| buffer(input_offset, true)),
            scalar: (call.op == Op::PreMulDevice).then(|| buffer(0, true)),
            root: call.root % ranks,
            route: if let Route::Pair(peer) = call.route {
                Route::Pair(peer % ranks)
            } else {
                call.route
            },
            ..call.clone()
        };
        self.program.calls.push(call);
    }

    fn add_steps(&mut self, ranks: u32) {
        let (outline, mut first) = (self.outline, 0);
        let streams = self.program.calls().map(|call| call.stream).max().unwrap_or(StreamId::MAIN);
        for call in self.program.calls.iter().filter(|_| outline.register) {
            let register =
                |view: View| Action::Register { buffer: view.buffer, comm: call.comm }.into();
            self.program.steps.extend(buffers_of(call).map(register));
        }
        if let Some(bad) = outline.bad_argument {
            let (errors, last) = (vec![status::INVALID_ARGUMENT], self.program.calls.len());
            self.program.calls.push(Call {
                bad_argument: Some(bad),
                errors,
                ..self.program.calls[0].clone()
            });
            self.body.push(Action::Calls { calls: last..last + 1, grouped: false }.into());
        }
        for (number, group) in outline.groups.iter().enumerate() {
            let calls = first..first + group.calls.len();
            first = calls.end;
            let mut launch = Action::Calls { calls: calls.clone(), grouped: calls.len() > 1 };
            if group.graph {
                let (graph, stream) = (number, StreamId::MAIN);
                let capture = [Action::BeginCapture { graph, stream }, launch, Action::EndCapture];
                self.program.steps.extend(capture.map(Step::from));
                launch = Action::Launch { graph, stream };
            }
            self.copy_twins(calls.clone(), group.graph, true);
            if let Some(late) = outline.late.filter(|_| number == 0) {
                let on = RankSet::Only(vec![if late == Late::First { 0 } else { ranks - 1 }]);
                self.body.push(Step::new(on, Action::Sleep { time: LATE_BY }));
            }
            self.body.push(launch.into());
            self.copy_twins(calls, group.graph, false);
            // The API lets two communicators deadlock if their kernels run in no fixed order.
            if let (Some(_), StreamId::Kept(last)) = (outline.split, streams) {
                let (main, others) = (StreamId::MAIN, || (1..=last).map(StreamId::Kept));
                let pairs =
                    others().map(|other| (other, main)).chain(others().map(|other| (main, other)));
                self.body.extend(
                    pairs.map(|(leader, stream)| Step::from(Action::After { leader, stream })),
                );
            }
        }
    }

    /// In an ordered case, brings the data in just before the calls, or takes it out just after.
    fn copy_twins(&mut self, calls: Range<usize>, is_graph: bool, inwards: bool) {
        for call in self.program.calls[calls].iter().filter(|_| self.outline.ordered) {
            let stream = if is_graph { StreamId::MAIN } else { call.stream };
            let copy = |from, to| Step::from(Action::Copy { from, to, count: None, stream });
            if inwards {
                // A late rank's input must still come after its call.
                let time = INPUT_DELAY + self.outline.late.map_or(Duration::ZERO, |_| LATE_BY);
                self.body.push(Action::Delay { time, stream }.into());
                self.body.extend(buffers_of(call).map(|view| copy(twin(view), view)));
            } else {
                self.body.extend(call.output.map(|view| copy(view, twin(view))));
            }
        }
    }
}

fn twin(view: View) -> View {
    View::of(view.buffer + 1)
}

/// Each once.
fn buffers_of(call: &Call) -> impl Iterator<Item = View> + use<> {
    call.views().skip(call.is_in_place().into())
}
