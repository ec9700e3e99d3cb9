//! How a communicator comes to be, changes and ends.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Feature, Version, named_enum};

/// The communicator that a program starts with.
pub const WORLD: usize = 0;

/// The colour and the key that each rank of the case passes to a split; none to join no child.
pub type Colors = Vec<Option<(i32, i32)>>;

/// Lists of ranks count within the case, and ascend.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Making {
    /// From a new unique id, with every rank.
    Init,
    /// From this many ids, or one for each rank if that is fewer.
    Scalable {
        ids: u32,
    },
    /// A non-blocking init that these ranks never join, so that it can only be aborted.
    Unfinished {
        without: Vec<u32>,
    },
    /// Through `ncclCommInitAll`.
    All,
    Split {
        parent: usize,
        colors: Colors,
    },
    /// With `aborts`, the parent's work is stopped first.
    Shrink {
        parent: usize,
        without: Vec<u32>,
        aborts: bool,
    },
    /// The parent's rank `root` makes the id.
    Grow {
        parent: usize,
        with: Vec<u32>,
        root: u32,
    },
}

impl Making {
    pub fn parent(&self) -> Option<usize> {
        match *self {
            Self::Init | Self::Scalable { .. } | Self::Unfinished { .. } | Self::All => None,
            Self::Split { parent, .. }
            | Self::Shrink { parent, .. }
            | Self::Grow { parent, .. } => Some(parent),
        }
    }

    /// What a suite file calls the step.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Init | Self::Scalable { .. } | Self::Unfinished { .. } | Self::All => "init",
            Self::Split { .. } => "split",
            Self::Shrink { .. } => "shrink",
            Self::Grow { .. } => "grow",
        }
    }

    pub fn feature(&self) -> Option<Feature> {
        match self {
            Self::Init => None,
            Self::Unfinished { .. } => Some(Feature::NonBlocking),
            Self::Scalable { .. } => Some(Feature::ScalableInit),
            Self::All => Some(Feature::InitAll),
            Self::Split { .. } => Some(Feature::Split),
            Self::Shrink { .. } => Some(Feature::Shrink),
            Self::Grow { .. } => Some(Feature::Grow),
        }
    }
}

named_enum! {
    pub enum CommChange: "change of a communicator" {
        Suspend = "suspend",
        Resume = "resume",
        Revoke = "revoke",
    }
}

named_enum! {
    pub enum CommEnd: "way to end a communicator" {
        Destroy = "destroy",
        Abort = "abort",
    }
}

named_enum! {
    /// A field of `ncclConfig_t`. The layout decides `blocking`.
    pub enum ConfigField: "config field" {
        CgaClusterSize = "cgaClusterSize",
        MinCtas = "minCTAs",
        MaxCtas = "maxCTAs",
        NetName = "netName",
        SplitShare = "splitShare",
        TrafficClass = "trafficClass",
        CommName = "commName",
        CollnetEnable = "collnetEnable",
        CtaPolicy = "CTAPolicy",
        ShrinkShare = "shrinkShare",
        NvlsCtas = "nvlsCTAs",
        ChannelsPerNetPeer = "nChannelsPerNetPeer",
        NvlinkCentricSched = "nvlinkCentricSched",
        GraphUsageMode = "graphUsageMode",
        NumRmaCtx = "numRmaCtx",
        MaxP2pPeers = "maxP2pPeers",
        GraphStreamOrdering = "graphStreamOrdering",
    }
}

impl ConfigField {
    /// The first release of NCCL that has it.
    pub fn since(self) -> Version {
        use ConfigField::*;
        match self {
            CgaClusterSize | MinCtas | MaxCtas | NetName => Version(2, 17, 1),
            SplitShare => Version(2, 18, 1),
            TrafficClass => Version(2, 26, 2),
            CommName | CollnetEnable | CtaPolicy | ShrinkShare | NvlsCtas => Version(2, 27, 3),
            ChannelsPerNetPeer | NvlinkCentricSched => Version(2, 28, 3),
            GraphUsageMode | NumRmaCtx => Version(2, 29, 2),
            MaxP2pPeers => Version(2, 30, 3),
            GraphStreamOrdering => Version(2, 30, 7),
        }
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::NetName | Self::CommName)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ConfigValue {
    Number(i32),
    /// It holds no zero byte.
    Text(String),
}

impl fmt::Display for ConfigValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// The fields that are set.
pub type Config = BTreeMap<ConfigField, ConfigValue>;
