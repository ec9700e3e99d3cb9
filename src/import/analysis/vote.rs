//! Which ranks of a meeting differ from the others.

use std::collections::HashMap;
use std::hash::Hash;

use crate::import::job::{EventId, Form, Job, Kind};
use crate::model::Collective;

/// What all ranks must give alike.
pub fn signature(job: &Job, id: EventId) -> impl Copy + Eq + Hash + use<> {
    let call = job.call(id);
    let (shape, count) =
        (call.shape, if call.shape.kind.has_pieces() { 0 } else { call.event.count });
    let kind = match shape.kind {
        Kind::Recv => Kind::Send,
        Kind::Collective(Collective::LegacyBroadcast) => Kind::Collective(Collective::Broadcast),
        other => other,
    };
    // In the flight recorder only the root knows that it is one.
    let root = shape.other.filter(|_| !kind.is_message() && job.form != Form::Flight);
    (kind, shape.datatype, count, shape.op, shape.has_bias, root)
}

pub fn agree(job: &Job, [a, b]: [EventId; 2]) -> bool {
    signature(job, a) == signature(job, b)
}

/// In ascending order, and none if all agree. Where no side wins, all are named.
pub fn dissenters(job: &Job, parties: &[EventId]) -> Vec<u32> {
    let losers = match parties.iter().all(|&id| agree(job, [id, parties[0]])) {
        true if job.call(parties[0]).shape.kind.has_pieces() => with_wrong_pieces(job, parties),
        true => return Vec::new(),
        false => outvoted(parties, |id| signature(job, id))
            .unwrap_or_else(|| without_precedent(job, parties)),
    };
    let mut ranks = Vec::from_iter(losers.into_iter().map(|id| job.rank_of(id)));
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

/// Those who do not vote with the largest side, if one is the largest.
pub fn outvoted<V: Eq + Hash>(
    parties: &[EventId],
    vote: impl Fn(EventId) -> V,
) -> Option<Vec<EventId>> {
    let mut sides = HashMap::new();
    parties.iter().for_each(|&id| *sides.entry(vote(id)).or_insert(0) += 1);
    let most = *sides.values().max()?;
    let is_clear = sides.values().filter(|&&votes| votes == most).count() == 1;
    is_clear.then(|| parties.iter().copied().filter(|&id| sides[&vote(id)] < most).collect())
}

/// A job repeats itself, so in a tie the call that its rank has never made before is the odd one.
fn without_precedent(job: &Job, parties: &[EventId]) -> Vec<EventId> {
    let is_new = |&id: &EventId| {
        let call = job.call(id);
        let is_same = |earlier: EventId| {
            job.call(earlier).shape.seat == call.shape.seat && agree(job, [id, earlier])
        };
        !(job.events_of(call.rank).start..id).rev().take(100_000).any(is_same)
    };
    let new = Vec::from_iter(parties.iter().copied().filter(is_new));
    if new.is_empty() { parties.to_vec() } else { new }
}

/// What one rank sends to another, that one must receive.
fn with_wrong_pieces(job: &Job, parties: &[EventId]) -> Vec<EventId> {
    let size = job.comms[job.call(parties[0]).seating.comm].members.len();
    let all = Vec::from_iter(
        parties.iter().map(|&id| (job.call(id).seating.own as usize, job.pieces(job.call(id)))),
    );
    if all.iter().all(|(_, pieces)| pieces.sent.len() == size) {
        let quarrels = Vec::from_iter(all.iter().map(|&(own, mine)| {
            let differs = |(peer, theirs): &&(usize, &crate::import::job::Pieces)| {
                mine.sent[*peer] != theirs.received[own] || mine.received[*peer] != theirs.sent[own]
            };
            all.iter().filter(differs).count()
        }));
        let most = quarrels.iter().copied().max().unwrap_or(0).max(1);
        return parties
            .iter()
            .zip(quarrels)
            .filter(|(_, own)| *own == most)
            .map(|(&id, _)| id)
            .collect();
    }
    // Only sums are known. Unequal ones are right if they add up, unless they stopped the job.
    let sums =
        all.iter().map(|(_, it)| [&it.sent, &it.received].map(|counts| counts.iter().sum::<u64>()));
    let adds_up = parties.len() < size
        || sums
            .clone()
            .map(|[sent, received]| i128::from(sent) - i128::from(received))
            .sum::<i128>()
            == 0;
    let is_stuck =
        parties.len() == size && parties.iter().any(|&id| job.has_finished(id) == Some(false));
    let odd = outvoted(parties, |id| job.call(id).event.count)
        .filter(|odd| 2 * odd.len() < parties.len());
    match (adds_up, odd) {
        (false, odd) => odd.filter(|odd| !odd.is_empty()).unwrap_or_else(|| parties.to_vec()),
        (true, Some(odd)) if is_stuck && sums.clone().all(|[sent, received]| sent == received) => {
            odd
        }
        (true, _) => Vec::new(),
    }
}
