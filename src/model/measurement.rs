//! Timing a collective, with nccl-tests' definitions of size and bandwidth.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Collective, Descriptor, Extent, named_enum};

named_enum! {
    /// Which of the timed calls had their data checked.
    pub enum Checked: "extent" {
        All = "all",
        /// Each overwrites the output of the one before.
        Last = "last",
        /// Each changes the input of the next.
        None = "none",
    }
}

named_enum! {
    /// When the host waits for the timed calls, besides at their end.
    #[derive(Default)]
    pub enum Blocking: "kind of blocking" {
        #[default]
        Never = "0",
        /// It also meets the other ranks.
        MeetAfterCall = "1",
        AfterCall = "2",
        /// Likewise, but the meeting is not timed.
        MeetAfterIteration = "3",
    }
}

named_enum! {
    /// How the ranks' times become one.
    pub enum Average: "average" {
        FirstRank = "0",
        Mean = "1",
        Fastest = "2",
        Slowest = "3",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clock {
    /// Events on the stream time each iteration, and the checks come first.
    Device,
    /// As in nccl-tests, the host times all iterations together, and the checks come last.
    Host {
        /// Successive calls move through buffers of this size.
        rotation_bytes: u64,
        /// The output is passed as the input too, though the collective has no such form.
        overlaps: bool,
    },
}

/// How a program of one call is timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopwatch {
    pub warm_ups: u32,
    pub iterations: u32,
    /// Above 0, the iterations are captured in one graph that is launched this often.
    pub graph_launches: u32,
    /// Also time one checked run, and the host-device copies that it needs.
    pub overhead: bool,
    /// An iteration is one group of this many calls.
    pub aggregated: u32,
    /// Calls that are made only to be checked. At 0, no call is checked.
    pub checks: u32,
    pub blocking: Blocking,
    pub across: Average,
    pub clock: Clock,
}

impl Stopwatch {
    /// The table of nccl-tests has a time beside each count of wrong elements.
    pub fn outlasts_wrong_data(&self) -> bool {
        self.clock != Clock::Device
    }

    pub fn calls_in_one_wait(&self) -> u64 {
        let launched = u64::from(self.iterations) * u64::from(self.graph_launches);
        let iterations = match self.clock {
            Clock::Device => launched.max(1),
            Clock::Host { .. } => launched.max(self.iterations.max(self.warm_ups).into()),
        };
        iterations * u64::from(self.aggregated)
    }
}

/// What the ranks timed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Laps {
    /// Each rank's microseconds for each iteration.
    pub by_rank: Vec<(u32, Vec<f32>)>,
    pub checked_run: Duration,
    pub copies: Duration,
    pub checked: Option<Checked>,
    /// The slowest rank counts, unless this says otherwise.
    pub across: Option<Average>,
    /// What rank 0's thread took to make one call, on the host's clock.
    pub enqueue_us: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measurement {
    pub bytes: u64,
    pub median_us: f64,
    pub p99_us: f64,
    /// The range that holds the middle half of the iterations.
    pub noise_us: f64,
    pub slowest_rank: u32,
    pub algorithm_gb_s: f64,
    pub bus_gb_s: f64,
    pub checked: Option<Checked>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checked_run_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copies_us: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enqueue_us: Option<f64>,
}

impl Measurement {
    /// `None` if nothing was timed.
    pub fn of(call: &Call, ranks: u32, laps: &Laps) -> Option<Self> {
        let iterations =
            laps.by_rank.iter().map(|(_, times)| times.len()).min().filter(|&count| count > 0)?;
        let of_all = |index: usize| {
            let times = laps.by_rank.iter().map(|(_, times)| times[index]);
            match laps.across.unwrap_or(Average::Slowest) {
                Average::FirstRank => Some(laps.by_rank.iter().min_by_key(|it| it.0)?.1[index]),
                Average::Mean => Some(times.sum::<f32>() / laps.by_rank.len() as f32),
                Average::Fastest => times.reduce(f32::min),
                Average::Slowest => times.reduce(f32::max),
            }
        };
        let times = sorted((0..iterations).map(of_all).collect::<Option<_>>()?);
        let medians =
            laps.by_rank.iter().map(|(rank, own)| (quantile(&sorted(own.clone()), 0.5), *rank));
        let (median_us, bytes) = (quantile(&times, 0.5), call.size_bytes(ranks));
        let algorithm_gb_s = if median_us > 0.0 { bytes as f64 / median_us / 1e3 } else { 0.0 };
        let micros = |time: Duration| (!time.is_zero()).then_some(time.as_secs_f64() * 1e6);
        Some(Self {
            bytes,
            median_us,
            p99_us: quantile(&times, 0.99),
            noise_us: quantile(&times, 0.75) - quantile(&times, 0.25),
            slowest_rank: medians.max_by(|left, right| left.0.total_cmp(&right.0))?.1,
            algorithm_gb_s,
            bus_gb_s: algorithm_gb_s * call.collective.bus_factor(ranks),
            checked: laps.checked,
            checked_run_us: micros(laps.checked_run),
            copies_us: micros(laps.copies),
            enqueue_us: laps.enqueue_us,
        })
    }
}

fn sorted(mut times: Vec<f32>) -> Vec<f32> {
    times.sort_by(f32::total_cmp);
    times
}

/// By nearest rank, so that it is a time that was really measured.
fn quantile(sorted: &[f32], share: f64) -> f64 {
    sorted[((sorted.len() as f64 * share).ceil() as usize).saturating_sub(1)].into()
}

impl Collective {
    /// The size as a multiple of the count. The `_v` forms are timed with the ramp shape, and
    /// their size is that of a rank's output, on average.
    fn counts_in_size(self, ranks: u32) -> u64 {
        let n = u64::from(ranks);
        let Descriptor { input, output, .. } = *self.descriptor();
        match (input, output) {
            (Extent::Count, Extent::Count) => 1,
            (Extent::OwnPiece, _) => n * (n + 1) / 2,
            (Extent::Pieces, _) => n * n,
            (Extent::Count | Extent::CountForEachRank, _) => n,
        }
    }

    pub fn bus_factor(self, ranks: u32) -> f64 {
        match self.descriptor().crossings {
            0 => 1.0,
            crossings => f64::from(crossings * (ranks - 1)) / f64::from(ranks),
        }
    }
}

impl Call {
    pub fn size_bytes(&self, ranks: u32) -> u64 {
        self.count * self.collective.counts_in_size(ranks) * self.datatype.bytes()
    }

    /// The count that makes this call `bytes` large. Each rank's piece is cut down to whole
    /// 16 bytes, as nccl-tests does.
    pub fn count_for_size(&self, bytes: u64, ranks: u32) -> u64 {
        let element = self.datatype.bytes();
        match self.collective.counts_in_size(2) {
            1 => bytes / element,
            _ => bytes / self.collective.counts_in_size(ranks) / 16 * 16 / element,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranks_times_become_one_as_asked() {
        let by_rank = vec![(2, vec![60.0]), (0, vec![20.0]), (1, vec![10.0])];
        let times = ["0", "1", "2", "3"].map(|word| {
            let across = crate::model::Named::named(word);
            let laps = Laps { by_rank: by_rank.clone(), across, ..Laps::default() };
            Measurement::of(&Call::new(Collective::AllReduce), 3, &laps).unwrap().median_us
        });
        assert_eq!(times, [20.0, 30.0, 10.0, 60.0]);
    }

    #[test]
    fn bandwidths_follow_nccl_tests() {
        let laps = Laps {
            by_rank: vec![(0, vec![10.0, 30.0, 10.0]), (1, vec![20.0; 3])],
            ..Laps::default()
        };
        let measure = |collective| {
            let call = Call::new(collective);
            let call = Call { count: call.count_for_size(64_000, 4), ..call };
            (call.count, Measurement::of(&call, 4, &laps).unwrap())
        };
        let (count, reduced) = measure(Collective::AllReduce);
        assert_eq!((count, reduced.bytes, reduced.slowest_rank), (16_000, 64_000, 1));
        assert_eq!((reduced.median_us, reduced.p99_us, reduced.algorithm_gb_s), (20.0, 30.0, 3.2));
        assert_eq!(reduced.bus_gb_s, 3.2 * 1.5);
        let (count, gathered) = measure(Collective::AllGather);
        assert_eq!((count, gathered.bytes, gathered.bus_gb_s), (4000, 64_000, 3.2 * 0.75));
        assert_eq!(measure(Collective::Broadcast).1.bus_gb_s, 3.2);
        assert_eq!(Call::new(Collective::AllToAll).count_for_size(100, 3), 8);
    }
}
