//! The table of a suite file's keys. The reader, the defaults, the ids and the schema come from it.

use std::fmt;

use super::read::{CheckName, Combine};
use super::schema::Takes::{self, One};
use super::schema::{self, any, defined, flag, list, name, number, text, word};
use super::spelling::Spelling;
use super::values::{
    MAX_OFFSET, MAX_REPEATS, MAX_STREAMS, counts, flags, peers, percentages, roots, within, words,
    words_or_none,
};
use super::{Pick, steps};
use crate::model::{
    BadArgument, Collective, Datatype, Flavor, Fp8Encoding, Init, LeakCheck, Memory, Mode, Named,
    Op, Shape, named_enum,
};
use crate::program::{Late, Scope, Split};

/// Whether a test that does not name an axis has it all the same.
#[derive(PartialEq)]
pub enum Listing {
    Listed,
    /// A new axis in every test would change the rows that `pairwise` picks, and so the ids.
    Unlisted,
}

/// An axis is `Variant(type) = "name", reader, "token in ids", default;` and any other key is
/// `Variant = "name", what it takes;`. The comment above a key is what editors show for it.
macro_rules! keys {
    (
        axes {$(
            #[doc = $axis_about:literal]
            $axis:ident($type:ty) = $axis_name:literal $(| $axis_alias:literal)?,
            $read:expr, $token:literal $(, $listing:ident($default:expr))?;
        )+}
        $(#[doc = $about:literal] $key:ident = $name:literal $(| $alias:literal)?, $takes:expr;)+
    ) => {
        named_enum! {
            pub enum Key: "key" {
                $($axis = $axis_name $(| $axis_alias)?,)+
                $($key = $name $(| $alias)?,)+
            }
        }

        /// One value of one axis.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Setting {
            $($axis($type),)+
        }

        pub const DEFAULTS: &[(Setting, Listing)] =
            &[$($((Setting::$axis($default), Listing::$listing),)?)+];

        impl Key {
            /// What one item in the list of an axis stands for.
            pub(super) fn settings(self, text: &str) -> Result<Vec<Setting>, String> {
                match self {
                    $(Self::$axis => Ok($read(text)?.into_iter().map(Setting::$axis).collect()),)+
                    _ => Err(format!("`{self}` is not an axis")),
                }
            }

            pub(super) fn described(self) -> (&'static str, Takes) {
                match self {
                    $(Self::$axis => ($axis_about, <$type>::takes()),)+
                    $(Self::$key => ($about, $takes),)+
                }
            }
        }

        impl Setting {
            pub fn key(self) -> Key {
                match self {
                    $(Self::$axis(_) => Key::$axis,)+
                }
            }

            pub fn is_default(self) -> bool {
                match self {
                    $($(Self::$axis(_) => self == Self::$axis($default),)?)+
                    _ => false,
                }
            }

            /// Its part of an id. A `{}` at the end stands for the value.
            pub fn token(self) -> &'static str {
                match self {
                    $(Self::$axis(_) => $token,)+
                }
            }
        }

        /// The value as a suite file spells it.
        impl fmt::Display for Setting {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$axis(value) => value.write(f),)+
                }
            }
        }
    };
}

