//! A rank's communicators, and the memory that is registered with them.

use crate::model::{CallError, Colors, CommEnd, Registered, WORLD, status};
use crate::native::handles::{Comm, Registration};
use crate::native::library::{Library, Progress};
use crate::native::memory::Span;
use crate::native::naps;
use crate::worker::halt::{Halt, poll_until};

/// The slot of the world that the worker starts with. The kept splits follow, and then those that
/// belong to the case in hand.
const HOME: usize = 0;
const MOST_KEPT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Working,
    /// Suspended or revoked, so there is nothing to finalize.
    Halted,
    /// It has lost a peer, so it may report that, and only an abort can end it.
    Broken,
    /// Its init stays in progress until it is aborted.
    Unfinished,
}

struct Held {
    comm: Comm,
    standing: Standing,
    registrations: Vec<(Registered, Registration)>,
}

pub struct Communicators {
    library: &'static Library,
    /// A hash of the world's unique id.
    pub id: u64,
    /// Empty where this rank joined no child.
    slots: Vec<Option<Held>>,
    /// The slot of each communicator of the program in hand.
    bound: Vec<usize>,
    /// Splitting is slow, so children of the world are kept for later cases.
    kept: Vec<Colors>,
}

impl Communicators {
    pub fn new(library: &'static Library) -> Self {
        Self { library, id: 0, slots: Vec::new(), bound: vec![HOME], kept: Vec::new() }
    }

    fn held(&mut self, comm: usize) -> Option<&mut Held> {
        self.slots.get_mut(*self.bound.get(comm)?)?.as_mut()
    }

    /// `None` if this rank is not in it.
    pub fn get(&self, comm: usize) -> Option<&Comm> {
        Some(&self.slots.get(*self.bound.get(comm)?)?.as_ref()?.comm)
    }

    pub fn home(&self) -> &Comm {
        &self.slots[HOME].as_ref().expect("the rank has started").comm
    }

    /// Those that the library has made.
    pub fn all(&self) -> impl Iterator<Item = &Comm> {
        self.slots.iter().flatten().map(|held| &held.comm).filter(|comm| !comm.is_null())
    }

    /// Whether none has a call in progress. Fails if one has an error that it should not have.
    pub fn are_ready(&self) -> Result<bool, Halt> {
        let is_made = |held: &&Held| !held.comm.is_null() && held.standing != Standing::Unfinished;
        self.slots.iter().flatten().filter(is_made).try_fold(true, |all, held| {
            match self.library.is_ready(&held.comm) {
                Err(error) if held.standing != Standing::Working && is_loss(&error) => Ok(all),
                answer => Ok(answer? && all),
            }
        })
    }

    pub fn set_standing(&mut self, comm: usize, standing: Standing) {
        self.held(comm).into_iter().for_each(|held| held.standing = standing);
    }

    pub fn is_broken(&mut self, comm: usize) -> bool {
        self.held(comm).is_some_and(|held| held.standing == Standing::Broken)
    }

    /// 0 if there is none.
    pub fn handle(&self, comm: usize, what: Registered) -> usize {
        let mut all = self.slots[self.bound[comm]].iter().flat_map(|held| &held.registrations);
        all.find(|(own, _)| *own == what).map_or(0, |(_, it)| it.handle())
    }

    fn bind(&mut self, comm: usize, slot: usize) {
        self.bound.resize(self.bound.len().max(comm + 1), HOME);
        self.bound[comm] = slot;
    }

    /// What is put under this number from now on belongs to the case.
    pub fn bind_to_case(&mut self, comm: usize) {
        self.bind(comm, 1 + MOST_KEPT + comm);
    }

    /// Gives whether the split has yet to be made, or `None` if it cannot be kept.
    pub fn bind_to_kept(&mut self, comm: usize, colors: &Colors) -> Option<bool> {
        let known = self.kept.iter().position(|kept| kept == colors);
        let place = known.unwrap_or(self.kept.len());
        if place == MOST_KEPT || self.bound[WORLD] != HOME {
            return None;
        }
        self.kept.extend(known.is_none().then(|| colors.clone()));
        self.bind(comm, 1 + place);
        Some(known.is_none())
    }

