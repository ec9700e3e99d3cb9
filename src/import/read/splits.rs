//! Finds the children of the recorder's splits. RCCL often records a split before it knows the child's
//! pointer, which then first appears on a call.

use std::collections::{BTreeMap, HashMap};

use super::trace::{Origin, Seat, Trace};
use crate::import::job::Kind;
use crate::model::derive_key;

/// Of splits of splits.
const MOST_GENERATIONS: usize = 8;

/// One rank's call of `ncclCommSplit`.
pub struct Split {
    pub parent: u32,
    /// How many splits of the parent came before it.
    pub number: u64,
    pub color: i64,
    pub key: i64,
    pub place: u32,
    /// Its seat, once that is known.
    pub child: Option<u32>,
}

/// The same on every rank of a communicator whose origin is known.
fn identity(trace: &Trace, seat: u32) -> Option<u64> {
    match trace.seats[seat as usize].origin {
        Origin::Id(id) => Some(id),
        Origin::Child { parent, number, color } => {
            Some(derive_key(derive_key(identity(trace, parent)?, number?), color as u64))
        }
        Origin::Unknown => None,
    }
}

/// Colours and keys tell each child's rank and size, and a call states those too.
pub fn adopt_children(trace: &mut Trace) -> Result<(), String> {
    let mut first_calls = HashMap::<u32, (Kind, u64)>::new();
    for event in
        trace.processes.iter().flat_map(|it| &it.events).filter(|_| !trace.splits.is_empty())
    {
        let shape = trace.catalogue.shapes[event.shape as usize];
        first_calls.entry(shape.seat).or_insert((shape.kind, event.count));
    }
    for _ in 0..MOST_GENERATIONS {
        let mut families = BTreeMap::<_, Vec<Split>>::new();
        for split in std::mem::take(&mut trace.splits) {
            match identity(trace, split.parent) {
                Some(parent) => {
                    families.entry((split.number, parent, split.color)).or_default().push(split)
                }
                None => trace.splits.push(split),
            }
        }
        let mut families = Vec::from_iter(families.into_values());
        for family in &mut families {
            family.sort_by_key(|it| (it.key, trace.seats[it.parent as usize].position));
        }
        pair_with_seats(trace, &mut families, &first_calls);
        for family in families.iter().filter(|it| it.iter().any(|split| split.child.is_some())) {
            for (rank, &Split { parent, number, color, place, child, .. }) in (0..).zip(family) {
                let origin = Origin::Child { parent, number: Some(number), color };
                let Seat { process, device, .. } = trace.seats[parent as usize];
                let position = (rank, family.len() as u32);
                match child {
                    Some(child) => trace.seats[child as usize].origin = origin,
                    None => {
                        trace.add_seat(Seat::new(process, device, origin, position, place))?;
                    }
                }
            }
        }
    }
    Ok(())
}

/// Seats that fit only one split go first. Each of the others then takes the family that began
/// with the same call, or else the earliest.
fn pair_with_seats(
    trace: &Trace,
    families: &mut [Vec<Split>],
    first_calls: &HashMap<u32, (Kind, u64)>,
) {
    let mut open = HashMap::<_, Vec<usize>>::new();
    let mut is_taken = vec![false; trace.seats.len()];
    for (number, family) in families.iter().enumerate() {
        for (rank, split) in (0..).zip(family) {
            let (parent, position) =
                (&trace.seats[split.parent as usize], (rank, family.len() as u32));
            match split.child {
                Some(child) => is_taken[child as usize] = true,
                None => {
                    open.entry((parent.process, parent.device, position)).or_default().push(number)
                }
            }
        }
    }
    let key = |seat: &Seat| (seat.process, seat.device, seat.position);
    let mut orphans =
        Vec::from_iter((0u32..).zip(&trace.seats).filter(|(_, it)| it.origin == Origin::Unknown));
    orphans.retain(|&(number, seat)| !is_taken[number as usize] && open.contains_key(&key(seat)));
    orphans.sort_by_key(|(_, seat)| open[&key(seat)].len());
    for (number, seat) in orphans {
        let (candidates, rank) = (open.entry(key(seat)).or_default(), seat.position.0 as usize);
        let likeness = |family: &[Split]| {
            let known = family.iter().find_map(|it| first_calls.get(&it.child?));
            known
                .map(|it| Some(it) == first_calls.get(&number))
                .map_or(1, |is_same| 2 * u8::from(!is_same))
        };
        let earlier =
            candidates.iter().enumerate().filter(|(_, it)| families[**it][rank].place < seat.place);
        if let Some((index, _)) = earlier.min_by_key(|(_, it)| likeness(&families[**it])) {
            families[candidates.remove(index)][rank].child = Some(number);
        }
    }
}
