//! One call in a fault's hands, and the harm that can be done to it.

use std::time::Duration;

use super::facts::Facts;
use super::history::History;
use super::scratch::{SLOT_BYTES, Scratch, Slot, Step};
use crate::faults::span::Span;
use crate::native::abi::Status;
use crate::native::request::RawRequest;
use crate::native::runtime::Runtime;

pub struct Intercept<'a> {
    /// What the library will be called with.
    pub request: RawRequest,
    pub facts: Facts,
    pub rank: u32,
    pub history: History,
    pub is_in_group: bool,
    pub is_other_device_current: bool,
    /// How often a buffer that starts at the output has been registered with this communicator.
    pub times_registered: u32,
    /// How often the fault has been due on this rank's communicator, this time included.
    pub turn: u64,
    pub input: Span,
    pub output: Span,
    /// The calls made before on this communicator in the open group.
    pub earlier: Vec<RawRequest>,
    /// Returned in place of calling the library.
    pub answer: Option<Status>,
    pub is_made_twice: bool,
    /// Of a captured call: zeroed in each replay that follows a call outside any graph.
    pub zeroed_once_overtaken: Option<Span>,
    pub runtime: &'a dyn Runtime,
    pub scratch: &'a Scratch,
    /// The same slot in every call of this communicator, until the ring of slots comes round.
    pub keepsake: Slot,
    /// What goes on the stream before the library's work, and after it.
    pub before: Vec<Step>,
    pub after: Vec<Step>,
}

/// The first `bytes` of a span, or all of it.
pub fn head(span: Span, bytes: usize) -> Span {
    span.slice(0..bytes.min(span.bytes))
}

pub fn tail(span: Span, bytes: usize) -> Span {
    span.slice(span.bytes.saturating_sub(bytes)..span.bytes)
}

impl Intercept<'_> {
    pub fn is_last_rank(&self) -> bool {
        self.rank + 1 == self.facts.ranks
    }

    /// The part of a buffer that belongs to one rank.
    pub fn piece(&self, span: Span, rank: u32) -> Span {
        let bytes = self.facts.bytes();
        head(tail(span, span.bytes.saturating_sub(rank as usize * bytes)), bytes)
    }

    pub fn leave_unwritten(&mut self, span: Span) {
        let slot = self.scratch.slot();
        self.before.push(Step::Save(span, slot));
        self.after.push(Step::Load(slot, span));
    }

    pub fn leave_tail_unwritten(&mut self, elements: usize) {
        self.leave_unwritten(tail(self.output, elements * self.facts.width()));
    }

    pub fn zero(&mut self, span: Span) {
        self.after.push(Step::Load(self.scratch.zeros(), span));
    }

    /// Copies as much as both spans and a slot hold. They may overlap.
    pub fn copy(&mut self, from: Span, to: Span) {
        let (slot, bytes) = (self.scratch.slot(), from.bytes.min(to.bytes).min(SLOT_BYTES));
        self.after.extend([Step::Save(head(from, bytes), slot), Step::Load(slot, head(to, bytes))]);
    }

    /// Gives `span` what the library wrote there the previous time, in a graph's replays too. The
    /// first time it stays right, unless it is captured.
    pub fn lag(&mut self, span: Span) {
        if self.turn == 1 && !self.facts.captured {
            return self.after.push(Step::Save(span, self.keepsake));
        }
        // Copies from host to host cannot be queued, so the swap goes through the span.
        let (fresh, stale) = (self.scratch.slot(), self.scratch.slot());
        self.after.extend([
            Step::Save(span, fresh),
            Step::Load(self.keepsake, span),
            Step::Save(span, stale),
            Step::Load(fresh, span),
            Step::Save(span, self.keepsake),
            Step::Load(stale, span),
        ]);
    }

    /// Rewrites the start of the output, given the start of the input. A graph is left alone.
    pub fn compute(&mut self, compute: fn(&[u8], &mut [u8])) {
        if self.facts.captured {
            return;
        }
        let (given, changed) = (self.scratch.slot(), self.scratch.slot());
        let output = head(self.output, SLOT_BYTES);
        self.before.push(Step::Save(head(self.input, output.bytes), given));
        self.after.extend([
            Step::Save(output, changed),
            Step::Compute(given, changed, output.bytes, compute),
            Step::Load(changed, output),
        ]);
    }

    /// Makes the library see in `span` what is there now, not what the stream will have put there.
    pub fn read_now(&mut self, span: Span) {
        if let Some(early) = self.scratch.read_now(self.runtime, span) {
            self.substitute(span, early);
        }
    }

    /// Makes the library see in `span` what the slot holds.
    pub fn substitute(&mut self, span: Span, slot: Slot) {
        let proper = self.scratch.slot();
        self.before.extend([Step::Save(span, proper), Step::Load(slot, span)]);
        self.after.push(Step::Load(proper, span));
    }

    pub fn read_in_vain(&mut self, span: Span) {
        self.before.push(Step::Stray(span, self.scratch.slot()));
    }

    pub fn wait_for_stream(&mut self) {
        self.before.push(Step::Drain);
    }

    pub fn stall_stream(&mut self) {
        self.after.push(Step::Stall(Duration::from_secs(3600)));
    }
}
