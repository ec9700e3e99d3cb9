//! A test harness for GPU collective libraries: RCCL, MSCCL and NCCL.

mod cli;
mod config;
mod faults;
mod model;
mod native;
mod oracle;
mod plan;
mod reference;
mod report;
mod suite;
mod supervisor;
mod wire;
mod worker;

pub use cli::{main, test_main};
pub use model::ErrCode;
