//! The values of one call: every rank's input, and their reduction, at any index.

mod extreme;
mod float;
mod int;
mod lane;
mod rounding;

use std::num::Wrapping;
use std::sync::Arc;

use self::lane::{Generate, Giver, Lane, Recipe, Run};
use self::rounding::{Rounded, Triple};
use super::Scene;
use super::format::{Format, load, ones};
use crate::model::{Call, Collective, Op, derive_key};

/// A sequence of elements without end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stream {
    /// What guard bands, gaps and unused outputs hold.
    Filler,
    /// Of this rank of the communicator. A bias is the input of one more.
    Input(u32),
    Reduced,
    /// The PreMulSum scalar of this rank of the communicator, over and over.
    Scalar(u32),
}

/// Keeps the keys for different purposes apart.
#[derive(Clone, Copy)]
enum Purpose {
    Filler,
    Copy,
    Reduction,
    Counts,
    Scalars,
}

/// The PreMulSum scalars of floats. Inputs have room for a factor of 2^±[`SCALAR_MARGIN`].
const FLOAT_SCALARS: [f64; 7] = [2.0, -0.5, 4.0, -2.0, 0.25, -4.0, 0.5];
const SCALAR_MARGIN: i32 = 2;

pub struct CallData {
    pub format: Format,
    /// The parent ranks of the communicator, in its order.
    pub members: Arc<[u32]>,
    /// The ranks, and the bias if there is one.
    pub terms: u32,
    /// `None` if the call only moves data.
    pub op: Option<Op>,
    /// How many units in the last place a result may be off.
    pub bound: u64,
    /// The same in every repetition.
    pub counts_key: u64,
    recipe: Option<Box<dyn Generate>>,
    filler_key: u64,
    input_key: u64,
    scalars_key: u64,
    /// Steps with the call and, for device scalars, with the repetition.
    scalar_turn: u64,
}

impl CallData {
    pub fn new(call: &Call, index: usize, members: Arc<[u32]>, scene: Scene) -> Self {
        let format = Format::new(call.datatype, scene.fp8);
        let op = match call.collective {
            Collective::Barrier => Some(Op::Sum),
            collective => collective.reduces().then_some(call.op),
        };
        let terms = members.len().max(1) as u32 + u32::from(call.bias);
        let (recipe, bound) = op.map(|op| recipe(format, op, terms.into(), call.inexact)).unzip();

        let (index, repetition) = (index as u64, u64::from(scene.repetition));
        let team = members.iter().min().map_or(0, |&rank| rank.into());
        let key = |purpose: Purpose, parts: &[u64]| {
            parts.iter().copied().fold(derive_key(scene.key, purpose as u64), derive_key)
        };
        let input_purpose = if op.is_some() { Purpose::Reduction } else { Purpose::Copy };
        let scalar_repetition = if op == Some(Op::PreMulDevice) { repetition } else { 0 };
        Self {
            format,
            members,
            terms,
            op,
            bound: bound.unwrap_or(0),
            counts_key: key(Purpose::Counts, &[index]),
            recipe,
            filler_key: key(Purpose::Filler, &[repetition, scene.rank.into()]),
            input_key: key(input_purpose, &[index, repetition, team]),
            scalars_key: key(Purpose::Scalars, &[]),
            scalar_turn: 2 * index + 3 * scalar_repetition,
        }
    }

    /// The bits of a rank's PreMulSum scalar. It is never 1, and it differs from that of the next
    /// rank and of the next call.
    pub fn scalar(&self, rank: u32) -> Option<u64> {
        self.op.filter(|op| op.is_premul())?;
        let turn = self.scalar_turn + u64::from(rank);
        let choice = (self.scalars_key % 7 + turn) % 7;
        Some(match self.format {
            Format::Float(float) => float.encode(FLOAT_SCALARS[choice as usize]),
            Format::Int(int) => {
                ((derive_key(self.scalars_key, turn) << 4) | (2 * choice + 3)) & ones(int.bits)
            }
        })
    }

    fn giver(&self, rank: u32) -> Giver {
        let unscale = match (self.format, self.scalar(rank)) {
            (Format::Int(_), scalar) => scalar.map_or(1, int::inverse),
            (Format::Float(float), Some(bits)) => float.encode(1.0).wrapping_sub(bits),
            (Format::Float(_), None) => 0,
        };
        Giver { rank: rank.into(), unscale }
    }

