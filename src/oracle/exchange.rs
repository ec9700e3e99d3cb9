//! What each collective means for one rank: which data it brings, and which it must end up with.

use super::data::Stream;
use crate::model::{Call, Collective, Shape, derive_key};

/// The most elements left free before a piece of a ragged layout.
const LARGEST_GAP: u64 = 7;

/// Elements that go to or come from one peer. `offset` counts from the input or the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub peer: u32,
    pub offset: u64,
    pub count: u64,
}

/// `count` elements of a buffer from `offset` on, which equal `stream` from `first` on.
#[derive(Clone, Copy)]
pub struct Part {
    pub offset: u64,
    pub count: u64,
    pub stream: Stream,
    pub first: u64,
}

/// The input or the output. All sizes are in elements.
#[derive(Default)]
pub struct Side {
    pub length: u64,
    /// In ascending order.
    pub parts: Vec<Part>,
    /// The library must ignore this buffer.
    pub unused: bool,
    /// Where it starts within the one buffer of an in-place call.
    pub in_place_offset: u64,
    pub pieces: Vec<Piece>,
}

impl Side {
    pub fn whole(length: u64, stream: Stream, first: u64) -> Self {
        let parts = vec![Part { offset: 0, count: length, stream, first }];
        Self { length, parts, ..Self::default() }
    }

    /// `source` gives the stream and the first index of the piece of each peer.
    fn of_pieces(pieces: Vec<Piece>, source: impl Fn(u32) -> (Stream, u64)) -> Self {
        let part = |&Piece { peer, offset, count }: &Piece| {
            let (stream, first) = source(peer);
            Part { offset, count, stream, first }
        };
        let mut parts: Vec<Part> = pieces.iter().map(part).collect();
        parts.sort_by_key(|part| (part.offset, part.count));
        let length = parts.last().map_or(0, |part| part.offset + part.count);
        Self { length, parts, pieces, ..Self::default() }
    }

    fn with_peer(self, peer: u32) -> Self {
        Self { pieces: vec![Piece { peer, offset: 0, count: self.length }], ..self }
    }

    fn without_pieces(self) -> Self {
        Self { pieces: Vec::new(), ..self }
    }

    fn in_place_at(self, in_place_offset: u64) -> Self {
        Self { in_place_offset, ..self }
    }

    fn used_if(self, used: bool) -> Self {
        if used { self } else { Self { unused: true, ..self.without_pieces() } }
    }
}

/// One rank's view of a call. Ranks count within the call's communicator.
pub struct Exchange<'a> {
    pub call: &'a Call,
    pub rank: u32,
    pub ranks: u32,
    /// Seeds ragged counts and gaps.
    pub key: u64,
}

