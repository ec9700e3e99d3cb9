//! Makes communicators, allocations and registrations, for all of a thread's ranks together.

use super::agreement::share_new_id;
use super::script::Script;
use crate::model::{Colors, Function, Init, Memory, Phase, Promise, WORLD, derive_key};
use crate::native::abi::UniqueId;
use crate::native::handles::Place;
use crate::worker::halt::{Halt, Stop, poll_until};
use crate::worker::rank::{Rank, Registered};
use crate::worker::threads::Driver;

/// Makes a communicator of all ranks: with no id, through `ncclCommInitAll`.
pub fn connect(driver: &mut Driver, comm: usize, id: Option<UniqueId>) -> Result<(), Stop> {
    let context = driver.context;
    let connect = |driver: &mut Driver| {
        let place = |rank: &Rank| Place { rank: rank.index, ranks: rank.ranks() };
        if let Some(id) = id {
            driver.grouped(false, |rank| {
                let (made, progress) =
                    rank.library().init(id, place(rank), context.assignment.layout.blocking)?;
                if rank.comms.all().next().is_none() {
                    rank.comms.id =
                        id.0.iter().fold(0, |hash, &byte| derive_key(hash, byte.into()));
                }
                rank.comms.put(comm, Some(made));
                Ok(progress)
            })?;
        } else {
            let made = context.backend.library.init_all(&context.assignment.devices);
            let made = made.map_err(|error| driver.blame_all(error.into()))?;
            driver
                .ranks
                .iter_mut()
                .zip(made)
                .for_each(|(rank, made)| rank.comms.put(comm, Some(made)));
        }
        driver.each(|rank| verify(rank, comm, Some(place(rank)), "init", "world"))
    };
    match context.assignment.layout.init {
        Init::PerRank => connect(driver),
        Init::Together => driver.as_one_thread(connect),
    }
}

/// Whether one thread makes all communicators, and `ncclCommInitAll` can serve it.
pub fn can_connect_all_at_once(driver: &Driver) -> bool {
    let (context, layout) = (driver.context, &driver.context.assignment.layout);
    let makes_all = layout.init == Init::Together || driver.ranks.len() == layout.ranks as usize;
    // It refuses a list that names a GPU twice.
    let has_own_devices = !context.is_on_gpu() || context.has_a_gpu_for_each_rank;
    makes_all && layout.blocking && has_own_devices && context.backend.library.has_init_all()
}

/// Makes a communicator of all ranks that belongs to the case.
pub fn init(driver: &mut Driver, comm: usize, at_once: bool) -> Result<(), Stop> {
    let id = if at_once { None } else { Some(share_new_id(driver)?) };
    driver.ranks.iter_mut().for_each(|rank| rank.comms.bind_to_case(comm));
    driver.enter(Phase::Init);
    connect(driver, comm, id)
}

pub fn split(
    driver: &mut Driver,
    script: &Script,
    comm: usize,
    parent: usize,
    colors: &Colors,
) -> Result<(), Stop> {
    driver.grouped(false, |rank| {
        let split = rank
            .comms
            .get(parent)
            .map(|parent| rank.library().split(parent, colors[rank.index as usize]));
        let (child, progress) = split.transpose()?.unzip();
        rank.comms.put(comm, child);
        Ok(progress.unwrap_or_default())
    })?;
    driver.each(|rank| {
        let place = script.flow.teams.place(comm, rank.index);
        let place = place.map(|(team, own)| Place { rank: own, ranks: team.len() as u32 });
        if place.is_some() && !rank.context.assignment.layout.blocking {
            // The parent tells when the split is done, and the child when it is ready.
            poll_until(|| {
                Ok(rank.comms.get(comm).is_some_and(|it| !it.is_null()) & rank.are_ready()?)
            })?;
        }
        verify(rank, comm, place, "the split", "child")
    })
}

/// Holds a new communicator to the place that the rank should have in it.
fn verify(
    rank: &mut Rank,
    comm: usize,
    expected: Option<Place>,
    maker: &str,
    name: &str,
) -> Result<(), Halt> {
    let wrong = |detail: String| Err(Halt::broken(Promise::KnowsItsRanks, detail));
    let (made, expected) = match (rank.comms.get(comm).filter(|made| !made.is_null()), expected) {
        (Some(made), Some(expected)) => (made, expected),
        (Some(_), None) => return wrong("a split with no color gave a communicator".to_owned()),
        (None, Some(_)) => return wrong(format!("{maker} succeeded but gave a null communicator")),
        (None, None) => {
            rank.comms.put(comm, None);
            return Ok(());
        }
    };
    let actual = rank.library().place(made)?;
    if actual != expected {
        return wrong(format!(
            "the {name} communicator says rank {} of {}, expected rank {} of {}",
            actual.rank as i32, actual.ranks as i32, expected.rank, expected.ranks
        ));
    }
    match rank.context.is_on_gpu().then(|| rank.library().device(made)).flatten().transpose()? {
        Some(device) if device != rank.device => {
            wrong(format!("the {name} communicator says device {device}, not {}", rank.device))
        }
        _ => Ok(()),
    }
}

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

/// Binds a split of the world to the child that an earlier case made, or that later ones can use.
/// Gives whether it has yet to be made, or `None` if it cannot be kept.
pub fn keep_split(
    driver: &mut Driver,
    comm: usize,
    parent: usize,
    colors: &Colors,
) -> Option<bool> {
    let ranks = driver.ranks.iter_mut().filter(|_| parent == WORLD);
    ranks.map(|rank| rank.comms.bind_to_kept(comm, colors)).last().flatten()
}
