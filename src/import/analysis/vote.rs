//! Which ranks of a meeting differ from the others.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::habits::Habits;
use crate::import::job::{EventId, Form, Job, Kind, Pieces};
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
pub fn dissenters(job: &Job, habits: &Habits, parties: &[EventId]) -> Vec<u32> {
    let losers = match parties.iter().all(|&id| agree(job, [id, parties[0]])) {
        true if job.call(parties[0]).shape.kind.has_pieces() => with_wrong_pieces(job, parties),
        true => return Vec::new(),
        false => outvoted(parties, |id| signature(job, id))
            .or_else(|| habits.oddest(parties))
            .unwrap_or_else(|| parties.to_vec()),
    };
    let mut ranks = Vec::from_iter(losers.into_iter().map(|id| job.rank_of(id)));
    ranks.sort_unstable();
    ranks.dedup();
    ranks
}

/// Those who do not vote with the largest side, if one is the largest.
fn outvoted<V: Eq + Hash>(
    parties: &[EventId],
    vote: impl Fn(EventId) -> V,
) -> Option<Vec<EventId>> {
    let mut sides = HashMap::new();
    parties.iter().for_each(|&id| *sides.entry(vote(id)).or_insert(0) += 1);
    let most = *sides.values().max()?;
    let is_clear = sides.values().filter(|&&votes| votes == most).count() == 1;
    is_clear.then(|| parties.iter().copied().filter(|&id| sides[&vote(id)] < most).collect())
}

/// Each of `held` is the call at which a rank is held up. Where the largest share of a
/// communicator's ranks are at one kind of call, its other ranks should be there too.
pub fn strays(job: &Job, held: &[EventId]) -> Option<Vec<EventId>> {
    let venue = |id: EventId| (job.call(id).seating.comm, job.call(id).shape.kind.is_message());
    let mut present = HashMap::new();
    held.iter().for_each(|&id| *present.entry(venue(id)).or_insert(0) += 1);
    let share = |(&(comm, _), &count): (&(usize, bool), &usize)| {
        let size = job.comms[comm].members.len();
        (count < size).then_some((count * 1_000_000 / size, count))
    };
    let best = present.iter().filter_map(share).max()?;
    let [right] =
        Vec::from_iter(present.iter().filter(|&it| share(it) == Some(best)).map(|it| *it.0))[..]
    else {
        return None;
    };
    let members = HashSet::<&u32>::from_iter(&job.comms[right.0].members);
    let is_stray = |id: &EventId| venue(*id) != right && members.contains(&job.rank_of(*id));
    Some(Vec::from_iter(held.iter().copied().filter(is_stray))).filter(|strays| !strays.is_empty())
}

/// What one rank sends to another, that one must receive.
fn with_wrong_pieces(job: &Job, parties: &[EventId]) -> Vec<EventId> {
    let size = job.comms[job.call(parties[0]).seating.comm].members.len();
    let all = Vec::from_iter(
        parties.iter().map(|&id| (job.call(id).seating.own as usize, job.pieces(job.call(id)))),
    );
    if all.iter().all(|(_, pieces)| pieces.sent.len() == size) {
        let quarrels = Vec::from_iter(all.iter().map(|&(own, mine)| {
            let differs = |(peer, theirs): &&(usize, &Pieces)| {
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
    // Only sums are known. Unequal ones are right if they add up, unless they look like equal splits
    // of which one has another size.
    let sums =
        all.iter().map(|(_, it)| [&it.sent, &it.received].map(|counts| counts.iter().sum::<u64>()));
    let adds_up = parties.len() < size
        || sums
            .clone()
            .map(|[sent, received]| i128::from(sent) - i128::from(received))
            .sum::<i128>()
            == 0;
    let odd = outvoted(parties, |id| job.call(id).event.count)
        .filter(|odd| 2 * odd.len() < parties.len());
    match (adds_up, odd) {
        (false, odd) => odd.filter(|odd| !odd.is_empty()).unwrap_or_else(|| parties.to_vec()),
        (true, Some(odd)) if sums.clone().all(|[sent, received]| sent == received) => odd,
        (true, _) => Vec::new(),
    }
}
