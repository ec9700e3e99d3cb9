//! Reads the variables and the values of flags.

pub mod gtest;
mod lists;
mod variables;

pub use lists::{library_choice, names, rank_counts};
pub use variables::Variables;
