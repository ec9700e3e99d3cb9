//! What a fault may be conditioned on: the part of a call's arguments that its ranks have in common.

use crate::model::{Call, Collective, Datatype, Memory, Op, Program, Scope};
use crate::native::abi;
use crate::native::library::Place;
use crate::native::memory::Span;
use crate::native::request::{Entry, Request};

/// Buffers start at a multiple of this, plus the case's offset.
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub entry: Entry,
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
    /// The communicator came from a split.
    pub child: bool,
}

impl Facts {
    /// None for a datatype or root that is not valid. The last three fields are left false.
    pub fn of(request: &Request, place: Place) -> Option<Self> {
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
        let groups = program.groups.iter();
        let calls = groups.flat_map(|group| group.calls.iter().map(|call| (call, group.graph)));
        calls.filter_map(move |(call, captured)| {
            let skew = |offset| offset as usize * call.datatype.bytes() as usize % ALIGNMENT;
            Some(Self {
                entry: entry_of(call).filter(|_| !composes(call.collective))?,
                datatype: call.datatype,
                op: if call.op.is_premul() { Op::PreMulHost } else { call.op },
                count: call.count as usize,
                ranks,
                root: call.root,
                in_place: call.in_place,
                input_skew: skew(call.input_offset),
                output_skew: skew(if call.in_place {
                    call.input_offset
                } else {
                    call.output_offset
                }),
                captured,
                registered: program.memory == Memory::Registered,
                child: call.scope == Scope::Child,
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
    pub fn is_plain(&self, entry: Entry) -> bool {
        self.entry == entry && !self.in_place && !self.captured && self.count >= 1000
    }

    pub fn computes(&self, datatype: Datatype, op: Op) -> bool {
        (self.datatype, self.op) == (datatype, op)
    }
}

fn entry_of(call: &Call) -> Option<Entry> {
    Some(match call.collective {
        Collective::AllReduce => Entry::AllReduce,
        Collective::Reduce => Entry::Reduce,
        Collective::Broadcast => Entry::Broadcast,
        Collective::LegacyBroadcast => Entry::Bcast,
        Collective::AllGather => Entry::AllGather,
        Collective::ReduceScatter => Entry::ReduceScatter,
        Collective::Gather => Entry::Gather,
        Collective::Scatter => Entry::Scatter,
        Collective::AllToAll => Entry::AllToAll,
        Collective::AllToAllV => Entry::AllToAllV,
        Collective::SendRecv => Entry::Recv,
        Collective::AllGatherV | Collective::Barrier => return None,
    })
}

/// What this rank reads and writes; empty where it does neither. Of a ragged exchange, only the
/// piece from the last rank.
pub fn buffers(request: &Request, place: Place, datatype: Datatype) -> (Span, Span) {
    let width = datatype.bytes() as usize;
    let (ranks, on_root) = (place.ranks as usize, usize::from(request.root == place.rank as i32));
    let (read, written) = match request.entry {
        Entry::AllReduce | Entry::AllReduceWithBias => (1, 1),
        Entry::Reduce => (1, on_root),
        Entry::Broadcast => (on_root, 1),
        Entry::Bcast => (0, 1 - on_root),
        Entry::AllGather => (1, ranks),
        Entry::ReduceScatter => (ranks, 1),
        Entry::Gather => (1, ranks * on_root),
        Entry::Scatter => (ranks * on_root, 1),
        Entry::AllToAll => (ranks, ranks),
        Entry::Send => (1, 0),
        Entry::Recv | Entry::AllToAllV => (0, 1),
    };
    let count = request.receives.counts.last().unwrap_or(&request.count);
    let offset = request.receives.offsets.last().unwrap_or(&0);
    (
        Span { address: request.input, bytes: read * count * width },
        Span { address: request.output + offset * width, bytes: written * count * width },
    )
}
