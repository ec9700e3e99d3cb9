//! The edge to native code: the library's function table and the GPU runtimes.

pub mod abi;
pub mod host;
pub mod runtime;
