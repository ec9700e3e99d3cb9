//! Recursive doubling and halving, among a core of ranks whose number is a power of two. Each rank
//! beyond the core hands its data to a stand-in within it, and gets the result back.
//!
//! Partners go through the pieces in the same order, so that neither waits for room for ever.

use super::{Pieces, Problem, pass_on, powers_below, take};
use crate::reference::step::{Sink, Source, Step};

impl Problem<'_> {
    fn core(&self) -> usize {
        1 << self.ranks.ilog2()
    }

    fn stand_in(&self) -> Option<usize> {
        self.rank.checked_sub(self.core())
    }

    /// The rank that this one stands in for.
    fn guest(&self) -> Option<usize> {
        Some(self.rank + self.core()).filter(|&guest| guest < self.ranks)
    }

    /// The ranks that are, or are stood in for, in the aligned run of `size` around this one.
    fn around(&self, size: usize) -> impl Iterator<Item = usize> {
        (0..self.ranks).filter(move |owner| owner % self.core() / size == self.rank / size)
    }
}

pub fn doubling_all_reduce(p: &Problem) -> Vec<Step> {
    if let Some(stand_in) = p.stand_in() {
        return vec![Step::send(p.bytes, 0, stand_in), Step::receive(p.bytes, 0, stand_in)];
    }
    let (total, kept) = (Source::Scratch(0), Sink::Scratch(0));
    let own = [Source::Input(0)].into_iter().chain(p.guest().map(Source::Peer));
    let mut steps = vec![Step::partial(p.bytes, own, kept)];
    for partner in powers_below(p.core()).map(|bit| p.rank ^ bit) {
        // The lower rank's total comes first on both, so that they get the same bits.
        let theirs = Source::Peer(partner);
        let both = if p.rank < partner { [total, theirs] } else { [theirs, total] };
        steps.push(Step::copy(p.bytes, total, [Sink::Peer(partner)]));
        steps.push(Step::partial(p.bytes, both, kept));
    }
    let sinks = p.guest().map(Sink::Peer).into_iter().chain([Sink::Output(0)]);
    steps.push(Step::total(p.bytes, [total], sinks));
    steps
}

fn halve(p: &Problem, piece: Pieces, output: usize) -> Vec<Step> {
    let bytes = |owner| piece(owner).len();
    if let Some(stand_in) = p.stand_in() {
        let sends =
            (0..p.ranks).map(|owner| Step::send(bytes(owner), piece(owner).start, stand_in));
        return sends.chain([Step::receive(bytes(p.rank), output, stand_in)]).collect();
    }
    let mut held: Vec<_> = (0..p.ranks).map(|owner| Source::Input(piece(owner).start)).collect();
    let absorb = |held: &mut [Source], owner: usize, peer| {
        let so_far = std::mem::replace(&mut held[owner], Source::Scratch(owner));
        Step::partial(bytes(owner), [so_far, Source::Peer(peer)], Sink::Scratch(owner))
    };
    let mut steps = Vec::new();
    if let Some(guest) = p.guest() {
        steps.extend((0..p.ranks).map(|owner| absorb(&mut held, owner, guest)));
    }
    for bit in powers_below(p.core()).rev() {
        steps.extend(p.around(2 * bit).map(|owner| match (owner ^ p.rank) & bit {
            0 => absorb(&mut held, owner, p.rank ^ bit),
            _ => Step::copy(bytes(owner), held[owner], [Sink::Peer(p.rank ^ bit)]),
        }));
    }
    steps.extend(
        p.guest().map(|guest| Step::total(bytes(guest), [held[guest]], [Sink::Peer(guest)])),
    );
    steps.push(Step::total(bytes(p.rank), [held[p.rank]], [Sink::Output(output)]));
    steps
}

/// Each rank's piece is in its output already.
fn double(p: &Problem, piece: Pieces) -> Vec<Step> {
    let all_but = |rank| (0..p.ranks).filter(move |&owner| owner != rank).map(piece);
    if let Some(stand_in) = p.stand_in() {
        let others = all_but(p.rank).map(|piece| take(piece, stand_in));
        return [pass_on(piece(p.rank), stand_in)].into_iter().chain(others).collect();
    }
    let mut steps = Vec::from_iter(p.guest().map(|guest| take(piece(guest), guest)));
    for bit in powers_below(p.core()) {
        steps.extend(p.around(2 * bit).map(|owner| match (owner ^ p.rank) & bit {
            0 => pass_on(piece(owner), p.rank ^ bit),
            _ => take(piece(owner), p.rank ^ bit),
        }));
    }
    if let Some(guest) = p.guest() {
        steps.extend(all_but(guest).map(|piece| pass_on(piece, guest)));
    }
    steps
}

pub fn halving_all_reduce(p: &Problem) -> Vec<Step> {
    let share = &|rank| p.share(rank);
    [halve(p, share, share(p.rank).start), double(p, share)].concat()
}

pub fn reduce_scatter(p: &Problem) -> Vec<Step> {
    halve(p, &|rank| p.block(rank), 0)
}

pub fn all_gather(p: &Problem) -> Vec<Step> {
    [vec![p.keep_own_block()], double(p, &|rank| p.block(rank))].concat()
}
