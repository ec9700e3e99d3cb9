//! Waiting on a GPU without ever blocking inside its runtime.

use std::time::{Duration, Instant};

use super::runtime::Result;

/// Sleeping would add more than most collectives take, so short waits only yield.
const YIELD_FOR: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);

pub fn poll(patience: Duration, mut is_ready: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !is_ready()? {
        match start.elapsed() {
            waited if waited >= patience => return Ok(false),
            waited if waited < YIELD_FOR => std::thread::yield_now(),
            _ => std::thread::sleep(NAP),
        }
    }
    Ok(true)
}
