//! The memory and the stream that faults work with. They are made once, before the first
//! communicator, because allocating can wait for a kernel that waits for this very rank.

use std::sync::Mutex;
use std::time::Duration;

use crate::faults::span::Span;
use crate::model::lock;
use crate::native::runtime::{Address, Direction, Result, Runtime, Space, Stream, Transfer};

/// The most that one fault touches in a call.
pub const SLOT_BYTES: usize = 4096;
/// Far more than a process has calls in flight.
const SLOTS: usize = 2048;
const PATIENCE: Duration = Duration::from_secs(5);

/// Pinned host memory, which every device of the process can reach.
pub struct Scratch {
    base: Address,
    taken: Mutex<usize>,
    /// Has no ordering against the caller's streams.
    side_stream: Stream,
}

impl Scratch {
    pub fn new(runtime: &dyn Runtime) -> Result<Self> {
        let bytes = (1 + SLOTS) * SLOT_BYTES;
        let base = runtime.allocate(Space::Pinned, bytes)?;
        // SAFETY: pinned memory is host memory, and nothing else knows of it yet.
        unsafe { (base as *mut u8).write_bytes(0, bytes) };
        Ok(Self { base, taken: Mutex::new(0), side_stream: runtime.create_stream()? })
    }

    pub fn zeros(&self) -> Slot {
        Slot(self.base)
    }

    /// Slots are handed out in a ring.
    pub fn slot(&self) -> Slot {
        let mut taken = lock(&self.taken);
        *taken = *taken % SLOTS + 1;
        Slot(self.base + *taken * SLOT_BYTES)
    }

    /// What the span holds now, whatever the caller's streams have yet to put there.
    pub fn read_now(&self, runtime: &dyn Runtime, span: Span) -> Option<Slot> {
        let slot = self.slot();
        Step::Save(span, slot).run(runtime, &self.side_stream).ok()?;
        is_drained(runtime, &self.side_stream).ok()?.then_some(slot)
    }
}

#[derive(Clone, Copy)]
pub struct Slot(Address);

impl Slot {
    pub fn address(self) -> Address {
        self.0
    }
}

/// One thing that a fault does on a stream.
pub enum Step {
    Save(Span, Slot),
    Load(Slot, Span),
    /// A save that may reach past its allocation. The process dies of that, as of a kernel's read.
    Stray(Span, Slot),
    Stall(Duration),
    /// The host waits for the stream.
    Drain,
    /// Waits for the stream, then lets the host rewrite the second slot, given the first.
    Compute(Slot, Slot, usize, fn(&[u8], &mut [u8])),
}

impl Step {
    pub fn run(self, runtime: &dyn Runtime, stream: &Stream) -> Result<()> {
        let copy = |from, to, bytes, direction| {
            assert!(bytes <= SLOT_BYTES);
            if bytes == 0 {
                return Ok(());
            }
            // SAFETY: slots are never freed. The span lies in a buffer of the call in hand or in
            // the guard band next to it, which the caller keeps until the stream is idle. Where
            // there is no band, a fault is meant to crash.
            unsafe { runtime.copy(Transfer { from, to, bytes, direction }, stream) }
        };
        match self {
            Self::Save(span, slot) => copy(span.address, slot.0, span.bytes, Direction::ToHost),
            Self::Load(slot, span) => copy(slot.0, span.address, span.bytes, Direction::ToDevice),
            Self::Stray(span, slot) => {
                // A driver checks the range of a copy, and the host runtime meets its fence.
                Self::Save(span, slot).run(runtime, stream).or_else(|_| std::process::abort())
            }
            Self::Stall(duration) => runtime.delay(stream, duration),
            Self::Drain => is_drained(runtime, stream).map(drop),
            Self::Compute(given, changed, bytes, compute) => {
                assert!(bytes <= SLOT_BYTES && given.0 != changed.0);
                if is_drained(runtime, stream)? {
                    // SAFETY: these are two different slots, and the copies into them have ended.
                    unsafe {
                        let given = std::slice::from_raw_parts(given.0 as *const u8, bytes);
                        compute(given, std::slice::from_raw_parts_mut(changed.0 as *mut u8, bytes));
                    }
                }
                Ok(())
            }
        }
    }
}

fn is_drained(runtime: &dyn Runtime, stream: &Stream) -> Result<bool> {
    runtime.wait_for_stream(stream, PATIENCE)
}
