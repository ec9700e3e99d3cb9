use std::cell::RefCell;
use std::rc::Rc;

use super::error::Error;
use crate::model::{CallError, Origin, Symptom};
use crate::native::memory::Allocation;
use crate::worker::halt::Halt;
use crate::worker::rank::Rank;

/// One rank's end of a communicator. Every collective returns once its result is in place.
pub struct Communicator<'rank> {
    pub(super) rank: RefCell<&'rank mut Rank>,
    pub(super) allocations: RefCell<Vec<Rc<Allocation>>>,
    fatal: RefCell<Option<Halt>>,
}

impl<'rank> Communicator<'rank> {
    pub(super) fn new(rank: &'rank mut Rank) -> Self {
        Self { rank: rank.into(), allocations: RefCell::default(), fatal: RefCell::default() }
    }

    pub(super) fn close(self) -> (Vec<Allocation>, Option<Halt>) {
        (
            self.allocations.into_inner().into_iter().filter_map(Rc::into_inner).collect(),
            self.fatal.into_inner(),
        )
    }

    /// A hash of the library's unique id: the same on every rank of this communicator.
    pub fn id(&self) -> u64 {
        self.rank.borrow().comms.id
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank.borrow().index as usize
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.rank.borrow().ranks() as usize
    }

    /// After one failure, work may still be in flight, so every later use gives the same error.
    pub(super) fn with_rank<T>(
        &self,
        work: impl FnOnce(&mut Rank) -> Result<T, Halt>,
    ) -> Result<T, Error> {
        let mut fatal = self.fatal.borrow_mut();
        match &*fatal {
            Some(halt) => Err(error_of(halt)),
            None => work(&mut self.rank.borrow_mut()).map_err(|halt| error_of(fatal.insert(halt))),
        }
    }
}

fn error_of(halt: &Halt) -> Error {
    match halt {
        Halt::Failed(Symptom::CallFailed(error)) => {
            let CallError { origin, call, code, message } = error.clone();
            match origin {
                Origin::Library => Error::Library { call, code, message },
                Origin::Runtime => Error::Runtime { call, code, message },
            }
        }
        Halt::Failed(other) => Error::Failed(format!("{other:?}")),
        Halt::Cancelled => Error::Cancelled,
    }
}
