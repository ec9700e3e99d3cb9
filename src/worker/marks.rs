//! Events between the groups of a program, which tell in which group a hang is.

use std::collections::BTreeSet;
use std::time::Duration;

use super::launch::Step;
use super::presence;
use super::rank::{Halt, Rank};
use crate::native::runtime::Event;

#[derive(Default)]
pub struct Marks {
    pub events: Vec<Event>,
    /// The group that each event in use follows.
    groups: Vec<usize>,
}

impl Rank {
    pub fn forget_marks(&mut self) {
        self.marks.groups.clear();
        presence::note_finished_groups(0);
    }

    pub fn mark_end_of(&mut self, step: Step) -> Result<(), Halt> {
        for lane in BTreeSet::from_iter(step.calls().map(|(_, call)| step.lane_of(call))) {
            let used = self.marks.groups.len();
            if used == self.marks.events.len() {
                self.marks.events.push(self.runtime().create_event()?);
            }
            self.runtime().record(self.marks.events[used], self.lanes[lane].stream)?;
            self.marks.groups.push(step.number);
        }
        Ok(())
    }

    pub fn show_finished_groups(&self) -> Result<(), Halt> {
        let mut finished = 0;
        for (&group, &event) in self.marks.groups.iter().zip(&self.marks.events) {
            if !self.runtime().wait_for_event(event, Duration::ZERO)? {
                finished = group;
                break;
            }
            finished = group + 1;
        }
        presence::note_finished_groups(finished);
        Ok(())
    }
}
