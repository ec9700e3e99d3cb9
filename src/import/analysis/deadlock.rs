//! Tells whether calls that wait for each other in a circle stopped the job.

use std::collections::HashMap;

use super::habits::Habits;
use super::{Fault, Order, Problem, vote};
use crate::import::job::{EventId, Job, Kind};

/// A send of up to so much fits in the library's buffers, and need not wait for its receive.
const MOST_BUFFERED_BYTES: u64 = 4 << 20;
/// A host gets no further ahead of a stream that is stuck.
const MOST_QUEUED: u32 = 1024;

/// With whether it is sure that the job stopped there.
pub fn find(
    job: &Job,
    habits: &Habits,
    order: &Order,
    circle: &mut [EventId],
) -> Option<(Fault, bool)> {
    circle.sort_unstable();
    // A log does not show every group, so neighbouring messages get the benefit of the doubt
    // unless `opCount` has advanced between them.
    let together = |&a: &EventId, &b: &EventId| {
        let (a, b) = (job.call(a), job.call(b));
        let is_in_doubt = !job.has_groups
            && (a.shape.seat != b.shape.seat || a.event.sequence == b.event.sequence);
        a.event.is_grouped_with(b.event)
            || (is_in_doubt && a.shape.kind.is_message() && b.shape.kind.is_message())
    };
    let ranks = || circle.chunk_by(|&a, &b| job.rank_of(a) == job.rank_of(b));
    if ranks().all(|own| own.chunk_by(together).nth(1).is_none()) {
        return None;
    }
    let is_known = circle.iter().all(|&id| job.has_finished(id).is_some());
    let later_calls =
        |own: &[EventId]| job.events_of(job.rank_of(own[0])).end - own[own.len() - 1] - 1;
    let is_last = ranks().any(|own| later_calls(own) == 0);
    // Calls on different streams can pass each other.
    let stream = |id: &EventId| job.call(*id).shape.stream;
    let is_in_line = ranks().all(|own| own.iter().all(|id| stream(id) == stream(&own[0])));
    let is_pending = circle.iter().any(|&id| job.has_finished(id) == Some(false));
    if !is_pending && (is_known || !is_in_line && ranks().any(|own| later_calls(own) > MOST_QUEUED))
    {
        return None;
    }
    let waits = |id: EventId| {
        let call = job.call(id);
        let is_large =
            is_last && call.event.count * call.shape.datatype.bytes() > MOST_BUFFERED_BYTES;
        call.shape.kind != Kind::Send || job.has_finished(id).map_or(is_large, |has| !has)
    };
    let launches = Vec::from_iter(ranks().map(|own| Vec::from_iter(own.chunk_by(together))));
    let parties = stalled(order, &launches, waits);
    let out_of_line =
        Some(&parties).filter(|it| !it.is_empty()).and_then(|it| habits.out_of_line(it));
    let is_sure = is_pending || is_in_line || is_last || out_of_line.is_some();
    let odd =
        out_of_line.or_else(|| vote::strays(job, &parties)).or_else(|| habits.oddest(&parties));
    let odd = odd.unwrap_or_else(|| parties.clone());
    let ranks = odd.into_iter().map(|id| job.rank_of(id)).collect();
    (!parties.is_empty()).then_some((Fault { problem: Problem::Deadlock, parties, ranks }, is_sure))
}

/// Lets each rank launch its next calls once its last have met their peers. Gives for each rank
/// that does not get through a call at which it waits.
fn stalled(
    order: &Order,
    launches: &[Vec<&[EventId]>],
    waits: impl Fn(EventId) -> bool,
) -> Vec<EventId> {
    let mut owners = HashMap::new();
    for (rank, own) in launches.iter().enumerate() {
        owners.extend(own.iter().copied().flatten().map(|&id| (id, rank)));
    }
    // By meeting, how many of its calls have not been launched.
    let (mut meetings, mut awaited) = (HashMap::new(), Vec::new());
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
        progress[rank] = (progress[rank].0 + 1, launch.iter().filter(|&&id| waits(id)).count());
        ready.extend((progress[rank].1 == 0).then_some(rank));
        for id in launch {
            awaited[meetings[id]] -= 1;
            let met = order.meeting(*id).take_while(|_| awaited[meetings[id]] == 0);
            for owner in met.filter(|&party| waits(party)).map(|party| owners[&party]) {
                progress[owner].1 -= 1;
                ready.extend((progress[owner].1 == 0).then_some(owner));
            }
        }
    }
    let is_open = |id: &EventId| waits(*id) && awaited[meetings[id]] > 0;
    let waiting = launches.iter().zip(progress).filter(|(_, (_, open))| *open > 0);
    waiting.filter_map(|(own, (made, _))| own[made - 1].iter().copied().find(is_open)).collect()
}
