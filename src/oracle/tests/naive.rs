//! Reductions done the slow way, with rounding after every step as a library does it.

use std::sync::OnceLock;

use super::Random;
use crate::model::{Datatype, Fp8Encoding, Op};

/// The ways in which libraries compute a float average.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Averaging {
    /// Each input times 1/n, held in the element type.
    Before,
    /// Each input times 1/n, held in f32 or wider.
    BeforeByWideFactor,
    After,
    /// Sums in f32 or wider, and rounds once.
    WideAccumulator,
}

impl Averaging {
    pub const ALL: [Self; 4] =
        [Self::Before, Self::BeforeByWideFactor, Self::After, Self::WideAccumulator];
}

#[derive(Clone, Copy)]
pub enum Kind {
    Int {
        bits: u32,
        signed: bool,
    },
    /// Every finite value that is not negative, in the order of its bits.
    Listed {
        values: &'static [f64],
        sign: u64,
        negative_zero: bool,
    },
    F32,
    F64,
}

impl Kind {
    pub fn new(datatype: Datatype, fp8: Fp8Encoding) -> Self {
        use {Datatype::*, Fp8Encoding::*};
        static LISTS: [OnceLock<Vec<f64>>; 6] = [const { OnceLock::new() }; 6];
        let bits = datatype.bytes() as u32 * 8;
        let (list, per_binade, smallest_normal, largest) = match (datatype, fp8) {
            (I8 | I32 | I64, _) => return Self::Int { bits, signed: true },
            (U8 | U32 | U64, _) => return Self::Int { bits, signed: false },
            (F32, _) => return Self::F32,
            (F64, _) => return Self::F64,
            (F16, _) => (0, 1024, -14, 65504.0),
            (Bf16, _) => (1, 128, -126, 255.0 * 2f64.powi(120)),
            (E4M3, Ocp) => (2, 8, -6, 448.0),
            (E5M2, Ocp) => (3, 4, -14, 57344.0),
            (E4M3, Fnuz) => (4, 8, -7, 240.0),
            (E5M2, Fnuz) => (5, 4, -15, 57344.0),
        };
        let values = LISTS[list].get_or_init(|| {
            let mut values = vec![0.0];
            let mut step = 2f64.powi(smallest_normal) / per_binade as f64;
            while values[values.len() - 1] < largest {
                values.push(values[values.len() - 1] + step);
                if values.len() > 2 * per_binade && values.len() % per_binade == 1 {
                    step *= 2.0;
                }
            }
            values
        });
        Self::Listed { values, sign: 1 << (bits - 1), negative_zero: list < 4 }
    }

