//! How ranks find each other, and agree on things outside any stream.
//!
//! A unique id names a memfd by process and descriptor, and peers open it through `/proc`. It has
//! no name in any file system, so nothing outlives the processes.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::futex::Timespec;

use super::error::{Error, Result};
use super::segment::{self, HEADER_BYTES, Header, NOTE_WORDS, Segment};
use crate::model::lock;
use crate::native::abi::{SYSTEM_ERROR, UniqueId};

const ID_MAGIC: u64 = u64::from_le_bytes(*b"cclchk01");
/// How often a wait looks for an abort, which cannot reach a segment that is still being joined.
const ABORT_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The memfds that this process keeps open until their ranks have joined.
static OPEN: Mutex<Vec<(Invitation, File)>> = Mutex::new(Vec::new());

/// The contents of a unique id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Invitation {
    pub process: u64,
    pub descriptor: u64,
    pub nonce: u64,
}

impl Invitation {
    pub fn new() -> Result<Self> {
        let mut nonce = [0; 8];
        getrandom(&mut nonce, GetRandomFlags::empty())
            .map_err(|cause| Error::system("get random bytes", cause))?;
        let nonce = u64::from_ne_bytes(nonce);
        let memfd = memfd_create(memfd_name(nonce), MemfdFlags::CLOEXEC);
        let file = File::from(memfd.map_err(|cause| Error::system("make shared memory", cause))?);
        file.set_len(HEADER_BYTES as u64).map_err(|e| Error::system("size shared memory", e))?;
        let (process, descriptor) = (std::process::id().into(), file.as_raw_fd() as u64);
        let invitation = Self { process, descriptor, nonce };
        let mut open = lock(&OPEN);
        // A process that makes ids but holds no rank has no other chance to close them.
        open.retain(|(_, file)| !all_have_joined(file));
        open.push((invitation, file));
        Ok(invitation)
    }

    pub fn to_id(self) -> UniqueId {
        let words = [ID_MAGIC, self.process, self.descriptor, self.nonce].map(u64::to_le_bytes);
        let mut id = UniqueId([0; 128]);
        id.0[..size_of_val(&words)].copy_from_slice(words.as_flattened());
        id
    }

    pub fn from_id(id: &UniqueId) -> Result<Self> {
        let words = id.0.as_chunks().0;
        match std::array::from_fn(|index| u64::from_le_bytes(words[index])) {
            [ID_MAGIC, process, descriptor, nonce] => Ok(Self { process, descriptor, nonce }),
            _ => Err(Error::argument("the id did not come from this library's ncclGetUniqueId")),
        }
    }

    /// Gives it to some ranks of `parent`, without the others. They take it before they join, so
    /// this rank makes no other offer in between.
    pub fn offer(self, parent: &Segment, ranks: &[usize]) {
        let own = parent.member(parent.rank);
        let words = [self.process, self.descriptor, self.nonce];
        own.offer.iter().zip(words).for_each(|(word, value)| word.store(value, SeqCst));
        ranks.iter().for_each(|&rank| own.offered_to[rank].store(true, SeqCst));
        parent.header().announce();
    }

    pub fn offered_by(leader: usize, parent: &Segment, aborted: &AtomicBool) -> Result<Self> {
        let member = parent.member(leader);
        wait_until(parent, aborted, || match member.aborted.load(SeqCst) {
            true => Err(Error::peer_gone(leader)),
            false => Ok(member.offered_to[parent.rank].swap(false, SeqCst)),
        })?;
        let [process, descriptor, nonce] = member.offer.each_ref().map(|word| word.load(SeqCst));
        Ok(Self { process, descriptor, nonce })
    }

    /// Closes the memfd, if this process made it.
    pub fn withdraw(self) {
        lock(&OPEN).retain(|(invitation, _)| *invitation != self);
    }

