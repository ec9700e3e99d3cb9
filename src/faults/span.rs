//! Device memory that the library's caller keeps allocated.

use std::ops::Range;

use crate::native::runtime::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: Address,
    pub bytes: usize,
}

impl Span {
    pub fn slice(self, range: Range<usize>) -> Self {
        Self { address: self.address + range.start, bytes: range.len() }
    }
}
