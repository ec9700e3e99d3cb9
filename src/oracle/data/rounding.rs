//! Float inputs for results that the API lets round, and the bound on how far they may.

use super::float::Scale;
use super::lane::{Giver, Lane, Recipe, pick};
use crate::oracle::format::{Float, power_of_two};

/// Terms of one sign and one exponent with full significands. Each is a middle value plus the
/// distance between two posts of a closed fence, so `active` of them add up to `active` middles.
#[derive(Clone, Copy)]
pub struct Rounded {
    ranks: u64,
    active: u64,
    scale: Scale,
    factor: f64,
    /// An eighth of 2^precision.
    eighth: u64,
    /// In units in the last place.
    pub bound: u64,
}

impl Rounded {
    /// For three ranks or more; the sum of two does not depend on their order.
    pub fn sum(float: Float, ranks: u64) -> Self {
        let active = most_terms(float, ranks).max(3);
        // With three terms, the first sum is off by at most half of the result's last place.
        let bound = if active == 3 { 1 } else { bound(float, active - 1) };
        Self::new(float, ranks, active, 1, bound)
    }

    /// Not for fp8, where the bound would hide a missing term.
    pub fn average(float: Float, ranks: u64) -> Self {
        let active = most_terms(float, ranks);
        Self::new(float, ranks, active, ranks, bound(float, active + 1))
    }

    fn new(float: Float, ranks: u64, active: u64, divisor: u64, bound: u64) -> Self {
        let lowest = float.lowest - float.mantissa as i32 + log2_up(divisor) + 1;
        let highest = float.highest - float.precision() - log2_up(active);
        let (scale, eighth) = (Scale::new(float, lowest, highest), 1 << (float.precision() - 3));
        Self { ranks, active, scale, factor: active as f64 / divisor as f64, eighth, bound }
    }

    #[inline(always)]
    fn middle<L: Lane>(self, hash: L) -> L {
        L::of(5 * self.eighth) + (hash.draw(-L::ONE) & L::of(2 * self.eighth - 1))
    }
}

impl Recipe for Rounded {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let position = hash.position(giver.rank, self.ranks);
        let next = pick(position == L::of(self.active - 1), L::ZERO, position + L::ONE);
        let mask = L::of((self.eighth - 1).max(1));
        let units = self.middle(hash) + (hash.draw(position) & mask) - (hash.draw(next) & mask);
        pick(position < L::of(self.active), self.scale.bits(hash, units, 1.0, L::ZERO), L::ZERO)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.scale.bits(hash, self.middle(hash), self.factor, L::ZERO)
    }
}

/// How many representable numbers can lie between the expected value and a result whose terms
/// each met at most `roundings` roundings. A rounding has a relative error of at most
/// u = 2^-precision, a last place is at least u relative, and the expected value rounds once too.
fn bound(float: Float, roundings: u64) -> u64 {
    let (u, roundings) = (power_of_two(-float.precision()), roundings as f64 + 1.0);
    (roundings / (1.0 - roundings * u)).ceil() as u64
}

/// The most terms of which each is worth more than twice the bound. A term is at least 4/5 of the
/// middle, and a last place at most 2u relative.
fn most_terms(float: Float, ranks: u64) -> u64 {
    let places = 0.4 * power_of_two(float.precision());
    let fits = |terms: u64| places / terms as f64 > 2.0 * bound(float, terms + 1) as f64;
    let ceiling = ranks.min((places / 2.0).sqrt() as u64);
    (1..=ceiling).rev().find(|&terms| fits(terms)).unwrap_or(1)
}

fn log2_up(value: u64) -> i32 {
    value.next_power_of_two().ilog2() as i32
}

/// The fp8 average of +1, +1 and -1 units. Every partial sum is 0, ±1 or 2 times one number, so
/// only 1/n rounds.
#[derive(Clone, Copy)]
pub struct Triple {
    ranks: u64,
    scale: Scale,
    factor: f64,
    /// In units in the last place.
    pub bound: u64,
}

impl Triple {
    pub fn average(float: Float, ranks: u64) -> Self {
        let lowest = float.lowest + log2_up(ranks) + 1;
        let (exact, lift) = (1.0 / ranks as f64, power_of_two(log2_up(ranks)));
        let result = |factor: f64| float.encode(factor * lift);
        // A library may hold 1/n in f16, or in fp8, where it can be subnormal. One that lets it
        // round to zero averages nothing, and gets no allowance.
        let half = Float::HALF.round(exact);
        let factors = [half, float.round(exact), float.round(half)];
        let distances = factors.iter().filter(|&&factor| factor > 0.0);
        let bound = distances.map(|&factor| result(factor).abs_diff(result(exact))).max();
        Self {
            ranks,
            scale: Scale::new(float, lowest, float.highest - 1),
            factor: float.decode(result(exact)) / lift,
            bound: bound.unwrap_or(0),
        }
    }
}

impl Recipe for Triple {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let position = hash.position(giver.rank, self.ranks);
        pick(position < L::of(3), self.scale.bits(hash, L::ONE, 1.0, position), L::ZERO)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.scale.bits(hash, L::ONE, self.factor, L::ZERO)
    }
}
