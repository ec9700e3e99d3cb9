//! Turns what was slow and what failed into suspects, and says what remains unknown.

use std::collections::{BTreeMap, BTreeSet};

use super::Path;
use super::baseline::{Baseline, Reach};
use super::cover::{Others, Part, cover};
use super::harm::Harms;
use super::roster::Roster;
use super::timing::{Comparison, Lag, Outlier};
use crate::model::{Gauge, Suspect, SuspectKind, Timings, byte_size, counted, map_of, set_of};

const MOST_PATHS_NAMED: usize = 8;

/// What the times of some sweeps show.
#[derive(Clone, Default)]
pub struct Lags {
    timings: BTreeMap<Gauge, Timings>,
    behind_peers: BTreeMap<(Gauge, Path), Outlier>,
    /// By the host's first rank.
    behind_baseline: BTreeMap<(Gauge, (u32, Reach)), Outlier>,
}

impl Lags {
    pub fn new(
        comparisons: impl Iterator<Item = Comparison>,
        roster: &Roster,
        baseline: Option<&Baseline>,
    ) -> Self {
        let mut lags = Self::default();
        for Comparison { timings, outliers } in comparisons {
            let gauge = timings.gauge;
            lags.behind_peers.extend(outliers.into_iter().map(|(path, it)| ((gauge, path), it)));
            let hosts = baseline.into_iter().flat_map(|it| it.slow_hosts(&timings, roster));
            lags.behind_baseline.extend(hosts.map(|(host, it)| ((gauge, host), it)));
            lags.timings.insert(gauge, timings);
        }
        lags
    }

    pub fn has_any(&self) -> bool {
        !self.doubtful_gauges().is_empty()
    }

    pub fn doubtful_gauges(&self) -> Vec<Gauge> {
        let of_hosts = self.behind_baseline.keys().map(|(gauge, _)| *gauge);
        let all = self.behind_peers.keys().map(|(gauge, _)| *gauge).chain(of_hosts);
        set_of(all).into_iter().collect()
    }

    /// The times alone, with no accusation.
    pub fn cleared(&self) -> Self {
        Self { timings: self.timings.clone(), ..Self::default() }
    }

    /// What stands out in both, with the later figures.
    pub fn confirmed_by(&self, mut later: Self) -> Self {
        later.behind_peers.retain(|key, _| self.behind_peers.contains_key(key));
        later.behind_baseline.retain(|key, _| self.behind_baseline.contains_key(key));
        Self { timings: map_of(self.timings.clone().into_iter().chain(later.timings)), ..later }
    }

    pub fn paths(&self) -> BTreeSet<Path> {
        set_of(self.behind_peers.keys().map(|(_, path)| *path))
    }

    pub fn slow_paths(&self) -> impl Iterator<Item = (Gauge, Path)> {
        self.behind_peers.iter().filter(|(_, it)| it.lag == Lag::Slow).map(|(key, _)| *key)
    }

    /// For each gauge and lag: how many of the part's paths have it, and the middle one's time.
    fn evidence(&self, part: &Part, roster: &Roster) -> Vec<String> {
        let mut groups = BTreeMap::<_, Vec<Outlier>>::new();
        for ((gauge, _), it) in self.behind_peers.iter().filter(|((_, it), _)| part.explains(*it)) {
            groups.entry((*gauge, it.lag)).or_default().push(*it);
        }
        let words = |((gauge, lag), mut all): ((Gauge, Lag), Vec<Outlier>)| {
            all.sort_by(|left, right| left.time_us.total_cmp(&right.time_us));
            let (Outlier { time_us, usual_us, .. }, size) =
                (all[all.len() / 2], byte_size(roster.bytes(gauge)));
            let place = match (gauge, part) {
                (Gauge::Own, _) => format!(" {}", Reach::OwnGpu.words()),
                (_, Part::Link(_)) => String::new(),
                _ => format!(" on {}", counted(all.len() as u64, "link")),
            };
            let which = if lag == Lag::Slow { "a" } else { "a stalled" };
            format!(
                "{which} message of {size}{place} takes {time_us:.0} us, against {usual_us:.0} us \
                 for its peers"
            )
        };
        groups.into_iter().map(words).collect()
    }

    fn culprits(&self, roster: &Roster) -> Vec<(Part, String)> {
        let (mut culprits, hosts) = (Vec::new(), roster.hosts());
        let parts = cover(&self.paths(), Others::AreSound, roster);
        for part in &parts {
            culprits.extend(self.evidence(part, roster).into_iter().map(|it| (part.clone(), it)));
        }
        // One slow host of two also slows the other's way to it.
        let is_one_known = hosts.len() == 2
            && (parts.iter().any(|part| matches!(part, Part::Host(_)))
                || self.behind_baseline.keys().any(|(_, (_, it))| *it != Reach::BetweenHosts));
        for (&(gauge, (first, reach)), Outlier { time_us, usual_us, .. }) in &self.behind_baseline {
            let host = hosts.iter().find(|ranks| ranks[0] == first);
            let (size, place) = (byte_size(roster.bytes(gauge)), reach.words());
            let words = format!(
                "a message of {size} {place} takes {time_us:.0} us, and {usual_us:.0} us in the \
                 baseline"
            );
            let host = host.filter(|_| !(is_one_known && reach == Reach::BetweenHosts));
            culprits.extend(host.map(|ranks| (Part::Host(ranks.clone()), words)));
        }
        culprits
    }
}

