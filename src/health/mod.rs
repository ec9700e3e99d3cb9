//! Finds the sick GPU, link or host of a machine. See `docs/health.md`.
//!
//! The `exam` sends `probe`s to a [`Machine`], in the `rounds` of disjoint pairs. `timing` finds
//! the paths that are slow for their `classes`, `harm` keeps what failed, and `cover` names the
//! fewest parts that explain either. Nothing here does any I/O.

mod baseline;
mod classes;
mod cover;
mod exam;
mod harm;
mod probe;
mod roster;
mod rounds;
#[cfg(test)]
mod tests;
mod timing;
mod verdict;

pub use baseline::Baseline;
pub use exam::{Exam, Machine, Reading};
pub use probe::{Probe, TESTS};
pub use roster::{Hardware, Roster};

/// From one rank to another, or to itself.
type Path = (u32, u32);
