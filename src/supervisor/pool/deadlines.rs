//! How long ranks may go without progress.
//!
//! The clock restarts whenever any rank gets anywhere, and filling and checking show progress with
//! every chunk. So the harness's own work is never charged to a rank that waits in the library.

use std::time::{Duration, Instant};

use crate::model::{Case, Phase, Program};
use crate::program::Arena;
use crate::wire::Status;

const DEFAULT: Duration = Duration::from_secs(10);
/// RCCL can take 30 s to load.
const GPU_START_UP: Duration = Duration::from_secs(90);
/// A first all-to-all has taken minutes among 240 GPUs.
const TO_CONNECT_A_GPU: Duration = Duration::from_secs(1);
/// Far slower than any sound transport.
const SLOWEST_BYTES_PER_SECOND: f64 = 100e6;
/// A timed row can have so many calls on a stream that one call's share does not cover its wait.
const CALLS_IN_A_SHARE: f64 = 128.0;
const SLOWEST_CALL: Duration = Duration::from_millis(1);
/// Processes take turns on a GPU that they share, and a call has cost each of them 7 ms.
const SLOWEST_TURN: Duration = Duration::from_millis(25);
/// A longer gap between two looks means that the supervisor itself was suspended.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// What the user chose.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeouts {
    pub general: Option<Duration>,
    pub start_up: Option<Duration>,
    pub stream_wait: Option<Duration>,
    /// In place of `start_up`, for a call that may have to connect.
    pub connect: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Deadlines {
    general: Duration,
    start_up: Duration,
    stream_wait: Duration,
    for_size: Duration,
    for_a_call: Duration,
    /// For a call that may have to connect: a base, and more for each rank.
    connect: (Duration, Duration),
    /// The case in hand has such a call.
    connecting: Option<Connecting>,
}

#[derive(Clone, Copy, Debug)]
struct Connecting {
    limit: Duration,
    /// A non-blocking communicator connects after the call has returned.
    outside_calls: bool,
}

impl Deadlines {
    pub const NONE: Self = Self {
        general: Duration::MAX,
        start_up: Duration::MAX,
        stream_wait: Duration::MAX,
        for_size: Duration::ZERO,
        for_a_call: Duration::ZERO,
        connect: (Duration::MAX, Duration::ZERO),
        connecting: None,
    };

    pub fn new(timeouts: Timeouts, on_gpu: bool) -> Self {
        let general = timeouts.general.unwrap_or(DEFAULT);
        let start_up = if on_gpu { general.max(GPU_START_UP) } else { general };
        let start_up = timeouts.start_up.unwrap_or(start_up);
        let is_chosen = timeouts.connect.or(timeouts.start_up).is_some();
        let for_a_rank = if on_gpu && !is_chosen { TO_CONNECT_A_GPU } else { Duration::ZERO };
        Self {
            general,
            start_up,
            connect: (timeouts.connect.unwrap_or(start_up).max(general), for_a_rank),
            connecting: None,
            stream_wait: timeouts.general.or(timeouts.stream_wait).unwrap_or(DEFAULT),
            for_size: Duration::ZERO,
            for_a_call: SLOWEST_CALL,
        }
    }

    pub fn with_processes_on_a_gpu(self, processes: u32) -> Self {
        if processes > 1 { Self { for_a_call: SLOWEST_TURN * processes, ..self } } else { self }
    }

    /// Libraries connect on first use, so `may_connect` says that a call is the first of its kind.
    /// The times of cases that run abreast add up.
    pub fn for_case(self, case: &Case, may_connect: bool) -> Self {
        let ranks = case.layout.ranks;
        let bytes = case.program().map_or(0, |program| {
            Arena::at_ranks(program, ranks).bytes().max(program.bytes_counted())
        });
        let seconds = bytes as f64 * f64::from(ranks) / SLOWEST_BYTES_PER_SECOND;
        let queued = case.stopwatch().map_or(0, |watch| watch.calls_in_one_wait()) as f64;
        let launches = queued.max(case.program().map_or(0, Program::launches) as f64);
        let seconds = seconds * (queued / CALLS_IN_A_SHARE).max(1.0)
            + launches * self.for_a_call.as_secs_f64();
        let pauses = case.program().map(|it| it.longest_pauses(case.layout.each_process().ranks()));
        let for_size = Duration::try_from_secs_f64(seconds)
            .unwrap_or(Duration::MAX)
            .saturating_add(pauses.unwrap_or_default())
            .saturating_add(self.for_size);
        let limit = self.connect.0.saturating_add(self.connect.1 * ranks);
        let connecting = Connecting { limit, outside_calls: !case.layout.blocking };
        Self { for_size, connecting: may_connect.then_some(connecting).or(self.connecting), ..self }
    }

    fn of(&self, status: &Status) -> Duration {
        let connecting = self.connecting.filter(|it| status.inside_call || it.outside_calls);
        let base = match status.phase {
            Phase::Wait => self.stream_wait,
            Phase::Enqueue if let Some(connecting) = connecting => connecting.limit,
            phase if phase.is_slow() => self.start_up,
            _ => self.general,
        };
        base.saturating_add(self.for_size)
    }

    /// The most generous among the ranks that are still at work.
    fn of_all(&self, statuses: &[Status]) -> Duration {
        let busy = statuses.iter().filter(|status| status.phase != Phase::Idle);
        busy.map(|status| self.of(status)).max().unwrap_or(self.general)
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
        crate::supervisor::interrupt::note_waiting_for_workers();
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Action, Call, Collective, Layout, Mode, Work};

    const TICK: Duration = Duration::from_millis(100);

    fn status(phase: Phase, pulse: u64) -> Status {
        Status { phase, pulse, attended: true, ..Status::AT_START }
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
    fn a_long_queue_of_calls_gets_time_for_each_turn_on_a_shared_gpu() {
        let mut program = Program::of(vec![Call { count: 0, ..Call::new(Collective::AllReduce) }]);
        program.steps = vec![Action::Calls { calls: 0..1, grouped: false }.into(); 400];
        let case = Case::new(
            String::new(),
            Layout::new(Mode::Processes, 4),
            Work::Program(program.into()),
        );
        let seconds = |processes| {
            let deadlines = one_second(true).with_processes_on_a_gpu(processes);
            deadlines.for_case(&case, false).of(&status(Phase::Wait, 0)).as_secs()
        };
        assert_eq!([seconds(1), seconds(4)], [1, 41]);
    }

    #[test]
    fn time_spent_suspended_does_not_count() {
        let mut watch = Watch::new(vec![status(Phase::Wait, 0)]);
        watch.advance(vec![status(Phase::Wait, 0)], Duration::from_secs(600));
        assert!(!watch.is_overdue(&one_second(false)));
    }

    #[test]
    fn a_short_timeout_still_lets_a_gpu_start() {
        assert_eq!(one_second(true).of(&status(Phase::Load, 0)), GPU_START_UP);
        assert_eq!(one_second(true).of(&status(Phase::Wait, 0)), Duration::from_secs(1));
    }

    #[test]
    fn only_a_call_that_may_be_connecting_gets_the_time_of_a_start() {
        let (layout, work) = (Layout::new(Mode::Processes, 240).into(), Work::Function);
        let case = Case { id: String::new(), layout, requires: Arc::default(), work, round: 0 };
        let seconds = |may_connect, inside_call| {
            let status = Status { inside_call, ..status(Phase::Enqueue, 0) };
            one_second(true).for_case(&case, may_connect).of(&status).as_secs()
        };
        assert_eq!([seconds(true, true), seconds(false, true), seconds(true, false)], [330, 1, 1]);
    }
}
