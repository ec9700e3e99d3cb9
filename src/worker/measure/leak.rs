//! Looks for growth of memory, descriptors and threads while something is done again and again.
//!
//! Caches and pools grow for a while and then stop, and other programs take and return device
//! memory. So a resource counts as leaking only if it grows in every one of several rounds.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::heap::{self, ALLOCATOR, Allocator};
use crate::model::{Action, CommEnd, LeakCheck, Mode, Promise, Symptom, lock};
use crate::worker::halt::{Halt, Stop};
use crate::worker::interpret::{Run, holds_on_any_rank};
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

const ROUNDS: usize = 5;
const RUNS_IN_A_ROUND: u32 = 64;
/// A pool that grows in steps stands still in most short rounds.
const RUNS_IN_A_LONG_ROUND: u32 = 1024;
const RUNS_BEFORE_A_WAIT: u32 = 32;

/// Other programs' use of a GPU comes in bursts; a leak takes about the same in each round.
const MOST_UNEVEN_DEVICE_LEAK: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Gauge {
    Descriptors,
    Threads,
    Heap,
    AddressSpace,
    DeviceMemory,
}

const GAUGES: [Gauge; 5] =
    [Gauge::Descriptors, Gauge::Threads, Gauge::Heap, Gauge::AddressSpace, Gauge::DeviceMemory];

#[derive(Clone, Copy, PartialEq)]
enum Round {
    Calls,
    ManyCalls,
    Communicators,
}

type Reading = [Option<u64>; GAUGES.len()];

impl Gauge {
    fn name(self) -> &'static str {
        match self {
            Self::Descriptors => "open descriptors",
            Self::Threads => "threads",
            Self::Heap => "bytes of heap",
            Self::AddressSpace => "bytes of address space",
            Self::DeviceMemory => "bytes of device memory",
        }
    }

    fn read(self, rank: &Rank) -> Option<u64> {
        match self {
            Self::Descriptors => entries("/proc/self/fd"),
            Self::Threads => entries("/proc/self/task"),
            Self::Heap => heap::bytes_in_use(),
            // It holds on to freed memory for a long time.
            Self::AddressSpace if matches!(*ALLOCATOR, Allocator::Sanitizer(_)) => None,
            Self::AddressSpace => mapped_bytes(),
            Self::DeviceMemory => device_bytes(rank),
        }
    }

    /// The least growth in a round that counts, in a process with this many ranks on GPUs.
    fn least(self, round: Round, gpu_ranks: u64) -> u64 {
        match (self, round) {
            (Self::Heap, Round::Calls) => 1 << 10,
            (Self::Heap, Round::ManyCalls) => 16 << 10,
            // With NCCL on CUDA, a round of communicators leaves up to 5 KiB a rank on the heap.
            (Self::Heap, Round::Communicators) => (4 << 10) + (6 << 10) * gpu_ranks,
            (Self::AddressSpace, _) => 64 << 10,
            _ => 1,
        }
    }
}

fn entries(folder: &str) -> Option<u64> {
    Some(std::fs::read_dir(folder).ok()?.count() as u64)
}

