//! Makes and changes communicators, for all of a thread's ranks together.

use super::agreement::share_id;
use super::script::Script;
use crate::model::{
    Colors, CommChange, Config, Feature, Init, Making, Phase, Promise, WORLD, derive_key,
};
use crate::native::abi::UniqueId;
use crate::native::handles::{Comm, Place};
use crate::native::library::Progress;
use crate::native::naps;
use crate::worker::halt::{Halt, Stop, poll_until};
use crate::worker::rank::{Rank, Standing};
use crate::worker::threads::Driver;

/// What a communicator of all ranks is made from.
pub enum Ids {
    /// Through `ncclCommInitAll`.
    None,
    One(UniqueId),
    Scalable(Vec<UniqueId>),
}

pub fn connect(
    driver: &mut Driver,
    comm: usize,
    ids: &Ids,
    config: Option<&Config>,
) -> Result<(), Stop> {
    let context = driver.context;
    let (library, place) =
        (&context.backend.library, |rank: &Rank| Place { rank: rank.index, ranks: rank.ranks() });
    let connect = |driver: &mut Driver| {
        match ids {
            Ids::None => {
                let made = library
                    .init_all(&context.assignment.devices)
                    .map_err(|error| driver.blame_all(error.into()))?;
                driver
                    .ranks
                    .iter_mut()
                    .zip(made)
                    .for_each(|(rank, made)| rank.comms.put(comm, Some(made)));
            }
            Ids::One(id) => driver.grouped(false, |rank| {
                if rank.comms.all().next().is_none() {
                    rank.comms.id =
                        id.0.iter().fold(0, |hash, &byte| derive_key(hash, byte.into()));
                }
                Ok(keep(rank, comm, Some(library.init(*id, place(rank), config)?)))
            })?,
            Ids::Scalable(ids) => driver.grouped(false, |rank| {
                Ok(keep(rank, comm, Some(library.init_scalable(ids, place(rank), config)?)))
            })?,
        }
        driver.each(|rank| verify(rank, comm, Some(place(rank)), "init", "world"))
    };
    match (context.assignment.layout.init, ids) {
        (Init::Together, _) | (_, Ids::None) => driver.as_one_thread(connect),
        (Init::PerRank, _) => connect(driver),
    }
}

fn keep(rank: &mut Rank, comm: usize, made: Option<(Comm, Progress)>) -> Progress {
    let (made, progress) = made.unzip();
    rank.comms.put(comm, made);
    progress.unwrap_or_default()
}

/// Whether one thread makes all communicators, and `ncclCommInitAll` can serve it.
pub fn can_connect_all_at_once(driver: &Driver) -> bool {
    let (context, layout) = (driver.context, &driver.context.assignment.layout);
    let made = if layout.init == Init::Together {
        context.assignment.devices.len()
    } else {
        driver.ranks.len()
    };
    let makes_all = made == layout.ranks as usize;
    // It refuses a list that names a GPU twice.
    let has_own_devices = !context.is_on_gpu() || context.has_a_gpu_for_each_rank;
    makes_all && layout.blocking && has_own_devices && context.backend.info.has(Feature::InitAll)
}

