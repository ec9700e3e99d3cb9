//! Memory that ends as a GPU's allocation may: before an address that cannot be touched.

use std::io;
use std::ops::Range;

use memmap2::{MmapMut, MmapRaw};
use rustix::mm::{MprotectFlags, mprotect};

pub struct Fenced(MmapRaw);

impl Fenced {
    /// The fence comes after whole pages.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let fence = bytes.div_ceil(page).saturating_mul(page);
        let map = MmapRaw::from(MmapMut::map_anon(fence.saturating_add(page))?);
        // SAFETY: this is the last page of a mapping that nothing else knows of.
        unsafe { mprotect(map.as_mut_ptr().add(fence).cast(), page, MprotectFlags::empty()) }?;
        Ok(Self(map))
    }

    /// Without the fence.
    pub fn addresses(&self) -> Range<usize> {
        self.address()..self.address() + self.0.len() - rustix::param::page_size()
    }

    pub fn address(&self) -> usize {
        self.0.as_mut_ptr() as usize
    }
}
