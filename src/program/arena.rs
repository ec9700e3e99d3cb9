//! Where a program's buffers and their guard bands lie. It is the same on every rank.

use std::ops::Range;

use super::rule::capacity;
use super::teams::Teams;
use crate::model::{Action, Memory, Named, Program, View};

/// The least bytes of a guard band.
pub const GUARD: u64 = 1024;
const ALIGNMENT: u64 = 256;
/// The API's `NCCL_WIN_REQUIRED_ALIGNMENT`.
const WINDOW_ALIGNMENT: u64 = 4096;

/// Offsets are in bytes. They saturate for a program that no machine could hold.
pub struct Arena {
    /// By buffer.
    pub slots: Vec<Slot>,
    /// The part that lies in each kind of memory, in ascending order.
    pub regions: Vec<(Memory, Range<u64>)>,
    /// The kinds of memory whose regions lie at the end of their allocations, not at the start.
    pub at_end: Vec<Memory>,
}

#[derive(Clone, Default)]
pub struct Slot {
    /// With the guard bands.
    pub bytes: Range<u64>,
    pub start: u64,
    pub elements: u64,
    pub width: u64,
}

impl Slot {
    pub fn offset_of(&self, element: u64) -> u64 {
        self.start + element * self.width
    }
}

impl Arena {
    pub fn new(program: &Program, teams: &Teams) -> Self {
        let mut slots = lengths(program, teams);
        let (mut regions, mut end) = (Vec::new(), 0u64);
        for &memory in Memory::ALL {
            let first = end;
            let is_each_a_window = memory == Memory::Window && program.own_windows;
            let unit = if is_each_a_window { WINDOW_ALIGNMENT } else { ALIGNMENT };
            for number in in_order(program, memory) {
                let (buffer, slot) = (&program.buffers[number], &mut slots[number]);
                slot.width = buffer.datatype.bytes();
                slot.start = end.saturating_add(GUARD + u64::from(buffer.skew) * slot.width);
                let last = slot.start.saturating_add(slot.elements.saturating_mul(slot.width));
                slot.bytes =
                    end..first + (last.saturating_add(GUARD + unit - 1) - first) / unit * unit;
                end = slot.bytes.end;
                if buffer.is_at_end {
                    // Even an empty buffer must have an address in the allocation.
                    slot.start =
                        end.saturating_sub(slot.elements.max(1).saturating_mul(slot.width));
                }
            }
            regions.extend((first < end).then_some((memory, first..end)));
        }
        let at_end = program.buffers.iter().filter(|it| it.is_at_end).map(|it| it.memory).collect();
        Self { slots, regions, at_end }
    }

    /// The kind of memory that holds an offset, and the offset's place in an allocation of that kind.
    pub fn locate(&self, offset: u64, size_of: impl Fn(Memory) -> u64) -> (Memory, u64) {
        let region = self.regions.iter().rfind(|(_, region)| region.start <= offset);
        let (memory, region) = region.expect("the first region starts at 0");
        match self.at_end.contains(memory) {
            true => (*memory, size_of(*memory) - (region.end - offset)),
            false => (*memory, offset - region.start),
        }
    }

    /// For a caller that has no other use for the teams.
    pub fn at_ranks(program: &Program, ranks: u32) -> Self {
        Self::new(program, &Teams::new(program, ranks))
    }

    /// What one rank needs.
    pub fn bytes(&self) -> u64 {
        self.regions.last().map_or(0, |(_, bytes)| bytes.end)
    }

    /// Cuts a stretch where the kind of memory changes.
    pub fn parts_of(&self, bytes: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let parts = self
            .regions
            .iter()
            .map(move |(_, it)| it.start.max(bytes.start)..it.end.min(bytes.end));
        parts.filter(|part| !part.is_empty())
    }

    /// `count` elements of a view, or all up to the end of its buffer.
    pub fn elements(&self, view: View, count: Option<u64>) -> Range<u64> {
        let rest = self.slots[view.buffer].elements.saturating_sub(view.offset);
        view.offset..view.offset + count.unwrap_or(rest)
    }
}

/// The buffers in one kind of memory, by ascending address.
pub fn in_order(program: &Program, memory: Memory) -> impl Iterator<Item = usize> {
    let those = move |is_at_end| {
        let buffers = program.buffers.iter().enumerate();
        buffers.filter(move |(_, it)| (it.memory, it.is_at_end) == (memory, is_at_end))
    };
    those(false).chain(those(true)).map(|(number, _)| number)
}

/// Slots that know only their lengths.
fn lengths(program: &Program, teams: &Teams) -> Vec<Slot> {
    let slot = |count: Option<u64>| Slot { elements: count.unwrap_or(0), ..Slot::default() };
    let mut slots = Vec::from_iter(program.buffers.iter().map(|buffer| slot(buffer.count)));
    let widen = |slots: &mut [Slot], view: Option<View>, count: u64| {
        if let Some(view) = view.filter(|view| program.buffers[view.buffer].count.is_none()) {
            let elements = &mut slots[view.buffer].elements;
            *elements = view.offset.saturating_add(count).max(*elements);
        }
    };
    for call in program.calls() {
        let (descriptor, ranks) = (call.collective.descriptor(), teams.largest(call.comm).max(1));
        widen(&mut slots, call.input, capacity(call, descriptor.input, ranks));
        widen(&mut slots, call.output, capacity(call, descriptor.output, ranks));
        widen(&mut slots, call.bias, call.count);
        widen(&mut slots, call.scalar, 1);
    }
    // A copy with no count hands a length on, in either direction.
    for step in program.steps.iter().chain(program.steps.iter().rev()).chain(&program.steps) {
        match step.action {
            Action::Fill { view, count, .. } => widen(&mut slots, Some(view), count.unwrap_or(0)),
            Action::Copy { from, to, count, .. } => {
                let rest = |view: View| slots[view.buffer].elements.saturating_sub(view.offset);
                let count = count.unwrap_or(rest(from).max(rest(to)));
                widen(&mut slots, Some(from), count);
                widen(&mut slots, Some(to), count);
            }
            _ => {}
        }
    }
    slots
}
