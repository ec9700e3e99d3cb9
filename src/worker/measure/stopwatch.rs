//! Times a call with device events, between checks of its data.

use std::time::{Duration, Instant};

use crate::model::{Checked, Memory, Phase, Stopwatch, StreamId};
use crate::native::runtime::Event;
use crate::wire::Pass;
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, ensure_arena, issue, launch_graph};

/// Iterations enqueued before a wait, which bounds the events and shows the supervisor progress.
const BATCH: u32 = 128;
const OVERHEAD_RUNS: usize = 3;
/// Above this, checking every call would take far longer than timing it.
const LARGEST_CHECKED_EACH_TIME: usize = 1 << 20;
const PAGE: usize = 4096;

const GRAPH: usize = 0;

/// For a program of one call, on device memory.
pub fn time_program(mut run: Run, watch: Stopwatch) -> Result<Pass, Stop> {
    run.within_setup(|run| {
        run.repeat()?;
        if watch.overhead {
            time_overhead(run)?;
        }
        let bytes = run.script.flow.arena.bytes() as usize;
        if watch.graph_launches == 0 && bytes <= LARGEST_CHECKED_EACH_TIME {
            let stride = bytes.next_multiple_of(PAGE);
            let launches = watch.warm_ups.max(watch.iterations).min(BATCH) as usize + 1;
            run.driver.enter(Phase::Allocate);
            run.driver.meet()?;
            ensure_arena(run.driver, Memory::Device, stride * launches)?;
            run.driver.meet()?;
            run.pass.laps.checked = Some(Checked::All);
            return time_iterations(run, watch, Some(stride));
        }
        run.fill(None)?;
        time_iterations(run, watch, None)?;
        let keeps_input = !run.script.program.calls[0].is_in_place();
        run.pass.laps.checked = Some(if keeps_input { Checked::Last } else { Checked::None });
        if keeps_input { run.check(None) } else { Ok(()) }
    })?;
    Ok(run.pass)
}

fn call(run: &mut Run) -> Result<(), Stop> {
    issue(run.driver, &run.script, 0..1, false)
}

fn replay(run: &mut Run) -> Result<(), Stop> {
    launch_graph(run.driver, GRAPH, StreamId::MAIN)
}

/// With a `stride`, each launch of a batch has memory of its own, that far from the next.
fn time_iterations(run: &mut Run, watch: Stopwatch, stride: Option<usize>) -> Result<(), Stop> {
    let start = Instant::now();
    let mut events: Vec<Vec<Event>> = Vec::new();
    run.driver.each(|rank| {
        events.push((0..=BATCH).map(|_| rank.runtime().create_event()).collect::<Result<_, _>>()?);
        Ok(())
    })?;
    laps(run, stride, &events, watch.warm_ups, call)?;
    let laps = if watch.graph_launches == 0 {
        laps(run, stride, &events, watch.iterations, call)?
    } else {
        run.driver.meet()?;
        run.driver.enter(Phase::Enqueue);
        run.driver.each(|rank| rank.streams.begin_capture(StreamId::MAIN, &[]))?;
        (0..watch.iterations).try_for_each(|_| call(run))?;
        run.driver.each(|rank| rank.streams.end_capture(GRAPH, &[]))?;
        run.driver.meet()?;
        // The first launch also loads the graph onto the device.
        laps(run, stride, &events, 1, replay)?;
        let mut laps = laps(run, stride, &events, watch.graph_launches, replay)?;
        laps.iter_mut().flatten().for_each(|time| *time /= watch.iterations as f32);
        run.driver.meet()?;
        run.driver.enter(Phase::Destroy);
        run.driver.each(|rank| rank.streams.end_graph(GRAPH))?;
        run.driver.enter(Phase::Check);
        laps
    };
    run.pass.laps.by_rank = run.driver.ranks.iter().map(|rank| rank.index).zip(laps).collect();
    run.pass.timing.library += start.elapsed();
    let mut events = events.into_iter();
    run.driver.each(|rank| {
        let mut own = events.next().into_iter().flatten();
        Ok(own.try_for_each(|event| rank.runtime().destroy_event(event))?)
    })
}

/// For each of this thread's ranks, the microseconds that each of `count` launches took.
fn laps(
    run: &mut Run,
    stride: Option<usize>,
    events: &[Vec<Event>],
    count: u32,
    launch: fn(&mut Run) -> Result<(), Stop>,
) -> Result<Vec<Vec<f32>>, Stop> {
    let first_seat = run.driver.first_seat();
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
            launch(run)?;
            run.driver.each(|rank| {
                Ok(rank
                    .runtime()
                    .record(&events[rank.seat - first_seat][lap], rank.streams.main())?)
            })
        })?;
        run.driver.wait(Phase::Check)?;
        run.driver.each(|rank| {
            for pair in events[rank.seat - first_seat][..=batch].windows(2) {
                let time = rank.runtime().elapsed(&pair[0], &pair[1])?;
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
