//! One value of one axis, and what it does to a call.

use std::fmt;
use std::sync::LazyLock;

use super::Key;
use crate::model::{
    BadArgument, Call, Collective, Datatype, LeakCheck, Memory, Named, Op, Route, Shape, StreamId,
};
use crate::program::{Late, OutlinedCall, Scope, Split};

/// A root or a peer, before the rank count is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pick {
    Rank(u32),
    Last,
    Each,
    /// The peer that is the root itself.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setting {
    Collective(Collective),
    Datatype(Datatype),
    Op(Op),
    Count(u64),
    Inexact(bool),
    Bias(bool),
    /// With none, a ring.
    Peer(Option<Pick>),
    Root(Pick),
    Shape(Shape),
    Zeros(u32),
    InPlace(bool),
    NullUnused(bool),
    InputOffset(u32),
    OutputOffset(u32),
    Scope(Scope),
    /// The stream of one call.
    Stream(u32),
    /// How many streams the calls of a test take in turn.
    Streams(u32),
    Graph(bool),
    Memory(Memory),
    Register(bool),
    Ordered(bool),
    Late(Option<Late>),
    Split(Option<Split>),
    BadArgument(Option<BadArgument>),
    LeakCheck(Option<LeakCheck>),
    Repeats(u32),
}

/// The value of each axis that a test leaves out. `collective` has none, and that of `repeats`
/// depends on the program.
pub const DEFAULTS: [Setting; 20] = [
    Setting::Datatype(Datatype::F32),
    Setting::Op(Op::Sum),
    Setting::Count(1024),
    Setting::Inexact(false),
    Setting::Peer(None),
    Setting::Root(Pick::Rank(0)),
    Setting::Shape(Shape::Ragged),
    Setting::InPlace(false),
    Setting::NullUnused(false),
    Setting::InputOffset(0),
    Setting::OutputOffset(0),
    Setting::Scope(Scope::Parent),
    Setting::Streams(1),
    Setting::Graph(false),
    Setting::Memory(Memory::Device),
    Setting::Ordered(false),
    Setting::Late(None),
    Setting::Split(None),
    Setting::BadArgument(None),
    Setting::LeakCheck(None),
];

/// The same for the axes that a test has only if it names them. A value that took part in every
/// test would change the rows that `pairwise` picks, and with them the ids.
const UNLISTED_DEFAULTS: [Setting; 3] =
    [Setting::Bias(false), Setting::Zeros(0), Setting::Register(false)];

impl Setting {
    pub fn key(self) -> Key {
        match self {
            Self::Collective(_) => Key::Collective,
            Self::Datatype(_) => Key::Datatype,
            Self::Op(_) => Key::Op,
            Self::Count(_) => Key::Count,
            Self::Inexact(_) => Key::Inexact,
            Self::Bias(_) => Key::Bias,
            Self::Zeros(_) => Key::Zeros,
            Self::Register(_) => Key::Register,
            Self::Peer(_) => Key::Peer,
            Self::Root(_) => Key::Root,
            Self::Shape(_) => Key::Shape,
            Self::InPlace(_) => Key::InPlace,
            Self::NullUnused(_) => Key::NullUnused,
            Self::InputOffset(_) => Key::InputOffset,
            Self::OutputOffset(_) => Key::OutputOffset,
            Self::Scope(_) => Key::Scope,
            Self::Stream(_) | Self::Streams(_) => Key::Stream,
            Self::Graph(_) => Key::Graph,
            Self::Memory(_) => Key::Memory,
            Self::Ordered(_) => Key::Ordered,
            Self::Late(_) => Key::Late,
            Self::Split(_) => Key::Split,
            Self::BadArgument(_) => Key::BadArgument,
            Self::LeakCheck(_) => Key::LeakCheck,
            Self::Repeats(_) => Key::Repeats,
        }
    }

    pub fn is_default(self) -> bool {
        static BY_KEY: LazyLock<Chosen> =
            LazyLock::new(|| DEFAULTS.into_iter().chain(UNLISTED_DEFAULTS).collect());
        BY_KEY.get(self.key()) == Some(self)
    }

    /// Whether it asks for something, so that a call which cannot give it is no case at all.
    pub fn is_demand(self) -> bool {
        matches!(
            self,
            Self::InPlace(true) | Self::NullUnused(true) | Self::Inexact(true) | Self::Bias(true)
        )
    }

    /// The root or peer that it names, if it is one.
    pub fn pick(self) -> Option<Pick> {
        match self {
            Self::Root(pick) | Self::Peer(Some(pick)) => Some(pick),
            _ => None,
        }
    }

    /// Sets it on the call with this index. Returns false if the call has no use for it.
    pub fn apply(self, outlined: &mut OutlinedCall, index: u32, ranks: u32) -> bool {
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
            Self::Stream(stream) => call.stream = StreamId::Kept(stream as usize),
            Self::Streams(streams) => call.stream = StreamId::Kept((index % streams) as usize),
            _ => return false,
        }
        true
    }
}

/// The value as a suite file spells it.
impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn or_none(value: Option<impl Named>) -> &'static str {
            value.map_or("none", Named::name)
        }
        f.write_str(match *self {
            Self::Collective(value) => value.name(),
            Self::Datatype(value) => value.name(),
            Self::Op(value) => value.name(),
            Self::Shape(value) => value.name(),
            Self::Scope(value) => value.name(),
            Self::Memory(value) => value.name(),
            Self::Late(value) => or_none(value),
            Self::Split(value) => or_none(value),
            Self::BadArgument(value) => or_none(value),
            Self::LeakCheck(value) => or_none(value),
            Self::Peer(None) => "ring",
            Self::Root(Pick::Last) | Self::Peer(Some(Pick::Last)) => "last",
            Self::Root(Pick::Each) | Self::Peer(Some(Pick::Each)) => "each",
            Self::Root(Pick::Own) | Self::Peer(Some(Pick::Own)) => "self",
            Self::Count(count) => return count.fmt(f),
            Self::Root(Pick::Rank(number))
            | Self::Peer(Some(Pick::Rank(number)))
            | Self::Zeros(number)
            | Self::InputOffset(number)
            | Self::OutputOffset(number)
            | Self::Stream(number)
            | Self::Streams(number)
            | Self::Repeats(number) => return number.fmt(f),
            Self::Inexact(flag)
            | Self::Bias(flag)
            | Self::Register(flag)
            | Self::InPlace(flag)
            | Self::NullUnused(flag)
            | Self::Graph(flag)
            | Self::Ordered(flag) => return flag.fmt(f),
        })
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