fn mapped_bytes() -> Option<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(sizes.split(' ').next()?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

/// The host runtime's device memory is the process's own, which the other gauges cover.
fn device_bytes(rank: &Rank) -> Option<u64> {
    rank.context
        .is_on_gpu()
        .then(|| rank.runtime().free_bytes().ok().map(|free| u64::MAX - free))
        .flatten()
}

/// What grew in every round, and by how much. The first reading comes after a round of warm-up.
fn growth(readings: &[Reading], round: Round, gpu_ranks: u64) -> Vec<(Gauge, Vec<u64>)> {
    let leak = |(index, gauge): (usize, Gauge)| {
        let steps = readings.windows(2).map(|pair| pair[1][index]?.checked_sub(pair[0][index]?));
        let steps: Vec<u64> = steps.collect::<Option<_>>()?;
        let (least, most) = (*steps.iter().min()?, *steps.iter().max()?);
        let is_even = gauge != Gauge::DeviceMemory || most <= least * MOST_UNEVEN_DEVICE_LEAK;
        (least >= gauge.least(round, gpu_ranks) && is_even).then_some((gauge, steps))
    };
    GAUGES.into_iter().enumerate().filter_map(leak).collect()
}

/// Whether the device's memory goes on filling while this rank does nothing.
fn fills_by_itself(rank: &Rank) -> bool {
    let before = device_bytes(rank);
    std::thread::sleep(Duration::from_millis(200));
    device_bytes(rank) > before
}

pub fn watch_for_leaks(run: &mut Run, check: LeakCheck) -> Result<(), Stop> {
    if heap::bytes_in_use().is_none() {
        run.driver.context.note_unproven("this allocator's heap cannot be measured".to_owned());
    }
    let on_gpu = run.driver.context.is_on_gpu();
    // Processes that share a GPU take milliseconds a call, and the other modes show the same.
    let is_slow = on_gpu && run.driver.context.assignment.layout.mode == Mode::Processes;
    let program = &run.script.program;
    let makes_comms =
        program.steps[program.body()].iter().any(|it| matches!(it.action, Action::NewComm { .. }));
    let rounds = match check {
        LeakCheck::Calls if is_slow || makes_comms => &[Round::Calls][..],
        LeakCheck::Calls => &[Round::Calls, Round::ManyCalls],
        LeakCheck::Communicators => &[Round::Communicators],
    };
    let has_plain_calls = program
        .outer_steps(program.body())
        .any(|step| matches!(program.steps[step].action, Action::Calls { .. }));
    // What calls leak beside a graph, its end may give back.
    if check == LeakCheck::Calls && has_plain_calls && program.has_graph() {
        return run.within_setup(|run| rounds.iter().try_for_each(|&round| watch(run, round)));
    }
    rounds.iter().try_for_each(|&round| watch(run, round))
}

/// Gives what it has done, in words.
fn run_round(run: &mut Run, round: Round, is_first: bool) -> Result<String, Stop> {
    let runs = RUNS_IN_A_ROUND.max(run.script.program.repeats);
    match round {
        Round::Calls => {
            let has_graph = run.script.program.has_graph();
            // A graph makes its calls only as it is captured.
            let parts = if has_graph { RUNS_IN_A_ROUND } else { 1 };
            (0..parts).try_for_each(|_| run.repeat_within_setup(runs.div_ceil(parts)))?;
            Ok(format!("{runs} runs"))
        }
        Round::ManyCalls => {
            let waits = if is_first { 1 } else { RUNS_IN_A_LONG_ROUND / RUNS_BEFORE_A_WAIT };
            run.within_setup(|run| {
                (0..waits).try_for_each(|_| run.repeat_unchecked(RUNS_BEFORE_A_WAIT))
            })?;
            Ok(format!("{RUNS_IN_A_LONG_ROUND} runs"))
        }
        Round::Communicators => {
            run_on_new_world(run, CommEnd::Destroy)?;
            // The warm-up has no need of an abort, which takes NCCL half a second.
            if !is_first {
                run_on_new_world(run, CommEnd::Abort)?;
            }
            Ok("one destroyed and one aborted communicator".to_owned())
        }
    }
}

fn watch(run: &mut Run, round: Round) -> Result<(), Stop> {
    let mut readings =
        Vec::from_iter(run.driver.ranks.iter().map(|_| Vec::with_capacity(ROUNDS + 1)));
    let first_seat = run.driver.ranks[0].seat;
    let on_gpu = run.driver.context.is_on_gpu();
    let gpu_ranks = if on_gpu { run.driver.context.assignment.devices.len() as u64 } else { 0 };
    // A round can take seconds, and one without growth settles the matter.
    let fewest_rounds = if on_gpu || round == Round::ManyCalls { 1 } else { 3 };
    let (start, timed) = (Instant::now(), run.pass.timing.total());
    let mut work = String::new();
    for number in 0..=ROUNDS {
        work = run_round(run, round, number == 0)?;
        measure(run.driver, |rank| {
            readings[rank.seat - first_seat].push(GAUGES.map(|gauge| gauge.read(rank)));
        })?;
        let suspects =
            |rank: &Rank| !growth(&readings[rank.seat - first_seat], round, gpu_ranks).is_empty();
        if number >= fewest_rounds && !holds_on_any_rank(run.driver, suspects)? {
            break;
        }
    }
    let untimed = start.elapsed().saturating_sub(run.pass.timing.total() - timed);
    match round {
        Round::ManyCalls => run.pass.timing.library += untimed,
        _ => run.pass.timing.startup += untimed,
    }
    run.driver.each(|rank| {
        let mut grown = growth(&readings[rank.seat - first_seat], round, gpu_ranks);
        grown.retain(|(gauge, _)| *gauge != Gauge::DeviceMemory || !fills_by_itself(rank));
        if grown.is_empty() {
            return Ok(());
        }
        let is_only_heap = grown.iter().all(|(gauge, _)| *gauge == Gauge::Heap);
        let grown: Vec<_> = grown
            .iter()
            .map(|(gauge, steps)| format!("{} grew by {steps:?}", gauge.name()))
            .collect();
        let detail = format!("in {ROUNDS} rounds of {work}, {}", grown.join("; "));
        let symptom = Symptom::Broken { promise: Promise::DoesNotLeak, detail };
        // More calls on these workers could use up whatever else is leaking.
        if !is_only_heap {
            return Err(Halt::Failed(symptom));
        }
        run.pass.failures.push((rank.index, symptom));
        Ok(())
    })
}

/// The gauges are the whole process's, so the other threads stand still meanwhile.
fn measure(driver: &mut Driver, mut read: impl FnMut(&Rank)) -> Result<(), Stop> {
    // Reading a gauge takes heap, which another reader would count.
    static TURN: Mutex<()> = Mutex::new(());
    heap::empty_cache_of_thread();
    driver.meet()?;
    driver.each(|rank| {
        let _turn = lock(&TURN);
        read(rank);
        Ok(())
    })?;
    driver.meet()
}

/// Both ways to end it are tried, as either can hang or leak.
fn run_on_new_world(run: &mut Run, end: CommEnd) -> Result<(), Stop> {
    let usual = run.new_world.replace(end);
    run.repeat_within_setup(run.script.program.repeats)?;
    run.new_world = usual;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descriptors(counts: &[u64]) -> Vec<Reading> {
        counts.iter().map(|&count| [Some(count), Some(3), Some(0), Some(0), None]).collect()
    }

    #[test]
    fn only_growth_in_every_round_is_a_leak() {
        let leaks = |counts| growth(&descriptors(counts), Round::Calls, 0);
        assert_eq!(leaks(&[5, 7, 9, 10]), [(Gauge::Descriptors, vec![2, 2, 1])]);
        assert!(leaks(&[5, 50, 90, 90]).is_empty());
        assert!(leaks(&[5, 6, 5, 6]).is_empty());
    }

    #[test]
    fn another_program_starting_on_the_gpu_is_no_leak() {
        let leaks = |used: [u64; 4]| {
            growth(&used.map(|mib| [None, None, None, None, Some(mib << 20)]), Round::Calls, 1)
                .len()
        };
        assert_eq!((leaks([0, 8, 16, 22]), leaks([0, 58, 108, 716])), (1, 0));
    }
}
