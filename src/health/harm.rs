//! Keeps the wrong data, errors, crashes and hangs, and finds the parts that keep having them.

use std::collections::{BTreeMap, BTreeSet};

use super::Path;
use super::cover::{Others, Part, cover};
use super::probe::{Probe, Traffic};
use super::roster::Roster;
use crate::model::{BufferRole, Failure, Symptom, counted, set_of};

/// One failure may be chance, and so names nobody.
const FAILURES_TO_ACCUSE: u64 = 2;
/// A collective's result can be wrong on one rank through the fault of any.
const COLLECTIVES_TO_ACCUSE: u64 = 3;

/// How many probes failed in each way.
type Kinds = BTreeMap<String, u64>;

#[derive(Default)]
pub struct Harms {
    by_path: BTreeMap<Path, Kinds>,
    /// Collectives whose result was wrong on this rank alone.
    by_lone_rank: BTreeMap<u32, Kinds>,
    failed_collectives: u64,
    pub failed_probes: u64,
}

impl Harms {
    pub fn note(&mut self, probe: &Probe, failure: &Failure) {
        self.failed_probes += 1;
        let causes = Vec::from_iter(failure.causes().map(|(report, it)| (report.rank, it)));
        let mut paths = BTreeSet::new();
        match (&probe.traffic, &causes[..]) {
            (_, [(_, Symptom::Harness(_)), ..]) => {}
            (Traffic::Messages(_, round), _) => {
                let is_cause = |rank| causes.iter().any(|(own, _)| *own == rank);
                for &(rank, symptom) in &causes {
                    let path = round.paths().find(|&(from, to)| from == rank || to == rank);
                    let is_shared = |&(from, to): &Path| {
                        may_come_from_a_peer(symptom) || (is_cause(from) && is_cause(to))
                    };
                    paths.insert(path.filter(is_shared).unwrap_or((rank, rank)));
                }
            }
            // A rank that alone hangs is the one that all others wait for.
            (_, &[(rank, symptom)])
                if *symptom == Symptom::Hung || !may_come_from_a_peer(symptom) =>
            {
                paths.insert((rank, rank));
            }
            (_, causes) => {
                self.failed_collectives += 1;
                if let [(rank, _)] = causes {
                    *self
                        .by_lone_rank
                        .entry(*rank)
                        .or_default()
                        .entry(failure.signature())
                        .or_default() += 1;
                }
            }
        }
        for path in paths {
            *self.by_path.entry(path).or_default().entry(failure.signature()).or_default() += 1;
        }
    }

    /// Each with its evidence.
    pub fn culprits(&self, roster: &Roster) -> Vec<(Part, String)> {
        let mut bad = set_of(self.by_path.keys().copied());
        let direct = cover(&bad, Others::AreUnknown, roster);
        let lone = self.by_lone_rank.iter().find(|&(&rank, kinds)| {
            let count: u64 = kinds.values().sum();
            let is_explained = direct.iter().any(|part| {
                matches!(part, Part::Link((_, to)) if *to == rank)
                    && self.failures_of(part, None).values().sum::<u64>() >= FAILURES_TO_ACCUSE
            });
            count >= COLLECTIVES_TO_ACCUSE && 2 * count > self.failed_collectives && !is_explained
        });
        let lone = lone.map(|(rank, _)| *rank);
        bad.extend(lone.map(|rank| (rank, rank)));
        let evidence = |part: Part| {
            let kinds = self.failures_of(&part, lone);
            let count = kinds.values().sum();
            let kinds =
                Vec::from_iter(kinds.iter().map(|(kind, count)| format!("{kind} ({count})")));
            let words =
                format!("it had a part in {}: {}", counted(count, "failure"), kinds.join(", "));
            (count >= FAILURES_TO_ACCUSE).then_some((part, words))
        };
        let culprits = Vec::from_iter(
            cover(&bad, Others::AreUnknown, roster).into_iter().filter_map(evidence),
        );
        // What goes wrong on most of a machine is likelier the library's fault.
        let count = |is_it: fn(&Part) -> bool| culprits.iter().filter(|it| is_it(&it.0)).count();
        let is_everywhere = count(|it| matches!(it, Part::Gpu(_)))
            > (roster.sites.len() / 2).max(1)
            || count(|it| matches!(it, Part::Host(_))) > roster.hosts().len() / 2;
        if is_everywhere { Vec::new() } else { culprits }
    }

    fn failures_of(&self, part: &Part, lone: Option<u32>) -> Kinds {
        let of_paths = self.by_path.iter().filter(|(path, _)| part.explains(**path));
        let lone = lone.filter(|&rank| part.explains((rank, rank)));
        let mut total = Kinds::new();
        for kinds in of_paths.map(|(_, it)| it).chain(lone.map(|rank| &self.by_lone_rank[&rank])) {
            kinds.iter().for_each(|(kind, count)| *total.entry(kind.clone()).or_default() += count);
        }
        total
    }

    /// The paths that failed, and that none of these parts explains.
    pub fn unexplained(&self, parts: &[&Part]) -> Vec<Path> {
        let is_open = |path: &Path| !parts.iter().any(|part| part.explains(*path));
        self.by_path.keys().copied().filter(is_open).collect()
    }
}

fn may_come_from_a_peer(symptom: &Symptom) -> bool {
    match symptom {
        Symptom::WrongData(wrong) => wrong.iter().any(|data| data.buffer == BufferRole::Output),
        Symptom::Hung | Symptom::CallFailed(_) => true,
        _ => false,
    }
}
