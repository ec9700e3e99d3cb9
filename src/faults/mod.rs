//! Faults that can be laid over any library.

use std::sync::Arc;

use crate::native::abi::Table;
use crate::native::runtime::Runtime;

pub enum Fault {}

pub fn find(name: &str) -> Result<&'static Fault, String> {
    Err(format!("unknown fault `{name}`"))
}

pub fn name(text: &str) -> Result<String, String> {
    find(text).map(|_| text.to_owned())
}

pub fn wrap(_: Table, _: Arc<dyn Runtime>, fault: &'static Fault) -> Table {
    match *fault {}
}
