//! Integer inputs whose wrapped sum, average or product is known without adding them up.

use super::lane::{Giver, Lane, Recipe, pick};
use crate::oracle::format::{Int, ones};

/// Post `index` of a fence. Neighbouring posts differ within their lowest `bits` bits, because one
/// of those, chosen by the hash, is the parity of the index.
#[inline(always)]
fn post<L: Lane>(hash: L, index: L, bits: usize) -> L {
    let marker = L::ONE << (hash & L::of(bits as u64 - 1)).get() as usize;
    (hash.draw(index) & !marker) | pick(index.is_odd(), marker, L::ZERO)
}

/// Each rank gives the distance between two posts, so the sum telescopes.
#[derive(Clone, Copy)]
pub struct Sum {
    pub int: Int,
    pub ranks: u64,
}

impl Sum {
    #[inline(always)]
    fn post<L: Lane>(self, hash: L, index: u64) -> L {
        post(hash, L::of(index), self.int.bits)
    }
}

impl Recipe for Sum {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        (self.post(hash, giver.rank + 1) - self.post(hash, giver.rank)) * L::of(giver.unscale)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.post(hash, self.ranks) - self.post(hash, 0)
    }
}

/// Picks quotient and remainder, then puts the last post where the wrapped sum needs it.
#[derive(Clone, Copy)]
pub struct Average {
    sum: Sum,
    largest: u64,
    largest_quotient: u64,
}

impl Average {
    pub fn new(int: Int, ranks: u64) -> Self {
        let largest = ones(int.bits - usize::from(int.signed));
        Self { sum: Sum { int, ranks }, largest, largest_quotient: largest / ranks }
    }

    #[inline(always)]
    fn quotient<L: Lane>(self, hash: L) -> L {
        hash.draw(-L::ONE).up_to(self.largest_quotient)
    }

    #[inline(always)]
    fn sign<L: Lane>(self, hash: L) -> L {
        (hash >> 8) & L::of(self.sum.int.signed.into())
    }
}

impl Recipe for Average {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let Sum { ranks, .. } = self.sum;
        let is_last = giver.rank + 1 == ranks;
        let whole = self.quotient(hash) * L::of(ranks);
        let remainder = (hash >> 16).below(ranks).min(L::of(self.largest) - whole);
        let sum = (whole + remainder).signed_by(self.sign(hash));
        let next = self.sum.post(hash, if is_last { 0 } else { giver.rank + 1 });
        next + pick(is_last, sum, L::ZERO) - self.sum.post(hash, giver.rank)
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        self.quotient(hash).signed_by(self.sign(hash))
    }
}

/// Two leaders give any odd numbers. The others give ±(1 + a·2^(bits/2)), and in a wrapped product
/// of those the a's add up. Nothing is even, so the product never decays to zero.
#[derive(Clone, Copy)]
pub struct Product {
    pub int: Int,
    pub ranks: u64,
}

impl Product {
    #[inline(always)]
    fn post<L: Lane>(self, hash: L, index: L) -> L {
        post(hash, index, self.int.bits / 2)
    }

    #[inline(always)]
    fn leader<L: Lane>(self, post: L) -> L {
        ((post | L::ONE) & L::of(ones(self.int.bits))).max(L::of(3))
    }

    #[inline(always)]
    fn followers<L: Lane>(self, from: L, to: L) -> L {
        (((to - from) << (self.int.bits / 2)) + L::ONE).signed_by((to ^ from) >> (L::BITS - 1))
    }
}

impl Recipe for Product {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let position = hash.position(giver.rank, self.ranks);
        let (own, next) = (self.post(hash, position), self.post(hash, position + L::ONE));
        pick(position < L::of(2), self.leader(own), self.followers(own, next))
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        let first = self.leader(self.post(hash, L::ZERO));
        let second = self.leader(self.post(hash, L::ONE));
        let rest = self.followers(self.post(hash, L::of(2)), self.post(hash, L::of(self.ranks)));
        first * pick(self.ranks > 1, second * rest, L::ONE)
    }
}

/// The number that `odd` must be multiplied by to give 1, by Newton's iteration.
pub fn inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(guess))))
}
