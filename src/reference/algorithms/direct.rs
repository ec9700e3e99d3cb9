//! Data goes straight to the rank that needs it.

use std::ops::Range;

use super::{Problem, keep};
use crate::reference::step::{Sink, Source, Step};

/// Up to this many bytes received, an all-reduce saves a round by reducing everything everywhere.
const ONE_ROUND_BYTES: usize = 128 << 10;

impl Problem<'_> {
    /// The other ranks, starting at the next so that not all turn to the same one first.
    fn peers(&self) -> impl Iterator<Item = usize> {
        (self.rank + 1..self.ranks).chain(0..self.rank)
    }

    fn output_and_peers(&self, offset: usize) -> impl Iterator<Item = Sink> {
        self.peers().map(Sink::Peer).chain([Sink::Output(offset)])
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
        Step::total(own.len(), (0..self.ranks).map(source), sinks)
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

pub fn all_reduce(p: &Problem) -> Vec<Step> {
    if p.bytes.saturating_mul(p.ranks - 1) <= ONE_ROUND_BYTES {
        let spread = Step::copy(p.bytes, Source::Input(0), p.peers().map(Sink::Peer));
        return vec![spread, p.reduction(0..p.bytes, [Sink::Output(0)])];
    }
    let share = |rank| p.share(rank);
    let own = p.reduction(share(p.rank), p.output_and_peers(share(p.rank).start));
    p.sends(share).chain([own]).chain(p.receives(share)).collect()
}

pub fn all_reduce_at_root(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::send(p.bytes, 0, p.root), Step::receive(p.bytes, 0, p.root)];
    }
    vec![p.reduction(0..p.bytes, p.output_and_peers(0))]
}

pub fn reduce(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::send(p.bytes, 0, p.root)];
    }
    vec![p.reduction(0..p.bytes, [Sink::Output(0)])]
}

pub fn broadcast(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::receive(p.bytes, 0, p.root)];
    }
    vec![Step::copy(p.bytes, Source::Input(0), p.output_and_peers(0))]
}

pub fn all_gather(p: &Problem) -> Vec<Step> {
    let spread = Step::copy(p.bytes, Source::Input(0), p.output_and_peers(p.block(p.rank).start));
    [spread].into_iter().chain(p.receives(|rank| p.block(rank))).collect()
}

pub fn reduce_scatter(p: &Problem) -> Vec<Step> {
    let own = p.reduction(p.block(p.rank), [Sink::Output(0)]);
    p.sends(|rank| p.block(rank)).chain([own]).collect()
}

pub fn gather(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::send(p.bytes, 0, p.root)];
    }
    [p.keep_own_block()].into_iter().chain(p.receives(|rank| p.block(rank))).collect()
}

pub fn scatter(p: &Problem) -> Vec<Step> {
    if p.rank != p.root {
        return vec![Step::receive(p.bytes, 0, p.root)];
    }
    p.sends(|rank| p.block(rank)).chain([keep(p.block(p.rank), 0)]).collect()
}

pub fn all_to_all(p: &Problem) -> Vec<Step> {
    p.exchange(|rank| p.block(rank), |rank| p.block(rank))
}

pub fn all_to_all_v(p: &Problem) -> Vec<Step> {
    p.exchange(|rank| p.sent[rank].clone(), |rank| p.received[rank].clone())
}
