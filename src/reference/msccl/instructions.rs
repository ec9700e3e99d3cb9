//! A block's steps as the kernel gets them: `nop`s folded in, `re`s fused, and numbered anew.

use crate::msccl::{Block, Dependence, Location, Step, StepKind};

/// The loader ends a run of `re`s after this many in a block, once.
const FIRST_CUT: usize = 16;

pub struct Instruction {
    /// The last member's `count` and `publishes` stand for a fused run.
    pub step: Step,
    /// Several in a fused run.
    pub sources: Vec<Location>,
    pub waits: Vec<Dependence>,
    /// What it publishes.
    pub number: i32,
}

impl Instruction {
    fn absorbs(&self, next: &Step) -> bool {
        let last = &self.step;
        (last.kind, next.kind) == (StepKind::Reduce, StepKind::Reduce)
            && last.destination == next.destination
            && last.source.buffer == next.source.buffer
            && !last.publishes
            && next.dependence.is_none()
    }
}

pub fn compile(block: &Block) -> Result<Vec<Instruction>, String> {
    let (mut instructions, mut waits) = (Vec::<Instruction>::new(), Vec::new());
    let (mut numbers, mut reductions) = (0, 0);
    for step in &block.steps {
        waits.extend(step.dependence);
        if step.kind == StepKind::Nop {
            continue;
        }
        match instructions.last_mut() {
            Some(run) if run.absorbs(step) && reductions != FIRST_CUT => {
                run.sources.push(step.source);
                (run.step, run.number) = (*step, numbers);
                numbers += 1;
            }
            _ if step.dependence.is_none() && !waits.is_empty() => {
                return Err(format!("{}: a step after a nop needs a dependence", step.line));
            }
            _ => {
                numbers += waits.len().max(1) as i32;
                let (sources, waits) = (vec![step.source], std::mem::take(&mut waits));
                instructions.push(Instruction { step: *step, sources, waits, number: numbers - 1 });
            }
        }
        reductions += usize::from(step.kind == StepKind::Reduce);
    }
    Ok(instructions)
}
