//! What all threads of a worker share.

use std::sync::{Arc, Mutex};

use super::channel::Channel;
use crate::model::{LibraryInfo, RuntimeKind, Symptom, lock, set_of};
use crate::native::library::Library;
use crate::native::runtime::Runtime;
use crate::wire::{Assignment, Pass, Reply};

/// With fewer to spare, sleeping helpers get all cores instead.
const FEWEST_HELPERS: usize = 4;
const MOST_HELPERS: usize = 32;

type Symbols = dyn Fn(&str) -> Option<usize> + Send + Sync;

/// The library and its runtime, ready to be called.
pub struct Backend {
    pub library: Library,
    pub info: LibraryInfo,
    pub runtime: Arc<dyn Runtime>,
    pub runtime_kind: RuntimeKind,
    pub symbols: Box<Symbols>,
}

impl Backend {
    pub fn is_on_gpu(&self) -> bool {
        self.runtime_kind != RuntimeKind::Host
    }
}

pub struct Context {
    pub backend: Backend,
    pub assignment: Assignment,
    pub channel: Channel,
    pub threads: usize,
    pub threads_share_a_gpu: bool,
    pub has_a_gpu_for_each_rank: bool,
    /// What the threads have to say so far about the case in hand.
    pub pass: Mutex<Pass>,
}

impl Context {
    pub fn new(mut backend: Backend, channel: Channel, assignment: Assignment) -> Self {
        backend.library.is_blocking = assignment.layout.blocking;
        let seats = assignment.devices.len();
        let threads = assignment.layout.each_process().threads as usize;
        let devices = set_of(&assignment.devices).len();
        let on_gpu = backend.is_on_gpu();
        Self {
            backend,
            assignment,
            channel,
            threads,
            threads_share_a_gpu: on_gpu && threads > 1 && devices < seats,
            has_a_gpu_for_each_rank: on_gpu && devices == seats,
            pass: Mutex::default(),
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.backend.is_on_gpu()
    }

    /// Whether no other process has a rank of the case.
    pub fn has_all_ranks(&self) -> bool {
        self.assignment.devices.len() == self.assignment.layout.ranks as usize
    }

    /// For threads that wait awake. The reference needs every core, and a benchmark its peace.
    pub fn cores_to_spare(&self) -> Option<usize> {
        let cores = std::thread::available_parallelism().ok()?.get();
        let Assignment { layout, devices, is_timed, .. } = &self.assignment;
        // A quarter is left to the library, the supervisor and the workers that are starting.
        let own = cores * 3 / 4 * devices.len() / layout.ranks as usize;
        let spare = own.saturating_sub(self.threads).min(MOST_HELPERS);
        (self.is_on_gpu() && !is_timed && spare >= FEWEST_HELPERS).then_some(spare)
    }

    pub fn report(&self, failures: Vec<(u32, Symptom)>) {
        self.channel.send(&Reply::Failed(failures));
    }

    /// The case goes on and its data is checked, but it did not take the path that it is for.
    pub fn note_unproven(&self, reason: String) {
        lock(&self.pass).unproven.get_or_insert(reason);
    }
}
