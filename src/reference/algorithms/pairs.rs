//! Rounds in which every rank sends to the one at some distance: each distance in turn
//! (pairwise), or only the powers of two (Bruck).

use super::{Pieces, Problem, keep, pass_on, powers_below, take};
use crate::reference::step::{Sink, Source, Step};

fn exchange(p: &Problem, sent: Pieces, received: Pieces) -> Vec<Step> {
    let round = |distance| {
        let (to, from) = (p.ahead(distance), p.behind(distance));
        [Step::send(sent(to).len(), sent(to).start, to), take(received(from), from)]
    };
    let own = keep(sent(p.rank), received(p.rank).start);
    [own].into_iter().chain((1..p.ranks).flat_map(round)).collect()
}

pub fn all_gather(p: &Problem) -> Vec<Step> {
    exchange(p, &|_| 0..p.bytes, &|rank| p.block(rank))
}

pub fn all_to_all(p: &Problem) -> Vec<Step> {
    exchange(p, &|rank| p.block(rank), &|rank| p.block(rank))
}

pub fn all_to_all_v(p: &Problem) -> Vec<Step> {
    exchange(p, &|rank| p.sent[rank].clone(), &|rank| p.received[rank].clone())
}

pub fn reduce_scatter(p: &Problem) -> Vec<Step> {
    let (mut steps, mut held) = (Vec::new(), Source::Input(p.block(p.rank).start));
    for distance in 1..p.ranks {
        let (to, from) = (p.ahead(distance), p.behind(distance));
        steps.push(Step::send(p.bytes, p.block(to).start, to));
        steps.push(Step::partial(p.bytes, [held, Source::Peer(from)], Sink::Scratch(0)));
        held = Source::Scratch(0);
    }
    steps.push(Step::total(p.bytes, [held], [Sink::Output(0)]));
    steps
}

pub fn bruck_all_gather(p: &Problem) -> Vec<Step> {
    let mut steps = vec![p.keep_own_block()];
    for distance in powers_below(p.ranks) {
        for index in 0..distance.min(p.ranks - distance) {
            steps.push(pass_on(p.block(p.ahead(index)), p.behind(distance)));
            steps.push(take(p.block(p.ahead(distance + index)), p.ahead(distance)));
        }
    }
    steps
}

/// A piece is known by the whole distance that it has to go, and rests in that scratch slot.
pub fn bruck_all_to_all(p: &Problem) -> Vec<Step> {
    let mut steps = vec![keep(p.block(p.rank), p.block(p.rank).start)];
    for hop in powers_below(p.ranks) {
        for distance in (1..p.ranks).filter(|distance| distance & hop != 0) {
            let source = match distance % hop {
                0 => Source::Input(p.block(p.ahead(distance)).start),
                _ => Source::Scratch(distance),
            };
            let sink = match distance < 2 * hop {
                true => Sink::Output(p.block(p.behind(distance)).start),
                false => Sink::Scratch(distance),
            };
            steps.push(Step::copy(p.bytes, source, [Sink::Peer(p.ahead(hop))]));
            steps.push(Step::copy(p.bytes, Source::Peer(p.behind(hop)), [sink]));
        }
    }
    steps
}
