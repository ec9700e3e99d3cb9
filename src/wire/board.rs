//! Shared memory in which each rank keeps its status. It costs a rank no system call, and it can
//! still be read once the rank has hung, stopped or crashed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Acquire, Ordering::Release};

use memmap2::MmapRaw;
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::model::{Function, Named, Phase};

/// Asks a worker for its ranks' stacks. Any other process in its group ignores it by default.
pub const STACK_SIGNAL: Signal = Signal::URG;
pub const MOST_FRAMES: usize = 32;
const MOST_BYTES_OF_MAP: usize = 4 << 20;

/// Whole cache lines: the first is the whole worker's, then one for each of its ranks.
type Line = [AtomicU64; FRAMES + MOST_FRAMES];

const CANCELLED: usize = 0;
const HAS_MAP: usize = 1;

const PHASE: usize = 0;
const STEP: usize = 1;
const PULSE: usize = 2;
const LAST_CALL: usize = 3;
const INSIDE_CALL: usize = 4;
const ATTENDED: usize = 5;
const DYING: usize = 6;
const FINISHED_GROUPS: usize = 7;
const RUNTIME_CALL: usize = 8;
/// The latest one that worked for the rank.
const THREAD: usize = 12;
const DEPTH: usize = 13;
const LANE: usize = 14;
const FRAMES: usize = 16;

/// Text, padded with zeros.
type Name = [u64; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Phase,
    /// Phases entered and meetings reached. All ranks go through the same ones, so the lowest is furthest behind.
    pub step: u64,
    /// Changes whenever the rank gets anywhere.
    pub pulse: u64,
    pub last_call: Option<Function>,
    pub inside_call: bool,
    /// A thread is working for this rank now.
    pub attended: bool,
    /// That thread is the one that crashed or called `exit`.
    pub dying: bool,
    /// Of the program that it waits for.
    pub finished_groups: u64,
    /// The function of the GPU runtime that has not returned.
    pub runtime_call: Name,
    pub has_stack: bool,
    /// Which of the cases that run abreast it is working on.
    pub lane: u64,
}

impl Status {
    pub const AT_START: Self = Self {
        phase: Phase::Load,
        step: 0,
        pulse: 0,
        last_call: None,
        inside_call: false,
        attended: false,
        dying: false,
        finished_groups: 0,
        runtime_call: [0; 4],
        has_stack: false,
        lane: 0,
    };

    /// A rank that waits is in and out of a query all the time, which says nothing unless it dies.
    pub fn runtime_call(&self) -> Option<String> {
        let bytes = self.runtime_call.map(u64::to_ne_bytes);
        let name = String::from_utf8_lossy(bytes.as_flattened());
        let name = name.trim_end_matches('\0').trim_end_matches("_v2");
        (!name.is_empty() && (self.dying || !name.ends_with("Query"))).then(|| name.to_owned())
    }
}

pub struct Board {
    file: File,
    map: MmapRaw,
}

impl Board {
    pub fn create(ranks: usize) -> io::Result<Self> {
        let memory = rustix::fs::memfd_create("cclcheck-board", rustix::fs::MemfdFlags::CLOEXEC)?;
        rustix::fs::ftruncate(&memory, ((ranks + 1) * size_of::<Line>()) as u64)?;
        Self::open(memory)
    }

