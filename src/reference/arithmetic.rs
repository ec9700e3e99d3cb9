//! Reductions on bytes. Integers wrap, and floats round to their own type after each step.

use multiversion::multiversion;

use super::minifloat;
use crate::model::{Datatype, Fp8Encoding, Op};

/// One element in the first bytes.
pub type Scalar = [u8; 8];

/// What each rank multiplies its own input by.
#[derive(Clone, Copy)]
pub enum Factor {
    Value(Scalar),
    /// Read each time the collective runs.
    At(usize),
}

#[derive(Clone, Copy)]
pub struct Reduction {
    pub datatype: Datatype,
    pub factor: Option<Factor>,
    pub scale: fn(values: &mut [u8], factor: &Scalar),
    pub fold: fn(totals: &mut [u8], values: &[u8]),
    /// The last step of an integer average.
    pub divide: Option<fn(totals: &mut [u8], ranks: usize)>,
}

impl Reduction {
    /// PreMulSum is a sum whose `factor` the caller sets.
    pub fn new(datatype: Datatype, fp8: Fp8Encoding, op: Op, ranks: usize) -> Self {
        let of = match (datatype, fp8) {
            (Datatype::I8, _) => Self::of::<1, i8>,
            (Datatype::U8, _) => Self::of::<1, u8>,
            (Datatype::I32, _) => Self::of::<4, i32>,
            (Datatype::U32, _) => Self::of::<4, u32>,
            (Datatype::I64, _) => Self::of::<8, i64>,
            (Datatype::U64, _) => Self::of::<8, u64>,
            (Datatype::F16, _) => Self::of::<2, F16>,
            (Datatype::Bf16, _) => Self::of::<2, Bf16>,
            (Datatype::F32, _) => Self::of::<4, f32>,
            (Datatype::F64, _) => Self::of::<8, f64>,
            (Datatype::E4M3, Fp8Encoding::Ocp) => Self::of::<1, E4M3>,
            (Datatype::E5M2, Fp8Encoding::Ocp) => Self::of::<1, E5M2>,
            (Datatype::E4M3, Fp8Encoding::Fnuz) => Self::of::<1, E4M3Fnuz>,
            (Datatype::E5M2, Fp8Encoding::Fnuz) => Self::of::<1, E5M2Fnuz>,
        };
        of(datatype, op, ranks)
    }

