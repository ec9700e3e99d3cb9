//! What a record does not tell, and what the suite assumes in its place.

use super::cast::Cast;
use super::round::MOST_STREAMS;
use crate::import::analysis::Order;
use crate::import::job::{Form, Job, Kind, Shape};
use crate::model::{Collective, Op, counted, rank_list};

/// Only those that bear on this job.
pub fn assumptions(job: &Job, streams: usize) -> Vec<String> {
    let mut is_used = vec![false; job.catalogue.shapes.len()];
    job.ranks
        .iter()
        .flat_map(|rank| &rank.events)
        .for_each(|event| is_used[event.shape as usize] = true);
    let any = |holds: &dyn Fn(&Shape) -> bool| {
        job.catalogue.shapes.iter().zip(&is_used).any(|(it, &used)| used && holds(it))
    };
    let collective = |holds: fn(Collective) -> bool| {
        any(&|it| matches!(it.kind, Kind::Collective(own) if holds(own)))
    };
    let sources = || job.ranks.iter().filter_map(|rank| rank.source.as_ref());
    let (is_flight, has_messages) = (job.form == Form::Flight, any(&|it| it.kind.is_message()));
    let is_to_itself = |it: &Shape| {
        it.kind.is_message() && it.other == Some(job.catalogue.seats[it.seat as usize].own)
    };
    let too_many_streams =
        format!("The job has {streams} streams, which share {MOST_STREAMS} in the suite.");
    let notes = [
        (
            true,
            "No form records data, or which call reads another's output. Each call gets buffers and data of its own.",
        ),
        (
            is_flight && collective(Collective::reduces),
            "Ops are not recorded. Every reduction is a sum.",
        ),
        (
            is_flight && collective(|it| matches!(it, Collective::Broadcast | Collective::Reduce)),
            "Roots are not recorded. A broadcast or a reduce has the root 0.",
        ),
        (
            is_flight,
            "Pointers and streams are not recorded. Buffers are aligned, each group has one stream, and only all_reduce, broadcast and reduce are in place.",
        ),
        (
            is_flight && any(&|it| it.kind.has_pieces()),
            "Where only the totals of an all-to-all are recorded, its counts are shared out in proportion.",
        ),
        (
            job.form == Form::Log && !job.has_groups,
            "A log has no graph launches, and does not show every group. Calls are grouped where opCount or task says so, or where they could not finish otherwise.",
        ),
        (
            job.form == Form::Recorder || job.form == Form::Log && job.has_groups,
            "Graphs are not rebuilt. Their calls are made directly.",
        ),
        (
            has_messages && any(&is_to_itself),
            "Sends and receives that amount to an all-to-all are written as one.",
        ),
        (
            any(&|it| it.op == Some(Op::PreMulHost)),
            "The scalar of a PreMulSum is not recorded. One in host memory stands in.",
        ),
        (
            any(&|it| it.skews != [0; 2]),
            "Where the ranks' pointers differ in alignment, all get the least aligned.",
        ),
        (
            !is_flight && any(&|it| it.stream == 0 && it.kind != Kind::Init),
            "The default stream has become a numbered one, since ranks that share a GPU cannot use it.",
        ),
        (
            streams > 1 && job.comms.len() > 1,
            "Waits between streams are not recorded. A call waits for the earlier ones of other communicators.",
        ),
        (streams > MOST_STREAMS, &too_many_streams),
        (
            job.comms.len() > 1,
            "Communicators have the default config, and those of only some ranks are split from the world.",
        ),
        (
            sources().any(|it| it.is_wrapped),
            "The ring buffers have wrapped, so the job's start is lost. A call that a rank has forgotten is taken to be like the others'.",
        ),
        (
            sources().count() < job.ranks.len(),
            "A rank without a record is taken to have done as the others did.",
        ),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned()).collect()
}

pub fn stuck(job: &Job, order: &Order) -> Option<String> {
    let calls: usize = job.all_ranks().map(|rank| order.stuck(job, rank).len()).sum();
    (calls > 0).then(|| {
        format!(
            "The suite ends where the calls stop matching. That leaves out {}.",
            counted(calls as u64, "call")
        )
    })
}

pub fn scaling(job: &Job, cast: &Cast) -> Vec<String> {
    if cast.kept.len() == job.ranks.len() {
        return Vec::new();
    }
    let (mut lost, mut roots) = (0, 0);
    for call in cast.kept.iter().flat_map(|&rank| job.events_of(rank)).map(|id| job.call(id)) {
        let team = &cast.teams[call.seating.comm];
        let lacks_other = call.shape.other.is_some_and(|other| team.position(other).is_none());
        let is_lost = team.members.is_empty() || (lacks_other && call.shape.kind.is_message());
        (lost, roots) = (lost + u64::from(is_lost), roots + u64::from(lacks_other && !is_lost));
    }
    let dropped = cast.teams.iter().filter(|team| team.members.is_empty()).count() as u64;
    let mut notes = vec![format!(
        "Scaled from {} ranks to {}: the suite has the job's {}, and none of the calls among the others. \
         Counts are unchanged, so buffers with a piece for each rank are shorter.",
        job.ranks.len(),
        cast.kept.len(),
        rank_list(&cast.kept)
    )];
    notes.extend((dropped > 0).then(|| {
        format!(
            "Scaling left out {}, with fewer than 2 ranks left.",
            counted(dropped, "communicator")
        )
    }));
    notes.extend((lost > 0).then(|| {
        format!("Scaling left out {} of the kept ranks, for want of a peer.", counted(lost, "call"))
    }));
    notes.extend((roots > 0).then(|| {
        format!("Scaling gave another root to {} of the kept ranks.", counted(roots, "call"))
    }));
    notes
}
