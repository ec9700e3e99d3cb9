//! Float inputs whose reduction meets signed zeros, subnormals, infinities and NaN.
//!
//! Two ranks decide each element and the others cannot change its magnitude, so the order does not
//! matter. `docs/oracle.md` says which values the libraries leave open.

use super::lane::{Giver, Lane, Recipe};
use crate::model::{Op, derive_key};
use crate::oracle::format::{Float, ones, power_of_two};

#[derive(Clone, Copy)]
pub struct Edges {
    pub float: Float,
    pub op: Op,
    pub ranks: u64,
}

impl Edges {
    /// The values of the first two positions.
    #[inline(always)]
    fn pair(self, hash: u64) -> (f64, f64) {
        let (float, word) = (self.float, |salt| derive_key(hash, salt));
        let sign = |salt| 1f64.copysign(f64::from_bits(word(salt)));
        let (step, one) = (float.decode(1), 1 << float.mantissa);
        let subnormal = |salt, bits| sign(salt) * (word(salt) & ones(bits)).max(1) as f64 * step;
        let (tiny, other) = (subnormal(0, float.mantissa), subnormal(1, float.mantissa));
        let normal = sign(2) * (one | (word(2) & ones(float.mantissa))) as f64 / one as f64;
        let least = float.decode(one).copysign(tiny);
        let (zero, infinity) = (sign(3) * 0.0, sign(3) * f64::INFINITY);
        let huge = sign(3) * power_of_two(float.highest);
        let lift = power_of_two(float.mantissa as i32);
        // The libraries disagree on infinity and overflow in fp8, so it gets only the first five.
        let kind = word(4) as usize % if float.bits > 8 { 8 } else { 5 };
        match self.op {
            Op::Min | Op::Max => {
                let (winner, loser) = [
                    (zero, -tiny.abs()),
                    (zero, -normal.abs()),
                    (tiny, tiny - step),
                    (tiny.abs(), zero),
                    (tiny, -least.abs()),
                    (f64::INFINITY, huge),
                    (tiny, f64::NEG_INFINITY),
                    (infinity, infinity),
                ][kind];
                if self.op == Op::Max { (winner, loser) } else { (-winner, -loser) }
            }
            Op::Prod => [
                (zero, normal),
                (tiny, other),
                (tiny, lift),
                (tiny * lift, 1.0 / lift),
                (f64::NAN, normal),
                (infinity, normal),
                (infinity, 0.0),
                (huge, huge.abs()),
            ][kind],
            Op::Avg => {
                // With two bits to spare, the roundings of it and of 1/n cannot move the result.
                let total = subnormal(0, float.mantissa - 2) * self.ranks as f64;
                [
                    (-0.0, -0.0),
                    (zero, -zero),
                    (total, 0.0),
                    (total, -0.0),
                    (f64::NAN, normal),
                    (infinity, normal),
                    (infinity, -infinity),
                    (infinity, infinity),
                ][kind]
            }
            _ => [
                (-0.0, -0.0),
                (tiny, -tiny),
                (tiny, other),
                (least + tiny, -least),
                (f64::NAN, normal),
                (infinity, normal),
                (infinity, -infinity),
                (huge, huge),
            ][kind],
        }
    }
}

impl Recipe for Edges {
    fn input<L: Lane>(self, hash: L, giver: Giver) -> L {
        let (float, (first, second)) = (self.float, self.pair(hash.get()));
        let value = match (hash.position(giver.rank, self.ranks).get(), self.op) {
            (0, _) => first,
            (1, _) | (_, Op::Min | Op::Max) => second,
            (_, Op::Prod) => -1.0,
            _ => -0.0,
        };
        L::of(if value.is_nan() && float.bits > 8 {
            // A NaN has either sign and any payload.
            let word = derive_key(hash.get(), 5);
            float.encode(f64::INFINITY) | word | u64::from(word & ones(float.mantissa) == 0)
        } else {
            float.encode(value)
        })
    }

    fn result<L: Lane>(self, hash: L) -> L {
        let (first, second) = self.pair(hash.get());
        L::of(self.float.encode(match self.op {
            _ if self.ranks == 1 => first,
            Op::Min | Op::Max => first,
            Op::Prod if self.ranks % 2 == 1 => -first * second,
            Op::Prod => first * second,
            Op::Avg => (first + second) / self.ranks as f64,
            _ => first + second,
        }))
    }
}
