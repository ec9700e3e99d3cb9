//! One-sided calls. A rank cannot write to another process's memory, so a put goes into a queue
//! without a bound, and the peer's wait copies it from there into the window.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{FallocateFlags, fallocate};

use super::comm::Comm;
use super::error::{Error, Result};
use super::segment::Segment;

/// Each signal is a record: the address and the length of its data, and then that data.
type Head = [[u8; 8]; 2];

/// Counts of bytes.
#[repr(C)]
pub struct SpoolState {
    written: AtomicU64,
    read: AtomicU64,
}

/// The signals from one rank to another, in a part of the segment's file that is not mapped.
pub struct Spool<'a> {
    pub state: &'a SpoolState,
    pub file: &'a File,
    pub start: u64,
}

impl Spool<'_> {
    fn is_empty(&self) -> bool {
        self.state.read.load(SeqCst) == self.state.written.load(SeqCst)
    }

    fn push(&self, address: usize, data: &[u8]) -> Result {
        let head: Head = [address, data.len()].map(usize::to_ne_bytes);
        let mut end = self.state.written.load(SeqCst);
        for part in [head.as_flattened(), data] {
            let written = self.file.write_all_at(part, self.start + end);
            written.map_err(|cause| Error::system("store a put", cause))?;
            end += part.len() as u64;
        }
        self.state.written.store(end, SeqCst);
        Ok(())
    }

    fn deliver(&self, comm: &Comm) -> Result {
        let mut end = self.state.read.load(SeqCst);
        let mut read = |part: &mut [u8]| {
            let result = self.file.read_exact_at(part, self.start + end);
            end += part.len() as u64;
            result.map_err(|cause| Error::system("deliver a put", cause))
        };
        let mut head = Head::default();
        read(head.as_flattened_mut())?;
        let [address, bytes] = head.map(usize::from_ne_bytes);
        if bytes > 0 {
            if !comm.has_window(address, bytes, |_| true) {
                return Err(Error::usage("a put came for a window that has been deregistered"));
            }
            // SAFETY: the range lies in a window, which is valid for as long as it is registered.
            read(unsafe { std::slice::from_raw_parts_mut(address as *mut u8, bytes) })?;
        }
        self.state.read.store(end, SeqCst);
        // If this fails, the pages are only freed later, with the segment.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(self.file, flags, self.start, end);
        Ok(())
    }
}

pub enum OneSided {
    /// `to` is an address of the peer. A bare signal has no bytes.
    Put {
        peer: usize,
        from: usize,
        to: usize,
        bytes: usize,
    },
    Wait {
        peer: usize,
        signals: usize,
        comm: Arc<Comm>,
    },
}

impl OneSided {
    /// Goes on until the call ends or needs the peer that it returns. `taken` counts its signals.
    pub fn advance(&self, segment: &Segment, taken: &mut usize) -> Result<Option<usize>> {
        match *self {
            Self::Put { peer, from, to, bytes } => {
                let data = match bytes {
                    0 => &[],
                    // SAFETY: the call found the range in a window, which outlives the work.
                    _ => unsafe { std::slice::from_raw_parts(from as *const u8, bytes) },
                };
                segment.spool(segment.rank, peer).push(to, data)?;
                segment.nudge(peer);
            }
            Self::Wait { peer, signals, ref comm } => {
                let spool = segment.spool(peer, segment.rank);
                while *taken < signals {
                    // Whether the peer has left is read first, since it may put and then leave.
                    match (segment.has_left(peer), spool.is_empty()) {
                        (true, true) => return Err(Error::peer_gone(peer)),
                        (false, true) => return Ok(Some(peer)),
                        (_, false) => spool.deliver(comm)?,
                    }
                    *taken += 1;
                }
            }
        }
        Ok(None)
    }
}
