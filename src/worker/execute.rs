//! Runs one program: fill, enqueue, wait and check, once for each repetition.

use std::time::{Duration, Instant};

use super::driver::{Driver, Stop};
use super::launch::{Step, lanes_of};
use super::presence;
use super::rank::{Halt, Rank};
use crate::model::{
    CallError, Case, Digest, Late, Memory, Origin, Phase, Program, Promise, Symptom, case_key,
    derive_key,
};
use crate::native::abi;
use crate::native::memory::Span;
use crate::oracle::{Findings, Image, Scene};
use crate::wire::Pass;

/// Many times what a small collective takes.
const LATE_BY: Duration = Duration::from_millis(5);
/// Long enough for a call that ignores its stream to run ahead of its input.
const INPUT_DELAY: Duration = Duration::from_millis(2);
const LATENCY_WARM_UPS: usize = 5;
const LATENCY_RUNS: usize = 20;

/// A program under way.
pub struct Run<'a> {
    pub program: &'a Program,
    key: u64,
    lanes: usize,
    pub repetition: u32,
    /// Wrong data is noted, and does not end the case.
    goes_on: bool,
    pub pass: Pass,
}

impl Driver {
    pub fn begin<'a>(&self, case: &Case, program: &'a Program) -> Run<'a> {
        let key = case_key(case.seed(self.context.assignment.seed), &case.id);
        Run {
            program,
            key,
            lanes: lanes_of(program.calls()),
            repetition: 0,
            goes_on: false,
            pass: Pass::default(),
        }
    }

    pub fn run_program(
        &mut self,
        case: &Case,
        program: &Program,
        goes_on: bool,
    ) -> Result<Pass, Stop> {
        let mut run = Run { goes_on, ..self.begin(case, program) };
        if let Some(limit) = program.latency_limit {
            self.with_program(&mut run, |driver, run| driver.hold_to_latency(run, limit))?;
        }
        if let Some(check) = program.leak_check {
            self.watch_for_leaks(&mut run, check)?;
        } else if program.latency_limit.is_none()
            && let Err(stop) = self.run_repeats(&mut run, program.repeats)
        {
            run.pass
                .failures
                .push((0, Symptom::CallFailed(self.recover_from_refusal(program, stop)?)));
        }
        Ok(run.pass)
    }

    /// A lone call on one rank that is refused as an invalid argument has enqueued nothing and left
    /// no peer waiting, and the API promises that the communicator still works. Released libraries
    /// refuse whole families of such calls, and new workers for each would cost minutes.
    fn recover_from_refusal(&mut self, program: &Program, stop: Stop) -> Result<CallError, Stop> {
        let layout = &self.context.assignment.layout;
        let mut calls = program.calls();
        let is_lone =
            calls.next().is_some_and(|call| call.collective.reduces()) && calls.next().is_none();
        if let Stop::Failed(failures) = &stop
            && let [(_, Symptom::CallFailed(error))] = failures.as_slice()
            && (error.origin, error.code) == (Origin::Library, abi::INVALID_ARGUMENT)
            && is_lone
            && layout.ranks == 1
            && layout.blocking
            && self.each(Rank::abandon_graphs).is_ok()
        {
            return Ok(error.clone());
        }
        Err(stop)
    }

    pub fn run_repeats(&mut self, run: &mut Run, repeats: u32) -> Result<(), Stop> {
        self.with_program(run, |driver, run| {
            (0..repeats).try_for_each(|_| driver.repeat(run).map(drop))
        })
    }

    /// Sets up what the repetitions in `body` need, and takes the graphs down after them.
    pub fn with_program(
        &mut self,
        run: &mut Run,
        body: impl FnOnce(&mut Self, &mut Run) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (program, start) = (run.program, Instant::now());
        self.enter(Phase::Allocate);
        for rank in &mut self.ranks {
            rank.show(run);
        }
        let bytes = self.ranks[0].image().bytes() as usize * if program.ordered { 2 } else { 1 };
        let is_plain = program.split.is_none()
            && matches!(program.memory, Memory::Device | Memory::Managed)
            && !program.register;
        let has_enough = self.ranks[0].has_arena(program.memory, bytes)
            && self.ranks[0].lanes.len() >= run.lanes;
        if !(is_plain && has_enough) {
            if let Some(split) = program.split {
                self.ensure_split(split)?;
            }
            self.ensure_arena(program.memory, bytes)?;
            self.ensure_registered(program)?;
            self.each(|rank| rank.ensure_lanes(run.lanes))?;
            // Allocating can wait for the whole GPU, so no thread may start a kernel before all are done.
            self.meet()?;
        }
        run.pass.timing.startup += start.elapsed();

        let start = Instant::now();
        if program.groups.iter().any(|group| group.graph) {
            self.enter(Phase::Enqueue);
            Step::all(program)
                .filter(|step| step.group.graph)
                .try_for_each(|step| self.capture(step, 1))?;
            self.meet()?;
        }
        run.pass.timing.library += start.elapsed();
        body(self, run)?;
        if !self.ranks[0].graphs.is_empty() {
            let start = Instant::now();
            self.meet()?;
            self.enter(Phase::Destroy);
            self.each(Rank::destroy_graphs)?;
            run.pass.timing.library += start.elapsed();
        }
        // Plain cases use this arena too.
        if program.register {
            self.meet()?;
            self.enter(Phase::Destroy);
            self.each(|rank| rank.deregister(|memory| memory == program.memory))?;
            self.meet()?;
        }
        Ok(())
    }

    pub fn fill(&mut self, run: &Run) -> Result<(), Stop> {
        self.enter(Phase::Fill);
        self.each(|rank| rank.fill(run))?;
        self.each(Rank::finish_uploads)
    }

    /// One checked run of the program. Gives the time from enqueue to completion.
    pub fn repeat(&mut self, run: &mut Run) -> Result<Duration, Stop> {
        let (program, start) = (run.program, Instant::now());
        self.fill(run)?;
        if program.latency_limit.is_some() {
            self.meet()?;
        }

        let enqueued = Instant::now();
        self.enter(Phase::Enqueue);
        if let Some(bad) = program.bad_argument {
            self.try_bad_argument(program, bad)?;
        }
        self.launch_program(run)?;
        self.wait(run.lanes, Phase::Check)?;
        let in_library = enqueued.elapsed();

        let is_watched = program.leak_check.is_some() || program.latency_limit.is_some();
        let is_last = !is_watched && run.repetition + 1 == program.repeats;
        self.every(|rank| {
            rank.check(run)?;
            if is_last {
                presence::enter(rank.seat..rank.seat + 1, Phase::Idle);
            }
            Ok(())
        })?;
        run.repetition += 1;
        run.pass.timing.library += in_library;
        run.pass.timing.harness += start.elapsed() - in_library;
        Ok(in_library)
    }

    /// Many times as fast as checked runs.
    pub fn repeat_unchecked(&mut self, run: &Run, times: u32) -> Result<(), Stop> {
        self.fill(run)?;
        self.enter(Phase::Enqueue);
        (0..times).try_for_each(|_| self.launch_program(run))?;
        self.wait(run.lanes, Phase::Check)
    }

    fn launch_program(&mut self, run: &Run) -> Result<(), Stop> {
        let mut previous = None;
        for step in Step::all(run.program) {
            // After the meeting, so that a mark cannot get ahead of a peer's kernel on a queue.
            self.meet_if_sharing()?;
            match previous.replace(step) {
                Some(previous) => self.each(|rank| rank.mark_end_of(previous))?,
                None => self.ranks.iter_mut().for_each(Rank::forget_marks),
            }
            self.launch_in_order(step, run)?;
        }
        Ok(())
    }

    fn hold_back_late_rank(&mut self, run: &Run) -> Result<(), Stop> {
        let late_rank = match run.program.late {
            None => return Ok(()),
            Some(Late::First) => 0,
            Some(Late::Last) => self.context.assignment.layout.ranks - 1,
        };
        let shares_thread = self.ranks.len() > 1;
        self.each(|rank| {
            if rank.index == late_rank && shares_thread {
                let mut lanes = rank.lanes[..run.lanes].iter();
                lanes.try_for_each(|lane| rank.runtime().delay(lane.stream, LATE_BY))?;
            } else if rank.index == late_rank {
                std::thread::sleep(LATE_BY);
            }
            Ok(())
        })
    }

    fn launch_in_order(&mut self, step: Step, run: &Run) -> Result<(), Stop> {
        let lanes = run.lanes;
        if step.program.ordered {
            self.each(|rank| rank.copy_on_streams(step, Way::In))?;
            self.meet_if_sharing()?;
        }
        let launch = |driver: &mut Self| {
            if step.number == 0 {
                driver.hold_back_late_rank(run)?;
            }
            driver.launch(step)
        };
        if self.context.hands_over(step.group) {
            self.as_one_thread(launch)
        } else {
            launch(self)
        }?;
        if step.program.ordered {
            self.meet_if_sharing()?;
            self.each(|rank| rank.copy_on_streams(step, Way::Out))?;
        }
        // The API lets two communicators deadlock if their kernels run in no fixed order.
        if step.program.split.is_some() && lanes > 1 {
            self.each(|rank| rank.join(1..lanes).and_then(|()| rank.fork(1..lanes)))?;
        }
        Ok(())
    }

    /// Judges the median, so that one stall of a busy host is no failure.
    fn hold_to_latency(&mut self, run: &mut Run, limit: Duration) -> Result<(), Stop> {
        let program = run.program;
        let count = LATENCY_RUNS.max(program.repeats as usize);
        let runs = (0..LATENCY_WARM_UPS + count).map(|_| self.repeat(run));
        let mut times = runs.collect::<Result<Vec<_>, _>>()?.split_off(LATENCY_WARM_UPS);
        times.sort();
        let delays = if program.ordered { program.calls().count() as u32 } else { 0 };
        let own = input_delay(program) * delays + program.late.map_or(Duration::ZERO, |_| LATE_BY);
        let median = times[count / 2].saturating_sub(own);
        if median <= limit {
            return Ok(());
        }
        let detail = format!("the median of {count} runs took {median:.1?}, above {limit:?}");
        Err(self.blame_all(Halt::broken(Promise::IsFastEnough, detail)))
    }
}

