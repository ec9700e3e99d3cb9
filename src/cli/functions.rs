//! The test functions that this program has brought.

use std::sync::OnceLock;

use crate::worker::api::TestFunction;

static FUNCTIONS: OnceLock<Vec<(String, TestFunction)>> = OnceLock::new();

pub fn register(functions: Vec<(String, TestFunction)>) {
    FUNCTIONS.get_or_init(|| functions);
}

pub fn all() -> &'static [(String, TestFunction)] {
    FUNCTIONS.get().map_or(&[], Vec::as_slice)
}
