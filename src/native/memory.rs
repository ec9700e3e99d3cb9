//! Device memory and the pinned host memory that data passes through, with checked copies.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::runtime::{Address, Direction, Event, Result, Runtime, Space, Stream, Transfer};

/// A stretch of device memory that someone else keeps allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: Address,
    pub bytes: usize,
}

impl Span {
    pub fn slice(self, range: Range<usize>) -> Self {
        assert!(
            range.start <= range.end && range.end <= self.bytes,
            "{range:?} is outside {self:?}"
        );
        Self { address: self.address + range.start, bytes: range.len() }
    }

    pub fn copy_to(self, to: Self, runtime: &dyn Runtime, stream: Stream) -> Result<()> {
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
    span: Span,
}

impl Allocation {
    pub fn new(runtime: &dyn Runtime, space: Space, bytes: usize) -> Result<Self> {
        Ok(Self { space, span: Span { address: runtime.allocate(space, bytes.max(1))?, bytes } })
    }

    pub fn span(&self) -> Span {
        self.span
    }

    /// The streams that used it must be idle.
    pub fn free(self, runtime: &dyn Runtime) -> Result<()> {
        // SAFETY: it came from `allocate`, and `self` is consumed.
        unsafe { runtime.free(self.space, self.span.address) }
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
        Ok(Self { runtime: runtime.clone(), memory, copied: runtime.create_event()?, busy: false })
    }

    pub fn capacity(&self) -> usize {
        self.memory.span.bytes
    }

    /// Whether the last copy ended within `patience`.
    pub fn wait(&mut self, patience: Duration) -> Result<bool> {
        self.busy = self.busy && !self.runtime.wait_for_event(self.copied, patience)?;
        Ok(!self.busy)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        assert!(!self.busy, "a copy is still using the staging buffer");
        let Span { address, bytes } = self.memory.span;
        // SAFETY: pinned memory is host memory, this value owns it, and no copy is in flight.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) }
    }

    pub fn upload(&mut self, to: Span, stream: Stream) -> Result<()> {
        let (from, bytes) = (self.memory.span.address, to.bytes);
        self.copy(Transfer { from, to: to.address, bytes, direction: Direction::ToDevice }, stream)
    }

    pub fn download(&mut self, from: Span, stream: Stream) -> Result<()> {
        let (to, bytes) = (self.memory.span.address, from.bytes);
        self.copy(Transfer { from: from.address, to, bytes, direction: Direction::ToHost }, stream)
    }

    fn copy(&mut self, transfer: Transfer, stream: Stream) -> Result<()> {
        assert!(!self.busy && transfer.bytes <= self.capacity());
        self.busy = true;
        // SAFETY: the length fits both sides, and `busy` keeps the host away until the event.
        unsafe { self.runtime.copy(transfer, stream) }?;
        self.runtime.record(self.copied, stream)
    }

    pub fn free(self) -> Result<()> {
        self.runtime.destroy_event(self.copied)?;
        self.memory.free(&*self.runtime)
    }
}
