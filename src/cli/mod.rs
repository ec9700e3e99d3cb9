//! Wiring: the command line and the `cargo test` target.

mod args;
mod cluster;
mod commands;
mod entry;
mod execute;
mod exit;
mod files;
mod functions;
mod harness;
mod job;
mod libtest;
mod outputs;
mod rerun;
mod start_up;
mod sweep;

pub use entry::main;
pub use harness::Harness;
pub use libtest::test_main;
