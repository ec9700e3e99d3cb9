//! On a communicator, the n-th collectives of all ranks meet, and the n-th send meets the n-th receive.

use std::collections::BTreeMap;

use super::habits::Habits;
use super::{Fault, Problem, vote};
use crate::import::job::{EventId, Job, Kind};

/// How far a buffered send, or a later dump, can shift two ring buffers against each other.
const SHIFTS: [isize; 9] = [0, 1, -1, 2, -2, 3, -3, 4, -4];

pub struct Matches {
    /// By event, the next of its meeting, round in a ring.
    pub ring: Vec<EventId>,
    /// The first fault of each communicator and of each pair of ranks. Later calls there are not matched.
    pub faults: Vec<Fault>,
    /// By rank, how many calls its file has lost where it is cut.
    pub lost: Vec<u64>,
}

struct Matcher<'a> {
    job: &'a Job,
    matches: Matches,
    habits: &'a Habits<'a>,
}

pub fn matches<'a>(job: &'a Job, habits: &'a Habits<'a>) -> Matches {
    let mut collectives = vec![Vec::<Vec<EventId>>::new(); job.comms.len()];
    let mut messages = BTreeMap::<_, [Vec<EventId>; 2]>::new();
    for id in 0..job.event_count() as EventId {
        let call = job.call(id);
        let (comm, own, peer) =
            (call.seating.comm, call.seating.own, call.shape.other.unwrap_or(0));
        match call.shape.kind {
            Kind::Send => messages.entry((comm, own, peer)).or_default()[0].push(id),
            Kind::Recv => messages.entry((comm, peer, own)).or_default()[1].push(id),
            _ => {
                collectives[comm].resize_with(job.comms[comm].members.len(), Vec::new);
                collectives[comm][own as usize].push(id);
            }
        }
    }
    let (ring, lost) = ((0..job.event_count() as EventId).collect(), vec![0; job.ranks.len()]);
    let mut matcher = Matcher { job, habits, matches: Matches { ring, faults: Vec::new(), lost } };
    for (comm, calls) in job.comms.iter().zip(collectives) {
        matcher.collectives(&comm.members, &calls);
    }
    for ((comm, from, to), calls) in messages {
        matcher.messages([from, to].map(|own| job.comms[comm].members[own as usize]), &calls);
    }
    matcher.matches
}

