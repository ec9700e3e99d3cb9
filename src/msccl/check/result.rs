//! Compares what the output holds in the end with what the collective promises.

use std::collections::{BTreeMap, HashSet};

use super::dataflow::Memory;
use super::report::{Kind, Place, Report};
use super::value::{Contribution, Term};
use crate::model::Collective::{self, *};
use crate::model::rank_list;
use crate::msccl::Algorithm;

/// Above the most ranks, so only a wrong value has more.
const MAX_CONTRIBUTIONS: u32 = 4096;
const GROUPS_SHOWN: usize = 4;

pub fn check(algorithm: &Algorithm, memory: &Memory, report: &mut Report) {
    let Some(collective) = memory.layout.collective else { return };
    let mut judge = Judge { algorithm, memory, collective, root: 0, proved: HashSet::new() };
    if collective.has_root() {
        // Both placements must serve the same root.
        judge.root = *report.root.get_or_insert_with(|| judge.likely_root());
        judge.check_unused_buffers(report);
    }
    for rank in 0..algorithm.ranks {
        if rank == judge.root || !matches!(collective, Reduce | Gather) {
            judge.check_rank(rank, report);
        }
    }
    if collective == AllReduce
        && !report.findings.iter().any(|found| found.kind == Kind::WrongResult)
    {
        judge.check_order(report);
    }
}

/// That chunk of one rank, or of every rank once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Expected {
    chunk: u32,
    rank: Option<u32>,
}

struct Judge<'a> {
    algorithm: &'a Algorithm,
    memory: &'a Memory<'a>,
    collective: Collective,
    root: u32,
    proved: HashSet<(Term, Expected)>,
}

impl Judge<'_> {
    fn expected(&self, rank: u32, chunk: u32) -> Expected {
        let (inputs, outputs) = (self.memory.layout.inputs, self.memory.layout.outputs);
        let (chunk, rank) = match self.collective {
            AllGather | Gather => (chunk % inputs, Some(chunk / inputs)),
            ReduceScatter => (rank * outputs + chunk, None),
            Scatter => (rank * outputs + chunk, Some(self.root)),
            Broadcast => (chunk, Some(self.root)),
            AllToAll => {
                let share = inputs / self.algorithm.ranks;
                (rank * share + chunk % share, Some(chunk / share))
            }
            _ => (chunk, None),
        };
        Expected { chunk, rank }
    }

    fn contributions(&self, expected: Expected) -> Vec<Contribution> {
        let ranks = expected.rank.map_or(0..self.algorithm.ranks, |rank| rank..rank + 1);
        ranks.map(|rank| Contribution { chunk: expected.chunk, rank }).collect()
    }

    fn is_right(&mut self, term: Term, expected: Expected) -> bool {
        if !self.proved.contains(&(term, expected)) {
            let wanted = self.contributions(expected);
            if self.memory.values.contributions(term, wanted.len() as u32) != Some(wanted) {
                return false;
            }
            self.proved.insert((term, expected));
        }
        true
    }

    /// The kernel is not told the root, so it is the rank that the data goes to or comes from.
    fn likely_root(&mut self) -> u32 {
        let mut votes = vec![0u32; self.algorithm.ranks as usize];
        for (rank, chunk) in self.memory.written_outputs() {
            match (self.collective, self.memory.output(rank, chunk).0) {
                (Reduce | Gather, term) => {
                    votes[rank as usize] +=
                        1 + u32::from(self.is_right(term, self.expected(rank, chunk)));
                }
                (_, Term::Input(origin)) => votes[origin.rank as usize] += 1,
                _ => {}
            }
        }
        (0..self.algorithm.ranks).rev().max_by_key(|&rank| votes[rank as usize]).unwrap_or(0)
    }

    /// Other ranks may pass null for the buffer that only the root needs.
    fn check_unused_buffers(&self, report: &mut Report) {
        let (uses, does) = match self.collective {
            Reduce | Gather => (&self.memory.output_writes, "writes the output"),
            _ => (&self.memory.input_reads, "reads the input"),
        };
        let others = (0..self.algorithm.ranks).filter(|&rank| rank != self.root);
        for &place in others.filter_map(|rank| uses.get(&rank)) {
            report.add(Kind::OutOfRange, place, || {
                format!("{does}, which only the root has, and that is rank {}", self.root)
            });
        }
    }

    fn check_rank(&mut self, rank: u32, report: &mut Report) {
        for chunk in 0..self.memory.layout.outputs {
            if report.is_full(Kind::WrongResult) {
                return;
            }
            let ((term, writer), expected) =
                (self.memory.output(rank, chunk), self.expected(rank, chunk));
            if self.is_right(term, expected) {
                continue;
            }
            report.add(Kind::WrongResult, self.place(rank, writer), || {
                let held = match self.memory.values.contributions(term, MAX_CONTRIBUTIONS) {
                    _ if writer.is_none() => "is never written".to_owned(),
                    _ if term == Term::Stale => "holds data that no step wrote".to_owned(),
                    None => format!("holds more than {MAX_CONTRIBUTIONS} contributions"),
                    Some(held) => format!("holds {}", describe(&held)),
                };
                let (placement, expected) =
                    (self.memory.layout.placement(), self.contributions(expected));
                format!("{placement}, o[{chunk}] {held}; expected {}", describe(&expected))
            });
        }
    }

    fn check_order(&self, report: &mut Report) {
        let ranks = 1..self.algorithm.ranks;
        let mut outputs =
            ranks.flat_map(|rank| (0..self.memory.layout.outputs).map(move |chunk| (rank, chunk)));
        let differs = |&(rank, chunk): &_| {
            self.memory.output(rank, chunk).0 != self.memory.output(0, chunk).0
        };
        if let Some((rank, chunk)) = outputs.find(differs) {
            report.add(Kind::Order, self.place(rank, self.memory.output(rank, chunk).1), || {
                format!(
                    "reduces o[{chunk}] in another order than rank 0, so their floats may differ"
                )
            });
        }
    }

    fn place(&self, rank: u32, writer: Option<Place>) -> Place {
        let line = self.algorithm.gpu(rank).map_or(self.algorithm.line, |gpu| gpu.line);
        writer.unwrap_or(Place::rank(line, rank))
    }
}

/// `i[3] of ranks 0-2 + 2 times i[3] of rank 3`, from sorted contributions.
fn describe(contributions: &[Contribution]) -> String {
    let mut groups = BTreeMap::<_, Vec<u32>>::new();
    for same in contributions.chunk_by(|left, right| left == right) {
        groups.entry((same[0].chunk, same.len())).or_default().push(same[0].rank);
    }
    let words = groups.iter().take(GROUPS_SHOWN).map(|(&(chunk, times), ranks)| {
        let times = if times == 1 { String::new() } else { format!("{times} times ") };
        format!("{times}i[{chunk}] of {}", rank_list(ranks))
    });
    let more = (groups.len() > GROUPS_SHOWN).then(|| "more".to_owned());
    words.chain(more).collect::<Vec<_>>().join(" + ")
}
