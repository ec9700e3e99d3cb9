//! What a stretch of one rank's arena holds at one point of one repetition.

use std::ops::Range;
use std::sync::Arc;

use super::data::Data;
use super::diagnosis::diagnose;
use super::findings::{Findings, Miss, Tally, Tile};
use super::format::{Float, Format, load};
use super::helpers;
use super::segments::{Bytes, Segment, Sheet, Zone};
use crate::model::{BufferRole, Collective, Digest, Sample, WrongData, derive_key};
use crate::program::Term;

const PAGE: u64 = 4096;
/// XORed into every byte of the expected output before the call. It flips the sign of a float, so
/// poison is outside every bound.
pub const POISON: u8 = 0xa5;
const JOBS_A_CHUNK: u64 = 32;
const LEAST_JOB_BYTES: u64 = 2 * PAGE;
const SHOWN_SAMPLES: usize = 8;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    pub wrong: Vec<WrongData>,
    pub digests: Vec<Digest>,
}

#[derive(Clone)]
pub struct Image {
    pub(super) data: Arc<Data>,
    pub(super) segments: Sheet,
}

impl Image {
    pub fn new(data: &Arc<Data>, sheet: &Sheet) -> Self {
        Self { data: data.clone(), segments: sheet.clone() }
    }

    /// The stretch of the arena.
    pub fn bytes(&self) -> Range<u64> {
        let ends = self.segments.first().zip(self.segments.last());
        ends.map_or(0..0, |(first, last)| first.bytes.start..last.bytes.end)
    }

    /// Writes what the arena holds from `offset` on.
    pub fn fill(&self, offset: u64, mut chunk: &mut [u8]) {
        self.assert_within(offset, chunk);
        let length = chunk.len();
        if !helpers::are_worth_it(length) {
            return self.fill_here(offset, chunk);
        }
        let cut = |(start, bytes)| (start, chunk.split_off_mut(..bytes).expect("the jobs tile it"));
        let jobs = jobs(offset, length).map(cut).collect();
        helpers::share_out(jobs, |(start, part)| self.fill_here(start, part));
    }

    /// Compares the arena from `offset` on. Chunks come in ascending order.
    pub fn check(&self, offset: u64, chunk: &[u8], findings: &mut Findings) {
        self.assert_within(offset, chunk);
        if !helpers::are_worth_it(chunk.len()) {
            return self.check_here(offset, chunk, findings);
        }
        let mut jobs =
            Vec::from_iter(jobs(offset, chunk.len()).map(|it| (it, Findings::default())));
        helpers::share_out(jobs.iter_mut().collect(), |((start, bytes), found)| {
            self.check_here(*start, &chunk[(*start - offset) as usize..][..*bytes], found);
        });
        jobs.into_iter().for_each(|(_, later)| findings.append(later));
    }

    /// Explains the findings. `previous` is the image that this rank ran before this one.
    pub fn verdict(&self, findings: Findings, previous: Option<&Image>) -> Verdict {
        let digests = findings.digests.into_iter().map(|((call, part), hash)| Digest {
            call: call as u32,
            part,
            hash: hash.0,
        });
        let mut wrong =
            Vec::from_iter(findings.tallies.into_iter().map(|tally| self.explain(tally, previous)));
        // In a chain of calls, the first that is wrong explains the others.
        wrong.sort_by_key(|data| data.call);
        Verdict { wrong, digests: digests.collect() }
    }

    /// A line for each of the first `limit` elements of each output, as far as the chunk has them.
    pub fn describe(&self, offset: u64, chunk: &[u8], limit: u64) -> Vec<String> {
        self.assert_within(offset, chunk);
        let mut lines = Vec::new();
        for (segment, bytes) in self.overlaps(offset, chunk.len()) {
            let zone = &segment.zone;
            if zone.role != BufferRole::Output || segment.now.term == Term::Undefined {
                continue;
            }
            let (format, bound) = (self.format(zone), self.data.bound(segment.now.term));
            for index in zone.index_at(bytes.start)..zone.index_at(bytes.end).min(limit) {
                let at = zone.offset_of(index);
                let expected = self.now(segment, at, zone.width());
                let actual = load(&chunk[(at - offset) as usize..][..zone.width()]);
                let is_right = expected.abs_diff(actual) <= bound
                    || self.open_nans(segment).is_some_and(|it| it.are_nan(expected, actual));
                let mark = if is_right { "" } else { "  WRONG" };
                let (call, expected, actual) =
                    (zone.call, format.show(expected), format.show(actual));
                lines.push(format!(
                    "call {call} [{index}]: expected {expected}, got {actual}{mark}"
                ));
            }
        }
        lines
    }

    pub(super) fn format(&self, zone: &Zone) -> Format {
        Format::new(zone.datatype, self.data.scene.fp8)
    }

    pub(super) fn segment_at(&self, offset: u64) -> Option<&Segment> {
        self.overlaps(offset, 1).next().map(|(segment, _)| segment)
    }

    /// The `length` bytes that belong at `offset`, if `segment` went on for ever.
    pub(super) fn now(&self, segment: &Segment, offset: u64, length: usize) -> u64 {
        self.read(segment.now, offset - segment.bytes.start, length)
    }

