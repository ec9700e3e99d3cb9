//! The memory that programs run in: one allocation of each kind, reused from case to case.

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
    /// Where in each allocation the program's memory starts.
    pub shift: usize,
}

enum Owner {
    Runtime(Allocation),
    Library(LibraryMemory),
}

impl Arenas {
    pub fn new(backend: &'static Backend) -> Self {
        Self { backend, all: Vec::new(), shift: 0 }
    }

    /// Empty if there is none of that kind.
    pub fn whole(&self, memory: Memory) -> Span<'_> {
        match self.all.iter().find(|(own, _)| *own == memory) {
            Some((_, Owner::Runtime(allocation))) => allocation.span(),
            Some((_, Owner::Library(allocation))) => allocation.span(),
            None => Span::NULL,
        }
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
        let (bytes, Backend { library, runtime, .. }) = (rounded.max(SMALLEST), self.backend);
        let owner = match memory {
            Memory::Device => Owner::Runtime(Allocation::new(&**runtime, Space::Device, bytes)?),
            Memory::Managed => Owner::Runtime(Allocation::new(&**runtime, Space::Managed, bytes)?),
            Memory::Library | Memory::Registered | Memory::Window => {
                Owner::Library(library.allocate(bytes)?)
            }
        };
        self.all.push((memory, owner));
        Ok(())
    }

    fn free(&mut self, is_chosen: impl Fn(Memory) -> bool) -> Result<(), Halt> {
        let mut chosen = self.all.extract_if(.., |(memory, _)| is_chosen(*memory));
        Ok(chosen.try_for_each(|(_, owner)| match owner {
            Owner::Runtime(allocation) => allocation.free(&*self.backend.runtime),
            Owner::Library(allocation) => self.backend.library.free(allocation),
        })?)
    }

    pub fn free_all(&mut self) -> Result<(), Halt> {
        self.free(|_| true)
    }
}