    fn open(self) -> Result<File> {
        let Self { process, descriptor, nonce } = self;
        let check = |link: &str| match std::fs::read_link(link) {
            Ok(target) if target.to_string_lossy().contains(&memfd_name(nonce)) => Ok(()),
            other => {
                let cause = other.map_or_else(|e| e.to_string(), |_| "another file".into());
                let message = format!(
                    "the unique id is used up, or process {process} is out of reach ({link}: {cause})"
                );
                Err(Error::new(SYSTEM_ERROR, message))
            }
        };
        let link = format!("/proc/{process}/fd/{descriptor}");
        check(&link)?;
        let file = File::options().read(true).write(true).open(&link);
        let file = file.map_err(|cause| Error::system(&format!("open {link}"), cause))?;
        // The number may have gone to another file in between.
        check(&format!("/proc/self/fd/{}", file.as_raw_fd()))?;
        Ok(file)
    }

    /// Returns once every rank has joined.
    pub fn join(self, rank: usize, ranks: usize, aborted: &AtomicBool) -> Result<Segment> {
        let joined = self.open().and_then(|file| {
            let segment = Segment::map(file, rank, ranks)?;
            meet(&segment, aborted).inspect_err(|_| segment.mark_broken())?;
            Ok(segment)
        });
        self.withdraw();
        joined
    }
}

fn memfd_name(nonce: u64) -> String {
    format!("cclcheck-{nonce:016x}")
}

fn all_have_joined(file: &File) -> bool {
    let word = |offset: usize| {
        let mut bytes = [0; 4];
        file.read_exact_at(&mut bytes, offset as u64).map_or(0, |()| u32::from_ne_bytes(bytes))
    };
    let ranks = word(std::mem::offset_of!(Header, ranks));
    ranks != 0 && ranks == word(std::mem::offset_of!(Header, joined))
}

fn meet(segment: &Segment, aborted: &AtomicBool) -> Result {
    let (header, ranks) = (segment.header(), segment.ranks as u32);
    if segment.member(segment.rank).joined.swap(1, SeqCst) != 0 {
        return Err(Error::usage(format!("rank {} joined twice", segment.rank)));
    }
    if header.joined.fetch_add(1, SeqCst) + 1 == ranks {
        header.announce();
    }
    wait_until(segment, aborted, || match header.broken.load(SeqCst) {
        0 => Ok(header.joined.load(SeqCst) == ranks),
        _ => Err(Error::remote("another rank aborted or failed during init")),
    })
}

fn wait_until(segment: &Segment, aborted: &AtomicBool, done: impl Fn() -> Result<bool>) -> Result {
    loop {
        let news = segment.header().news.load(SeqCst);
        if done()? {
            return Ok(());
        }
        if aborted.load(SeqCst) {
            return Err(Error::aborted());
        }
        segment::sleep(&segment.header().news, news, Some(&ABORT_CHECK));
    }
}

/// The call that a note belongs to.
#[derive(Clone, Copy, Debug)]
pub enum Topic {
    Split,
    Grow,
    Window,
    Suspend,
    Resume,
}

pub type Note = [u64; NOTE_WORDS];

/// Gives every rank every rank's note, and so is a barrier.
pub fn share(
    segment: &Segment,
    topic: Topic,
    note: Note,
    aborted: &AtomicBool,
) -> Result<Vec<Note>> {
    let own = segment.member(segment.rank);
    let round = own.posted.load(SeqCst);
    let words = |rank| &segment.member(rank).notes[round as usize % 2];
    words(segment.rank).iter().zip(note).for_each(|(word, value)| word.store(value, SeqCst));
    let topic_of = |rank| &segment.member(rank).topics[round as usize % 2];
    topic_of(segment.rank).store(topic as u32, SeqCst);
    own.posted.store(round + 1, SeqCst);
    segment.header().announce();
    wait_until(segment, aborted, || {
        (0..segment.ranks).try_fold(true, |all, rank| {
            let left = segment.member(rank).aborted.load(SeqCst);
            let posted = segment.member(rank).posted.load(SeqCst) > round;
            if left && !posted { Err(Error::peer_gone(rank)) } else { Ok(all && posted) }
        })
    })?;
    if let Some(rank) = (0..segment.ranks).find(|&r| topic_of(r).load(SeqCst) != topic as u32) {
        return Err(Error::usage(format!("rank {rank} made a different call than {topic:?}")));
    }
    Ok((0..segment.ranks)
        .map(|rank| words(rank).each_ref().map(|word| word.load(SeqCst)))
        .collect())
}
