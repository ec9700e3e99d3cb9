//! The memory that programs run in: one allocation of each kind, reused from case to case.

use super::driver::{Driver, Stop};
use super::rank::{Halt, Rank};
use crate::model::{Function, Memory, Program, Scope};
use crate::native::library::{Comm, Slot};
use crate::native::memory::{Allocation, Span};
use crate::native::runtime::Space;

const SMALLEST: usize = 2 << 20;
/// Sizes double up to this, and grow in steps of it from there.
const STEP: usize = 64 << 20;

pub struct Arena {
    memory: Memory,
    owner: Owner,
}

enum Owner {
    Runtime(Allocation),
    Library(Span),
}

impl Arena {
    fn span(&self) -> Span {
        match &self.owner {
            Owner::Runtime(allocation) => allocation.span(),
            Owner::Library(span) => *span,
        }
    }
}

pub struct Registration {
    memory: Memory,
    comm: Comm,
    handle: Slot,
}

impl Driver {
    /// Every rank needs the same bytes and has the same history, so all grow together.
    pub fn ensure_arena(&mut self, memory: Memory, bytes: usize) -> Result<(), Stop> {
        if self.ranks[0].has_arena(memory, bytes) {
            return Ok(());
        }
        let rounded =
            if bytes > STEP { bytes.next_multiple_of(STEP) } else { bytes.next_power_of_two() };
        self.side_by_side(|rank| rank.replace_arena(memory, rounded.max(SMALLEST)))
    }

    pub fn ensure_registered(&mut self, program: &Program) -> Result<(), Stop> {
        let memory = program.memory;
        if !program.registers() {
            return Ok(());
        }
        for scope in [Scope::Parent, Scope::Child] {
            if program.calls().any(|call| call.scope == scope) {
                let register = |rank: &mut Rank| match rank.comms.get(scope, program.split) {
                    Some(comm) => rank.register(memory, comm),
                    None => Ok(()),
                };
                match memory {
                    // Only windows are registered collectively.
                    Memory::Window => self.grouped(false, register)?,
                    _ => self.each(register)?,
                }
                self.each(|rank| rank.settle_all())?;
            }
        }
        let registrations = self.ranks.iter().flat_map(|rank| &rank.comms.registrations);
        if registrations.filter(|own| own.memory == memory).any(|own| own.handle.get() == 0) {
            let function = if memory == Memory::Window {
                Function::WindowRegister
            } else {
                Function::Register
            };
            self.context
                .note_unproven(format!("{function} gave no handle, so nothing was registered"));
        }
        Ok(())
    }
}

impl Rank {
    fn find_arena(&self, memory: Memory) -> Option<Span> {
        self.arenas.iter().find(|arena| arena.memory == memory).map(Arena::span)
    }

    pub fn has_arena(&self, memory: Memory, bytes: usize) -> bool {
        self.find_arena(memory).is_some_and(|span| span.bytes >= bytes)
    }

    pub fn arena(&self, memory: Memory) -> Span {
        let whole = self.find_arena(memory).expect("the arena was made before the program ran");
        whole.slice(self.shift..whole.bytes)
    }

    fn replace_arena(&mut self, memory: Memory, bytes: usize) -> Result<(), Halt> {
        self.deregister(|registered| registered == memory)?;
        if let Some(index) = self.arenas.iter().position(|arena| arena.memory == memory) {
            let old = self.arenas.swap_remove(index);
            self.free(old)?;
        }
        let owner = match memory {
            Memory::Device => {
                Owner::Runtime(Allocation::new(self.runtime(), Space::Device, bytes)?)
            }
            Memory::Managed => {
                Owner::Runtime(Allocation::new(self.runtime(), Space::Managed, bytes)?)
            }
            Memory::Library | Memory::Registered | Memory::Window => {
                Owner::Library(Span { address: self.library().allocate(bytes)?, bytes })
            }
        };
        self.arenas.push(Arena { memory, owner });
        Ok(())
    }

    fn register(&mut self, memory: Memory, comm: Comm) -> Result<(), Halt> {
        let is_known = |known: &Registration| known.memory == memory && known.comm == comm;
        if self.comms.registrations.iter().any(is_known) {
            return Ok(());
        }
        let (Span { address, bytes }, handle) = (self.arena(memory), Slot::default());
        match memory {
            Memory::Window => self.library().open_window(comm, address, bytes, &handle)?,
            _ => self.library().register(comm, address, bytes, &handle)?,
        }
        self.comms.registrations.push(Registration { memory, comm, handle });
        Ok(())
    }

    pub fn deregister(&mut self, is_chosen: impl Fn(Memory) -> bool) -> Result<(), Halt> {
        let chosen: Vec<_> =
            self.comms.registrations.extract_if(.., |known| is_chosen(known.memory)).collect();
        for Registration { memory, comm, handle } in chosen {
            match memory {
                // A library that chose not to register the buffer gives no handle.
                _ if handle.get() == 0 => {}
                Memory::Window => self.library().close_window(comm, &handle)?,
                _ => self.library().deregister(comm, &handle)?,
            }
            self.settle(comm)?;
        }
        Ok(())
    }

    fn free(&self, arena: Arena) -> Result<(), Halt> {
        match arena.owner {
            Owner::Runtime(allocation) => Ok(allocation.free(self.runtime())?),
            Owner::Library(span) => Ok(self.library().free(span.address)?),
        }
    }

    pub fn free_arenas(&mut self) -> Result<(), Halt> {
        std::mem::take(&mut self.arenas).into_iter().try_for_each(|arena| self.free(arena))
    }
}
