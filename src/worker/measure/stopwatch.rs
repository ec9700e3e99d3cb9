//! Times a call with device events, between checks of its data.

use std::time::{Duration, Instant};

use super::pace::{self, GRAPH, PAGE};
use crate::model::{Blocking, Checked, Phase, Stopwatch, StreamId};
use crate::native::runtime::{Event, EventUse};
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, barrier, launch_graph};

/// Iterations enqueued before a wait, which bounds the events and shows the supervisor progress.
const BATCH: u32 = 128;
const OVERHEAD_RUNS: usize = 3;
/// Above this, checking every call would take far longer than timing it.
const LARGEST_CHECKED_EACH_TIME: usize = 1 << 20;

pub fn time_each_iteration(run: &mut Run, watch: Stopwatch) -> Result<(), Stop> {
    let bytes = run.script.flow.arena.bytes() as usize;
    let has_lone_calls = watch.graph_launches == 0 && watch.aggregated == 1;
    let stride = (watch.checks > 0 && has_lone_calls && bytes <= LARGEST_CHECKED_EACH_TIME)
        .then(|| bytes.next_multiple_of(PAGE));
    if let Some(stride) = stride {
        pace::make_room(run, stride * most_launches(watch))?;
    }
    run.within_setup(|run| {
        match watch.checks {
            0 => run.repeat_unchecked(1),
            checks => (0..checks).try_for_each(|_| run.repeat().map(drop)),
        }?;
        if watch.overhead {
            time_overhead(run)?;
        }
        let checked = match stride {
            Some(_) => Checked::All,
            None if watch.checks == 0 || run.script.program.calls[0].is_in_place() => Checked::None,
            None => Checked::Last,
        };
        run.pass.laps.checked = Some(checked);
        if checked == Checked::Last {
            run.fill(None)?;
        }
        time_iterations(run, watch, stride)?;
        if checked == Checked::Last { run.check(None) } else { Ok(()) }
    })
}

/// In one batch, with the launch that lines the ranks up.
fn most_launches(watch: Stopwatch) -> usize {
    let timed = if watch.graph_launches > 0 { watch.graph_launches } else { watch.iterations };
    watch.warm_ups.max(timed).min(BATCH) as usize + 1
}

/// What all batches of a row have in common.
struct Track {
    watch: Stopwatch,
    /// If each launch of a batch has memory of its own: how far that is from the next.
    stride: Option<usize>,
    /// For each of this thread's ranks.
    events: Vec<Vec<Event>>,
    /// A lap starts at the end of the one before, unless the host waits between them.
    events_per_lap: usize,
}

fn iteration(run: &mut Run, watch: Stopwatch) -> Result<(), Stop> {
    pace::iteration(run, watch, pace::call)
}

fn replay(run: &mut Run, _: Stopwatch) -> Result<(), Stop> {
    launch_graph(run.driver, GRAPH, StreamId::MAIN)
}

fn time_iterations(run: &mut Run, watch: Stopwatch, stride: Option<usize>) -> Result<(), Stop> {
    let start = Instant::now();
    let events_per_lap = if watch.blocking == Blocking::Never { 1 } else { 2 };
    let mut track = Track { watch, stride, events: Vec::new(), events_per_lap };
    run.driver.each(|rank| {
        let own = (0..most_launches(watch) * events_per_lap)
            .map(|_| rank.runtime().create_event(EventUse::Timing));
        track.events.push(own.collect::<Result<_, _>>()?);
        Ok(())
    })?;
    laps(run, &track, watch.warm_ups, iteration)?;
    let (mut laps, iterations) = if watch.graph_launches == 0 {
        (laps(run, &track, watch.iterations, iteration)?, 1)
    } else {
        pace::capture(run, |run| (0..watch.iterations).try_for_each(|_| iteration(run, watch)))?;
        // The first launch also loads the graph onto the device.
        laps(run, &track, 1, replay)?;
        let laps = laps(run, &track, watch.graph_launches, replay)?;
        pace::end_graph(run)?;
        (laps, watch.iterations)
    };
    laps.iter_mut().flatten().for_each(|time| *time /= iterations as f32 * watch.aggregated as f32);
    run.pass.laps.by_rank = run.driver.ranks.iter().map(|rank| rank.index).zip(laps).collect();
    run.pass.timing.library += start.elapsed();
    let mut events = track.events.into_iter();
    run.driver.each(|rank| {
        let mut own = events.next().into_iter().flatten();
        Ok(own.try_for_each(|event| rank.runtime().destroy_event(event))?)
    })
}

