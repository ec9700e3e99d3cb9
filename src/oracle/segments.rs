//! Lays the effects on one rank out over its arena: which term each byte holds, and in what role.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{BufferRole, Datatype, Program};
use crate::program::{At, Effect, Flow, Ranges, Shift, Source, Term, Touch, in_order};

/// Memory that is reported as one: a call's input or output, a buffer, or a guard band.
#[derive(Clone, Copy, PartialEq)]
pub struct Zone {
    pub call: usize,
    pub role: BufferRole,
    pub buffer: usize,
    pub start: u64,
    pub elements: u64,
    pub datatype: Datatype,
}

impl Zone {
    /// Bytes an element.
    pub fn width(&self) -> usize {
        self.datatype.bytes() as usize
    }

    pub fn offset_of(&self, index: u64) -> u64 {
        self.start + index * self.datatype.bytes()
    }

    pub fn index_at(&self, offset: u64) -> u64 {
        (offset - self.start) / self.datatype.bytes()
    }
}

/// A term from its byte `start` on.
#[derive(Clone, Copy, PartialEq)]
pub struct Bytes {
    pub term: Term,
    pub start: u64,
    pub is_poisoned: bool,
}

/// Bytes of one zone that follow one term.
pub struct Segment {
    pub bytes: Range<u64>,
    pub zone: Zone,
    /// What they held before they were last written.
    pub before: Bytes,
    pub now: Bytes,
}

/// Segments that tile a stretch of the arena.
pub type Sheet = Arc<[Segment]>;

/// One rank's arena at each point where the host writes or reads it. It holds in every repetition.
#[derive(Clone)]
pub struct Timeline {
    pub start: Sheet,
    pub end: Sheet,
    /// Each later fill and each check of this rank, with its step, in order.
    at_steps: Vec<(usize, Sheet)>,
}

/// Elements of a term, or their poison.
#[derive(Clone, Copy, PartialEq)]
struct Value(Source, bool);

#[derive(Clone, Copy, PartialEq)]
struct Cell {
    now: Value,
    before: Value,
    zone: Zone,
    /// No step has read or written it.
    is_fresh: bool,
}

impl Shift for Value {
    fn shifted(self, by: u64) -> Self {
        Self(self.0.shifted(by), self.1)
    }
}

impl Shift for Cell {
    fn shifted(self, by: u64) -> Self {
        Self { now: self.now.shifted(by), before: self.before.shifted(by), ..self }
    }
}

struct Replay<'a> {
    program: &'a Program,
    flow: &'a Flow,
    rank: u32,
    /// By buffer: as the steps leave it, and as it must start.
    cells: Vec<(Ranges<Cell>, Ranges<Cell>)>,
    /// By buffer: the first call that names it.
    owners: Vec<Option<usize>>,
    /// What the copy in hand has read.
    copied: Option<Zone>,
}

impl Timeline {
    pub fn new(program: &Program, flow: &Flow, rank: u32) -> Self {
        let mut owners = vec![None; program.buffers.len()];
        for (index, call) in program.calls().enumerate().rev() {
            call.views().for_each(|view| owners[view.buffer] = Some(index));
        }
        let cells = vec![Default::default(); program.buffers.len()];
        let mut replay = Replay { program, flow, rank, cells, owners, copied: None };
        let mut at_steps = Vec::new();
        for effect in &flow.effects {
            replay.apply(effect);
            let step = flow.order[effect.moment];
            if program.steps[step].action.waits() && !flow.is_preset[step] {
                let mut segments = Vec::new();
                match effect.touch {
                    Touch::Check => replay.lay_slot(effect.buffer, false, &mut segments),
                    _ => replay.lay(effect.buffer, effect.elements.clone(), false, &mut segments),
                }
                at_steps.push((step, segments.into()));
            }
        }
        let whole = |at_start| {
            let mut segments = Vec::with_capacity(4 * program.buffers.len());
            for (memory, _) in &flow.arena.regions {
                let buffers = in_order(program, *memory);
                buffers.for_each(|buffer| replay.lay_slot(buffer, at_start, &mut segments));
            }
            segments.into()
        };
        Self { start: whole(true), end: whole(false), at_steps }
    }

    /// `None` if the step leaves this rank alone.
    pub fn at(&self, step: usize) -> Option<&Sheet> {
        let found = self.at_steps.binary_search_by_key(&step, |(own, _)| *own);
        Some(&self.at_steps[found.ok()?].1)
    }
}

