//! The 8- and 16-bit floats, to and from `f32`. Written with selects alone, so that loops over
//! them vectorise, and with wrapping arithmetic, so that they do in a checked build too.

const F32_MANTISSA: u32 = 23;
const F32_BIAS: u32 = 127;
const F32_SIGN: u32 = 1 << 31;
const F32_INFINITY: u32 = f32::INFINITY.to_bits();

#[derive(Clone, Copy, Debug)]
pub struct Format {
    bits: u32,
    mantissa: u32,
    bias: u32,
    /// The code of the largest finite value. Infinity, where there is one, comes next.
    largest: u32,
    has_infinity: bool,
    /// If this is the sign bit alone, there is no negative zero.
    nan: u32,
}

pub const F16: Format =
    Format { bits: 16, mantissa: 10, bias: 15, largest: 0x7bff, has_infinity: true, nan: 0x7fff };
pub const BF16: Format = Format { mantissa: 7, bias: F32_BIAS, largest: 0x7f7f, ..F16 };
pub const E4M3: Format =
    Format { bits: 8, mantissa: 3, bias: 7, largest: 0x7e, has_infinity: false, nan: 0x7f };
pub const E5M2: Format =
    Format { mantissa: 2, bias: 15, largest: 0x7b, has_infinity: true, ..E4M3 };
pub const E4M3_FNUZ: Format = Format { bias: 8, largest: 0x7f, nan: 0x80, ..E4M3 };
pub const E5M2_FNUZ: Format = Format { mantissa: 2, bias: 16, ..E4M3_FNUZ };

impl Format {
    #[inline(always)]
    const fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// How many more mantissa bits `f32` has.
    #[inline(always)]
    const fn shift(self) -> u32 {
        F32_MANTISSA - self.mantissa
    }

    /// The difference of the two biases, in the place of `f32`'s exponent.
    #[inline(always)]
    const fn rebias(self) -> u32 {
        (F32_BIAS - self.bias) << F32_MANTISSA
    }

    /// The `f32` whose last place is worth this format's smallest subnormal.
    #[inline(always)]
    const fn subnormal_anchor(self) -> f32 {
        f32::from_bits(self.rebias() + ((self.shift() + 1) << F32_MANTISSA))
    }

    #[inline(always)]
    pub fn decode(self, code: u32) -> f32 {
        if self.bias == F32_BIAS {
            return f32::from_bits(code << self.shift());
        }
        let magnitude = code & (self.sign() - 1);
        let anchor = self.subnormal_anchor();
        let subnormal = (f32::from_bits(anchor.to_bits() | magnitude) - anchor).to_bits();
        let normal = (magnitude << self.shift()).wrapping_add(self.rebias());
        let bits = select(magnitude < 1 << self.mantissa, subnormal, normal);
        let is_nan =
            if self.nan == self.sign() { code == self.nan } else { magnitude > self.largest };
        let bits = select(is_nan, f32::NAN.to_bits(), bits);
        let bits = select(self.has_infinity & (magnitude == self.largest + 1), F32_INFINITY, bits);
        f32::from_bits(bits | (code & self.sign()) << (32 - self.bits))
    }

    /// Rounds to nearest, ties to even. Past the largest value fp8 saturates, as GPUs do.
    #[inline(always)]
    pub fn encode(self, value: f32) -> u32 {
        let bits = value.to_bits() & !F32_SIGN;
        let below_half = (1 << (self.shift() - 1)) - 1;
        let odd = bits >> self.shift() & 1;
        let rebiased = bits.wrapping_sub(self.rebias());
        let mut magnitude = rebiased.wrapping_add(below_half).wrapping_add(odd) >> self.shift();
        if self.bias != F32_BIAS {
            // The addition does the rounding.
            let anchor = self.subnormal_anchor();
            let subnormal = (value.abs() + anchor).to_bits().wrapping_sub(anchor.to_bits());
            let smallest_normal = f32::from_bits(self.rebias() + (1 << F32_MANTISSA));
            magnitude = select(value.abs() < smallest_normal, subnormal, magnitude);
            let infinite = self.has_infinity & ((self.bits == 16) | (bits == F32_INFINITY));
            magnitude = magnitude.min(select(infinite, self.largest + 1, self.largest));
        }
        let sign = (value.to_bits() & F32_SIGN) >> (32 - self.bits);
        let sign = select((self.nan == self.sign()) & (magnitude == 0), 0, sign);
        select(value.is_nan(), self.nan, sign | magnitude)
    }
}

