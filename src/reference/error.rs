//! Errors, and the message that `ncclGetLastError` gives.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use super::log;
use crate::model::lock;
use crate::native::abi::{self, Status};

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    pub message: String,
}

static LAST_MESSAGE: Mutex<String> = Mutex::new(String::new());

impl Error {
    pub fn new(status: Status, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn argument(message: impl Into<String>) -> Self {
        Self::new(abi::INVALID_ARGUMENT, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(abi::INVALID_USAGE, message)
    }

    pub fn remote(message: impl Into<String>) -> Self {
        Self::new(abi::REMOTE_ERROR, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(abi::INTERNAL_ERROR, message)
    }

    pub fn system(action: &str, cause: impl Into<std::io::Error>) -> Self {
        Self::new(abi::SYSTEM_ERROR, format!("cannot {action}: {}", cause.into()))
    }

    pub fn aborted() -> Self {
        Self::usage("the communicator was aborted")
    }

    pub fn peer_gone(peer: usize) -> Self {
        Self::remote(format!("rank {peer} aborted or failed while this rank waited for it"))
    }

    /// Logs the error and makes it the last one.
    pub fn report(&self, place: &str) {
        let message = format!("{place}: {}", self.message);
        log::warn(&message);
        *lock(&LAST_MESSAGE) = message;
    }
}

/// Turns a panic into an error, as none may cross the C ABI.
pub fn catch<T>(action: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::internal(format!("a bug in the reference: {text}")))
    })
}

/// The message of `own`, or else the process's last. It lasts until this thread asks again.
pub fn last_message(own: Option<&Error>) -> *const c_char {
    const CAPACITY: usize = 1024;
    thread_local!(static TEXT: Cell<[u8; CAPACITY]> = const { Cell::new([0; CAPACITY]) });
    let last = lock(&LAST_MESSAGE);
    let message = own.map_or(&*last, |error| &error.message).as_bytes();
    let length = message.len().min(CAPACITY - 1);
    let mut text = [0; CAPACITY];
    text[..length].copy_from_slice(&message[..length]);
    TEXT.set(text);
    TEXT.with(|text| text.as_ptr().cast_const().cast())
}

pub fn describe(status: Status) -> &'static CStr {
    match status {
        abi::SUCCESS => c"no error",
        abi::UNHANDLED_DEVICE_ERROR => c"unhandled runtime error",
        abi::SYSTEM_ERROR => c"unhandled system error",
        abi::INTERNAL_ERROR => c"internal error",
        abi::INVALID_ARGUMENT => c"invalid argument",
        abi::INVALID_USAGE => c"invalid usage",
        abi::REMOTE_ERROR => c"remote error",
        abi::IN_PROGRESS => c"operation in progress",
        _ => c"unknown result code",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_internal_error() {
        let error = catch::<()>(|| panic!("lost {}", "chunk".to_owned())).unwrap_err();
        assert_eq!((error.status, &*error.message), (3, "a bug in the reference: lost chunk"));
    }
}
