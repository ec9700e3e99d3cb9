//! The algorithms and protocols that a library can be told to use.

use super::{Collective, named_enum};

pub const ALGORITHM_VARIABLE: &str = "NCCL_ALGO";
pub const PROTOCOL_VARIABLE: &str = "NCCL_PROTO";

named_enum! {
    pub enum Protocol: "protocol" {
        Simple = "Simple",
        Ll = "LL",
        Ll128 = "LL128",
    }
}

impl Protocol {
    /// The most bytes that one message carries in RCCL, with its default buffers.
    pub fn payload_bytes(self) -> u64 {
        match self {
            Self::Simple => 2 << 20,
            Self::Ll => 16 << 10,
            Self::Ll128 => 49 << 10,
        }
    }
}

named_enum! {
    /// The names that NCCL and its forks take.
    pub enum NativeAlgorithm: "algorithm" {
        Ring = "ring",
        Tree = "tree",
        CollnetDirect = "collnetdirect",
        CollnetChain = "collnetchain",
        Nvls = "nvls",
        NvlsTree = "nvlstree",
        Pat = "pat",
    }
}

impl NativeAlgorithm {
    /// What NCCL has it for, on a machine that can run it at all.
    pub fn collectives(self) -> &'static [Collective] {
        use Collective::*;
        match self {
            Self::Ring => &[AllReduce, Reduce, Broadcast, AllGather, ReduceScatter],
            Self::Tree | Self::CollnetChain | Self::NvlsTree => &[AllReduce],
            Self::CollnetDirect | Self::Nvls => &[AllReduce, AllGather, ReduceScatter],
            Self::Pat => &[AllGather, ReduceScatter],
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Ring => "rings through all ranks",
            Self::Tree => "two binary trees",
            Self::CollnetDirect => "reduction in the network, all to all within a node",
            Self::CollnetChain => "reduction in the network, a chain within a node",
            Self::Nvls => "reduction in the NVLink switch",
            Self::NvlsTree => "the NVLink switch within a node, a tree between nodes",
            Self::Pat => "parallel aggregated trees, for one GPU a node",
        }
    }
}

impl Collective {
    /// The collective whose algorithm carries this one out.
    pub fn carrier(self) -> Self {
        match self {
            Self::LegacyBroadcast | Self::AllGatherV => Self::Broadcast,
            Self::Barrier => Self::AllReduce,
            other => other,
        }
    }
}
