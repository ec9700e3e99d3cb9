//! The oracle's rule for each collective: which elements go from one rank to another.

use crate::model::{Call, Collective, Extent, Root, Route, Shape, derive_key};

/// The most elements by which a piece of a ragged layout is moved within its place.
const LARGEST_GAP: u64 = 7;
/// Keeps the keys of counts apart from those of data.
const FOR_COUNTS: u64 = 3;

/// Elements of the sender's input that reach the receiver's output, as they are or in a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Movement {
    pub read_at: u64,
    pub written_at: u64,
    pub count: u64,
}

/// The input or the output of one rank, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    /// Where the pointer that the library gets lies in the call's view.
    pub start: u64,
    pub length: u64,
    /// If not, the library must ignore this buffer.
    pub is_used: bool,
}

/// One call within one team. Ranks count within that team.
#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    pub call: &'a Call,
    pub ranks: u32,
    /// Seeds ragged counts and gaps.
    key: u64,
}

impl<'a> Exchange<'a> {
    pub fn new(call: &'a Call, ranks: u32, case_key: u64) -> Self {
        Self { call, ranks, key: derive_key(derive_key(case_key, FOR_COUNTS), call.id.into()) }
    }

    pub fn root(&self) -> u32 {
        self.call.root % self.ranks
    }

    /// `None` if the two ranks exchange nothing, not even an empty message.
    pub fn movement(&self, from: u32, to: u32) -> Option<Movement> {
        use Collective::*;
        let (count, root) = (self.call.count, self.root());
        let block = |rank: u32| u64::from(rank) * count;
        let moving = |read_at, written_at| Some(Movement { read_at, written_at, count });
        match self.call.collective {
            AllReduce | Barrier => moving(0, 0),
            Reduce => moving(0, 0).filter(|_| to == root),
            Broadcast | LegacyBroadcast => moving(0, 0).filter(|_| from == root),
            AllGather => moving(0, block(from)),
            ReduceScatter => moving(block(to), 0),
            Gather => moving(0, block(from)).filter(|_| to == root),
            Scatter => moving(block(to), 0).filter(|_| from == root),
            AllToAll => moving(block(to), block(from)),
            AllToAllV => Some(Movement {
                read_at: self.piece_at(from, to, true),
                written_at: self.piece_at(to, from, false),
                count: self.count(from, to),
            }),
            AllGatherV => Some(Movement {
                read_at: 0,
                written_at: self.piece_at(0, from, false),
                count: self.count(from, 0),
            }),
            SendRecv => moving(0, 0).filter(|_| match self.call.route {
                Route::Ring => to == (from + 1) % self.ranks,
                Route::Pair(peer) => (from, to) == (root, peer % self.ranks),
                Route::Signal(_) | Route::Wait(_) => false,
                Route::Send(peer) | Route::Put(peer) => to == peer.of(from, self.ranks),
                Route::Recv(peer) => from == peer.of(to, self.ranks),
            }),
        }
    }

