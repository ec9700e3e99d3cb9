//! Puts the meetings in rounds. Each comes one round after the last call that any of its ranks made
//! before it. Calls that wait for each other in a circle, as those of a group do, share a round.

use std::collections::HashMap;
use std::ops::Range;

use super::habits::Habits;
use super::matching::{self, Matches};
use super::{Fault, deadlock};
use crate::import::job::{EventId, Job};

/// From here on, an event's round is the number of the fault that holds it up.
const STUCK: u32 = 1 << 31;
const UNSET: u32 = u32::MAX;

pub struct Order {
    ring: Vec<EventId>,
    /// By event. They never fall along a rank.
    rounds: Vec<u32>,
    pub faults: Vec<Fault>,
    /// By event, the first fault of its own meeting.
    pub fault_at: HashMap<EventId, usize>,
    /// By rank, how many calls its file has lost where it is cut.
    pub lost: Vec<u64>,
    /// Calls in different orders, near the end, that may have passed each other.
    pub doubt: Option<Fault>,
}

impl Order {
    pub fn of(job: &Job) -> Self {
        let habits = Habits::new(job);
        let Matches { ring, faults, lost } = matching::matches(job, &habits);
        let numbered = faults.iter().enumerate().rev();
        let fault_at = numbered
            .flat_map(|(number, it)| it.parties.iter().map(move |&id| (id, number)))
            .collect();
        let mut order =
            Self { rounds: vec![UNSET; ring.len()], ring, faults, fault_at, lost, doubt: None };
        order.settle_circles(job, &habits);
        order
    }

    /// `None` for an event that is stuck.
    pub fn round(&self, id: EventId) -> Option<u32> {
        Some(self.rounds[id as usize]).filter(|&round| round < STUCK)
    }

    /// The fault that an event is, or waits for.
    pub fn cause(&self, id: EventId) -> Option<usize> {
        self.rounds[id as usize].checked_sub(STUCK).map(|fault| fault as usize)
    }

    pub fn meeting(&self, id: EventId) -> impl Iterator<Item = EventId> + '_ {
        std::iter::successors(Some(id), move |&last| {
            Some(self.ring[last as usize]).filter(|&next| next != id)
        })
    }

    pub fn in_round(&self, job: &Job, rank: u32, round: u32) -> Range<EventId> {
        self.first_from(job, rank, round)..self.first_from(job, rank, round + 1)
    }

    pub fn stuck(&self, job: &Job, rank: u32) -> Range<EventId> {
        self.first_from(job, rank, STUCK)..job.events_of(rank).end
    }

    fn first_from(&self, job: &Job, rank: u32, round: u32) -> EventId {
        let Range { start, end } = job.events_of(rank);
        start + self.rounds[start as usize..end as usize].partition_point(|&own| own < round) as u32
    }

    /// The call before it, the next of its meeting, and the next of its group.
    fn needs(&self, job: &Job, id: EventId) -> [Option<EventId>; 3] {
        let call = job.call(id);
        let own = job.events_of(call.rank);
        let mate = Some(id + 1)
            .filter(|&next| next < own.end && call.event.is_grouped_with(job.call(next).event));
        [(id > own.start).then(|| id - 1), Some(self.ring[id as usize]), mate]
    }

    /// Tarjan's search for strongly connected components, with a stack of its own.
    fn settle_circles(&mut self, job: &Job, habits: &Habits) {
        let (mut visits, mut visited) = (vec![UNSET; self.ring.len()], 0);
        // Each with the next of its needs to try, and the earliest open visit that it reaches.
        let (mut path, mut open) = (Vec::<(EventId, u8, u32)>::new(), Vec::new());
        for start in 0..self.ring.len() as EventId {
            let mut next = Some(start).filter(|_| visits[start as usize] == UNSET);
            loop {
                if let Some(id) = next.take() {
                    path.push((id, 0, visited));
                    open.push(id);
                    visits[id as usize] = visited;
                    visited += 1;
                }
                let Some((id, tried, earliest)) = path.last_mut() else { break };
                for need in &self.needs(job, *id)[usize::from(*tried)..] {
                    *tried += 1;
                    match need.filter(|&it| self.rounds[it as usize] == UNSET) {
                        Some(need) if visits[need as usize] == UNSET => {
                            next = Some(need);
                            break;
                        }
                        Some(need) => *earliest = visits[need as usize].min(*earliest),
                        None => {}
                    }
                }
                let Some((id, _, earliest)) = path.pop_if(|_| next.is_none()) else { continue };
                if earliest == visits[id as usize] {
                    let first = open.iter().rposition(|&it| it == id).expect("it is open");
                    self.settle(job, habits, &mut open[first..]);
                    open.truncate(first);
                } else if let Some((.., outer)) = path.last_mut() {
                    *outer = earliest.min(*outer);
                }
            }
        }
    }

    /// All that the circle needs from outside itself has its round.
    fn settle(&mut self, job: &Job, habits: &Habits, circle: &mut [EventId]) {
        let before = circle.iter().filter(|&&id| id > job.events_of(job.rank_of(id)).start);
        let before = before.map(|&id| self.rounds[id as usize - 1]).filter(|&round| round != UNSET);
        let own_fault = || {
            circle.iter().filter_map(|id| self.fault_at.get(id)).min().map(|&it| STUCK + it as u32)
        };
        let (held, next) = (
            before.clone().filter(|&round| round >= STUCK).min(),
            before.max().map_or(0, |it| it + 1),
        );
        let round = held.or_else(own_fault).unwrap_or_else(|| {
            match deadlock::find(job, habits, self, circle) {
                Some((fault, false)) => {
                    self.doubt = Some(fault);
                    next
                }
                Some((fault, true)) => {
                    self.faults.push(fault);
                    STUCK + self.faults.len() as u32 - 1
                }
                None => next,
            }
        });
        circle.iter().for_each(|&id| self.rounds[id as usize] = round);
    }
}
