//! PyTorch's flight recorder: a ring buffer of the latest calls, dumped to a file for each rank.

mod calls;
mod dump;
mod pickle;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;
use std::rc::Rc;

use indexmap::IndexMap;

pub use dump::{Encoding, is_json, is_pickle};
pub use pickle::serve_if_decoder;

use super::trace::{MOST_RANKS, Trace};
use crate::import::job::{Comm, Form, Job, Rank, Seating, Source};
use crate::model::set_of;
use calls::{Amount, Context};
use dump::{Dump, Entry};

pub struct Dumps {
    trace: Trace,
    /// By name and the text of the ranks, as groups that do not meet may share a name.
    comms: IndexMap<(String, String), Comm>,
    /// By rank, its process.
    ranks: BTreeMap<u32, usize>,
}

impl Default for Dumps {
    fn default() -> Self {
        Self { trace: Trace::new(Form::Flight), comms: IndexMap::new(), ranks: BTreeMap::new() }
    }
}

/// Only a file's name tells whose it is: the number after `rank`, or else the last.
fn rank_in(path: &Path) -> Option<u32> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let numbers = |text: &str| -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    let marked = name.rsplit_once("rank").and_then(|(_, rest)| numbers(rest).first().copied());
    marked.or(numbers(&name).last().copied()).filter(|&rank| rank < MOST_RANKS)
}

fn name_of(entry: &Entry) -> &str {
    entry.profiling_name.split_once(':').map_or(&entry.profiling_name, |(_, name)| name)
}

/// Such an entry has the state of all the batch's calls.
fn ends_batch(entry: &Entry) -> bool {
    entry.profiling_name.ends_with("coalesced") && entry.input_sizes.is_empty()
}

/// The innermost frame that is the job's own.
fn caller(entry: &Entry) -> Option<String> {
    let is_own = |file: &str| file.ends_with(".py") && !file.contains("/torch/");
    entry
        .frames
        .iter()
        .find(|it| is_own(&it.filename))
        .map(|it| format!("{}:{}", it.filename, it.line))
}

impl Dumps {
    pub fn read(&mut self, path: &Path, encoding: Encoding, file: impl Read) -> Result<(), String> {
        let shown = path.display();
        let rank = rank_in(path).ok_or_else(|| {
            format!("{shown}: a dump's name must hold its rank, as in nccl_trace_rank_3, since nothing in it does")
        })?;
        if let Some(&earlier) = self.ranks.get(&rank) {
            let earlier = &self.trace.processes[earlier].source.file;
            match (earlier.with_extension("") == path.with_extension(""), encoding) {
                (false, _) => {
                    return Err(format!(
                        "{} and {shown} are both dumps of rank {rank}; import one job at a time",
                        earlier.display()
                    ));
                }
                // The pickle has the same entries, and their stacks too.
                (true, Encoding::Json) => return Ok(()),
                (true, Encoding::Pickle) => {}
            }
        }
        let dump = Dump::read(encoding, file).map_err(|reason| {
            format!("{shown} cannot be read as a dump of PyTorch's flight recorder: {reason}")
        })?;
        let source = Source {
            file: path.to_owned(),
            is_wrapped: dump.entries.first().is_some_and(|first| first.record_id > 0),
            pending: Some(BTreeSet::new()),
            ..Source::default()
        };
        let process = self.trace.add_process(source)?;
        self.ranks.insert(rank, process);
        let seats = self.seats(&dump, rank).map_err(|reason| format!("{shown}: {reason}"))?;
        let mut frames = BTreeSet::<Rc<str>>::new();
        for (index, batch) in batches(&dump.entries).enumerate() {
            // The start of the oldest batch may have been overwritten.
            if index == 0 && batch[0].record_id > 0 && batch.iter().any(ends_batch) {
                continue;
            }
            self.batch(process, batch, &seats, &mut frames)
                .map_err(|reason| format!("{shown}, record {}: {reason}", batch[0].record_id))?;
        }
        Ok(())
    }

