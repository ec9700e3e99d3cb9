//! One rank's memory for one repetition of a program.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::data::{CallData, Stream};
use super::diagnosis::diagnose;
use super::findings::{Findings, Miss, Tally, Tile};
use super::format::{Format, Int, load};
use super::layout::{Arguments, PAGE, RegionBuilder, Segment, Zone};
use crate::model::{
    BufferRole, Collective, Digest, Fp8Encoding, Program, Sample, Scope, WrongData,
};

/// XORed into every byte of the expected output before the call. It flips the sign of a float, so
/// poison is outside every bound.
pub const POISON: u8 = 0xa5;
/// Chunks above this size are shared out between threads, in jobs of [`JOB_BYTES`].
const PARALLEL_BYTES: usize = 512 << 10;
const JOB_BYTES: usize = 128 << 10;
const SHOWN_SAMPLES: usize = 8;

/// Whose memory an image is, and what seeds its data.
#[derive(Clone, Copy, Debug)]
pub struct Scene {
    pub rank: u32,
    pub ranks: u32,
    /// From [`case_key`](crate::model::case_key).
    pub key: u64,
    pub repetition: u32,
    pub fp8: Fp8Encoding,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub wrong: Vec<WrongData>,
    pub digests: Vec<Digest>,
}

/// A flat arena that holds every buffer of a program. Its size, its regions and the start of each
/// buffer are the same on every rank and in every repetition.
pub struct Image {
    repetition: u32,
    calls: Vec<CallImage>,
    pub(super) segments: Vec<Segment>,
}

struct CallImage {
    data: CallData,
    region: Range<u64>,
    arguments: Option<Arguments>,
    /// The result may round, and all ranks must get the same.
    digested: bool,
}

impl Image {
    pub fn new(program: &Program, scene: Scene) -> Self {
        let parent: (Arc<[u32]>, u32) = ((0..scene.ranks).collect(), scene.ranks);
        // No child is larger than that of rank 0.
        let child = program.split.map(|split| {
            let members = split.members(scene.rank, scene.ranks);
            (members.into(), split.members(0, scene.ranks).len() as u32)
        });
        let mut segments = Vec::with_capacity(8);
        let mut start = 0;
        let calls = program.calls().enumerate().map(|(index, call)| {
            let (members, most_ranks) =
                child.as_ref().filter(|_| call.scope == Scope::Child).unwrap_or(&parent);
            let rank = members.iter().position(|&member| member == scene.rank);
            let data = CallData::new(call, index, Arc::clone(members), scene);
            let builder = RegionBuilder { segments: &mut segments, index, call, data: &data };
            let arguments = builder.build(rank.map(|rank| rank as u32), *most_ranks);
            let region = start..segments.last().map_or(start, |last| last.bytes.end);
            start = region.end;
            let digested = call.collective == Collective::AllReduce && data.bound > 0;
            CallImage { data, region, arguments, digested }
        });
        Self { repetition: scene.repetition, calls: calls.collect(), segments }
    }

    /// A multiple of 4096.
    pub fn bytes(&self) -> u64 {
        self.calls.last().map_or(0, |call| call.region.end)
    }

    /// The call's part of the arena, guard bands included. Both ends are multiples of 4096.
    pub fn region(&self, call: usize) -> Range<u64> {
        self.calls[call].region.clone()
    }

    /// `None` if this rank takes no part in the call.
    pub fn arguments(&self, call: usize) -> Option<&Arguments> {
        self.calls[call].arguments.as_ref()
    }

    /// Writes what the arena holds from `offset` on, before the calls.
    pub fn fill(&self, offset: u64, chunk: &mut [u8]) {
        self.assert_pages(offset, chunk);
        if chunk.len() <= PARALLEL_BYTES {
            return self.fill_here(offset, chunk);
        }
        let jobs = chunk.par_chunks_mut(JOB_BYTES).enumerate();
        jobs.for_each(|(job, part)| self.fill_here(offset + (job * JOB_BYTES) as u64, part));
    }

    /// Compares the arena from `offset` on, after the calls. Chunks come in ascending order.
    pub fn check(&self, offset: u64, chunk: &[u8], findings: &mut Findings) {
        self.assert_pages(offset, chunk);
        if chunk.len() <= PARALLEL_BYTES {
            return self.check_here(offset, chunk, findings);
        }
        let check_job = |mut found, (job, part)| {
            self.check_here(offset + (job * JOB_BYTES) as u64, part, &mut found);
            found
        };
        let jobs = chunk.par_chunks(JOB_BYTES).enumerate();
        let found: Vec<_> = jobs.fold(Findings::default, check_job).collect();
        found.into_iter().for_each(|later| findings.append(later));
    }

    /// Explains the findings. `previous` is the image that this rank ran before this one.
    pub fn verdict(&self, findings: Findings, previous: Option<&Image>) -> Verdict {
        let digests = findings.digests.into_iter().map(|(call, hash)| {
            let team = self.calls[call].data.members.iter().copied().min().unwrap_or(0);
            Digest { call: call as u32, team, hash: hash.0 }
        });
        let wrong = findings.tallies.into_iter().map(|tally| self.explain(tally, previous));
        Verdict { wrong: wrong.collect(), digests: digests.collect() }
    }

