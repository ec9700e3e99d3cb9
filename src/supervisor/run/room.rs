//! How many sets of workers the machine can hold at once.

use std::collections::BTreeMap;
use std::num::NonZero;

use rustix::process::{Resource, getrlimit};

use crate::model::{Case, Device, Memory, Mode, RuntimeKind, Work, map_of};
use crate::program::Arena;
use crate::supervisor::placement::{MOST_SHARING_BLOCKS, Placement};

/// Generous guesses at what is taken besides the buffers: by a context, and by communicators.
const GPU_BYTES_A_PROCESS: u64 = 1 << 30;
const GPU_BYTES_A_RANK: u64 = 2 << 30;
/// Ranks that share a GPU get few channels. Three of NCCL's have taken 770 MiB with their context.
const GPU_BYTES_A_SHARING_RANK: u64 = 256 << 20;
const SHARED_BYTES_A_RANK: u64 = 128 << 20;
const BYTES_A_RANK_WITHOUT_GPU: u64 = 16 << 20;
/// Until a set of workers has been measured.
const HOST_BYTES_A_RANK: u64 = 1 << 30;
/// A worker rounds each kind of memory up to a power of two, or by at most this.
const ARENA_STEP: u64 = 64 << 20;

const DESCRIPTORS_A_PROCESS: u64 = 12;
const OWN_DESCRIPTORS: u64 = 64;
/// A start is mostly sleep, and a worker that is ready only sleeps.
const PROCESSES_A_CORE: u64 = 16;
const MOST_RANKS: u64 = 64;
/// An AMD GPU has about 24 hardware queues, and each process takes 4. More must take turns.
const MOST_PROCESSES_ON_AN_AMD_GPU: u64 = 6;

/// Two sets would write to one file, or meet at one address.
const FOR_ONE_SET: [&str; 2] = ["NCCL_DEBUG_FILE", "NCCL_COMM_ID"];

/// What a set of workers may be holding.
#[derive(Clone)]
pub struct Footprint {
    /// By device: its free bytes, and the set's processes and ranks on it.
    devices: BTreeMap<u32, (u64, u64, u64)>,
    processes: u64,
    ranks: u64,
    /// Of one rank, which keeps the largest that it has needed of each kind.
    arenas: BTreeMap<Memory, u64>,
    must_be_alone: bool,
}

impl Footprint {
    pub fn new(first: &Case, placement: &Placement) -> Self {
        let layout = &first.layout;
        let processes = |ranks: u32| if layout.mode == Mode::Processes { ranks.into() } else { 1 };
        let crowds = placement.crowds.iter();
        let is_set =
            |name: &&str| layout.env.contains_key(*name) || std::env::var_os(name).is_some();
        let is_exclusive = crowds.clone().any(|(it, _)| !it.properties.admits_many_processes);
        let devices = crowds
            .map(|(it, ranks)| (it.index, (it.free_bytes, processes(*ranks), (*ranks).into())));
        let mut footprint = Self {
            devices: map_of(devices),
            processes: processes(layout.ranks),
            ranks: layout.ranks.into(),
            arenas: BTreeMap::new(),
            must_be_alone: is_exclusive
                || placement.may_be_refused
                || FOR_ONE_SET.iter().any(is_set),
        };
        footprint.grow_for(first);
        footprint
    }

    pub fn grow_for(&mut self, case: &Case) {
        // A test function allocates and measures what it likes.
        self.must_be_alone |= case.work == Work::Function;
        let Some(program) = case.program() else { return };
        for (memory, region) in Arena::at_ranks(program, case.layout.ranks).regions {
            let (bytes, held) = (region.end - region.start, self.arenas.entry(memory).or_default());
            *held = bytes.saturating_add(bytes.min(ARENA_STEP)).max(*held);
        }
    }
}

/// Workers that are not needed yet must leave room for those at work to grow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Ahead,
    Now,
}

#[derive(Clone, Copy)]
pub struct Room {
    runtime: RuntimeKind,
    processes: u64,
    shared_bytes: u64,
    host_bytes: u64,
    host_bytes_a_rank: Option<u64>,
}

