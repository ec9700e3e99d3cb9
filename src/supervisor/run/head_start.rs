//! Lets a layout's workers start while those of the layout before it end. On a GPU each takes about
//! a second, much of it asleep. No case runs while both are there.

use std::collections::BTreeSet;

use crate::model::{Case, Device, Memory, Named, RuntimeKind, Target, Work};
use crate::program::Arena;
use crate::supervisor::placement::Placement;
use crate::supervisor::pool::PoolError;
use crate::supervisor::settings::Settings;
use crate::supervisor::skip::eligibility;
use crate::supervisor::workers::{StartingWorkers, Workers};

/// Generous guesses at what a rank takes besides its buffers: its context and its communicators.
const GPU_BYTES_A_RANK: u64 = 4 << 30;
const HOST_BYTES_A_RANK: u64 = 16 << 20;
/// A container may have just enough of it for one set of workers.
const SHARED_MEMORY: &str = "/dev/shm";
const SHARED_BYTES_A_RANK: u64 = 256 << 20;
/// Each worker takes several of the supervisor's descriptors.
const MOST_RANKS: usize = 32;

/// The next workers might write over what the present ones log there.
const LOG_FILE: &str = "NCCL_DEBUG_FILE";

const CAVEAT: &str =
    "one layout's workers were starting while another's were ending; --fresh keeps them apart";

pub struct HeadStart<'a> {
    target: &'a Target,
    settings: &'a Settings,
    present: Footprint,
    /// With the id of the case that they were started for.
    early: Option<(String, StartingWorkers)>,
}

/// What a set of workers may be holding.
#[derive(Default)]
struct Footprint {
    placement: Placement,
    /// Of one rank in one case.
    most_bytes: u64,
}

impl<'a> HeadStart<'a> {
    pub fn new(target: &'a Target, settings: &'a Settings) -> Self {
        Self { target, settings, present: Footprint::default(), early: None }
    }

    /// The workers that were started early for this case, or else new ones.
    pub fn workers_for(
        &mut self,
        first: &Case,
        placement: &Placement,
    ) -> Result<Workers, PoolError> {
        self.present = Footprint { placement: placement.clone(), most_bytes: 0 };
        let Some((_, starting)) = self.early.take().filter(|(id, _)| *id == first.id) else {
            return Workers::start(first, placement, self.target, self.settings);
        };
        starting.await_ready().map_err(with_caveat)
    }

    /// For each case that the present workers run.
    pub fn note(&mut self, case: &Case) {
        // A test function allocates what it likes.
        let bytes =
            case.program().map_or(u64::MAX, |program| Arena::bytes_for(program, case.layout.ranks));
        self.present.most_bytes = self.present.most_bytes.max(bytes);
    }

    /// Ends the present workers, and meanwhile starts those of `next` if that can do no harm.
    pub fn finish(
        &mut self,
        workers: &mut Workers,
        next: Option<&Case>,
    ) -> Result<BTreeSet<String>, PoolError> {
        self.early = next.and_then(|next| Some((next.id.clone(), self.spawn(next)?)));
        if self.early.is_some() { workers.finish().map_err(with_caveat) } else { workers.finish() }
    }

    fn spawn(&self, next: &Case) -> Option<StartingWorkers> {
        let Self { target, settings, .. } = *self;
        let has_readers = settings.interactive
            || settings.echo_logs
            || std::env::var_os(LOG_FILE).is_some()
            || next.layout.env.contains_key(LOG_FILE);
        if has_readers || settings.fresh || settings.is_one_of_many || settings.cluster.is_some() {
            return None;
        }
        let placement = Placement::for_case(next, target);
        eligibility::check(next, target, &placement).ok()?;
        let placement = placement.ok().filter(|placement| {
            next.work != Work::StackSize
                && self.present.leaves_room(placement, target.runtime, free_shared_bytes())
        })?;
        // A worker that cannot be spawned now is tried again, and reported, in its turn.
        Workers::spawn(next, &placement, target, settings).ok()
    }
}

fn with_caveat(mut error: PoolError) -> PoolError {
    if let PoolError::Failed(failure) = &mut error {
        failure.notes.push(CAVEAT.to_owned());
    }
    error
}

impl Footprint {
    fn leaves_room(&self, next: &Placement, runtime: RuntimeKind, free_shared_bytes: u64) -> bool {
        let (own_bytes, shared_bytes) = match runtime {
            RuntimeKind::Host => (HOST_BYTES_A_RANK, 0),
            _ => (GPU_BYTES_A_RANK, SHARED_BYTES_A_RANK),
        };
        // A rank keeps an arena of each kind, rounded up to at most twice its size.
        let arenas = self.most_bytes.saturating_mul(2 * Memory::ALL.len() as u64);
        let has_room = |(device, coming): &(Device, u32)| {
            let leaving = self.placement.devices.iter().filter(|&&index| index == device.index);
            let held = arenas.saturating_add(own_bytes).saturating_mul(leaving.count() as u64);
            let needed = held.saturating_add(u64::from(*coming) * own_bytes);
            device.properties.admits_many_processes && needed <= device.free_bytes
        };
        self.placement.devices.len() + next.devices.len() <= MOST_RANKS
            && next.devices.len() as u64 * shared_bytes <= free_shared_bytes
            && next.crowds.iter().all(has_room)
    }
}

fn free_shared_bytes() -> u64 {
    rustix::fs::statvfs(SHARED_MEMORY).map_or(0, |space| space.f_bavail * space.f_frsize)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DeviceStatus, Layout, Mode, Version};
    use crate::supervisor::placement::tests::nccl;

    const GIB: u64 = 1 << 30;

    #[derive(Clone, Copy)]
    struct Scene {
        ranks: u32,
        most_bytes: u64,
        free_bytes: u64,
        free_shared_bytes: u64,
        is_exclusive: bool,
    }

    fn has_room(scene: Scene) -> bool {
        let mut target = nccl(Version(2, 32, 3), &[DeviceStatus::Compatible]);
        target.devices[0].free_bytes = scene.free_bytes;
        target.devices[0].properties.admits_many_processes = !scene.is_exclusive;
        let placement = Placement::new(&Layout::new(Mode::Single, scene.ranks), &target).unwrap();
        let present = Footprint { placement: placement.clone(), most_bytes: scene.most_bytes };
        present.leaves_room(&placement, target.runtime, scene.free_shared_bytes)
    }

    #[test]
    fn any_scarcity_keeps_layouts_apart() {
        let ample = Scene {
            ranks: 4,
            most_bytes: GIB / 8,
            free_bytes: 80 * GIB,
            free_shared_bytes: 64 * GIB,
            is_exclusive: false,
        };
        assert!(has_room(ample));
        assert!(!has_room(Scene { is_exclusive: true, ..ample }));
        assert!(!has_room(Scene { free_bytes: 16 * GIB, ..ample }));
        assert!(!has_room(Scene { most_bytes: 4 * GIB, ..ample }));
        assert!(!has_room(Scene { most_bytes: u64::MAX, ..ample }));
        assert!(!has_room(Scene { free_shared_bytes: 64 << 20, ..ample }));
        assert!(!has_room(Scene { ranks: 17, free_bytes: 1000 * GIB, ..ample }));
    }
}
