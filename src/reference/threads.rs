//! Work on several threads.

use super::error::{Error, Result, catch};

/// Runs jobs that may wait for each other, and gives the first error. A single job needs no thread.
pub fn side_by_side<T: Send>(
    jobs: impl IntoIterator<Item = T>,
    run: impl Fn(T) -> Result + Sync,
) -> Result {
    let mut jobs = jobs.into_iter().peekable();
    let Some(first) = jobs.next() else { return Ok(()) };
    let run = &|job| catch(|| run(job));
    if jobs.peek().is_none() {
        return run(first);
    }
    std::thread::scope(|scope| {
        let threads: Vec<_> = jobs.map(|job| scope.spawn(move || run(job))).collect();
        threads.into_iter().fold(run(first), |result, thread| {
            result.and(thread.join().unwrap_or_else(|_| Err(Error::internal("a thread died"))))
        })
    })
}
