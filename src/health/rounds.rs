//! Covers both directions of every pair of ranks with rounds of disjoint pairs.

use super::Path;

/// Each sender sends to the rank that is `shift` ahead of it, so that one send and one receive
/// describe a round of any size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub ranks: u32,
    pub shift: u32,
    /// In ascending order.
    pub senders: Vec<u32>,
}

impl Round {
    pub fn to_themselves(ranks: u32) -> Self {
        Self { ranks, shift: 0, senders: (0..ranks).collect() }
    }

    pub fn alone(ranks: u32, (from, to): Path) -> Self {
        Self { ranks, shift: (to + ranks - from) % ranks, senders: vec![from] }
    }

    pub fn paths(&self) -> impl Iterator<Item = Path> + '_ {
        self.senders.iter().map(|&from| (from, (from + self.shift) % self.ranks))
    }
}

/// A shift arranges the ranks in rings. Every second rank of a ring can send at once, and a ring
/// of odd length needs a third round.
pub fn all_pairs(ranks: u32) -> Vec<Round> {
    let mut rounds = Vec::new();
    for shift in 1..ranks {
        let (mut turns, mut is_placed) = ([const { Vec::new() }; 3], vec![false; ranks as usize]);
        for first in 0..ranks {
            let (mut rank, mut turn) = (first, 0);
            while !std::mem::replace(&mut is_placed[rank as usize], true) {
                let next = (rank + shift) % ranks;
                turns[if next == first && turn == 0 { 2 } else { turn }].push(rank);
                (rank, turn) = (next, 1 - turn);
            }
        }
        for mut senders in turns.into_iter().filter(|senders| !senders.is_empty()) {
            senders.sort();
            rounds.push(Round { ranks, shift, senders });
        }
    }
    rounds
}
