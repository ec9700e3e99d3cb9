//! Joins the seats of all processes into communicators, and those into jobs.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::trace::{Origin, Seat, Trace};
use super::{groups, numbering, splits};
use crate::import::job::{Comm, Form, Job, Kind, Rank, Seating, Shape};
use crate::model::Datatype;

/// So many places in all communicators together may be without a record.
const MOST_EMPTY_PLACES: usize = 4_000_000;

/// A communicator, with the seat at each of its ranks.
pub struct Table {
    pub seats: Vec<Option<u32>>,
    pub is_child: bool,
}

impl Table {
    pub fn taken(&self) -> impl Iterator<Item = u32> + '_ {
        self.seats.iter().flatten().copied()
    }
}

/// One rank of a job: a process, its device, and which of its ranks on that device.
pub type Actor = (usize, u32, usize);

pub fn jobs(mut trace: Trace) -> Result<(Vec<Job>, Vec<String>), String> {
    splits::adopt_children(&mut trace)?;
    let tables = tables(&trace)?;
    let actors = actors(&trace, &tables);
    let (mut notes, mut drafts) = (trace.notes(), Vec::new());
    if trace.seats.iter().any(|seat| seat.origin == Origin::Unknown) && tables.len() > 1 {
        notes.push("Some communicators have no id in the record, so they were matched by their size and order.".to_owned());
    }
    trace.catalogue.seats = vec![Seating::default(); trace.seats.len()];
    // By seat: its job, and its rank there.
    let mut homes = vec![(0, 0); trace.seats.len()];
    for related in related_tables(tables, &actors) {
        let numbered = numbering::number(&trace, &related, &actors, &mut notes);
        let mut ranks = Vec::from_iter((0..numbered.size).map(|_| Rank::default()));
        for (comm, (table, members)) in related.iter().zip(&numbered.members).enumerate() {
            for (own, seat) in
                (0..).zip(&table.seats).filter_map(|(own, seat)| Some((own, (*seat)? as usize)))
            {
                let (&Seat { process, device, is_ended, .. }, rank) =
                    (&trace.seats[seat], members[own as usize] as usize);
                trace.catalogue.seats[seat] = Seating { comm, own, is_ended };
                homes[seat] = (drafts.len(), rank);
                ranks[rank].source.get_or_insert_with(|| trace.processes[process].source.clone());
                ranks[rank].device = Some(device);
            }
        }
        for table in related.iter().filter(|table| table.seats.contains(&None)) {
            add_unfinished_init(&mut trace, table)?;
        }
        let comm =
            |(table, members): (&Table, _)| Comm { members, is_child: table.is_child, name: None };
        drafts.push((ranks, Vec::from_iter(related.iter().zip(numbered.members).map(comm))));
    }
    for process in trace.processes {
        let home = |shape: u32| homes[trace.catalogue.shapes[shape as usize].seat as usize];
        let first = process.events.first().map(|event| home(event.shape));
        // Most processes hold one rank, and their events need no copy.
        match first.filter(|&first| process.events.iter().all(|event| home(event.shape) == first)) {
            Some((job, rank)) => drafts[job].0[rank].events = process.events,
            None => process.events.into_iter().for_each(|event| {
                let (job, rank) = home(event.shape);
                drafts[job].0[rank].events.push(event);
            }),
        }
    }
    let catalogue = Rc::new(trace.catalogue);
    let job = |(mut ranks, comms): (Vec<Rank>, _)| {
        for rank in ranks.iter_mut().filter(|_| trace.form == Form::Log && !trace.has_groups) {
            groups::infer(&mut rank.events, &catalogue);
        }
        Job::new(trace.form, trace.has_groups, ranks, comms, catalogue.clone())
    };
    Ok((drafts.into_iter().map(job).filter(|job| job.event_count() > 0).collect(), notes))
}

/// The ranks that began an init which another never joined are still in it.
fn add_unfinished_init(trace: &mut Trace, table: &Table) -> Result<(), String> {
    if table.taken().any(|seat| trace.seats[seat as usize].is_made) {
        return Ok(());
    }
    table.taken().try_for_each(|seat| {
        let Seat { process, place, .. } = trace.seats[seat as usize];
        trace.add(process, Shape::new(seat, Kind::Init, Datatype::U8), 0, place).map(drop)
    })
}

