//! How long ranks may go without progress.
//!
//! The clock restarts whenever any rank gets anywhere, and filling and checking show progress with
//! every chunk. So the harness's own work is never charged to a rank that waits in the library.

use std::time::{Duration, Instant};

use crate::model::{Case, Phase};
use crate::wire::Status;

const DEFAULT: Duration = Duration::from_secs(10);
/// RCCL can take 30 s to load.
const GPU_START_UP: Duration = Duration::from_secs(90);
/// Far slower than any sound transport.
const SLOWEST_BYTES_PER_SECOND: f64 = 100e6;
/// A longer gap between two looks means that the supervisor itself was suspended.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// What the user chose.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub general: Option<Duration>,
    pub start_up: Option<Duration>,
    pub stream_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    general: Duration,
    start_up: Duration,
    stream_wait: Duration,
    for_size: Duration,
}

impl Deadlines {
    pub const NONE: Self = Self {
        general: Duration::MAX,
        start_up: Duration::MAX,
        stream_wait: Duration::MAX,
        for_size: Duration::ZERO,
    };

    pub fn new(timeouts: Timeouts, on_gpu: bool) -> Self {
        let general = timeouts.general.unwrap_or(DEFAULT);
        let start_up = if on_gpu { general.max(GPU_START_UP) } else { general };
        Self {
            general,
            start_up: timeouts.start_up.unwrap_or(start_up),
            stream_wait: timeouts.general.or(timeouts.stream_wait).unwrap_or(DEFAULT),
            for_size: Duration::ZERO,
        }
    }

    pub fn for_case(self, case: &Case) -> Self {
        let ranks = case.layout.ranks;
        let bytes = case.program().and_then(|program| program.payload_bytes(ranks)).unwrap_or(0);
        let seconds = bytes as f64 * f64::from(ranks) / SLOWEST_BYTES_PER_SECOND;
        Self { for_size: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX), ..self }
    }

    fn of(&self, phase: Phase) -> Duration {
        let base = match phase {
            Phase::Wait => self.stream_wait,
            phase if phase.is_slow() => self.start_up,
            _ => self.general,
        };
        base.saturating_add(self.for_size)
    }

    /// The most generous among the ranks that are still at work.
    fn of_all(&self, statuses: &[Status]) -> Duration {
        let busy = statuses.iter().filter(|status| status.phase != Phase::Idle);
        busy.map(|status| self.of(status.phase)).max().unwrap_or(self.general)
    }
}

/// Follows the ranks' boards, and adds up how long each has stood still.
pub struct Watch {
    pub statuses: Vec<Status>,
    pub stalled: Vec<Duration>,
    all_stalled: Duration,
    last_look: Instant,
}

impl Watch {
    pub fn new(statuses: Vec<Status>) -> Self {
        let stalled = vec![Duration::ZERO; statuses.len()];
        Self { statuses, stalled, all_stalled: Duration::ZERO, last_look: Instant::now() }
    }

    pub fn since_last_look(&self) -> Duration {
        self.last_look.elapsed()
    }

    pub fn restart(&mut self) {
        self.all_stalled = Duration::ZERO;
    }

    pub fn look(&mut self, statuses: Vec<Status>) {
        let gap = std::mem::replace(&mut self.last_look, Instant::now()).elapsed();
        self.advance(statuses, gap);
    }

    fn advance(&mut self, statuses: Vec<Status>, gap: Duration) {
        let gap = gap.min(LONGEST_GAP);
        self.all_stalled += gap;
        for ((old, new), stalled) in self.statuses.iter().zip(&statuses).zip(&mut self.stalled) {
            *stalled += gap;
            if old.pulse != new.pulse {
                (*stalled, self.all_stalled) = (Duration::ZERO, Duration::ZERO);
            }
        }
        self.statuses = statuses;
    }

    pub fn is_overdue(&self, deadlines: &Deadlines) -> bool {
        self.all_stalled >= deadlines.of_all(&self.statuses)
    }
}

/// Whether it came true in time.
pub fn wait_until(time: Duration, is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() >= time {
            return false;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(100);

    fn status(phase: Phase, pulse: u64) -> Status {
        let (last_call, inside_call, attended, dying) = (None, false, true, false);
        Status { phase, step: 0, pulse, last_call, inside_call, attended, dying }
    }

    fn one_second(on_gpu: bool) -> Deadlines {
        let general = Some(Duration::from_secs(1));
        Deadlines::new(Timeouts { general, ..Timeouts::default() }, on_gpu)
    }

    #[test]
    fn a_rank_that_waits_for_a_slow_fill_is_not_overdue() {
        let ranks = |pulse| vec![status(Phase::Wait, 0), status(Phase::Fill, pulse)];
        let mut watch = Watch::new(ranks(0));
        for pulse in 1..100 {
            watch.advance(ranks(pulse), TICK);
            assert!(!watch.is_overdue(&one_second(false)));
        }
        (0..10).for_each(|_| watch.advance(ranks(99), TICK));
        assert!(watch.is_overdue(&one_second(false)));
    }

    #[test]
    fn time_spent_suspended_does_not_count() {
        let mut watch = Watch::new(vec![status(Phase::Wait, 0)]);
        watch.advance(vec![status(Phase::Wait, 0)], Duration::from_secs(600));
        assert!(!watch.is_overdue(&one_second(false)));
    }

    #[test]
    fn a_short_timeout_still_lets_a_gpu_start() {
        assert_eq!(one_second(true).of(Phase::Load), GPU_START_UP);
        assert_eq!(one_second(true).of(Phase::Wait), Duration::from_secs(1));
    }
}
