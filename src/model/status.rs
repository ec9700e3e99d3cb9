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

/// What suite files call the errors.
pub const ERROR_NAMES: [(&str, Status); 6] = [
    ("unhandled_cuda_error", UNHANDLED_DEVICE_ERROR),
    ("system_error", SYSTEM_ERROR),
    ("internal_error", INTERNAL_ERROR),
    ("invalid_argument", INVALID_ARGUMENT),
    ("invalid_usage", INVALID_USAGE),
    ("remote_error", REMOTE_ERROR),
];

pub fn error_name(code: Status) -> &'static str {
    ERROR_NAMES.iter().find(|(_, own)| *own == code).map_or("unknown", |(name, _)| name)
}
