//! Wakes the library's idle threads while a communicator ends.
//!
//! The proxy threads of NCCL and RCCL sleep in `poll` for half a second at a time, and look at their
//! stop flag only in between. So a destroy or an abort, which joins them, is nearly all sleep. Here
//! such a nap times out early, as it would if the thread had lain down earlier. The library runs
//! the same code, in an order that it can meet anywhere.

use std::ffi::c_int;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rustix::event::{EventfdFlags, eventfd};

use super::mapping::Mapping;

const NAP_MS: c_int = 500;
/// A proxy has about one for each rank.
const MOST_FILES: usize = 1024;
/// The threads of other communicators go on napping meanwhile, and must not spin.
const SHORT_NAP_MS: c_int = 1;
/// A proxy frees its buffers as it stops, and a kernel takes some milliseconds to see an abort. With
/// shorter naps, a race that users hardly ever meet would decide cases at random.
const NAP_BESIDE_KERNELS_MS: c_int = 50;

/// Counts the threads that wait for a communicator to end, so it can be read while there are any.
static BELL: OnceLock<OwnedFd> = OnceLock::new();
/// How many of those communicators have kernels that still run.
static WITH_KERNELS: AtomicUsize = AtomicUsize::new(0);

/// Lets [`cut_short`] act on this library. Its other waits, and those of other libraries, stay as
/// they are.
pub fn watch(library: &Mapping) -> io::Result<()> {
    let bell =
        eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE)?;
    BELL.get_or_init(|| bell);
    // SAFETY: `nap` has the signature of `poll`, and does what it does.
    unsafe { library.redirect(libc::poll as *const () as usize, nap as *const () as usize) };
    Ok(())
}

/// Naps are cut short until this is dropped.
#[must_use]
pub struct Ending {
    has_kernels: bool,
}

pub fn cut_short(has_kernels: bool) -> Ending {
    WITH_KERNELS.fetch_add(has_kernels.into(), SeqCst);
    BELL.get().inspect(|bell| _ = rustix::io::write(bell, &1u64.to_ne_bytes()));
    Ending { has_kernels }
}

impl Drop for Ending {
    fn drop(&mut self) {
        BELL.get().inspect(|bell| _ = rustix::io::read(bell, &mut [0; size_of::<u64>()]));
        WITH_KERNELS.fetch_sub(self.has_kernels.into(), SeqCst);
    }
}

/// # Safety
/// As for `poll`.
unsafe extern "C" fn nap(files: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int {
    // SAFETY: the caller's promise.
    let poll = |timeout| unsafe { libc::poll(files, count, timeout) };
    let is_nap = timeout == NAP_MS && (count as usize) < MOST_FILES;
    let Some(bell) = BELL.get().filter(|_| is_nap) else { return poll(timeout) };
    // Not on the heap, which leak checks measure and a cancelled thread could not give back.
    let mut all =
        [libc::pollfd { fd: bell.as_raw_fd(), events: libc::POLLIN, revents: 0 }; MOST_FILES];
    // SAFETY: `files` has so many entries, for which there is room behind the bell.
    let woken = unsafe {
        all.as_mut_ptr().add(1).copy_from(files, count as usize);
        libc::poll(all.as_mut_ptr(), count + 1, NAP_MS)
    };
    if woken < 0 {
        return -1;
    }
    poll(match (all[0].revents, WITH_KERNELS.load(SeqCst)) {
        (0, _) => 0,
        (_, 0) => SHORT_NAP_MS,
        _ => NAP_BESIDE_KERNELS_MS,
    })
}
