//! One thread and the ranks that it drives: all of them in `single` mode, otherwise one.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::presence;
use super::rank::{Halt, Lane, PATIENCE, Rank, panic_message};
use super::serve::Context;
use crate::model::{Memory, Phase, Symptom};
use crate::native::abi::UniqueId;

/// Why a thread cannot go on.
pub enum Stop {
    Cancelled,
    /// By rank.
    Failed(Vec<(u32, Symptom)>),
}

impl Stop {
    fn of(halts: impl IntoIterator<Item = (u32, Halt)>) -> Self {
        let failures: Vec<_> = halts
            .into_iter()
            .filter_map(|(rank, halt)| match halt {
                Halt::Cancelled => None,
                Halt::Failed(symptom) => Some((rank, symptom)),
            })
            .collect();
        if failures.is_empty() { Self::Cancelled } else { Self::Failed(failures) }
    }

    fn unless_none(halts: Vec<(u32, Halt)>) -> Result<(), Self> {
        if halts.is_empty() { Ok(()) } else { Err(Self::of(halts)) }
    }
}

pub struct Driver {
    pub context: &'static Context,
    pub ranks: Vec<Rank>,
    seats: Range<usize>,
}

impl Driver {
    pub fn new(context: &'static Context, seats: Range<usize>) -> Self {
        Self { context, ranks: seats.clone().map(|seat| Rank::new(context, seat)).collect(), seats }
    }

    /// Takes over all the ranks of a worker.
    pub fn of(context: &'static Context, mut ranks: Vec<Rank>) -> Self {
        ranks.sort_by_key(|rank| rank.seat);
        Self { context, seats: 0..ranks.len(), ranks }
    }

    pub fn seats(&self) -> Range<usize> {
        self.seats.clone()
    }

    pub fn start(&mut self, id: Option<UniqueId>) -> Result<(), Stop> {
        self.enter(Phase::Init);
        self.each(|rank| {
            rank.ensure_lanes(1)?;
            rank.create_staging()
        })?;
        self.connect(id)?;
        // A stream's first copies set things up, which must not happen beside a waiting kernel.
        self.ensure_arena(Memory::Device, 1)?;
        self.each(|rank| {
            let span = rank.arena(Memory::Device).slice(0..1);
            rank.upload(span, |_, chunk| chunk.fill(0))?;
            rank.download(span, |_, _| {})
        })
    }

    pub fn finish(&mut self) -> Result<(), Stop> {
        self.enter(Phase::Destroy);
        self.side_by_side(Rank::release)
    }

    /// Errors no longer matter: the case has its verdict, and the process is about to end.
    pub fn abort(&mut self) {
        self.enter(Phase::Abort);
        let _ = self.side_by_side(|rank| {
            // An abort takes half a second on NCCL, and only work that waits for a peer needs one.
            let runtime = rank.runtime();
            let waits =
                |lane: &Lane| runtime.wait_for_stream(lane.stream, Duration::ZERO) == Ok(false);
            if !rank.lanes.iter().any(waits) {
                return Ok(());
            }
            // An abort waits for every graph that captured the communicator.
            let _ = rank.abandon_graphs();
            rank.abort_communicators()
        });
        self.enter(Phase::Idle);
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
        presence::advance();
        self.context.barrier.meet(|| ()).map_err(|halt| self.blame_all(halt))
    }

    /// Threads on one GPU share a context, and a first copy, connection or kernel can wait for all
    /// of it. If another rank's kernel is already waiting for this rank's, that is a deadlock. So
    /// such threads meet around each launch; the work on their streams still runs unhindered.
    pub fn meet_if_sharing(&self) -> Result<(), Stop> {
        if self.context.threads_share_a_gpu { self.meet() } else { Ok(()) }
    }

    /// Runs `step` for one rank after another, and stops at the first that fails.
    pub fn each(&mut self, step: impl FnMut(&mut Rank) -> Result<(), Halt>) -> Result<(), Stop> {
        let halt = self.in_turn(step).next();
        presence::attend(self.seats.clone());
        Stop::unless_none(halt.into_iter().collect())
    }

    /// Runs `step` for every rank, even after one has failed.
    pub fn every(&mut self, step: impl FnMut(&mut Rank) -> Result<(), Halt>) -> Result<(), Stop> {
        let halts = self.in_turn(step).collect();
        presence::attend(self.seats.clone());
        Stop::unless_none(halts)
    }

    fn in_turn(
        &mut self,
        mut step: impl FnMut(&mut Rank) -> Result<(), Halt>,
    ) -> impl Iterator<Item = (u32, Halt)> {
        let switches_device = self.ranks.len() > 1;
        self.ranks.iter_mut().filter_map(move |rank| {
            presence::attend(rank.seat..rank.seat + 1);
            let selected = if switches_device { rank.select_device() } else { Ok(()) };
            selected.and_then(|()| step(rank)).err().map(|halt| (rank.index, halt))
        })
    }

    /// Runs `step` for each rank inside one group. A lone rank gets no group unless it `must`, so
    /// that the library's ungrouped path is tested too.
    pub fn grouped(
        &mut self,
        must: bool,
        step: impl FnMut(&mut Rank) -> Result<(), Halt>,
    ) -> Result<(), Stop> {
        if !must && self.ranks.len() == 1 {
            return self.each(step);
        }
        let library = &self.context.backend.library;
        library.group_start().map_err(|error| self.blame_all(error.into()))?;
        self.each(step)?;
        library.group_end().map_err(|error| self.blame_all(error.into()))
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
            let step = &step;
            let spawn = |rank| spawn_for(rank, scope, step);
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

    /// Waits for the first `lanes` streams of every rank. A rank moves on to `next` as soon as its
    /// own are idle, so that the board shows which ones are stuck.
    pub fn wait(&mut self, lanes: usize, next: Phase) -> Result<(), Stop> {
        self.enter(Phase::Wait);
        let mut waiting = vec![true; self.ranks.len()];
        let first_seat = self.seats.start;
        while waiting.contains(&true) {
            self.each(|rank| {
                if waiting[rank.seat - first_seat] && rank.is_idle(lanes, PATIENCE)? {
                    waiting[rank.seat - first_seat] = false;
                    presence::enter(rank.seat..rank.seat + 1, next);
                } else if waiting[rank.seat - first_seat] {
                    rank.show_finished_groups()?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn panicked(panic: Box<dyn Any + Send>) -> Halt {
    Halt::Failed(Symptom::Harness(panic_message(&*panic)))
}

fn spawn_for<'scope>(
    rank: &'scope mut Rank,
    scope: &'scope std::thread::Scope<'scope, '_>,
    step: &'scope (impl Fn(&mut Rank) -> Result<(), Halt> + Sync),
) -> (u32, std::thread::ScopedJoinHandle<'scope, Result<(), Halt>>) {
    let index = rank.index;
    let thread = scope.spawn(move || {
        presence::attend(rank.seat..rank.seat + 1);
        let result = rank.select_device().and_then(|()| step(rank));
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
