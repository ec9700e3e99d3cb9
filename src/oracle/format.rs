//! What the bits of an element mean.

use crate::model::{Datatype, Fp8Encoding};

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Int(Int),
    Float(Float),
}

#[derive(Clone, Copy, Debug)]
pub struct Int {
    pub bits: usize,
    pub signed: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Float {
    pub bits: usize,
    /// Stored significand bits, without the leading one.
    pub mantissa: usize,
    pub bias: i32,
    /// From `lowest` to `highest`, every significand gives a finite, normal number: in this type
    /// and, for fp8, in the f16 that libraries compute it in.
    pub lowest: i32,
    pub highest: i32,
    specials: Specials,
}

/// Which bit patterns are not numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Specials {
    Ieee,
    /// No infinity; NaN has every bit but the sign set.
    AllOnes,
    /// No infinity; NaN takes the place of negative zero.
    NegativeZero,
}

impl Format {
    pub fn new(datatype: Datatype, fp8: Fp8Encoding) -> Self {
        use Datatype::*;
        let bits = datatype.bytes() as usize * 8;
        let float = |mantissa, bias, lowest, highest, specials| {
            Self::Float(Float { bits, mantissa, bias, lowest, highest, specials })
        };
        let ieee = |mantissa, bias| float(mantissa, bias, 1 - bias, bias, Specials::Ieee);
        match (datatype, fp8) {
            (I8 | I32 | I64, _) => Self::Int(Int { bits, signed: true }),
            (U8 | U32 | U64, _) => Self::Int(Int { bits, signed: false }),
            (F16, _) => Self::Float(Float::HALF),
            (Bf16, _) => ieee(7, 127),
            (F32, _) => ieee(23, 127),
            (F64, _) => ieee(52, 1023),
            (E5M2, Fp8Encoding::Ocp) => ieee(2, 15),
            (E4M3, Fp8Encoding::Ocp) => float(3, 7, -6, 7, Specials::AllOnes),
            (E5M2, Fp8Encoding::Fnuz) => float(2, 16, -14, 15, Specials::NegativeZero),
            (E4M3, Fp8Encoding::Fnuz) => float(3, 8, -7, 7, Specials::NegativeZero),
        }
    }

    pub fn bits(self) -> usize {
        match self {
            Self::Int(Int { bits, .. }) | Self::Float(Float { bits, .. }) => bits,
        }
    }

    pub fn bytes(self) -> usize {
        self.bits() / 8
    }

    /// The value and its bits: `-1.5 (0xbfc00000)`.
    pub fn show(self, bits: u64) -> String {
        let value = match self {
            Self::Int(int) => int.decode(bits).to_string(),
            Self::Float(float) if float.bits == 64 => format!("{:?}", float.decode(bits)),
            Self::Float(float) => format!("{:?}", float.decode(bits) as f32),
        };
        format!("{value} (0x{bits:0digits$x})", digits = self.bits() / 4)
    }
}

impl Int {
    pub fn decode(self, bits: u64) -> i128 {
        let top = bits << (64 - self.bits);
        let wide = if self.signed { i128::from(top as i64) } else { i128::from(top) };
        wide >> (64 - self.bits)
    }

    /// Wraps at the type's width.
    pub fn encode(self, value: i128) -> u64 {
        value as u64 & ones(self.bits)
    }
}

impl Float {
    pub const HALF: Self = Self {
        bits: 16,
        mantissa: 10,
        bias: 15,
        lowest: -14,
        highest: 15,
        specials: Specials::Ieee,
    };

    /// Significand bits, the leading one included.
    pub fn precision(self) -> i32 {
        self.mantissa as i32 + 1
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits - 1)
    }

    fn largest_finite(self) -> u64 {
        let all = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => all - (1 << self.mantissa),
            Specials::AllOnes => all - 1,
            Specials::NegativeZero => all,
        }
    }

    fn nan(self) -> u64 {
        self.sign_bit() - u64::from(self.specials != Specials::NegativeZero)
    }

    pub fn are_nan(self, one: u64, other: u64) -> bool {
        self.decode(one).is_nan() && self.decode(other).is_nan()
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        if self.bits == 64 {
            return f64::from_bits(bits);
        }
        let magnitude = bits & (self.sign_bit() - 1);
        let (field, fraction) = ((magnitude >> self.mantissa) as i32, bits & ones(self.mantissa));
        let value = if bits == self.nan() {
            f64::NAN
        } else if magnitude <= self.largest_finite() {
            let units = fraction + (u64::from(field > 0) << self.mantissa);
            units as f64 * power_of_two(field.max(1) - self.bias - self.mantissa as i32)
        } else if fraction == 0 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits == magnitude { value } else { -value }
    }

    /// Rounds to nearest, ties to even. fp8 saturates, as it does in the libraries.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        if self.bits == 64 {
            return value.to_bits();
        }
        if value.is_nan() {
            return self.nan();
        }
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let exponent = exponent.clamp(1 - self.bias, self.highest + 2);
        let units = (value.abs() * power_of_two(self.mantissa as i32 - exponent)).round_ties_even();
        let binades_below = (exponent + self.bias - 1) as u64;
        let magnitude = (binades_below << self.mantissa).saturating_add(units as u64);
        let magnitude = magnitude.min(self.largest_finite() + u64::from(self.bits > 8));
        let unsigned_zero = magnitude == 0 && self.specials == Specials::NegativeZero;
        magnitude | if value.is_sign_negative() && !unsigned_zero { self.sign_bit() } else { 0 }
    }

    pub fn round(self, value: f64) -> f64 {
        self.decode(self.encode(value))
    }
}

/// A mask of the lowest `bits` bits.
#[inline(always)]
pub fn ones(bits: usize) -> u64 {
    ((1u128 << bits) - 1) as u64
}

#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The bits of one little-endian element.
#[inline(always)]
pub fn load(element: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..element.len()].copy_from_slice(element);
    u64::from_le_bytes(word)
}
