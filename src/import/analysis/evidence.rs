//! Says in words what a suspect did, and what the others did.

use indexmap::IndexMap;

use super::{Fault, Order, Problem};
use crate::import::job::{EventId, Job};
use crate::model::{counted, printable, rank_list};

const MOST_LINES: usize = 8;
/// A group's call that cannot meet stands among the first so many that are stuck.
const MOST_IN_A_GROUP: usize = 4096;

fn ranks_of(job: &Job, events: &[EventId]) -> String {
    let mut ranks = Vec::from_iter(events.iter().map(|&id| job.rank_of(id)));
    ranks.sort_unstable();
    ranks.dedup();
    rank_list(&ranks)
}

fn on_comm(job: &Job, id: EventId) -> String {
    format!("{} on {}", job.describe(id), job.describe_comm(job.call(id).seating.comm))
}

fn clipped(lines: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>) -> Vec<String> {
    let lines = lines.into_iter();
    let rest = lines.len().checked_sub(MOST_LINES).filter(|&rest| rest > 0);
    lines.take(MOST_LINES).chain(rest.map(|rest| format!("and {rest} more like these"))).collect()
}

/// One line for each different call.
fn sides(job: &Job, parties: &[EventId], words: fn(&Job, EventId) -> String) -> Vec<String> {
    let mut sides = IndexMap::<String, Vec<EventId>>::new();
    parties.iter().for_each(|&id| sides.entry(words(job, id)).or_default().push(id));
    sides.sort_by_key(|_, events| events.len());
    clipped(sides.iter().map(|(call, events)| {
        format!("{} made {call} ({})", ranks_of(job, events), job.place(events[0]))
    }))
}

fn of_fault(job: &Job, fault: &Fault) -> Vec<String> {
    let (first, ranks) = (fault.parties[0], rank_list(&fault.ranks));
    match fault.problem {
        Problem::Differs => {
            let comm = job.describe_comm(job.call(first).seating.comm);
            [vec![format!("the calls differ on {comm}")], sides(job, &fault.parties, Job::describe)]
                .concat()
        }
        Problem::Deadlock => {
            let heading =
                "the ranks make their calls in different orders, and each waits in its first"
                    .to_owned();
            [vec![heading], sides(job, &fault.parties, on_comm)].concat()
        }
        Problem::Absent => {
            let (callers, call, place) =
                (ranks_of(job, &fault.parties), on_comm(job, first), job.place(first));
            let is_over = fault.parties.iter().all(|&id| job.has_finished(id) == Some(true));
            let doubt = if is_over {
                "; the call has finished, so a record may just end early"
            } else {
                ""
            };
            vec![format!("{callers} made {call} ({place}), and {ranks} never arrived{doubt}")]
        }
    }
}

fn last_call(job: &Job, rank: u32) -> String {
    let source = job.source(rank).expect("a rank without a record has a suspect of its own");
    let doubt =
        if source.is_cut { "; its file is cut short, so later calls may be lost" } else { "" };
    match job.events_of(rank).next_back() {
        Some(last) => format!(
            "rank {rank}'s last call was {} ({}){doubt}",
            on_comm(job, last),
            job.place(last)
        ),
        None => format!(
            "rank {rank} made no call ({}){doubt}",
            printable(&source.file.display().to_string())
        ),
    }
}

pub fn of_suspect(job: &Job, ranks: &[u32], faults: &[&Fault], waits: Vec<String>) -> Vec<String> {
    let mut lines =
        Vec::from_iter(faults.iter().take(MOST_LINES).flat_map(|fault| of_fault(job, fault)));
    if faults.iter().any(|fault| fault.problem == Problem::Absent) {
        lines.extend(clipped(ranks.iter().map(|&rank| last_call(job, rank))));
    }
    // Where all wait in the faulty call itself, the lines above have said so.
    if waits.len() > 1 {
        lines.extend(clipped(waits));
    }
    lines
}