/// A late rank's input must still come after its call.
fn input_delay(program: &Program) -> Duration {
    INPUT_DELAY + program.late.map_or(Duration::ZERO, |_| LATE_BY)
}

/// An ordered program keeps its data in a second half of the arena. Copies on each call's own
/// stream bring it in just before the call and take it out just after.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    In,
    Out,
}

impl Rank {
    fn image_of(&self, run: &Run, repetition: u32) -> Image {
        let fp8 = self.context.assignment.fp8;
        let scene = Scene { rank: self.index, ranks: self.ranks(), key: run.key, repetition, fp8 };
        Image::new(run.program, scene)
    }

    pub fn show(&mut self, run: &Run) {
        self.image = Some(self.image_of(run, run.repetition));
    }

    /// Where the calls run, and where the host fills and checks.
    fn spans(&self, program: &Program) -> (Span, Span) {
        let (arena, bytes) = (self.arena(program.memory), self.image().bytes() as usize);
        let live = arena.slice(0..bytes);
        (live, if program.ordered { arena.slice(bytes..2 * bytes) } else { live })
    }

    fn fill(&mut self, run: &Run) -> Result<(), Halt> {
        if run.repetition > 0 {
            self.show(run);
        }
        let (live, kept) = self.spans(run.program);
        if run.program.ordered {
            let decoy = self.image_of(run, !run.repetition);
            self.upload(live, |offset, chunk| decoy.fill(offset, chunk))?;
        }
        let image = self.image.take().expect("a program is running");
        let uploaded = self.upload(kept, |offset, chunk| image.fill(offset, chunk));
        self.image = Some(image);
        uploaded
    }

