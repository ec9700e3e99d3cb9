//! Leaves addresses unallocated after an arena, by allocating spacers around it and freeing them.

use std::ops::Range;

use super::Arenas;
use crate::model::Memory;
use crate::native::memory::Span;
use crate::worker::halt::Halt;

/// CUDA packs smaller allocations into blocks of this size, along with those of the library.
const SPACER: usize = 32 << 20;
/// Allocators fill the gaps that these leave before they come to the one after an arena.
const SPACERS_AHEAD: usize = 8;
/// An arena that has landed next to other memory is kept as a spacer, so many times at most.
const MOST_TRIES: usize = 64;
/// The spacers of an arena leave one part in so many of the free memory to others.
const SPARED_SHARE: usize = 2;

impl Arenas {
    /// Whether another allocation begins where that of this kind ends.
    pub fn is_followed(&self, memory: Memory) -> Result<bool, Halt> {
        Ok(self.backend.runtime.allocation_at(self.whole(memory).end())?.is_some())
    }

    pub fn has_lasting_gap(&self, memory: Memory) -> Result<bool, Halt> {
        Ok(self.whole(memory).bytes() >= SPACER && !self.is_followed(memory)?)
    }

    /// Allocates it anew, so that a gap follows it once the spacers are freed, whether addresses
    /// are handed out upwards or downwards. Nothing of that kind may be registered.
    pub fn move_between_spacers(&mut self, memory: Memory) -> Result<(), Halt> {
        let (old, runtime) = (self.whole(memory), &self.backend.runtime);
        // NCCL may round an allocation up to hundreds of MiB, and the gap can only come after that.
        let rounded = runtime.allocation_at(old.address())?.filter(|it| it.start == old.address());
        let bytes = old.bytes().max(rounded.map_or(0, |it| it.len())).max(SPACER);
        self.free(|own| own == memory)?;
        let spared = (runtime.free_bytes()? as usize).saturating_sub(bytes) / SPARED_SHARE;
        let has_room = |more| runtime.free_bytes().map(|free| free as usize >= spared + more);
        for _ in 0..SPACERS_AHEAD {
            if has_room(SPACER + bytes)? {
                self.spacers.push(self.allocate(memory, SPACER)?);
            }
        }
        let mut arena = self.allocate(memory, bytes)?;
        for _ in 0..MOST_TRIES {
            if !self.touches_other_memory(arena.span())? || !has_room(bytes)? {
                break;
            }
            let next = self.allocate(memory, bytes)?;
            self.spacers.push(std::mem::replace(&mut arena, next));
        }
        self.all.push((memory, arena));
        if has_room(SPACER)? {
            self.spacers.push(self.allocate(memory, SPACER)?);
        }
        Ok(())
    }

    /// What lies after it would leave it no gap, and what lies before it may have just lost one.
    fn touches_other_memory(&self, span: Span) -> Result<bool, Halt> {
        for neighbour in [span.address() - 1, span.end()] {
            let is_spacer =
                |it: Range<usize>| self.spacers.iter().any(|own| own.span().address() == it.start);
            if self.backend.runtime.allocation_at(neighbour)?.is_some_and(|it| !is_spacer(it)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn free_spacers(&mut self) -> Result<(), Halt> {
        self.spacers.drain(..).try_for_each(|owner| owner.free(self.backend))
    }
}
