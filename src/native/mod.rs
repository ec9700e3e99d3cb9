//! The edge to native code: the library's function table and the GPU runtimes.

pub mod abi;
mod cuda;
pub mod handles;
mod hip;
pub mod host;
pub mod library;
pub mod loader;
mod mapping;
pub mod memory;
pub mod naps;
mod polling;
pub mod releases;
pub mod request;
pub mod runtime;
