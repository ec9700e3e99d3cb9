//! What each command does.

pub mod bench;
mod bench_msccl;
pub mod completions;
pub mod explore;
pub mod export;
pub mod health;
pub mod import;
pub mod links;
pub mod list;
pub mod msccl;
pub mod perf;
pub mod results;
pub mod run;
pub mod selftest;
