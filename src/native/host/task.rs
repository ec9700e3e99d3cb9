//! The things a stream does.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::stream_abi::Work;
use crate::model::lock;
use crate::native::runtime::Transfer;

/// A point in a stream's queue, and the time at which the stream passed it.
#[derive(Default)]
pub struct Mark {
    reached: Mutex<Option<Instant>>,
    changed: Condvar,
}

impl Mark {
    pub fn reached_within(&self, patience: Duration) -> Option<Instant> {
        let waited =
            self.changed.wait_timeout_while(lock(&self.reached), patience, |at| at.is_none());
        *waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// A library's work, released when the last queue or graph lets go of it.
pub struct Callback(pub Work);

// SAFETY: the stream ABI lets any thread run and release work.
unsafe impl Send for Callback {}
// SAFETY: as above.
unsafe impl Sync for Callback {}

impl Drop for Callback {
    fn drop(&mut self) {
        if let Some(release) = self.0.release {
            // SAFETY: this is the one release, and no run is left.
            unsafe { release(self.0.data) }
        }
    }
}

#[derive(Clone)]
pub enum Task {
    Copy(Transfer),
    Delay(Duration),
    Call(Arc<Callback>),
    Reach(Arc<Mark>),
    Await(Arc<Mark>),
}

impl Task {
    /// Whether the caller may as well do it, when the stream has nothing before it.
    pub fn never_waits(&self) -> bool {
        matches!(self, Self::Copy(_) | Self::Reach(_))
    }

    /// Announces one run, and gives its ticket.
    pub fn launch(&self) -> u64 {
        let Self::Call(callback) = self else { return 0 };
        // SAFETY: the data lives until the callback is dropped.
        callback.0.launch.map_or(0, |launch| unsafe { launch(callback.0.data) })
    }

    pub fn run(self, ticket: u64) {
        match self {
            Self::Copy(Transfer { bytes: 0, .. }) => {}
            // SAFETY: the caller of `Runtime::copy` keeps both ranges for us.
            Self::Copy(Transfer { from, to, bytes, .. }) => unsafe {
                std::ptr::copy(from as *const u8, to as *mut u8, bytes);
            },
            Self::Delay(duration) => std::thread::sleep(duration),
            // SAFETY: the data lives until the callback is dropped.
            Self::Call(callback) => unsafe { (callback.0.run)(callback.0.data, ticket) },
            Self::Reach(mark) => {
                *lock(&mark.reached) = Some(Instant::now());
                mark.changed.notify_all();
            }
            Self::Await(mark) => while mark.reached_within(Duration::MAX).is_none() {},
        }
    }
}
