//! Follows a trace with symbols for data. If no accesses race, every other order ends the same.

use std::collections::HashMap;

use super::layout::{Address, Layout};
use super::program::{Operation, Program};
use super::race::Conflict;
use super::report::{Kind, Place, Report};
use super::trace::Trace;
use super::value::{Contribution, Term, Value, Values};
use crate::msccl::{Buffer, Location, StepKind};

pub struct Memory<'a> {
    pub layout: Layout,
    pub values: Values,
    pub conflicts: Vec<Conflict>,
    /// For each rank, where it first reads the caller's input and first writes the output.
    pub input_reads: HashMap<u32, Place>,
    pub output_writes: HashMap<u32, Place>,
    cells: HashMap<Address, Cell>,
    program: &'a Program,
    trace: &'a Trace,
}

#[derive(Default)]
struct Cell {
    /// The value, and the event that wrote it.
    written: Option<(Value, u32)>,
    /// The events that have read it since.
    readers: Vec<u32>,
}

pub fn run<'a>(
    program: &'a Program,
    trace: &'a Trace,
    layout: Layout,
    report: &mut Report,
) -> Memory<'a> {
    let mut memory = Memory {
        layout,
        values: Values::default(),
        conflicts: Vec::new(),
        input_reads: HashMap::new(),
        output_writes: HashMap::new(),
        cells: HashMap::new(),
        program,
        trace,
    };
    let mut results: Vec<Option<Value>> = Vec::with_capacity(trace.events.len());
    for (id, event) in (0..).zip(&trace.events) {
        let received = event.message.and_then(|sender| results[sender as usize]);
        results.push(memory.execute(id, received, report));
    }
    memory
}

impl Memory<'_> {
    /// What a chunk of output holds in the end, and which step wrote it.
    pub fn output(&self, rank: u32, chunk: u32) -> (Term, Option<Place>) {
        let address = self.layout.address(rank, Buffer::Output, chunk);
        match self.cells.get(&address).and_then(|cell| cell.written) {
            Some((value, event)) => (self.values.term(value), Some(self.place(event))),
            None => (self.initial(address), None),
        }
    }

    /// The chunks of output that some step has written, as rank and chunk.
    pub fn written_outputs(&self) -> impl Iterator<Item = (u32, u32)> {
        let written = self.cells.iter().filter(|(_, cell)| cell.written.is_some());
        written.filter_map(|(&at, _)| Some((at.rank, self.layout.chunk_of(Buffer::Output, at)?)))
    }

    fn execute(&mut self, id: u32, received: Option<Value>, report: &mut Report) -> Option<Value> {
        let (event, layout) = (self.trace.events[id as usize], self.layout);
        let operation = event.operation(self.program);
        if operation.count == 0 {
            return None;
        }
        let rank = self.program.blocks[event.block as usize].rank;
        let address =
            |at: Location| layout.address(rank, at.buffer, at.offset as u32 + event.chunk);
        let destination = operation.destination.map(address);
        let mut value = match destination {
            Some(at) if operation.kind == StepKind::Reduce => {
                Some(self.read(at, id, operation.place, report))
            }
            _ => received,
        };
        for &(source, place) in &operation.sources {
            let source = address(source);
            if let Some(destination) = destination.filter(|_| event.chunk == 0) {
                self.check_overlap(operation, source, destination, place, report);
            }
            let read = self.read(source, id, place, report);
            value = Some(value.map_or(read, |value| self.values.reduce(value, read)));
        }
        if let Some((destination, value)) = destination.zip(value) {
            self.write(destination, value, id, report);
        }
        value
    }

    /// The threads of a block work on all chunks of a step at once.
    fn check_overlap(
        &self,
        operation: &Operation,
        from: Address,
        to: Address,
        place: Place,
        report: &mut Report,
    ) {
        if from.buffer == to.buffer && (1..operation.count).contains(&from.chunk.abs_diff(to.chunk))
        {
            report.add(Kind::Race, place, || {
                let (placement, count) = (self.layout.placement(), operation.count);
                format!("{placement}, the {count} chunks it reads from {from} overlap those it writes from {to}")
            });
        }
    }

    fn read(&mut self, address: Address, event: u32, place: Place, report: &mut Report) -> Value {
        let cell = self.cells.entry(address).or_default();
        cell.readers.push(event);
        if let Some((value, writer)) = cell.written {
            self.conflict(address, (writer, true), (event, false));
            return value;
        }
        let term = self.initial(address);
        if term == Term::Stale {
            report.add(Kind::Unwritten, place, || {
                format!(
                    "{}, reads {address} before any step has written it",
                    self.layout.placement()
                )
            });
        } else {
            self.input_reads.entry(address.rank).or_insert(place);
        }
        self.values.intern(term)
    }

    fn write(&mut self, address: Address, value: Value, event: u32, report: &mut Report) {
        let place = self.place(event);
        if self.layout.chunk_of(Buffer::Output, address).is_some() {
            self.output_writes.entry(address.rank).or_insert(place);
        } else if address.buffer == Buffer::Input {
            report.add(Kind::InputWrite, place, || {
                let placement = self.layout.placement();
                format!("{placement}, writes {address}, which is the caller's input and no output")
            });
        }
        let cell = Cell { written: Some((value, event)), readers: Vec::new() };
        let old = self.cells.insert(address, cell).unwrap_or_default();
        let writer = old.written.map(|(_, writer)| (writer, true));
        for earlier in old.readers.into_iter().map(|reader| (reader, false)).chain(writer) {
            self.conflict(address, earlier, (event, true));
        }
    }

    fn conflict(&mut self, address: Address, earlier: (u32, bool), later: (u32, bool)) {
        let block = |event: u32| self.trace.events[event as usize].block;
        if block(earlier.0) != block(later.0) {
            let (events, writes) = ([earlier.0, later.0], [earlier.1, later.1]);
            self.conflicts.push(Conflict { address, events, writes });
        }
    }

    fn initial(&self, address: Address) -> Term {
        let chunk = self.layout.chunk_of(Buffer::Input, address);
        chunk.map_or(Term::Stale, |chunk| Term::Input(Contribution { chunk, rank: address.rank }))
    }

    fn place(&self, event: u32) -> Place {
        self.trace.events[event as usize].operation(self.program).place
    }
}
