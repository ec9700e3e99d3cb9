//! The arithmetic of one vector lane, and the loop that runs a recipe over many elements.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Neg, Not, Shl, Shr, Sub};

use multiversion::multiversion;

use crate::model::derive_key;

/// Elements that share a 64-bit key, so that a 32-bit lane can index any buffer.
const KEY_SPAN: u64 = 1 << 20;

/// A wrapping word: 64 bits for 8-byte types, 32 bits for all others.
pub trait Lane:
    Copy
    + Ord
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<usize, Output = Self>
    + Shr<usize, Output = Self>
{
    const BITS: usize;
    /// Of the hardware float that is as wide as the lane.
    const MANTISSA: usize;
    const BIAS: i32;
    const ZERO: Self;
    const ONE: Self;
    const MIXERS: [Self; 3];

    /// Truncates.
    fn of(value: u64) -> Self;
    fn get(self) -> u64;
    /// The bits of `self * factor` as a hardware float. `self` must fit its significand.
    fn float_times(self, factor: f64) -> Self;

    #[inline(always)]
    fn fold(self) -> Self {
        self ^ (self >> (Self::BITS / 2))
    }

    /// Another random word from this random word, one for each `salt`.
    #[inline(always)]
    fn draw(self, salt: Self) -> Self {
        (((self + salt) * Self::MIXERS[1]).fold() * Self::MIXERS[2]).fold()
    }

    /// A number below `limit`, at most 2^16, from the lowest 16 bits.
    #[inline(always)]
    fn below(self, limit: u64) -> Self {
        ((self & Self::of(0xffff)) * Self::of(limit)) >> 16
    }

    /// A number up to `most`, from as many of the lowest bits as that has.
    #[inline(always)]
    fn up_to(self, most: u64) -> Self {
        let word = self & Self::of(u64::MAX >> (most | 1).leading_zeros());
        pick(word > Self::of(most), word - Self::of(most) - Self::ONE, word)
    }

    #[inline(always)]
    fn is_odd(self) -> bool {
        self & Self::ONE != Self::ZERO
    }

    /// Negated if `sign` is odd.
    #[inline(always)]
    fn signed_by(self, sign: Self) -> Self {
        pick(sign.is_odd(), -self, self)
    }

    /// The position of `rank` in the rotation that bits 16 to 31 choose.
    #[inline(always)]
    fn position(self, rank: u64, ranks: u64) -> Self {
        let turned = (self >> 16).below(ranks) + Self::of(rank);
        turned.min(turned - Self::of(ranks))
    }
}

macro_rules! lane {
    ($word:ty, $signed:ty, $float:ty, $mixers:expr) => {
        impl Lane for Wrapping<$word> {
            const BITS: usize = <$word>::BITS as usize;
            const MANTISSA: usize = <$float>::MANTISSA_DIGITS as usize - 1;
            const BIAS: i32 = <$float>::MAX_EXP - 1;
            const ZERO: Self = Wrapping(0);
            const ONE: Self = Wrapping(1);
            const MIXERS: [Self; 3] =
                [Wrapping($mixers[0]), Wrapping($mixers[1]), Wrapping($mixers[2])];

            #[inline(always)]
            fn of(value: u64) -> Self {
                Wrapping(value as $word)
            }

            #[inline(always)]
            fn get(self) -> u64 {
                self.0.into()
            }

            #[inline(always)]
            fn float_times(self, factor: f64) -> Self {
                Wrapping((self.0 as $signed as $float * factor as $float).to_bits())
            }
        }
    };
}
lane!(u32, i32, f32, [0x9e37_79b1, 0x7feb_352d, 0x846c_a68b]);
lane!(u64, i64, f64, [0x9e37_79b9_7f4a_7c15, 0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb]);

/// A choice between two values already computed, which vectorises where a branch may not.
#[inline(always)]
pub fn pick<L: Lane>(condition: bool, yes: L, no: L) -> L {
    if condition { yes } else { no }
}

/// The rank whose input is wanted.
#[derive(Clone, Copy)]
pub struct Giver {
    pub rank: u64,
    /// What undoes the rank's PreMulSum scalar: a factor for integers, a summand for the bits of
    /// floats.
    pub unscale: u64,
}

/// Builds every rank's input and their reduction from an element's `hash`, each in constant time.
/// Bits above the element's width are ignored.
pub trait Recipe: Copy + Send + Sync + 'static {
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L;
    fn result<L: Lane>(self, hash: L) -> L;
}

/// A run of elements to generate.
#[derive(Clone, Copy)]
pub struct Run {
    pub key: u64,
    pub first: u64,
    pub width: usize,
    /// `None` asks for the result.
    pub giver: Option<Giver>,
    /// XORed into every element.
    pub flip: u64,
}

/// A [`Recipe`] with its type erased.
pub trait Generate: Send + Sync {
    fn generate(&self, run: Run, out: &mut [u8]);
}

impl<R: Recipe> Generate for R {
    fn generate(&self, run: Run, out: &mut [u8]) {
        match run.width {
            1 => spans::<R, Wrapping<u32>, 1>(*self, run, out),
            2 => spans::<R, Wrapping<u32>, 2>(*self, run, out),
            4 => spans::<R, Wrapping<u32>, 4>(*self, run, out),
            _ => spans::<R, Wrapping<u64>, 8>(*self, run, out),
        }
    }
}

pub fn spans<R: Recipe, L: Lane, const WIDTH: usize>(recipe: R, run: Run, out: &mut [u8]) {
    let (mut rest, _) = out.as_chunks_mut::<WIDTH>();
    let mut index = run.first;
    while !rest.is_empty() {
        let first = index % KEY_SPAN;
        let count = rest.len().min((KEY_SPAN - first) as usize);
        let (now, later) = rest.split_at_mut(count);
        let key = derive_key(run.key, index / KEY_SPAN);
        span::<R, L, WIDTH>(recipe, Run { key, first, ..run }, now);
        (rest, index) = (later, index + count as u64);
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn span<R: Recipe, L: Lane, const WIDTH: usize>(recipe: R, run: Run, out: &mut [[u8; WIDTH]]) {
    let mut counter = L::of(run.first) * L::MIXERS[0] + L::of(run.key);
    let mut next_hash = || {
        counter = counter + L::MIXERS[0];
        counter.fold().draw(L::of(run.key >> 32))
    };
    let store = |slot: &mut [u8; WIDTH], value: L| {
        // `copy_from_slice` has a debug assertion that keeps the loop from vectorising.
        let bytes = (value ^ L::of(run.flip)).get().to_le_bytes();
        *slot = *bytes.first_chunk().expect("no element is wider than 8 bytes");
    };
    // A debug build checks the arithmetic on a recipe's parameters for overflow. One discarded
    // element does that ahead of the loop, which can then be vectorised.
    if let Some(giver) = run.giver {
        recipe.input(L::ZERO, giver);
        for slot in out {
            store(slot, recipe.input(next_hash(), giver));
        }
    } else {
        recipe.result(L::ZERO);
        for slot in out {
            store(slot, recipe.result(next_hash()));
        }
    }
}
