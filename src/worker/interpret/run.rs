//! One program under way on one thread: its set-up, and its repetitions with their fills and checks.

use std::time::{Duration, Instant};

use super::expectations::{Expectations, Expected};
use super::making::can_connect_all_at_once;
use super::memory::{deregister_windows, ensure_arena, register_for_calls};
use super::script::Script;
use super::steps::{Activity, Cursor, Walker};
use crate::model::{
    Action, CallError, CommEnd, Digest, Making, Origin, Phase, Symptom, WORLD, derive_key, status,
};
use crate::oracle::{Data, Findings, Image};
use crate::program::Arena;
use crate::wire::Pass;
use crate::worker::halt::{Halt, Stop};
use crate::worker::presence;
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

pub struct Run<'a> {
    pub driver: &'a mut Driver,
    pub script: Script,
    pub pass: Pass,
    /// Wrong data is noted, and does not end the case.
    pub goes_on: bool,
    /// If the program is to run on a new world: how that is ended.
    pub new_world: Option<CommEnd>,
    is_set_up: bool,
    cursor: Cursor,
    /// For each of the thread's ranks, with the data of the repetition in hand.
    expected: Vec<Expected>,
}

impl<'a> Run<'a> {
    pub fn new(driver: &'a mut Driver, expectations: &Expectations) -> Result<Self, Stop> {
        let Expectations { ref program, scene, .. } = *expectations;
        let expected = driver.ranks.iter().map(|rank| expectations.of_seat(rank.seat).clone());
        let expected = expected.collect::<Result<Vec<_>, _>>();
        let expected =
            expected.map_err(|flaw| driver.blame_all(Halt::Failed(Symptom::Harness(flaw))))?;
        let script = Script { program: program.clone(), flow: expected[0].1.flow.clone(), scene };
        let (pass, cursor, new_world) = (
            Pass::default(),
            Cursor::default(),
            program.uses_up(WORLD).then_some(CommEnd::Destroy),
        );
        Ok(Self {
            driver,
            script,
            pass,
            goes_on: false,
            new_world,
            is_set_up: false,
            cursor,
            expected,
        })
    }

