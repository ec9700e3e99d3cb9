//! The suspects that `health` and `import` name, and the times of a machine's GPUs and links.

use serde::{Deserialize, Serialize};

use super::{Site, named_enum, rank_list};

named_enum! {
    pub enum SuspectKind: "kind of suspect" {
        Gpu = "gpu",
        /// One direction between two ranks.
        Link = "link",
        Host = "host",
        /// In a job's records, a rank that never made a call.
        Absent = "absent",
        /// One whose call differs from the others'.
        Mismatch = "mismatch",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suspect {
    pub kind: SuspectKind,
    /// Of a link, the sender comes first. A GPU that is missing or faulty has none.
    pub ranks: Vec<u32>,
    /// One for each rank, or else the one where the GPU should be.
    pub sites: Vec<Location>,
    pub evidence: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub host: String,
    pub device: Option<u32>,
    pub bus_id: Option<String>,
}

impl From<Site> for Location {
    fn from(Site { host, gpu }: Site) -> Self {
        let (device, bus_id) = gpu.unzip();
        Self { host, device, bus_id: bus_id.filter(|id| !id.is_empty()) }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.host)?;
        self.device.iter().try_for_each(|device| write!(f, ", GPU {device}"))?;
        self.bus_id.iter().try_for_each(|bus_id| write!(f, ", bus id {bus_id}"))
    }
}

impl Suspect {
    /// `gpu: rank 3 (node1, GPU 3, bus id 0000:5d:00.0)`.
    pub fn title(&self) -> String {
        let which = match (self.kind, &self.ranks[..], &self.sites[..]) {
            (SuspectKind::Link, [from, to], [sender, receiver]) => {
                format!("from rank {from} ({sender}) to rank {to} ({receiver})")
            }
            (SuspectKind::Absent | SuspectKind::Mismatch, ranks @ [_, _, ..], _) => {
                rank_list(ranks)
            }
            (_, [], [site, ..]) => format!("on {site}"),
            (SuspectKind::Host, ranks, [site, ..]) => {
                format!("{} ({})", site.host, rank_list(ranks))
            }
            (_, ranks, [site, ..]) => format!("{} ({site})", rank_list(ranks)),
            (_, ranks, []) => rank_list(ranks),
        };
        format!("{}: {which}", self.kind)
    }
}

named_enum! {
    /// What is timed.
    pub enum Gauge: "gauge" {
        /// A large message from a rank to itself, which crosses no link.
        Own = "own",
        Small = "small",
        Large = "large",
    }
}

/// One gauge's times.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timings {
    pub gauge: Gauge,
    pub bytes: u64,
    /// By rank.
    pub hosts: Vec<String>,
    /// False where ranks share a GPU, so that the times say nothing about any part.
    pub compared: bool,
    pub paths: Vec<PathTime>,
}

/// From one rank to another, or to itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathTime {
    pub from: u32,
    pub to: u32,
    /// The median message of its best visit.
    pub median_us: f32,
    /// In all visits but one, some message took this long.
    pub tail_us: f32,
    /// Paths are compared with those of the same number.
    pub class: u32,
    pub slow: bool,
}
