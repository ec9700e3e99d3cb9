//! Explains a run's failures: which belong together, whether they come back, and how small they get.

pub mod census;
pub mod groups;
pub mod reruns;
mod shrink;
pub mod trial;
