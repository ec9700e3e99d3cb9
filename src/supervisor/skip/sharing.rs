//! Programs that cannot run in their layout, or on the GPUs that its ranks share.

use super::verdict::{Verdict, need};
use crate::model::{Action, Layout, Making, Mode, Program, StreamId, Target, set_of};
use crate::supervisor::placement::Placement;

/// Up to this many ranks in one context, 32 hardware queues are enough for any graph's streams.
const MOST_RANKS_WITH_OWN_QUEUES: u32 = 4;

pub fn check(
    program: &Program,
    layout: &Layout,
    target: &Target,
    placement: &Placement,
) -> Verdict {
    let in_one_process = layout.mode != Mode::Processes || layout.ranks == 1;
    let crowd = placement
        .crowds
        .iter()
        .map(|(_, ranks)| *ranks)
        .max()
        .filter(|_| target.gpus().is_some())
        .unwrap_or(1);
    let shares_a_context = in_one_process && crowd > 1;
    if program.steps.iter().any(|step| step.manner.other_device) {
        let has_other = in_one_process && set_of(&placement.devices).len() > 1;
        need(has_other, || "`device: other` needs ranks on 2 GPUs in one process".to_owned())?;
    }
    if program.makings().any(|(_, making)| *making == Making::All) {
        need(in_one_process && layout.blocking && crowd == 1, || {
            "ncclCommInitAll needs one process, blocking communicators and a GPU for each rank"
                .to_owned()
        })?;
    }
    need(
        !layout.blocking
            || !program.makings().any(|(_, it)| matches!(it, Making::Unfinished { .. })),
        || "a blocking init never returns if a rank stays away; give `blocking: false`".to_owned(),
    )?;
    need(!shares_a_context || program.calls().all(|call| call.stream != StreamId::Null), || {
        "ranks that share a GPU in one process share its default stream, and would wait for each other there".to_owned()
    })?;
    let forks = |action: &Action| matches!(*action, Action::BeginCapture { graph, stream } if !program.other_streams_of_graph(graph, stream).is_empty());
    let is_crowded = layout.mode == Mode::Threads && crowd > MOST_RANKS_WITH_OWN_QUEUES;
    need(!(is_crowded && program.makings().next().is_some() && program.has(forks)), || {
        format!(
            "{crowd} threads on one GPU have too few hardware queues for a graph with several \
             streams beside a second communicator, and would wait for each other"
        )
    })
}