pub struct Outcome {
    pub suspects: Vec<Suspect>,
    pub timings: Vec<Timings>,
    pub notes: Vec<String>,
}

impl Outcome {
    pub fn new(lags: Lags, harms: &Harms, roster: &Roster, baseline: Option<&Baseline>) -> Self {
        let harmful = harms.culprits(roster);
        let mut notes = Vec::from_iter(roster.limits().into_iter().map(str::to_owned));
        notes.extend(unpinned(harms, &harmful));
        let suspects = suspects([harmful, lags.culprits(roster)].concat(), roster);
        let mut timings = Vec::from_iter(lags.timings.into_values());
        for Timings { gauge, paths, .. } in &mut timings {
            for path in paths {
                path.slow = lags.behind_peers.contains_key(&(*gauge, (path.from, path.to)));
            }
        }
        notes.extend(timings.iter().filter_map(|timings| kinds_of_link(timings, roster)));
        let gaps = timings.iter().flat_map(|own| baseline.into_iter().flat_map(|it| it.gaps(own)));
        let gaps = set_of(gaps).into_iter().map(Reach::words);
        notes
            .extend(gaps.map(|place| format!("the baseline has no times {place} to compare with")));
        if baseline.is_none() && roster.can_compare_times() {
            notes.push("without --baseline, a machine that is slow throughout passes".to_owned());
        }
        Self { suspects, timings, notes }
    }
}

/// A part that lies within another, or ends at it, adds its evidence to that one's.
fn suspects(mut culprits: Vec<(Part, String)>, roster: &Roster) -> Vec<Suspect> {
    culprits.sort_by(|left, right| left.0.cmp(&right.0));
    let mut named: Vec<(Part, Vec<String>)> = Vec::new();
    for (part, words) in culprits {
        let (path, subject) = match part {
            Part::Host(_) => (None, String::new()),
            Part::Gpu(rank) => (Some((rank, rank)), format!("rank {rank}: ")),
            Part::Link(path @ (from, to)) => (Some(path), format!("rank {from} to rank {to}: ")),
        };
        let holds = |whole: &Part| *whole == part || path.is_some_and(|it| whole.explains(it));
        match named.iter_mut().find(|(whole, _)| holds(whole)) {
            Some((whole, evidence)) if *whole == part => evidence.push(words),
            Some((_, evidence)) => evidence.push(subject + &words),
            None => named.push((part, vec![words])),
        }
    }
    let suspect = |(part, evidence)| {
        let (kind, ranks) = match part {
            Part::Host(ranks) => (SuspectKind::Host, ranks),
            Part::Gpu(rank) => (SuspectKind::Gpu, vec![rank]),
            Part::Link((from, to)) => (SuspectKind::Link, vec![from, to]),
        };
        let sites = ranks.iter().map(|&rank| roster.sites[rank as usize].clone()).collect();
        Suspect { kind, ranks, sites, evidence }
    };
    named.into_iter().map(suspect).collect()
}

fn unpinned(harms: &Harms, culprits: &[(Part, String)]) -> Option<String> {
    let paths = harms.unexplained(&Vec::from_iter(culprits.iter().map(|(part, _)| part)));
    if harms.failed_probes == 0 || (paths.is_empty() && !culprits.is_empty()) {
        return None;
    }
    let words = |&(from, to): &Path| match from == to {
        true => format!("rank {from}"),
        false => format!("rank {from} to rank {to}"),
    };
    let place = match paths.len() {
        0 => String::new(),
        1..=MOST_PATHS_NAMED => {
            format!(" ({})", Vec::from_iter(paths.iter().map(words)).join(", "))
        }
        many => format!(" (on {many} paths)"),
    };
    Some(format!(
        "some failures cannot be pinned on a part{place}. If they are rare, a longer --for may do \
         it; if they are everywhere, suspect the library"
    ))
}

/// Only where that kept a slower kind from being accused.
fn kinds_of_link(timings: &Timings, roster: &Roster) -> Option<String> {
    let mut classes = BTreeMap::<(bool, u32), (u64, f32)>::new();
    for path in timings.paths.iter().filter(|_| timings.compared) {
        let key = (roster.is_within_a_host((path.from, path.to)), path.class);
        let (count, best) = classes.entry(key).or_insert((0, path.median_us));
        (*count, *best) = (*count + 1, best.min(path.median_us));
    }
    let matters = classes.iter().any(|((within, _), (_, fast))| {
        let bar = roster.bar(timings.gauge, *fast);
        classes.iter().any(|((other, _), (_, slow))| other == within && *slow > bar)
    });
    let words = |(count, best): &(u64, f32)| format!("{count} from {best:.0} us");
    matters.then(|| {
        format!(
            "with messages of {}, the links fall into classes that every GPU has alike, which was \
             taken for the design: {}",
            byte_size(timings.bytes),
            Vec::from_iter(classes.values().map(words)).join(", ")
        )
    })
}
