//! Wakes the library's idle threads while a communicator ends.
//!
//! The proxy threads of NCCL and RCCL sleep in `poll` for half a second at a time, and look at their
//! stop flag only in between. So a destroy or an abort, which joins them, is nearly all sleep. Here
//! such a nap times out early, as it would if the thread had lain down earlier. The library runs
//! the same code, in an order that it can meet anywhere.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::mapping::Mapping;

const NAP_MS: c_int = 500;
const BETWEEN_LOOKS_MS: c_int = 20;

/// How many threads are waiting for a communicator to end.
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Lets [`cut_short`] act on this library. Its other waits, and those of other libraries, stay as
/// they are.
pub fn watch(library: &Mapping) {
    // SAFETY: `nap` has the signature of `poll`, and does what it does.
    unsafe { library.redirect(libc::poll as *const () as usize, nap as *const () as usize) }
}

/// Naps are cut short until this is dropped.
#[must_use]
pub struct Ending(());

pub fn cut_short() -> Ending {
    WAITING.fetch_add(1, Relaxed);
    Ending(())
}

impl Drop for Ending {
    fn drop(&mut self) {
        WAITING.fetch_sub(1, Relaxed);
    }
}

/// # Safety
/// As for `poll`.
unsafe extern "C" fn nap(files: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let poll = |timeout| unsafe { libc::poll(files, count, timeout) };
    if timeout != NAP_MS {
        return poll(timeout);
    }
    let mut looks = (0..NAP_MS / BETWEEN_LOOKS_MS).map(|_| poll(BETWEEN_LOOKS_MS));
    looks.find(|&ready| ready != 0 || WAITING.load(Relaxed) > 0).unwrap_or(0)
}
