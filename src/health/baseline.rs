//! Holds each host against a run on a sound one, which shows what no comparison with peers can.

use std::collections::BTreeMap;

use super::roster::Roster;
use super::timing::{Lag, Outlier, quantile};
use crate::model::{Gauge, Timings, byte_size, map_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    OwnGpu,
    WithinHost,
    BetweenHosts,
}

impl Reach {
    pub fn words(self) -> &'static str {
        match self {
            Self::OwnGpu => "within a GPU",
            Self::WithinHost => "within the host",
            Self::BetweenHosts => "to other hosts",
        }
    }
}

/// The median path's time.
pub struct Baseline(BTreeMap<(Gauge, Reach), f32>);

/// By the sender's host, which its first rank stands for.
fn times_by_host(timings: &Timings) -> BTreeMap<(u32, Reach), Vec<f32>> {
    let (mut first_ranks, mut times) = (BTreeMap::new(), BTreeMap::<_, Vec<f32>>::new());
    for (rank, host) in (0..).zip(&timings.hosts) {
        first_ranks.entry(host).or_insert(rank);
    }
    for path in &timings.paths {
        let host = |rank: u32| timings.hosts.get(rank as usize).map(|host| first_ranks[host]);
        let Some((from, to)) = host(path.from).zip(host(path.to)) else { continue };
        let reach = match from == to {
            _ if path.from == path.to => Reach::OwnGpu,
            true => Reach::WithinHost,
            false => Reach::BetweenHosts,
        };
        times.entry((from, reach)).or_default().push(path.median_us);
    }
    times
}

impl Baseline {
    /// Fails with the reason why this run cannot be held against those times.
    pub fn new(stored: &[Timings], roster: &Roster) -> Result<Self, String> {
        if !roster.can_compare_times() || stored.iter().any(|timings| !timings.compared) {
            return Err(
                "ranks that share a GPU have no times to compare; make both runs with one \
                        rank for each GPU, which is --ranks 1 if there is only one"
                    .to_owned(),
            );
        }
        let mut all = BTreeMap::<_, Vec<f32>>::new();
        for timings in stored {
            let own = roster.bytes(timings.gauge);
            if timings.bytes != own {
                let (theirs, own) = (byte_size(timings.bytes), byte_size(own));
                return Err(format!("it timed messages of {theirs}, and this machine takes {own}"));
            }
            for ((_, reach), times) in times_by_host(timings) {
                all.entry((timings.gauge, reach)).or_default().extend(times);
            }
        }
        let median = |(key, times): (_, Vec<f32>)| Some((key, quantile(times.into_iter(), 0.5)?));
        let medians = map_of(all.into_iter().filter_map(median));
        if medians.is_empty() {
            return Err("it holds no times of `cclcheck health`".to_owned());
        }
        Ok(Self(medians))
    }

    /// What this run has, and the baseline has not.
    pub fn gaps(&self, timings: &Timings) -> impl Iterator<Item = Reach> {
        let (reaches, gauge) = (times_by_host(timings).into_keys(), timings.gauge);
        reaches.map(|(_, reach)| reach).filter(move |&it| !self.0.contains_key(&(gauge, it)))
    }

    /// By the first rank of the host.
    pub fn slow_hosts(
        &self,
        timings: &Timings,
        roster: &Roster,
    ) -> BTreeMap<(u32, Reach), Outlier> {
        let outlier = |((host, reach), times): (_, Vec<f32>)| {
            let usual_us = *self.0.get(&(timings.gauge, reach))?;
            let time_us = quantile(times.into_iter(), 0.5)?;
            let is_slow = time_us > roster.bar(timings.gauge, usual_us);
            is_slow.then_some(((host, reach), Outlier { lag: Lag::Slow, time_us, usual_us }))
        };
        map_of(times_by_host(timings).into_iter().filter_map(outlier))
    }
}
