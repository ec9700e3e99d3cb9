//! The threads that help to fill and check a chunk.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::model::lock;

/// A smaller chunk does not repay the time that helpers take to wake.
const LEAST_BYTES_TO_WAKE: usize = 512 << 10;
const LEAST_BYTES_IF_AWAKE: usize = 32 << 10;
/// Longer than a call takes between a fill and its check, even among processes that share a GPU.
const STAY_AWAKE: Duration = Duration::from_millis(10);

static MAY_STAY_AWAKE: AtomicBool = AtomicBool::new(false);
static AWAKE: AtomicUsize = AtomicUsize::new(0);
static CHUNKS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static IS_AWAKE: Cell<bool> = const { Cell::new(false) };
}

/// Gives this process so many helpers, which stay awake between chunks. It must have that many
/// cores to spare, and have filled nothing yet.
pub fn keep_helpers_awake(helpers: usize) {
    let built = rayon::ThreadPoolBuilder::new().num_threads(helpers).build_global();
    MAY_STAY_AWAKE.store(built.is_ok(), Relaxed);
}

pub fn are_worth_it(bytes: usize) -> bool {
    bytes > if MAY_STAY_AWAKE.load(Relaxed) { LEAST_BYTES_IF_AWAKE } else { LEAST_BYTES_TO_WAKE }
}

/// This thread takes its share of the jobs, and does not sleep while the others finish theirs.
pub fn share_out<T: Send>(jobs: Vec<T>, work: impl Fn(T) + Sync) {
    CHUNKS.fetch_add(1, Relaxed);
    let all = rayon::current_num_threads();
    if MAY_STAY_AWAKE.load(Relaxed) && AWAKE.load(Relaxed) < all {
        rayon::spawn_broadcast(|_| stay_awake());
    }
    let helpers = all.min(jobs.len().saturating_sub(1));
    let (jobs, at_work) = (Mutex::new(jobs.into_iter()), Arc::new(()));
    let work_on = || std::iter::from_fn(|| lock(&jobs).next()).for_each(&work);
    rayon::in_place_scope(|scope| {
        // A token is given back even by a helper that panics.
        for token in std::iter::repeat_n(at_work.clone(), helpers) {
            scope.spawn(move |_| {
                work_on();
                drop(token);
            });
        }
        work_on();
        while Arc::strong_count(&at_work) > 1 {
            std::thread::yield_now();
        }
    });
}

fn stay_awake() {
    if IS_AWAKE.replace(true) {
        return;
    }
    AWAKE.fetch_add(1, Relaxed);
    let (mut seen, mut since) = (CHUNKS.load(Relaxed), Instant::now());
    while since.elapsed() < STAY_AWAKE {
        if rayon::yield_now() == Some(rayon::Yield::Idle) {
            std::thread::yield_now();
        }
        if std::mem::replace(&mut seen, CHUNKS.load(Relaxed)) != seen {
            since = Instant::now();
        }
    }
    AWAKE.fetch_sub(1, Relaxed);
    IS_AWAKE.set(false);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn helpers_that_stay_awake_do_every_job_once_and_pass_a_panic_on() {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
        pool.spawn_broadcast(|_| stay_awake());
        for jobs in [0, 1, 2, 100] {
            let mut done = vec![0; jobs];
            pool.install(|| share_out(done.iter_mut().collect(), |times| *times += 1));
            assert_eq!(done, vec![1; jobs]);
        }
        let fails = || share_out(Vec::from_iter(0..100), |job| assert_ne!(job, 50));
        assert!(std::panic::catch_unwind(fails).is_err());
    }
}
