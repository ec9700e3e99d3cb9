//! A bounded record of the wrong elements that a check has met.

use std::collections::BTreeMap;
use std::num::Wrapping;
use std::ops::Range;

use multiversion::multiversion;

use super::format::load;
use super::segments::Zone;
use crate::model::scramble;

const MOST_ZONES: usize = 32;
const MOST_RANGES: usize = 8;
/// The first wrong elements of a zone are kept, and then a few from each of its 64 stripes.
const LEADING_MISSES: usize = 32;
const MISSES_PER_STRIPE: u8 = 2;
/// Bytes that are skipped at once if they are right.
const LINE: usize = 64;

/// What [`Image::check`](super::Image::check) has seen so far.
#[derive(Default)]
pub struct Findings {
    pub(super) tallies: Vec<Tally>,
    /// By call and part.
    pub(super) digests: BTreeMap<(usize, u64), Wrapping<u64>>,
}

/// A wrong element.
#[derive(Clone, Copy)]
pub struct Miss {
    pub index: u64,
    pub expected: u64,
    pub actual: u64,
}

/// The wrong elements of one zone.
pub struct Tally {
    pub zone: Zone,
    pub wrong: u64,
    pub ranges: Vec<Range<u64>>,
    pub last_index: u64,
    pub misses: Vec<Miss>,
    kept_by_stripe: [u8; 64],
}

impl Findings {
    /// Compares the elements of `zone` from arena byte `offset` on.
    pub(super) fn compare(&mut self, zone: Zone, offset: u64, bound: u64, tile: Tile) {
        if tile.expected == tile.actual {
            return;
        }
        let wrong = tile.count_wrong(zone.width(), bound);
        if wrong > 0
            && let Some(tally) = self.tally(zone)
        {
            tally.add(zone.index_at(offset), wrong, bound, tile);
        }
    }

    /// Tiles start at the same offsets however the arena is cut into chunks, so the digest does not
    /// depend on the chunks.
    pub(super) fn digest(&mut self, part: (usize, u64), offset: u64, tile: &[u8]) {
        *self.digests.entry(part).or_default() += hash_tile(offset, tile);
    }

    /// Adds the findings from the memory that follows.
    pub(super) fn append(&mut self, later: Self) {
        for (part, digest) in later.digests {
            *self.digests.entry(part).or_default() += digest;
        }
        for more in later.tallies {
            let Some(tally) = self.tally(more.zone) else { continue };
            tally.wrong += more.wrong;
            tally.last_index = more.last_index;
            more.ranges.into_iter().for_each(|range| tally.add_range(range));
            more.misses.into_iter().for_each(|miss| tally.keep(miss));
        }
    }

    fn tally(&mut self, zone: Zone) -> Option<&mut Tally> {
        let known = self.tallies.iter().position(|tally| tally.zone == zone);
        let place = known.unwrap_or(self.tallies.len());
        if known.is_none() && place < MOST_ZONES {
            let (ranges, misses, kept_by_stripe) = (Vec::new(), Vec::new(), [0; 64]);
            self.tallies.push(Tally {
                zone,
                wrong: 0,
                ranges,
                last_index: 0,
                misses,
                kept_by_stripe,
            });
        }
        self.tallies.get_mut(place)
    }
}

impl Tally {
    /// Bit k is set if stripe k holds a wrong element.
    pub fn strip(&self) -> u64 {
        self.kept_by_stripe.iter().rev().fold(0, |strip, &kept| (strip << 1) | u64::from(kept > 0))
    }

    fn stripe(&self, index: u64) -> usize {
        (index * 64 / self.zone.elements) as usize
    }

    fn wants(&self, stripe: usize) -> bool {
        self.misses.len() < LEADING_MISSES || self.kept_by_stripe[stripe] < MISSES_PER_STRIPE
    }

    fn keep(&mut self, miss: Miss) {
        let stripe = self.stripe(miss.index);
        if self.wants(stripe) {
            self.kept_by_stripe[stripe] += 1;
            self.misses.push(miss);
        }
    }

    fn add_range(&mut self, range: Range<u64>) {
        if let Some(last) = self.ranges.last_mut().filter(|last| last.end == range.start) {
            last.end = range.end;
        } else if self.ranges.len() < MOST_RANGES {
            self.ranges.push(range);
        }
    }

    /// Walks the tile only while it can add something, so a huge wrong buffer stays quick.
    fn add(&mut self, first: u64, wrong: u64, bound: u64, tile: Tile) {
        let width = self.zone.width();
        let end = first + (tile.actual.len() / width) as u64;
        let lines = tile.expected.chunks(LINE).zip(tile.actual.chunks(LINE)).enumerate();
        let places = lines.filter(|(_, (expected, actual))| expected != actual).flat_map(
            |(line, (bytes, _))| line * LINE / width..(line * LINE + bytes.len()) / width,
        );
        let misses = places.filter_map(|place| {
            let element = |bytes: &[u8]| load(&bytes[place * width..][..width]);
            let (expected, actual) = (element(tile.expected), element(tile.actual));
            let index = first + place as u64;
            (expected.abs_diff(actual) > bound).then_some(Miss { index, expected, actual })
        });
        self.wrong += wrong;
        self.last_index = misses.clone().next_back().map_or(self.last_index, |miss| miss.index);
        if wrong == end - first {
            self.add_range(first..end);
        } else if self.ranges.get(MOST_RANGES - 1).is_none_or(|last| last.end == first) {
            misses.clone().for_each(|miss| self.add_range(miss.index..miss.index + 1));
        }
        if (self.stripe(first)..=self.stripe(end - 1)).any(|stripe| self.wants(stripe)) {
            misses.for_each(|miss| self.keep(miss));
        }
    }
}

/// At most a page of one segment.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    pub expected: &'a [u8],
    pub actual: &'a [u8],
}

impl Tile<'_> {
    /// Floats of one sign are ordered like their bits, so the distance between bits counts units in
    /// the last place, and a wrong sign is far beyond any bound.
    fn count_wrong(self, width: usize, bound: u64) -> u64 {
        count_wrong(self.expected, self.actual, width, bound).into()
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn count_wrong(expected: &[u8], actual: &[u8], width: usize, bound: u64) -> u16 {
    macro_rules! count {
        ($word:ty) => {{
            let mut wrong = 0u16;
            for (expected, actual) in expected.as_chunks().0.iter().zip(actual.as_chunks().0) {
                let off =
                    <$word>::from_le_bytes(*expected).abs_diff(<$word>::from_le_bytes(*actual));
                wrong = wrong.wrapping_add(u16::from(off > bound as $word));
            }
            wrong
        }};
    }
    match width {
        1 => count!(u8),
        2 => count!(u16),
        4 => count!(u32),
        _ => count!(u64),
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn hash_tile(offset: u64, tile: &[u8]) -> u64 {
    let (words, rest) = tile.as_chunks();
    let mut salt = scramble(offset);
    let mut hash = scramble(load(rest) ^ salt);
    for word in words {
        salt = salt.wrapping_add(0x9e37_79b9_7f4a_7c15);
        hash = hash.wrapping_add(scramble(u64::from_le_bytes(*word) ^ salt));
    }
    hash
}
