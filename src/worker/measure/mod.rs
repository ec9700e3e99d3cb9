//! The ways to run a program: so many times, against a time limit, watched for leaks, or timed.

mod heap;
mod holds;
mod host_clock;
mod laps;
mod leak;
mod overreads;
mod pace;
mod stopwatch;

pub use laps::time_each_launch;

use std::time::Duration;

use super::halt::{Halt, Stop};
use super::interpret::Run;
use crate::model::{Clock, Promise, Stopwatch, Symptom};
use crate::wire::Pass;

const LATENCY_WARM_UPS: usize = 5;
const LATENCY_RUNS: usize = 20;

pub fn run_program(mut run: Run) -> Result<Pass, Stop> {
    let program = run.script.program.clone();
    if program.returns_at_once {
        run.within_setup(holds::expect_prompt_returns)?;
    }
    if let Some(limit) = program.latency_limit {
        run.within_setup(|run| hold_to_latency(run, limit))?;
    }
    if let Some(check) = program.leak_check {
        leak::watch_for_leaks(&mut run, check)?;
    } else if !program.is_measured()
        && let Err(stop) = run.repeat_within_setup(program.repeats)
    {
        let refusal = run.recover_from_refusal(stop)?;
        run.pass.failures.push((0, Symptom::CallFailed(refusal)));
        return Ok(run.pass);
    }
    overreads::repeat_before_gaps(&mut run)?;
    Ok(run.pass)
}

/// For a program of one call.
pub fn time_program(mut run: Run, watch: Stopwatch) -> Result<Pass, Stop> {
    run.pass.laps.across = Some(watch.across);
    match watch.clock {
        Clock::Device => stopwatch::time_each_iteration(&mut run, watch),
        Clock::Host { rotation_bytes, overlaps } => {
            host_clock::time_together(&mut run, watch, rotation_bytes, overlaps)
        }
    }?;
    Ok(run.pass)
}

/// Judges the median, so that one stall of a busy host is no failure.
fn hold_to_latency(run: &mut Run, limit: Duration) -> Result<(), Stop> {
    let count = LATENCY_RUNS.max(run.script.program.repeats as usize);
    let runs = (0..LATENCY_WARM_UPS + count).map(|_| run.repeat());
    let mut times = runs.collect::<Result<Vec<_>, _>>()?.split_off(LATENCY_WARM_UPS);
    times.sort();
    let median = times[count / 2].saturating_sub(run.script.program.pauses());
    if median <= limit {
        return Ok(());
    }
    let detail = format!("the median of {count} runs took {median:.1?}, above {limit:?}");
    Err(run.driver.blame_all(Halt::broken(Promise::IsFastEnough, detail)))
}
