//! Wrong values: ops, types, encodings, scalars, rounding and single bits.

use super::super::Expected::{Broken, Diagnosed, WrongData};
use super::{Fault, on_call, use_datatype, use_op};
use crate::model::Datatype::*;
use crate::model::Diagnosis::*;
use crate::model::Function::*;
use crate::model::Op::*;
use crate::model::{Case, Program, Promise};
use crate::native::abi;

/// Replaces each 32-bit result by a function of the rank's own input and that result.
fn map_words(input: &[u8], output: &mut [u8], change: fn(u32, u32) -> u32) {
    for (own, result) in input.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
        *result = change(u32::from_ne_bytes(*own), u32::from_ne_bytes(*result)).to_ne_bytes();
    }
}

/// The same sum in another order. It differs only where the sum rounds.
fn add_own_last(own: u32, sum: u32) -> u32 {
    let own = f32::from_bits(own);
    (f32::from_bits(sum) - own + own).to_bits()
}

/// Replaces each f32 result of which `is_hit` holds.
fn replace_floats(output: &mut [u8], is_hit: fn(f32) -> bool, by: fn(f32) -> f32) {
    for result in output.as_chunks_mut().0 {
        let value = f32::from_ne_bytes(*result);
        if is_hit(value) {
            *result = by(value).to_ne_bytes();
        }
    }
}

fn has_edges(_: &Case, program: &Program) -> bool {
    program.calls().any(|call| call.edges)
}

