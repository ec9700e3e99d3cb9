//! The counts of an all-to-all, from what each rank recorded of it.

use std::collections::HashMap;

use super::cast::Team;
use crate::import::job::{Job, Pieces, Recorded};

/// A row for each sender that is kept. A rank without a record does as the first that has one.
pub fn of_pieces(job: &Job, parties: &[Recorded], team: &Team) -> Vec<Vec<u64>> {
    let size = job.comms[parties[0].seating.comm].members.len();
    let known = HashMap::<u32, &Pieces>::from_iter(
        parties.iter().map(|&it| (it.seating.own, job.pieces(it))),
    );
    let of = |own: u32| known.get(&own).copied().unwrap_or(job.pieces(parties[0]));
    let kept = || team.members.iter().map(|member| member.0);
    if known.values().all(|pieces| pieces.sent.len() == size) {
        let count = |from: u32, to: u32| match (known.contains_key(&from), known.get(&to)) {
            (false, Some(receiver)) => receiver.received[from as usize],
            _ => of(from).sent[to as usize],
        };
        return kept().map(|from| kept().map(|to| count(from, to)).collect()).collect();
    }
    // Only the sums are known, so each sender's is shared out by the room that the receivers have left.
    let mut room = Vec::from_iter((0..size as u32).map(|own| of(own).received.iter().sum::<u64>()));
    let mut row = |from: u32| {
        let (mut left, mut all_room) =
            (of(from).sent.iter().sum::<u64>(), room.iter().sum::<u64>());
        let shares = Vec::from_iter(room.iter_mut().map(|room| {
            let share = ((u128::from(left) * u128::from(*room))
                .checked_div(all_room.into())
                .unwrap_or(0) as u64)
                .min(*room);
            (left, all_room, *room) = (left - share, all_room - *room, *room - share);
            share
        }));
        kept().map(|to| shares[to as usize]).collect()
    };
    kept().map(&mut row).collect()
}
