//! The results that a library call can have.

/// `ncclResult_t`. An integer, because the set of results grows with each release.
pub type Status = std::ffi::c_int;

pub const SUCCESS: Status = 0;
pub const UNHANDLED_DEVICE_ERROR: Status = 1;
pub const SYSTEM_ERROR: Status = 2;
pub const INTERNAL_ERROR: Status = 3;
pub const INVALID_ARGUMENT: Status = 4;
pub const INVALID_USAGE: Status = 5;
pub const REMOTE_ERROR: Status = 6;
pub const IN_PROGRESS: Status = 7;
