//! Where buffers and guard bands lie in the arena, and what each byte holds.

use std::ops::Range;

use super::data::{CallData, Stream};
use super::exchange::{Exchange, Piece, Side, capacities};
use crate::model::{BufferRole, Call, Collective};

pub const PAGE: u64 = 4096;
const ALIGNMENT: u64 = 256;
const GUARD: u64 = 1024;

/// What one rank passes to one call. Ranks count within the call's communicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arguments {
    pub rank: u32,
    pub ranks: u32,
    pub root: u32,
    /// A byte offset in the arena; `None` stands for a null pointer.
    pub input: Option<u64>,
    pub output: Option<u64>,
    pub bias: Option<u64>,
    /// The sends and receives that make up a gather, scatter, all-to-all or send/recv, in peer
    /// order. For `all_gather_v`, `receives` has each rank's piece of the output.
    pub sends: Vec<Piece>,
    pub receives: Vec<Piece>,
    pub scalar: Option<Scalar>,
}

/// A rank's PreMulSum scalar: its little-endian value, and its place in the arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub bits: [u8; 8],
    pub offset: u64,
}

/// Memory that is reported as one: a buffer or a guard band.
#[derive(Clone, Copy, PartialEq)]
pub struct Zone {
    pub call: usize,
    pub role: BufferRole,
    pub start: u64,
    pub elements: u64,
    /// Bytes an element.
    pub width: usize,
}

impl Zone {
    pub fn offset_of(&self, index: u64) -> u64 {
        self.start + index * self.width as u64
    }

    pub fn index_at(&self, offset: u64) -> u64 {
        (offset - self.start) / self.width as u64
    }
}

/// A stream from its byte `start` on.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub stream: Stream,
    pub start: u64,
}

/// Bytes of one zone that follow one stream.
pub struct Segment {
    pub bytes: Range<u64>,
    pub zone: Zone,
    /// `None` stands for poison.
    pub before: Option<Source>,
    pub after: Source,
}

/// A side of a call, at its byte offset in the arena.
type Placed<'a> = Option<(&'a Side, u64)>;

/// Appends one call's region to the segments, which tile the arena.
pub struct RegionBuilder<'a> {
    pub segments: &'a mut Vec<Segment>,
    pub index: usize,
    pub call: &'a Call,
    pub data: &'a CallData,
}

