//! One collective call and its parameters.

use serde::{Deserialize, Serialize};

use super::named_enum;

named_enum! {
    pub enum Collective: "collective" {
        AllReduce = "all_reduce",
        Reduce = "reduce",
        Broadcast = "broadcast" | "bcast",
        /// `ncclBcast`, the older form that takes one buffer.
        LegacyBroadcast = "legacy_broadcast" | "nccl_bcast",
        AllGather = "all_gather",
        ReduceScatter = "reduce_scatter",
        Gather = "gather",
        Scatter = "scatter",
        AllToAll = "all_to_all",
        AllToAllV = "all_to_all_v",
        AllGatherV = "all_gather_v",
        SendRecv = "send_recv" | "p2p",
        /// An i32 sum of one element, which no rank can finish before all have entered.
        Barrier = "barrier",
    }
}

impl Collective {
    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::Reduce | Self::ReduceScatter)
    }

    pub fn has_root(self) -> bool {
        self == Self::LegacyBroadcast || self.has_unused_buffer()
    }

    /// Whether ranks other than the root pass a buffer that the library must ignore.
    pub fn has_unused_buffer(self) -> bool {
        matches!(self, Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter)
    }

    /// Whether the API offers a choice between in place and out of place.
    pub fn has_placement(self) -> bool {
        self.reduces()
            || self.has_unused_buffer()
            || matches!(self, Self::AllGather | Self::AllGatherV)
    }

    /// Whether counts differ by rank, following a [`Shape`].
    pub fn has_shape(self) -> bool {
        matches!(self, Self::AllToAllV | Self::AllGatherV)
    }
}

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

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    pub fn is_float(self) -> bool {
        self.is_fp8() || matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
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
    /// Which communicator of a split program a call runs on.
    pub enum Scope: "communicator" {
        Parent = "parent" | "world",
        Child = "child",
    }
}

/// One collective call, as every rank makes it. Fields that the collective ignores keep the values
/// that [`Call::new`] gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub collective: Collective,
    pub datatype: Datatype,
    pub op: Op,
    /// The API's count argument, in elements.
    pub count: u64,
    /// The root, or the sender of a `send_recv` pair. On a child it wraps at the child's size.
    pub root: u32,
    /// The receiver of a `send_recv` pair, wrapping like the root. With none, every rank sends to
    /// the next.
    pub peer: Option<u32>,
    pub shape: Shape,
    pub in_place: bool,
    /// Ranks other than the root pass null for the buffer that the library ignores.
    pub null_unused: bool,
    /// Elements by which the input, or the one buffer of an in-place call, is off alignment.
    pub input_offset: u32,
    pub output_offset: u32,
    /// Float sums that round, so that ranks which reduce in different orders disagree.
    pub inexact: bool,
    /// `ncclAllReduceWithBias`: one more buffer, the same on every rank, joins the reduction.
    pub bias: bool,
    /// The percentage of a `_v` collective's pieces that are made empty.
    pub zeros: u32,
    pub scope: Scope,
    pub stream: u32,
}

impl Call {
    pub fn new(collective: Collective) -> Self {
        let barrier = collective == Collective::Barrier;
        Self {
            collective,
            datatype: if barrier { Datatype::I32 } else { Datatype::F32 },
            op: Op::Sum,
            count: if barrier { 1 } else { 1024 },
            root: 0,
            peer: None,
            shape: Shape::Ragged,
            in_place: false,
            null_unused: false,
            input_offset: 0,
            output_offset: 0,
            inexact: false,
            bias: false,
            zeros: 0,
            scope: Scope::Parent,
            stream: 0,
        }
    }

    /// An upper bound on one rank's input plus output, or `None` if it overflows.
    pub fn payload_bytes(&self, ranks: u32) -> Option<u64> {
        use Collective::*;
        let n = u64::from(ranks);
        let counts = match (self.collective, self.shape) {
            (AllReduce | Reduce | Broadcast | LegacyBroadcast | SendRecv | Barrier, _) => {
                2 + u64::from(self.bias)
            }
            (AllGather | ReduceScatter | Gather | Scatter, _) | (AllGatherV, Shape::Ragged) => {
                n + 1
            }
            (AllToAll, _) | (AllToAllV, Shape::Ragged) => 2 * n,
            (AllToAllV, Shape::Ramp) => n * (3 * n - 1),
            (AllGatherV, Shape::Ramp) => n * (n + 3) / 2,
        };
        self.count.checked_mul(counts)?.checked_mul(self.datatype.bytes())
    }
}
