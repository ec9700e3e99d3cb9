//! The reference through its function table, with a thread for each rank.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use crate::native::abi::{Config, IN_PROGRESS, RawComm, RawStream, Status, Table, UniqueId};
use crate::native::host::HostRuntime;
use crate::native::runtime::{Runtime, Stream};

static TABLE: LazyLock<Table> = LazyLock::new(super::table);
static HOST: LazyLock<HostRuntime> = LazyLock::new(HostRuntime::new);

const U8: c_int = 1;
const I32: c_int = 2;
const SUM: c_int = 0;
/// In `i32`s, more than a FIFO holds.
const LARGE: usize = 300_007;

/// Calls an entry of the table, whether required or optional, and gives its result.
macro_rules! nccl {
    ($name:ident($($argument:expr),*)) => {{
        let entry = Option::from(TABLE.$name).map(|entry: Entry!($($argument),*)| entry).unwrap();
        // SAFETY: the tests keep their buffers until the streams have drained.
        unsafe { entry($($argument),*) }
    }};
}

macro_rules! Entry {
    (@any $argument:expr) => { _ };
    ($($argument:expr),*) => { unsafe extern "C" fn($(Entry!(@any $argument)),*) -> _ };
}

macro_rules! ok {
    ($($call:tt)+) => { assert_eq!(nccl!($($call)+), 0, "{}", last_error(null_mut())) };
}

mod collectives;
mod communicators;
mod msccl;
mod streams;

fn last_error(comm: RawComm) -> String {
    let text = nccl!(get_last_error(comm));
    // SAFETY: it is a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

fn at<T>(buffer: &mut [T]) -> *mut c_void {
    buffer.as_mut_ptr().cast()
}

fn unique_id() -> UniqueId {
    let mut id = UniqueId([0; 128]);
    ok!(get_unique_id(&mut id));
    id
}

fn async_error(comm: RawComm) -> Status {
    let mut status = -1;
    ok!(comm_get_async_error(comm, &mut status));
    status
}

fn settle(comm: RawComm) -> Status {
    while async_error(comm) == IN_PROGRESS {
        std::thread::sleep(Duration::from_micros(100));
    }
    async_error(comm)
}

struct Queue(Stream);

impl Queue {
    fn new() -> Self {
        Self(HOST.create_stream().unwrap())
    }

    fn raw(&self) -> RawStream {
        self.0.raw()
    }

    fn drain(&self) {
        assert!(
            HOST.wait_for_stream(&self.0, Duration::from_secs(60)).unwrap(),
            "the stream hangs"
        );
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is live, and its own handle is not used again.
        HOST.destroy_stream(unsafe { Stream::from_raw(self.raw() as usize) }).unwrap();
    }
}

/// Runs `body(rank, comm)` on every rank of a new communicator, and then destroys it if it lives.
fn on_ranks(ranks: usize, body: impl Fn(usize, RawComm) + Sync) {
    struct AbortOnDrop(RawComm);
    impl Drop for AbortOnDrop {
        fn drop(&mut self) {
            // So that one rank's failed assertion does not hang the others.
            if std::thread::panicking() {
                nccl!(comm_abort(self.0));
            }
        }
    }
    let (id, body) = (unique_id(), &body);
    std::thread::scope(|scope| {
        for rank in 0..ranks {
            scope.spawn(move || {
                let mut comm = null_mut();
                ok!(comm_init_rank(&mut comm, ranks as c_int, id, rank as c_int));
                let _guard = AbortOnDrop(comm);
                body(rank, comm);
                ok!(comm_destroy(comm));
            });
        }
    });
}

/// Rank `rank`'s input at these indices.
fn values(rank: usize, indices: std::ops::Range<usize>) -> Vec<i32> {
    indices.map(|index| (index * 3 + rank * 1000) as i32).collect()
}

/// The sum of all ranks' `values`.
fn sums(ranks: usize, indices: std::ops::Range<usize>) -> Vec<i32> {
    indices.map(|index| (index * 3 * ranks + 500 * ranks * (ranks - 1)) as i32).collect()
}
