//! Tells whether calls that wait for each other in a circle stopped the job.

use std::collections::HashMap;

use super::{Fault, Order, Problem, vote};
use crate::import::job::{EventId, Job};

pub fn find(job: &Job, order: &Order, circle: &mut [EventId]) -> Option<Fault> {
    circle.sort_unstable();
    // A log does not show every group, so neighbouring messages get the benefit of the doubt.
    let together = |&a: &EventId, &b: &EventId| {
        let (a, b) = (job.call(a), job.call(b));
        let may_be_grouped =
            !job.has_groups && a.shape.kind.is_message() && b.shape.kind.is_message();
        a.event.is_grouped_with(b.event) || may_be_grouped
    };
    let ranks = || circle.chunk_by(|&a, &b| job.rank_of(a) == job.rank_of(b));
    if ranks().all(|own| own.chunk_by(together).nth(1).is_none()) || !may_have_stopped(job, ranks())
    {
        return None;
    }
    let launches = Vec::from_iter(ranks().map(|own| Vec::from_iter(own.chunk_by(together))));
    let parties = stalled(order, &launches);
    let meeting = |id| order.meeting(id).min();
    let odd = vote::outvoted(&parties, meeting)
        .filter(|odd| !odd.is_empty())
        .unwrap_or_else(|| parties.clone());
    let ranks = odd.into_iter().map(|id| job.rank_of(id)).collect();
    (!parties.is_empty()).then_some(Fault { problem: Problem::Deadlock, parties, ranks })
}

/// Calls on different streams can pass each other, and a small send does not wait for its receive.
fn may_have_stopped<'a>(job: &Job, ranks: impl Iterator<Item = &'a [EventId]>) -> bool {
    let (mut is_in_line, mut is_last, mut is_pending, mut is_known) = (true, false, false, true);
    for own in ranks {
        let (first, last) = (job.call(own[0]), own[own.len() - 1]);
        is_in_line &= own
            .iter()
            .map(|&id| job.call(id).shape)
            .all(|it| it.stream == first.shape.stream && !it.kind.is_message());
        is_last |= last + 1 == job.events_of(first.rank).end;
        for &id in own {
            is_pending |= job.has_finished(id) == Some(false);
            is_known &= job.has_finished(id).is_some();
        }
    }
    if is_known { is_pending } else { is_in_line || is_last }
}

/// Lets each rank launch its next calls once its last have met their peers. Gives for each rank
/// that does not get through a call at which it waits.
fn stalled(order: &Order, launches: &[Vec<&[EventId]>]) -> Vec<EventId> {
    let mut owners = HashMap::new();
    for (rank, own) in launches.iter().enumerate() {
        owners.extend(own.iter().copied().flatten().map(|&id| (id, rank)));
    }
    let mut meetings = HashMap::new();
    // By meeting, how many of its calls have not been launched.
    let mut awaited = Vec::new();
    for &id in owners.keys() {
        if !meetings.contains_key(&id) {
            meetings.extend(order.meeting(id).map(|party| (party, awaited.len())));
            awaited.push(order.meeting(id).count());
        }
    }
    // By rank: how many launches it has made, and how many calls of the last are open.
    let (mut progress, mut ready) =
        (vec![(0, 0); launches.len()], Vec::from_iter(0..launches.len()));
    while let Some(rank) = ready.pop() {
        let Some(&launch) = launches[rank].get(progress[rank].0) else { continue };
        progress[rank] = (progress[rank].0 + 1, launch.len());
        for id in launch {
            awaited[meetings[id]] -= 1;
            for party in order.meeting(*id).take_while(|_| awaited[meetings[id]] == 0) {
                progress[owners[&party]].1 -= 1;
                ready.extend((progress[owners[&party]].1 == 0).then_some(owners[&party]));
            }
        }
    }
    let waiting = launches.iter().zip(progress).filter(|(_, (_, open))| *open > 0);
    waiting
        .filter_map(|(own, (made, _))| {
            own[made - 1].iter().copied().find(|id| awaited[meetings[id]] > 0)
        })
        .collect()
}