impl RegionBuilder<'_> {
    /// `rank` is this rank's place in the communicator. `most_ranks` is the size of the largest
    /// communicator that runs the call, which makes the region the same on every rank.
    pub fn build(mut self, rank: Option<u32>, most_ranks: u32) -> Option<Arguments> {
        let (call, data, width) = (self.call, self.data, self.data.format.bytes() as u64);
        let in_place = call.collective == Collective::LegacyBroadcast
            || (call.in_place && call.collective.has_placement());
        let (most_in, most_out) = capacities(call, most_ranks);

        let mut end = self.end();
        let mut reserve = |misalignment: u32, elements: u64| {
            let start = end + GUARD + u64::from(misalignment) * width;
            end = (start + elements * width + GUARD).next_multiple_of(ALIGNMENT);
            start..end
        };
        let scalar_slot = data.scalar(0).map(|_| reserve(0, 1));
        let bias_slot = call.bias.then(|| reserve(call.input_offset, most_in));
        let first_slot =
            reserve(call.input_offset, if in_place { most_in.max(most_out) } else { most_in });
        let output_slot = (!in_place).then(|| reserve(call.output_offset, most_out));
        let end = end.next_multiple_of(PAGE);

        let ranks = data.members.len() as u32;
        let exchange = rank.map(|rank| Exchange { call, rank, ranks, key: data.counts_key });
        let Some(((input, output), exchange)) = exchange.and_then(|it| Some((it.sides()?, it)))
        else {
            self.filler(BufferRole::Unused, end);
            return None;
        };

        let rank = exchange.rank;
        let scalar = scalar_slot.zip(data.scalar(rank)).map(|(slot, bits)| {
            let side = Side::whole(1, Stream::Scalar(rank), 0);
            self.buffer(slot.clone(), Some((&side, slot.start)), None);
            Scalar { bits: bits.to_le_bytes(), offset: slot.start }
        });
        let bias = bias_slot.map(|slot| {
            let side = Side::whole(call.count, Stream::Input(ranks), 0);
            self.buffer(slot.clone(), Some((&side, slot.start)), None);
            slot.start
        });
        let (input_at, output_at);
        if let Some(output_slot) = output_slot {
            (input_at, output_at) = (first_slot.start, output_slot.start);
            self.buffer(first_slot, Some((&input, input_at)), None);
            self.buffer(output_at..end, None, Some((&output, output_at)));
        } else {
            input_at = first_slot.start + input.in_place_offset * width;
            output_at = first_slot.start + output.in_place_offset * width;
            self.buffer(
                first_slot.start..end,
                Some((&input, input_at)),
                Some((&output, output_at)),
            );
        }

        let nullable = call.null_unused && call.collective.has_unused_buffer();
        Some(Arguments {
            rank,
            ranks,
            root: exchange.root(),
            input: (!(nullable && input.unused)).then_some(input_at),
            output: (!(nullable && output.unused)).then_some(output_at),
            bias,
            sends: input.pieces,
            receives: output.pieces,
            scalar,
        })
    }

    fn end(&self) -> u64 {
        self.segments.last().map_or(0, |segment| segment.bytes.end)
    }

    fn filler(&mut self, role: BufferRole, end: u64) {
        let start = self.end();
        let zone = Zone { call: self.index, role, start, elements: end - start, width: 1 };
        let after = Source { stream: Stream::Filler, start };
        self.segments.push(Segment { bytes: start..end, zone, before: Some(after), after });
    }

    /// Lays out a buffer at the start of `slot`, and its two guard bands.
    fn buffer(&mut self, slot: Range<u64>, input: Placed, output: Placed) {
        let (call, width) = (self.index, self.data.format.bytes());
        let byte = |at: u64, index: u64| at + index * width as u64;
        let mut cuts = vec![slot.start];
        for (side, at) in input.into_iter().chain(output) {
            let edges = side.parts.iter().flat_map(|part| [part.offset, part.offset + part.count]);
            cuts.extend(edges.chain([side.length]).map(|index| byte(at, index)));
        }
        cuts.sort_unstable();
        cuts.dedup();

        let elements = (cuts[cuts.len() - 1] - slot.start) / width as u64;
        let unused = Zone { call, role: BufferRole::Unused, start: slot.start, elements, width };
        let lookup = |placed: Placed, role, offset: u64| {
            let (side, start) = placed?;
            let index = offset.checked_sub(start)? / width as u64;
            let passed = side.parts.partition_point(|part| part.offset + part.count <= index);
            let part = side.parts.get(passed).filter(|part| part.offset <= index)?;
            let first = byte(0, part.first + index - part.offset);
            let zone = Zone { role, start, elements: side.length, ..unused };
            Some((Source { stream: part.stream, start: first }, (!side.unused).then_some(zone)))
        };

        self.filler(BufferRole::GuardBefore, slot.start);
        for cut in cuts.windows(2) {
            let filler = Source { stream: Stream::Filler, start: cut[0] };
            let brought = lookup(input, BufferRole::Input, cut[0]);
            let (zone, before, after) = match (brought, lookup(output, BufferRole::Output, cut[0]))
            {
                (Some((before, Some(_))), Some((after, Some(zone)))) => (zone, Some(before), after),
                (_, Some((after, Some(zone)))) => (zone, None, after),
                (Some((source, zone)), _) => (zone.unwrap_or(unused), Some(source), source),
                (None, _) => (unused, Some(filler), filler),
            };
            self.segments.push(Segment { bytes: cut[0]..cut[1], zone, before, after });
        }
        self.filler(BufferRole::GuardAfter, slot.end);
    }
}