#[inline(always)]
fn select(condition: bool, yes: u32, no: u32) -> u32 {
    if condition { yes } else { no }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [Format; 6] = [F16, BF16, E4M3, E5M2, E4M3_FNUZ, E5M2_FNUZ];

    /// A finite magnitude's value, by the textbook formula.
    fn value(format: Format, code: u32) -> f64 {
        let (exponent, fraction) = (code >> format.mantissa, code % (1 << format.mantissa));
        let units = if exponent == 0 { fraction } else { fraction + (1 << format.mantissa) };
        let power = exponent.max(1) as i32 - (format.bias + format.mantissa) as i32;
        f64::from(units) * 2f64.powi(power)
    }

    #[test]
    fn the_formats_have_their_published_values() {
        let largest = [65504.0, 3.389_531_4e38, 448.0, 57344.0, 240.0, 57344.0];
        assert_eq!(ALL.map(|format| format.decode(format.largest)), largest);
        assert_eq!(ALL.map(|format| format.encode(1.0)), [0x3c00, 0x3f80, 0x38, 0x3c, 0x40, 0x40]);
        let codes = |format: Format, wanted: fn(f32) -> bool| -> Vec<u32> {
            (0..1 << format.bits).filter(|&code| wanted(format.decode(code))).collect()
        };
        assert_eq!(ALL.map(|format| codes(format, f32::is_nan).len()), [2046, 254, 2, 6, 1, 1]);
        assert_eq!(ALL.map(|format| codes(format, f32::is_infinite).len()), [2, 2, 0, 2, 0, 0]);
        assert_eq!(codes(E4M3, f32::is_nan), [0x7f, 0xff]);
        assert_eq!(codes(E5M2, f32::is_infinite), [0x7c, 0xfc]);
        assert_eq!(codes(E5M2_FNUZ, f32::is_nan), [0x80]);
    }

    #[test]
    fn every_finite_code_decodes_and_every_gap_rounds_to_nearest_even() {
        for format in ALL {
            let negative = |code| match code {
                0 if format.nan == format.sign() => 0,
                _ => code | format.sign(),
            };
            let rounds = |value: f32, code| {
                assert_eq!(format.encode(value), code, "{format:?} {value}");
                assert_eq!(format.encode(-value), negative(code), "{format:?} -{value}");
            };
            for code in 0..=format.largest {
                let exact = value(format, code) as f32;
                assert_eq!(format.decode(code), exact, "{format:?} {code:#x}");
                assert_eq!(format.decode(negative(code)), -exact, "{format:?} {code:#x}");
                rounds(exact, code);
                let next = if format.bits == 8 { format.largest.min(code + 1) } else { code + 1 };
                let tie = value(format, code).midpoint(value(format, code + 1)) as f32;
                rounds(tie.next_down(), code);
                rounds(tie, if code % 2 == 0 { code } else { next });
                rounds(tie.next_up(), next);
            }
        }
    }

    #[test]
    fn values_out_of_range_saturate_or_become_infinite() {
        let encoded = |value| ALL.map(|format| format.encode(value));
        assert_eq!(encoded(f32::MAX), [0x7c00, 0x7f80, 0x7e, 0x7b, 0x7f, 0x7f]);
        assert_eq!(encoded(f32::NEG_INFINITY), [0xfc00, 0xff80, 0xfe, 0xfc, 0xff, 0xff]);
        assert_eq!(encoded(f32::NAN), [0x7fff, 0x7fff, 0x7f, 0x7f, 0x80, 0x80]);
    }
}