    /// A line for each of the first `limit` elements of each output, as far as the chunk has them.
    pub fn describe(&self, offset: u64, chunk: &[u8], limit: u64) -> Vec<String> {
        self.assert_pages(offset, chunk);
        let mut lines = Vec::new();
        for (segment, bytes) in self.overlaps(offset, chunk.len()) {
            let zone = &segment.zone;
            if zone.role != BufferRole::Output {
                continue;
            }
            let CallData { format, bound, .. } = *self.data(zone);
            for index in zone.index_at(bytes.start)..zone.index_at(bytes.end).min(limit) {
                let at = zone.offset_of(index);
                let expected = self.after(segment, at, zone.width);
                let actual = load(&chunk[(at - offset) as usize..][..zone.width]);
                let mark = if expected.abs_diff(actual) > bound { "  WRONG" } else { "" };
                let (call, expected, actual) =
                    (zone.call, format.show(expected), format.show(actual));
                lines.push(format!(
                    "call {call} [{index}]: expected {expected}, got {actual}{mark}"
                ));
            }
        }
        lines
    }

    pub(super) fn data(&self, zone: &Zone) -> &CallData {
        &self.calls[zone.call].data
    }

    pub(super) fn segment_at(&self, offset: u64) -> Option<&Segment> {
        self.overlaps(offset, 1).next().map(|(segment, _)| segment)
    }

    /// The `length` bytes that belong at `offset` after the calls, if `segment` went on for ever.
    pub(super) fn after(&self, segment: &Segment, offset: u64, length: usize) -> u64 {
        let start = segment.after.start + (offset - segment.bytes.start);
        self.data(&segment.zone).read(segment.after.stream, start, length)
    }

    /// Like [`Self::after`], for the time before the calls.
    pub(super) fn before(&self, segment: &Segment, offset: u64, length: usize) -> u64 {
        let Some(before) = segment.before else {
            return self.after(segment, offset, length) ^ load(&[POISON; 8][..length]);
        };
        let start = before.start + (offset - segment.bytes.start);
        self.data(&segment.zone).read(before.stream, start, length)
    }

    /// Bytes outside the arena would pass unchecked, so asking for them is a bug in the caller.
    fn assert_pages(&self, offset: u64, chunk: &[u8]) {
        let end = offset + chunk.len() as u64;
        let whole = offset.is_multiple_of(PAGE) && end.is_multiple_of(PAGE);
        assert!(whole && end <= self.bytes(), "{offset}..{end} is not whole pages of the arena");
    }

    /// The segments within `length` bytes from `offset`, each with the bytes it has there.
    fn overlaps(&self, offset: u64, length: usize) -> impl Iterator<Item = (&Segment, Range<u64>)> {
        let end = offset + length as u64;
        let passed = self.segments.partition_point(|segment| segment.bytes.end <= offset);
        self.segments[passed..]
            .iter()
            .map(move |it| (it, it.bytes.start.max(offset)..it.bytes.end.min(end)))
            .take_while(|(_, bytes)| !bytes.is_empty())
    }

    fn fill_here(&self, offset: u64, chunk: &mut [u8]) {
        for (segment, bytes) in self.overlaps(offset, chunk.len()) {
            let (source, flip) = segment.before.map_or((segment.after, POISON), |it| (it, 0));
            let start = source.start + (bytes.start - segment.bytes.start);
            let out = &mut chunk[(bytes.start - offset) as usize..(bytes.end - offset) as usize];
            self.data(&segment.zone).write(source.stream, start, flip, out);
        }
    }

    fn check_here(&self, offset: u64, chunk: &[u8], findings: &mut Findings) {
        /// Aligned, so that no vector store straddles two cache lines.
        #[repr(align(64))]
        struct Scratch([u8; PAGE as usize]);
        let mut scratch = Scratch([0; PAGE as usize]);

        for (segment, bytes) in self.overlaps(offset, chunk.len()) {
            let &Segment { zone, after, .. } = segment;
            let CallImage { data, digested, .. } = &self.calls[zone.call];
            let reduced = after.stream == Stream::Reduced;
            let mut at = bytes.start;
            while at < bytes.end {
                let length = ((at + 1).next_multiple_of(PAGE).min(bytes.end) - at) as usize;
                let actual = &chunk[(at - offset) as usize..][..length];
                let expected = &mut scratch.0[..length];
                data.write(after.stream, after.start + (at - segment.bytes.start), 0, expected);
                let bound = if reduced { data.bound } else { 0 };
                findings.compare(zone, at, bound, Tile { expected, actual });
                if reduced && *digested {
                    findings.digest(zone.call, at, actual);
                }
                at += length as u64;
            }
        }
    }

    fn explain(&self, tally: Tally, previous: Option<&Image>) -> WrongData {
        let zone = tally.zone;
        let idle = self.calls[zone.call].arguments.is_none();
        let guard = matches!(zone.role, BufferRole::GuardBefore | BufferRole::GuardAfter);
        let format = if idle || guard { Format::Int(Int::BYTE) } else { self.data(&zone).format };
        let sample = |miss: &Miss| Sample {
            index: miss.index,
            expected: format.show(miss.expected),
            actual: format.show(miss.actual),
        };
        WrongData {
            call: zone.call as u32,
            repetition: self.repetition,
            buffer: zone.role,
            elements: zone.elements,
            wrong: tally.wrong,
            last_index: tally.last_index,
            samples: tally.misses.iter().take(SHOWN_SAMPLES).map(sample).collect(),
            strip: tally.strip(),
            diagnosis: diagnose(self, previous, &tally),
            ranges: tally.ranges,
        }
    }
}
