//! Every rank hears from the one before it and talks to the one after it.

use super::{Pieces, Problem, pass_on};
use crate::reference::step::{Sink, Source, Step};

fn reduce_pieces(p: &Problem, piece: Pieces, output: usize) -> Vec<Step> {
    let hop = |hop| {
        let piece = piece(p.behind(hop));
        let so_far = (hop > 1).then_some(Source::Peer(p.behind(1)));
        let sources = so_far.into_iter().chain([Source::Input(piece.start)]);
        match hop == p.ranks {
            true => Step::total(piece.len(), sources, [Sink::Output(output)]),
            false => Step::partial(piece.len(), sources, Sink::Peer(p.ahead(1))),
        }
    };
    (1..=p.ranks).map(hop).collect()
}

/// Each rank's piece is in its output already.
fn spread_pieces(p: &Problem, piece: Pieces) -> Vec<Step> {
    let first = (p.ranks > 1).then(|| pass_on(piece(p.rank), p.ahead(1)));
    let hop = |hop| {
        let piece = piece(p.behind(hop));
        let onward = (hop + 1 < p.ranks).then_some(Sink::Peer(p.ahead(1)));
        let sinks = onward.into_iter().chain([Sink::Output(piece.start)]);
        Step::copy(piece.len(), Source::Peer(p.behind(1)), sinks)
    };
    first.into_iter().chain((1..p.ranks).map(hop)).collect()
}

pub fn all_reduce(p: &Problem) -> Vec<Step> {
    let share = &|rank| p.share(rank);
    [reduce_pieces(p, share, share(p.rank).start), spread_pieces(p, share)].concat()
}

pub fn reduce_scatter(p: &Problem) -> Vec<Step> {
    reduce_pieces(p, &|rank| p.block(rank), 0)
}

pub fn all_gather(p: &Problem) -> Vec<Step> {
    [vec![p.keep_own_block()], spread_pieces(p, &|rank| p.block(rank))].concat()
}

pub fn reduce(p: &Problem) -> Vec<Step> {
    let so_far = (p.behind(1) != p.root).then_some(Source::Peer(p.behind(1)));
    let sources = so_far.into_iter().chain([Source::Input(0)]);
    vec![match p.rank == p.root {
        true => Step::total(p.bytes, sources, [Sink::Output(0)]),
        false => Step::partial(p.bytes, sources, Sink::Peer(p.ahead(1))),
    }]
}

pub fn broadcast(p: &Problem) -> Vec<Step> {
    let source = if p.rank == p.root { Source::Input(0) } else { Source::Peer(p.behind(1)) };
    let onward = (p.ahead(1) != p.root).then_some(Sink::Peer(p.ahead(1)));
    vec![Step::copy(p.bytes, source, onward.into_iter().chain([Sink::Output(0)]))]
}
