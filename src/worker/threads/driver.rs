//! One thread and the ranks that it drives: all of them in `single` mode, otherwise one.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Duration;

use super::lockstep::Lockstep;
use crate::model::{Manner, Phase, Symptom, lock};
use crate::native::library::Progress;
use crate::worker::context::Context;
use crate::worker::halt::{Halt, PATIENCE, Stop, panic_message};
use crate::worker::presence;
use crate::worker::rank::Rank;

/// Where the threads of a worker meet.
pub struct Company {
    barrier: Lockstep<()>,
    /// The ranks that one thread is about to act for.
    lent: Mutex<Vec<Rank>>,
    /// Answers whether it succeeded.
    handover: Lockstep<bool>,
}

impl Company {
    pub fn new(threads: usize) -> Self {
        Self {
            barrier: Lockstep::new(threads),
            lent: Mutex::default(),
            handover: Lockstep::new(threads),
        }
    }
}

pub struct Driver {
    pub context: &'static Context,
    company: &'static Company,
    pub ranks: Vec<Rank>,
    seats: Range<usize>,
    /// Each rank is served with another rank's device current.
    is_astray: bool,
}

impl Driver {
    pub fn new(context: &'static Context, company: &'static Company, seats: Range<usize>) -> Self {
        Self {
            context,
            company,
            ranks: seats.clone().map(|seat| Rank::new(context, seat)).collect(),
            seats,
            is_astray: false,
        }
    }

    /// One for the same ranks, which holds nothing yet.
    pub fn twin(&self) -> Self {
        Self::new(self.context, self.company, self.seats.clone())
    }

    pub fn first_seat(&self) -> usize {
        self.seats.start
    }

    pub fn enter(&self, phase: Phase) {
        presence::enter(self.seats.clone(), phase);
    }

    /// For what went wrong in a call made for all of this thread's ranks at once.
    pub fn blame_all(&self, halt: Halt) -> Stop {
        match halt {
            Halt::Cancelled => Stop::Cancelled,
            Halt::Failed(symptom) => {
                Stop::Failed(self.ranks.iter().map(|rank| (rank.index, symptom.clone())).collect())
            }
        }
    }

