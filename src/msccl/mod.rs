//! MSCCL algorithm files: reading, writing and verifying them. docs/msccl.md is the manual.

mod algorithm;
mod check;
mod claims;
mod files;
mod generate;
mod markup;
#[cfg(test)]
mod mutate;
mod read;
#[cfg(test)]
mod read_tests;
mod write;

pub use algorithm::*;
pub use check::{Executor, Finding, Severity, check, deadlock_on, objections};
pub use claims::{Claims, Stretch};
pub use files::{files, read_bytes, read_file};
pub use generate::{Options, Pattern, generate};
#[cfg(test)]
pub use mutate::mutate;
pub use read::{ReadError, read};
