//! Looks for growth of memory, descriptors and threads while something is done again and again.
//!
//! Caches and pools grow for a while and then stop, and other programs take and return device
//! memory. So a resource counts as leaking only if it grows in every one of several rounds.

use super::driver::{Driver, Stop};
use super::execute::Run;
use super::rank::{Halt, Rank};
use crate::model::{Datatype, LeakCheck, Memory, Phase, Promise, RuntimeKind};
use crate::native::abi::UniqueId;
use crate::native::request::{Entry, Request};

const ROUNDS: usize = 5;
const RUNS_IN_A_ROUND: u32 = 64;

/// A resource, and the least growth in a round that counts.
struct Gauge {
    name: &'static str,
    least_for_calls: u64,
    least_for_communicators: u64,
    read: fn(&Rank) -> Option<u64>,
}

const GAUGES: [Gauge; 5] = [
    Gauge {
        name: "open descriptors",
        least_for_calls: 1,
        least_for_communicators: 1,
        read: |_| entries("/proc/self/fd"),
    },
    Gauge {
        name: "threads",
        least_for_calls: 1,
        least_for_communicators: 1,
        read: |_| entries("/proc/self/task"),
    },
    Gauge {
        name: "bytes of heap",
        least_for_calls: 1 << 10,
        least_for_communicators: 4 << 10,
        read: |_| heap_bytes(),
    },
    Gauge {
        name: "bytes of address space",
        least_for_calls: 64 << 10,
        least_for_communicators: 64 << 10,
        read: |_| mapped_bytes(),
    },
    Gauge {
        name: "bytes of device memory",
        least_for_calls: 1,
        least_for_communicators: 1,
        read: device_bytes,
    },
];

type Reading = [Option<u64>; GAUGES.len()];

fn entries(folder: &str) -> Option<u64> {
    Some(std::fs::read_dir(folder).ok()?.count() as u64)
}

fn heap_bytes() -> Option<u64> {
    // SAFETY: `mallinfo2` has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    Some((heap.uordblks + heap.hblkhd) as u64)
}