// Whether a call takes an axis depends only on those before it. A case's data follows from its id,
// so the tokens and their order must not change.
keys! {
    axes {
        /// The collective to call.
        Collective(Collective) = "collective", words, "{}";
        /// The type of the elements.
        Datatype(Datatype) = "datatypes", words, "{}", Listed(Datatype::F32);
        /// For reductions.
        Op(Op) = "ops", words, "{}", Listed(Op::Sum);
        /// Elements, such as 384 or 4Ki, or ranges.
        Count(u64) = "counts", counts, "n{}", Listed(1024);
        /// Inputs whose sum rounds.
        Inexact(bool) = "inexact", flags, "inexact", Listed(false);
        /// Inputs that give signed zeros, subnormals, infinities and NaN.
        Edges(bool) = "edges", flags, "edges", Unlisted(false);
        /// An all_reduce with ncclAllReduceWithBias.
        Bias(bool) = "bias", flags, "bias", Unlisted(false);
        /// The receiver of send_recv.
        Peer(Option<Pick>) = "peers", peers, "peer{}", Listed(None);
        /// The root of a collective, or the sender of a pair.
        Root(Pick) = "roots", roots, "root{}", Listed(Pick::Rank(0));
        /// The counts of a _v collective.
        Shape(Shape) = "shape", words, "{}", Listed(Shape::Ragged);
        /// The percentage of empty pieces of a _v collective.
        Zeros(u32) = "zeros", percentages, "zeros{}", Unlisted(0);
        /// One buffer for input and output.
        InPlace(bool) = "in_place", flags, "inplace", Listed(false);
        /// Ranks other than the root pass null for the buffer they do not use.
        NullUnused(bool) = "null_unused", flags, "null", Listed(false);
        /// Elements off alignment.
        InputOffset(u32) = "input_offsets", within(0..=MAX_OFFSET), "in+{}", Listed(0);
        /// Elements off alignment.
        OutputOffset(u32) = "output_offsets", within(0..=MAX_OFFSET), "out+{}", Listed(0);
        /// The communicator of the call; child needs split.
        Scope(Scope) = "scope", words, "{}", Listed(Scope::Parent);
        /// Call i goes to stream i mod streams, unless it gives its own stream's number.
        Stream(u32) = "streams", within(1..=MAX_STREAMS), "streams{}", Listed(1);
        /// Capture once, replay in each repetition.
        Graph(bool) = "graph", flags, "graph", Listed(false);
        /// Where the buffers live.
        Memory(Memory) = "memory" | "memories", words, "{}", Listed(Memory::Device);
        /// Register device or managed memory.
        Register(bool) = "register", flags, "register", Unlisted(false);
        /// Input is written and output read on the call's stream.
        Ordered(bool) = "ordered", flags, "ordered", Listed(false);
        /// The rank that arrives late.
        Late(Option<Late>) = "late", words_or_none, "late_{}", Listed(None);
        /// How ranks divide into child communicators.
        Split(Option<Split>) = "split", words_or_none, "split_{}", Listed(None);
        /// An argument that the library must refuse.
        BadArgument(Option<BadArgument>) = "bad_argument", words_or_none, "bad_{}", Listed(None);
        /// What to repeat while watching for growth.
        LeakCheck(Option<LeakCheck>) = "leak_check", words_or_none, "leak_{}", Listed(None);
        /// Repetitions, each with new data. Default: 1, or 3 with a graph.
        Repeats(u32) = "repeats", within(1..=MAX_REPEATS), "x{}";
    }

    /// One group of calls.
    Calls = "calls", list(any([word::<Collective>(), Mapping::Call.defined()]));
    /// Groups with no wait between them.
    Groups = "groups", list(any([defined("calls"), Mapping::Group.defined()]));
    /// The buffers that steps use: a list of names, or a mapping from each name to its keys.
    Buffers = "buffers", One(steps::schema::buffers());
    /// Steps that run once, before the others.
    Setup = "setup", One(defined("steps"));
    /// What the test does, in order.
    Steps = "steps", list(steps::schema::step());
    /// Each buffer of steps in window memory is a window by itself.
    OwnWindows = "own_windows", One(flag());
    /// No call of the steps may wait for the earlier work on its stream.
    ReturnsAtOnce = "returns_at_once", One(flag());
    /// The number that the data of steps follows from.
    Data = "key", One(number());
    /// The most that the median run may take, with a unit, such as 2ms.
    LatencyLimit = "latency_limit", One(schema::matching("[0-9][0-9_.]* ?(ns|us|ms|s|m|h)"));
    /// Default: product.
    Combine = "combine", One(word::<Combine>());
    /// A fixed test in place of calls.
    Check = "check", One(word::<CheckName>());
    /// Report the test as skipped, for this reason.
    Skip = "skip", One(text());
    /// Rank counts.
    Ranks = "ranks", list(schema::number_or(&["max", "each"]));
    /// Default: single and processes.
    Modes = "modes", Mode::takes();
    /// Instead of modes and ranks: threads/r3, single/max.
    Layouts = "layouts", list(schema::layout());
    /// How many neighbouring ranks share a GPU on purpose.
    RanksPerGpu = "ranks_per_gpu", One(number());
    /// Default: true.
    Blocking = "blocking", bool::takes();
    /// Which thread makes the communicators in threads.
    Init = "init", Init::takes();
    /// A value or a list of values for each variable.
    Env = "env", One(schema::variables());
    /// MSCCL files, directories of them, or our own: own:ring, own:all_pairs:LL.
    Msccl = "msccl", list(text());
    /// Keep ranks whatever is selected.
    Pinned = "pinned", One(flag());
    /// A case whose requirement fails is skipped.
    Requires = "requires", One(Mapping::Requirements.defined());
    /// Free text for readers.
    Description = "description", One(text());
    /// It goes into ids, so it has no spaces or slashes.
    Name = "name", One(name(r"[^\s/]+"));
    /// Each has a name, and replaces any keys of the test.
    Variants = "variants", list(Mapping::Variant.defined());
    /// Run only on request.
    Disabled = "disabled", One(flag());

    /// The first half of each test's name.
    Suite = "suite", One(name(r"[^\s/.]+"));
    /// The tests of the suite.
    Tests = "tests", list(Mapping::Test.defined());
    /// Keys for every test that does not set them.
    Defaults = "defaults", One(Mapping::Defaults.defined());
    /// Only a place to define YAML anchors.
    Anchors = "anchors", One(schema::anything());

    /// The library must be one of these.
    Libraries = "libraries" | "library", Flavor::takes();
    /// The library's oldest version that will do.
    MinVersion = "min_version", One(text());
    /// Prefixes, such as gfx94.
    Architectures = "architectures", list(text());
    /// Prefixes, such as gfx12.
    ExcludedArchitectures = "excluded_architectures", list(text());
    /// The fewest GPUs that will do.
    MinGpus = "min_gpus", One(number());
    /// The most GPUs that the machine may have.
    MaxGpus = "max_gpus", One(number());
    /// The fewest ranks that will do.
    MinRanks = "min_ranks", One(number());
    /// The least memory that each GPU may have, in bytes, such as 16Gi.
    MinMemory = "min_memory", One(number());
    /// The encoding of 8-bit floats.
    Fp8 = "fp8", One(word::<Fp8Encoding>());

    /// The first count.
    From = "from", One(number());
    /// The end of the range, which is included.
    To = "to", One(number());
    /// Added to each count to give the next.
    Step = "step", One(number());
    /// Instead of step: each count times this is the next.
    Factor = "factor", One(number());
    /// Add each count minus and plus one.
    Neighbours = "neighbours", One(flag());
}

