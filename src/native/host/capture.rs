//! A graph being captured. It becomes a list of tasks in the order of issue.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::Refusal;
use super::task::Task;
use crate::model::lock;

/// For each stream, how many of its captured tasks lie before some point.
pub type Clock = BTreeMap<usize, usize>;

pub struct Capture {
    pub id: u64,
    pub origin: usize,
    ended: AtomicBool,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    tasks: Vec<Task>,
    clocks: BTreeMap<usize, Clock>,
}

impl Capture {
    pub fn new(origin: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self { id, origin, ended: AtomicBool::new(false), record: Mutex::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Acquire)
    }

    pub fn add(&self, stream: usize, task: Task) {
        let mut record = lock(&self.record);
        record.tasks.push(task);
        *record.clocks.entry(stream).or_default().entry(stream).or_default() += 1;
    }

    pub fn clock(&self, stream: usize) -> Clock {
        lock(&self.record).clocks.get(&stream).cloned().unwrap_or_default()
    }

    pub fn follow(&self, stream: usize, point: &Clock) {
        let mut record = lock(&self.record);
        let clock = record.clocks.entry(stream).or_default();
        for (&other, &tasks) in point {
            let seen = clock.entry(other).or_default();
            *seen = tasks.max(*seen);
        }
    }

    /// Like CUDA, refuses a capture with work that the first stream never waited for.
    pub fn end(&self) -> Result<Vec<Task>, Refusal> {
        self.ended.store(true, Ordering::Release);
        let joined: usize = self.clock(self.origin).values().sum();
        let Record { tasks, .. } = std::mem::take(&mut *lock(&self.record));
        if joined == tasks.len() { Ok(tasks) } else { Err(Refusal::UNJOINED) }
    }
}
