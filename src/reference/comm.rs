//! One rank's communicator: its state, and the order in which its work runs.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;

use super::algorithms::Choice;
use super::arithmetic::Reduction;
use super::engine::{self, Strand};
use super::error::{Error, Result, catch};
use super::msccl;
use super::segment::Segment;
use crate::model::{Fp8Encoding, lock};
use crate::native::abi::{self, RawComm, Status};

/// The live communicators by handle, so that a stale handle is an error and not a crash.
static LIVE: Mutex<BTreeMap<usize, Arc<Comm>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy)]
pub struct Settings {
    pub blocking: bool,
    pub one_sided: bool,
    pub device: c_int,
    pub fp8: Fp8Encoding,
    pub choice: Choice,
}

/// What a communicator has handed out a number for.
pub enum Resource {
    Op(Reduction),
    Registration,
    Window(Window),
}

pub struct Window {
    /// Each rank's addresses, in that rank's process.
    pub ranges: Vec<Range<usize>>,
    pub symmetric: bool,
}

type Helper = Arc<Mutex<Option<JoinHandle<()>>>>;

pub struct Comm {
    pub rank: usize,
    pub ranks: usize,
    pub settings: Settings,
    /// Set when init has ended well.
    pub segment: OnceLock<Segment>,
    pub aborted: AtomicBool,
    pub revoked: AtomicBool,
    pub suspended: AtomicBool,
    pub finalized: AtomicBool,
    pub resources: Mutex<BTreeMap<usize, Resource>>,
    /// How many groups have been launched.
    pub launches: AtomicUsize,
    pub msccl: msccl::State,
    /// No work runs any more, as some may have ended halfway.
    stopped: AtomicBool,
    failure: Mutex<Option<Error>>,
    background_jobs: AtomicUsize,
    helpers: Mutex<Vec<Helper>>,
    turns: Mutex<Turns>,
    turn_ended: Condvar,
}

#[derive(Default)]
struct Turns {
    /// The launched work in order. Only the first may run.
    tickets: VecDeque<u64>,
    running: bool,
}

