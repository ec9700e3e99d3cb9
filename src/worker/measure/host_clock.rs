//! Times a call as nccl-tests does, so that thresholds taken from it still apply.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pace::{self, GRAPH, PAGE};
use crate::model::{Blocking, Checked, Phase, Stopwatch, StreamId};
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, barrier};

/// Room for the guard bands, which lie between the places of a rotation.
const SLACK: usize = 1 << 20;
/// Below this, a call takes as long as the host needs to launch it. A thread that has just slept
/// launches up to half as fast, and that of nccl-tests never sleeps.
const HOST_BOUND_BYTES: u64 = 8 << 20;

/// With no iterations, it only warms up.
pub fn time_together(
    run: &mut Run,
    watch: Stopwatch,
    rotation_bytes: u64,
    overlaps: bool,
) -> Result<(), Stop> {
    let stride = (run.script.flow.arena.bytes() as usize).next_multiple_of(PAGE);
    // The same for every row, so that a sweep allocates once.
    let room = stride.max(2 * rotation_bytes as usize + SLACK);
    let slots = run.script.flow.arena.slots.iter();
    let size = slots.map(|slot| slot.elements * slot.width).max().unwrap_or(0);
    let places = (rotation_bytes.checked_div(size).unwrap_or(1) as usize).clamp(1, room / stride);
    let rotation = Rotation { stride, places, calls: 0 };
    pace::make_room(run, room)?;
    run.goes_on = true;
    let stay_awake = |run: &mut Run, stays| {
        run.driver.ranks.iter_mut().for_each(|rank| rank.transfer.stays_awake = stays)
    };
    stay_awake(run, size < HOST_BOUND_BYTES);
    let outcome = run.within_setup(|run| {
        if overlaps {
            let call = &mut Arc::make_mut(&mut run.script.program).calls[0];
            call.input = call.output;
        }
        if watch.warm_ups > 0 {
            untimed(run, rotation, watch.warm_ups)?;
        }
        if watch.iterations > 0 {
            time(run, watch, rotation)?;
        }
        run.driver.ranks.iter_mut().for_each(|rank| rank.arenas.shift = 0);
        run.pass.laps.checked = Some(Checked::None);
        (0..watch.checks).try_for_each(|_| check(run, watch))
    });
    stay_awake(run, false);
    outcome
}

/// Each call gets the next part of the memory, so that no cache holds its data.
#[derive(Clone, Copy)]
struct Rotation {
    stride: usize,
    places: usize,
    calls: usize,
}

impl Rotation {
    fn call(&mut self, run: &mut Run) -> Result<(), Stop> {
        let shift = self.calls % self.places * self.stride;
        run.driver.ranks.iter_mut().for_each(|rank| rank.arenas.shift = shift);
        self.calls += 1;
        pace::call(run)
    }
}

fn untimed(run: &mut Run, mut rotation: Rotation, calls: u32) -> Result<(), Stop> {
    run.driver.enter(Phase::Enqueue);
    for _ in 0..calls {
        run.driver.meet_if_sharing()?;
        rotation.call(run)?;
    }
    run.driver.meet_if_sharing()?;
    run.driver.wait_awake(Phase::Check)
}

fn time(run: &mut Run, watch: Stopwatch, rotation: Rotation) -> Result<(), Stop> {
    if watch.checks > 0 {
        run.fill(None)?;
    }
    untimed(run, rotation, 1)?;
    if watch.graph_launches > 0 {
        pace::capture(run, |run| iterations(run, watch, rotation).map(drop))?;
    }
    barrier(run.driver)?;
    run.driver.enter(Phase::Enqueue);

    let start = Instant::now();
    let untimed = match watch.graph_launches {
        0 => iterations(run, watch, rotation)?,
        launches => (0..launches).try_for_each(|_| launch(run)).map(|()| Duration::ZERO)?,
    };
    let enqueued = start.elapsed() - untimed;
    let finished = match watch.blocking {
        Blocking::Never => run.driver.wait_awake(Phase::Check).map(|()| start.elapsed())?,
        _ => enqueued,
    };

    let calls = f64::from(watch.iterations) * f64::from(watch.aggregated);
    let micros = |time: Duration| time.as_secs_f64() * 1e6 / calls;
    let each = (micros(finished) / f64::from(watch.graph_launches.max(1))) as f32;
    run.pass.laps.by_rank = run.driver.ranks.iter().map(|rank| (rank.index, vec![each])).collect();
    run.pass.laps.enqueue_us = (run.driver.ranks[0].index == 0).then(|| micros(enqueued));
    run.pass.timing.library += finished;
    if watch.graph_launches > 0 {
        pace::end_graph(run)?;
    }
    // A rank that is done must not start to copy while another is still timed.
    barrier(run.driver)
}

/// Gives the time spent in meetings that do not count.
fn iterations(run: &mut Run, watch: Stopwatch, mut rotation: Rotation) -> Result<Duration, Stop> {
    let mut untimed = Duration::ZERO;
    for _ in 0..watch.iterations {
        pace::iteration(run, watch, |run| rotation.call(run))?;
        if watch.blocking == Blocking::Never {
            continue;
        }
        run.driver.wait_awake(Phase::Enqueue)?;
        let start = Instant::now();
        if watch.blocking != Blocking::AfterCall {
            barrier(run.driver)?;
            run.driver.enter(Phase::Enqueue);
        }
        if watch.blocking == Blocking::MeetAfterIteration {
            untimed += start.elapsed();
        }
    }
    Ok(untimed)
}

/// In turn, as starting a thread for each rank would be timed too.
fn launch(run: &mut Run) -> Result<(), Stop> {
    run.driver.each(|rank| rank.streams.launch(GRAPH, StreamId::MAIN))
}

/// Through a graph, if that is what was timed.
fn check(run: &mut Run, watch: Stopwatch) -> Result<(), Stop> {
    if watch.graph_launches == 0 {
        return run.repeat().map(drop);
    }
    run.fill(None)?;
    pace::capture(run, pace::call)?;
    launch(run)?;
    run.driver.wait(Phase::Check)?;
    pace::end_graph(run)?;
    run.check(None)?;
    run.turn_to_repetition(run.repetition() + 1);
    Ok(())
}
