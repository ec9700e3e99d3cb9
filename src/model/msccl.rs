//! The MSCCL algorithm file that a layout gives to the library.

use serde::{Deserialize, Serialize};

use super::{Call, Collective, Op, Program, Protocol, Scope};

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

impl MscclFile {
    /// The elements that its sizes and chunks refer to, for each element of a call's count.
    pub fn elements_per_count(&self) -> u64 {
        use Collective::*;
        match self.collective {
            AllGather | ReduceScatter | AllToAll => self.ranks.into(),
            _ => 1,
        }
    }

    /// Whether a library with MSCCL must run the file for this call of one rank.
    pub fn serves(&self, call: &Call, program: &Program, rank: u32, ranks: u32) -> bool {
        let ranks = match (call.scope, program.split) {
            (Scope::Child, Some(split)) => split.members(rank, ranks).len() as u32,
            _ => ranks,
        };
        let in_place = call.in_place || call.collective == Collective::LegacyBroadcast;
        let elements = call.count.saturating_mul(self.elements_per_count());
        let bytes = elements.saturating_mul(call.datatype.bytes());
        (ranks, call.collective.carrier()) == (self.ranks, self.collective)
            && self.placements.contains(&in_place)
            && matches!(call.op, Op::Sum | Op::Prod | Op::Min | Op::Max)
            && elements > 0
            && elements.is_multiple_of(self.chunks.into())
            && (self.min_bytes..=self.max_bytes).contains(&bytes)
    }
}
