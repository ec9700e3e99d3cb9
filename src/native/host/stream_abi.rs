//! The C layout of a host stream, as `docs/reference.md` describes it.
//!
//! A library may be a private copy of this code, or be written in C, so it cannot link to the
//! runtime. The stream handle brings its own functions instead.

use std::ffi::{c_int, c_void};

/// "cclstrm1" in ASCII. A new layout gets a new word.
pub const MAGIC: u64 = 0x6363_6c73_7472_6d31;

/// Work for a stream. Captured work runs once for each launch of its graph.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Work {
    pub data: *mut c_void,
    /// Called on the stream's thread, with the ticket that `launch` gave, or 0.
    pub run: unsafe extern "C" fn(data: *mut c_void, ticket: u64),
    /// Called once, when the work can run no more.
    pub release: Option<unsafe extern "C" fn(data: *mut c_void)>,
    /// Called on the launching thread each time a run is queued. It must not use a stream.
    pub launch: Option<unsafe extern "C" fn(data: *mut c_void) -> u64>,
}

/// What a stream handle points to. A `c_int` result is 0 or one of CUDA's error codes.
#[repr(C)]
pub struct StreamAbi {
    pub magic: u64,
    /// Copies `work` and owns its data from then on, even if it fails.
    pub enqueue: unsafe extern "C" fn(stream: *const StreamAbi, work: *const Work) -> c_int,
    /// Makes the stream's later work wait for all that `leader` holds now.
    pub follow: unsafe extern "C" fn(stream: *const StreamAbi, leader: *const StreamAbi) -> c_int,
    /// The number of the capture that the stream is in, or 0.
    pub capture_id: unsafe extern "C" fn(stream: *const StreamAbi) -> u64,
}