/// For each of this thread's ranks, the microseconds that each of `count` launches took.
fn laps(
    run: &mut Run,
    &Track { watch, stride, ref events, events_per_lap }: &Track,
    count: u32,
    launch: fn(&mut Run, Stopwatch) -> Result<(), Stop>,
) -> Result<Vec<Vec<f32>>, Stop> {
    let (first_seat, stream) = (run.driver.first_seat(), run.script.program.calls[0].stream);
    let end_of = |lap: usize| (lap + 1) * events_per_lap - 1;
    let record = |run: &mut Run, event: usize| {
        run.driver.each(|rank| {
            let event = &events[rank.seat - first_seat][event];
            Ok(rank.runtime().record(event, rank.streams.get(stream))?)
        })
    };
    let mut laps = vec![Vec::new(); run.driver.ranks.len()];
    for done in (0..count).step_by(BATCH as usize) {
        let (batch, first) = (BATCH.min(count - done) as usize, run.repetition());
        let turn_to = |run: &mut Run, lap: usize| {
            if let Some(stride) = stride {
                run.driver.ranks.iter_mut().for_each(|rank| rank.arenas.shift = lap * stride);
                run.turn_to_repetition(first + lap as u32);
            }
        };
        let own_places = 0..stride.map_or(0, |_| batch + 1);
        for lap in own_places.clone() {
            turn_to(run, lap);
            run.fill(None)?;
        }
        run.driver.enter(Phase::Enqueue);
        run.driver.meet_if_sharing()?;
        // The launch before the first event is not timed: it lines the ranks up.
        (0..=batch).try_for_each(|lap| {
            turn_to(run, lap);
            if watch.blocking == Blocking::Never {
                return launch(run, watch).and_then(|()| record(run, end_of(lap)));
            }
            record(run, end_of(lap) - 1)?;
            launch(run, watch)?;
            record(run, end_of(lap))?;
            run.driver.wait(Phase::Enqueue)?;
            if watch.blocking == Blocking::AfterCall { Ok(()) } else { barrier(run.driver) }
        })?;
        run.driver.wait(Phase::Check)?;
        run.driver.each(|rank| {
            let own = &events[rank.seat - first_seat];
            for end in (1..=batch).map(end_of) {
                let time = rank.runtime().elapsed(&own[end - 1], &own[end])?;
                laps[rank.seat - first_seat].push(time.as_secs_f32() * 1e6);
            }
            Ok(())
        })?;
        for lap in own_places.clone() {
            turn_to(run, lap);
            run.check(None)?;
        }
        turn_to(run, 0);
        run.turn_to_repetition(first + own_places.end as u32);
    }
    Ok(laps)
}

/// The best of a few runs each, with all of this worker's ranks at once.
fn time_overhead(run: &mut Run) -> Result<(), Stop> {
    let (mut checked_run, mut copies) = (Duration::MAX, Duration::MAX);
    for _ in 0..OVERHEAD_RUNS {
        checked_run = checked_run.min(time(run, |run| run.repeat().map(drop))?);
        copies = copies.min(time(run, copy_up_and_down)?);
    }
    (run.pass.laps.checked_run, run.pass.laps.copies) = (checked_run, copies);
    Ok(())
}

fn time(run: &mut Run, work: fn(&mut Run) -> Result<(), Stop>) -> Result<Duration, Stop> {
    run.driver.meet()?;
    let start = Instant::now();
    work(run)?;
    run.driver.meet().map(|()| start.elapsed())
}

fn copy_up_and_down(run: &mut Run) -> Result<(), Stop> {
    let (driver, arena) = (&mut *run.driver, &run.script.flow.arena);
    driver.enter(Phase::Fill);
    driver.each(|rank| {
        rank.transfer.upload(
            rank.arenas.span(arena, 0..arena.bytes()),
            rank.streams.main(),
            |_, _| {},
        )
    })?;
    driver.each(|rank| rank.transfer.finish_uploads())?;
    // The collective stands between the two directions, so they cannot overlap.
    driver.meet()?;
    driver.each(|rank| {
        rank.transfer.download(
            rank.arenas.span(arena, 0..arena.bytes()),
            rank.streams.main(),
            |_, _| {},
        )
    })
}
