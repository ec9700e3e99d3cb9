//! How timed calls are made, whichever clock times them.

use crate::model::{Phase, Stopwatch, StreamId};
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, ensure_arena, issue};

pub const GRAPH: usize = 0;
pub const PAGE: usize = 4096;

/// Comes before the set-up, which registers the memory.
pub fn make_room(run: &mut Run, bytes: usize) -> Result<(), Stop> {
    let memory = run.script.program.buffers[0].memory;
    if run.driver.ranks[0].arenas.whole(memory).bytes() >= bytes {
        return Ok(());
    }
    run.driver.enter(Phase::Allocate);
    run.driver.meet()?;
    ensure_arena(run.driver, memory, bytes)?;
    run.driver.meet()
}

pub fn call(run: &mut Run) -> Result<(), Stop> {
    issue(run.driver, &run.script, 0..1, false)
}

/// One call, or one group of them.
pub fn iteration(
    run: &mut Run,
    watch: Stopwatch,
    mut call: impl FnMut(&mut Run) -> Result<(), Stop>,
) -> Result<(), Stop> {
    if watch.aggregated == 1 {
        return call(run);
    }
    let library = &run.driver.context.backend.library;
    library.group_start().map_err(|error| run.driver.blame_all(error.into()))?;
    (0..watch.aggregated).try_for_each(|_| call(run))?;
    library.group_end().map(drop).map_err(|error| run.driver.blame_all(error.into()))
}

pub fn capture(
    run: &mut Run,
    calls: impl FnOnce(&mut Run) -> Result<(), Stop>,
) -> Result<(), Stop> {
    run.driver.meet()?;
    run.driver.enter(Phase::Enqueue);
    run.driver.each(|rank| rank.streams.begin_capture(StreamId::MAIN, &[]))?;
    calls(run)?;
    run.driver.each(|rank| rank.streams.end_capture(GRAPH, &[]))?;
    run.driver.meet()
}

pub fn end_graph(run: &mut Run) -> Result<(), Stop> {
    run.driver.meet()?;
    run.driver.enter(Phase::Destroy);
    run.driver.each(|rank| rank.streams.end_graph(GRAPH))?;
    run.driver.enter(Phase::Check);
    Ok(())
}
