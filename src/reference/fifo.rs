//! A bounded queue of chunks from one rank to another, in shared memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub const SLOTS: usize = 4;

/// Sends and receives have queues of their own, as they are not ordered against collectives.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Collective,
    PointToPoint,
}

/// What the sender takes a chunk to be part of. The receiver compares it, and never takes a
/// length from it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label {
    pub signature: u64,
    pub message_bytes: u64,
}

#[repr(C, align(128))]
pub struct FifoState {
    pushed: AtomicU64,
    labels: [[AtomicU64; 2]; SLOTS],
    popped: AtomicU64,
}

/// One thread pushes and one pops.
pub struct Fifo<'a> {
    pub state: &'a FifoState,
    pub slots: *mut u8,
    pub slot_bytes: usize,
}

impl Fifo<'_> {
    fn len(&self) -> u64 {
        self.state.pushed.load(SeqCst).wrapping_sub(self.state.popped.load(SeqCst))
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_full(&self) -> bool {
        self.len() >= SLOTS as u64
    }

    /// The slot to fill before `push`.
    pub fn back(&self) -> *mut u8 {
        self.slots.wrapping_add(index(&self.state.pushed) * self.slot_bytes)
    }

    pub fn push(&self, label: Label) {
        let [signature, message_bytes] = &self.state.labels[index(&self.state.pushed)];
        signature.store(label.signature, Relaxed);
        message_bytes.store(label.message_bytes, Relaxed);
        self.state.pushed.fetch_add(1, SeqCst);
    }

    /// The slot to read before `pop`.
    pub fn front(&self) -> *const u8 {
        self.slots.wrapping_add(index(&self.state.popped) * self.slot_bytes)
    }

    pub fn front_label(&self) -> Label {
        let [signature, message_bytes] = &self.state.labels[index(&self.state.popped)];
        Label { signature: signature.load(Relaxed), message_bytes: message_bytes.load(Relaxed) }
    }

    pub fn pop(&self) {
        self.state.popped.fetch_add(1, SeqCst);
    }
}

fn index(counter: &AtomicU64) -> usize {
    counter.load(Relaxed) as usize % SLOTS
}