    /// Runs `work`, and takes a panic in it for a failure of all this thread's ranks.
    pub fn catching_panics<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        catch_unwind(AssertUnwindSafe(|| work(self)))
            .unwrap_or_else(|panic| Err(self.blame_all(panicked(panic))))
    }

    /// Waits for the worker's other threads.
    pub fn meet(&self) -> Result<(), Stop> {
        self.meet_and(|| ())
    }

    /// The last to arrive does `work`.
    pub fn meet_and(&self, work: impl FnOnce()) -> Result<(), Stop> {
        presence::advance();
        self.company.barrier.meet(work).map_err(|halt| self.blame_all(halt))
    }

    /// Threads on one GPU share a context, and a first copy, connection or kernel can wait for all
    /// of it. If another rank's kernel is already waiting for this rank's, that is a deadlock. So
    /// such threads meet around each launch; the work on their streams still runs unhindered.
    pub fn meet_if_sharing(&self) -> Result<(), Stop> {
        if self.context.threads_share_a_gpu { self.meet() } else { Ok(()) }
    }

    /// Runs `step` for one rank after another, and stops at the first that fails.
    pub fn each(
        &mut self,
        mut step: impl FnMut(&mut Rank) -> Result<(), Halt>,
    ) -> Result<(), Stop> {
        self.in_turn(&mut step, 1)
    }

    /// Runs `step` for every rank, even after one has failed.
    pub fn every(
        &mut self,
        mut step: impl FnMut(&mut Rank) -> Result<(), Halt>,
    ) -> Result<(), Stop> {
        self.in_turn(&mut step, usize::MAX)
    }

    fn in_turn(
        &mut self,
        step: &mut dyn FnMut(&mut Rank) -> Result<(), Halt>,
        most_failures: usize,
    ) -> Result<(), Stop> {
        let (is_astray, switches_device) = (self.is_astray, self.is_astray || self.ranks.len() > 1);
        let halts = self.ranks.iter_mut().filter_map(|rank| {
            presence::attend(rank.seat..rank.seat + 1);
            let selected = if switches_device { select(rank, is_astray) } else { Ok(()) };
            selected.and_then(|()| step(rank)).err().map(|halt| (rank.index, halt))
        });
        let halts = halts.take(most_failures).collect();
        presence::attend(self.seats.clone());
        Stop::unless_none(halts)
    }

    /// Makes each rank's calls inside one group, and waits for them if they are in progress. A lone
    /// rank gets no group unless it `must`, so that the library's ungrouped path is tested too.
    pub fn grouped(
        &mut self,
        must: bool,
        mut calls: impl FnMut(&mut Rank) -> Result<Progress, Halt>,
    ) -> Result<(), Stop> {
        let (library, is_grouped) = (&self.context.backend.library, must || self.ranks.len() > 1);
        let mut progress = Progress::Done;
        if is_grouped {
            library.group_start().map_err(|error| self.blame_all(error.into()))?;
        }
        self.each(|rank| calls(rank).map(|own| progress = progress.max(own)))?;
        if is_grouped {
            progress =
                progress.max(library.group_end().map_err(|error| self.blame_all(error.into()))?);
        }
        if progress == Progress::Done { Ok(()) } else { self.each(|rank| rank.settle(progress)) }
    }

    /// The last thread to arrive does `work` with every rank, and reports what goes wrong in it.
    pub fn as_one_thread(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (context, company, mut outcome) = (self.context, self.company, Err(Stop::Cancelled));
        presence::advance();
        presence::attend(0..0);
        lock(&company.lent).append(&mut self.ranks);
        let has_succeeded = company.handover.meet(|| {
            let mut lent = lock(&company.lent);
            // A cancelled thread may have taken its rank back.
            if presence::is_cancelled() {
                return false;
            }
            lent.sort_by_key(|rank| rank.seat);
            let mut all = Self {
                context,
                company,
                seats: 0..lent.len(),
                ranks: std::mem::take(&mut *lent),
                is_astray: false,
            };
            outcome = all.catching_panics(work);
            presence::attend(0..0);
            *lent = all.ranks;
            outcome.is_ok()
        });
        self.ranks
            .extend(lock(&company.lent).extract_if(.., |rank| self.seats.contains(&rank.seat)));
        let selected = self.each(|rank| rank.select_device());
        if has_succeeded.is_ok_and(|yes| yes) { selected } else { outcome }
    }

    /// Runs `step` on a thread for each rank, for calls that wait for the other ranks and cannot
    /// be grouped: one thread that finalizes its ranks in turn hangs on NCCL.
    pub fn side_by_side(
        &mut self,
        step: impl Fn(&mut Rank) -> Result<(), Halt> + Sync,
    ) -> Result<(), Stop> {
        if self.ranks.len() == 1 {
            return self.each(step);
        }
        presence::attend(0..0);
        let halts = std::thread::scope(|scope| {
            let (step, is_astray) = (&step, self.is_astray);
            let spawn = |rank| spawn_for(rank, is_astray, scope, step);
            let threads: Vec<_> = self.ranks.iter_mut().map(spawn).collect();
            let halts = threads.into_iter().filter_map(|(index, thread)| {
                let result = thread.join().unwrap_or_else(|panic| Err(panicked(panic)));
                result.err().map(|halt| (index, halt))
            });
            halts.collect()
        });
        presence::attend(self.seats.clone());
        Stop::unless_none(halts)
    }

    /// Does `work` on the thread and with the device that a step asks for.
    pub fn in_manner(
        &mut self,
        manner: Manner,
        work: impl FnOnce(&mut Self) -> Result<(), Stop> + Send,
    ) -> Result<(), Stop> {
        if manner == Manner::default() {
            return work(self);
        }
        let work = |driver: &mut Self| {
            driver.each(|rank| rank.select_device())?;
            driver.is_astray = manner.other_device;
            let outcome = driver.catching_panics(work);
            driver.is_astray = false;
            presence::attend(0..0);
            outcome
        };
        presence::attend(0..0);
        let outcome = match manner.other_thread {
            true => std::thread::scope(|scope| scope.spawn(|| work(self)).join())
                .unwrap_or(Err(Stop::Cancelled)),
            false => work(self),
        };
        outcome.and(self.each(|rank| rank.select_device()))
    }

    /// Waits for the streams of every rank. A rank moves on to `next` as soon as its
    /// own are idle, so that the board shows which ones are stuck.
    pub fn wait(&mut self, next: Phase) -> Result<(), Stop> {
        self.wait_in_turns_of(PATIENCE, next)
    }

    /// Never sleeps, as a nap would be timed too.
    pub fn wait_awake(&mut self, next: Phase) -> Result<(), Stop> {
        self.wait_in_turns_of(Duration::ZERO, next)
    }

    fn wait_in_turns_of(&mut self, patience: Duration, next: Phase) -> Result<(), Stop> {
        self.enter(Phase::Wait);
        let mut waiting = vec![true; self.ranks.len()];
        let first_seat = self.seats.start;
        while waiting.contains(&true) {
            self.each(|rank| {
                if waiting[rank.seat - first_seat] && rank.is_idle(patience)? {
                    waiting[rank.seat - first_seat] = false;
                    presence::enter(rank.seat..rank.seat + 1, next);
                } else if waiting[rank.seat - first_seat] {
                    rank.marks.show_finished(rank.runtime())?;
                }
                Ok(())
            })?;
            if waiting.contains(&true) {
                std::thread::yield_now();
            }
        }
        Ok(())
    }
}

fn select(rank: &Rank, is_astray: bool) -> Result<(), Halt> {
    let other = rank.context.assignment.devices.iter().find(|&&it| is_astray && it != rank.device);
    Ok(rank.runtime().select(*other.unwrap_or(&rank.device))?)
}

fn panicked(panic: Box<dyn Any + Send>) -> Halt {
    Halt::Failed(Symptom::Harness(panic_message(&*panic)))
}

fn spawn_for<'scope>(
    rank: &'scope mut Rank,
    is_astray: bool,
    scope: &'scope std::thread::Scope<'scope, '_>,
    step: &'scope (impl Fn(&mut Rank) -> Result<(), Halt> + Sync),
) -> (u32, std::thread::ScopedJoinHandle<'scope, Result<(), Halt>>) {
    let index = rank.index;
    let thread = scope.spawn(move || {
        presence::attend(rank.seat..rank.seat + 1);
        let result = select(rank, is_astray).and_then(|()| step(rank));
        presence::attend(0..0);
        // The other ranks may be waiting for this one, so its failure cannot wait for them.
        if let Err(Halt::Failed(symptom)) = result {
            rank.context.report(vec![(index, symptom)]);
            return Err(Halt::Cancelled);
        }
        result
    });
    (index, thread)
}
