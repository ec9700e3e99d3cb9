//! Compares each path's times with those of its class.
//!
//! Other work on a machine only ever adds time, and comes and goes. So a path is slow only if the
//! median message was slow in every visit, and stalls only if one did in all visits but one.

use std::collections::BTreeMap;

use super::roster::{Hardware, Roster};
use super::{Path, classes};
use crate::model::{Gauge, PathTime, Timings, map_of};

/// The slowest message shows rare stalls, and the other shows frequent ones on a busy host too.
const TAILS: [f32; 2] = [1.0, 0.96];
const STALL_FACTOR: f32 = 4.0;
/// More than the turn that a busy host gives another process.
const LEAST_STALL_US: f32 = 10_000.0;

/// The messages that one probe sent along one path.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub median_us: f32,
    /// At each of [`TAILS`].
    pub tails_us: [f32; 2],
}

impl Visit {
    /// A small message does not wait for its receiver, so either end may be the one that is held up.
    pub fn of(sender: &[f32], receiver: &[f32]) -> Option<Self> {
        let slower = |share| {
            let of = |laps: &[f32]| quantile(laps.iter().copied(), share);
            Some(of(sender)?.max(of(receiver)?))
        };
        Some(Self { median_us: slower(0.5)?, tails_us: [slower(TAILS[0])?, slower(TAILS[1])?] })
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
    let best = |(path, own): (&Path, &Vec<Visit>)| {
        Some((*path, quantile(own.iter().map(|visit| visit.median_us), 0.0)?))
    };
    let medians = map_of(visits.iter().filter_map(best));
    let (compared, mut paths, mut outliers) =
        (roster.can_compare_times(), Vec::new(), BTreeMap::new());
    for (class, members) in (0..).zip(classes::of(&medians, roster)) {
        // Not the median, since one slow host of two has half of the paths.
        let usual_us = quantile(members.iter().map(|path| medians[path]), 0.2).unwrap_or_default();
        let worst = members
            .iter()
            .filter_map(|path| quantile(visits[path].iter().map(|it| it.median_us), 1.0));
        // A busy CPU slows most visits of large messages, so the best of nine can be slow by chance.
        let is_noisy = roster.hardware == Hardware::Cpu && gauge != Gauge::Small;
        let bar_us =
            roster.bar(gauge, quantile(worst, 0.2).filter(|_| is_noisy).unwrap_or(usual_us));
        let tails_of = |path: &Path, tail: usize| {
            let mut times = Vec::from_iter(visits[path].iter().map(|visit| visit.tails_us[tail]));
            times.sort_by(f32::total_cmp);
            times
        };
        let in_all_but_one =
            |path: &Path, tail| tails_of(path, tail).get(1).copied().unwrap_or_default();
        let usual_tails_us = [0, 1].map(|tail| {
            quantile(members.iter().filter_map(|path| tails_of(path, tail).pop()), 0.4)
                .unwrap_or_default()
        });
        for path @ (from, to) in members {
            let (median_us, tail_us) = (medians[&path], in_all_but_one(&path, 0));
            let stalls = |(tail, usual_us): (usize, f32)| {
                let time_us = in_all_but_one(&path, tail);
                let bar = (usual_us * STALL_FACTOR).max(usual_us + LEAST_STALL_US);
                (time_us > bar).then_some(Outlier { lag: Lag::Stalls, time_us, usual_us })
            };
            let outlier = match median_us > bar_us {
                true => Some(Outlier { lag: Lag::Slow, time_us: median_us, usual_us }),
                false => usual_tails_us.into_iter().enumerate().find_map(stalls),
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
