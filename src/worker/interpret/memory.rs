//! Makes allocations and registrations, for all of a thread's ranks together.

use super::script::Script;
use crate::model::{Function, Memory, Registered};
use crate::native::memory::Span;
use crate::worker::halt::Stop;
use crate::worker::rank::{Arenas, Rank};
use crate::worker::threads::Driver;

/// Gives whether it had to allocate. Every rank needs the same bytes and has the same history, so
/// all grow together.
pub fn ensure_arena(driver: &mut Driver, memory: Memory, bytes: usize) -> Result<bool, Stop> {
    if driver.ranks[0].arenas.whole(memory).bytes() >= bytes {
        return Ok(false);
    }
    let replace = |rank: &mut Rank| {
        rank.comms.deregister_everywhere(|it| it == Registered::Arena(memory))?;
        rank.arenas.replace(memory, bytes)
    };
    driver.side_by_side(replace).map(|()| true)
}

/// Registers what the calls on the communicator need registered. Gives whether there is anything.
pub fn register_for_calls(driver: &mut Driver, script: &Script, comm: usize) -> Result<bool, Stop> {
    let needed = script.program.needs_registered(comm);
    needed.iter().try_for_each(|&what| register(driver, script, comm, what))?;
    Ok(!needed.is_empty())
}

/// Comes before and after a case whose buffers are each a window. A communicator outlasts its
/// cases, and NCCL leaves windows that overlap undefined.
pub fn deregister_windows(driver: &mut Driver) -> Result<(), Stop> {
    driver.side_by_side(|rank| rank.comms.deregister_everywhere(Registered::is_window))
}

/// For a moment at which the library still holds what it has allocated for the last calls.
pub fn confirm_gaps(driver: &mut Driver, script: &Script) -> Result<(), Stop> {
    driver.each(|rank| {
        for &memory in &script.flow.arena.at_end {
            if rank.arenas.is_followed(memory)? {
                rank.context.note_unproven(format!(
                    "an allocation followed the {memory} buffer with `at_end`, so a read past it would not crash"
                ));
            }
        }
        Ok(())
    })
}

/// The memory that a registration covers.
pub fn span_of<'a>(arenas: &'a Arenas, script: &Script, what: Registered) -> Span<'a> {
    let arena = &script.flow.arena;
    match what {
        Registered::Arena(memory) => arenas.whole(memory),
        Registered::OwnWindow(buffer) => arenas.span(arena, arena.slots[buffer].bytes.clone()),
        Registered::Buffer(buffer) => {
            let slot = &arena.slots[buffer];
            arenas.span(arena, slot.start..slot.offset_of(slot.elements.max(1)))
        }
    }
}

pub fn register(
    driver: &mut Driver,
    script: &Script,
    comm: usize,
    what: Registered,
) -> Result<(), Stop> {
    let register =
        |rank: &mut Rank| rank.comms.register(comm, what, span_of(&rank.arenas, script, what));
    // Only windows are registered collectively.
    let function = if what.is_window() {
        driver.grouped(false, register).map(|()| Function::WindowRegister)
    } else {
        driver
            .each(|rank| register(rank).and_then(|progress| rank.settle(progress)))
            .map(|()| Function::Register)
    }?;
    if driver.ranks.iter_mut().any(|rank| rank.comms.has_declined(comm, what)) {
        driver
            .context
            .note_unproven(format!("{function} gave no handle, so nothing was registered"));
    }
    Ok(())
}
