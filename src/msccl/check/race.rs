//! Decides with vector clocks whether conflicting accesses are forced into the trace's order.

use std::collections::BTreeMap;

use super::layout::{Address, Layout};
use super::program::Program;
use super::report::{Kind, Report};
use super::trace::Trace;

/// Clocks cover this many blocks at a time, so that memory does not grow with their number.
const LANES: usize = 16;

/// Accesses of two blocks to one chunk, the earlier first. At least one writes.
pub struct Conflict {
    pub address: Address,
    pub events: [u32; 2],
    pub writes: [bool; 2],
}

pub fn check(
    program: &Program,
    trace: &Trace,
    conflicts: &[Conflict],
    layout: Layout,
    report: &mut Report,
) {
    let block_of = |event: u32| trace.events[event as usize].block as usize;
    let mut batches = BTreeMap::<usize, Vec<&Conflict>>::new();
    for conflict in conflicts {
        batches.entry(block_of(conflict.events[0]) / LANES).or_default().push(conflict);
    }
    // For each event and lane: one past the last event of the lane's block that comes before it.
    let mut clocks = vec![[0u32; LANES]; trace.events.len()];
    for (batch, conflicts) in batches {
        for (id, clock) in (0..).zip(&mut clocks) {
            *clock = [0; LANES];
            if block_of(id) / LANES == batch {
                clock[block_of(id) % LANES] = id + 1;
            }
        }
        for &(later, earlier) in &trace.edges {
            let known = clocks[earlier as usize];
            for (own, known) in clocks[later as usize].iter_mut().zip(known) {
                *own = known.max(*own);
            }
        }
        for &Conflict { address, events: [earlier, later], writes } in conflicts {
            if clocks[later as usize][block_of(earlier) % LANES] > earlier {
                continue;
            }
            let place = |event: u32| trace.events[event as usize].operation(program).place;
            report.add(Kind::Race, place(later), || {
                let [other_does, does] = writes.map(|writes| if writes { "writes" } else { "reads" });
                let (placement, other) = (layout.placement(), place(earlier).with_line());
                format!("{placement}, {does} {address} while {other} {other_does} it: no wait or message orders them")
            });
        }
    }
}
