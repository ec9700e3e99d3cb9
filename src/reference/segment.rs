//! The memory that the ranks of a communicator share: a header, a record for each rank, and the
//! FIFOs and spools of every pair. It starts as zeros, and only pages in use take up room.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use memmap2::{MmapOptions, MmapRaw};
use rustix::thread::futex;

use super::error::{Error, Result};
use super::fifo::{Fifo, FifoState, SLOTS, Traffic};
use super::spool::{Spool, SpoolState};

pub const MAX_RANKS: usize = 256;
pub const HEADER_BYTES: usize = 4096;
/// Slots shrink from the upper bound as ranks grow, to keep the FIFOs of one traffic near this.
const FIFO_BUDGET: usize = 32 << 20;
const SLOT_BYTES: std::ops::RangeInclusive<usize> = 4 << 10..=128 << 10;
/// A pair's spool has this much of the sparse file to itself. The first such part holds the rest.
const SPOOL_BYTES: u64 = 1 << 46;
pub const NOTE_WORDS: usize = 5;

#[repr(C)]
pub struct Header {
    pub ranks: AtomicU32,
    pub joined: AtomicU32,
    /// Not 0 once a rank has failed to join.
    pub broken: AtomicU32,
    /// Changes with everything that ranks wait for outside a stream.
    pub news: AtomicU32,
}

#[repr(C, align(128))]
pub struct Member {
    /// 0 while the rank is awake, else the code of what it is `Awaiting`.
    bell: AtomicU32,
    gone: AtomicU32,
    /// A rank that is only gone may still recover, and take part in a split or a shrink.
    pub aborted: AtomicBool,
    pub joined: AtomicU32,
    /// How many notes the rank has posted. It is never more than one ahead of a reader.
    pub posted: AtomicU64,
    pub topics: [AtomicU32; 2],
    pub notes: [[AtomicU64; NOTE_WORDS]; 2],
    /// The invitation of the shrink that this rank leads, and the ranks that have yet to take it.
    pub offer: [AtomicU64; 3],
    pub offered_to: [AtomicBool; MAX_RANKS],
}

/// Whose progress a sleeping rank wants to be woken for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaiting {
    Peer(usize),
    Anyone,
}

impl Awaiting {
    fn code(self) -> u32 {
        match self {
            Self::Peer(peer) => peer as u32 + 1,
            Self::Anyone => u32::MAX,
        }
    }
}

impl Header {
    pub fn announce(&self) {
        self.news.fetch_add(1, SeqCst);
        wake(&self.news);
    }
}

