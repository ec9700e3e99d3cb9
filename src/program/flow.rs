//! Follows a program's data through its steps, as terms and never as values.

mod matching;
mod unmatched;
mod walk;

use std::ops::Range;

use self::walk::Walk;
use super::arena::Arena;
use super::ranges::Shift;
use super::recipes::Recipes;
use super::teams::Teams;
use super::{At, Flaw};
use crate::model::{Action, Program};

/// It bounds the time and the memory that checking a program takes.
const MOST_EFFECTS: usize = 2_000_000;

/// A sequence of elements without end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// What a buffer holds until a step writes it.
    Blank { buffer: usize, rank: u32 },
    /// What the fill at this step gives a rank.
    Fill { step: usize, rank: u32 },
    /// The result of this one of the flow's reductions.
    Reduced(usize),
    /// The output of a call whose counts the seed decides. Only the validator has it.
    Seeded { operation: usize, rank: u32 },
    /// The output of a call that was stopped. Any value is right.
    Undefined,
}

/// A term from its element `first` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    pub term: Term,
    pub first: u64,
}

impl Shift for Source {
    fn shifted(self, by: u64) -> Self {
        Self { first: self.first.wrapping_add(by), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Touch {
    /// By a fill that comes before any use of its buffer, and so is made before the first step.
    Preset(Source),
    Read,
    Write(Source),
    Check,
}

/// What a step does to some elements of one buffer on one rank.
#[derive(Clone, Debug)]
pub struct Effect {
    /// A position in [`Flow::order`].
    pub moment: usize,
    pub at: At,
    /// The same for all effects of one collective, message or copy.
    pub operation: usize,
    pub rank: u32,
    pub buffer: usize,
    pub elements: Range<u64>,
    /// All of the input or the output that they are part of.
    pub side: Range<u64>,
    pub touch: Touch,
}

pub struct Flow {
    pub teams: Teams,
    pub arena: Arena,
    /// The steps of the body as they run: after each launch come the steps of its graph.
    pub order: Vec<usize>,
    /// By step: whether it is a fill that is made before the first step.
    pub is_preset: Vec<bool>,
    /// By step: whether it is the first of a run of one-sided calls, or launches one. All ranks
    /// finish their earlier work before it, as a put lands whenever its sender is ready.
    pub opens_run: Vec<bool>,
    pub effects: Vec<Effect>,
    pub recipes: Recipes,
}

impl Flow {
    /// With the effects on one rank, given the case's key.
    pub fn of_rank(program: &Program, ranks: u32, rank: u32, key: u64) -> Result<Self, Flaw> {
        Self::new(program, ranks, Some(rank), key)
    }

    /// With the effects on every rank, as they hold for any key.
    pub(super) fn of_all(program: &Program, ranks: u32) -> Result<Self, Flaw> {
        Self::new(program, ranks, None, 0)
    }

    fn new(program: &Program, ranks: u32, focus: Option<u32>, key: u64) -> Result<Self, Flaw> {
        let teams = Teams::new(program, ranks);
        let (arena, order) = (Arena::new(program, &teams), order_of(program)?);
        let mut walk = Walk::new(program, &teams, &arena, &order, focus, key);
        let (mut is_preset, mut opens_run) =
            (vec![false; program.steps.len()], vec![false; program.steps.len()]);
        for (moment, &step) in order.iter().enumerate() {
            walk.moment = moment;
            opens_run[step] = walk.follow_runs(step)?;
            is_preset[step] = walk.step(step)?;
        }
        walk.close_run()?;
        let Walk { effects, reductions, .. } = walk;
        let recipes = Recipes::choose(program, ranks, reductions)?;
        Ok(Self { teams, arena, order, is_preset, opens_run, effects, recipes })
    }
}

fn order_of(program: &Program) -> Result<Vec<usize>, Flaw> {
    let mut order = Vec::with_capacity(program.steps.len());
    for step in program.outer_steps(program.body()) {
        order.push(step);
        if let Action::Launch { graph, .. } = program.steps[step].action {
            order.extend(program.steps_of_graph(graph));
        }
        within_limit(order.len())?;
    }
    Ok(order)
}

fn within_limit(effects: usize) -> Result<(), Flaw> {
    At::Program.need(effects <= MOST_EFFECTS, || {
        format!(
            "the steps move more than the limit of {MOST_EFFECTS} pieces, summed over the ranks"
        )
    })
}
