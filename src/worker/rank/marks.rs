//! Events between the launches of a program, which tell in which of them a hang is.

use std::time::Duration;

use crate::native::runtime::{Event, EventUse, Runtime, Stream};
use crate::worker::halt::Halt;
use crate::worker::presence;

#[derive(Default)]
pub struct Marks {
    events: Vec<Event>,
    /// The launch that each event in use follows.
    launches: Vec<usize>,
}

impl Marks {
    /// So many launches of this repetition are known to have finished.
    pub fn restart(&mut self, finished: usize) {
        self.launches.clear();
        presence::note_finished_groups(finished);
    }

    pub fn mark_end(
        &mut self,
        launch: usize,
        runtime: &dyn Runtime,
        stream: &Stream,
    ) -> Result<(), Halt> {
        let used = self.launches.len();
        if used == self.events.len() {
            self.events.push(runtime.create_event(EventUse::Ordering)?);
        }
        self.launches.push(launch);
        Ok(runtime.record(&self.events[used], stream)?)
    }

    pub fn show_finished(&self, runtime: &dyn Runtime) -> Result<(), Halt> {
        let mut finished = None;
        for (&launch, event) in self.launches.iter().zip(&self.events) {
            let has_finished = runtime.wait_for_event(event, Duration::ZERO)?;
            finished = Some(launch + usize::from(has_finished));
            if !has_finished {
                break;
            }
        }
        finished.into_iter().for_each(presence::note_finished_groups);
        Ok(())
    }

    pub fn free(self, runtime: &dyn Runtime) -> Result<(), Halt> {
        Ok(self.events.into_iter().try_for_each(|event| runtime.destroy_event(event))?)
    }
}