    fn copy_on_streams(&mut self, step: Step, way: Way) -> Result<(), Halt> {
        let (live, kept) = self.spans(step.program);
        for (index, call) in step.calls() {
            let stream = self.lanes[step.lane_of(call)].stream;
            let region = self.image().region(index);
            let region = region.start as usize..region.end as usize;
            let (live, kept) = (live.slice(region.clone()), kept.slice(region));
            match way {
                Way::In => {
                    self.runtime().delay(stream, input_delay(step.program))?;
                    kept.copy_to(live, self.runtime(), stream)?;
                }
                Way::Out => live.copy_to(kept, self.runtime(), stream)?,
            }
        }
        Ok(())
    }

    pub fn check(&mut self, run: &mut Run) -> Result<(), Halt> {
        if run.pass.failures.iter().any(|(rank, _)| *rank == self.index) {
            return Ok(());
        }
        let (_, kept) = self.spans(run.program);
        let image = self.image.take().expect("a program is running");
        let (index, print_values) = (self.index, self.context.assignment.print_values);
        let mut findings = Findings::default();
        self.download(kept, |offset, chunk| {
            image.check(offset, chunk, &mut findings);
            if print_values > 0 {
                for line in image.describe(offset, chunk, print_values) {
                    println!("rank {index}: {line}");
                }
            }
        })?;
        let verdict = image.verdict(findings, self.previous_image.as_ref());
        self.previous_image = Some(image);
        if !verdict.wrong.is_empty() {
            let symptom = Symptom::WrongData(verdict.wrong);
            if !run.goes_on {
                return Err(Halt::Failed(symptom));
            }
            run.pass.failures.push((index, symptom));
        }
        verdict.digests.into_iter().for_each(|digest| fold_digest(&mut run.pass, index, digest));
        Ok(())
    }
}

/// Keeps one digest for each rank and call, however many repetitions there are.
fn fold_digest(pass: &mut Pass, rank: u32, digest: Digest) {
    match pass.digests.iter_mut().find(|(known, old)| *known == rank && old.call == digest.call) {
        Some((_, old)) => old.hash = derive_key(old.hash, digest.hash),
        None => pass.digests.push((rank, digest)),
    }
}