fn mapped_bytes() -> Option<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(sizes.split(' ').next()?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

/// The host runtime's device memory is the process's own, which the other gauges cover.
fn device_bytes(rank: &Rank) -> Option<u64> {
    let on_gpu = rank.context.backend.runtime_kind != RuntimeKind::Host;
    on_gpu.then(|| rank.runtime().free_bytes().ok().map(|free| u64::MAX - free)).flatten()
}

/// Names what grew in every round. The first reading comes after a round of warm-up.
fn growth(readings: &[Reading], check: LeakCheck) -> Vec<String> {
    let leak = |(index, gauge): (usize, &Gauge)| {
        let least = match check {
            LeakCheck::Calls => gauge.least_for_calls,
            LeakCheck::Communicators => gauge.least_for_communicators,
        };
        let steps = readings.windows(2).map(|pair| pair[1][index]?.checked_sub(pair[0][index]?));
        let steps: Vec<u64> =
            steps.map(|step| step.filter(|&step| step >= least)).collect::<Option<_>>()?;
        Some(format!("{} grew by {steps:?}", gauge.name))
    };
    GAUGES.iter().enumerate().filter_map(leak).collect()
}

impl Driver {
    pub fn watch_for_leaks(&mut self, run: &mut Run, check: LeakCheck) -> Result<(), Stop> {
        let mut readings = vec![Vec::new(); self.ranks.len()];
        let first_seat = self.ranks[0].seat;
        for _ in 0..=ROUNDS {
            match check {
                LeakCheck::Calls => self.run_repeats(run, RUNS_IN_A_ROUND)?,
                LeakCheck::Communicators => {
                    self.run_on_new_world(run, Ending::Destroy)?;
                    self.run_on_new_world(run, Ending::Abort)?;
                }
            }
            self.measure(|rank| {
                readings[rank.seat - first_seat]
                    .push(GAUGES.each_ref().map(|gauge| (gauge.read)(rank)));
            })?;
        }
        let round = match check {
            LeakCheck::Calls => format!("{RUNS_IN_A_ROUND} runs"),
            LeakCheck::Communicators => "one destroyed and one aborted communicator".to_owned(),
        };
        self.each(|rank| match growth(&readings[rank.seat - first_seat], check).as_slice() {
            [] => Ok(()),
            grown => {
                let detail = format!("in {ROUNDS} rounds of {round}, {}", grown.join("; "));
                Err(Halt::broken(Promise::DoesNotLeak, detail))
            }
        })
    }

    /// The gauges are the whole process's, so the other threads stand still meanwhile.
    fn measure(&mut self, mut read: impl FnMut(&Rank)) -> Result<(), Stop> {
        self.meet()?;
        self.each(|rank| {
            read(rank);
            Ok(())
        })?;
        self.meet()
    }

    fn run_on_new_world(&mut self, run: &mut Run, ending: Ending) -> Result<(), Stop> {
        let at_once = ending == Ending::Destroy && self.can_connect_all_at_once();
        let id = if at_once { None } else { Some(self.share_new_id()?) };
        let kept: Vec<_> =
            self.ranks.iter_mut().map(|rank| std::mem::take(&mut rank.comms)).collect();
        self.enter(Phase::Init);
        match id {
            Some(id) => self.connect(id)?,
            None => self.connect_all_at_once()?,
        }
        self.run_repeats(run, 1)?;
        self.meet()?;
        self.enter(Phase::Destroy);
        self.side_by_side(|rank| match ending {
            Ending::Destroy => rank.destroy_communicators(),
            Ending::Abort => rank.deregister(|_| true).and_then(|()| rank.abort_communicators()),
        })?;
        self.ranks.iter_mut().zip(kept).for_each(|(rank, comms)| rank.comms = comms);
        self.meet()
    }

    /// Rank 0 makes an id and broadcasts it on the communicator that the ranks already have.
    fn share_new_id(&mut self) -> Result<UniqueId, Stop> {
        let place = |rank: &Rank| rank.arena(Memory::Device).slice(0..size_of::<UniqueId>());
        self.enter(Phase::UniqueId);
        self.ensure_arena(Memory::Device, size_of::<UniqueId>())?;
        self.meet()?;
        self.each(|rank| {
            let id = if rank.index == 0 { rank.library().unique_id()?.0 } else { [0; 128] };
            rank.upload(place(rank), |_, chunk| chunk.copy_from_slice(&id))?;
            rank.finish_uploads()
        })?;
        self.grouped(false, |rank| {
            let span = place(rank);
            let (comm, stream) = (rank.comms.world(), rank.main_stream());
            let request = Request::new(Entry::Broadcast, Datatype::U8, span.bytes, comm, stream);
            Ok(rank.library().enqueue(&Request {
                input: span.address,
                output: span.address,
                ..request
            })?)
        })?;
        self.each(|rank| rank.settle_all())?;
        self.wait(1, Phase::UniqueId)?;
        let mut id = UniqueId([0; 128]);
        self.each(|rank| rank.download(place(rank), |_, chunk| id.0.copy_from_slice(chunk)))?;
        self.meet().map(|()| id)
    }
}

/// Both are tried, as either can hang or leak.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Destroy,
    Abort,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn descriptors(counts: &[u64]) -> Vec<Reading> {
        counts.iter().map(|&count| [Some(count), Some(3), Some(0), Some(0), None]).collect()
    }

    #[test]
    fn only_growth_in_every_round_is_a_leak() {
        let leaks = |counts| growth(&descriptors(counts), LeakCheck::Calls);
        assert_eq!(leaks(&[5, 7, 9, 10]), ["open descriptors grew by [2, 2, 1]"]);
        assert!(leaks(&[5, 50, 90, 90]).is_empty());
        assert!(leaks(&[5, 6, 5, 6]).is_empty());
    }
}
