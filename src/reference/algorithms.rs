//! The algorithms, each a pure function from a call's sizes to one rank's steps.

use std::ops::Range;

use super::step::{Sink, Source, Step};
use crate::model::Collective;

/// Up to this many bytes received, an all-reduce saves a round by reducing everything everywhere.
const ONE_ROUND_BYTES: usize = 128 << 10;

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
    pub compile: fn(&Problem) -> Vec<Step>,
}

/// A collective's first entry is its default.
pub const ALGORITHMS: &[Algorithm] = &[
    Algorithm { collective: Collective::AllReduce, name: "direct", compile: all_reduce },
    Algorithm { collective: Collective::Reduce, name: "linear", compile: reduce },
    Algorithm { collective: Collective::Broadcast, name: "linear", compile: broadcast },
    Algorithm { collective: Collective::AllGather, name: "direct", compile: all_gather },
    Algorithm { collective: Collective::ReduceScatter, name: "direct", compile: reduce_scatter },
    Algorithm { collective: Collective::Gather, name: "linear", compile: gather },
    Algorithm { collective: Collective::Scatter, name: "linear", compile: scatter },
    Algorithm { collective: Collective::AllToAll, name: "direct", compile: all_to_all },
    Algorithm { collective: Collective::AllToAllV, name: "direct", compile: all_to_all_v },
];

pub fn choose(collective: Collective) -> Option<&'static Algorithm> {
    ALGORITHMS.iter().find(|algorithm| algorithm.collective == collective)
}

impl Problem<'_> {
    /// The other ranks, starting at the next so that not all turn to the same one first.
    fn peers(&self) -> impl Iterator<Item = usize> {
        (self.rank + 1..self.ranks).chain(0..self.rank)
    }

    fn output_and_peers(&self, offset: usize) -> impl Iterator<Item = Sink> {
        self.peers().map(Sink::Peer).chain([Sink::Output(offset)])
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

    fn sends(&self, piece: impl Fn(usize) -> Range<usize>) -> impl Iterator<Item = Step> {
        self.peers().map(move |peer| Step::send(piece(peer).len(), piece(peer).start, peer))
    }

    fn receives(&self, piece: impl Fn(usize) -> Range<usize>) -> impl Iterator<Item = Step> {
        self.peers().map(move |peer| Step::receive(piece(peer).len(), piece(peer).start, peer))
    }

    /// Always in rank order, so that every rank that does it gets the same bits.
    fn reduction(&self, own: Range<usize>, sinks: impl IntoIterator<Item = Sink>) -> Step {
        let source =
            |rank| if rank == self.rank { Source::Input(own.start) } else { Source::Peer(rank) };
        Step {
            bytes: own.len(),
            sources: (0..self.ranks).map(source).collect(),
            sinks: sinks.into_iter().collect(),
            completes: true,
        }
    }

    fn exchange(
        &self,
        sent: impl Fn(usize) -> Range<usize>,
        received: impl Fn(usize) -> Range<usize>,
    ) -> Vec<Step> {
        let own = keep(sent(self.rank), received(self.rank).start);
        self.sends(sent).chain([own]).chain(self.receives(received)).collect()
    }
}

fn keep(input: Range<usize>, output: usize) -> Step {
    Step::copy(input.len(), Source::Input(input.start), [Sink::Output(output)])
}

fn all_reduce(p: &Problem) -> Vec<Step> {
    if p.bytes.saturating_mul(p.ranks - 1) <= ONE_ROUND_BYTES {
        let spread = Step::copy(p.bytes, Source::Input(0), p.peers().map(Sink::Peer));
        return vec![spread, p.reduction(0..p.bytes, [Sink::Output(0)])];
    }
    let share = |rank| p.share(rank);
    let own = p.reduction(share(p.rank), p.output_and_peers(share(p.rank).start));
    p.sends(share).chain([own]).chain(p.receives(share)).collect()
}

fn reduce(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::send(p.bytes, 0, p.root)];
    }
    vec![p.reduction(0..p.bytes, [Sink::Output(0)])]
}

fn broadcast(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::receive(p.bytes, 0, p.root)];
    }
    vec![Step::copy(p.bytes, Source::Input(0), p.output_and_peers(0))]
}

fn all_gather(p: &Problem) -> Vec<Step> {
    let spread = Step::copy(p.bytes, Source::Input(0), p.output_and_peers(p.block(p.rank).start));
    [spread].into_iter().chain(p.receives(|rank| p.block(rank))).collect()
}

fn reduce_scatter(p: &Problem) -> Vec<Step> {
    let own = p.reduction(p.block(p.rank), [Sink::Output(0)]);
    p.sends(|rank| p.block(rank)).chain([own]).collect()
}

fn gather(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::send(p.bytes, 0, p.root)];
    }
    let own = keep(0..p.bytes, p.block(p.rank).start);
    [own].into_iter().chain(p.receives(|rank| p.block(rank))).collect()
}

fn scatter(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::receive(p.bytes, 0, p.root)];
    }
    p.sends(|rank| p.block(rank)).chain([keep(p.block(p.rank), 0)]).collect()
}

fn all_to_all(p: &Problem) -> Vec<Step> {
    p.exchange(|rank| p.block(rank), |rank| p.block(rank))
}

fn all_to_all_v(p: &Problem) -> Vec<Step> {
    p.exchange(|rank| p.sent[rank].clone(), |rank| p.received[rank].clone())
}
