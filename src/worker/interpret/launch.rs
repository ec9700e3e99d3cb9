//! Puts the library's work on streams, by calls or by a graph.

use std::ops::Range;

use super::checks::expect_error;
use super::proof;
use super::requests::{self, MadeOps, requests};
use super::script::Script;
use crate::model::{Call, StreamId};
use crate::native::handles::Comm;
use crate::native::library::Progress;
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::Rank;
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
    if let [call] = calls
        && call.must_fail()
    {
        driver.each(|rank| be_refused(rank, script, call, &mut ops))?;
    } else {
        let needs_group =
            grouped || calls.iter().any(|call| requests::is_several(call, script, library));
        driver.grouped(needs_group, |rank| {
            let mut progress = Progress::Done;
            for call in calls {
                for request in requests(rank, script, call, &mut ops)? {
                    progress = progress.max(rank.library().enqueue(request)?);
                }
            }
            Ok(progress)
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
