//! What a library hands out. Only the library can make one, and giving it back uses it up.

use std::ffi::{CString, c_void};
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::abi::RawComm;
use super::memory::Span;
use super::runtime::Address;

/// Where the library stores a handle. It may do so late and from another thread, even after an
/// error or an abort, so a slot is freed only once the call that fills it is known to be over.
#[derive(Default)]
pub(super) struct Slot(ManuallyDrop<Box<AtomicUsize>>);

impl Slot {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }

    pub fn pointer(&self) -> *mut *mut c_void {
        self.0.as_ptr().cast()
    }

    pub fn release(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub ranks: u32,
}

/// A communicator. It is null until the library has made it.
#[derive(Default)]
pub struct Comm {
    pub(super) slot: Option<Slot>,
    pub(super) known: usize,
    /// As the library first gave it.
    pub(super) place: OnceLock<Place>,
    /// Those of its config.
    pub(super) texts: Vec<CString>,
}

impl Comm {
    pub fn null() -> Self {
        Self::default()
    }

    pub(super) fn arriving() -> (Self, *mut RawComm) {
        let slot = Slot::default();
        let pointer = slot.pointer();
        (Self { slot: Some(slot), ..Self::default() }, pointer)
    }

    /// # Safety
    /// `raw` is null, or a communicator of this process's library for as long as the result is used.
    pub unsafe fn from_raw(raw: usize) -> Self {
        Self { known: raw, ..Self::default() }
    }

    pub fn raw(&self) -> RawComm {
        self.slot.as_ref().map_or(self.known, Slot::get) as _
    }

    pub fn is_null(&self) -> bool {
        self.raw().is_null()
    }

    /// For what a split with no colour gave, once the parent has said that the split is over.
    pub fn discard(self) {
        self.slot.into_iter().for_each(Slot::release);
    }
}

/// Of a buffer or a window. The default is a null handle.
#[derive(Default)]
pub struct Registration {
    pub(super) slot: Slot,
    pub(super) comm: usize,
    pub(super) is_window: bool,
}

impl Registration {
    /// 0 if the library chose not to register.
    pub fn handle(&self) -> usize {
        self.slot.get()
    }
}

/// From `ncclMemAlloc`.
#[must_use]
pub struct LibraryMemory {
    pub(super) address: Address,
    pub(super) bytes: usize,
}

impl LibraryMemory {
    pub fn span(&self) -> Span<'_> {
        Span::new(self.address, self.bytes)
    }
}
