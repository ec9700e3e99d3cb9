//! A meeting point for the threads of one worker, which cancellation can break up.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::model::lock;
use crate::worker::halt::{Halt, PATIENCE};
use crate::worker::presence;

/// Waking a thread takes longer than a small collective, so a short wait is spent awake.
const STAY_AWAKE: Duration = Duration::from_micros(300);

pub struct Lockstep<T> {
    threads: usize,
    /// Staying awake must not take a core from the library's own threads.
    has_spare_cores: bool,
    /// Changes only while `state` is locked.
    round: AtomicU64,
    state: Mutex<State<T>>,
    released: Condvar,
}

struct State<T> {
    arrived: usize,
    answer: Option<T>,
}

impl<T: Clone> Lockstep<T> {
    pub fn new(threads: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            threads,
            has_spare_cores: 2 * threads <= cores,
            round: AtomicU64::new(0),
            state: Mutex::new(State { arrived: 0, answer: None }),
            released: Condvar::new(),
        }
    }

    /// Waits for the other threads. The last to arrive runs `decide`, and all get its answer.
    pub fn meet(&self, decide: impl FnOnce() -> T) -> Result<T, Halt> {
        let mut state = lock(&self.state);
        state.arrived += 1;
        let (is_last, round) = (state.arrived == self.threads, self.round.load(Ordering::Relaxed));
        drop(state);
        if is_last {
            let answer = decide();
            let mut state = lock(&self.state);
            *state = State { arrived: 0, answer: Some(answer.clone()) };
            self.round.store(round + 1, Ordering::Relaxed);
            drop(state);
            self.released.notify_all();
            return Ok(answer);
        }
        let (start, is_open) = (Instant::now(), || self.round.load(Ordering::Relaxed) == round);
        while self.has_spare_cores && is_open() && start.elapsed() < STAY_AWAKE {
            std::thread::yield_now();
        }
        let mut state = lock(&self.state);
        while is_open() {
            if presence::is_cancelled() {
                return Err(Halt::Cancelled);
            }
            let woken = self.released.wait_timeout(state, PATIENCE);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(state.answer.clone().expect("a finished round has an answer"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_thread_gets_the_one_answer_of_each_round() {
        for has_spare_cores in [false, true] {
            let lockstep = Lockstep { has_spare_cores, ..Lockstep::new(3) };
            let decisions = AtomicU64::new(0);
            let meet = |_| lockstep.meet(|| decisions.fetch_add(1, Ordering::Relaxed)).ok();
            let attend = || (0..500).map(meet).collect::<Option<Vec<_>>>();
            let answers = std::thread::scope(|scope| {
                [(); 3].map(|()| scope.spawn(attend)).map(|thread| thread.join().unwrap())
            });
            assert_eq!(answers, [(); 3].map(|()| Some((0..500).collect())));
        }
    }
}
