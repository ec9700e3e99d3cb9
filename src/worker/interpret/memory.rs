//! Makes allocations and registrations, for all of a thread's ranks together.

use super::script::Script;
use crate::model::{Function, Memory};
use crate::worker::halt::Stop;
use crate::worker::rank::{Rank, Registered};
use crate::worker::threads::Driver;

/// Gives whether it had to allocate. Every rank needs the same bytes and has the same history, so
/// all grow together.
pub fn ensure_arena(driver: &mut Driver, memory: Memory, bytes: usize) -> Result<bool, Stop> {
    if driver.ranks[0].arenas.whole(memory).bytes() >= bytes {
        return Ok(false);
    }
    let replace = |rank: &mut Rank| {
        rank.comms.deregister_everywhere(Registered::Arena(memory))?;
        rank.arenas.replace(memory, bytes)
    };
    driver.side_by_side(replace).map(|()| true)
}

/// Registers each allocation that a call on the communicator needs registered. Gives whether there
/// is any.
pub fn register_arenas(driver: &mut Driver, script: &Script, comm: usize) -> Result<bool, Stop> {
    let (program, mut has_any) = (&script.program, false);
    let views = || program.calls().filter(|call| call.comm == comm).flat_map(|call| call.views());
    for memory in [Memory::Registered, Memory::Window] {
        if views().any(|view| program.buffers[view.buffer].memory == memory) {
            has_any = true;
            register(driver, script, comm, Registered::Arena(memory))?;
        }
    }
    Ok(has_any)
}

pub fn register(
    driver: &mut Driver,
    script: &Script,
    comm: usize,
    what: Registered,
) -> Result<(), Stop> {
    let register = |rank: &mut Rank| {
        let span = match what {
            Registered::Arena(memory) => rank.arenas.whole(memory),
            Registered::Buffer(buffer) => {
                let slot = &script.flow.arena.slots[buffer];
                rank.arenas
                    .span(&script.flow.arena, slot.start..slot.offset_of(slot.elements.max(1)))
            }
        };
        rank.comms.register(comm, what, span)
    };
    // Only windows are registered collectively.
    let function = if what == Registered::Arena(Memory::Window) {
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