impl Matcher<'_> {
    fn is_wrapped(&self, rank: u32) -> bool {
        self.job.source(rank).is_some_and(|it| it.is_wrapped)
    }

    fn have_finished(&self, parties: &[EventId]) -> bool {
        parties.iter().all(|&id| self.job.has_finished(id) == Some(true))
    }

    /// Whether a rank whose record has ended may have made the call all the same. A line that is
    /// cut stands for one call, and for more only if the others have finished them.
    fn is_excused(&mut self, rank: u32, parties: &[EventId]) -> bool {
        let Some(source) = self.job.source(rank) else { return true };
        let is_lost =
            source.is_cut && (self.matches.lost[rank as usize] == 0 || self.have_finished(parties));
        self.matches.lost[rank as usize] += u64::from(is_lost);
        is_lost
    }

    /// Gives whether the meeting is sound.
    fn meet(&mut self, parties: &[EventId], mut absent: Vec<u32>) -> bool {
        for (index, &id) in parties.iter().enumerate() {
            self.matches.ring[id as usize] = parties[(index + 1) % parties.len()];
        }
        absent.sort_unstable();
        let problems = [
            (Problem::Differs, vote::dissenters(self.job, self.habits, parties)),
            (Problem::Absent, absent),
        ];
        let before = self.matches.faults.len();
        for (problem, ranks) in problems.into_iter().filter(|(_, ranks)| !ranks.is_empty()) {
            self.matches.faults.push(Fault { problem, parties: parties.to_vec(), ranks });
        }
        self.matches.faults.len() == before
    }

    /// A ring buffer that has wrapped joins in at the call with the number of its oldest.
    fn collectives(&mut self, members: &[u32], calls: &[Vec<EventId>]) {
        let (job, mut parties) = (self.job, Vec::new());
        let has_record = |(_, rank): &(_, &u32)| job.source(**rank).is_some();
        let mut queues = Vec::from_iter(
            calls
                .iter()
                .zip(members)
                .filter(has_record)
                .map(|(calls, &rank)| (rank, &calls[..], !self.is_wrapped(rank))),
        );
        let number = |id: &EventId| job.call(*id).event.sequence;
        loop {
            let oldest = queues.iter().filter_map(|(_, calls, _)| calls.first().map(number)).min();
            let Some(oldest) = oldest else { return };
            let mut ended = Vec::new();
            parties.clear();
            for (rank, calls, has_begun) in &mut queues {
                match calls.split_first() {
                    Some((next, rest)) if *has_begun || number(next) == oldest => {
                        parties.push(*next);
                        (*calls, *has_begun) = (rest, true);
                    }
                    Some(_) => {}
                    None => ended.push((*rank, *has_begun)),
                }
            }
            let is_absent = |&(rank, has_begun): &(u32, bool)| {
                let has_forgotten =
                    !has_begun && parties.iter().any(|&id| job.has_finished(id) == Some(true));
                !has_forgotten && !self.is_excused(rank, &parties)
            };
            let absent = ended.into_iter().filter(is_absent).map(|(rank, _)| rank).collect();
            if !self.meet(&parties, absent) {
                return;
            }
        }
    }

    fn messages(&mut self, ranks: [u32; 2], calls: &[Vec<EventId>; 2]) {
        let [sends, receives] = self.aligned(ranks, calls);
        for turn in 0..sends.len().max(receives.len()) {
            let ends = [sends.get(turn), receives.get(turn)];
            let parties = Vec::from_iter(ends.into_iter().flatten().copied());
            let missing = (0..2).filter(|&end| ends[end].is_none()).map(|end| ranks[end]);
            let absent = missing.filter(|&rank| !self.is_excused(rank, &parties)).collect();
            if !self.meet(&parties, absent) {
                return;
            }
        }
    }

    /// Leaves out the messages whose other half has been overwritten. No number is common to both
    /// ends, so ring buffers are laid side by side at the last message that finished.
    fn aligned<'a>(&self, ranks: [u32; 2], calls: &'a [Vec<EventId>; 2]) -> [&'a [EventId]; 2] {
        let finished = calls.each_ref().map(|calls| {
            calls
                .iter()
                .rposition(|&id| self.job.has_finished(id) == Some(true))
                .map_or(0, |last| last + 1)
        });
        if !ranks.iter().any(|&rank| self.is_wrapped(rank)) {
            return [&calls[0], &calls[1]];
        }
        let shifted = |shift: isize| {
            let surplus = finished[0] as isize - finished[1] as isize + shift;
            let skips = [surplus, -surplus].map(|it| it.max(0) as usize);
            let may_skip = |end: usize| {
                skips[end] == 0 || self.is_wrapped(ranks[1 - end]) && skips[end] <= finished[end]
            };
            (may_skip(0) && may_skip(1)).then(|| [0, 1].map(|end| &calls[end][skips[end]..]))
        };
        let agree = |[sends, receives]: &[&[EventId]; 2]| {
            let mut pairs = sends.iter().zip(*receives).map(|(&send, &receive)| [send, receive]);
            let finished = sends.len().min(receives.len()).saturating_sub(1);
            // The very last may be the mismatch that stopped the job.
            pairs
                .by_ref()
                .take(finished)
                .all(|pair| !self.have_finished(&pair) || vote::agree(self.job, pair))
        };
        let mut tries = SHIFTS.into_iter().filter_map(shifted);
        tries.clone().find(agree).or(tries.next()).unwrap_or([&calls[0], &calls[1]])
    }
}
