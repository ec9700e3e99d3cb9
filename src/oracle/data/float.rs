//! Float inputs whose sum or product is the same in every order, because nothing rounds.

use super::lane::{Giver, Lane, Recipe, pick};
use crate::oracle::format::{Float, ones};

/// Gives each element a random sign and a random power of two as its unit.
#[derive(Clone, Copy)]
pub struct Scale {
    pub float: Float,
    lowest: i32,
    choices: u64,
}

impl Scale {
    /// Units from 2^`lowest` to 2^`highest`.
    pub fn new(float: Float, lowest: i32, highest: i32) -> Self {
        Self { float, lowest, choices: (highest - lowest).max(0) as u64 + 1 }
    }

    /// The bits of `units * factor` units, negated if `sign` is odd. Rounds to nearest, ties
    /// toward zero, which keeps a doubled term outside the bound even in e5m2.
    #[inline(always)]
    pub fn bits<L: Lane>(self, hash: L, units: L, factor: f64, sign: L) -> L {
        let Float { bits, mantissa, bias, .. } = self.float;
        let dropped = L::MANTISSA - mantissa;
        let rounded = (units.float_times(factor) + L::of(ones(dropped) / 2)) >> dropped;
        let exponent = hash.below(self.choices) + L::of((self.lowest + bias - L::BIAS) as u64);
        rounded + (exponent << mantissa) + ((hash ^ sign) << (bits - 1))
    }
}

/// Whole numbers of alternating sign, none zero, whose total is known: position j holds
/// ±(link j + link j+1 + 1), so all links but the first cancel. Neither sign's total exceeds the
/// budget, and so no partial sum does.
#[derive(Clone, Copy)]
struct Chain {
    active: u64,
    link_mask: u64,
    first_most: u64,
    first_mask: u64,
}

impl Chain {
    fn new(ranks: u64, budget: u64) -> Self {
        let active = ranks.min(budget);
        let positives = active.div_ceil(2);
        let room = (budget * 3 / 8).saturating_sub(positives) / (active - 1).max(1);
        let link_mask = ones((room + 1).ilog2() as usize);
        let first_most = budget - positives - (active - 1) * link_mask;
        Self { active, link_mask, first_most, first_mask: ones(first_most.ilog2() as usize) }
    }

    /// The random words behind the two links of `position`; 0 past the last.
    #[inline(always)]
    fn words<L: Lane>(self, hash: L, position: L) -> (L, L) {
        let next = position + L::ONE;
        (hash.draw(position), pick(next < L::of(self.active), hash.draw(next), L::ZERO))
    }

    #[inline(always)]
    fn first_link<L: Lane>(self, word: L) -> L {
        L::of(self.first_most) - (word & L::of(self.first_mask))
    }

    #[inline(always)]
    fn magnitude<L: Lane>(self, position: L, (own, next): (L, L)) -> L {
        let mask = L::of(self.link_mask);
        pick(position == L::ZERO, self.first_link(own), own & mask) + (next & mask) + L::ONE
    }

    #[inline(always)]
    fn total<L: Lane>(self, first_word: L) -> L {
        self.first_link(first_word) + L::of(self.active % 2)
    }
}

/// A chain of units that fits the significand. Ranks beyond the chain give zero.
#[derive(Clone, Copy)]
pub struct Sum {
    ranks: u64,
    chain: Chain,
    scale: Scale,
    factor: f64,
}

impl Sum {
    /// Leaves room to scale any input by 2^±`margin`.
    pub fn new(float: Float, ranks: u64, margin: i32) -> Self {
        let highest = float.highest - float.precision() - margin;
        let scale = Scale::new(float, float.lowest + margin, highest);
        Self { ranks, chain: Chain::new(ranks, 1 << float.precision()), scale, factor: 1.0 }
    }

    /// `None` unless dividing by `ranks` is exact, both before and after the sum.
    pub fn average(float: Float, ranks: u64) -> Option<Self> {
        let lowest = float.lowest + ranks.ilog2() as i32;
        let highest = float.highest - float.precision();
        (ranks.is_power_of_two() && lowest <= highest).then(|| Self {
            scale: Scale::new(float, lowest, highest),
            factor: 1.0 / ranks as f64,
            ..Self::new(float, ranks, 0)
        })
    }
}

impl Recipe for Sum {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let position = hash.position(giver.rank, self.ranks);
        let units = self.chain.magnitude(position, self.chain.words(hash, position));
        let bits = self.scale.bits(hash, units, 1.0, position) + L::of(giver.unscale);
        pick(position < L::of(self.chain.active), bits, L::ZERO)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.scale.bits(hash, self.chain.total(hash.draw(L::ZERO)), self.factor, L::ZERO)
    }
}

/// The exponents form a chain and the signs telescope. One rank brings a full significand; ranks
/// beyond the chain give -1.
#[derive(Clone, Copy)]
pub struct Product {
    float: Float,
    ranks: u64,
    chain: Chain,
}

impl Product {
    pub fn new(float: Float, ranks: u64) -> Self {
        Self { float, ranks, chain: Chain::new(ranks, float.highest.min(-float.lowest) as u64) }
    }

    /// Takes the sign from the top bit of `sign`.
    #[inline(always)]
    fn bits<L: Lane>(self, sign: L, exponent: L, fraction: L) -> L {
        let Float { bits, mantissa, bias, .. } = self.float;
        (sign >> (L::BITS - 1) << (bits - 1))
            | ((exponent + L::of(bias as u64)) << mantissa)
            | (fraction & L::of(ones(mantissa)))
    }
}

impl Recipe for Product {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let position = hash.position(giver.rank, self.ranks);
        let (own, next) = self.chain.words(hash, position);
        let exponent = self.chain.magnitude(position, (own, next)).signed_by(hash ^ position);
        let fraction = pick(position == L::ZERO, (hash ^ (own >> 8)) >> 1, L::ZERO);
        let minus_one = self.bits(!L::ZERO, L::ZERO, L::ZERO);
        let active = position < L::of(self.chain.active);
        pick(active, self.bits(own ^ next, exponent, fraction), minus_one)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        let first = hash.draw(L::ZERO);
        let sign = first ^ (L::of(self.ranks - self.chain.active) << (L::BITS - 1));
        self.bits(sign, self.chain.total(first).signed_by(hash), (hash ^ (first >> 8)) >> 1)
    }
}
