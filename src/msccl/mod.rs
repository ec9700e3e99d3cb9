//! MSCCL algorithm files: reading, writing and verifying them. docs/msccl.md is the manual.

mod algorithm;
mod files;
mod generate;
mod markup;
mod read;
mod write;

pub use algorithm::*;
pub use files::{files, read_file};
pub use generate::{Options, Pattern, generate};
pub use read::{ReadError, read};