    fn walker(&mut self) -> Walker<'_> {
        Walker { driver: self.driver, script: &self.script, cursor: &mut self.cursor }
    }

    pub fn repetition(&self) -> u32 {
        self.script.scene.repetition
    }

    pub fn turn_to_repetition(&mut self, repetition: u32) {
        self.script.scene.repetition = repetition;
    }

    /// From now on, the case proves nothing if memory comes to follow a buffer with `at_end`.
    pub fn watch_gaps(&mut self) {
        self.cursor.watches_gaps = true;
    }

    /// The set-up, so many checked repetitions, and the end of what was made.
    pub fn repeat_within_setup(&mut self, repeats: u32) -> Result<(), Stop> {
        self.within_setup(|run| (0..repeats).try_for_each(|_| run.repeat().map(drop)))
    }

    pub fn within_setup(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if self.is_set_up {
            return body(self);
        }
        self.set_up()?;
        body(self)?;
        self.undo_setup()
    }

    pub fn set_up(&mut self) -> Result<(), Stop> {
        let (program, flow, start) =
            (self.script.program.clone(), self.script.flow.clone(), Instant::now());
        self.driver.enter(Phase::Allocate);
        if let Some(end) = self.new_world {
            let at_once = end == CommEnd::Destroy && can_connect_all_at_once(self.driver);
            self.walker().replace_world(end, if at_once { Making::All } else { Making::Init })?;
            self.driver.enter(Phase::Allocate);
        }
        let (streams, mut has_made) =
            (Vec::from_iter(program.streams_in(0..program.steps.len())), false);
        for (memory, bytes) in &flow.arena.regions {
            has_made |= ensure_arena(self.driver, *memory, (bytes.end - bytes.start) as usize)?;
        }
        if program.own_windows {
            deregister_windows(self.driver)?;
        }
        has_made |= register_for_calls(self.driver, &self.script, WORLD)?;
        self.driver
            .each(|rank| rank.streams.use_only(streams.clone()).map(|made| has_made |= made))?;
        if has_made {
            self.cursor.activity = Activity::Making;
        }
        self.pass.timing.startup += start.elapsed();
        program.outer_steps(0..program.setup).try_for_each(|step| self.make_or_end(step))?;
        self.is_set_up = true;
        Ok(())
    }

    pub fn undo_setup(&mut self) -> Result<(), Stop> {
        self.is_set_up = false;
        self.unwind(true)
    }

    fn make_or_end(&mut self, step: usize) -> Result<(), Stop> {
        let start = Instant::now();
        self.walker().make_or_end(step)?;
        match self.script.program.steps[step].action {
            Action::BeginCapture { .. } | Action::ChangeComm { .. } => {
                self.pass.timing.library += start.elapsed();
            }
            _ => self.pass.timing.startup += start.elapsed(),
        }
        Ok(())
    }

    fn unwind(&mut self, with_setup: bool) -> Result<(), Stop> {
        let start = Instant::now();
        self.walker().unwind(with_setup)?;
        self.pass.timing.library += start.elapsed();
        Ok(())
    }

    /// One checked repetition. Gives the time from enqueue to completion.
    pub fn repeat(&mut self) -> Result<Duration, Stop> {
        self.prepare()?;
        Ok(self.launch()? + self.conclude()?)
    }

    /// The first of a repetition's three stages.
    pub fn prepare(&mut self) -> Result<(), Stop> {
        let start = Instant::now();
        self.fill(None)?;
        if self.script.program.latency_limit.is_some() {
            self.driver.meet()?;
        }
        self.pass.timing.harness += start.elapsed();
        Ok(())
    }

    /// Leaves the last work on the streams. Gives the library's share of the time.
    pub fn launch(&mut self) -> Result<Duration, Stop> {
        let (start, counted) = (Instant::now(), self.pass.timing.total());
        self.walk_body(true)?;
        let in_library = start.elapsed().saturating_sub(self.pass.timing.total() - counted);
        self.pass.timing.library += in_library;
        Ok(in_library)
    }

    /// Waits for that work and checks it. Gives the time of the wait.
    pub fn conclude(&mut self) -> Result<Duration, Stop> {
        let start = Instant::now();
        self.walker().wait()?;
        let waited = start.elapsed();
        self.check(None)?;
        self.pass.timing.library += waited;
        self.pass.timing.harness += start.elapsed() - waited;
        self.script.scene.repetition += 1;
        self.unwind(false).map(|()| waited)
    }

    /// One checked repetition, in which the streams of each call are first held up for a time.
    /// Gives the first step of this thread that took as long.
    pub fn repeat_held_up(&mut self, time: Duration) -> Result<Option<usize>, Stop> {
        self.cursor.hold = Some(time);
        self.repeat()?;
        self.cursor.hold = None;
        Ok(self.cursor.first_held_up.take())
    }

    /// Many times as fast as checked repetitions.
    pub fn repeat_unchecked(&mut self, times: u32) -> Result<(), Stop> {
        let program = self.script.program.clone();
        let must_wait = program.makings().next().is_some()
            || program.steps[program.body()]
                .iter()
                .any(|it| it.action.waits() && !matches!(it.action, Action::Fill { .. }));
        self.fill(None)?;
        for _ in 0..times {
            self.walk_body(false)?;
            if must_wait {
                self.walker().wait().and_then(|()| self.unwind(false))?;
            }
        }
        self.walker().wait()
    }

    fn walk_body(&mut self, with_data: bool) -> Result<(), Stop> {
        let program = self.script.program.clone();
        self.cursor.launches = 0;
        self.walker().restart_marks();
        for step in program.outer_steps(program.body()) {
            let action = &program.steps[step].action;
            if !action.waits() {
                self.walker().enqueue(step)?;
            } else if !self.script.flow.is_preset[step] {
                if !self.cursor.has_lost_calls {
                    self.walker().wait()?;
                }
                let start = Instant::now();
                match action {
                    Action::Sync => {}
                    Action::Fill { .. } | Action::Check { .. } if !with_data => {}
                    Action::Fill { .. } => self.fill(Some(step))?,
                    Action::Check { .. } => self.check(Some(step))?,
                    _ => {
                        self.make_or_end(step)?;
                        continue;
                    }
                }
                self.pass.timing.harness += start.elapsed();
            }
        }
        Ok(())
    }

    /// Makes the data of the repetition in hand.
    fn refresh(&mut self) {
        let Script { program, scene, .. } = &self.script;
        for (_, data) in
            self.expected.iter_mut().filter(|(_, data)| data.scene.repetition != scene.repetition)
        {
            *data = Data::new(program.clone(), data.flow.clone(), *scene).into();
        }
    }

    /// Writes what a step fills, or else the whole arena as it starts.
    pub fn fill(&mut self, step: Option<usize>) -> Result<(), Stop> {
        if step.is_some() || self.cursor.activity == Activity::Making {
            self.walker().turn_to(Activity::Copying)?;
        }
        self.driver.enter(Phase::Fill);
        self.refresh();
        let (first_seat, arena) = (self.driver.first_seat(), &self.script.flow.arena);
        self.driver.each(|rank| {
            let (timeline, data) = &self.expected[rank.seat - first_seat];
            let Some(sheet) = step.map_or(Some(&timeline.start), |step| timeline.at(step)) else {
                return Ok(());
            };
            let image = Image::new(data, sheet);
            arena.parts_of(image.bytes()).try_for_each(|bytes| {
                let (start, span) = (bytes.start, rank.arenas.span(arena, bytes));
                rank.transfer.upload(span, rank.streams.main(), |offset, chunk| {
                    image.fill(start + offset, chunk)
                })
            })
        })?;
        self.driver.each(|rank| rank.transfer.finish_uploads())
    }

    /// Compares what a step checks, or else the whole arena as it ends. The streams are idle.
    pub fn check(&mut self, step: Option<usize>) -> Result<(), Stop> {
        if step.is_some() {
            self.walker().turn_to(Activity::Copying)?;
        }
        self.refresh();
        let Self { driver, script, pass, expected, goes_on, .. } = self;
        let (first_seat, program) = (driver.first_seat(), &script.program);
        let is_last = step.is_none()
            && !program.is_measured()
            && script.scene.repetition + 1 == program.repeats;
        let (arena, mut images) = (&script.flow.arena, Vec::new());
        driver.each(|rank| {
            let (timeline, data) = &expected[rank.seat - first_seat];
            let sheet = step.map_or(Some(&timeline.end), |step| timeline.at(step));
            let sheet = sheet.filter(|_| !pass.failures.iter().any(|(own, _)| *own == rank.index));
            let image = images.push_mut(sheet.map(|sheet| Image::new(data, sheet)));
            let first = image.as_ref().and_then(|image| arena.parts_of(image.bytes()).next());
            first.map_or(Ok(()), |bytes| {
                rank.transfer.fetch_ahead(rank.arenas.span(arena, bytes), rank.streams.main())
            })
        })?;
        driver.every(|rank| {
            if let Some(image) = images[rank.seat - first_seat].take() {
                let findings = compare(rank, &image, arena)?;
                let mut verdict = image.verdict(findings, rank.previous_image.as_ref());
                rank.previous_image =
                    if step.is_none() { Some(image) } else { rank.previous_image.take() };
                verdict
                    .digests
                    .into_iter()
                    .for_each(|digest| fold_digest(pass, rank.index, step, digest));
                for place in verdict.wrong.iter_mut().filter_map(|wrong| wrong.place.as_mut()) {
                    place.push_str(
                        &step.map_or(" at the end".to_owned(), |step| program.name_of_check(step)),
                    );
                }
                if !verdict.wrong.is_empty() && !*goes_on {
                    return Err(Halt::Failed(Symptom::WrongData(verdict.wrong)));
                }
                pass.failures.extend(
                    (!verdict.wrong.is_empty())
                        .then_some((rank.index, Symptom::WrongData(verdict.wrong))),
                );
            }
            if is_last {
                presence::enter(rank.seat..rank.seat + 1, Phase::Idle);
            }
            Ok(())
        })
    }

    /// A lone call on one rank that is refused as an invalid argument has enqueued nothing and left
    /// no peer waiting, and the API promises that the communicator still works. Released libraries
    /// refuse whole families of such calls, and new workers for each would cost minutes.
    pub fn recover_from_refusal(&mut self, stop: Stop) -> Result<CallError, Stop> {
        let (layout, program) = (&self.driver.context.assignment.layout, &self.script.program);
        if let Stop::Failed(failures) = &stop
            && let [(_, Symptom::CallFailed(error))] = failures.as_slice()
            && (error.origin, error.code) == (Origin::Library, status::INVALID_ARGUMENT)
            && matches!(&program.calls[..], [call] if call.collective.reduces() && !program.has_group())
            && (layout.ranks, layout.blocking) == (1, true)
            && self.driver.each(|rank| rank.streams.abandon_graphs()).is_ok()
            && self.unwind(true).is_ok()
        {
            return Ok(error.clone());
        }
        Err(stop)
    }
}