fn wake(word: &AtomicU32) {
    // It fails only on a bad address.
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

/// Sleeps while `word` is `value`. It may return early, so callers look again.
pub fn sleep(word: &AtomicU32, value: u32, limit: Option<&futex::Timespec>) {
    let _ = futex::wait(word, futex::Flags::empty(), value, limit);
}

/// One rank's view of the segment.
pub struct Segment {
    file: File,
    map: MmapRaw,
    pub rank: usize,
    pub ranks: usize,
    pub slot_bytes: usize,
    states_at: usize,
    spools_at: usize,
    slots_at: usize,
}

impl Segment {
    /// The first rank to arrive settles the size of `file`, which must hold a header already.
    pub fn map(file: File, rank: usize, ranks: usize) -> Result<Self> {
        let map = |bytes| {
            let mapped = MmapOptions::new().len(bytes).map_raw(&file);
            mapped.map_err(|cause| Error::system("map shared memory", cause))
        };
        let fair_slot = 1 << (FIFO_BUDGET / (ranks * ranks * SLOTS)).ilog2();
        let slot_bytes = usize::clamp(fair_slot, *SLOT_BYTES.start(), *SLOT_BYTES.end());
        let fifos = 2 * ranks * ranks;
        let states_at = HEADER_BYTES + ranks * size_of::<Member>();
        let spools_at = states_at + fifos * size_of::<FifoState>();
        let slots_at =
            (spools_at + ranks * ranks * size_of::<SpoolState>()).next_multiple_of(HEADER_BYTES);
        let bytes = slots_at + fifos * SLOTS * slot_bytes;
        let segment = Self {
            map: map(bytes)?,
            file,
            rank,
            ranks,
            slot_bytes,
            states_at,
            spools_at,
            slots_at,
        };

        let header = segment.header();
        let settled = match header.ranks.compare_exchange(0, ranks as u32, SeqCst, SeqCst) {
            Err(other) if other as usize != ranks => Err(Error::usage(format!(
                "rank {rank} expects {ranks} ranks, but another rank expects {other}"
            ))),
            _ => segment
                .file
                .set_len(bytes as u64)
                .map_err(|e| Error::system("size shared memory", e)),
        };
        settled.inspect_err(|_| segment.mark_broken())?;
        Ok(segment)
    }

    /// More shared memory, after the segment or after the end that the last annex gave. Ranks that
    /// ask for the same sizes in the same order get the same bytes.
    pub fn annex(&self, after: Option<usize>, bytes: usize) -> Result<(MmapRaw, usize)> {
        let start = after.unwrap_or(self.map.len()).next_multiple_of(rustix::param::page_size());
        // Setting the length could cut off what a faster rank has added since.
        let grown = self.file.write_all_at(&[0], (start + bytes) as u64);
        let mapped = grown.and_then(|()| {
            MmapOptions::new().offset(start as u64).len(bytes + 1).map_raw(&self.file)
        });
        Ok((mapped.map_err(|cause| Error::system("map shared memory", cause))?, start + bytes + 1))
    }

    /// # Safety
    /// `offset` is the place of a `T`, which holds only atomics.
    unsafe fn at<T>(&self, offset: usize) -> &T {
        // SAFETY: the mapping is page-aligned and lives as long as `self`.
        unsafe { &*self.map.as_ptr().add(offset).cast() }
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the header comes first.
        unsafe { self.at(0) }
    }

    pub fn member(&self, rank: usize) -> &Member {
        assert!(rank < self.ranks);
        // SAFETY: a member for each rank follows the header.
        unsafe { self.at(HEADER_BYTES + rank * size_of::<Member>()) }
    }

    pub fn fifo(&self, traffic: Traffic, from: usize, to: usize) -> Fifo<'_> {
        assert!(from < self.ranks && to < self.ranks);
        let index = (traffic as usize * self.ranks + from) * self.ranks + to;
        Fifo {
            // SAFETY: there is a state for each traffic and pair.
            state: unsafe { self.at(self.states_at + index * size_of::<FifoState>()) },
            slots: self
                .map
                .as_mut_ptr()
                .wrapping_add(self.slots_at + index * SLOTS * self.slot_bytes),
            slot_bytes: self.slot_bytes,
        }
    }

    pub fn spool(&self, from: usize, to: usize) -> Spool<'_> {
        assert!(from < self.ranks && to < self.ranks);
        let index = from * self.ranks + to;
        Spool {
            // SAFETY: there is a state for each pair.
            state: unsafe { self.at(self.spools_at + index * size_of::<SpoolState>()) },
            file: &self.file,
            start: (index as u64 + 1) * SPOOL_BYTES,
        }
    }

    /// A rank's share of the bytes that hold data in passing, and of those that hold state.
    pub fn shares(&self) -> (usize, usize) {
        ((self.map.len() - self.slots_at) / self.ranks, self.slots_at / self.ranks)
    }

    /// Asks to be woken, or with `None` not to be. The rank must look for work once more between
    /// this and `sleep`.
    pub fn listen(&self, awaiting: Option<Awaiting>) {
        self.member(self.rank).bell.store(awaiting.map_or(0, Awaiting::code), SeqCst);
    }

    pub fn sleep(&self, awaiting: Awaiting) {
        sleep(&self.member(self.rank).bell, awaiting.code(), None);
    }

    /// Wakes `peer` if it sleeps for want of this rank's progress.
    pub fn nudge(&self, peer: usize) {
        let wanted = self.member(peer).bell.load(SeqCst);
        if wanted == Awaiting::Peer(self.rank).code() || wanted == Awaiting::Anyone.code() {
            self.rouse(peer);
        }
    }

    pub fn rouse(&self, rank: usize) {
        let bell = &self.member(rank).bell;
        bell.store(0, SeqCst);
        wake(bell);
    }

    pub fn mark_broken(&self) {
        self.header().broken.store(1, SeqCst);
        self.header().announce();
    }

    /// Tells the peers that nothing more will come from this rank.
    pub fn leave(&self) {
        self.member(self.rank).gone.store(1, SeqCst);
        (0..self.ranks).for_each(|peer| self.nudge(peer));
        self.header().announce();
    }

    pub fn has_left(&self, peer: usize) -> bool {
        self.member(peer).gone.load(SeqCst) != 0
    }
}