/// A seat joins the first communicator of its origin in which its place is free, since an id or a
/// colour can be used again. Parents come before their children.
fn tables(trace: &Trace) -> Result<Vec<Table>, String> {
    let (mut tables, mut table_of) = (Vec::<Table>::new(), Vec::new());
    let (mut alike, mut turns, mut unnamed) =
        (HashMap::<_, Vec<usize>>::new(), HashMap::new(), HashMap::new());
    let mut empty = 0;
    for (number, seat) in (0..).zip(&trace.seats) {
        let origin = match seat.origin {
            Origin::Child { parent, number, color } => {
                Origin::Child { parent: table_of[parent as usize], number, color }
            }
            other => other,
        };
        let (rank, size) = seat.position;
        let order = match origin {
            Origin::Unknown => {
                *unnamed.entry((seat.process, seat.device)).and_modify(|it| *it += 1).or_insert(0)
            }
            _ => 0,
        };
        let of_origin = alike.entry((origin, size, order)).or_default();
        let turn = *turns.entry((origin, size, order, rank)).and_modify(|it| *it += 1).or_insert(0);
        if turn == of_origin.len() {
            of_origin.push(tables.len());
            tables.push(Table {
                seats: vec![None; size as usize],
                is_child: matches!(origin, Origin::Child { .. }),
            });
            empty += size as usize;
        }
        empty -= 1;
        if empty > MOST_EMPTY_PLACES {
            return Err(format!(
                "the communicators have more than the limit of {MOST_EMPTY_PLACES} ranks without a record"
            ));
        }
        let earlier =
            tables[of_origin[0]].seats[rank as usize].map(|it| trace.seats[it as usize].process);
        earlier.map_or(Ok(()), |earlier| refuse_copy(trace, earlier, seat.process))?;
        tables[of_origin[turn]].seats[rank as usize] = Some(number);
        table_of.push(of_origin[turn] as u32);
    }
    Ok(tables)
}

/// As when a launcher has written each line both to a rank's file and to a common one.
fn refuse_copy(trace: &Trace, earlier: usize, later: usize) -> Result<(), String> {
    let [a, b] = [earlier, later].map(|process| &trace.processes[process].source);
    match earlier != later && a.process.is_some() && (&a.host, a.process) == (&b.host, b.process) {
        true => Err(format!(
            "{} and {} record the same process; name only one",
            a.file.display(),
            b.file.display()
        )),
        false => Ok(()),
    }
}

/// By seat. A child's is its parent's.
fn actors(trace: &Trace, tables: &[Table]) -> Vec<Actor> {
    let mut actors = Vec::from_iter(trace.seats.iter().map(|seat| (seat.process, seat.device, 0)));
    for table in tables {
        let mut sharing = HashMap::new();
        for seat in table.taken() {
            let Seat { process, device, origin, .. } = trace.seats[seat as usize];
            let nth = *sharing.entry((process, device)).and_modify(|it| *it += 1).or_insert(0);
            actors[seat as usize] = match origin {
                Origin::Child { parent, .. } => actors[parent as usize],
                _ => (process, device, nth),
            };
        }
    }
    actors
}

/// Communicators that share a rank belong to one job. A log holds several after a restart.
fn related_tables(tables: Vec<Table>, actors: &[Actor]) -> Vec<Vec<Table>> {
    fn first_of(links: &mut [usize], mut table: usize) -> usize {
        while links[table] != table {
            links[table] = links[links[table]];
            table = links[table];
        }
        table
    }
    let (mut links, mut met) = (Vec::from_iter(0..tables.len()), HashMap::new());
    for (number, table) in tables.iter().enumerate() {
        for seat in table.taken() {
            let other = *met.entry(actors[seat as usize]).or_insert(number);
            let (a, b) = (first_of(&mut links, number), first_of(&mut links, other));
            links[a.max(b)] = a.min(b);
        }
    }
    let mut jobs = BTreeMap::<usize, Vec<Table>>::new();
    for (number, table) in tables.into_iter().enumerate() {
        jobs.entry(first_of(&mut links, number)).or_default().push(table);
    }
    jobs.into_values().collect()
}
