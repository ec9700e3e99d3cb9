//! What the value of an axis does to a call.

use super::{Key, Setting};
use crate::model::{Call, Collective, Route, StreamId};
use crate::program::OutlinedCall;

/// A root or a peer, before the rank count is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pick {
    Rank(u32),
    Last,
    Each,
    /// The peer that is the root itself.
    Own,
}

impl Setting {
    /// Whether it asks for something, so that a call which cannot give it is no case at all.
    pub fn is_demand(self) -> bool {
        matches!(
            self,
            Self::InPlace(true)
                | Self::NullUnused(true)
                | Self::Inexact(true)
                | Self::Edges(true)
                | Self::Bias(true)
        )
    }

    /// The root or peer that it names, if it is one.
    pub fn pick(self) -> Option<Pick> {
        match self {
            Self::Root(pick) | Self::Peer(Some(pick)) => Some(pick),
            _ => None,
        }
    }

    /// Sets it on a call, and returns false if the call has no use for it. A value from the axes
    /// comes with the index of the call, since calls take the streams in turn.
    pub fn apply(self, outlined: &mut OutlinedCall, index: Option<u32>, ranks: u32) -> bool {
        let (collective, call) = (outlined.call.collective, &mut outlined.call);
        let has_data = collective != Collective::Barrier;
        let one_buffer = outlined.in_place || collective.has_one_buffer();
        let rank = |pick| if let Pick::Rank(rank) = pick { rank } else { ranks - 1 };
        match self {
            Self::Collective(collective) => *outlined = Call::new(collective).into(),
            Self::Datatype(datatype) if has_data => call.datatype = datatype,
            Self::Op(op) if collective.reduces() => call.op = op,
            Self::Count(count) if has_data => call.count = count,
            Self::Inexact(inexact) if call.can_be_inexact() => call.inexact = inexact,
            Self::Edges(edges) if call.can_have_edges() => call.edges = edges,
            Self::Bias(bias) if call.can_take_bias() => outlined.bias = bias,
            Self::Zeros(zeros) if collective.has_shape() => call.zeros = zeros,
            Self::Peer(peer) if collective == Collective::SendRecv => {
                call.route = peer.map_or(Route::Ring, |peer| Route::Pair(rank(peer)));
            }
            Self::Root(root) if collective.has_root() || call.route != Route::Ring => {
                call.root = rank(root)
            }
            Self::Shape(shape) if collective.has_shape() => call.shape = shape,
            Self::InPlace(in_place) if collective.has_placement() => outlined.in_place = in_place,
            Self::NullUnused(null) if collective.has_unused_buffer() => call.null_unused = null,
            Self::InputOffset(offset) if has_data => outlined.input_offset = offset,
            Self::OutputOffset(offset) if has_data && !one_buffer => {
                outlined.output_offset = offset
            }
            Self::Scope(scope) => call.comm = scope as usize,
            Self::Stream(number) => {
                call.stream = StreamId::Kept(index.map_or(number, |index| index % number) as usize)
            }
            _ => return false,
        }
        true
    }
}

/// At most one value of each axis.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chosen([Option<Setting>; Key::Repeats as usize + 1]);

impl Chosen {
    pub fn get(&self, key: Key) -> Option<Setting> {
        self.0[key as usize]
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = Setting> + '_ {
        self.0.iter().flatten().copied()
    }
}

impl FromIterator<Setting> for Chosen {
    fn from_iter<I: IntoIterator<Item = Setting>>(settings: I) -> Self {
        let mut chosen = Self::default();
        settings.into_iter().for_each(|setting| chosen.0[setting.key() as usize] = Some(setting));
        chosen
    }
}
