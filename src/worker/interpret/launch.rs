//! Puts the library's work on streams, by calls or by a graph.

use std::ops::Range;

use super::checks::expect_error;
use super::proof;
use super::requests::{self, MadeOps, requests};
use super::script::Script;
use crate::model::{Call, CallError, Function, Named, StreamId, Symptom};
use crate::native::handles::Comm;
use crate::native::library::Progress;
use crate::native::request::Request;
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::{Rank, Standing, is_loss};
use crate::worker::threads::Driver;

pub fn launch_graph(driver: &mut Driver, graph: usize, stream: StreamId) -> Result<(), Stop> {
    let launch = |rank: &mut Rank| rank.streams.launch(graph, stream);
    // A launch may block until the other GPUs' graphs run, as NCCL's manual warns.
    if driver.context.has_a_gpu_for_each_rank {
        driver.side_by_side(launch)
    } else {
        driver.each(launch)
    }
}

pub fn issue(
    driver: &mut Driver,
    script: &Script,
    calls: Range<usize>,
    grouped: bool,
) -> Result<(), Stop> {
    let (calls, library, mut ops) =
        (&script.program.calls[calls], &driver.context.backend.info, MadeOps::new());
    proof::forget_msccl_runs(driver);
    let needs_group = grouped
        || calls
            .iter()
            .any(|call| !call.must_fail() && requests::is_several(call, script, library));
    let mut all = |driver: &mut Driver, with_refused| {
        driver.grouped(needs_group, |rank| make_calls(rank, script, calls, with_refused, &mut ops))
    };
    if let ([call], false) = (calls, grouped)
        && call.must_fail()
    {
        driver.each(|rank| be_refused(rank, script, call, &mut ops))?;
    } else if calls.iter().any(|call| call.is_lost) {
        driver
            .ranks
            .iter_mut()
            .for_each(|rank| rank.comms.set_standing(calls[0].comm, Standing::Broken));
        all(driver, true)
            .or_else(|stop| if has_only_errors(&stop, is_loss) { Ok(()) } else { Err(stop) })?;
    } else {
        // The manual says that a refusal leaves its group as it was. NCCL drops the group, and
        // repeats the error at its end. Either way, the communicator must then run the others.
        let is_repeated = |error: &CallError| {
            error.call == Function::GroupEnd.name()
                && calls.iter().any(|call| call.errors.contains(&error.code))
        };
        all(driver, true).or_else(|stop| {
            if has_only_errors(&stop, is_repeated) { all(driver, false) } else { Err(stop) }
        })?;
        proof::prove_msccl(driver, script, calls)?;
    }
    if ops.is_empty() {
        return Ok(());
    }
    driver.each(|rank| {
        let mut own = ops
            .iter()
            .filter(|op| op.0 == rank.index)
            .filter_map(|&(_, comm, op)| Some((op, rank.comms.get(comm)?)));
        Ok(own.try_for_each(|(op, comm)| rank.library().destroy_op(op, comm))?)
    })
}

fn has_only_errors(stop: &Stop, is_meant: impl Fn(&CallError) -> bool) -> bool {
    let is_meant = |(_, symptom): &(u32, Symptom)| matches!(symptom, Symptom::CallFailed(error) if is_meant(error));
    matches!(stop, Stop::Failed(failures) if failures.iter().all(is_meant))
}

fn make_calls(
    rank: &Rank,
    script: &Script,
    calls: &[Call],
    with_refused: bool,
    ops: &mut MadeOps,
) -> Result<Progress, Halt> {
    let (mut progress, mut wait) = (Progress::Done, None::<Request>);
    for call in calls.iter().filter(|call| with_refused || !call.must_fail()) {
        if call.must_fail() {
            be_refused(rank, script, call, ops)?;
            continue;
        }
        for request in requests(rank, script, call, ops)? {
            match (&mut wait, request.entry) {
                // The waits of a group are one call, with a descriptor each.
                (Some(wait), Function::WaitSignal) => wait.waits.extend(request.waits),
                (None, Function::WaitSignal) => wait = Some(request),
                _ => match rank.library().enqueue(request) {
                    Err(error) if call.is_lost && is_loss(&error) => {}
                    answer => progress = progress.max(answer?),
                },
            }
        }
    }
    Ok(progress.max(wait.map(|it| rank.library().enqueue(it)).transpose()?.unwrap_or_default()))
}

/// Of a call that is built from several, only the first is made.
fn be_refused(rank: &Rank, script: &Script, call: &Call, ops: &mut MadeOps) -> Result<(), Halt> {
    let (null, first) = (Comm::null(), requests(rank, script, call, ops)?.into_iter().next());
    let (Some(mut request), Some((team, _))) =
        (first, script.flow.teams.place_in(call, rank.index))
    else {
        return Ok(());
    };
    call.bad_argument
        .into_iter()
        .for_each(|bad| requests::spoil(&mut request, bad, team.len(), &null));
    let what =
        call.bad_argument.map_or_else(|| format!("this {}", call.name()), |bad| format!("`{bad}`"));
    expect_error(rank.library().enqueue(request).map(drop), &call.errors, &what)
}
