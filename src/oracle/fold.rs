//! Faulty reductions of one element, worked out term by term for a diagnosis.

use super::data::Data;
use super::format::Format;
use crate::model::Op;
use crate::program::{Source, Term};

/// An element's value, wide enough that the oracle's inputs combine without rounding.
#[derive(Clone, Copy)]
enum Number {
    Int(i128),
    Float(f64),
}

impl Number {
    fn new(format: Format, bits: u64) -> Self {
        match format {
            Format::Int(int) => Self::Int(int.decode(bits)),
            Format::Float(float) => Self::Float(float.decode(bits)),
        }
    }

    fn combine(self, op: Op, other: Self) -> Self {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Self::Int(match op {
                Op::Prod => a.wrapping_mul(b),
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                _ => a.wrapping_add(b),
            }),
            (Self::Float(a), Self::Float(b)) => Self::Float(match op {
                Op::Prod => a * b,
                Op::Min => a.min(b),
                Op::Max => a.max(b),
                _ => a + b,
            }),
            _ => unreachable!("the terms of a call have one format"),
        }
    }
}

/// Every rank's input at one index, and then the bias if there is one.
pub struct Terms {
    format: Format,
    op: Op,
    inputs: Vec<Number>,
    /// The inputs times their PreMulSum scalars.
    scaled: Vec<Number>,
    /// Entry r reduces the ranks up to r; entry r of `from` those from r on.
    up_to: Vec<Number>,
    from: Vec<Number>,
}

impl Terms {
    /// Of the element that starts at this byte of a term. `None` unless that is a reduction.
    pub fn new(data: &Data, term: Term, start: u64) -> Option<Self> {
        let (reduction, call) = data.reduction(term)?;
        let (format, op) = (Format::new(call.datatype, data.scene.fp8), call.op);
        let input = |source: &Source| {
            let shift = source
                .first
                .wrapping_sub(reduction.inputs[0].first)
                .wrapping_mul(format.bytes() as u64);
            Number::new(format, data.read(source.term, start.wrapping_add(shift), format.bytes()))
        };
        let inputs: Vec<_> =
            reduction.inputs.iter().chain(reduction.biases.first()).map(input).collect();
        let scale = |(&input, rank): (&Number, u32)| match data.scalar(term, rank) {
            Some(scalar) => input.combine(Op::Prod, Number::new(format, scalar)),
            None => input,
        };
        let scaled: Vec<_> = inputs.iter().zip(0..).map(scale).collect();
        let (mut up_to, mut from) = (scaled.clone(), scaled.clone());
        for rank in 1..scaled.len() {
            let mirrored = scaled.len() - 1 - rank;
            up_to[rank] = up_to[rank].combine(op, up_to[rank - 1]);
            from[mirrored] = from[mirrored].combine(op, from[mirrored + 1]);
        }
        Some(Self { format, op, inputs, scaled, up_to, from })
    }

    pub fn without(&self, rank: usize) -> Option<u64> {
        let lower = rank.checked_sub(1).and_then(|below| self.up_to.get(below));
        self.reduce(self.op, lower.into_iter().chain(self.from.get(rank + 1)))
    }

    pub fn with_twice(&self, rank: usize) -> Option<u64> {
        self.reduce(self.op, [&self.from[0], self.scaled.get(rank)?])
    }

    pub fn under(&self, op: Op) -> Option<u64> {
        self.reduce(op, &self.inputs)
    }

    /// The PreMulSum with these scalars, one for each rank.
    pub fn scaled_by(&self, scalars: &[u64]) -> Option<u64> {
        let scale = |(input, &scalar): (&Number, _)| {
            input.combine(Op::Prod, Number::new(self.format, scalar))
        };
        self.reduce(Op::Sum, &Vec::from_iter(self.inputs.iter().zip(scalars).map(scale)))
    }

    fn reduce<'a>(&self, op: Op, terms: impl IntoIterator<Item = &'a Number>) -> Option<u64> {
        let total = terms.into_iter().copied().reduce(|a, b| a.combine(op, b))?;
        let divisor = if op == Op::Avg { self.inputs.len() as u32 } else { 1 };
        match (self.format, total) {
            (Format::Int(int), Number::Int(total)) => {
                Some(int.encode(int.decode(int.encode(total)) / i128::from(divisor)))
            }
            (Format::Float(float), Number::Float(total)) => {
                Some(float.encode(total / f64::from(divisor)))
            }
            _ => unreachable!("the terms of a call have one format"),
        }
    }
}
