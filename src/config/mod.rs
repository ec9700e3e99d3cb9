//! Reads the variables and the values of flags.

pub mod gtest;
mod launcher;
mod lists;
mod variables;

pub use launcher::launch;
pub use lists::{items, library_choice, names, rank_counts, shard};
pub use variables::Variables;