    pub fn put(&mut self, comm: usize, made: Option<Comm>) {
        let slot = self.bound[comm];
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        self.slots[slot] =
            made.map(|comm| Held { comm, standing: Standing::Working, registrations: Vec::new() });
    }

    /// This rank has joined no child.
    pub fn discard(&mut self, comm: usize) {
        let held = self.slots.get_mut(self.bound[comm]).and_then(Option::take);
        held.into_iter().for_each(|held| held.comm.discard());
    }

    /// Does nothing if it is registered already.
    pub fn register(
        &mut self,
        comm: usize,
        what: Registered,
        span: Span,
    ) -> Result<Progress, Halt> {
        let library = self.library;
        let is_new = |held: &&mut Held| !held.registrations.iter().any(|(own, _)| *own == what);
        let Some(held) = self.held(comm).filter(is_new) else { return Ok(Progress::Done) };
        let (registration, progress) = library.register(&held.comm, span, what.is_window())?;
        held.registrations.push((what, registration));
        Ok(progress)
    }

    /// Whether the library was asked to register it, and gave no handle.
    pub fn has_declined(&mut self, comm: usize, what: Registered) -> bool {
        self.held(comm).is_some_and(|held| {
            held.registrations.iter().any(|(own, it)| *own == what && it.handle() == 0)
        })
    }

    pub fn deregister(&mut self, comm: usize, what: Registered) -> Result<(), Halt> {
        let library = self.library;
        self.held(comm).map_or(Ok(()), |held| held.deregister(library, |own| own == what))
    }

    pub fn deregister_everywhere(
        &mut self,
        is_chosen: impl Fn(Registered) -> bool,
    ) -> Result<(), Halt> {
        let mut all = self.slots.iter_mut().flatten();
        all.try_for_each(|held| held.deregister(self.library, &is_chosen))
    }

    /// For one that belongs to the case.
    pub fn end(&mut self, comm: usize, end: CommEnd) -> Result<(), Halt> {
        let slot = std::mem::replace(&mut self.bound[comm], HOME);
        self.slots
            .get_mut(slot)
            .and_then(Option::take)
            .map_or(Ok(()), |held| held.end(self.library, end))
    }

    /// Children first.
    pub fn destroy_all(&mut self) -> Result<(), Halt> {
        self.slots
            .drain(..)
            .rev()
            .flatten()
            .try_for_each(|held| held.end(self.library, CommEnd::Destroy))
    }

    pub fn abort_all(&mut self) -> Result<(), Halt> {
        let made = self.slots.drain(..).rev().flatten().filter(|held| !held.comm.is_null());
        let _ending = naps::cut_short(true);
        Ok(made.into_iter().try_for_each(|held| self.library.abort(held.comm))?)
    }
}

/// Whether it is one of the errors that the API gives for a peer that has gone.
pub fn is_loss(error: &CallError) -> bool {
    matches!(error.code, status::REMOTE_ERROR | status::SYSTEM_ERROR)
}

impl Held {
    fn settle(&self, library: &Library, progress: Progress) -> Result<(), Halt> {
        poll_until(|| Ok(progress == Progress::Done || library.is_ready(&self.comm)?))
    }

    fn deregister(
        &mut self,
        library: &Library,
        is_chosen: impl Fn(Registered) -> bool,
    ) -> Result<(), Halt> {
        let chosen = Vec::from_iter(self.registrations.extract_if(.., |(own, _)| is_chosen(*own)));
        // A library that chose not to register a window is not asked to close it.
        let is_due = |(own, it): &(Registered, Registration)| !own.is_window() || it.handle() != 0;
        chosen
            .into_iter()
            .filter(is_due)
            .try_for_each(|(_, it)| self.settle(library, library.deregister(&self.comm, it)?))
    }

    fn end(mut self, library: &Library, end: CommEnd) -> Result<(), Halt> {
        let _ending = naps::cut_short(self.standing == Standing::Broken);
        // A peer may have gone, and deregistering a window needs them all.
        if self.standing == Standing::Working {
            self.deregister(library, |_| true)?;
        }
        if end == CommEnd::Abort || matches!(self.standing, Standing::Broken | Standing::Unfinished)
        {
            return Ok(library.abort(self.comm)?);
        }
        if self.standing == Standing::Working {
            self.settle(library, library.finalize(&self.comm)?)?;
        }
        Ok(library.destroy(self.comm)?)
    }
}