    /// What a rank gives to each peer.
    pub fn sends(self, rank: u32) -> impl Iterator<Item = (u32, Movement)> + 'a {
        let peers = if matches!(self.call.route, Route::Recv(_)) { 0 } else { self.ranks };
        (0..peers).filter_map(move |to| Some((to, self.movement(rank, to)?)))
    }

    /// What a rank gets from each peer.
    pub fn receives(self, rank: u32) -> impl Iterator<Item = (u32, Movement)> + 'a {
        let peers = if matches!(self.call.route, Route::Send(_)) { 0 } else { self.ranks };
        (0..peers).filter_map(move |from| Some((from, self.movement(from, rank)?)))
    }

    /// A collective with no in-place form gets one pointer twice, which is timed but never checked.
    fn is_within_one_buffer(&self) -> bool {
        self.call.is_in_place() && self.call.collective.has_placement()
    }

    pub fn input_start(&self, rank: u32) -> u64 {
        let descriptor = self.call.collective.descriptor();
        match descriptor.output {
            _ if !self.is_within_one_buffer() => 0,
            Extent::Count | Extent::OwnPiece => 0,
            Extent::CountForEachRank => u64::from(rank) * self.call.count,
            Extent::Pieces => self.piece_at(0, rank, false),
        }
    }

    pub fn output_start(&self, rank: u32) -> u64 {
        let is_piece = self.call.collective.descriptor().input == Extent::CountForEachRank;
        if is_piece && self.is_within_one_buffer() { u64::from(rank) * self.call.count } else { 0 }
    }

    pub fn sides(&self, rank: u32) -> [Side; 2] {
        let descriptor = self.call.collective.descriptor();
        let is_ignored = |by| descriptor.root == Some(by) && rank != self.root();
        let side = |start, extent, end: Option<u64>, is_ignored: bool| {
            let length = match extent {
                Extent::Pieces | Extent::OwnPiece if !self.call.has_seeded_counts() => end,
                Extent::OwnPiece => end,
                _ => None,
            };
            let length = length.unwrap_or_else(|| capacity(self.call, extent, self.ranks));
            Side { start, length, is_used: end.is_some() && !is_ignored }
        };
        let read = self.sends(rank).map(|(_, it)| it.read_at + it.count).max();
        let written = match self.call.route {
            // Windows are symmetric, so the place in the peer's is one in this rank's too.
            Route::Put(_) => read,
            _ => self.receives(rank).map(|(_, it)| it.written_at + it.count).max(),
        };
        [
            side(self.input_start(rank), descriptor.input, read, is_ignored(Root::Gives)),
            side(self.output_start(rank), descriptor.output, written, is_ignored(Root::Takes)),
        ]
    }

    /// Where the piece for `peer` lies in a buffer of `owner`. Only a table needs the pieces before
    /// it for that, so the work of a rank does not grow with the square of the ranks.
    fn piece_at(&self, owner: u32, peer: u32, is_input: bool) -> u64 {
        if !self.call.table.is_empty() {
            let count =
                |other| if is_input { self.count(owner, other) } else { self.count(other, owner) };
            return (0..peer).map(count).sum();
        }
        let (owner, peer, count) = (u64::from(owner), u64::from(peer), self.call.count);
        if self.call.shape == Shape::Ramp {
            return (peer * (1 + owner) + peer * peer.saturating_sub(1) / 2) * count;
        }
        // Half of all buffers have their pieces in reverse order.
        let key = derive_key(!self.key, 2 * owner + u64::from(!is_input));
        let place = if key % 2 == 1 { u64::from(self.ranks) - 1 - peer } else { peer };
        place * (count + LARGEST_GAP) + derive_key(key, peer) % (LARGEST_GAP + 1)
    }

    /// How many elements a `_v` collective moves between two ranks.
    fn count(&self, from: u32, to: u32) -> u64 {
        if let Some(row) = self.call.table.get(from as usize) {
            return row[to as usize];
        }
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
        let is_square = self.call.collective.descriptor().input == Extent::Pieces;
        let pieces = if is_square { ranks * ranks } else { ranks };
        let place = (to * ranks + from + self.key % pieces) % pieces;
        let emptied_among = |first: u64| first * u64::from(self.call.zeros) / 100;
        emptied_among(place + 1) > emptied_among(place)
    }
}

/// The most elements that a side of the call has, on any of up to `ranks` ranks and with any seed.
pub fn capacity(call: &Call, extent: Extent, ranks: u32) -> u64 {
    let (n, count, table) = (u64::from(ranks), call.count, &call.table);
    let is_square = call.collective.descriptor().input == Extent::Pieces;
    match (extent, call.shape) {
        (Extent::Count, _) => count,
        (Extent::CountForEachRank, _) => n * count,
        (Extent::OwnPiece, _) if !table.is_empty() => count,
        (Extent::Pieces, _) if !table.is_empty() => {
            let column = |to| table.iter().filter_map(|row| row.get(to)).sum();
            let rows = table.iter().map(|row| row.iter().sum());
            rows.chain((0..table.len()).map(column)).max().unwrap_or(0)
        }
        (Extent::OwnPiece, Shape::Ragged) => count,
        (Extent::OwnPiece, Shape::Ramp) => n * count,
        (Extent::Pieces, Shape::Ragged) => n * (count + LARGEST_GAP),
        (Extent::Pieces, Shape::Ramp) if is_square => n * (3 * n - 1) / 2 * count,
        (Extent::Pieces, Shape::Ramp) => n * (n + 1) / 2 * count,
    }
}