fn compare(rank: &mut Rank, image: &Image, arena: &Arena) -> Result<Findings, Halt> {
    let (index, print_values, mut findings) =
        (rank.index, rank.context.assignment.print_values, Findings::default());
    for bytes in arena.parts_of(image.bytes()) {
        let (start, span) = (bytes.start, rank.arenas.span(arena, bytes));
        rank.transfer.download(span, rank.streams.main(), |offset, chunk| {
            image.check(start + offset, chunk, &mut findings);
            if print_values > 0 {
                image
                    .describe(start + offset, chunk, print_values)
                    .iter()
                    .for_each(|line| println!("rank {index}: {line}"));
            }
        })?;
    }
    Ok(findings)
}

/// Keeps one digest for each rank, check and part, however many repetitions there are.
fn fold_digest(pass: &mut Pass, rank: u32, step: Option<usize>, digest: Digest) {
    let digest =
        Digest { part: derive_key(digest.part, step.unwrap_or(usize::MAX) as u64), ..digest };
    let is_same = |(known, old): &&mut (u32, Digest)| {
        (*known, old.call, old.part) == (rank, digest.call, digest.part)
    };
    match pass.digests.iter_mut().find(is_same) {
        Some((_, old)) => old.hash = derive_key(old.hash, digest.hash),
        None => pass.digests.push((rank, digest)),
    }
}
