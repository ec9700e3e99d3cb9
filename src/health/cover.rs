//! Names few parts that together explain a set of bad paths.

use std::collections::BTreeSet;

use super::Path;
use super::roster::Roster;
use crate::model::set_of;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// With its ranks.
    Host(Vec<u32>),
    Gpu(u32),
    Link(Path),
}

impl Part {
    pub fn explains(&self, path @ (from, to): Path) -> bool {
        match self {
            Self::Host(ranks) => ranks.contains(&from) || ranks.contains(&to),
            Self::Gpu(rank) => *rank == from || *rank == to,
            Self::Link(link) => *link == path,
        }
    }
}

/// What it means that a path is not among the bad ones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    /// It was timed, and speaks for the GPUs at its ends.
    AreSound,
    /// A rare fault may just not have struck it.
    AreUnknown,
}

/// A path from a rank to itself stands for whatever is known to be that rank's own fault.
pub fn cover(bad: &BTreeSet<Path>, others: Others, roster: &Roster) -> Vec<Part> {
    let implicated =
        set_of((0..roster.ranks()).filter(|&rank| is_implicated(rank, bad, others, roster)));
    let (mut left, mut gpus) = (bad.clone(), BTreeSet::new());
    while let Some(rank) = likeliest(&implicated, &left) {
        left.retain(|&path| !Part::Gpu(rank).explains(path));
        gpus.insert(rank);
    }
    let (hosts, mut parts) = (roster.hosts(), Vec::new());
    for ranks in hosts.iter().filter(|_| hosts.len() > 1) {
        // All but one of a host's GPUs already explain every link within it.
        let named = ranks.iter().filter(|rank| gpus.contains(rank)).count();
        let is_whole = ranks.iter().all(|rank| implicated.contains(rank))
            && named + usize::from(ranks.len() > 2) >= ranks.len();
        // Of a host with one GPU, the GPU is likelier to change data, and the host to be slow.
        if is_whole && (ranks.len() > 1 || others == Others::AreSound) {
            gpus.retain(|rank| !ranks.contains(rank));
            let host = Part::Host(ranks.clone());
            left.retain(|&path| !host.explains(path));
            parts.push(host);
        }
    }
    parts.extend(gpus.into_iter().map(Part::Gpu).chain(left.into_iter().map(Part::Link)));
    parts
}

fn is_implicated(rank: u32, bad: &BTreeSet<Path>, others: Others, roster: &Roster) -> bool {
    let has_bad_side = |path_with: &dyn Fn(u32) -> Path| {
        let side = (0..roster.ranks()).filter(|&peer| peer != rank).map(path_with);
        let (within, between): (Vec<_>, Vec<_>) = side.partition(|&it| roster.is_within_a_host(it));
        let count = |paths: &[Path]| paths.iter().filter(|path| bad.contains(path)).count();
        let is_most = |paths: &[Path]| 2 * count(paths) > paths.len();
        match count(&within) + count(&between) {
            0 | 1 => false,
            2 => others == Others::AreUnknown || is_most(&within) || is_most(&between),
            _ => true,
        }
    };
    bad.contains(&(rank, rank))
        || has_bad_side(&|peer| (rank, peer))
        || has_bad_side(&|peer| (peer, rank))
}

/// The GPU that explains the most, if that is more than one link would. A tie goes to a sender.
fn likeliest(implicated: &BTreeSet<u32>, left: &BTreeSet<Path>) -> Option<u32> {
    let score = |&rank: &u32| {
        let peers = left.iter().filter(|&&path| Part::Gpu(rank).explains(path));
        let peers = set_of(peers.map(|&(from, to)| if from == rank { to } else { from }));
        let (is_own, sent) = (peers.contains(&rank), left.range((rank, 0)..(rank + 1, 0)).count());
        (is_own || peers.len() > 1).then_some((is_own, peers.len(), sent, rank))
    };
    implicated.iter().filter_map(score).max().map(|(.., rank)| rank)
}
