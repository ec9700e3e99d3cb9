//! An algorithm file as it is written. Nothing here says how it executes.

use std::ops::RangeInclusive;

pub use crate::model::Protocol;
use crate::model::{Collective, named_enum};

/// The most chunks that one step moves.
pub const MAX_COUNT: u32 = 71;

named_enum! {
    pub enum Buffer: "buffer" {
        Input = "i",
        Output = "o",
        Scratch = "s",
    }
}

named_enum! {
    pub enum StepKind: "step type" {
        Send = "s",
        Recv = "r",
        RecvCopySend = "rcs",
        RecvReduceSend = "rrs",
        RecvReduceCopy = "rrc",
        RecvReduceCopySend = "rrcs",
        Copy = "cpy",
        Reduce = "re",
        Nop = "nop",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Algorithm {
    /// The file's path, or whatever else names it in messages.
    pub origin: String,
    pub line: u32,
    pub name: Option<String>,
    /// `coll` as it is spelled.
    pub collective_word: String,
    /// `None` for `custom`. Both `send` and `recv` are `SendRecv`.
    pub collective: Option<Collective>,
    pub protocol: Protocol,
    /// At least 1.
    pub ranks: u32,
    /// At least 1.
    pub chunks_per_loop: u32,
    pub channels: u32,
    pub in_place: bool,
    /// This and the bounds are absent in Microsoft's dialect: see `placements` and `sizes`.
    pub out_of_place: Option<bool>,
    pub min_bytes: Option<u64>,
    pub max_bytes: Option<u64>,
    pub threads: Option<u32>,
    /// In order of rank, each below `ranks`. A rank may be missing.
    pub gpus: Vec<Gpu>,
    pub warnings: Vec<Warning>,
}

impl Algorithm {
    /// What an executor reads, without the collective that a user has said it stands for.
    pub fn word_as_written(&self) -> &str {
        self.collective_word.split_once(" as ").map_or(&self.collective_word, |(word, _)| word)
    }

    /// The values of `in_place` for which a call may use the file.
    pub fn placements(&self) -> Vec<bool> {
        let out_of_place = self.out_of_place.unwrap_or(!self.in_place);
        [out_of_place.then_some(false), self.in_place.then_some(true)]
            .into_iter()
            .flatten()
            .collect()
    }

    /// The call sizes that the file admits, in bytes of the larger buffer.
    pub fn sizes(&self) -> RangeInclusive<u64> {
        self.min_bytes.unwrap_or(0)..=match self.max_bytes {
            None => (1 << 27) - 1,
            Some(0) => u64::MAX,
            Some(bytes) => bytes,
        }
    }

    pub fn gpu(&self, rank: u32) -> Option<&Gpu> {
        self.gpus.binary_search_by_key(&rank, |gpu| gpu.rank).ok().map(|index| &self.gpus[index])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub line: u32,
    pub rank: u32,
    pub input_chunks: u32,
    pub output_chunks: u32,
    pub scratch_chunks: u32,
    /// A block's id is its index.
    pub blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub line: u32,
    /// A peer is another rank of the algorithm.
    pub send: Option<u32>,
    pub recv: Option<u32>,
    pub channel: u32,
    /// In document order.
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub line: u32,
    /// The attribute `s`, which executors ignore.
    pub label: u32,
    pub kind: StepKind,
    pub source: Location,
    pub destination: Location,
    /// At most [`MAX_COUNT`]; 0 on a `nop`.
    pub count: u32,
    pub dependence: Option<Dependence>,
    /// `hasdep`.
    pub publishes: bool,
}

/// Unchecked: the side that a step does not use may hold anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Location {
    pub buffer: Buffer,
    pub offset: i32,
}

/// `depid` and `deps`. Neither need exist.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dependence {
    pub block: u32,
    pub step: i32,
}

/// Something that this reader understands, but the executors' own readers may not.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    pub line: u32,
    pub message: String,
    /// Whether they refuse or misread the file for it.
    pub is_refused: bool,
}