    pub fn open(memory: OwnedFd) -> io::Result<Self> {
        let file = File::from(memory);
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    fn lines(&self) -> &[Line] {
        let count = self.map.len() / size_of::<Line>();
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and both processes touch
        // it through atomics only.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), count) }
    }

    fn seat(&self, seat: usize) -> &Line {
        &self.lines()[seat + 1]
    }

    pub fn seats(&self) -> usize {
        self.lines().len() - 1
    }

    pub fn cancel(&self) {
        self.lines()[0][CANCELLED].store(1, Release);
    }

    pub fn is_cancelled(&self) -> bool {
        self.lines()[0][CANCELLED].load(Acquire) != 0
    }

    pub fn enter(&self, seat: usize, phase: Phase) {
        self.seat(seat)[PHASE].store(phase as u64, Release);
        self.advance(seat);
    }

    pub fn advance(&self, seat: usize) {
        self.seat(seat)[STEP].fetch_add(1, Release);
        self.beat(seat);
    }

    /// Levels the ranks' steps, which a test function may have left unequal.
    pub fn begin_case(&self, seat: usize) {
        let step = &self.seat(seat)[STEP];
        step.store(((step.load(Acquire) >> 32) + 1) << 32, Release);
    }

    pub fn beat(&self, seat: usize) {
        self.seat(seat)[PULSE].fetch_add(1, Release);
    }

    /// `None` when the call has returned.
    pub fn note_call(&self, seat: usize, function: Option<Function>) {
        if let Some(function) = function {
            self.seat(seat)[LAST_CALL].store(function as u64 + 1, Release);
        }
        self.seat(seat)[INSIDE_CALL].store(function.is_some().into(), Release);
        self.beat(seat);
    }

    /// Empty when the call has returned. It is no sign of progress, as waiting is a row of calls.
    pub fn note_runtime_call(&self, seat: usize, name: &str) {
        let mut bytes = [0; size_of::<Name>()];
        bytes.iter_mut().zip(name.bytes()).for_each(|(to, from)| *to = from);
        for (word, bytes) in self.seat(seat)[RUNTIME_CALL..].iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Release);
        }
    }

    pub fn note_finished_groups(&self, seat: usize, groups: usize) {
        self.seat(seat)[FINISHED_GROUPS].store(groups as u64, Release);
    }

    pub fn note_lane(&self, seat: usize, lane: usize) {
        self.seat(seat)[LANE].store(lane as u64, Release);
    }

    pub fn attend(&self, seat: usize, thread: Option<u64>) {
        self.seat(seat)[ATTENDED].store(thread.is_some().into(), Release);
        thread.inspect(|&thread| self.seat(seat)[THREAD].store(thread, Release));
    }

    /// Those that work for the ranks.
    pub fn threads(&self) -> impl Iterator<Item = u64> {
        let mut last = 0;
        let all = self.lines()[1..].iter().map(|line| line[THREAD].load(Acquire));
        all.filter(move |&thread| std::mem::replace(&mut last, thread) != thread)
    }

    /// For the thread's ranks. A thread of the library's own has none, so if it `ends_worker` it
    /// stands for all. Safe in a signal handler.
    pub fn note_stack(&self, thread: u64, frames: &[usize], ends_worker: bool) {
        let is_for_all = ends_worker && self.threads().all(|other| other != thread);
        for line in &self.lines()[1..] {
            if is_for_all || line[THREAD].load(Acquire) == thread {
                line[FRAMES..]
                    .iter()
                    .zip(frames)
                    .for_each(|(to, &at)| to.store(at as u64, Release));
                line[DEPTH].store(frames.len() as u64, Release);
            }
        }
    }

    pub fn stack(&self, seat: usize) -> Vec<u64> {
        let words = self.seat(seat);
        let frames = words[FRAMES..].iter().take(words[DEPTH].load(Acquire) as usize);
        frames.map(|frame| frame.load(Acquire)).collect()
    }

    /// Copies this process's map of its memory to the file behind the board, where it outlives a
    /// crash. Safe in a signal handler.
    pub fn keep_memory_map(&self) {
        if self.lines()[0][HAS_MAP].swap(1, Acquire) != 0 {
            return;
        }
        let opened = rustix::fs::open(c"/proc/self/maps", OFlags::CLOEXEC, Mode::empty());
        let (Ok(map), mut chunk, mut done) = (opened, [0; 1024], 0) else { return };
        while let Ok(bytes @ 1..) = rustix::io::read(&map, &mut chunk) {
            let _ = self.file.write_all_at(&chunk[..bytes], (self.map.len() + done) as u64);
            done += bytes;
        }
    }

    pub fn memory_map(&self) -> String {
        let mut bytes = vec![0; MOST_BYTES_OF_MAP];
        let length = self.file.read_at(&mut bytes, self.map.len() as u64).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    }

    /// Safe in a signal handler.
    pub fn mark_dying(&self, seat: usize) {
        self.seat(seat)[DYING].store(1, Release);
    }

    /// Any bits give some status: a faulty library may have written over the board.
    pub fn status(&self, seat: usize) -> Status {
        let word = |index: usize| self.seat(seat)[index].load(Acquire);
        Status {
            phase: Phase::ALL.get(word(PHASE) as usize).copied().unwrap_or(Phase::Load),
            step: word(STEP),
            pulse: word(PULSE),
            last_call: Function::ALL.get(word(LAST_CALL).wrapping_sub(1) as usize).copied(),
            inside_call: word(INSIDE_CALL) != 0,
            attended: word(ATTENDED) != 0,
            dying: word(DYING) != 0,
            finished_groups: word(FINISHED_GROUPS),
            runtime_call: std::array::from_fn(|index| word(RUNTIME_CALL + index)),
            has_stack: word(DEPTH) != 0,
            lane: word(LANE),
        }
    }
}
