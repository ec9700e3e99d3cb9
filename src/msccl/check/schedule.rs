//! Runs a wired program without data. Progress never disables another block, so whether it ends
//! does not depend on the order, and one greedy run decides.

use super::program::Program;

#[derive(Clone, Copy)]
pub struct Fifo {
    pub chunks_per_message: u32,
    /// In messages.
    pub depth: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Dependence,
    Data,
    Room,
}

/// How far a block has come.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub operation: usize,
    pub chunk: u32,
}

/// A link of a cycle: the block needs something of the next link's block.
pub struct Stuck {
    pub block: usize,
    pub operation: usize,
    pub need: Need,
}

/// Tells `moved` of every message's worth of work. A deadlock gives its cycle of waits.
pub fn run(
    program: &Program,
    fifo: Fifo,
    mut moved: impl FnMut(usize, Cursor),
) -> Result<(), Vec<Stuck>> {
    let count = program.blocks.len();
    let mut machine = Machine { program, fifo, states: vec![State::default(); count] };
    let mut ready: Vec<usize> = (0..count).rev().collect();
    let mut sleepers = vec![Vec::new(); count];
    while let Some(block) = ready.pop() {
        while !machine.is_done(block) {
            if let Some((_, other)) = machine.obstacle(block) {
                sleepers[other].push(block);
                break;
            }
            moved(block, machine.states[block].cursor);
            machine.advance(block);
            ready.append(&mut sleepers[block]);
        }
    }
    (0..count)
        .find(|&block| !machine.is_done(block))
        .map_or(Ok(()), |block| Err(machine.cycle(block)))
}

#[derive(Clone, Copy, Default)]
struct State {
    cursor: Cursor,
    waits_passed: usize,
    /// Messages that the block has sent and its receiver not yet taken.
    in_flight: u32,
}

struct Machine<'a> {
    program: &'a Program,
    fifo: Fifo,
    states: Vec<State>,
}

impl Machine<'_> {
    fn is_done(&self, block: usize) -> bool {
        self.states[block].cursor.operation == self.program.blocks[block].operations.len()
    }

    /// What the block lacks, and from which block.
    fn obstacle(&mut self, block: usize) -> Option<(Need, usize)> {
        let thread = &self.program.blocks[block];
        let operation = &thread.operations[self.states[block].cursor.operation];
        while let Some(&(other, release)) = operation.releases.get(self.states[block].waits_passed)
        {
            if self.states[other].cursor.operation <= release {
                return Some((Need::Dependence, other));
            }
            self.states[block].waits_passed += 1;
        }
        let is_full = self.states[block].in_flight >= self.fifo.depth;
        let data =
            thread.sender.filter(|&from| operation.receives() && self.states[from].in_flight == 0);
        let room = thread.receiver.filter(|_| operation.sends() && is_full);
        data.map(|from| (Need::Data, from)).or(room.map(|to| (Need::Room, to)))
    }

    fn advance(&mut self, block: usize) {
        let thread = &self.program.blocks[block];
        let operation = &thread.operations[self.states[block].cursor.operation];
        if let Some(sender) = thread.sender.filter(|_| operation.receives()) {
            self.states[sender].in_flight -= 1;
        }
        let state = &mut self.states[block];
        state.in_flight += u32::from(operation.sends());
        state.cursor.chunk += self.fifo.chunks_per_message;
        if state.cursor.chunk >= operation.count {
            state.cursor = Cursor { operation: state.cursor.operation + 1, chunk: 0 };
            state.waits_passed = 0;
        }
    }

    fn cycle(&mut self, mut block: usize) -> Vec<Stuck> {
        let mut position = vec![None; self.states.len()];
        let mut path = Vec::new();
        loop {
            if let Some(start) = position[block].replace(path.len()) {
                return path.split_off(start);
            }
            // Messages pair up and waits have releases, so none waits for a block that is done.
            let (need, other) = self.obstacle(block).expect("a block that can move is not stuck");
            path.push(Stuck { block, operation: self.states[block].cursor.operation, need });
            block = other;
        }
    }
}