    /// By the group's name.
    fn seats<'a>(&mut self, dump: &'a Dump, rank: u32) -> Result<HashMap<&'a str, u32>, String> {
        let mut seats = HashMap::new();
        for (name, config) in &dump.pg_config {
            let entry = self.comms.entry((name.clone(), config.ranks.clone()));
            let comm = entry.index();
            if let indexmap::map::Entry::Vacant(entry) = entry {
                let members: Vec<u32> = serde_json::from_str(&config.ranks).unwrap_or_default();
                if set_of(members.iter().filter(|&&it| it < MOST_RANKS)).len()
                    != members.len().max(1)
                {
                    return Err(format!(
                        "the group `{name}` has no list of distinct ranks below {MOST_RANKS}"
                    ));
                }
                let is_telling = !["", "undefined", "default_pg"].contains(&config.desc.as_str());
                entry.insert(Comm {
                    members,
                    is_child: name != "0",
                    name: is_telling.then(|| config.desc.clone()),
                });
            }
            if let Some(own) = self.comms[comm].members.iter().position(|&it| it == rank) {
                seats.insert(name.as_str(), self.trace.catalogue.seats.len() as u32);
                self.trace.catalogue.seats.push(Seating { comm, own: own as u32, is_ended: false });
            }
        }
        Ok(seats)
    }

    fn batch(
        &mut self,
        process: usize,
        batch: &[Entry],
        seats: &HashMap<&str, u32>,
        frames: &mut BTreeSet<Rc<str>>,
    ) -> Result<(), String> {
        let (last, group) = (&batch[batch.len() - 1], self.trace.new_group());
        if last.profiling_name.starts_with("gloo:") {
            self.trace.leave_out("the backend Gloo");
            return Ok(());
        }
        let name = &last.process_group.0;
        let seat = *seats.get(name.as_str()).ok_or_else(|| {
            format!("the rank in the file's name is not among those that `pg_config` gives for the group `{name}`")
        })?;
        let Seating { comm, own, .. } = self.trace.catalogue.seats[seat as usize];
        let size = self.comms[comm].members.len() as u32;
        let is_batch = batch.len() > 1;
        for (in_batch, entry) in (0..).zip(&batch[..batch.len() - usize::from(is_batch)]) {
            let (place, name) = (entry.record_id as u32, name_of(entry));
            let Some(calls) = calls::of(entry, name, &Context { seat, own, size, in_batch }) else {
                let datatype = entry.input_dtypes.first().map_or("no known type", String::as_str);
                self.trace.leave_out(&format!("{name} on {datatype}"));
                continue;
            };
            let group = if is_batch || calls.len() > 1 { group } else { 0 };
            for (shape, amount) in calls {
                let count = match amount {
                    Amount::Count(count) => count,
                    Amount::Pieces(pieces) => self.trace.add_pieces(pieces)?,
                };
                let event = self.trace.add(process, shape, count, place)?;
                (event.group, event.sequence) = (group, entry.collective_seq_id as u32);
            }
            let source = &mut self.trace.processes[process].source;
            source
                .pending
                .get_or_insert_default()
                .extend((last.state != "completed").then_some(place));
            if let Some(frame) = caller(entry) {
                frames.insert(frame.as_str().into());
                source
                    .frames
                    .extend(frames.get(frame.as_str()).map(|shared| (place, shared.clone())));
            }
        }
        Ok(())
    }

    pub fn job(mut self) -> Result<(Vec<Job>, Vec<String>), String> {
        let comms = Vec::from_iter(self.comms.into_values());
        let known = comms.iter().flat_map(|comm| &comm.members).chain(self.ranks.keys());
        let mut ranks =
            Vec::from_iter((0..known.max().map_or(0, |last| last + 1)).map(|_| Rank::default()));
        for (&rank, &process) in &self.ranks {
            let process = &mut self.trace.processes[process];
            let (source, events) =
                (std::mem::take(&mut process.source), std::mem::take(&mut process.events));
            ranks[rank as usize] = Rank { source: Some(source), device: None, events };
        }
        let notes = self.trace.notes();
        let job = Job::new(Form::Flight, true, ranks, comms, Rc::new(self.trace.catalogue));
        Ok((Vec::from_iter((job.event_count() > 0).then_some(job)), notes))
    }
}

/// Each entry alone, but for the calls of a batch, which come with the entry that ends it.
fn batches(mut entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    let mut found = Vec::new();
    while let Some((last, earlier)) = entries.split_last() {
        let numbers = |it: &Entry| (it.collective_seq_id, it.p2p_seq_id);
        let belongs = |it: &&Entry| {
            ends_batch(last)
                && !ends_batch(it)
                && (numbers(it), &it.process_group) == (numbers(last), &last.process_group)
        };
        let batch;
        (entries, batch) =
            entries.split_at(earlier.len() - earlier.iter().rev().take_while(belongs).count());
        found.push(batch);
    }
    found.into_iter().rev()
}
