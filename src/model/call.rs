//! One collective call and its parameters.

use serde::{Deserialize, Serialize};

use super::status::Status;
use super::{Collective, RankSet, StreamId, View, named_enum};

/// The most elements of a call.
pub const MAX_COUNT: u64 = 1 << 40;

named_enum! {
    /// An element type of the collective API.
    pub enum Datatype: "datatype" {
        I8 = "i8" | "int8" | "char",
        U8 = "u8" | "uint8" | "byte",
        I32 = "i32" | "int32" | "int",
        U32 = "u32" | "uint32",
        I64 = "i64" | "int64" | "long",
        U64 = "u64" | "uint64",
        F16 = "f16" | "float16" | "fp16" | "half",
        F32 = "f32" | "float32" | "fp32" | "float",
        F64 = "f64" | "float64" | "fp64" | "double",
        Bf16 = "bf16" | "bfloat16",
        E4M3 = "e4m3" | "fp8e4m3" | "f8e4m3" | "float8e4m3" | "float8e4m3fn" | "float8e4m3fnuz",
        E5M2 = "e5m2" | "fp8e5m2" | "f8e5m2" | "float8e5m2" | "float8e5m2fnuz",
    }
}

impl Datatype {
    pub fn bytes(self) -> u64 {
        match self {
            Self::I8 | Self::U8 | Self::E4M3 | Self::E5M2 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The bits of a float's significand, the leading one included.
    pub fn precision(self) -> Option<u32> {
        let floats = [Self::E5M2, Self::E4M3, Self::Bf16, Self::F16, Self::F32, Self::F64];
        floats.iter().position(|&float| float == self).map(|index| [3, 4, 8, 11, 24, 53][index])
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    pub fn is_float(self) -> bool {
        self.precision().is_some()
    }
}

named_enum! {
    /// What the bits of the two fp8 types mean. The library and the device decide it.
    pub enum Fp8Encoding: "fp8 encoding" {
        Ocp = "ocp",
        Fnuz = "fnuz",
    }
}

named_enum! {
    /// A reduction operator.
    pub enum Op: "op" {
        Sum = "sum" | "add",
        Prod = "prod" | "product" | "mul",
        Max = "max" | "maximum",
        Min = "min" | "minimum",
        Avg = "avg" | "average" | "mean",
        /// PreMulSum with a scalar in host memory, read when the op is made.
        PreMulHost = "premul_host" | "premulsum" | "mulsum",
        /// PreMulSum with a scalar in device memory, read when the collective runs.
        PreMulDevice = "premul_device",
    }
}

impl Op {
    /// Whether it combines the inputs as they are, with no scaling.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::Sum | Self::Prod | Self::Min | Self::Max)
    }

    pub fn is_premul(self) -> bool {
        matches!(self, Self::PreMulHost | Self::PreMulDevice)
    }
}

named_enum! {
    /// How the counts of a `_v` collective follow from the call's count.
    pub enum Shape: "shape" {
        /// Seeded counts from 0 to `count`, some of them 0, with gaps between the pieces.
        Ragged = "ragged",
        /// Rank s sends (1 + s + r) * `count` elements to rank r, packed; r is 0 in `all_gather_v`.
        Ramp = "ramp",
    }
}

named_enum! {
    /// An argument that the library must refuse.
    pub enum BadArgument: "bad argument" {
        Datatype = "datatype",
        /// Only for collectives that reduce.
        Op = "op",
        /// One past the last rank. Only for collectives with a root.
        Root = "root",
        /// Only for collectives with a root.
        NegativeRoot = "negative_root",
        NullCommunicator = "null_comm",
    }
}

impl BadArgument {
    pub fn applies_to(self, collective: Collective) -> bool {
        match self {
            Self::Op => collective.reduces(),
            Self::Root | Self::NegativeRoot => collective.has_root(),
            Self::Datatype | Self::NullCommunicator => true,
        }
    }
}

/// The other end of a send or a receive, within the call's communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Peer {
    Rank(u32),
    /// The next rank of the ring at 1, the previous at -1, and the caller itself at 0.
    Ahead(i32),
}

impl Peer {
    pub fn of(self, rank: u32, ranks: u32) -> u32 {
        match self {
            Self::Rank(peer) => peer,
            Self::Ahead(by) => (i64::from(rank) + i64::from(by)).rem_euclid(ranks.into()) as u32,
        }
    }
}

/// Who sends to whom in a `send_recv`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Route {
    /// Every rank sends to the next.
    Ring,
    /// The root sends to this rank.
    Pair(u32),
    /// One half of a message. Another call of the same step is the other half.
    Send(Peer),
    Recv(Peer),
    /// Writes the call's output in the peer's window, and then signals.
    Put(Peer),
    Signal(Peer),
    /// For as many of the peer's signals as the call's count.
    Wait(Peer),
}