    /// Whether it is a narrow float that is not finite, as poison may be.
    pub fn is_unlisted(self, bits: u64) -> bool {
        let Self::Listed { values, sign, negative_zero } = self else { return false };
        bits % sign >= values.len() as u64 || (bits == sign && !negative_zero)
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Int { .. } => self.integer(bits) as f64,
            Self::Listed { values, sign, negative_zero } => {
                let place = (bits % sign) as usize;
                let magnitude = match values.get(place) {
                    Some(&value) if negative_zero || bits != sign => value,
                    None if place == values.len() && sign > 0x80 => f64::INFINITY,
                    _ => f64::NAN,
                };
                if bits < sign { magnitude } else { -magnitude }
            }
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::F64 => f64::from_bits(bits),
        }
    }

    fn integer(self, bits: u64) -> i128 {
        let Self::Int { bits: width, signed } = self else { unreachable!() };
        let value = i128::from(bits) % (1 << width);
        if signed && value >= 1 << (width - 1) { value - (1 << width) } else { value }
    }

    /// The nearest value, ties to even; fp8 saturates.
    pub fn nearest(self, value: f64) -> u64 {
        match self {
            Self::Int { .. } => unreachable!(),
            // On purpose, this is not the NaN that the oracle makes.
            Self::Listed { sign, negative_zero, .. } if value.is_nan() => {
                if negative_zero {
                    2 * sign - 1
                } else {
                    sign
                }
            }
            Self::Listed { values, sign, negative_zero } => {
                let above =
                    values.partition_point(|&it| it < value.abs()).clamp(1, values.len() - 1);
                let middle = (values[above - 1] + values[above]) / 2.0;
                let up = value.abs() > middle || (value.abs() == middle && above % 2 == 0);
                let overflows = sign > 0x80 && value.abs() >= 2.0 * values[above] - middle;
                let magnitude = (above - 1 + usize::from(up) + usize::from(overflows)) as u64;
                let negative = value.is_sign_negative() && (negative_zero || magnitude > 0);
                magnitude + if negative { sign } else { 0 }
            }
            Self::F32 => (value as f32).to_bits().into(),
            Self::F64 => value.to_bits(),
        }
    }

    pub fn premultiply(self, input: u64, scalar: Option<u64>) -> u64 {
        scalar.map_or(input, |it| self.step(Op::Prod, input, it))
    }

    fn step(self, op: Op, a: u64, b: u64) -> u64 {
        if let Self::Int { bits, .. } = self {
            let (a, b) = (self.integer(a), self.integer(b));
            let result = match op {
                Op::Prod => a.wrapping_mul(b),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                _ => a + b,
            };
            return result.rem_euclid(1 << bits) as u64;
        }
        let (a, b) = (self.value(a), self.value(b));
        let result = match op {
            Op::Prod => a * b,
            Op::Min => a.min(b),
            Op::Max => a.max(b),
            _ => a + b,
        };
        self.nearest(self.through_f16(result))
    }

    /// NCCL computes fp8 in f16.
    fn through_f16(self, value: f64) -> f64 {
        let half = Self::new(Datatype::F16, Fp8Encoding::Ocp);
        match self {
            Self::Listed { sign: 0x80, .. } => half.value(half.nearest(value)),
            _ => value,
        }
    }

    /// Combines the terms in a random tree, a random chain, or worst of all in sorted order.
    fn fold(self, op: Op, mut terms: Vec<u64>, random: &mut Random) -> u64 {
        let shape = random.below(4);
        if shape == 0 {
            terms.sort_unstable();
        }
        while terms.len() > 1 {
            let last = terms.len() - 1;
            let a = terms.swap_remove(if shape < 2 { last } else { random.below(last + 1) });
            let b = terms.swap_remove(if shape < 1 { last - 1 } else { random.below(last) });
            terms.push(self.step(op, a, b));
        }
        terms[0]
    }

    pub fn reduce(
        self,
        op: Op,
        terms: Vec<u64>,
        ranks: u32,
        averaging: Averaging,
        random: &mut Random,
    ) -> u64 {
        if op != Op::Avg {
            return self.fold(op, terms, random);
        }
        if let Self::Int { bits, .. } = self {
            let quotient = self.integer(self.fold(op, terms, random)) / i128::from(ranks);
            return quotient.rem_euclid(1 << bits) as u64;
        }
        let wide = if matches!(self, Self::F64) { self } else { Self::F32 };
        let wide_factor = wide.value(wide.nearest(1.0 / f64::from(ranks)));
        let factor = self.value(self.nearest(wide_factor));
        let times = |bits, factor: f64| self.nearest(self.value(bits) * factor);
        let scaled = |factor| terms.iter().map(|&term| times(term, factor)).collect();
        match averaging {
            // e4m3 cannot hold 1/1024.
            Averaging::Before if factor > 0.0 => self.fold(op, scaled(factor), random),
            Averaging::Before | Averaging::BeforeByWideFactor => {
                self.fold(op, scaled(wide_factor), random)
            }
            Averaging::After => times(self.fold(op, terms, random), wide_factor),
            Averaging::WideAccumulator => {
                let widened = terms.iter().map(|&term| wide.nearest(self.value(term))).collect();
                self.nearest(wide.value(wide.fold(op, widened, random)) / f64::from(ranks))
            }
        }
    }
}
