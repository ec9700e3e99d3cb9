//! The memory that programs run in: one allocation of each kind, reused from case to case.

mod gaps;

use std::ops::Range;

use crate::model::Memory;
use crate::native::handles::LibraryMemory;
use crate::native::memory::{Allocation, Span};
use crate::native::runtime::Space;
use crate::program::Arena;
use crate::worker::context::Backend;
use crate::worker::halt::Halt;

const SMALLEST: usize = 2 << 20;
/// Sizes double up to this, and grow in steps of it from there.
const STEP: usize = 64 << 20;

pub struct Arenas {
    backend: &'static Backend,
    all: Vec<(Memory, Owner)>,
    spacers: Vec<Owner>,
    /// Where in each allocation the program's memory starts.
    pub shift: usize,
}

enum Owner {
    Runtime(Allocation),
    Library(LibraryMemory),
}

impl Owner {
    fn span(&self) -> Span<'_> {
        match self {
            Self::Runtime(allocation) => allocation.span(),
            Self::Library(allocation) => allocation.span(),
        }
    }

    fn free(self, backend: &Backend) -> Result<(), Halt> {
        Ok(match self {
            Self::Runtime(allocation) => allocation.free(&*backend.runtime),
            Self::Library(allocation) => backend.library.free(allocation),
        }?)
    }
}

impl Arenas {
    pub fn new(backend: &'static Backend) -> Self {
        Self { backend, all: Vec::new(), spacers: Vec::new(), shift: 0 }
    }

    /// Empty if there is none of that kind.
    pub fn whole(&self, memory: Memory) -> Span<'_> {
        self.all.iter().find(|(own, _)| *own == memory).map_or(Span::NULL, |(_, it)| it.span())
    }

    /// Bytes of a program's arena that lie in one kind of memory.
    pub fn span(&self, arena: &Arena, bytes: Range<u64>) -> Span<'_> {
        let (memory, place) = arena.locate(bytes.start, |it| self.whole(it).bytes() as u64);
        let start = self.shift + place as usize;
        self.whole(memory).slice(start..start + (bytes.end - bytes.start) as usize)
    }

    /// Nothing of that kind may be registered.
    pub fn replace(&mut self, memory: Memory, bytes: usize) -> Result<(), Halt> {
        self.free(|own| own == memory)?;
        let rounded =
            if bytes > STEP { bytes.next_multiple_of(STEP) } else { bytes.next_power_of_two() };
        self.all.push((memory, self.allocate(memory, rounded.max(SMALLEST))?));
        Ok(())
    }

    fn allocate(&self, memory: Memory, bytes: usize) -> Result<Owner, Halt> {
        let Backend { library, runtime, .. } = self.backend;
        Ok(match memory {
            Memory::Device => Owner::Runtime(Allocation::new(&**runtime, Space::Device, bytes)?),
            Memory::Managed => Owner::Runtime(Allocation::new(&**runtime, Space::Managed, bytes)?),
            Memory::Library | Memory::Registered | Memory::Window => {
                Owner::Library(library.allocate(bytes)?)
            }
        })
    }

    fn free(&mut self, is_chosen: impl Fn(Memory) -> bool) -> Result<(), Halt> {
        let mut chosen = self.all.extract_if(.., |(memory, _)| is_chosen(*memory));
        chosen.try_for_each(|(_, owner)| owner.free(self.backend))
    }

    pub fn free_all(&mut self) -> Result<(), Halt> {
        self.free(|_| true)
    }
}
