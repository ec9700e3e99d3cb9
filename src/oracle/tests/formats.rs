use super::*;
use crate::oracle::format::{Float, Format};

fn narrow_floats() -> impl Iterator<Item = (Float, Kind)> {
    let types = [Datatype::F16, Datatype::Bf16, Datatype::E4M3, Datatype::E5M2];
    types.into_iter().flat_map(|datatype| {
        Fp8Encoding::ALL.iter().map(move |&fp8| (float(datatype, fp8), Kind::new(datatype, fp8)))
    })
}

fn float(datatype: Datatype, fp8: Fp8Encoding) -> Float {
    let Format::Float(float) = Format::new(datatype, fp8) else { panic!("{datatype}") };
    float
}

#[test]
fn every_narrow_float_converts_both_ways() {
    for (float, kind) in narrow_floats() {
        let Kind::Listed { values, sign, negative_zero } = kind else { unreachable!() };
        for bits in 0..2 * sign {
            let finite = bits % sign < values.len() as u64 && (negative_zero || bits != sign);
            assert_eq!(float.decode(bits).is_finite(), finite, "{float:?} {bits:#x}");
            if finite {
                assert_eq!(float.decode(bits).to_bits(), kind.value(bits).to_bits());
                assert_eq!(float.encode(kind.value(bits)), bits, "{float:?}");
            }
        }
    }
}

#[test]
fn every_midpoint_and_its_neighbours_round_to_nearest_even() {
    for (float, kind) in narrow_floats() {
        let Kind::Listed { values, .. } = kind else { unreachable!() };
        for middle in values.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0) {
            for value in [middle.next_down(), middle, middle.next_up(), -middle] {
                assert_eq!(float.encode(value), kind.nearest(value), "{float:?} {value}");
            }
        }
    }
}

#[test]
fn sixteen_bit_floats_decode_as_in_the_half_crate() {
    let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
    for bits in 0..=u16::MAX {
        let ours = |datatype| float(datatype, Fp8Encoding::Ocp).decode(bits.into());
        assert!(same(ours(Datatype::F16), half::f16::from_bits(bits).to_f64()), "{bits:#x}");
        assert!(same(ours(Datatype::Bf16), half::bf16::from_bits(bits).to_f64()), "{bits:#x}");
    }
}

#[test]
fn fp8_has_the_published_landmarks() {
    use {Datatype::*, Fp8Encoding::*};
    for (datatype, fp8, one, largest, nan) in [
        (E4M3, Ocp, 0x38, 448.0, 0x7f),
        (E5M2, Ocp, 0x3c, 57344.0, 0x7d),
        (E4M3, Fnuz, 0x40, 240.0, 0x80),
        (E5M2, Fnuz, 0x40, 57344.0, 0x80),
    ] {
        let float = float(datatype, fp8);
        assert_eq!((float.encode(1.0), float.round(1e30)), (one, largest));
        assert!(float.decode(nan).is_nan() && float.round(f64::NAN).is_nan());
    }
    assert_eq!(float(E5M2, Ocp).decode(0xfc), f64::NEG_INFINITY);
    assert_eq!(float(F16, Ocp).round(65520.0), f64::INFINITY);
}

#[test]
fn values_are_shown_with_their_bits() {
    let show = |datatype, bits| Format::new(datatype, Fp8Encoding::Ocp).show(bits);
    assert_eq!(show(Datatype::F32, 0xbfc0_0000), "-1.5 (0xbfc00000)");
    assert_eq!(show(Datatype::I8, 0xfe), "-2 (0xfe)");
    assert_eq!(show(Datatype::U32, 7), "7 (0x00000007)");
}
