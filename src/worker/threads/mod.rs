//! The threads of a worker: which ranks each drives, and where they meet.

mod driver;
mod lockstep;

pub use driver::{Company, Driver};
pub use lockstep::Lockstep;
