//! Runs several programs at once, each in a lane: with a communicator, streams and memory of its own.
//!
//! Every rank goes through the lanes in the same order, so the work can also run one lane after another.

use std::time::Instant;

use super::agreement::share_id;
use super::expectations::Expectations;
use super::making::{Ids, connect};
use super::run::Run;
use crate::model::{Case, Phase, WORLD, lock};
use crate::wire::Pass;
use crate::worker::halt::Stop;
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;
use crate::worker::{log, presence, sabotage};

/// Adds lanes to the worker's first until there are so many.
fn open_lanes(lanes: &mut Vec<Driver>, wanted: usize) -> Result<(), Stop> {
    while lanes.len() < wanted {
        presence::note_lane(lanes.len());
        let first = &mut lanes[0];
        let (library, twin) = (&first.context.backend.library, first.twin());
        let id = share_id(first, 0, |_| library.unique_id())?;
        let lane = lanes.push_mut(twin);
        lane.enter(Phase::Init);
        lane.each(Rank::equip)?;
        connect(lane, WORLD, &Ids::One(id), None)?;
    }
    Ok(())
}

pub fn run_abreast(
    lanes: &mut Vec<Driver>,
    cases: &[Case],
    programs: &[Expectations],
) -> Result<Vec<Pass>, Stop> {
    presence::begin_case();
    let start = Instant::now();
    open_lanes(lanes, cases.len())?;
    let (opening, mut runs) = (start.elapsed(), Vec::new());
    assert_eq!(programs.len(), cases.len(), "only programs run abreast");
    for (driver, expectations) in lanes.iter_mut().zip(programs) {
        runs.push(Run::new(driver, expectations)?);
    }
    runs[0].pass.timing.startup += opening;
    let repeats = Vec::from_iter(runs.iter().map(|run| run.script.program.repeats));
    let mut in_each = |repetition: u32, stage: fn(&mut Run) -> Result<(), Stop>| {
        let mut due = runs.iter_mut().enumerate().filter(|(lane, _)| repetition < repeats[*lane]);
        due.try_for_each(|(lane, run)| {
            presence::note_lane(lane);
            sabotage::note_case(&cases[lane].id);
            stage(run)?;
            log::take_remarks().add_to(&mut run.pass, run.driver.ranks[0].index);
            run.pass.merge(std::mem::take(&mut lock(&run.driver.context.pass)));
            Ok(())
        })
    };
    in_each(0, |run| run.set_up())?;
    for repetition in 0..repeats.iter().copied().max().unwrap_or(0) {
        in_each(repetition, |run| run.prepare())?;
        in_each(repetition, |run| run.launch().map(drop))?;
        in_each(repetition, |run| run.conclude().map(drop))?;
    }
    in_each(0, |run| run.undo_setup())?;
    Ok(runs.into_iter().map(|run| run.pass).collect())
}
