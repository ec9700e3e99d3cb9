//! Writes a job's matched calls as a suite file of steps.

mod cast;
mod draft;
mod fold;
mod notes;
mod round;
mod tables;

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use indexmap::IndexMap;

use super::Options;
use super::analysis::Order;
use super::job::{EventId, Job};
use crate::model::{Imported, Program, counted, derive_key};
use crate::program::{quote, test_in_file, validate};
use cast::Cast;
use fold::Block;
use round::Rounds;

/// The start of every imported suite.
pub const MARK: &str = "# Imported by cclcheck";
/// More would be no use to a reader, and the reference takes no more ranks.
const MOST_TEXT_BYTES: usize = 256 << 10;
const MOST_RANKS: u32 = 256;
const MOST_PIECES: u64 = 4_000_000;
/// A loop runs at most so often, and above 3 times only until it has moved so much on each rank.
const MOST_REPEATS: u64 = 100;
const MOST_BYTES_REPEATED: u64 = 1 << 30;

pub struct File<'a> {
    options: &'a Options,
    jobs: usize,
    /// For each job so far, its tests.
    tests: Vec<Vec<String>>,
}

/// A test, and what the job did there.
struct Part {
    program: Program,
    times: u64,
    place: String,
}

/// By round, a hash of its calls, and one that leaves out their counts.
fn hashes(job: &Job, order: &Order) -> [Vec<u64>; 2] {
    let mut hashes = [Vec::new(), Vec::new()];
    for id in 0..job.event_count() as EventId {
        let (Some(round), event) = (order.round(id), job.call(id).event) else { continue };
        let kind = derive_key(event.shape.into(), (event.group != 0).into());
        for (hashes, own) in hashes.iter_mut().zip([derive_key(kind, event.count), kind]) {
            hashes.resize(hashes.len().max(round as usize + 1), 0);
            hashes[round as usize] = derive_key(hashes[round as usize], own);
        }
    }
    hashes
}

/// Each different block once, with all its times, and the order in which they deserve room: first
/// those with a new kind of round, and then the latest, as a job goes wrong at its end.
fn blocks(job: &Job, order: &Order) -> Vec<(usize, Block)> {
    let ([rounds, kinds], mut distinct) = (hashes(job, order), IndexMap::<u64, Block>::new());
    for block in fold::fold(&rounds) {
        let hash =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&rounds[block.rounds.clone()]);
        distinct.entry(hash).and_modify(|first| first.times += block.times).or_insert(block);
    }
    let (mut seen, last) = (HashSet::new(), distinct.len().saturating_sub(1));
    let (mut new, old): (Vec<_>, Vec<_>) =
        distinct.into_values().enumerate().partition(|(number, block)| {
            kinds[block.rounds.clone()].iter().filter(|&&kind| seen.insert(kind)).count() > 0
                || *number == last
        });
    new.rotate_right(usize::from(last > 0));
    new.into_iter().chain(old.into_iter().rev()).collect()
}

impl<'a> File<'a> {
    pub fn new(options: &'a Options, jobs: usize) -> Self {
        Self { options, jobs, tests: Vec::new() }
    }

    pub fn tests(&self) -> usize {
        self.tests.iter().map(Vec::len).sum()
    }

    /// Gives what the user must know of the job's tests.
    pub fn add(&mut self, job: &Job, order: &Order) -> Result<Vec<String>, String> {
        let (own, wanted) = (job.ranks.len() as u32, self.options.ranks);
        let cast = Cast::new(job, wanted.unwrap_or(MOST_RANKS).min(own));
        let (rounds, ranks) = (Rounds::new(job, order, &cast), cast.kept.len() as u32);
        let mut notes = notes::assumptions(job, rounds.most_streams());
        notes.extend(notes::scaling(job, &cast).into_iter().chain(notes::stuck(job, order)));
        if wanted.is_some_and(|wanted| wanted > own) {
            notes.push(format!(
                "The job has only {}, and is not scaled up.",
                counted(own.into(), "rank")
            ));
        }
        let (parts, left_out) = self.parts(job, order, &cast, &rounds);
        if left_out > 0 {
            notes.push(format!(
                "The job repeats itself too little for one suite, which leaves out {} of it. It has \
                 the job's end, and as many kinds of call as fit.",
                counted(left_out, "part")
            ));
        }
        if parts.iter().any(|part| u64::from(part.program.repeats) < part.times) {
            notes.push("Some loops run less often than in the job. The comment above each test has the job's number.".to_owned());
        }
        let stem =
            if self.jobs > 1 { format!("Job{}", self.tests.len() + 1) } else { String::new() };
        let test = |(number, Part { program, times, place }): (u32, Part)| {
            let name = format!("{stem}{}{number}", if times > 1 { "Loop" } else { "Part" });
            validate(&program, ranks).map_err(|flaw| {
                format!("the calls from {place} on cannot be written as steps: {}", flaw.reason)
            })?;
            let comment = match times {
                1 => format!("  # The job did this once, at {place}"),
                _ => format!("  # The job did this {times} times, first at {place}"),
            };
            Ok(format!("\n{comment}\n{}", test_in_file(&name, ranks, &program)))
        };
        self.tests.push((1..).zip(parts).map(test).collect::<Result<_, String>>()?);
        Ok(notes)
    }

    /// In the job's order, and how many blocks found no room.
    fn parts(&self, job: &Job, order: &Order, cast: &Cast, rounds: &Rounds) -> (Vec<Part>, u64) {
        let (mut text_left, mut pieces_left) =
            (MOST_TEXT_BYTES / self.jobs, MOST_PIECES / self.jobs as u64);
        let (mut parts, mut blocks) = (BTreeMap::new(), blocks(job, order).into_iter());
        let mut left_out = 0;
        for (number, Block { rounds: range, times }) in blocks.by_ref() {
            let first = job
                .all_ranks()
                .find_map(|rank| order.in_round(job, rank, range.start as u32).next());
            let place = job.place(first.expect("every round has a call"));
            let programs =
                draft::programs(job, cast, range.flat_map(|round| rounds.launches(round as u32)));
            for (index, (mut program, cost)) in programs.into_iter().enumerate() {
                let length = test_in_file("", 1, &program).len() + place.len();
                if length > text_left || cost.pieces > pieces_left {
                    left_out += 1;
                    continue;
                }
                (text_left, pieces_left) = (text_left - length, pieces_left - cost.pieces);
                program.repeats = times
                    .min((MOST_BYTES_REPEATED / cost.bytes.max(1)).clamp(3, MOST_REPEATS))
                    as u32;
                parts.insert((number, index), Part { program, times, place: place.clone() });
            }
            if left_out > 0 && !parts.is_empty() {
                break;
            }
        }
        (parts.into_values().collect(), left_out + blocks.len() as u64)
    }

    pub fn text(&self, imported: &Imported) -> Option<String> {
        let comments = String::from_iter(imported.summary().map(|line| format!("# {line}\n")));
        let (name, tests) = (quote(&self.options.suite_name), self.tests.concat().concat());
        (!tests.is_empty()).then(|| format!("{MARK}.\n{comments}suite: {name}\ntests:{tests}"))
    }
}
