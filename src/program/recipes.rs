//! Decides what each fill must hold, so that every reduction of it has one right answer.
//!
//! A fill that one kind of reduction consumes gets values made for it, whose result has a closed
//! form. Any other that is reduced gets small whole numbers, and the result is folded from them.

use super::flow::{Source, Term};
use super::teams::Team;
use super::{At, Flaw};
use crate::model::{Call, Op, Program};

/// Bounds the recursion of a fold.
const MOST_NESTING: usize = 64;

/// One stretch of one team's reduction. Its lists are by rank in the team.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    pub call: usize,
    pub team: Team,
    /// The result's elements are numbered like those of the first.
    pub inputs: Vec<Source>,
    pub biases: Vec<Source>,
    pub scalars: Vec<Source>,
    pub is_folded: bool,
}

/// What one rank's fill is for. The numbers are a reduction's, and a rank's in its team.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Moved,
    Input(usize, u32),
    Bias(usize),
    Scalar(usize, u32),
    Folded,
}

pub struct Recipes {
    pub reductions: Vec<Reduction>,
    /// By step, then by rank.
    purposes: Vec<Vec<Purpose>>,
    /// By datatype: folded floats lie between 1 and 2 to this power. Empty if nothing is folded.
    pub magnitudes: Vec<u32>,
    /// Then folded floats are positive and integers odd, so that no product is zero.
    pub folds_products: bool,
}

fn fill_of(source: &Source) -> Option<(usize, u32)> {
    if let Term::Fill { step, rank } = source.term { Some((step, rank)) } else { None }
}

impl Reduction {
    /// The one fill that all of `sources` come from, at the same index if `first` is given.
    fn one_fill(sources: &[Source], first: Option<u64>) -> Option<usize> {
        let (step, _) = fill_of(sources.first()?)?;
        let fits = |it: &Source| {
            fill_of(it).is_some_and(|(own, _)| own == step) && first.is_none_or(|at| at == it.first)
        };
        sources.iter().all(fits).then_some(step)
    }

    /// The steps that fill its inputs, its bias and its scalars, if each has only one.
    pub fn fills(&self) -> [Option<usize>; 3] {
        let first = Some(self.inputs[0].first);
        [(&self.inputs, first), (&self.biases, first), (&self.scalars, None)]
            .map(|(sources, first)| Self::one_fill(sources, first))
    }

    /// Whether values that are made for the one suit the other too.
    fn is_like(&self, other: &Self, calls: &[Call]) -> bool {
        let kind = |it: &Self| {
            let call = &calls[it.call];
            let scalar = (call.op == Op::PreMulHost).then_some(call.id);
            (call.op, call.inexact, call.edges, scalar, it.fills())
        };
        std::ptr::eq(self, other) || (self.team == other.team && kind(self) == kind(other))
    }
}

impl Recipes {
    pub fn purpose(&self, step: usize, rank: u32) -> Purpose {
        let of_step = self.purposes.get(step).and_then(|ranks| ranks.get(rank as usize));
        of_step.copied().unwrap_or(Purpose::Moved)
    }

    pub(super) fn choose(
        program: &Program,
        ranks: u32,
        reductions: Vec<Reduction>,
    ) -> Result<Self, Flaw> {
        let steps = if reductions.is_empty() { 0 } else { program.steps.len() };
        let purposes = vec![Vec::new(); steps];
        let mut recipes =
            Self { reductions, purposes, magnitudes: Vec::new(), folds_products: false };
        for number in 0..recipes.reductions.len() {
            recipes.reductions[number].is_folded = !recipes.claim(number, &program.calls, ranks);
        }
        if recipes.reductions.iter().any(|reduction| reduction.is_folded) {
            recipes.spread_folds(ranks);
            recipes.size_folds(program)?;
        }
        Ok(recipes)
    }

    /// Reserves the reduction's fills for it, if it has a closed form and no other wants them.
    fn claim(&mut self, number: usize, calls: &[Call], ranks: u32) -> bool {
        let Self { reductions, purposes, .. } = self;
        let own = &reductions[number];
        let lists = [&own.inputs, &own.biases, &own.scalars];
        if lists.iter().zip(own.fills()).any(|(list, fill)| !list.is_empty() && fill.is_none()) {
            return false;
        }
        let is_like = |other: usize| own.is_like(&reductions[other], calls);
        let mut reserve = |source: &Source, wanted: Purpose| {
            let (step, rank) = fill_of(source).expect("all come from fills");
            purposes[step].resize(ranks as usize, Purpose::Moved);
            match (&mut purposes[step][rank as usize], wanted) {
                (free @ Purpose::Moved, _) => {
                    *free = wanted;
                    true
                }
                (&mut Purpose::Input(other, a), Purpose::Input(_, b))
                | (&mut Purpose::Scalar(other, a), Purpose::Scalar(_, b)) => {
                    a == b && is_like(other)
                }
                (&mut Purpose::Bias(other), Purpose::Bias(_)) => is_like(other),
                _ => false,
            }
        };
        (0..).zip(&own.inputs).all(|(rank, it)| reserve(it, Purpose::Input(number, rank)))
            && own.biases.iter().all(|it| reserve(it, Purpose::Bias(number)))
            && (0..).zip(&own.scalars).all(|(rank, it)| reserve(it, Purpose::Scalar(number, rank)))
    }

