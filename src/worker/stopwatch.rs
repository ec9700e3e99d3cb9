//! Times a call with device events, between checks of its data.

use std::time::{Duration, Instant};

use super::driver::{Driver, Stop};
use super::execute::Run;
use super::launch::Step;
use super::rank::Rank;
use crate::model::{Case, Checked, Collective, Phase, Program, Stopwatch};
use crate::native::runtime::Event;
use crate::wire::Pass;

/// Iterations enqueued before a wait, which bounds the events and shows the supervisor progress.
const BATCH: u32 = 128;
const OVERHEAD_RUNS: usize = 3;
/// Above this, checking every call would take far longer than timing it.
const LARGEST_CHECKED_EACH_TIME: usize = 1 << 20;
const PAGE: usize = 4096;

impl Driver {
    pub fn time_program(
        &mut self,
        case: &Case,
        program: &Program,
        watch: Stopwatch,
    ) -> Result<Pass, Stop> {
        let mut run = self.begin(case, program);
        self.with_program(&mut run, |driver, run| {
            driver.repeat(run)?;
            if watch.overhead {
                driver.time_overhead(run)?;
            }
            let bytes = driver.bytes_of_last_run();
            if watch.graph_launches == 0 && bytes <= LARGEST_CHECKED_EACH_TIME {
                let stride = bytes.next_multiple_of(PAGE);
                let launches = watch.warm_ups.max(watch.iterations).min(BATCH) as usize + 1;
                driver.enter(Phase::Allocate);
                driver.meet()?;
                driver.ensure_arena(program.memory, stride * launches)?;
                driver.meet()?;
                run.pass.laps.checked = Some(Checked::All);
                return driver.time_iterations(run, watch, Some(stride));
            }
            driver.fill(run)?;
            driver.time_iterations(run, watch, None)?;
            let keeps_input = program
                .calls()
                .all(|call| !call.in_place && call.collective != Collective::LegacyBroadcast);
            run.pass.laps.checked = Some(if keeps_input { Checked::Last } else { Checked::None });
            if keeps_input {
                driver.every(|rank| rank.check(run))?;
            }
            Ok(())
        })?;
        Ok(run.pass)
    }

    /// With a `stride`, each launch of a batch has memory of its own, that far from the next.
    fn time_iterations(
        &mut self,
        run: &mut Run,
        watch: Stopwatch,
        stride: Option<usize>,
    ) -> Result<(), Stop> {
        let Some(step) = Step::all(run.program).next() else { return Ok(()) };
        let start = Instant::now();
        let mut events: Vec<Vec<Event>> = Vec::new();
        self.each(|rank| {
            events.push(
                (0..=BATCH).map(|_| rank.runtime().create_event()).collect::<Result<_, _>>()?,
            );
            Ok(())
        })?;
        self.laps(run, stride, &events, watch.warm_ups, |driver| driver.launch(step))?;
        let laps = if watch.graph_launches == 0 {
            self.laps(run, stride, &events, watch.iterations, |driver| driver.launch(step))?
        } else {
            self.meet()?;
            self.enter(Phase::Enqueue);
            self.capture(step, watch.iterations)?;
            self.meet()?;
            // The first launch also loads the graph onto the device.
            self.laps(run, stride, &events, 1, |driver| driver.replay(step))?;
            let mut laps = self
                .laps(run, stride, &events, watch.graph_launches, |driver| driver.replay(step))?;
            laps.iter_mut().flatten().for_each(|time| *time /= watch.iterations as f32);
            laps
        };
        run.pass.laps.by_rank = self.ranks.iter().map(|rank| rank.index).zip(laps).collect();
        run.pass.timing.library += start.elapsed();
        let mut events = events.into_iter();
        self.each(|rank| {
            let mut own = events.next().into_iter().flatten();
            Ok(own.try_for_each(|event| rank.runtime().destroy_event(event))?)
        })
    }

    /// For each of this thread's ranks, the microseconds that each of `count` launches took.
    fn laps(
        &mut self,
        run: &mut Run,
        stride: Option<usize>,
        events: &[Vec<Event>],
        count: u32,
        launch: impl Fn(&mut Self) -> Result<(), Stop>,
    ) -> Result<Vec<Vec<f32>>, Stop> {
        let first_seat = self.ranks[0].seat;
        let mut laps = vec![Vec::new(); self.ranks.len()];
        for done in (0..count).step_by(BATCH as usize) {
            let batch = BATCH.min(count - done) as usize;
            let first = run.repetition;
            let turn_to = |driver: &mut Self, run: &mut Run, lap: usize| {
                if let Some(stride) = stride {
                    driver.ranks.iter_mut().for_each(|rank| rank.shift = lap * stride);
                    run.repetition = first + lap as u32;
                }
            };
            let own_places = 0..stride.map_or(0, |_| batch + 1);
            for lap in own_places.clone() {
                turn_to(self, run, lap);
                self.fill(run)?;
            }
            self.enter(Phase::Enqueue);
            self.meet_if_sharing()?;
            // The launch before the first event is not timed: it lines the ranks up.
            (0..=batch).try_for_each(|lap| {
                turn_to(self, run, lap);
                launch(self)?;
                self.each(|rank| {
                    let event = events[rank.seat - first_seat][lap];
                    Ok(rank.runtime().record(event, rank.main_stream())?)
                })
            })?;
            self.wait(1, Phase::Check)?;
            self.each(|rank| {
                for pair in events[rank.seat - first_seat][..=batch].windows(2) {
                    let time = rank.runtime().elapsed(pair[0], pair[1])?;
                    laps[rank.seat - first_seat].push(time.as_secs_f32() * 1e6);
                }
                Ok(())
            })?;
            for lap in own_places.clone() {
                turn_to(self, run, lap);
                self.ranks.iter_mut().for_each(|rank| rank.show(run));
                self.every(|rank| rank.check(run))?;
            }
            turn_to(self, run, 0);
            run.repetition += own_places.end as u32;
        }
        Ok(laps)
    }

    /// The best of a few runs each, with all of this worker's ranks at once.
    fn time_overhead(&mut self, run: &mut Run) -> Result<(), Stop> {
        let (mut checked_run, mut copies) = (Duration::MAX, Duration::MAX);
        for _ in 0..OVERHEAD_RUNS {
            checked_run = checked_run.min(self.time(|driver| driver.repeat(run).map(drop))?);
            copies = copies.min(self.time(|driver| driver.copy_up_and_down(run))?);
        }
        (run.pass.laps.checked_run, run.pass.laps.copies) = (checked_run, copies);
        Ok(())
    }

    fn time(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<Duration, Stop> {
        self.meet()?;
        let start = Instant::now();
        work(self)?;
        self.meet().map(|()| start.elapsed())
    }

    fn bytes_of_last_run(&self) -> usize {
        self.ranks[0].previous_image.as_ref().map_or(0, |image| image.bytes()) as usize
    }

    fn copy_up_and_down(&mut self, run: &Run) -> Result<(), Stop> {
        let bytes = self.bytes_of_last_run();
        let span = |rank: &Rank| rank.arena(run.program.memory).slice(0..bytes);
        self.enter(Phase::Fill);
        self.each(|rank| rank.upload(span(rank), |_, _| {}))?;
        self.each(Rank::finish_uploads)?;
        // The collective stands between the two directions, so they cannot overlap.
        self.meet()?;
        self.each(|rank| rank.download(span(rank), |_, _| {}))
    }
}