impl Route {
    /// `None` where every rank of the communicator makes the call.
    pub fn peer(mut self) -> Option<Peer> {
        self.peer_mut().copied()
    }

    pub fn peer_mut(&mut self) -> Option<&mut Peer> {
        match self {
            Self::Ring | Self::Pair(_) => None,
            Self::Send(peer)
            | Self::Recv(peer)
            | Self::Put(peer)
            | Self::Signal(peer)
            | Self::Wait(peer) => Some(peer),
        }
    }
}

/// One call of the library. Fields that the collective ignores keep the values that [`Call::new`]
/// gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    /// Seeds its ragged counts and host scalars, and stays the same when a case is shrunk.
    pub id: u32,
    pub on: RankSet,
    pub collective: Collective,
    pub datatype: Datatype,
    pub op: Op,
    /// The API's count argument, in elements.
    pub count: u64,
    /// Like the receiver of a pair, it wraps round in the smaller children of a split.
    pub root: u32,
    pub route: Route,
    pub shape: Shape,
    /// In place of the shape, if not empty: the count from each rank (row) to each rank (column).
    /// `all_gather_v` has one column.
    pub table: Vec<Vec<u64>>,
    /// The percentage of a `_v` collective's pieces that are made empty.
    pub zeros: u32,
    /// Float sums that round, so that ranks which reduce in different orders disagree.
    pub inexact: bool,
    /// Float inputs that give signed zeros, subnormals, infinities and NaN.
    pub edges: bool,
    /// Null stands for each buffer that the library ignores: off the root, or at a count of 0.
    pub null_unused: bool,
    pub input: Option<View>,
    pub output: Option<View>,
    /// For `ncclAllReduceWithBias`: one more input, the same on every rank.
    pub bias: Option<View>,
    /// Where `premul_device` reads its scalar.
    pub scalar: Option<View>,
    pub comm: usize,
    pub stream: StreamId,
    pub bad_argument: Option<BadArgument>,
    /// If not empty, the call must give one of these errors, and do nothing.
    pub errors: Vec<Status>,
    /// Some rank that it waits for never makes it, and the next step stops it.
    pub is_lost: bool,
}

impl Call {
    /// On every rank of the world, and as yet without buffers.
    pub fn new(collective: Collective) -> Self {
        let barrier = collective == Collective::Barrier;
        Self {
            id: 0,
            on: RankSet::All,
            collective,
            datatype: if barrier { Datatype::I32 } else { Datatype::F32 },
            op: Op::Sum,
            count: if barrier { 1 } else { 1024 },
            root: 0,
            route: Route::Ring,
            shape: Shape::Ragged,
            table: Vec::new(),
            zeros: 0,
            inexact: false,
            edges: false,
            null_unused: false,
            input: None,
            output: None,
            bias: None,
            scalar: None,
            comm: super::WORLD,
            stream: StreamId::MAIN,
            bad_argument: None,
            errors: Vec::new(),
            is_lost: false,
        }
    }

    /// What a suite file calls it.
    pub fn name(&self) -> &'static str {
        match self.route {
            Route::Send(_) => "send",
            Route::Recv(_) => "recv",
            Route::Put(_) => "put",
            Route::Signal(_) => "signal",
            Route::Wait(_) => "wait",
            Route::Ring | Route::Pair(_) => super::Named::name(self.collective),
        }
    }

    pub fn is_in_place(&self) -> bool {
        self.input.is_some() && self.input == self.output
    }

    pub fn must_fail(&self) -> bool {
        !self.errors.is_empty()
    }

    pub fn is_half(&self) -> bool {
        matches!(self.route, Route::Send(_) | Route::Recv(_))
    }

    pub fn is_one_sided(&self) -> bool {
        matches!(self.route, Route::Put(_) | Route::Signal(_) | Route::Wait(_))
    }

    /// Whether it meets the other ranks' calls within its step.
    pub fn is_matched(&self) -> bool {
        !(self.must_fail() || self.is_lost || self.is_one_sided())
    }

    pub fn has_seeded_counts(&self) -> bool {
        self.collective.has_shape()
            && self.table.is_empty()
            && (self.shape == Shape::Ragged || self.zeros > 0)
    }

    pub fn can_be_inexact(&self) -> bool {
        self.collective.reduces() && self.datatype.is_float() && self.op == Op::Sum
    }

    /// An fp8 average is left out, as 1/n is too coarse there to give one subnormal result.
    pub fn can_have_edges(&self) -> bool {
        let has_op = self.op.is_plain() || (self.op == Op::Avg && !self.datatype.is_fp8());
        self.collective.reduces() && self.datatype.is_float() && has_op && !self.inexact
    }

    pub fn can_take_bias(&self) -> bool {
        self.collective == Collective::AllReduce && self.op.is_plain()
    }

    pub fn views(&self) -> impl Iterator<Item = View> + use<> {
        [self.input, self.output, self.bias, self.scalar].into_iter().flatten()
    }
}
