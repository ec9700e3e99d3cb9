//! Takes a run's cases through their workers, and decides when to stop.

mod budget;
mod head_start;
mod judge;
mod observed;
mod rounds;
pub mod runner;
pub mod session;