impl Replay<'_> {
    fn zone(&self, call: usize, role: BufferRole, buffer: usize, elements: &Range<u64>) -> Zone {
        let start = self.flow.arena.slots[buffer].offset_of(elements.start);
        let datatype = self.program.buffers[buffer].datatype;
        Zone { call, role, buffer, start, elements: elements.end - elements.start, datatype }
    }

    /// Elements that no call has a use for so far.
    fn unused(&self, buffer: usize, source: Source) -> Cell {
        let (call, whole) =
            (self.owners[buffer].unwrap_or(0), 0..self.flow.arena.slots[buffer].elements);
        let (value, zone) =
            (Value(source, false), self.zone(call, BufferRole::Unused, buffer, &whole));
        Cell { now: value, before: value, zone, is_fresh: true }
    }

    fn blank(&self, buffer: usize, first: u64) -> Cell {
        self.unused(buffer, Source { term: Term::Blank { buffer, rank: self.rank }, first })
    }

    fn apply(&mut self, effect: &Effect) {
        let &Effect { at, buffer, ref elements, ref side, touch, .. } = effect;
        if let Touch::Preset(source) = touch {
            let cell = Some(self.unused(buffer, source));
            self.cells[buffer].0.set(elements.clone(), cell);
            return self.cells[buffer].1.set(elements.clone(), cell);
        }
        let is_copy = !self.program.steps[self.flow.order[effect.moment]].action.waits();
        let mut next = elements.start;
        while let Some((range, old)) = { self.cells[buffer].0.within(next..elements.end).next() } {
            let old = old.unwrap_or_else(|| self.blank(buffer, range.start));
            let mut cell = Cell { is_fresh: false, ..old };
            match (touch, at) {
                (Touch::Read, At::Call(call)) if old.zone.role == BufferRole::Unused => {
                    cell.zone = self.zone(call, BufferRole::Input, buffer, side);
                }
                // A copy is reported as part of the last call whose output it holds.
                (Touch::Read, At::Step(_)) => {
                    let earlier = self.copied.filter(|_| range.start > elements.start);
                    self.copied =
                        Some(old.zone).filter(|it| it.role == BufferRole::Output).or(earlier);
                }
                (Touch::Write(source), _) => {
                    cell.now = Value(source.shifted(range.start - elements.start), false);
                    // Whatever is written before it is read starts as poison: wrong in every element.
                    cell.before = if old.is_fresh { Value(cell.now.0, true) } else { old.now };
                    cell.zone = match (at, self.copied.filter(|_| is_copy)) {
                        (At::Call(call), _) | (_, Some(Zone { call, .. })) => {
                            self.zone(call, BufferRole::Output, buffer, side)
                        }
                        _ => self.unused(buffer, source).zone,
                    };
                    if old.is_fresh {
                        self.cells[buffer]
                            .1
                            .set(range.clone(), Some(Cell { now: cell.before, ..old }));
                    }
                }
                _ => {}
            }
            next = range.end;
            self.cells[buffer].0.set(range, Some(cell));
        }
    }

    fn lay(
        &self,
        buffer: usize,
        elements: Range<u64>,
        at_start: bool,
        segments: &mut Vec<Segment>,
    ) {
        let (slot, (now, start)) = (&self.flow.arena.slots[buffer], &self.cells[buffer]);
        let bytes = |Value(source, is_poisoned): Value| Bytes {
            term: source.term,
            start: source.first.wrapping_mul(slot.width),
            is_poisoned,
        };
        segments.extend(if at_start { start } else { now }.within(elements).map(
            |(range, cell)| {
                let Cell { now, before, zone, .. } =
                    cell.unwrap_or_else(|| self.blank(buffer, range.start));
                Segment {
                    bytes: slot.offset_of(range.start)..slot.offset_of(range.end),
                    zone,
                    before: bytes(before),
                    now: bytes(now),
                }
            },
        ));
    }

    /// A buffer between its two guard bands.
    fn lay_slot(&self, buffer: usize, at_start: bool, segments: &mut Vec<Segment>) {
        let (slot, call) = (&self.flow.arena.slots[buffer], self.owners[buffer].unwrap_or(0));
        let guard = |role, bytes: Range<u64>| {
            let (start, elements) = (bytes.start, bytes.end - bytes.start);
            let term = Term::Blank { buffer: usize::MAX, rank: self.rank };
            let (zone, now) = (
                Zone { call, role, buffer, start, elements, datatype: Datatype::U8 },
                Bytes { term, start, is_poisoned: false },
            );
            Segment { bytes, zone, before: now, now }
        };
        segments.push(guard(BufferRole::GuardBefore, slot.bytes.start..slot.start));
        self.lay(buffer, 0..slot.elements, at_start, segments);
        let after = slot.offset_of(slot.elements)..slot.bytes.end;
        segments.extend((!after.is_empty()).then(|| guard(BufferRole::GuardAfter, after)));
    }
}
