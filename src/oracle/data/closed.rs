//! A reduction whose inputs are made for it, so that its result has a closed form.

use super::edges::Edges;
use super::lane::{Generate, Giver, Recipe, Run};
use super::rounding::{Rounded, Triple};
use super::{extreme, float, int};
use crate::model::{Call, Op, derive_key};
use crate::oracle::format::{Format, ones};

/// The PreMulSum scalars of floats. Inputs have room for a factor of 2^±[`SCALAR_MARGIN`].
const FLOAT_SCALARS: [f64; 7] = [2.0, -0.5, 4.0, -2.0, 0.25, -4.0, 0.5];
const SCALAR_MARGIN: i32 = 2;

#[derive(Clone, Copy)]
pub struct Scalars {
    pub key: u64,
    /// Steps with the call or the fill and, for device scalars, with the repetition.
    pub turn: u64,
}

impl Scalars {
    /// The bits of a rank's scalar. It is never 1, and it differs from that of the next rank and
    /// of the next call.
    pub fn of(self, format: Format, rank: u32) -> u64 {
        let turn = self.turn + u64::from(rank);
        let choice = (self.key % 7 + turn) % 7;
        match format {
            Format::Float(float) => float.encode(FLOAT_SCALARS[choice as usize]),
            Format::Int(int) => {
                ((derive_key(self.key, turn) << 4) | (2 * choice + 3)) & ones(int.bits)
            }
        }
    }
}

pub struct ClosedForm {
    format: Format,
    key: u64,
    scalars: Option<Scalars>,
    recipe: Box<dyn Generate>,
    /// How many units in the last place the result may be off.
    pub bound: u64,
}

impl ClosedForm {
    /// The terms are the ranks, and the bias if there is one.
    pub fn new(
        format: Format,
        call: &Call,
        terms: u64,
        key: u64,
        scalars: Option<Scalars>,
    ) -> Self {
        let (recipe, bound) = recipe(format, call, terms);
        Self { format, key, scalars, recipe, bound }
    }

    pub fn scalar(&self, rank: u32) -> Option<u64> {
        self.scalars.map(|scalars| scalars.of(self.format, rank))
    }

    /// Writes the input of one term, or else the result, from element `first` on.
    pub fn write(&self, term: Option<u32>, first: u64, flip: u64, out: &mut [u8]) {
        let giver = term.map(|rank| {
            let unscale = match (self.format, self.scalar(rank)) {
                (Format::Int(_), scalar) => scalar.map_or(1, int::inverse),
                (Format::Float(float), Some(bits)) => float.encode(1.0).wrapping_sub(bits),
                (Format::Float(_), None) => 0,
            };
            Giver { rank: rank.into(), unscale }
        });
        self.recipe
            .generate(Run { key: self.key, first, width: self.format.bytes(), giver, flip }, out);
    }
}

/// The recipe for a reduction, and its bound.
fn recipe(format: Format, call: &Call, ranks: u64) -> (Box<dyn Generate>, u64) {
    fn exact(recipe: impl Recipe) -> (Box<dyn Generate>, u64) {
        (Box::new(recipe), 0)
    }
    let rounded = |recipe: Rounded| (Box::new(recipe) as Box<dyn Generate>, recipe.bound);
    let &Call { op, inexact, edges, .. } = call;
    match (format, op) {
        (Format::Float(float), _) if edges => exact(Edges { float, op, ranks }),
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
