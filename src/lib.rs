//! A test harness for GPU collective libraries: RCCL, MSCCL and NCCL.
//!
//! Most tests are suite files, run by the `cclcheck` command ([`main`]) or by `cargo test`
//! ([`test_main`]). A test that a file cannot express is a function on a [`Communicator`], which a
//! [`Harness`] runs on every rank under the same supervisor.
//!
//! That API has blocking collectives on one stream, and no groups, graphs or fp8. Suite files do.

mod cli;
mod config;
mod export;
mod faults;
mod health;
mod import;
mod model;
mod msccl;
mod native;
mod oracle;
mod plan;
mod program;
mod reference;
mod report;
mod stack_size;
mod suite;
mod supervisor;
mod wire;
mod worker;

pub use cli::{Harness, main, test_main};
pub use model::ErrCode;
pub use worker::api::{Communicator, DeviceArray, Element, Error, Op};