    /// Writes `stream` from its byte `start` on, with every byte XORed with `flip`. Streams of a
    /// reduction come in whole elements only.
    pub fn write(&self, stream: Stream, start: u64, flip: u8, out: &mut [u8]) {
        let (width, flip) = (self.format.bytes(), u64::from_le_bytes([flip; 8]));
        let first = start / width as u64;
        let run = |giver| Run { key: self.input_key, first, width, giver, flip };
        match (stream, &self.recipe) {
            (Stream::Input(rank), Some(recipe)) => {
                recipe.generate(run(Some(self.giver(rank))), out)
            }
            (Stream::Reduced, Some(recipe)) => recipe.generate(run(None), out),
            (Stream::Input(rank), None) => {
                noise(derive_key(self.input_key, rank.into()), start, flip, out)
            }
            (Stream::Filler, _) => noise(self.filler_key, start, flip, out),
            (Stream::Scalar(rank), _) => {
                let bits = self.scalar(rank).expect("only PreMulSum has a scalar") ^ flip;
                out.chunks_mut(width)
                    .for_each(|to| to.copy_from_slice(&bits.to_le_bytes()[..width]))
            }
            (Stream::Reduced, None) => unreachable!("only a reduction has a reduced stream"),
        }
    }

    /// The `length` bytes, at most 8, from byte `start` of `stream`, at any alignment.
    pub fn read(&self, stream: Stream, start: u64, length: usize) -> u64 {
        let width = self.format.bytes();
        let skip = (start % width as u64) as usize;
        let mut bytes = [0; 16];
        let whole = &mut bytes[..(skip + length).next_multiple_of(width)];
        self.write(stream, start - skip as u64, 0, whole);
        load(&bytes[skip..skip + length])
    }
}

/// The recipe for a reduction, and its bound.
fn recipe(format: Format, op: Op, ranks: u64, inexact: bool) -> (Box<dyn Generate>, u64) {
    fn exact(recipe: impl Recipe) -> (Box<dyn Generate>, u64) {
        (Box::new(recipe), 0)
    }
    let rounded = |recipe: Rounded| (Box::new(recipe) as Box<dyn Generate>, recipe.bound);
    match (format, op) {
        (_, Op::Min | Op::Max) => exact(extreme::Extreme::new(format, ranks, op == Op::Min)),
        (Format::Int(int), Op::Prod) => exact(int::Product { int, ranks }),
        (Format::Int(int), Op::Avg) => exact(int::Average::new(int, ranks)),
        (Format::Int(int), _) => exact(int::Sum { int, ranks }),
        (Format::Float(float), Op::Prod) => exact(float::Product::new(float, ranks)),
        (Format::Float(float), Op::Avg) => match float::Sum::average(float, ranks) {
            Some(recipe) => exact(recipe),
            None if float.bits > 8 => rounded(Rounded::average(float, ranks)),
            None => {
                let recipe = Triple::average(float, ranks);
                (Box::new(recipe), recipe.bound)
            }
        },
        (Format::Float(float), Op::Sum) if inexact && ranks > 2 => {
            rounded(Rounded::sum(float, ranks))
        }
        (Format::Float(float), Op::Sum) => exact(float::Sum::new(float, ranks, 0)),
        (Format::Float(float), Op::PreMulHost | Op::PreMulDevice) => {
            exact(float::Sum::new(float, ranks, SCALAR_MARGIN))
        }
    }
}

#[derive(Clone, Copy)]
struct Noise;

impl Recipe for Noise {
    #[inline(always)]
    fn input<L: Lane>(self, hash: L, _: Giver) -> L {
        hash
    }

    #[inline(always)]
    fn result<L: Lane>(self, hash: L) -> L {
        hash
    }
}

/// Random bytes, made four at a time whatever the element type.
fn noise(key: u64, start: u64, flip: u64, out: &mut [u8]) {
    let words = |start: u64, out: &mut [u8]| {
        let run = Run { key, first: start / 4, width: 4, giver: None, flip };
        lane::spans::<_, Wrapping<u32>, 4>(Noise, run, out);
    };
    let part_of_word = |start: u64, out: &mut [u8]| {
        if !out.is_empty() {
            let mut word = [0; 4];
            words(start, &mut word);
            out.copy_from_slice(&word[(start % 4) as usize..][..out.len()]);
        }
    };
    let (head, rest) = out.split_at_mut(out.len().min((start.wrapping_neg() % 4) as usize));
    let (body, tail) = rest.split_at_mut(rest.len() / 4 * 4);
    let body_start = start + head.len() as u64;
    part_of_word(start, head);
    words(body_start, body);
    part_of_word(body_start + body.len() as u64, tail);
}
