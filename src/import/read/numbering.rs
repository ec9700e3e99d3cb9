//! Gives each process its rank in the job, which a log does not state.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::seats::{Actor, Table};
use super::trace::Trace;
use crate::model::{map_of, set_of};

pub struct Numbered {
    pub size: u32,
    /// For each table, the rank at each of its places.
    pub members: Vec<Vec<u32>>,
}

/// The ranks are those of the largest communicator, if every process is in it.
pub fn number(
    trace: &Trace,
    tables: &[Table],
    actors: &[Actor],
    notes: &mut Vec<String>,
) -> Numbered {
    let actor = |seat: u32| actors[seat as usize];
    let all = set_of(tables.iter().flat_map(Table::taken).map(actor));
    let world = tables.iter().min_by_key(|it| Reverse((it.seats.len(), it.taken().count())));
    let world = world.expect("a job has a communicator");
    let mut order = Vec::from_iter(world.seats.iter().map(|seat| seat.map(actor)));
    let outside = Vec::from_iter(all.difference(&set_of(order.iter().flatten().copied())).copied());
    let has_world = outside.len() <= order.iter().filter(|it| it.is_none()).count();
    if has_world {
        order
            .iter_mut()
            .filter(|it| it.is_none())
            .zip(outside)
            .for_each(|(place, actor)| *place = Some(actor));
    } else {
        order = consistent_order(trace, tables, actors, &all).into_iter().map(Some).collect();
        notes.push(
            "No communicator holds all processes, so ranks were numbered by their order in the \
            communicators, and then by host, GPU and file."
                .to_owned(),
        );
    }
    let rank_of =
        map_of(order.iter().zip(0u32..).filter_map(|(actor, rank)| Some(((*actor)?, rank))));
    let mut memberships = vec![0usize; order.len()];
    tables
        .iter()
        .flat_map(Table::taken)
        .for_each(|seat| memberships[rank_of[&actor(seat)] as usize] += 1);
    let mut members = Vec::new();
    for table in tables {
        let known =
            Vec::from_iter(table.seats.iter().map(|seat| seat.map(|it| rank_of[&actor(it)])));
        let mut inside = HashSet::<u32>::from_iter(known.iter().flatten().copied());
        // The rank of an empty place is in fewer communicators than the others there, or has no record.
        let fewest = inside.iter().map(|&rank| memberships[rank as usize]).min().unwrap_or(0);
        let is_made = table.taken().any(|seat| trace.seats[seat as usize].is_made);
        let may_be_it = |&rank: &u32| {
            has_world
                || !is_made
                || order[rank as usize].is_none()
                || memberships[rank as usize] < fewest
        };
        let mut candidates = Vec::new();
        if known.contains(&None) {
            candidates.extend((0..order.len() as u32).filter(may_be_it));
            candidates.sort_by_key(|&rank| Reverse((memberships[rank as usize], rank)));
        }
        let mut stand_in = || {
            let rank = std::iter::from_fn(|| candidates.pop()).find(|&rank| inside.insert(rank));
            let rank = rank.unwrap_or_else(|| {
                order.push(None);
                memberships.push(0);
                order.len() as u32 - 1
            });
            memberships[rank as usize] += 1;
            rank
        };
        members.push(known.into_iter().map(|rank| rank.unwrap_or_else(&mut stand_in)).collect());
    }
    Numbered { size: order.len() as u32, members }
}

/// An order in which every communicator's ranks ascend, as far as there is one.
fn consistent_order(
    trace: &Trace,
    tables: &[Table],
    actors: &[Actor],
    all: &BTreeSet<Actor>,
) -> Vec<Actor> {
    // The lengths put `node2` before `node10`.
    let key = |actor @ (process, device, _): Actor| {
        let source = &trace.processes[process].source;
        let host = source.host.as_deref().unwrap_or_default();
        (
            host.len(),
            host,
            device,
            source.file.as_os_str().len(),
            &source.file,
            source.process,
            actor,
        )
    };
    let (mut followers, mut leaders) =
        (BTreeMap::<Actor, Vec<Actor>>::new(), BTreeMap::<Actor, usize>::new());
    for table in tables {
        let ranks = Vec::from_iter(table.taken().map(|seat| actors[seat as usize]));
        for pair in ranks.windows(2) {
            followers.entry(pair[0]).or_default().push(pair[1]);
            *leaders.entry(pair[1]).or_default() += 1;
        }
    }
    let mut open = set_of(all.iter().map(|actor| (leaders.contains_key(actor), key(*actor))));
    let mut order = Vec::new();
    while let Some((_, (.., actor))) = open.pop_first() {
        order.push(actor);
        for follower in followers.remove(&actor).unwrap_or_default() {
            let left = leaders.entry(follower).and_modify(|left| *left -= 1).or_default();
            if *left == 0 && open.remove(&(true, key(follower))) {
                open.insert((false, key(follower)));
            }
        }
    }
    order
}
