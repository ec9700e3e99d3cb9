//! Workers on their way up or down. Nothing here waits longer than it is told to, so that one thread
//! can follow many sets.
//!
//! A set's deadline runs only once it is urged: until then, others compete with it for the machine.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Workers;
use crate::model::{Case, Target};
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::deadlines::Deadlines;
use crate::supervisor::pool::{PoolError, TICK};
use crate::supervisor::probe::dismiss_probe;
use crate::supervisor::settings::Settings;
use crate::wire::{Command, Reply};

impl Workers {
    pub fn start(
        first: &Case,
        placement: &Placement,
        target: &Target,
        settings: &Settings,
    ) -> Result<Self, PoolError> {
        let mut starting = StartingWorkers::spawn(first, placement, target, settings)?;
        starting.urge();
        while !starting.are_ready() {
            starting.advance(TICK)?;
        }
        Ok(starting.into_workers())
    }

    /// Waits for their teardown, and gives what the library warned of meanwhile.
    pub fn finish(self) -> Result<BTreeSet<String>, PoolError> {
        let mut ending = EndingWorkers::new(self);
        ending.urge();
        loop {
            if let Some(warnings) = ending.advance(TICK)? {
                return Ok(warnings);
            }
        }
    }
}

/// A stage that ends with one reply from each worker.
struct Transit {
    workers: Workers,
    heard: Vec<bool>,
    is_urged: bool,
}

impl Transit {
    fn new(workers: Workers) -> Self {
        Self { heard: vec![false; workers.pool.size()], workers, is_urged: false }
    }

    fn urge(&mut self) {
        if !std::mem::replace(&mut self.is_urged, true) {
            self.workers.pool.restart_deadline();
        }
    }

    fn has_heard_all(&self) -> bool {
        !self.heard.contains(&false)
    }

    fn deadlines(&self) -> Deadlines {
        if self.is_urged { self.workers.deadlines } else { Deadlines::NONE }
    }

    fn poll(&mut self, patience: Duration) -> Result<Option<(usize, Reply)>, PoolError> {
        let deadlines = self.deadlines();
        self.workers.pool.poll(&deadlines, patience)
    }
}

pub struct StartingWorkers {
    transit: Transit,
    has_id: bool,
}

impl StartingWorkers {
    pub fn spawn(
        first: &Case,
        placement: &Placement,
        target: &Target,
        settings: &Settings,
    ) -> Result<Self, PoolError> {
        let workers = Workers::spawn(first, placement, target, settings)?;
        Ok(Self { transit: Transit::new(workers), has_id: false })
    }

    pub fn urge(&mut self) {
        self.transit.urge();
    }

    pub fn are_ready(&self) -> bool {
        self.transit.has_heard_all()
    }

    /// Once they are ready, it only looks whether they still live.
    pub fn advance(&mut self, patience: Duration) -> Result<(), PoolError> {
        let transit = &mut self.transit;
        while let Some((number, reply)) = match transit.has_heard_all() {
            true => transit.workers.pool.poll(&Deadlines::NONE, Duration::ZERO)?,
            false => transit.poll(patience)?,
        } {
            match reply {
                Reply::Id(id) if !self.has_id => {
                    self.has_id = true;
                    dismiss_probe();
                    if transit.workers.pool.size() > 1 {
                        transit.workers.pool.broadcast(&Command::Id(id));
                    }
                }
                Reply::Ready if self.has_id && !transit.heard[number] => {
                    transit.heard[number] = true;
                }
                other => return Err(transit.workers.out_of_turn(number, other)),
            }
        }
        Ok(())
    }

    pub fn workers(&self) -> &Workers {
        &self.transit.workers
    }

    pub fn into_workers(mut self) -> Workers {
        self.transit.workers.pool.restart_deadline();
        self.transit.workers
    }
}

pub struct EndingWorkers {
    transit: Transit,
    warnings: BTreeSet<String>,
}

impl EndingWorkers {
    pub fn new(workers: Workers) -> Self {
        workers.pool.broadcast(&Command::Finish);
        Self { transit: Transit::new(workers), warnings: BTreeSet::new() }
    }

    pub fn urge(&mut self) {
        self.transit.urge();
    }

    /// Once all have exited in good order, gives what the library warned of meanwhile.
    pub fn advance(&mut self, patience: Duration) -> Result<Option<BTreeSet<String>>, PoolError> {
        let transit = &mut self.transit;
        while !transit.has_heard_all() {
            match transit.poll(patience)? {
                None => return Ok(None),
                Some((number, Reply::Finished(warnings))) if !transit.heard[number] => {
                    transit.heard[number] = true;
                    self.warnings.extend(warnings);
                }
                Some((number, other)) => return Err(transit.workers.out_of_turn(number, other)),
            }
        }
        let deadlines = transit.deadlines();
        let have_exited = transit.workers.pool.poll_exit(&deadlines, patience)?;
        Ok(have_exited.then(|| std::mem::take(&mut self.warnings)))
    }

    pub fn workers(&self) -> &Workers {
        &self.transit.workers
    }
}
