//! Where the ranks are, and what follows from that for the sizes and the comparisons.

use std::collections::BTreeMap;

use super::Path;
use crate::model::{Gauge, Location};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// Each rank stands for a GPU, and competes for the cores with all else on the machine.
    Cpu,
    Gpus,
    /// Some GPU has several ranks, which take turns on it.
    SharedGpus,
}

#[derive(Clone, Debug)]
pub struct Roster {
    /// By rank.
    pub sites: Vec<Location>,
    pub hardware: Hardware,
}

impl Roster {
    pub fn ranks(&self) -> u32 {
        self.sites.len() as u32
    }

    pub fn host_of(&self, rank: u32) -> &str {
        &self.sites[rank as usize].host
    }

    pub fn is_within_a_host(&self, (from, to): Path) -> bool {
        self.host_of(from) == self.host_of(to)
    }

    /// The ranks of each host.
    pub fn hosts(&self) -> Vec<Vec<u32>> {
        let mut hosts = BTreeMap::<&str, Vec<u32>>::new();
        (0..self.ranks()).for_each(|rank| hosts.entry(self.host_of(rank)).or_default().push(rank));
        hosts.into_values().collect()
    }

    pub fn can_compare_times(&self) -> bool {
        self.hardware != Hardware::SharedGpus
    }

    pub fn bytes(&self, gauge: Gauge) -> u64 {
        match (gauge, self.hardware) {
            (Gauge::Small, _) => 4 << 10,
            (_, Hardware::Cpu) => 256 << 10,
            (_, Hardware::SharedGpus) => 4 << 20,
            (_, Hardware::Gpus) => 32 << 20,
        }
    }

    /// The time above which a path counts as slower than one that takes `usual_us`.
    pub fn bar(&self, gauge: Gauge, usual_us: f32) -> f32 {
        let (factor, least_excess_us) = match (gauge, self.hardware) {
            (Gauge::Small, Hardware::Cpu) => (3.0, 50.0),
            (_, Hardware::Cpu) => (4.0, 200.0),
            (Gauge::Small, _) => (2.0, 20.0),
            (_, _) => (1.3, 20.0),
        };
        (usual_us * factor).max(usual_us + least_excess_us)
    }

    /// What this machine cannot show, however long it runs.
    pub fn limits(&self) -> Vec<&'static str> {
        let (ranks, hosts) = (self.ranks(), self.hosts().len());
        let compares = self.can_compare_times();
        let limits = [
            (
                !compares,
                "ranks share a GPU, so the data was checked but no times were compared, and ranks \
                 on one GPU have no link between them",
            ),
            (ranks == 1, "one rank has no link to check, and no peer to be compared with"),
            (
                ranks == 2 && compares,
                "two ranks have one link: its two directions were compared only with each other, \
                 and a link cannot always be told from the GPUs at its ends",
            ),
            (
                hosts == 2 && compares,
                "two hosts have one path between them: if all of it is slow, only --baseline \
                 shows that, and if one direction is, the fault may lie at either end",
            ),
            (
                self.hardware == Hardware::Cpu,
                "on the host runtime each rank stands for a GPU, and no real one was checked",
            ),
        ];
        limits.into_iter().filter(|(holds, _)| *holds).map(|(_, words)| words).collect()
    }
}
