//! Lets a read past a buffer with `at_end` crash on a GPU, whose allocations lie back to back.

use std::time::Instant;

use crate::model::{Memory, Phase, Registered};
use crate::worker::halt::Stop;
use crate::worker::interpret::{Run, deregister_windows};
use crate::worker::threads::Driver;

/// Runs the program again, with nothing allocated after those buffers. By now the library has
/// made the connections, whose memory would have filled the gaps.
pub fn repeat_before_gaps(run: &mut Run) -> Result<(), Stop> {
    let kinds = run.script.flow.arena.at_end.clone();
    // The host runtime keeps a closed page after every allocation.
    if kinds.is_empty() || !run.driver.context.is_on_gpu() {
        return Ok(());
    }
    let start = Instant::now();
    run.driver.enter(Phase::Allocate);
    // Another thread's allocations would come in between.
    run.driver.as_one_thread(|driver| open_gaps(driver, &kinds))?;
    run.pass.timing.startup += start.elapsed();
    run.turn_to_repetition(0);
    run.watch_gaps();
    run.repeat_within_setup(run.script.program.repeats)
}

fn open_gaps(driver: &mut Driver, kinds: &[Memory]) -> Result<(), Stop> {
    let has_window = kinds.contains(&Memory::Window);
    // A window moves on all ranks or on none, and other processes cannot be asked.
    let mut have_gaps = !has_window || driver.context.has_all_ranks();
    driver.each(|rank| {
        kinds.iter().try_for_each(|&it| rank.arenas.has_lasting_gap(it).map(|has| have_gaps &= has))
    })?;
    if have_gaps {
        return Ok(());
    }
    if has_window {
        deregister_windows(driver)?;
    }
    driver.each(|rank| {
        kinds.iter().try_for_each(|&memory| {
            rank.comms.deregister_everywhere(|it| it == Registered::Arena(memory))?;
            rank.arenas.move_between_spacers(memory)
        })
    })?;
    driver.each(|rank| rank.arenas.free_spacers())
}
