//! Weighs theories against a sample of wrong elements, and keeps the one that explains most.

use crate::model::{Diagnosis, derive_key};
use crate::oracle::findings::Miss;
use crate::oracle::format::ones;
use crate::oracle::image::Image;
use crate::oracle::segments::{Segment, Zone};

/// A theory must be 2^this times less likely to fit by chance than there are theories like it.
const MARGIN_BITS: f64 = 10.0;
const DECOYS: usize = 64;

/// A place to ask a theory about.
pub struct Probe<'a> {
    pub miss: Miss,
    pub segment: &'a Segment,
    /// The miss's place in the arena.
    pub offset: u64,
    /// Bytes to add to the position in any stream. A decoy has a huge skew, so its answer shows
    /// what values the theory gives for unrelated elements.
    pub skew: u64,
    /// The probe's place in [`Trial::probes`].
    pub number: usize,
}

impl Probe<'_> {
    /// Bytes from the start of the segment.
    pub fn depth(&self) -> u64 {
        self.offset - self.segment.bytes.start + self.skew
    }

    /// The position in the stream that belongs here.
    pub fn position(&self) -> u64 {
        self.segment.now.start + self.depth()
    }
}

/// How strictly the theories of one kind are judged.
#[derive(Clone, Copy)]
pub struct Standard {
    /// How many theories of the kind are tried.
    pub rivals: usize,
    /// How far a value may be from the prediction, in units in the last place.
    pub slack: u64,
    /// The share of the sample that a theory must explain.
    pub share: f64,
}

pub struct Trial<'a> {
    /// The misses, then the decoys.
    pub probes: Vec<Probe<'a>>,
    misses: usize,
    bits: usize,
    best: Option<Diagnosis>,
    best_hits: usize,
}

impl<'a> Trial<'a> {
    pub fn new(image: &'a Image, zone: &Zone, misses: &[Miss]) -> Self {
        let places = misses.iter().cycle().take(misses.len() + DECOYS).enumerate();
        let probes = places.map(|(number, &miss)| {
            let offset = zone.offset_of(miss.index);
            let segment = image.segment_at(offset).expect("a miss lies in the arena");
            let is_decoy = number >= misses.len();
            let skew = if is_decoy { 8 * (derive_key(0, number as u64) & ones(48)) } else { 0 };
            Probe { miss, segment, offset, skew, number }
        });
        let (misses, bits) = (misses.len(), zone.width() * 8);
        Self { probes: probes.collect(), misses, bits, best: None, best_hits: 0 }
    }

    pub fn misses(&self) -> &[Probe<'a>] {
        &self.probes[..self.misses]
    }

    /// Whether a theory explains the whole sample. A later theory must do better to win.
    pub fn is_settled(&self) -> bool {
        self.best_hits == self.misses
    }

    pub fn finish(self) -> Option<Diagnosis> {
        self.best
    }

    /// Tries a theory that predicts no values but a property that every miss has, and that
    /// `values` of all bit patterns would have.
    pub fn pattern(&mut self, diagnosis: Diagnosis, values: u64, fits: impl Fn(&Miss) -> bool) {
        let evidence = (self.bits as f64 - (values as f64).log2()) * self.misses as f64;
        let all_fit = || self.misses().iter().all(|probe| fits(&probe.miss));
        if !self.is_settled() && evidence >= MARGIN_BITS && all_fit() {
            (self.best, self.best_hits) = (Some(diagnosis), self.misses);
        }
    }

    /// Tries a theory that predicts each value.
    pub fn theory(
        &mut self,
        diagnosis: Diagnosis,
        standard: Standard,
        predict: impl Fn(&Probe) -> Option<u64>,
    ) {
        self.contest(standard, [((), diagnosis)], |(), probe| predict(probe));
    }

    /// Tries theories that exclude each other. If two fit equally well, neither is claimed.
    pub fn contest<T: Copy>(
        &mut self,
        standard: Standard,
        theories: impl IntoIterator<Item = (T, Diagnosis)>,
        predict: impl Fn(T, &Probe) -> Option<u64>,
    ) {
        if self.is_settled() {
            return;
        }
        let least = (self.misses as f64 * standard.share).ceil() as usize;
        let mut needed = least.max(self.best_hits + 1);
        let mut leader: Option<(T, Diagnosis, Vec<u64>)> = None;
        let mut tied = false;
        for (theory, diagnosis) in theories {
            let Some(hits) = self.hits(needed, standard.slack, |it| predict(theory, it)) else {
                continue;
            };
            match &leader {
                Some((_, leading, _)) if hits.len() == needed => tied |= *leading != diagnosis,
                _ => (needed, tied, leader) = (hits.len(), false, Some((theory, diagnosis, hits))),
            }
        }
        if let Some((theory, diagnosis, hits)) = leader
            && !tied
            && self.is_beyond_chance(standard, &hits, |probe| predict(theory, probe))
        {
            (self.best, self.best_hits) = (Some(diagnosis), hits.len());
        }
    }

    /// The wrong values that a theory predicts, unless they are fewer than `needed`.
    fn hits(
        &self,
        needed: usize,
        slack: u64,
        predict: impl Fn(&Probe) -> Option<u64>,
    ) -> Option<Vec<u64>> {
        let (mut hits, mut spare) = (Vec::new(), self.misses - needed);
        for probe in self.misses() {
            let actual = probe.miss.actual;
            if predict(probe).is_some_and(|value| value.abs_diff(actual) <= slack) {
                hits.push(actual);
            } else {
                spare = spare.checked_sub(1)?;
            }
        }
        Some(hits)
    }

    /// A hit counts for as much as its value is rare among the decoys, and never for more than
    /// three quarters of its bits. So predicting a common value, such as zero, proves little.
    fn is_beyond_chance(
        &self,
        standard: Standard,
        hits: &[u64],
        predict: impl Fn(&Probe) -> Option<u64>,
    ) -> bool {
        let decoys: Vec<_> = self.probes[self.misses..].iter().filter_map(predict).collect();
        let most = 0.75 * self.bits as f64 - (2.0 * standard.slack as f64 + 1.0).log2();
        let surprise = |&hit: &u64| {
            let alike = decoys.iter().filter(|decoy| decoy.abs_diff(hit) <= standard.slack).count();
            if alike == 0 { most } else { most.min((decoys.len() as f64 / alike as f64).log2()) }
        };
        let ways_to_miss = (1..=self.misses - hits.len())
            .map(|missed| ((hits.len() + missed) as f64 / missed as f64).log2());
        let evidence = hits.iter().map(surprise).sum::<f64>() - ways_to_miss.sum::<f64>();
        evidence >= MARGIN_BITS + (standard.rivals as f64).log2()
    }
}