/// Who waits for whom in which call, each line with the entry that `starts` has for its cause.
pub fn waits(job: &Job, order: &Order, starts: &[Option<usize>]) -> Vec<(usize, String)> {
    let first_stuck = Vec::from_iter(job.all_ranks().map(|rank| order.stuck(job, rank).start));
    let mut waiting = IndexMap::<_, (Vec<u32>, Vec<EventId>)>::new();
    for rank in job.all_ranks() {
        let known = |id| waiting.contains_key(&order.meeting(id).min());
        let awaited = |id: EventId| {
            let is_late = |&party: &EventId| {
                let (own, first) = (job.call(party), first_stuck[job.rank_of(party) as usize]);
                party > first && !own.event.is_grouped_with(job.call(first).event)
            };
            let fault = order.fault_at.get(&id).map(|&it| &order.faults[it]);
            let absent =
                fault.filter(|it| it.problem == Problem::Absent).map(|it| it.ranks.clone());
            let late = order
                .meeting(id)
                .filter(is_late)
                .map(|party| job.rank_of(party))
                .filter(|&it| it != rank);
            Vec::from_iter(late.chain(absent.unwrap_or_default()))
        };
        let stuck = order.stuck(job, rank);
        let is_of_first = |&id: &EventId| {
            id == stuck.start || job.call(id).event.is_grouped_with(job.call(stuck.start).event)
        };
        let mut launch = stuck.clone().take(MOST_IN_A_GROUP).take_while(is_of_first);
        if let Some((id, awaited)) = launch
            .find_map(|id| Some((id, awaited(id))).filter(|(id, it)| known(*id) || !it.is_empty()))
        {
            waiting.entry(order.meeting(id).min()).or_insert((awaited, Vec::new())).1.push(id);
        }
    }
    let line = |(mut awaited, events): (Vec<u32>, Vec<EventId>)| {
        awaited.sort_unstable();
        let verb = if events.len() == 1 { "waits" } else { "wait" };
        let line = format!(
            "{} {verb} for {} in {}",
            ranks_of(job, &events),
            rank_list(&awaited),
            on_comm(job, events[0])
        );
        Some((starts[order.cause(events[0])?]?, line))
    };
    waiting.into_values().filter_map(line).collect()
}

pub fn of_missing(job: &Job, ranks: &[u32]) -> Vec<String> {
    let line = |&rank: &u32| match expected_file(job, rank) {
        Some(file) => format!(
            "there is no record of rank {rank}: {} is missing, or names no communicator",
            printable(&file)
        ),
        None => format!("there is no record of rank {rank} in any file"),
    };
    clipped(ranks.iter().map(line))
}

/// If the other files differ only in their ranks, the name that this one's would have.
fn expected_file(job: &Job, missing: u32) -> Option<String> {
    let mut files = job
        .all_ranks()
        .filter_map(|rank| Some((rank, job.source(rank)?.file.display().to_string())));
    let (rank, model) = files.next()?;
    let name = model.rfind('/').map_or(0, |slash| slash + 1);
    let places = model
        .rmatch_indices(&rank.to_string())
        .map(|(at, digits)| at..at + digits.len())
        .collect::<Vec<_>>();
    let others = Vec::from_iter(files.take(MOST_LINES));
    let with = |digits: &std::ops::Range<usize>, rank: u32| {
        format!("{}{rank}{}", &model[..digits.start], &model[digits.end..])
    };
    let fits = |digits: &&std::ops::Range<usize>| {
        let is_alone = !model[..digits.start].ends_with(|c: char| c.is_ascii_digit())
            && !model[digits.end..].starts_with(|c: char| c.is_ascii_digit());
        is_alone
            && (digits.start >= name || !others.is_empty())
            && others.iter().all(|(rank, file)| with(digits, *rank) == *file)
    };
    places.iter().find(fits).map(|digits| with(digits, missing))
}

/// On calls that could not be compared, or had not finished.
pub fn notes(job: &Job, order: &Order) -> Vec<String> {
    let lost = |rank: u32| {
        let file = printable(&job.source(rank)?.file.display().to_string());
        let calls = Some(order.lost[rank as usize]).filter(|&calls| calls > 0)?;
        Some(format!(
            "{file} is cut short. Not compared, and taken to be like the others': {} of rank {rank}.",
            counted(calls, "call")
        ))
    };
    let doubt = order.doubt.as_ref().map(|fault| {
        let calls = sides(job, &fault.parties, on_comm).join("; ");
        format!("Some ranks make calls in different orders, which is a deadlock if the job orders their streams: {calls}.")
    });
    let lost = clipped(Vec::from_iter(job.all_ranks().filter_map(lost)));
    lost.into_iter().chain(doubt).chain(unfinished(job, order)).collect()
}

/// The first call that matches on all ranks and yet had not finished.
fn unfinished(job: &Job, order: &Order) -> Option<String> {
    let pending =
        (0..job.event_count() as EventId).filter(|&id| job.has_finished(id) == Some(false));
    let pending = Vec::from_iter(pending.filter(|&id| order.round(id).is_some()));
    let first =
        *pending.iter().min_by_key(|&&id| order.round(id)).filter(|_| order.faults.is_empty())?;
    let parties =
        Vec::from_iter(order.meeting(first).filter(|id| pending.binary_search(id).is_ok()));
    let is_oldest = |&id: &EventId| {
        job.source(job.rank_of(id)).is_some_and(|it| it.is_wrapped)
            && id == job.events_of(job.rank_of(id)).start
    };
    let verdict = match pending.iter().any(is_oldest) {
        true => {
            "The call that stopped the job may have been overwritten; raise TORCH_FR_BUFFER_SIZE."
        }
        false => "If the job hung there, the calls are not to blame.",
    };
    Some(format!(
        "{} had not finished. The first is {}, on {} ({}). {verdict}",
        counted(pending.len() as u64, "call"),
        on_comm(job, first),
        ranks_of(job, &parties),
        job.place(first)
    ))
}
