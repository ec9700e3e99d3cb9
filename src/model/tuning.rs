//! The algorithms and protocols that a library can be told to use.

use serde::{Deserialize, Serialize};

use super::{Collective, Named, fold, named_enum};

pub const ALGORITHM_VARIABLE: &str = "NCCL_ALGO";
pub const PROTOCOL_VARIABLE: &str = "NCCL_PROTO";
pub const CHANNEL_VARIABLES: [&str; 4] =
    ["NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS"];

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

    pub fn protocols(self) -> &'static [Protocol] {
        if matches!(self, Self::Ring | Self::Tree) { Protocol::ALL } else { &[Protocol::Simple] }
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

/// One part of `NCCL_ALGO` or `NCCL_PROTO`: `[COLLECTIVE:][^]NAME,...`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub collective: Option<Collective>,
    pub excludes: bool,
    pub names: Vec<String>,
}

impl Rule {
    pub fn all_in(text: &str) -> Result<Vec<Self>, String> {
        let rule = |part: &str| {
            let (collective, list) = match part.split_once(':') {
                Some((prefix, list)) => (Some(Collective::from_name(prefix)?), list.trim()),
                None => (None, part.trim()),
            };
            let names = list.trim_start_matches('^').split(',').map(fold).collect();
            Ok(Self { collective, excludes: list.starts_with('^'), names })
        };
        text.split(';').filter(|part| !part.trim().is_empty()).map(rule).collect()
    }

    /// The last one that speaks of the collective counts.
    pub fn find(rules: &[Self], collective: Collective) -> Option<&Self> {
        rules.iter().rfind(|rule| rule.collective.is_none_or(|own| own == collective))
    }

    pub fn allows(&self, name: &str) -> bool {
        self.names.contains(&fold(name)) != self.excludes
    }
}

/// What the library says that it ran a call with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Choice {
    /// Older releases do not say.
    pub collective: Option<Collective>,
    pub algorithm: String,
    pub protocol: String,
}

impl Choice {
    /// From `AllReduce: 4096 Bytes -> Algo RING proto LL ...`, or `4096 Bytes -> Algo 1 proto 0 ...`.
    pub fn from_log(line: &str) -> Option<Self> {
        const ALGORITHMS: [&str; 7] =
            ["Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"];
        const PROTOCOLS: [&str; 3] = ["LL", "LL128", "Simple"];
        let (call, rest) = line.split_once(" Bytes -> Algo ")?;
        let (algorithm, rest) = rest.split_once(" proto ")?;
        let named = |word: &str, names: &[&str]| {
            let numbered = word.parse().ok().and_then(|number: usize| names.get(number).copied());
            numbered.unwrap_or(word).to_owned()
        };
        Some(Self {
            collective: call.split_once(':').and_then(|(name, _)| Collective::named(name)),
            algorithm: named(algorithm, &ALGORITHMS),
            protocol: named(rest.split(' ').next()?, &PROTOCOLS),
        })
    }
}