    /// Like [`Self::now`], for the time before they were written.
    pub(super) fn before(&self, segment: &Segment, offset: u64, length: usize) -> u64 {
        self.read(segment.before, offset - segment.bytes.start, length)
    }

    fn read(&self, bytes: Bytes, depth: u64, length: usize) -> u64 {
        let flip = [if bytes.is_poisoned { POISON } else { 0 }; 8];
        self.data.read(bytes.term, bytes.start + depth, length) ^ load(&flip[..length])
    }

    fn write(&self, segment: &Segment, offset: u64, out: &mut [u8]) {
        let Bytes { term, start, is_poisoned } = segment.now;
        self.data.write(
            term,
            start + (offset - segment.bytes.start),
            if is_poisoned { POISON } else { 0 },
            out,
        );
    }

    /// Bytes outside the image would pass unchecked, so asking for them is a bug in the caller.
    fn assert_within(&self, offset: u64, chunk: &[u8]) {
        let (end, own) = (offset + chunk.len() as u64, self.bytes());
        assert!(own.start <= offset && end <= own.end, "{offset}..{end} is outside {own:?}");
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
            let out = &mut chunk[(bytes.start - offset) as usize..(bytes.end - offset) as usize];
            self.write(segment, bytes.start, out);
        }
    }

    fn check_here(&self, offset: u64, chunk: &[u8], findings: &mut Findings) {
        /// Aligned, so that no vector store straddles two cache lines.
        #[repr(align(64))]
        struct Scratch([u8; PAGE as usize]);
        let mut scratch = Scratch([0; PAGE as usize]);

        let overlaps = self.overlaps(offset, chunk.len());
        for (segment, bytes) in overlaps.filter(|(it, _)| it.now.term != Term::Undefined) {
            let (zone, bound) = (segment.zone, self.data.bound(segment.now.term));
            let shared = (bound > 0).then(|| self.shared_part(segment)).flatten();
            let mut at = bytes.start;
            while at < bytes.end {
                let length = ((at + 1).next_multiple_of(PAGE).min(bytes.end) - at) as usize;
                let actual = &chunk[(at - offset) as usize..][..length];
                let expected = &mut scratch.0[..length];
                self.write(segment, at, expected);
                if let Some(float) = self.open_nans(segment) {
                    adopt_nans(float, expected, actual);
                }
                findings.compare(zone, at, bound, Tile { expected, actual });
                if let Some(part) = shared {
                    findings.digest((zone.call, part), at, actual);
                }
                at += length as u64;
            }
        }
    }

    /// The segment's format, if it holds results whose NaNs may have any sign and payload.
    fn open_nans(&self, segment: &Segment) -> Option<Float> {
        let (_, call) = self.data.reduction(segment.now.term)?;
        let Format::Float(float) = self.format(&segment.zone) else { return None };
        (call.edges && !segment.now.is_poisoned).then_some(float)
    }

    /// The result of an all-reduce may round, but must do so alike on every rank that has it here.
    fn shared_part(&self, segment: &Segment) -> Option<u64> {
        let (reduction, call) = self.data.reduction(segment.now.term)?;
        let (is_own, team) = (reduction.call == segment.zone.call, reduction.team[0].into());
        let fill = reduction.fills()[0]? as u64;
        let parts = [fill, segment.now.start, segment.bytes.start, segment.bytes.end];
        (is_own && call.collective == Collective::AllReduce)
            .then(|| parts.into_iter().fold(team, derive_key))
    }

    fn explain(&self, tally: Tally, previous: Option<&Image>) -> WrongData {
        let (zone, format) = (tally.zone, self.format(&tally.zone));
        let names = &self.data.program.names.buffers;
        let sample = |miss: &Miss| Sample {
            index: miss.index,
            expected: format.show(miss.expected),
            actual: format.show(miss.actual),
        };
        WrongData {
            call: zone.call as u32,
            repetition: self.data.scene.repetition,
            place: names.get(zone.buffer).map(|name| format!("in `{name}`")),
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

/// The start and the length of each job. They are cut where tiles end, so that ranks get the same
/// digests with or without helpers.
fn jobs(offset: u64, length: usize) -> impl Iterator<Item = (u64, usize)> {
    let end = offset + length as u64;
    let step = (length as u64 / JOBS_A_CHUNK).next_multiple_of(PAGE).max(LEAST_JOB_BYTES);
    let after = move |start: u64| (start + 1).next_multiple_of(step).min(end);
    let starts = std::iter::successors(Some(offset), move |&start| Some(after(start)));
    starts.take_while(move |&start| start < end).map(move |it| (it, (after(it) - it) as usize))
}

/// Where a NaN is due and a NaN has come, expects that one.
fn adopt_nans(float: Float, expected: &mut [u8], actual: &[u8]) {
    let width = float.bits / 8;
    for (expected, actual) in expected.chunks_mut(width).zip(actual.chunks(width)) {
        if float.are_nan(load(expected), load(actual)) {
            expected.copy_from_slice(actual);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn jobs_tile_a_chunk_and_end_with_pages(offset in 0..1u64 << 34, length in 0..9usize << 20) {
            let mut next = offset;
            for (start, bytes) in jobs(offset, length) {
                assert!(start == next && bytes > 0 && (start == offset || start % PAGE == 0));
                next += bytes as u64;
            }
            assert_eq!(next, offset + length as u64);
        }
    }
}
