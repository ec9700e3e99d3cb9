//! A binomial tree. Counted from the root, a rank's parent is its number less the lowest set bit.

use super::{Problem, powers_below};
use crate::reference::step::{Sink, Source, Step};

impl Problem<'_> {
    fn place_of(&self, rank: usize) -> usize {
        (rank + self.ranks - self.root) % self.ranks
    }

    fn parent(&self) -> Option<usize> {
        let place = self.place_of(self.rank);
        (place > 0).then(|| self.behind(1 << place.trailing_zeros()))
    }

    /// The subtree of `rank` holds it and the ranks right after it, this many in all.
    fn subtree_size(&self, rank: usize) -> usize {
        match self.place_of(rank) {
            0 => self.ranks,
            place => (self.ranks - place).min(1 << place.trailing_zeros()),
        }
    }

    fn children(&self) -> impl Iterator<Item = usize> {
        powers_below(self.subtree_size(self.rank)).map(|distance| self.ahead(distance))
    }

    /// Every rank below this one, with the child that leads to it.
    fn descendants(&self) -> impl Iterator<Item = (usize, usize)> {
        (1..self.subtree_size(self.rank)).map(|d| (self.ahead(d), self.ahead(1 << d.ilog2())))
    }

    fn input_and_children(&self) -> impl Iterator<Item = Source> {
        [Source::Input(0)].into_iter().chain(self.children().map(Source::Peer))
    }

    fn children_and_output(&self) -> impl Iterator<Item = Sink> {
        self.children().map(Sink::Peer).chain([Sink::Output(0)])
    }
}

pub fn all_reduce(p: &Problem) -> Vec<Step> {
    let Some(parent) = p.parent() else {
        return vec![Step::total(p.bytes, p.input_and_children(), p.children_and_output())];
    };
    vec![
        Step::partial(p.bytes, p.input_and_children(), Sink::Peer(parent)),
        Step::copy(p.bytes, Source::Peer(parent), p.children_and_output()),
    ]
}

pub fn reduce(p: &Problem) -> Vec<Step> {
    vec![match p.parent() {
        None => Step::total(p.bytes, p.input_and_children(), [Sink::Output(0)]),
        Some(parent) => Step::partial(p.bytes, p.input_and_children(), Sink::Peer(parent)),
    }]
}

pub fn broadcast(p: &Problem) -> Vec<Step> {
    let source = p.parent().map_or(Source::Input(0), Source::Peer);
    vec![Step::copy(p.bytes, source, p.children_and_output())]
}

pub fn gather(p: &Problem) -> Vec<Step> {
    let sink = |owner| p.parent().map_or(Sink::Output(p.block(owner).start), Sink::Peer);
    let relay = |(owner, child)| Step::copy(p.bytes, Source::Peer(child), [sink(owner)]);
    let own = Step::copy(p.bytes, Source::Input(0), [sink(p.rank)]);
    [own].into_iter().chain(p.descendants().map(relay)).collect()
}

pub fn scatter(p: &Problem) -> Vec<Step> {
    let source = |owner| p.parent().map_or(Source::Input(p.block(owner).start), Source::Peer);
    let relay = |(owner, child)| Step::copy(p.bytes, source(owner), [Sink::Peer(child)]);
    let own = Step::copy(p.bytes, source(p.rank), [Sink::Output(0)]);
    [own].into_iter().chain(p.descendants().map(relay)).collect()
}
