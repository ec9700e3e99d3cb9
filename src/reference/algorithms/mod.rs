//! The algorithms, each a pure function from a call's sizes to one rank's steps.
//!
//! The engine runs all steps on one chunk before the next chunk. So a step that uses an earlier
//! step's result must cover the same bytes, and algorithms move a rank's piece a step.

mod choice;
mod direct;
mod pairs;
mod recursive;
mod ring;
mod tree;

use std::ops::Range;

pub use choice::Choice;

use super::step::{Sink, Source, Step};
use crate::model::Collective::{self, *};

/// One rank's view of a call.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub rank: usize,
    pub ranks: usize,
    pub root: usize,
    pub element_bytes: usize,
    /// The call's count, in bytes.
    pub bytes: usize,
    /// For `all_to_all_v`, each peer's bytes of the input and of the output.
    pub sent: &'a [Range<usize>],
    pub received: &'a [Range<usize>],
}

pub struct Algorithm {
    pub collective: Collective,
    pub name: &'static str,
    pub summary: &'static str,
    pub compile: fn(&Problem) -> Vec<Step>,
}

macro_rules! table {
    ($($collective:ident { $($name:literal => $compile:path, $summary:literal;)+ })+) => {
        &[$($(
            Algorithm { collective: $collective, name: $name, summary: $summary, compile: $compile },
        )+)+]
    };
}

/// A collective's first entry is its default.
pub const ALGORITHMS: &[Algorithm] = table! {
    AllReduce {
        "direct" => direct::all_reduce, "each rank reduces a share for all, or all of a small call";
        "linear" => direct::all_reduce_at_root, "rank 0 reduces everything and sends it back";
        "ring" => ring::all_reduce, "shares go round once to be reduced, and once to be spread";
        "tree" => tree::all_reduce, "up a binomial tree and down again";
        "recursive_doubling" => recursive::doubling_all_reduce, "partners 1, 2, 4... apart swap totals";
        "recursive_halving" => recursive::halving_all_reduce, "reduce-scatter by halving, all-gather by doubling";
    }
    Reduce {
        "linear" => direct::reduce, "every rank sends to the root";
        "ring" => ring::reduce, "a chain that ends at the root";
        "tree" => tree::reduce, "up a binomial tree";
    }
    Broadcast {
        "linear" => direct::broadcast, "the root sends to every rank";
        "ring" => ring::broadcast, "a chain that starts at the root";
        "tree" => tree::broadcast, "down a binomial tree";
    }
    AllGather {
        "direct" => direct::all_gather, "every rank sends to all at once";
        "ring" => ring::all_gather, "each piece goes round";
        "recursive_doubling" => recursive::all_gather, "partners 1, 2, 4... apart swap all they have";
        "pairwise" => pairs::all_gather, "in round k a rank sends to the one k ahead";
        "bruck" => pairs::bruck_all_gather, "a rank takes all that the one 1, 2, 4... ahead has";
    }
    ReduceScatter {
        "direct" => direct::reduce_scatter, "every piece goes straight to its owner";
        "ring" => ring::reduce_scatter, "each piece goes round and ends at its owner";
        "recursive_halving" => recursive::reduce_scatter, "partners ...4, 2, 1 apart each keep half";
        "pairwise" => pairs::reduce_scatter, "in round k a rank sends to the one k ahead";
    }
    Gather {
        "linear" => direct::gather, "every rank sends to the root";
        "tree" => tree::gather, "up a binomial tree";
    }
    Scatter {
        "linear" => direct::scatter, "the root sends to every rank";
        "tree" => tree::scatter, "down a binomial tree";
    }
    AllToAll {
        "direct" => direct::all_to_all, "all sends, then all receives";
        "pairwise" => pairs::all_to_all, "in round k a rank sends to the one k ahead";
        "bruck" => pairs::bruck_all_to_all, "a piece hops once for each bit of its distance";
    }
    AllToAllV {
        "direct" => direct::all_to_all_v, "all sends, then all receives";
        "pairwise" => pairs::all_to_all_v, "in round k a rank sends to the one k ahead";
    }
};

/// The bytes of a buffer that belong to each rank.
type Pieces<'a> = &'a dyn Fn(usize) -> Range<usize>;

impl Problem<'_> {
    fn ahead(&self, distance: usize) -> usize {
        (self.rank + distance) % self.ranks
    }

    fn behind(&self, distance: usize) -> usize {
        (self.rank + self.ranks - distance) % self.ranks
    }

    /// The bytes of `rank` in a buffer that holds one count for each rank.
    fn block(&self, rank: usize) -> Range<usize> {
        rank * self.bytes..(rank + 1) * self.bytes
    }

    /// The bytes of `rank` when one count is shared out evenly.
    fn share(&self, rank: usize) -> Range<usize> {
        let each = (self.bytes / self.element_bytes).div_ceil(self.ranks) * self.element_bytes;
        (rank * each).min(self.bytes)..((rank + 1) * each).min(self.bytes)
    }

    /// How an all-gather starts.
    fn keep_own_block(&self) -> Step {
        keep(0..self.bytes, self.block(self.rank).start)
    }
}

fn keep(input: Range<usize>, output: usize) -> Step {
    Step::copy(input.len(), Source::Input(input.start), [Sink::Output(output)])
}

/// Sends a piece of the output.
fn pass_on(piece: Range<usize>, peer: usize) -> Step {
    Step::copy(piece.len(), Source::Output(piece.start), [Sink::Peer(peer)])
}

fn take(piece: Range<usize>, peer: usize) -> Step {
    Step::receive(piece.len(), piece.start, peer)
}

/// 1, 2, 4 and so on, below `limit`.
fn powers_below(limit: usize) -> impl DoubleEndedIterator<Item = usize> + Clone {
    (0..limit.next_power_of_two().ilog2()).map(|bit| 1 << bit)
}
