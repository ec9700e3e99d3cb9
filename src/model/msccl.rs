//! The MSCCL algorithm file that a layout gives to the library.

use serde::{Deserialize, Serialize};

use super::{Call, Collective, Datatype, Flavor, LibraryInfo, Protocol, Version};

/// ROCm 6.3. Before it, MSCCL wanted a process for each rank and a count that its chunks divide.
pub const RCCL_WITH_MSCCL_THREADS: Version = Version(2, 21, 5);
/// ROCm 7.0. Builds from here on may keep some types from MSCCL.
const RCCL_WITH_TYPE_LIMITS: Version = Version(2, 26, 0);
const MOST_BF16_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MscclFile {
    /// What ids call it.
    pub name: String,
    /// What the `msccl` key of any suite calls it.
    pub source: String,
    pub collective: Collective,
    pub protocol: Protocol,
    pub ranks: u32,
    /// `nchunksperloop`.
    pub chunks: u32,
    /// The values of `in_place` that it serves.
    pub placements: Vec<bool>,
    pub min_bytes: u64,
    pub max_bytes: u64,
    /// A rooted algorithm has its root built in.
    pub root: u32,
    /// Workers get it once, with their assignment, and not with every case.
    #[serde(skip)]
    pub xml: Vec<u8>,
}

/// Where the checker proves that a file hangs at a size that it admits. The executors' messages
/// differ in size, so one may hang where the other does not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MscclDeadlock {
    pub on_rccl: Option<String>,
    pub on_azure: Option<String>,
}

impl MscclDeadlock {
    pub fn on(&self, flavor: Flavor) -> Option<&String> {
        if flavor == Flavor::Msccl { self.on_azure.as_ref() } else { self.on_rccl.as_ref() }
    }
}

impl MscclFile {
    /// The elements that its sizes and chunks refer to, for each element of a call's count.
    pub fn elements_per_count(&self) -> u64 {
        use Collective::*;
        match self.collective {
            AllGather | ReduceScatter | AllToAll => self.ranks.into(),
            _ => 1,
        }
    }

    /// Whether a library with MSCCL must run the file for this call among so many ranks.
    pub fn serves(&self, call: &Call, ranks: u32) -> bool {
        let elements = call.count.saturating_mul(self.elements_per_count());
        let bytes = elements.saturating_mul(call.datatype.bytes());
        (ranks, call.collective.carrier()) == (self.ranks, self.collective)
            && self.placements.contains(&call.is_in_place())
            && call.op.is_plain()
            && call.bias.is_none()
            && elements > 0
            && elements.is_multiple_of(self.chunks.into())
            && (self.min_bytes..=self.max_bytes).contains(&bytes)
    }

    /// Why this library may, by design, run a call without the file although the file serves it.
    pub fn is_declined(&self, call: &Call, library: &LibraryInfo) -> Option<&'static str> {
        if library.flavor != Flavor::Rccl {
            return None;
        }
        let is_limited =
            call.collective == Collective::AllReduce && library.version >= RCCL_WITH_TYPE_LIMITS;
        let is_large = call.count.saturating_mul(call.datatype.bytes()) > MOST_BF16_BYTES;
        if is_limited && call.datatype.is_fp8() {
            Some("this RCCL keeps an fp8 all-reduce from MSCCL")
        } else if is_limited && call.datatype == Datatype::Bf16 && is_large {
            Some("this RCCL keeps a bf16 all-reduce above 8 MiB from MSCCL")
        } else if library.version < RCCL_WITH_MSCCL_THREADS
            && !call.count.is_multiple_of(self.chunks.into())
        {
            Some("this RCCL runs a file only if its chunks divide the count itself")
        } else {
            None
        }
    }
}
