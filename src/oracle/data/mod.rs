//! The values of a program's terms in one repetition, at any index.

mod closed;
mod edges;
mod extreme;
mod float;
mod folded;
mod int;
mod lane;
mod noise;
mod rounding;

use std::sync::Arc;

use self::closed::{ClosedForm, Scalars};
use self::noise::noise;
use super::format::{Format, load};
use crate::model::{Action, Call, Datatype, Fp8Encoding, Op, Program, derive_key};
use crate::program::{Flow, Purpose, Reduction, Term};

/// What seeds the data.
#[derive(Clone, Copy, Debug)]
pub struct Scene {
    /// From [`Case::key`](crate::model::Case::key).
    pub key: u64,
    pub repetition: u32,
    pub fp8: Fp8Encoding,
}

/// Keeps the keys for different uses apart.
#[derive(Clone, Copy)]
enum Use {
    Blank,
    Moved,
    Reduced,
    Scalars = 4,
    Folded,
}

impl Scene {
    fn key_for(self, own: Use, parts: &[u64]) -> u64 {
        parts.iter().copied().fold(derive_key(self.key, own as u64), derive_key)
    }

    fn scalars(self, id: u32, repetition: u32) -> Scalars {
        Scalars {
            key: self.key_for(Use::Scalars, &[]),
            turn: 2 * u64::from(id) + 3 * u64::from(repetition),
        }
    }
}

/// What a rank of the call's team passes for `premul_host`, in little-endian order. A graph keeps
/// it, so it is the same in every repetition.
pub fn host_scalar(call: &Call, rank: u32, scene: Scene) -> [u8; 8] {
    scene.scalars(call.id, 0).of(Format::new(call.datatype, scene.fp8), rank).to_le_bytes()
}

pub struct Data {
    pub program: Arc<Program>,
    pub flow: Arc<Flow>,
    pub scene: Scene,
    /// By reduction; none for a fold.
    closed: Vec<Option<ClosedForm>>,
}

/// The id and the type of the fill at a step.
fn fill_at(program: &Program, step: usize) -> (u32, Datatype) {
    match program.steps[step].action {
        Action::Fill { id, view, .. } => (id, program.buffers[view.buffer].datatype),
        _ => unreachable!("the term of a fill names its step"),
    }
}

/// A width that is known when compiling spares a call of `memcpy` for each element.
fn store<const WIDTH: usize>(values: &[u64], flip: u64, out: &mut [u8]) {
    for (element, value) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(values) {
        *element = *(value ^ flip).to_le_bytes().first_chunk().expect("none is wider than 8 bytes");
    }
}

impl Data {
    pub fn new(program: Arc<Program>, flow: Arc<Flow>, scene: Scene) -> Self {
        let closed_form = |reduction: &Reduction| {
            let ([input, bias, scalar], call) = (reduction.fills(), &program.calls[reduction.call]);
            let (id, _) = fill_at(&program, input.filter(|_| !reduction.is_folded)?);
            let team = reduction.team.iter().min().map_or(0, |&rank| rank.into());
            let key = scene.key_for(Use::Reduced, &[id.into(), scene.repetition.into(), team]);
            let scalars = match scalar {
                Some(step) => Some(scene.scalars(fill_at(&program, step).0, scene.repetition)),
                None => (call.op == Op::PreMulHost).then(|| scene.scalars(call.id, 0)),
            };
            let terms = reduction.team.len() as u64 + u64::from(bias.is_some());
            Some(ClosedForm::new(Format::new(call.datatype, scene.fp8), call, terms, key, scalars))
        };
        let closed = flow.recipes.reductions.iter().map(closed_form).collect();
        Self { program, flow, scene, closed }
    }

    /// The reduction that a term is the result of, with its call.
    pub(super) fn reduction(&self, term: Term) -> Option<(&Reduction, &Call)> {
        let Term::Reduced(number) = term else { return None };
        let reduction = &self.flow.recipes.reductions[number];
        Some((reduction, &self.program.calls[reduction.call]))
    }

