//! The exit code of a command that could not run. Reports hold it too.

use std::sync::atomic::{AtomicU8, Ordering};

const COULD_NOT_RUN: u8 = 3;
/// `git bisect run` takes 3 for a bad commit, and this for one that cannot be tested.
const FOR_GIT_BISECT: u8 = 125;

static CODE: AtomicU8 = AtomicU8::new(COULD_NOT_RUN);

pub fn serve_git_bisect() {
    CODE.store(FOR_GIT_BISECT, Ordering::Relaxed);
}

pub fn could_not_run_code() -> u8 {
    CODE.load(Ordering::Relaxed)
}
