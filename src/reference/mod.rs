//! A collective library for CPUs with NCCL's C ABI. See `docs/reference.md`.
//!
//! `api` checks a call, `algorithms` compiles it into `step`s, `group` collects calls and `launch`
//! puts them on streams, where `engine` moves the data through the `fifo`s of a shared `segment`.

mod algorithms;
mod api;
mod arithmetic;
mod comm;
mod engine;
mod error;
mod exports;
mod fifo;
mod group;
mod launch;
mod log;
mod minifloat;
mod msccl;
mod rendezvous;
mod segment;
mod spool;
mod step;
#[cfg(test)]
mod tests;
mod threads;

pub use algorithms::ALGORITHMS;
pub use exports::table;