/// The communicator's number has been bound to a slot.
pub fn make(
    driver: &mut Driver,
    script: &Script,
    comm: usize,
    making: &Making,
) -> Result<(), Stop> {
    let (context, teams, config) =
        (driver.context, &script.flow.teams, script.program.configs.get(&comm));
    let (library, ranks) = (&context.backend.library, context.assignment.layout.ranks);
    let new_id = |driver: &mut Driver, maker| share_id(driver, maker, |_| library.unique_id());
    let Some(parent) = making.parent() else {
        let ids = match *making {
            Making::All => Ids::None,
            Making::Unfinished { ref without } => {
                let id =
                    new_id(driver, (0..ranks).find(|rank| !without.contains(rank)).unwrap_or(0))?;
                driver.enter(Phase::Init);
                return driver.each(|rank| {
                    let place = Place { rank: rank.index, ranks };
                    let made =
                        (!without.contains(&rank.index)).then(|| library.init(id, place, config));
                    keep(rank, comm, made.transpose()?);
                    rank.comms.set_standing(comm, Standing::Unfinished);
                    Ok(())
                });
            }
            Making::Scalable { ids } => {
                let makers = (0..ids.min(ranks)).map(|index| index * ranks / ids.min(ranks));
                Ids::Scalable(makers.map(|maker| new_id(driver, maker)).collect::<Result<_, _>>()?)
            }
            _ => Ids::One(new_id(driver, 0)?),
        };
        driver.enter(Phase::Init);
        return connect(driver, comm, &ids, config);
    };
    let place = |rank: &Rank| {
        teams
            .place(comm, rank.index)
            .map(|(team, own)| Place { rank: own, ranks: team.len() as u32 })
    };
    let grown = match *making {
        Making::Grow { root, .. } => {
            let maker = teams.of(parent)[0][root as usize];
            let id = share_id(driver, maker, |rank| {
                library.id_to_grow(rank.comms.get(parent).expect("it is a member"))
            })?;
            driver.enter(Phase::Init);
            Some((maker, id))
        }
        _ => None,
    };
    driver.grouped(false, |rank| {
        let made = match (making, rank.comms.get(parent), place(rank)) {
            (Making::Split { colors, .. }, Some(parent), _) => {
                Some(library.split(parent, colors[rank.index as usize], config)?)
            }
            (Making::Shrink { without, aborts, .. }, Some(own), Some(_)) => {
                // Last first, as the API does not ask for a sorted list.
                let excluded =
                    without.iter().rev().filter_map(|&it| Some(teams.place(parent, it)?.1));
                Some(library.shrink(own, &Vec::from_iter(excluded), *aborts, config)?)
            }
            (Making::Grow { .. }, own, Some(place)) => {
                let id = grown.as_ref().filter(|(maker, _)| own.is_none() || *maker == rank.index);
                Some(library.grow(own, id.map(|(_, id)| id), place, config)?)
            }
            _ => None,
        };
        if matches!(making, Making::Shrink { aborts: true, .. }) {
            rank.comms.set_standing(parent, Standing::Broken);
        }
        Ok(keep(rank, comm, made))
    })?;
    driver.each(|rank| {
        if place(rank).is_some() && !context.assignment.layout.blocking {
            // The parent tells when the call is done, and the child when it is ready.
            poll_until(|| {
                Ok(rank.comms.get(comm).is_some_and(|it| !it.is_null()) & rank.are_ready()?)
            })?;
        }
        verify(rank, comm, place(rank), &format!("the {}", making.name()), "child")
    })
}

pub fn change(driver: &mut Driver, comm: usize, change: CommChange) -> Result<(), Stop> {
    let call = |rank: &mut Rank| {
        Ok(rank
            .comms
            .get(comm)
            .map(|own| rank.library().change(own, change))
            .transpose()?
            .unwrap_or_default())
    };
    let standing = if change == CommChange::Resume { Standing::Working } else { Standing::Halted };
    if change == CommChange::Revoke {
        let _ending =
            naps::cut_short(driver.ranks.iter_mut().any(|rank| rank.comms.is_broken(comm)));
        driver.side_by_side(|rank| call(rank).and_then(|progress| rank.settle(progress)))?;
    } else {
        driver.grouped(false, call)?;
    }
    driver.each(|rank| {
        rank.comms.set_standing(comm, standing);
        let own = rank.comms.get(comm).filter(|_| change != CommChange::Revoke);
        match own.map(|own| rank.library().is_suspended(own)).transpose()? {
            Some(answer) if answer != (change == CommChange::Suspend) => Err(Halt::broken(
                Promise::KnowsItsRanks,
                format!(
                    "after the {change}, ncclCommMemStats gives {} for whether it is suspended",
                    u8::from(answer)
                ),
            )),
            _ => Ok(()),
        }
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
            rank.comms.discard(comm);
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