impl Exchange<'_> {
    pub fn root(&self) -> u32 {
        self.call.root % self.ranks
    }

    /// The input and the output, or `None` if the rank takes no part.
    pub fn sides(&self) -> Option<(Side, Side)> {
        use Collective::*;
        let &Self { call, rank, ranks, .. } = self;
        let (count, root, own) = (call.count, self.root(), Stream::Input(rank));
        let own_block = u64::from(rank) * count;
        let input = || Side::whole(count, own, 0);
        let reduced = |first| Side::whole(count, Stream::Reduced, first);
        let blocks = || self.pieces(None, |_| count);
        let gathered = |pieces| Side::of_pieces(pieces, |peer| (Stream::Input(peer), 0));
        let spread = |pieces, stride| Side::of_pieces(pieces, |to| (own, u64::from(to) * stride));
        let collected = |pieces, stride| {
            Side::of_pieces(pieces, |from| (Stream::Input(from), u64::from(rank) * stride))
        };
        Some(match call.collective {
            AllReduce | Barrier => (input(), reduced(0)),
            Reduce => (input(), reduced(0).used_if(rank == root)),
            Broadcast | LegacyBroadcast => {
                (input().used_if(rank == root), Side::whole(count, Stream::Input(root), 0))
            }
            AllGather => (input().in_place_at(own_block), gathered(blocks()).without_pieces()),
            ReduceScatter => (
                Side::whole(u64::from(ranks) * count, own, 0),
                reduced(own_block).in_place_at(own_block),
            ),
            Gather => (
                input().with_peer(root).in_place_at(own_block),
                gathered(blocks()).used_if(rank == root),
            ),
            Scatter => {
                let output = Side::whole(count, Stream::Input(root), own_block);
                let input = spread(blocks(), count).used_if(rank == root);
                (input, output.with_peer(root).in_place_at(own_block))
            }
            AllToAll => (spread(blocks(), count), collected(blocks(), count)),
            AllToAllV => {
                let buffer = 2 * u64::from(rank);
                let sends = self.pieces(self.disorder(buffer), |to| self.count(rank, to));
                let receives =
                    self.pieces(self.disorder(buffer + 1), |from| self.count(from, rank));
                let stride = 2 * u64::from(ranks) * count;
                (spread(sends, stride), collected(receives, stride))
            }
            AllGatherV => {
                let pieces = self.pieces(self.disorder(0), |from| self.count(from, 0));
                let Piece { offset, count, .. } = pieces[rank as usize];
                (Side::whole(count, own, 0).in_place_at(offset), gathered(pieces))
            }
            SendRecv => {
                let (to, from) = match call.peer {
                    Some(peer) => (peer % ranks, root),
                    None => ((rank + 1) % ranks, (rank + ranks - 1) % ranks),
                };
                let sends = call.peer.is_none() || rank == from;
                let receives = call.peer.is_none() || rank == to;
                if !sends && !receives {
                    return None;
                }
                let output = Side::whole(count, Stream::Input(from), 0).with_peer(from);
                (input().with_peer(to).used_if(sends), output.used_if(receives))
            }
        })
    }

    /// In peer order. With `disorder` they have gaps, and in half of all buffers lie backwards.
    fn pieces(&self, disorder: Option<u64>, count: impl Fn(u32) -> u64) -> Vec<Piece> {
        let is_backwards = disorder.is_some_and(|key| key % 2 == 1);
        let mut end = 0;
        let piece = |place: u32| {
            let peer = if is_backwards { self.ranks - 1 - place } else { place };
            let gap = disorder.map_or(0, |key| derive_key(key, peer.into()) % (LARGEST_GAP + 1));
            let piece = Piece { peer, offset: end + gap, count: count(peer) };
            end = piece.offset + piece.count;
            piece
        };
        let mut pieces: Vec<Piece> = (0..self.ranks).map(piece).collect();
        pieces.sort_by_key(|piece| piece.peer);
        pieces
    }

    /// How many elements a `_v` collective moves between two ranks.
    fn count(&self, from: u32, to: u32) -> u64 {
        let (from, to, most) = (u64::from(from), u64::from(to), self.call.count);
        let chance = derive_key(derive_key(self.key, from), to);
        match self.call.shape {
            _ if self.is_emptied(from, to) => 0,
            Shape::Ramp => (1 + from + to) * most,
            // One pair always has the full count, so that no seed makes the call empty.
            Shape::Ragged if to == 0 && from == self.key % u64::from(self.ranks) => most,
            Shape::Ragged if most == 0 || chance.is_multiple_of(4) => 0,
            Shape::Ragged => 1 + chance / 4 % most,
        }
    }

    /// The empty pieces are spread evenly over all, from a place that the key picks.
    fn is_emptied(&self, from: u64, to: u64) -> bool {
        let ranks = u64::from(self.ranks);
        let pieces =
            if self.call.collective == Collective::AllToAllV { ranks * ranks } else { ranks };
        let place = (to * ranks + from + self.key % pieces) % pieces;
        let emptied_among = |first: u64| first * u64::from(self.call.zeros) / 100;
        emptied_among(place + 1) > emptied_among(place)
    }

    fn disorder(&self, buffer: u64) -> Option<u64> {
        (self.call.shape == Shape::Ragged).then(|| derive_key(!self.key, buffer))
    }
}

/// The most elements that the input and the output have on any of up to `ranks` ranks.
pub fn capacities(call: &Call, ranks: u32) -> (u64, u64) {
    use Collective::*;
    let (n, count) = (u64::from(ranks), call.count);
    let ragged = n * (count + LARGEST_GAP);
    match (call.collective, call.shape) {
        (AllReduce | Reduce | Broadcast | LegacyBroadcast | SendRecv | Barrier, _) => {
            (count, count)
        }
        (AllGather | Gather, _) => (count, n * count),
        (ReduceScatter | Scatter, _) => (n * count, count),
        (AllToAll, _) => (n * count, n * count),
        (AllToAllV, Shape::Ragged) => (ragged, ragged),
        (AllToAllV, Shape::Ramp) => (n * (3 * n - 1) / 2 * count, n * (3 * n - 1) / 2 * count),
        (AllGatherV, Shape::Ragged) => (count, ragged),
        (AllGatherV, Shape::Ramp) => (n * count, n * (n + 1) / 2 * count),
    }
}