impl Key {
    pub fn span(first: Self, last: Self) -> &'static [Self] {
        &Self::ALL[first as usize..=last as usize]
    }

    pub fn of_call() -> &'static [Self] {
        Self::span(Self::Collective, Self::Stream)
    }

    /// As written where it takes one value.
    pub fn singular(self) -> &'static str {
        let is_plural = !matches!(self, Self::Bias | Self::Zeros);
        self.name().strip_suffix('s').filter(|_| is_plural).unwrap_or(self.name())
    }
}

named_enum! {
    /// The places where keys stand. No key has one of these names, as the schema defines both.
    pub enum Mapping: "mapping" {
        Suite = "document",
        Defaults = "shared_keys",
        Test = "test",
        Variant = "variant",
        Group = "group",
        Call = "call",
        Requirements = "requirements",
        Range = "range",
    }
}

impl Mapping {
    pub fn keys(self) -> Vec<Key> {
        use Key::*;
        match self {
            Self::Suite => [Key::span(Suite, Anchors), &[Description]].concat(),
            Self::Defaults => Key::span(Collective, Requires).into(),
            Self::Test => Key::span(Collective, Disabled).into(),
            Self::Variant => Key::span(Collective, Name).into(),
            Self::Group => [Key::of_call(), &[Graph, Calls]].concat(),
            Self::Call => Key::of_call().into(),
            Self::Requirements => Key::span(Libraries, Fp8).into(),
            Self::Range => Key::span(From, Neighbours).into(),
        }
    }
}