    fn of<const N: usize, T: Element<N>>(datatype: Datatype, op: Op, ranks: usize) -> Self {
        let mut reduction = Self {
            datatype,
            factor: None,
            scale: |values, factor| {
                let factor = T::load(std::array::from_fn(|byte| factor[byte]));
                map(values, move |value: T| value.times(factor));
            },
            fold: match op {
                Op::Prod => |totals, values| zip(totals, values, T::times),
                Op::Max => |totals, values| zip(totals, values, T::larger),
                Op::Min => |totals, values| zip(totals, values, T::smaller),
                Op::Sum | Op::Avg | Op::PreMulHost | Op::PreMulDevice => {
                    |totals, values| zip(totals, values, T::plus)
                }
            },
            divide: None,
        };
        if op == Op::Avg {
            T::average(&mut reduction, ranks);
        }
        reduction
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn zip<const N: usize, T: Element<N>, F: Fn(T, T) -> T>(totals: &mut [u8], values: &[u8], op: F) {
    for (total, value) in totals.as_chunks_mut::<N>().0.iter_mut().zip(values.as_chunks::<N>().0) {
        *total = op(T::load(*total), T::load(*value)).store();
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn map<const N: usize, T: Element<N>, F: Fn(T) -> T>(values: &mut [u8], op: F) {
    for value in values.as_chunks_mut::<N>().0 {
        *value = op(T::load(*value)).store();
    }
}

/// A number that takes `N` bytes in a buffer.
trait Element<const N: usize>: Copy {
    fn load(bytes: [u8; N]) -> Self;
    fn store(self) -> [u8; N];
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn larger(self, other: Self) -> Self;
    fn smaller(self, other: Self) -> Self;
    /// Turns a sum into an average.
    fn average(sum: &mut Reduction, ranks: usize);
}

macro_rules! element {
    (
        $type:ty, $n:literal, load: |$bytes:ident| $load:expr, store: |$value:ident| $store:expr,
        |$a:pat_param, $b:pat_param| [$plus:expr, $times:expr, $larger:expr, $smaller:expr],
        average: $average:expr
    ) => {
        impl Element<$n> for $type {
            #[inline(always)]
            fn load($bytes: [u8; $n]) -> Self {
                $load
            }
            #[inline(always)]
            fn store(self) -> [u8; $n] {
                let $value = self;
                $store
            }
            element!(@binary plus, $a, $b, $plus);
            element!(@binary times, $a, $b, $times);
            element!(@binary larger, $a, $b, $larger);
            element!(@binary smaller, $a, $b, $smaller);
            fn average(sum: &mut Reduction, ranks: usize) {
                $average(sum, ranks)
            }
        }
    };
    (@binary $name:ident, $a:pat_param, $b:pat_param, $result:expr) => {
        #[inline(always)]
        fn $name(self, other: Self) -> Self {
            let ($a, $b) = (self, other);
            $result
        }
    };
}

macro_rules! integers {
    ($($type:ty: $n:literal, $quotient:expr;)+) => {$(
        element!(
            $type, $n, load: |bytes| Self::from_ne_bytes(bytes), store: |it| it.to_ne_bytes(),
            |a, b| [a.wrapping_add(b), a.wrapping_mul(b), a.max(b), a.min(b)],
            average: |sum: &mut Reduction, _| {
                sum.divide = Some(|totals, ranks| {
                    map(totals, move |total: Self| $quotient(total, ranks));
                });
            }
        );
    )+};
}

integers! {
    i8: 1, |total: i8, ranks| byte_quotient(total.into(), ranks) as i8;
    u8: 1, |total: u8, ranks| byte_quotient(total.into(), ranks) as u8;
    i32: 4, |total, ranks| total / ranks as i32;
    u32: 4, |total, ranks| total / ranks as u32;
    i64: 8, |total, ranks| total / ranks as i64;
    u64: 8, |total, ranks| total / ranks as u64;
}

/// Divides by multiplying, which vectorises. Exact for bytes and up to 256 ranks.
#[inline(always)]
fn byte_quotient(total: i32, ranks: usize) -> i32 {
    total.wrapping_mul((0x1_0000 / ranks.max(1) + 1) as i32) / 0x1_0000
}

/// A float average scales each input by 1/n, rounded to the element type.
fn premultiply<const N: usize>(sum: &mut Reduction, reciprocal: impl Element<N>) {
    let mut scalar = Scalar::default();
    scalar[..N].copy_from_slice(&reciprocal.store());
    sum.factor = Some(Factor::Value(scalar));
}

macro_rules! floats {
    ($($type:ty: $n:literal;)+) => {$(
        element!(
            $type, $n, load: |bytes| Self::from_ne_bytes(bytes), store: |it| it.to_ne_bytes(),
            |a, b| [a + b, a * b, a.max(b), a.min(b)],
            average: |sum, ranks| premultiply(sum, 1.0 / ranks as Self)
        );
    )+};
}

floats! {
    f32: 4;
    f64: 8;
}

/// `f32` has over twice their precision, so rounding twice gives the same as rounding once.
macro_rules! minifloats {
    ($($type:ident: $n:literal, $code:ty, $format:expr;)+) => {$(
        #[derive(Clone, Copy)]
        struct $type(f32);

        element!(
            $type, $n,
            load: |bytes| Self($format.decode(<$code>::from_ne_bytes(bytes).into())),
            store: |value| ($format.encode(value.0) as $code).to_ne_bytes(),
            |Self(a), Self(b)| [Self(a + b), Self(a * b), Self(a.max(b)), Self(a.min(b))],
            average: |sum, ranks| premultiply(sum, Self(1.0 / ranks as f32))
        );
    )+};
}

minifloats! {
    F16: 2, u16, minifloat::F16;
    Bf16: 2, u16, minifloat::BF16;
    E4M3: 1, u8, minifloat::E4M3;
    E5M2: 1, u8, minifloat::E5M2;
    E4M3Fnuz: 1, u8, minifloat::E4M3_FNUZ;
    E5M2Fnuz: 1, u8, minifloat::E5M2_FNUZ;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reference::segment::MAX_RANKS;

    #[test]
    fn every_byte_divides_exactly_by_every_rank_count() {
        for ranks in 1..=MAX_RANKS {
            for total in -128..=255 {
                assert_eq!(byte_quotient(total, ranks), total / ranks as i32, "{total}/{ranks}");
            }
        }
    }

    #[test]
    fn the_fp8_encoding_decides_what_the_bits_mean() {
        let square = |datatype, fp8| {
            let mut totals = [0x40; 67];
            (Reduction::new(datatype, fp8, Op::Prod, 2).fold)(&mut totals, &[0x40; 67]);
            totals
        };
        assert_eq!(square(Datatype::E4M3, Fp8Encoding::Ocp), [0x48; 67]);
        assert_eq!(square(Datatype::E5M2, Fp8Encoding::Ocp), [0x44; 67]);
        assert_eq!(square(Datatype::E4M3, Fp8Encoding::Fnuz), [0x40; 67]);
        assert_eq!(square(Datatype::E5M2, Fp8Encoding::Fnuz), [0x40; 67]);
    }
}
