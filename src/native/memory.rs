//! Device memory and the pinned host memory that data passes through, with checked copies.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::runtime::{
    Address, Direction, Event, EventUse, Result, Runtime, Space, Stream, Transfer,
};

/// A stretch of an allocation, which cannot be freed while this is in use.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    address: Address,
    bytes: usize,
    owner: PhantomData<&'a ()>,
}

impl Span<'_> {
    pub const NULL: Self = Self::new(0, 0);

    pub(super) const fn new(address: Address, bytes: usize) -> Self {
        Self { address, bytes, owner: PhantomData }
    }

    pub fn address(self) -> Address {
        self.address
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// The first address after it.
    pub fn end(self) -> Address {
        self.address + self.bytes
    }

    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.bytes,
            "{range:?} is outside {self:?}"
        );
        Self::new(self.address + range.start, range.len())
    }

    pub fn copy_to(self, to: Span, runtime: &dyn Runtime, stream: &Stream) -> Result<()> {
        assert_eq!(self.bytes, to.bytes);
        let (from, to, bytes) = (self.address, to.address, self.bytes);
        // SAFETY: both spans are allocated device memory of this length.
        unsafe {
            runtime.copy(Transfer { from, to, bytes, direction: Direction::OnDevice }, stream)
        }
    }
}

/// Memory from the runtime. Freeing can wait for the whole device, so it is never done by a drop,
/// which could come while another rank's kernel waits for this one.
#[must_use]
pub struct Allocation {
    space: Space,
    address: Address,
    bytes: usize,
}

impl Allocation {
    pub fn new(runtime: &dyn Runtime, space: Space, bytes: usize) -> Result<Self> {
        Ok(Self { space, address: runtime.allocate(space, bytes.max(1))?, bytes })
    }

    pub fn span(&self) -> Span<'_> {
        Span::new(self.address, self.bytes)
    }

    pub fn free(self, runtime: &dyn Runtime) -> Result<()> {
        // SAFETY: it came from `allocate`, and no span of it is left.
        unsafe { runtime.free(self.space, self.address) }
    }
}

/// A pinned buffer that the host can reach only while no copy is using it.
pub struct Staging {
    runtime: Arc<dyn Runtime>,
    memory: Allocation,
    copied: Event,
    busy: bool,
}

impl Staging {
    pub fn new(runtime: &Arc<dyn Runtime>, bytes: usize) -> Result<Self> {
        let memory = Allocation::new(&**runtime, Space::Pinned, bytes)?;
        // SAFETY: pinned memory is host memory, and nothing else knows of it yet.
        unsafe { (memory.address as *mut u8).write_bytes(0, bytes) };
        Ok(Self {
            runtime: runtime.clone(),
            memory,
            copied: runtime.create_event(EventUse::Ordering)?,
            busy: false,
        })
    }

    pub fn capacity(&self) -> usize {
        self.memory.bytes
    }

    /// Whether the last copy ended within `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        self.busy = self.busy && !self.runtime.wait_for_event(&self.copied, patience)?;
        Ok(!self.busy)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        assert!(!self.busy, "a copy is still using the staging buffer");
        let Allocation { address, bytes, .. } = self.memory;
        // SAFETY: pinned memory is host memory, this value owns and has initialised it, and no copy is in flight.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) }
    }

    pub fn upload(&mut self, to: Span, stream: &Stream) -> Result<()> {
        let (from, bytes) = (self.memory.address, to.bytes);
        self.copy(Transfer { from, to: to.address, bytes, direction: Direction::ToDevice }, stream)
    }

    pub fn download(&mut self, from: Span, stream: &Stream) -> Result<()> {
        let (to, bytes) = (self.memory.address, from.bytes);
        self.copy(Transfer { from: from.address, to, bytes, direction: Direction::ToHost }, stream)
    }

    fn copy(&mut self, transfer: Transfer, stream: &Stream) -> Result<()> {
        assert!(!self.busy && transfer.bytes <= self.capacity());
        self.busy = true;
        // SAFETY: the length fits both sides, and `busy` keeps the host away until the event.
        unsafe { self.runtime.copy(transfer, stream) }?;
        self.runtime.record(&self.copied, stream)
    }

    pub fn free(self) -> Result<()> {
        self.runtime.destroy_event(self.copied)?;
        self.memory.free(&*self.runtime)
    }
}
