//! One order in which a program can run, chunk by chunk, with all that forces that order.

use std::collections::VecDeque;

use super::program::{Operation, Program};
use super::schedule::{self, Fifo, Stuck};

pub struct Trace {
    pub events: Vec<Event>,
    /// An event and one that it directly follows, in order of the first.
    pub edges: Vec<(u32, u32)>,
}

/// An operation's work on one of its chunks.
#[derive(Clone, Copy)]
pub struct Event {
    pub block: u32,
    operation: u32,
    pub chunk: u32,
    /// The event that sent what this one receives.
    pub message: Option<u32>,
}

impl Event {
    pub fn operation(self, program: &Program) -> &Operation {
        &program.blocks[self.block as usize].operations[self.operation as usize]
    }
}

impl Trace {
    /// Small messages and endless FIFOs order the least, so this covers calls of every size.
    pub fn record(program: &Program) -> Result<Self, Vec<Stuck>> {
        let (mut events, mut edges) = (Vec::new(), Vec::new());
        let mut in_flight = vec![VecDeque::new(); program.blocks.len()];
        let mut last_events: Vec<Vec<u32>> = vec![Vec::new(); program.blocks.len()];
        schedule::run(
            program,
            Fifo { chunks_per_message: 1, depth: u32::MAX },
            |block, cursor| {
                let (id, thread) = (events.len() as u32, &program.blocks[block]);
                let operation = &thread.operations[cursor.operation];
                let sender = thread.sender.filter(|_| operation.receives());
                let message = sender.and_then(|sender| in_flight[sender].pop_front());
                if operation.sends() {
                    in_flight[block].push_back(id);
                }
                let releases = operation.releases.iter().take_while(|_| cursor.chunk == 0);
                let releases = releases.map(|&(other, operation)| last_events[other][operation]);
                let earlier = releases.chain(message).chain(last_events[block].last().copied());
                edges.extend(earlier.map(|earlier| (id, earlier)));
                last_events[block].truncate(cursor.operation);
                last_events[block].push(id);
                let (block, operation) = (block as u32, cursor.operation as u32);
                events.push(Event { block, operation, chunk: cursor.chunk, message });
            },
        )?;
        Ok(Self { events, edges })
    }
}
