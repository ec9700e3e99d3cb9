//! A meeting point for the threads of one worker, which cancellation can break up.

use std::sync::{Condvar, Mutex, PoisonError};

use super::presence;
use super::rank::{Halt, PATIENCE};
use crate::model::lock;

pub struct Lockstep<T> {
    threads: usize,
    state: Mutex<State<T>>,
    released: Condvar,
}

struct State<T> {
    arrived: usize,
    round: u64,
    answer: Option<T>,
}

impl<T: Clone> Lockstep<T> {
    pub fn new(threads: usize) -> Self {
        let state = Mutex::new(State { arrived: 0, round: 0, answer: None });
        Self { threads, state, released: Condvar::new() }
    }

    /// Waits for the other threads. The last to arrive runs `decide`, and all get its answer.
    pub fn meet(&self, decide: impl FnOnce() -> T) -> Result<T, Halt> {
        let mut state = lock(&self.state);
        state.arrived += 1;
        if state.arrived == self.threads {
            let round = state.round + 1;
            drop(state);
            let answer = decide();
            *lock(&self.state) = State { arrived: 0, round, answer: Some(answer.clone()) };
            self.released.notify_all();
            return Ok(answer);
        }
        let round = state.round;
        while state.round == round {
            if presence::is_cancelled() {
                return Err(Halt::Cancelled);
            }
            let woken = self.released.wait_timeout(state, PATIENCE);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(state.answer.clone().expect("a finished round has an answer"))
    }
}