impl Room {
    pub fn of_this_machine(runtime: RuntimeKind) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get) as u64;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let by_descriptors = descriptors.saturating_sub(OWN_DESCRIPTORS) / DESCRIPTORS_A_PROCESS;
        let shared = rustix::fs::statvfs("/dev/shm");
        Self {
            runtime,
            processes: by_descriptors.min(cores * PROCESSES_A_CORE),
            shared_bytes: shared.map_or(0, |space| space.f_bavail * space.f_frsize),
            host_bytes: free_host_bytes(),
            host_bytes_a_rank: None,
        }
    }

    /// For a set that has become ready.
    pub fn note_resident(&mut self, footprint: &Footprint, bytes: Option<u64>) {
        self.host_bytes_a_rank = self.host_bytes_a_rank.max(bytes.map(|it| it / footprint.ranks));
    }

    /// One set always fits.
    pub fn holds(&self, sets: &[&Footprint], urgency: Urgency) -> bool {
        if sets.len() <= 1 {
            return true;
        }
        let is_ahead = urgency == Urgency::Ahead;
        let usable = |bytes: u64| if is_ahead { bytes / 2 } else { bytes / 4 * 3 };
        let mut devices = BTreeMap::<u32, (u64, u64, u64)>::new();
        for set in sets {
            for (&index, &(free, processes, ranks)) in &set.devices {
                let (_, all_processes, bytes) = devices.entry(index).or_insert((free, 0, 0));
                *all_processes += processes;
                *bytes = bytes.saturating_add(self.device_bytes(set, processes, ranks));
            }
        }
        let has_queues = |processes| {
            !is_ahead
                || self.runtime != RuntimeKind::Hip
                || processes <= MOST_PROCESSES_ON_AN_AMD_GPU
        };
        let ranks: u64 = sets.iter().map(|set| set.ranks).sum();
        let host_holds_them = self.runtime == RuntimeKind::Host
            || (ranks * SHARED_BYTES_A_RANK <= self.shared_bytes
                && ranks * self.host_bytes_a_rank.unwrap_or(HOST_BYTES_A_RANK)
                    <= usable(self.host_bytes));
        host_holds_them
            && !sets.iter().any(|set| set.must_be_alone)
            && ranks <= MOST_RANKS
            && sets.iter().map(|set| set.processes).sum::<u64>() <= self.processes
            && devices
                .values()
                .all(|&(free, users, bytes)| bytes <= usable(free) && has_queues(users))
    }

    /// Each lane has a communicator, and they get the quarter of the memory that sets of workers
    /// always leave. The kernels of all must be resident at once.
    pub fn holds_lanes(&self, placement: &Placement, lanes: u64) -> bool {
        let has_room = |(device, ranks): &(Device, u32)| {
            u64::from(*ranks) * lanes * GPU_BYTES_A_SHARING_RANK <= device.free_bytes / 4
                && lanes * u64::from(MOST_SHARING_BLOCKS) <= device.properties.compute_units.into()
        };
        placement.crowds.iter().all(has_room)
            && placement.devices.len() as u64 * lanes * SHARED_BYTES_A_RANK <= self.shared_bytes
    }

    fn device_bytes(&self, set: &Footprint, processes: u64, ranks: u64) -> u64 {
        let own = match self.runtime {
            RuntimeKind::Host => ranks * BYTES_A_RANK_WITHOUT_GPU,
            _ if ranks > 1 => processes * GPU_BYTES_A_PROCESS + ranks * GPU_BYTES_A_SHARING_RANK,
            _ => processes * GPU_BYTES_A_PROCESS + ranks * GPU_BYTES_A_RANK,
        };
        set.arenas.values().fold(own, |sum, bytes| sum.saturating_add(bytes.saturating_mul(ranks)))
    }
}

/// Of the machine, or of the container if that has less.
fn free_host_bytes() -> u64 {
    let number = |path: &str, label: &str| -> Option<u64> {
        let text = std::fs::read_to_string(path).ok()?;
        text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
    };
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
    let available = number("/proc/meminfo", "MemAvailable:").unwrap_or(0) << 10;
    limits.iter().filter_map(|path| number(path, "")).fold(available, u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceStatus, Layout, Version};
    use crate::supervisor::placement::tests::nccl;

    const GIB: u64 = 1 << 30;
    const AMPLE: Room = Room {
        runtime: RuntimeKind::Cuda,
        processes: 100,
        shared_bytes: 64 * GIB,
        host_bytes: 128 * GIB,
        host_bytes_a_rank: None,
    };

    fn three_ranks(free_bytes: u64, admits_many_processes: bool) -> Footprint {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        target.devices[0].free_bytes = free_bytes;
        target.devices[0].properties.admits_many_processes = admits_many_processes;
        let case = Case::new(String::new(), Layout::new(Mode::Single, 3), Work::Probe);
        Footprint::new(&case, &Placement::for_case(&case, &target).unwrap())
    }

    fn sets_ahead(room: Room, set: &Footprint) -> usize {
        (1..).take_while(|&sets| room.holds(&vec![set; sets], Urgency::Ahead)).count()
    }

    #[test]
    fn lanes_need_memory_and_compute_units() {
        let holds = |room: Room, free_bytes, compute_units| {
            let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
            target.devices[0].free_bytes = free_bytes;
            target.devices[0].properties.compute_units = compute_units;
            room.holds_lanes(&Placement::new(&Layout::new(Mode::Processes, 2), &target).unwrap(), 8)
        };
        assert!(holds(AMPLE, 16 * GIB, 64));
        assert!(!holds(AMPLE, 15 * GIB, 64) && !holds(AMPLE, 16 * GIB, 63));
        assert!(!holds(Room { shared_bytes: 64 << 20, ..AMPLE }, 16 * GIB, 64));
    }

    #[test]
    fn each_scarcity_limits_the_sets() {
        let set = three_ranks(80 * GIB, true);
        assert_eq!(sets_ahead(AMPLE, &set), 21);
        assert_eq!(sets_ahead(Room { runtime: RuntimeKind::Hip, ..AMPLE }, &set), 6);
        assert_eq!(sets_ahead(Room { processes: 3, ..AMPLE }, &set), 3);
        assert_eq!(sets_ahead(Room { shared_bytes: 64 << 20, ..AMPLE }, &set), 1);
        assert_eq!(sets_ahead(Room { host_bytes_a_rank: Some(8 * GIB), ..AMPLE }, &set), 2);
        assert_eq!(sets_ahead(AMPLE, &three_ranks(16 * GIB, true)), 4);
        assert_eq!(sets_ahead(AMPLE, &three_ranks(80 * GIB, false)), 1);
        for (bytes, sets) in [(4 * GIB, 2), (u64::MAX, 1)] {
            let arenas = BTreeMap::from([(Memory::Device, bytes)]);
            assert_eq!(sets_ahead(AMPLE, &Footprint { arenas, ..set.clone() }), sets);
        }
    }
}
