//! Algorithms of our own, for any rank count.

use super::algorithm::StepKind::*;
use super::algorithm::*;
use super::read::COLLECTIVES;
use super::write::Xml;
use crate::model::Collective::{self, AllGather, AllReduce, AllToAll, ReduceScatter};
use crate::model::named_enum;

/// Executors allow this many sending blocks on one channel.
const PEERS_PER_CHANNEL: u32 = 32;
const UNUSED: Location = Location { buffer: Buffer::Input, offset: -1 };

named_enum! {
    pub enum Pattern: "pattern" {
        /// Uses the fused steps, which RCCL 6 and later cannot run.
        Ring = "ring",
        /// Uses no step that an executor lacks. One rank reduces each chunk, so all get the same bits.
        AllPairs = "all_pairs",
    }
}

impl Pattern {
    pub fn collectives(self) -> &'static [Collective] {
        match self {
            Self::Ring => &[AllReduce, AllGather, ReduceScatter],
            Self::AllPairs => &[AllReduce, AllGather, ReduceScatter, AllToAll],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub protocol: Protocol,
    pub in_place: bool,
    pub min_bytes: u64,
    /// 0 is no limit.
    pub max_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { protocol: Protocol::Simple, in_place: false, min_bytes: 0, max_bytes: 0 }
    }
}

/// The XML of an algorithm with one chunk for each rank.
///
/// # Panics
/// If `collective` is not among the pattern's, or there are no ranks.
pub fn generate(pattern: Pattern, collective: Collective, ranks: u32, options: Options) -> String {
    assert!(ranks > 0 && pattern.collectives().contains(&collective));
    let gpus: Vec<Gpu> = (0..ranks)
        .map(|rank| Role { collective, rank, ranks, in_place: options.in_place }.gpu(pattern))
        .collect();
    let channels = gpus.iter().flat_map(|gpu| &gpu.blocks).map(|block| block.channel + 1).max();
    let word = COLLECTIVES.iter().find(|(_, known)| *known == Some(collective));
    let algorithm = Algorithm {
        origin: String::new(),
        line: 0,
        name: Some(format!("{collective}_{pattern}")),
        collective_word: word.expect("every pattern's collectives have a word").0.to_owned(),
        collective: Some(collective),
        protocol: options.protocol,
        ranks,
        chunks_per_loop: ranks,
        channels: channels.unwrap_or(1),
        in_place: options.in_place,
        out_of_place: Some(!options.in_place),
        min_bytes: Some(options.min_bytes),
        max_bytes: Some(options.max_bytes),
        threads: None,
        gpus,
        warnings: Vec::new(),
    };
    Xml(&algorithm).to_string()
}

/// One rank's part. Chunks are numbered as in the larger buffer.
struct Role {
    collective: Collective,
    rank: u32,
    ranks: u32,
    in_place: bool,
}

impl Role {
    fn gpu(&self, pattern: Pattern) -> Gpu {
        let is_staged = pattern == Pattern::AllPairs && self.collective.reduces();
        Gpu {
            line: 0,
            rank: self.rank,
            input_chunks: if self.collective == AllGather { 1 } else { self.ranks },
            output_chunks: if self.collective == ReduceScatter { 1 } else { self.ranks },
            scratch_chunks: if is_staged { self.ranks - 1 } else { 0 },
            blocks: match pattern {
                Pattern::Ring if self.ranks > 1 => vec![self.ring()],
                _ => self.all_pairs(),
            },
        }
    }

    fn ring(&self) -> Block {
        let ranks = self.ranks;
        let behind = |hops: u32| (self.rank + 2 * ranks - hops) % ranks;
        // A chunk's reduction starts just after its owner, and ends at its owner.
        let mut steps = Vec::new();
        if self.collective.reduces() {
            steps.push(step(Send, self.input(behind(1)), UNUSED));
            steps.extend(
                (2..ranks).map(|hops| step(RecvReduceSend, self.input(behind(hops)), UNUSED)),
            );
            let last =
                if self.collective == AllReduce { RecvReduceCopySend } else { RecvReduceCopy };
            steps.push(step(last, self.input(self.rank), self.output(self.rank)));
        } else {
            steps.push(step(Send, self.input(self.rank), UNUSED));
            steps.extend(self.own_copy());
        }
        if self.collective != ReduceScatter {
            let kind = |hops| if hops + 1 == ranks { Recv } else { RecvCopySend };
            steps
                .extend((1..ranks).map(|hops| step(kind(hops), UNUSED, self.output(behind(hops)))));
        }
        Block { line: 0, send: Some(behind(ranks - 1)), recv: Some(behind(1)), channel: 0, steps }
    }

    /// A block for each peer, then one for the local work.
    fn all_pairs(&self) -> Vec<Block> {
        let own = self.output(self.rank);
        let mut local: Vec<Step> = self.own_copy().into_iter().collect();
        let last_local = (local.len() as u32 + self.ranks) as i32 - 2;
        let reduced = Some(Dependence { block: self.ranks - 1, step: last_local });
        let mut blocks = Vec::new();
        for (id, peer) in (0..).zip((0..self.ranks).filter(|&peer| peer != self.rank)) {
            let mut steps = vec![step(Send, self.input(peer), UNUSED)];
            if self.collective.reduces() {
                let staged = Location { buffer: Buffer::Scratch, offset: id as i32 };
                steps.push(Step { publishes: true, ..step(Recv, UNUSED, staged) });
                local.push(Step {
                    dependence: Some(Dependence { block: id, step: 1 }),
                    publishes: self.collective == AllReduce && id + 2 == self.ranks,
                    ..step(Reduce, staged, own)
                });
            }
            if self.collective == AllReduce {
                steps.push(Step { dependence: reduced, ..step(Send, own, UNUSED) });
            }
            if self.collective != ReduceScatter {
                steps.push(step(Recv, UNUSED, self.output(peer)));
            }
            let channel = (self.rank + peer) % self.ranks / PEERS_PER_CHANNEL;
            blocks.push(Block { line: 0, send: Some(peer), recv: Some(peer), channel, steps });
        }
        if !local.is_empty() {
            blocks.push(Block { line: 0, send: None, recv: None, channel: 0, steps: local });
        }
        blocks
    }

    /// In place there is nothing to copy, but a lone rank still needs a step.
    fn own_copy(&self) -> Option<Step> {
        let is_needed = !self.in_place || self.ranks == 1;
        is_needed.then(|| step(Copy, self.input(self.rank), self.output(self.rank)))
    }

    fn input(&self, chunk: u32) -> Location {
        let offset = if self.collective == AllGather { 0 } else { chunk as i32 };
        Location { buffer: Buffer::Input, offset }
    }

    fn output(&self, chunk: u32) -> Location {
        let offset = if self.collective == ReduceScatter { 0 } else { chunk as i32 };
        Location { buffer: Buffer::Output, offset }
    }
}

fn step(kind: StepKind, source: Location, destination: Location) -> Step {
    Step {
        line: 0,
        label: 0,
        kind,
        source,
        destination,
        count: 1,
        dependence: None,
        publishes: false,
    }
}