pub const FAULTS: &[Fault] = &[
    on_call(
        "min-for-max",
        "An f16 max all-reduce of 32 B to 1 KiB computes the minimum",
        Diagnosed(OtherOp(Min)),
        |f| {
            f.entry == AllReduce
                && f.computes(F16, Max)
                && f.ranks > 1
                && (16..512).contains(&f.count)
        },
        |call| use_op(call, Min),
    ),
    on_call(
        "avg-unscaled",
        "An f64 avg reduce-scatter does not divide",
        Diagnosed(OtherOp(Sum)),
        |f| f.is_plain(ReduceScatter) && f.computes(F64, Avg) && f.ranks > 1,
        |call| use_op(call, Sum),
    ),
    on_call(
        "signed-max",
        "A u64 max reduce compares with a sign",
        WrongData,
        |f| f.entry == Reduce && f.computes(U64, Max) && f.ranks > 1 && f.count > 16,
        |call| use_datatype(call, I64),
    ),
    on_call(
        "unsigned-avg",
        "An i8 avg all-reduce divides without a sign",
        WrongData,
        |f| f.entry == AllReduce && f.computes(I8, Avg) && f.ranks > 1 && f.count > 16,
        |call| use_datatype(call, U8),
    ),
    on_call(
        "fp8-formats-swapped",
        "An e5m2 sum reduce-scatter of an odd count computes in e4m3",
        WrongData,
        |f| f.is_plain(ReduceScatter) && f.computes(E5M2, Sum) && f.ranks > 1 && f.count % 2 == 1,
        |call| use_datatype(call, E4M3),
    ),
    on_call(
        "fp8-bias",
        "An e4m3 prod all-reduce is off by one in the exponent, as OCP and FNUZ are",
        WrongData,
        |f| f.is_plain(AllReduce) && f.computes(E4M3, Prod) && f.ranks > 1,
        |call| {
            call.compute(|_, output| {
                output.iter_mut().for_each(|bits| *bits = bits.wrapping_sub(8))
            })
        },
    ),
    on_call(
        "rank-missing",
        "The last rank's result of an i32 sum all-reduce lacks its own data",
        Diagnosed(RankMissing(0)),
        |f| f.is_plain(AllReduce) && f.computes(I32, Sum) && f.ranks > 2,
        |call| {
            if call.is_last_rank() {
                call.compute(|input, output| {
                    map_words(input, output, |own, sum| sum.wrapping_sub(own))
                });
            }
        },
    ),
    on_call(
        "root-counted-twice",
        "A u32 sum reduce adds the root's data twice",
        Diagnosed(RankCountedTwice(0)),
        |f| f.is_plain(Reduce) && f.computes(U32, Sum) && f.ranks > 1,
        |call| call.compute(|input, output| map_words(input, output, u32::wrapping_add)),
    ),
    on_call(
        "short-significand",
        "An f32 sum all-reduce of 1 MiB or more keeps only 10 bits of the significand",
        Diagnosed(PrecisionLost),
        |f| f.is_plain(AllReduce) && f.computes(F32, Sum) && f.ranks > 1 && f.bytes() >= 1 << 20,
        |call| call.compute(|input, output| map_words(input, output, |_, sum| sum & !0x1fff)),
    ),
    on_call(
        "ranks-disagree",
        "From five ranks on, rank 1 adds an f32 all-reduce in another order than the others",
        Broken(Promise::RanksAgree),
        |f| f.is_plain(AllReduce) && f.computes(F32, Sum) && f.ranks >= 5,
        |call| {
            if call.rank == 1 {
                call.compute(|input, output| map_words(input, output, add_own_last));
            }
        },
    )
    .hinted(|_, program| program.calls().any(|call| call.inexact)),
    on_call(
        "subnormals-flushed",
        "An f32 sum all-reduce flushes subnormal results to zero",
        WrongData,
        |f| f.is_plain(AllReduce) && f.computes(F32, Sum) && f.ranks > 1,
        |call| call.compute(|_, output| replace_floats(output, f32::is_subnormal, |it| it * 0.0)),
    )
    .hinted(has_edges),
    on_call(
        "zero-unsigned",
        "An f32 prod reduce-scatter loses the sign of zero",
        WrongData,
        |f| f.is_plain(ReduceScatter) && f.computes(F32, Prod) && f.ranks > 1,
        |call| call.compute(|_, output| replace_floats(output, |it| it == 0.0, f32::abs)),
    )
    .hinted(has_edges),
    on_call(
        "infinity-clamped",
        "An f32 max reduce gives the largest finite number for an infinity",
        WrongData,
        |f| f.is_plain(Reduce) && f.computes(F32, Max) && f.ranks > 1,
        |call| {
            call.compute(|_, output| {
                replace_floats(output, f32::is_infinite, |it| f32::MAX.copysign(it))
            })
        },
    )
    .hinted(has_edges),
    on_call(
        "nan-dropped",
        "An f32 avg all-reduce gives zero for a NaN",
        WrongData,
        |f| f.is_plain(AllReduce) && f.computes(F32, Avg) && f.ranks > 1,
        |call| call.compute(|_, output| replace_floats(output, f32::is_nan, |_| 0.0)),
    )
    .hinted(has_edges),
    on_call(
        "bit-flip",
        "An all-gather of 8-byte elements above 256 KiB flips one bit on the last rank",
        Diagnosed(BitFlips),
        |f| f.is_plain(AllGather) && f.width() == 8 && f.bytes() > 256 << 10,
        |call| {
            if call.is_last_rank() {
                call.compute(|_, output| output[output.len() / 2] ^= 1);
            }
        },
    ),
    on_call(
        "premul-unscaled",
        "A bf16 PreMulSum reduce ignores its scalar",
        Diagnosed(OtherOp(Sum)),
        |f| f.is_plain(Reduce) && f.computes(Bf16, PreMulHost) && f.ranks > 1,
        |call| use_op(call, Sum),
    ),
    on_call(
        "premul-first-scalar",
        "The PreMulSum all-reduces of a group all use the first one's scalar",
        Diagnosed(OpOfCall(0)),
        |f| f.entry == AllReduce && f.op == PreMulHost,
        |call| {
            let mut alike =
                call.earlier.iter().filter(|other| other.datatype == call.request.datatype);
            if let Some(first) = alike.find(|other| abi::op_of(other.op).is_none()) {
                call.request.op = first.op;
            }
        },
    )
    .hinted(|_, program| program.calls().filter(|call| call.op.is_premul()).count() > 1),
];
