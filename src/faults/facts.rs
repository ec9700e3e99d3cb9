//! What a fault may be conditioned on: the part of a call's arguments that its ranks have in common.

use crate::faults::span::Span;
use crate::model::{
    Action, Call, Collective, Datatype, Function, Memory, Op, Program, Route, WORLD,
};
use crate::native::abi;
use crate::native::handles::Place;
use crate::native::request::RawRequest;

/// Buffers start at a multiple of this, plus the case's offset.
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub entry: Function,
    pub datatype: Datatype,
    /// `Sum` if the call does not reduce, and `PreMulHost` for any op that the library handed out.
    pub op: Op,
    pub count: usize,
    pub ranks: u32,
    pub root: u32,
    pub in_place: bool,
    /// Bytes past a 256-byte boundary.
    pub input_skew: usize,
    pub output_skew: usize,
    pub captured: bool,
    pub registered: bool,
    /// The communicator was made from another.
    pub child: bool,
}

impl Facts {
    /// None for a datatype or root that is not valid. The last three fields are left false.
    pub fn of(request: &RawRequest, place: Place) -> Option<Self> {
        let datatype = abi::datatype_of(request.datatype)?;
        let root = u32::try_from(request.root).ok().filter(|&root| root < place.ranks)?;
        let (input, output) = buffers(request, place, datatype);
        let holds =
            |span: Span, address| (span.address..span.address + span.bytes).contains(address);
        Some(Self {
            entry: request.entry,
            datatype,
            op: abi::op_of(request.op).unwrap_or(Op::PreMulHost),
            count: request.count,
            ranks: place.ranks,
            root,
            in_place: holds(input, &request.output) || holds(output, &request.input),
            input_skew: request.input % ALIGNMENT,
            output_skew: request.output % ALIGNMENT,
            captured: false,
            registered: false,
            child: false,
        })
    }

    /// What the library will be called with, as far as the program tells.
    pub fn foresee(
        program: &Program,
        ranks: u32,
        composes: impl Fn(Collective) -> bool,
    ) -> impl Iterator<Item = Self> {
        let steps = program.outer_steps(program.body());
        let calls = steps.flat_map(|step| {
            let captured = matches!(program.steps[step].action, Action::Launch { .. });
            program.calls_at(step).into_iter().map(move |call| (call, captured))
        });
        calls.filter_map(move |(call, captured)| {
            let skew = |view| (program.skew_of(view) * call.datatype.bytes()) as usize % ALIGNMENT;
            Some(Self {
                entry: entry_of(call)
                    .filter(|_| !composes(call.collective) && !call.must_fail())?,
                datatype: call.datatype,
                op: if call.op.is_premul() { Op::PreMulHost } else { call.op },
                count: call.count as usize,
                ranks,
                root: call.root,
                in_place: call.is_in_place() && !call.collective.has_one_buffer(),
                input_skew: skew(call.input),
                output_skew: skew(call.output),
                captured,
                registered: program.has_memory(Memory::Registered),
                child: call.comm != WORLD,
            })
        })
    }

    pub fn width(&self) -> usize {
        self.datatype.bytes() as usize
    }

    /// The bytes of `count` elements.
    pub fn bytes(&self) -> usize {
        self.count * self.width()
    }

    /// A call of this entry, out of place, with enough data for a diagnosis.
    pub fn is_plain(&self, entry: Function) -> bool {
        self.entry == entry && !self.in_place && !self.captured && self.count >= 1000
    }

    pub fn computes(&self, datatype: Datatype, op: Op) -> bool {
        (self.datatype, self.op) == (datatype, op)
    }
}

fn entry_of(call: &Call) -> Option<Function> {
    match (call.collective, call.route) {
        (Collective::SendRecv, Route::Send(_)) => Some(Function::Send),
        (_, Route::Put(_)) => Some(Function::PutSignal),
        (_, Route::Signal(_)) => Some(Function::Signal),
        (_, Route::Wait(_)) => Some(Function::WaitSignal),
        (Collective::SendRecv, _) => Some(Function::Recv),
        (collective, _) => collective.descriptor().function,
    }
}

/// What this rank reads and writes; empty where it does neither. Of a ragged exchange, only the
/// piece from the last rank.
pub fn buffers(request: &RawRequest, place: Place, datatype: Datatype) -> (Span, Span) {
    let width = datatype.bytes() as usize;
    let ([read, written], pieces) = (request.extents(place), &request.receives);
    let (read, offset, written) = match pieces.counts.last().zip(pieces.offsets.last()) {
        Some((&count, &offset)) => (0, offset, count),
        None if request.entry == Function::Bcast && request.root == place.rank as i32 => (0, 0, 0),
        None => (read, 0, written),
    };
    (
        Span { address: request.input, bytes: read * width },
        Span { address: request.output + offset * width, bytes: written * width },
    )
}
