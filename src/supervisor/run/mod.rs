//! Takes a run's cases through their workers, and decides when to stop.

mod head_start;
mod judge;
mod patience;
pub mod runner;
