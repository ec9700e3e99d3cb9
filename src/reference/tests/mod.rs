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

mod children;
mod collectives;
mod communicators;
mod msccl;
mod one_sided;
mod pauses;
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

fn identity(comm: RawComm) -> (c_int, c_int) {
    let (mut rank, mut ranks) = (-1, -1);
    ok!(comm_user_rank(comm, &mut rank));
    ok!(comm_count(comm, &mut ranks));
    (rank, ranks)
}

/// Makes a call for each rank in one group, and gives the result of its end.
fn group_of(ranks: usize, call: impl FnMut(usize)) -> Status {
    ok!(group_start());
    (0..ranks).for_each(call);
    nccl!(group_end())
}

/// All ranks of a new communicator, for one thread to drive. They are aborted at the end.
struct World<const N: usize>([RawComm; N]);

impl<const N: usize> World<N> {
    fn new(blocking: bool) -> Self {
        let (id, mut comms, config) = (unique_id(), [null_mut(); N], &mut Config::new(blocking));
        let status = group_of(N, |r| {
            ok!(comm_init_rank_config(&mut comms[r], N as c_int, id, r as c_int, config));
        });
        finish(status, blocking, &comms);
        Self(comms)
    }

    /// Checks the ranks' numbers, and that they can reduce.
    fn assert_works(&self) {
        let mut data = [[1]; N];
        let status = group_of(N, |r| {
            assert_eq!(identity(self.0[r]), (r as c_int, N as c_int));
            let buffer = at(&mut data[r]);
            ok!(all_reduce(buffer, buffer, 1, I32, SUM, self.0[r], null_mut()));
        });
        assert_eq!((status, data), (0, [[N as i32]; N]));
    }

    /// Starts an all-reduce on one rank alone, which cannot end by itself.
    fn strand(&self, rank: usize, data: &mut [i32]) -> Queue {
        let (queue, buffer) = (Queue::new(), at(data));
        let status = nccl!(all_reduce(buffer, buffer, 1, I32, SUM, self.0[rank], queue.raw()));
        assert!(status == 0 || status == IN_PROGRESS);
        settle(self.0[rank]);
        queue
    }
}

impl<const N: usize> Drop for World<N> {
    fn drop(&mut self) {
        for comm in self.0 {
            nccl!(comm_abort(comm));
        }
    }
}

/// Sees a call to its end, which a non-blocking communicator must have said is still to come.
fn finish(status: Status, blocking: bool, comms: &[RawComm]) {
    assert_eq!(status, if blocking { 0 } else { IN_PROGRESS }, "{}", last_error(null_mut()));
    comms.iter().for_each(|&comm| assert_eq!(settle(comm), 0, "{}", last_error(comm)));
}

/// Rank `rank`'s input at these indices.
fn values(rank: usize, indices: std::ops::Range<usize>) -> Vec<i32> {
    indices.map(|index| (index * 3 + rank * 1000) as i32).collect()
}

/// The sum of all ranks' `values`.
fn sums(ranks: usize, indices: std::ops::Range<usize>) -> Vec<i32> {
    indices.map(|index| (index * 3 * ranks + 500 * ranks * (ranks - 1)) as i32).collect()
}
