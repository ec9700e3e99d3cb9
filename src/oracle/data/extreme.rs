//! Inputs for min and max: one rank wins each element, and the others are strictly worse.

use super::lane::{Giver, Lane, Recipe, pick};
use crate::oracle::format::{Format, ones};

/// Works on scores, which number the type's values from the worst, 0, to the best.
#[derive(Clone, Copy)]
pub struct Extreme {
    ranks: u64,
    bits: usize,
    is_min: bool,
    best: u64,
    /// How many values are negative.
    negatives: u64,
    /// The bits of the smallest positive float in use; `None` for integers.
    smallest: Option<u64>,
}

impl Extreme {
    pub fn new(format: Format, ranks: u64, is_min: bool) -> Self {
        let bits = format.bits();
        let (best, negatives, smallest) = match format {
            Format::Int(int) => (ones(bits), u64::from(int.signed) << (bits - 1), None),
            Format::Float(float) => {
                let negatives = ((float.highest - float.lowest + 1) as u64) << float.mantissa;
                let smallest = ((float.lowest + float.bias) as u64) << float.mantissa;
                (2 * negatives - 1, negatives, Some(smallest))
            }
        };
        Self { ranks, bits, is_min, best, negatives, smallest }
    }

    #[inline(always)]
    fn winner<L: Lane>(self, hash: L) -> L {
        hash.draw(L::ZERO).up_to(self.best).max(L::ONE)
    }

    #[inline(always)]
    fn value<L: Lane>(self, score: L) -> L {
        let ascending = pick(self.is_min, L::of(self.best) - score, score);
        let int = ascending - L::of(self.negatives);
        let negative = ascending < L::of(self.negatives);
        let float = pick(negative, !int | (L::ONE << (self.bits - 1)), int);
        pick(self.smallest.is_some(), float + L::of(self.smallest.unwrap_or(0)), int)
    }
}

impl Recipe for Extreme {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let winner = self.winner(hash);
        let runner_up = winner - L::ONE;
        let chance = hash.draw(L::of(giver.rank + 1));
        // Half the losers are anywhere below; the others share some leading bits with the winner.
        let closeness = ((chance ^ hash) >> 1) & L::of(self.bits as u64 - 1);
        let closeness = pick((chance ^ (hash >> 8)).is_odd(), closeness, L::ZERO);
        let loser = runner_up - ((runner_up & chance) >> closeness.get() as usize);
        self.value(pick(hash.position(giver.rank, self.ranks) == L::ZERO, winner, loser))
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.value(self.winner(hash))
    }
}
