//! A test harness for GPU collective libraries: RCCL, MSCCL and NCCL.

mod model;
mod native;
mod oracle;
mod plan;
mod reference;
mod suite;

pub use model::ErrCode;
