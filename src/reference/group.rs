//! The calls that a thread has made since its outermost `ncclGroupStart`.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::comm::Comm;
use super::error::{Error, Result, catch};
use super::launch::{self, Operation};
use super::threads::side_by_side;
use crate::native::abi::{IN_PROGRESS, INVALID_ARGUMENT, SUCCESS, Status};

/// A non-blocking communicator launches its first group in the background, and then one in this
/// many, so that callers meet both answers.
const BACKGROUND_PERIOD: usize = 4;

pub type Job = Box<dyn FnOnce(&Comm) -> Result + Send>;

pub enum Request {
    /// A call such as init or split, which may wait for the peers outside any stream.
    Setup(Arc<Comm>, Job),
    Operation(Operation),
    Nothing,
}

#[derive(Default)]
struct Group {
    depth: usize,
    /// A bad argument concerns only its own call. Any other error makes the group's end fail and
    /// drop the other calls.
    refusal: Option<Error>,
    setups: Vec<(Arc<Comm>, Vec<Job>)>,
    operations: Vec<Operation>,
}

thread_local!(static GROUP: RefCell<Group> = RefCell::default());

pub fn start() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

pub fn end() -> Result<Status> {
    let outermost = GROUP.with_borrow_mut(|group| {
        group.depth = group.depth.checked_sub(1).ok_or_else(|| Error::usage("no group is open"))?;
        Ok((group.depth == 0).then(|| std::mem::take(group)))
    })?;
    outermost.map_or(Ok(SUCCESS), Group::commit)
}

/// Adds a call to the open group, or makes it a group of its own.
pub fn submit(request: impl FnOnce() -> Result<Request>) -> Result<Status> {
    let request = request();
    let added = GROUP.with_borrow_mut(|group| {
        group.depth += 1;
        request.map(|request| group.add(request)).inspect_err(|error| {
            if error.status != INVALID_ARGUMENT {
                group.refusal.get_or_insert_with(|| error.clone());
            }
        })
    });
    added.and(end())
}

impl Group {
    fn add(&mut self, request: Request) {
        match request {
            Request::Setup(comm, job) => {
                match self.setups.iter_mut().find(|(other, _)| Arc::ptr_eq(other, &comm)) {
                    Some((_, jobs)) => jobs.push(job),
                    None => self.setups.push((comm, vec![job])),
                }
            }
            Request::Operation(operation) => self.operations.push(operation),
            Request::Nothing => {}
        }
    }

    /// Whether the group may run, and if so whether it blocks.
    fn check(&self) -> Result<bool> {
        if let Some(refusal) = &self.refusal {
            return Err(refusal.clone());
        }
        let comms = self.setups.iter().map(|(comm, _)| comm);
        let comms = comms.chain(self.operations.iter().map(|operation| &operation.comm));
        let mut modes = comms.map(|comm| comm.settings.blocking);
        let blocking = modes.next().unwrap_or(true);
        if modes.any(|other| other != blocking) {
            return Err(Error::usage("a group mixes blocking and non-blocking communicators"));
        }
        Ok(blocking)
    }

    fn commit(self) -> Result<Status> {
        let checked = self.check();
        let Self { setups, operations, .. } = self;
        let prepared = checked.and_then(|blocking| Ok((blocking, launch::prepare(operations)?)));
        let (blocking, batches) = prepared.inspect_err(|error| {
            let never_joined = setups.iter().filter(|(comm, _)| comm.connected().is_err());
            never_joined.for_each(|(comm, _)| comm.fail(error));
        })?;

        if blocking {
            side_by_side(setups, set_up)?;
            return launch::start(batches).map(|()| SUCCESS);
        }
        let mut status = if setups.is_empty() { SUCCESS } else { IN_PROGRESS };
        for setup in setups {
            Comm::in_background(vec![Arc::clone(&setup.0)], || set_up(setup))?;
        }
        let comms: Vec<_> = batches.iter().flat_map(launch::Batch::comms).cloned().collect();
        let due = |comm: &&Arc<Comm>| {
            comm.launches.fetch_add(1, Relaxed).is_multiple_of(BACKGROUND_PERIOD)
        };
        if comms.iter().filter(due).count() > 0
            && !batches.iter().any(launch::Batch::is_synchronous)
        {
            Comm::in_background(comms, || launch::start(batches))?;
            status = IN_PROGRESS;
        } else {
            launch::start(batches)?;
        }
        Ok(status)
    }
}

fn set_up((comm, jobs): (Arc<Comm>, Vec<Job>)) -> Result {
    catch(|| jobs.into_iter().try_for_each(|job| job(&comm))).inspect_err(|error| comm.fail(error))
}