impl Comm {
    pub fn new(rank: usize, ranks: usize, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            rank,
            ranks,
            settings,
            segment: OnceLock::new(),
            aborted: AtomicBool::new(false),
            revoked: AtomicBool::new(false),
            suspended: AtomicBool::new(false),
            finalized: AtomicBool::new(false),
            resources: Mutex::default(),
            launches: AtomicUsize::new(0),
            msccl: msccl::State::default(),
            stopped: AtomicBool::new(false),
            failure: Mutex::default(),
            background_jobs: AtomicUsize::new(0),
            helpers: Mutex::default(),
            turns: Mutex::default(),
            turn_ended: Condvar::new(),
        })
    }

    pub fn handle(&self) -> RawComm {
        std::ptr::from_ref(self).cast_mut().cast()
    }

    pub fn publish(self: &Arc<Self>) -> RawComm {
        lock(&LIVE).insert(self.handle() as usize, Arc::clone(self));
        self.handle()
    }

    /// Ends the handle. Work on a stream or in a graph keeps the rest alive.
    pub fn retire(&self) {
        self.join_helpers();
        lock(&LIVE).remove(&(self.handle() as usize));
    }

    pub fn find(handle: RawComm) -> Result<Arc<Self>> {
        if handle.is_null() {
            return Err(Error::argument("the communicator is null"));
        }
        let found = lock(&LIVE).get(&(handle as usize)).cloned();
        found.ok_or_else(|| Error::argument(format!("{handle:p} is not a live communicator")))
    }

    /// Finds a communicator that is not busy in the background.
    pub fn settled(handle: RawComm) -> Result<Arc<Self>> {
        let comm = Self::find(handle)?;
        match comm.status() {
            abi::IN_PROGRESS => Err(Error::argument(
                "the communicator is not ready: poll ncclCommGetAsyncError until it is",
            )),
            _ => Ok(comm),
        }
    }

    /// Finds a communicator that is settled and not finalized. It may have failed.
    pub fn open(handle: RawComm) -> Result<Arc<Self>> {
        let comm = Self::settled(handle)?;
        if comm.finalized.load(SeqCst) {
            return Err(Error::argument("the communicator has been finalized"));
        }
        Ok(comm)
    }

    /// Finds a communicator that others can be made from.
    pub fn parent(handle: RawComm) -> Result<Arc<Self>> {
        let comm = Self::open(handle)?;
        if comm.suspended.load(SeqCst) {
            return Err(Error::usage("the communicator is suspended"));
        }
        comm.health().map(|()| comm)
    }

    /// Finds a communicator that can take new work.
    pub fn usable(handle: RawComm) -> Result<Arc<Self>> {
        let comm = Self::parent(handle)?;
        if comm.stopped.load(SeqCst) {
            return Err(Error::usage("a revoke or a shrink has ended the communicator's work"));
        }
        Ok(comm)
    }

    /// Whether these bytes lie in one of this rank's windows that `admits` them.
    pub fn has_window(&self, start: usize, bytes: usize, admits: fn(&Window) -> bool) -> bool {
        self.any_window(|window, own| {
            admits(window) && own.start <= start && start.saturating_add(bytes) <= own.end
        })
    }

    /// NCCL leaves such a registration undefined.
    pub fn overlaps_a_window(&self, range: &Range<usize>) -> bool {
        self.any_window(|_, own| own.start < range.end && range.start < own.end)
    }

    /// The test also gets this rank's part of the window.
    fn any_window(&self, test: impl Fn(&Window, &Range<usize>) -> bool) -> bool {
        lock(&self.resources).values().any(|resource| {
            matches!(resource, Resource::Window(window) if test(window, &window.ranges[self.rank]))
        })
    }

    pub fn connected(&self) -> Result<&Segment> {
        self.segment.get().ok_or_else(|| Error::usage("the communicator's init has not ended"))
    }

    pub fn health(&self) -> Result {
        lock(&self.failure).clone().map_or(Ok(()), Err)
    }

    /// What `ncclCommGetAsyncError` gives.
    pub fn status(&self) -> Status {
        if self.background_jobs.load(SeqCst) > 0 {
            return abi::IN_PROGRESS;
        }
        self.join_helpers();
        match (self.health().err(), self.segment.get()) {
            (Some(error), _) => error.status,
            (None, None) => abi::IN_PROGRESS,
            (None, Some(_)) => abi::SUCCESS,
        }
    }

    /// Keeps the first error, and frees the peers that wait for this rank.
    pub fn fail(&self, error: &Error) {
        lock(&self.failure).get_or_insert_with(|| {
            if !self.aborted.load(SeqCst) {
                error.report(&format!("rank {} of {}", self.rank, self.ranks));
            }
            error.clone()
        });
        if let Some(segment) = self.segment.get() {
            segment.leave();
        }
    }

    /// Returns once no work of this rank touches a buffer any more.
    fn stop(&self) {
        self.stopped.store(true, SeqCst);
        if let Some(segment) = self.segment.get() {
            segment.rouse(self.rank);
            segment.header().announce();
        }
        let turns = lock(&self.turns);
        self.turn_ended.notify_all();
        drop(self.turn_ended.wait_while(turns, |turns| turns.running));
    }

    pub fn abort(&self) {
        self.aborted.store(true, SeqCst);
        self.stop();
        self.join_helpers();
        if let Some(segment) = self.segment.get() {
            segment.member(self.rank).aborted.store(true, SeqCst);
        }
        self.fail(&Error::aborted());
    }

    /// Ends this rank's work and forgets its failure, so that the communicator can have children.
    pub fn recover(&self) {
        self.stop();
        *lock(&self.failure) = None;
    }

    /// Whether all launched work has ended, and ended well.
    pub fn is_at_rest(&self) -> bool {
        lock(&self.turns).tickets.is_empty() && self.health().is_ok()
    }

    /// Runs `job` on a thread of its own. The communicators are in progress until it ends, and
    /// fail if it does.
    pub fn in_background(
        comms: Vec<Arc<Self>>,
        job: impl FnOnce() -> Result + Send + 'static,
    ) -> Result {
        let helper = Helper::default();
        let mut thread = lock(&helper);
        for comm in &comms {
            comm.background_jobs.fetch_add(1, SeqCst);
            lock(&comm.helpers).push(Arc::clone(&helper));
        }
        let finish = |comms: &[Arc<Self>], result: &Result| {
            for comm in comms {
                if let Err(error) = result {
                    comm.fail(error);
                }
                comm.background_jobs.fetch_sub(1, SeqCst);
            }
        };
        let served = comms.clone();
        let spawned = std::thread::Builder::new().spawn(move || finish(&served, &catch(job)));
        let started = spawned.map(|handle| *thread = Some(handle));
        started.map_err(|cause| Error::system("start a thread", cause)).inspect_err(|error| {
            finish(&comms, &Err(error.clone()));
        })
    }

    fn join_helpers(&self) {
        let helpers = std::mem::take(&mut *lock(&self.helpers));
        for helper in helpers {
            let mut thread = lock(&helper);
            drop(thread.take().map(JoinHandle::join));
        }
    }

    /// Gives launched work its place in this communicator's order.
    pub fn enter(&self, ticket: u64) {
        lock(&self.turns).tickets.push_back(ticket);
    }

    /// Runs the strands when the work launched before them has ended.
    ///
    /// # Safety
    /// The plans' buffers are valid.
    pub unsafe fn run(&self, ticket: u64, strands: &[Strand]) -> Result {
        let stopped = || self.stopped.load(SeqCst);
        let early = |turns: &mut Turns| turns.tickets.front() != Some(&ticket) && !stopped();
        let turns = self.turn_ended.wait_while(lock(&self.turns), early);
        let mut turns = turns.unwrap_or_else(PoisonError::into_inner);
        if stopped() {
            return Err(Error::aborted());
        }
        turns.running = true;
        drop(turns);

        let result = self.health().and_then(|()| {
            // SAFETY: the caller vouches for the buffers, and it is this work's turn.
            catch(|| unsafe { engine::run(self.connected()?, strands, &self.stopped) })
        });
        if let (Err(error), false) = (&result, stopped()) {
            self.fail(error);
        }

        let mut turns = lock(&self.turns);
        turns.running = false;
        turns.tickets.pop_front();
        if !turns.tickets.is_empty() || stopped() {
            self.turn_ended.notify_all();
        }
        result
    }
}
