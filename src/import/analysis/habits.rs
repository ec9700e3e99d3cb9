//! A job repeats itself, in time and across its ranks. Where no majority tells who is wrong, it is
//! the rank whose call hardly ever follows the one that it made before.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::vote;
use crate::import::job::{EventId, Job};

/// So many of the latest events of all ranks together are counted.
const MOST_COUNTED: usize = 500_000;
/// A rank can make some calls after its mistake before one of them is held up.
const LOOK_BACK: usize = 32;

pub struct Habits<'a> {
    job: &'a Job,
    /// How often each succession occurs. A sound job never needs them.
    counts: OnceCell<HashMap<u64, u32>>,
}

impl<'a> Habits<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self { job, counts: OnceCell::new() }
    }

    /// Hashes of a call and the one before it, which are alike for ranks in like places. The first
    /// leaves out the counts, as in some jobs those never repeat.
    fn succession(&self, id: EventId) -> [u64; 2] {
        let job = self.job;
        let outline = |id: EventId| {
            let call = job.call(id);
            (call.shape.kind, job.comms[call.seating.comm].pattern())
        };
        let both = [(id > job.events_of(job.rank_of(id)).start).then(|| id - 1), Some(id)];
        let outlines = both.map(|id| id.map(outline));
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        [
            hasher.hash_one(outlines),
            hasher.hash_one((outlines, both.map(|id| id.map(|id| vote::signature(job, id))))),
        ]
    }

    fn frequencies(&self, id: EventId) -> [u32; 2] {
        let counts = self.counts.get_or_init(|| {
            let (job, mut counts) = (self.job, HashMap::new());
            let latest =
                |rank| job.events_of(rank).rev().take(MOST_COUNTED.div_ceil(job.ranks.len()));
            for hash in job.all_ranks().flat_map(latest).flat_map(|id| self.succession(id)) {
                *counts.entry(hash).or_default() += 1;
            }
            counts
        });
        self.succession(id).map(|hash| counts.get(&hash).copied().unwrap_or(1))
    }

    /// Those of these calls that follow the one before as no other does, if they are at most half.
    /// Failing that, those that come soon after such a call.
    pub fn out_of_line(&self, calls: &[EventId]) -> Option<Vec<EventId>> {
        [1, LOOK_BACK].into_iter().find_map(|reach| {
            minority(calls, |id| {
                let own = self.job.events_of(self.job.rank_of(id)).start..=id;
                own.rev().take(reach).any(|id| self.frequencies(id)[0] == 1)
            })
        })
    }

    /// The same, where calls also differ by their arguments.
    pub fn oddest(&self, calls: &[EventId]) -> Option<Vec<EventId>> {
        (0..2).find_map(|detail| minority(calls, |id| self.frequencies(id)[detail] == 1))
    }
}

fn minority(calls: &[EventId], is_odd: impl Fn(EventId) -> bool) -> Option<Vec<EventId>> {
    let odd = Vec::from_iter(calls.iter().copied().filter(|&id| is_odd(id)));
    (1..=calls.len() / 2).contains(&odd.len()).then_some(odd)
}