    fn closed_form(&self, term: Term) -> Option<&ClosedForm> {
        if let Term::Reduced(number) = term { self.closed[number].as_ref() } else { None }
    }

    /// How many units in the last place its elements may be off.
    pub(super) fn bound(&self, term: Term) -> u64 {
        self.closed_form(term).map_or(0, |form| form.bound)
    }

    /// The PreMulSum scalar of a rank of the reduction's team.
    pub(super) fn scalar(&self, term: Term, rank: u32) -> Option<u64> {
        self.closed_form(term)?.scalar(rank)
    }

    /// The PreMulSum scalars that a team passes to the call with this index.
    pub(super) fn scalars_of(&self, index: usize, team: &[u32]) -> Option<Vec<u64>> {
        let mut reductions = self.flow.recipes.reductions.iter();
        let number = reductions.position(|it| it.call == index && *it.team == *team)?;
        (0..team.len() as u32).map(|rank| self.scalar(Term::Reduced(number), rank)).collect()
    }

    fn datatype(&self, term: Term) -> Datatype {
        match term {
            Term::Fill { step, .. } => fill_at(&self.program, step).1,
            _ => self.reduction(term).map_or(Datatype::U8, |(_, call)| call.datatype),
        }
    }

    /// Writes a term from its byte `start` on, with every byte XORed with `flip`. What a reduction
    /// consumes or gives comes in whole elements only.
    pub(super) fn write(&self, term: Term, start: u64, flip: u8, out: &mut [u8]) {
        let (scene, flip) = (self.scene, u64::from_le_bytes([flip; 8]));
        let repetition = u64::from(scene.repetition);
        let width = self.datatype(term).bytes() as usize;
        let (first, count) = (start / width as u64, out.len() / width);
        let form =
            |number: usize| self.closed[number].as_ref().expect("its fill has a closed form");
        let values = match term {
            Term::Undefined => return out.fill(flip as u8),
            Term::Blank { buffer, rank } => {
                return noise(
                    scene.key_for(Use::Blank, &[repetition, rank.into(), buffer as u64]),
                    start,
                    flip,
                    out,
                );
            }
            Term::Fill { step, rank } => match self.flow.recipes.purpose(step, rank) {
                Purpose::Moved => {
                    let id = fill_at(&self.program, step).0.into();
                    return noise(
                        scene.key_for(Use::Moved, &[id, repetition, 0, rank.into()]),
                        start,
                        flip,
                        out,
                    );
                }
                Purpose::Input(number, own) => {
                    return form(number).write(Some(own), first, flip, out);
                }
                Purpose::Bias(number) => {
                    let last = self.flow.recipes.reductions[number].team.len() as u32;
                    return form(number).write(Some(last), first, flip, out);
                }
                Purpose::Scalar(number, own) => vec![form(number).scalar(own).unwrap_or(0); count],
                Purpose::Folded => self.folded(term, first, count),
            },
            _ if let Some(form) = self.closed_form(term) => {
                return form.write(None, first, flip, out);
            }
            _ => self.folded(term, first, count),
        };
        match width {
            1 => store::<1>(&values, flip, out),
            2 => store::<2>(&values, flip, out),
            4 => store::<4>(&values, flip, out),
            _ => store::<8>(&values, flip, out),
        }
    }

    /// The `length` bytes, at most 8, from byte `start` of a term, at any alignment.
    pub(super) fn read(&self, term: Term, start: u64, length: usize) -> u64 {
        let width = self.datatype(term).bytes() as usize;
        let skip = (start % width as u64) as usize;
        let mut bytes = [0; 16];
        let whole = &mut bytes[..(skip + length).next_multiple_of(width)];
        self.write(term, start - skip as u64, 0, whole);
        load(&bytes[skip..skip + length])
    }
}