    /// What a fold consumes is folded too, and so is any other reduction of the same fills.
    fn spread_folds(&mut self, ranks: u32) {
        for number in (0..self.reductions.len()).rev() {
            let (earlier, own) = self.reductions.split_at_mut(number);
            for input in own[0].inputs.iter().filter(|_| own[0].is_folded) {
                match input.term {
                    Term::Reduced(inner) => earlier[inner].is_folded = true,
                    Term::Fill { step, .. }
                        if self.purposes[step].first() != Some(&Purpose::Folded) =>
                    {
                        self.purposes[step] = vec![Purpose::Folded; ranks as usize];
                    }
                    _ => {}
                }
            }
        }
        for reduction in &mut self.reductions {
            let is_folded = |step: usize| self.purposes[step].first() == Some(&Purpose::Folded);
            reduction.is_folded |= reduction.fills().into_iter().flatten().any(is_folded);
        }
    }

    /// Picks the largest values with which no fold rounds, in any order.
    fn size_folds(&mut self, program: &Program) -> Result<(), Flaw> {
        let folds = || self.reductions.iter().enumerate().filter(|(_, it)| it.is_folded);
        let mut depths = vec![0; self.reductions.len()];
        for (number, fold) in folds() {
            check_foldable(fold, &program.calls[fold.call])?;
            let depth =
                |it: &Source| if let Term::Reduced(inner) = it.term { depths[inner] } else { 0 };
            depths[number] = 1 + fold.inputs.iter().map(depth).max().unwrap_or(0);
            At::Call(fold.call).need(depths[number] <= MOST_NESTING, || {
                format!("its input has been reduced more than the limit of {MOST_NESTING} times")
            })?;
        }
        self.folds_products = folds().any(|(_, fold)| program.calls[fold.call].op == Op::Prod);
        for &datatype in <crate::model::Datatype as crate::model::Named>::ALL {
            let precision = datatype.precision().unwrap_or(0);
            let first_to_round = |bits: u32| {
                let mut bounds = vec![0.0; self.reductions.len()];
                let mut own =
                    folds().filter(|(_, fold)| program.calls[fold.call].datatype == datatype);
                own.find(|&(number, fold)| {
                    let inputs = fold.inputs.iter().map(|input| match input.term {
                        Term::Reduced(inner) => bounds[inner],
                        _ => f64::from(bits).exp2(),
                    });
                    bounds[number] = match program.calls[fold.call].op {
                        Op::Sum => inputs.sum(),
                        Op::Prod => inputs.product(),
                        _ => inputs.fold(0.0, f64::max),
                    };
                    bounds[number] > f64::from(precision).exp2()
                })
            };
            if let Some((_, fold)) = first_to_round(1).filter(|_| precision > 0) {
                return At::Call(fold.call).flaw(format!(
                    "its result would round in the {precision} bits of {datatype}, and so depend on \
                     the order of the ranks; fill its input anew, or use a wider type"
                ));
            }
            let fitting = (1..=precision).take_while(|&bits| first_to_round(bits).is_none());
            self.magnitudes.push(fitting.last().unwrap_or(0));
        }
        Ok(())
    }
}

fn check_foldable(fold: &Reduction, call: &Call) -> Result<(), Flaw> {
    let at = At::Call(fold.call);
    at.need(!fold.inputs.iter().any(|it| matches!(it.term, Term::Seeded { .. } | Term::Blank { .. })), || {
        "it reduces the output of a call whose counts change with the seed; give that call a table \
         of `counts`".to_owned()
    })?;
    let what = match call.op {
        _ if call.inexact => "an inexact sum".to_owned(),
        _ if call.edges => "a reduction with `edges`".to_owned(),
        _ if call.bias.is_some() => "a reduction with a bias".to_owned(),
        op if op.is_plain() => return Ok(()),
        op => format!("the op {op}"),
    };
    at.flaw(format!(
        "{what} needs values that are made for it: its input must come from one `fill` that no \
         other kind of reduction reads, and its result may be moved but not reduced again"
    ))
}
