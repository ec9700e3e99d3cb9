//! Compares each path's times with those of its class.
//!
//! Other work on a machine only ever adds time, and comes and goes. So a path is slow only if the
//! median message was slow in every visit, and stalls only if one did in most visits.

use std::collections::BTreeMap;

use super::roster::Roster;
use super::{Path, classes};
use crate::model::{Gauge, PathTime, Timings};

const STALL_FACTOR: f32 = 4.0;
/// More than the turn that a busy host gives another process.
const LEAST_STALL_US: f32 = 10_000.0;

/// The messages that one probe sent along one path.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub median_us: f32,
    pub worst_us: f32,
}

impl Visit {
    /// A small message does not wait for its receiver, so either end may be the one that is held up.
    pub fn of(sender: &[f32], receiver: &[f32]) -> Option<Self> {
        let slower = |share| {
            let of = |laps: &[f32]| quantile(laps.iter().copied(), share);
            Some(of(sender)?.max(of(receiver)?))
        };
        Some(Self { median_us: slower(0.5)?, worst_us: slower(1.0)? })
    }
}

pub type Visits = BTreeMap<Path, Vec<Visit>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lag {
    Slow,
    Stalls,
}

#[derive(Clone, Copy, Debug)]
pub struct Outlier {
    pub lag: Lag,
    pub time_us: f32,
    pub usual_us: f32,
}

pub struct Comparison {
    pub timings: Timings,
    pub outliers: BTreeMap<Path, Outlier>,
}

/// The lower of two values, where the share falls between them.
pub fn quantile(values: impl Iterator<Item = f32>, share: f32) -> Option<f32> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f32::total_cmp);
    values.get((values.len().checked_sub(1)? as f32 * share) as usize).copied()
}

pub fn compare(gauge: Gauge, visits: &Visits, roster: &Roster) -> Comparison {
    let of_visits = |path: &Path, time: fn(&Visit) -> f32, share| {
        quantile(visits[path].iter().map(time), share).unwrap_or_default()
    };
    let medians = BTreeMap::from_iter(
        visits.keys().map(|path| (*path, of_visits(path, |visit| visit.median_us, 0.0))),
    );
    let (compared, mut paths, mut outliers) =
        (roster.can_compare_times(), Vec::new(), BTreeMap::new());
    for (class, members) in (0..).zip(classes::of(&medians, roster)) {
        // Not the median, since one slow host of two has half of the paths.
        let usual_us = quantile(members.iter().map(|path| medians[path]), 0.2).unwrap_or_default();
        let worst = members.iter().map(|path| of_visits(path, |visit| visit.worst_us, 1.0));
        let usual_worst_us = quantile(worst, 0.4).unwrap_or_default();
        let stall_us = (usual_worst_us * STALL_FACTOR).max(usual_worst_us + LEAST_STALL_US);
        for path @ (from, to) in members {
            let (median_us, tail_us) = (medians[&path], of_visits(&path, |it| it.worst_us, 0.5));
            let outlier = if median_us > roster.bar(gauge, usual_us) {
                Some(Outlier { lag: Lag::Slow, time_us: median_us, usual_us })
            } else if tail_us > stall_us {
                Some(Outlier { lag: Lag::Stalls, time_us: tail_us, usual_us: usual_worst_us })
            } else {
                None
            };
            outliers.extend(outlier.filter(|_| compared).map(|outlier| (path, outlier)));
            paths.push(PathTime { from, to, median_us, tail_us, class, slow: false });
        }
    }
    paths.sort_by_key(|path| (path.from, path.to));
    let hosts = roster.sites.iter().map(|site| site.host.clone()).collect();
    let timings = Timings { gauge, bytes: roster.bytes(gauge), hosts, compared, paths };
    Comparison { timings, outliers }
}
