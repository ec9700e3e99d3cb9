//! Takes a run's cases through their workers, and decides when to stop.

mod backstage;
mod budget;
pub mod company;
mod forecast;
mod judge;
mod lanes;
mod observed;
mod outbox;
mod pace;
mod room;
mod rounds;
pub mod runner;
pub mod session;
mod sets;
