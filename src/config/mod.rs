//! Reads the variables and the values of flags.

pub mod gtest;
mod launcher;
mod lists;
mod nccl_tests;
mod recorded;
mod variables;

pub use launcher::{launch, launchers_variable};
pub use lists::{device_numbers, items, library_choice, names, rank_counts, shard};
pub use nccl_tests::{PerfVariables, SPLIT_VARIABLE};
pub use recorded::recorded_variables;
pub use variables::{JUNIT_VARIABLE, Variables};
