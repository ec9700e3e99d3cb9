//! The steps as the executors' loaders leave them: `nop`s folded away and `re`s fused.

use super::report::{Kind, Place, Report};
use crate::msccl::StepKind::{self, *};
use crate::msccl::{Algorithm, Block, Dependence, Location};

/// Loaders end a run at this `re` of a block, counted over all of its runs.
pub const FUSION_CUT: usize = 16;

pub struct Program {
    /// Of all ranks, in order of rank and id.
    pub blocks: Vec<Thread>,
}

pub struct Thread {
    pub place: Place,
    pub rank: u32,
    pub send: Option<u32>,
    pub recv: Option<u32>,
    pub channel: u32,
    pub operations: Vec<Operation>,
    /// The blocks at the other ends, once wired.
    pub receiver: Option<usize>,
    pub sender: Option<usize>,
}

/// A real step, or a fused run of `re`s.
pub struct Operation {
    pub place: Place,
    pub kind: StepKind,
    /// One for each member of a run, and none if the step reads no source.
    pub sources: Vec<(Location, Place)>,
    pub destination: Option<Location>,
    pub count: u32,
    /// What the kernel calls it when it publishes.
    pub number: i32,
    pub publishes: bool,
    pub waits: Vec<(Dependence, Place)>,
    /// The block and the operation that ends each wait, once wired.
    pub releases: Vec<(usize, usize)>,
}

impl Operation {
    pub fn sends(&self) -> bool {
        self.count > 0 && has_send(self.kind)
    }

    pub fn receives(&self) -> bool {
        self.count > 0 && has_receive(self.kind)
    }
}

pub fn has_send(kind: StepKind) -> bool {
    matches!(kind, Send | RecvCopySend | RecvReduceSend | RecvReduceCopySend)
}

pub fn has_receive(kind: StepKind) -> bool {
    !matches!(kind, Send | Copy | Reduce | Nop)
}

impl Program {
    pub fn lower(algorithm: &Algorithm, report: &mut Report) -> Self {
        let mut blocks = Vec::new();
        for gpu in &algorithm.gpus {
            for (id, block) in (0..).zip(&gpu.blocks) {
                let place = Place { block: Some(id), ..Place::rank(block.line, gpu.rank) };
                blocks.push(Thread {
                    place,
                    rank: gpu.rank,
                    send: block.send,
                    recv: block.recv,
                    channel: block.channel,
                    operations: operations(block, place, report),
                    receiver: None,
                    sender: None,
                });
            }
        }
        Self { blocks }
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.blocks.iter().flat_map(|block| &block.operations)
    }

    pub fn moves(&self) -> u64 {
        let moves =
            |op: &Operation| op.count.max(1) as usize * op.sources.len().max(1) + op.waits.len();
        self.operations().map(moves).sum::<usize>() as u64
    }
}

fn operations(block: &Block, block_place: Place, report: &mut Report) -> Vec<Operation> {
    let mut operations: Vec<Operation> = Vec::new();
    let (mut waits, mut reductions, mut is_run_open) = (Vec::new(), 0, false);
    for (index, step) in (0..).zip(&block.steps) {
        let place = Place { line: step.line, step: Some(index), ..block_place };
        waits.extend(step.dependence.map(|dependence| (dependence, place)));
        if step.kind == Nop {
            continue;
        }
        let continues = |run: &&mut Operation| {
            is_run_open
                && step.kind == Reduce
                && step.dependence.is_none()
                && run.destination == Some(step.destination)
                && run.sources[0].0.buffer == step.source.buffer
        };
        if let Some(run) = operations.last_mut().filter(continues) {
            run.sources.push((step.source, place));
            (run.count, run.publishes, run.number) = (step.count, step.publishes, run.number + 1);
        } else {
            if !waits.is_empty() && step.dependence.is_none() {
                report.add(Kind::Dependence, place, || {
                    "a step that takes over the waits of `nop`s must have a `depid` itself".into()
                });
            }
            let reads = !matches!(step.kind, Recv | RecvCopySend);
            let writes = !matches!(step.kind, Send | RecvReduceSend);
            operations.push(Operation {
                place,
                kind: step.kind,
                sources: reads.then_some((step.source, place)).into_iter().collect(),
                destination: writes.then_some(step.destination),
                count: step.count,
                number: operations.last().map_or(-1, |last| last.number)
                    + waits.len().max(1) as i32,
                publishes: step.publishes,
                waits: std::mem::take(&mut waits),
                releases: Vec::new(),
            });
        }
        reductions += usize::from(step.kind == Reduce);
        is_run_open = step.kind == Reduce && !step.publishes && reductions != FUSION_CUT;
    }
    operations
}
