//! One file on one rank of one communicator: its blocks, connections and scratch.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use memmap2::MmapRaw;

use super::instructions::{Instruction, compile};
use crate::model::{Protocol, set_of};
use crate::msccl::{Algorithm, Block};
use crate::reference::error::{Error, Result};
use crate::reference::segment::Segment;

#[repr(C, align(128))]
struct Counters {
    sent: AtomicU64,
    received: AtomicU64,
}

/// One end of the FIFO between two ranks on one channel.
#[derive(Clone, Copy)]
pub struct Port {
    pub peer: usize,
    connection: usize,
}

pub struct Routine {
    pub inbox: Option<Port>,
    pub outbox: Option<Port>,
    pub instructions: Vec<Instruction>,
}

pub struct Session {
    pub file: Arc<Algorithm>,
    pub routines: Vec<Routine>,
    pub scratch_chunks: usize,
    /// Keeps what earlier calls left in it.
    pub scratch: Mutex<Vec<u8>>,
    pub runs: AtomicUsize,
    pub message_bytes: usize,
    /// In messages.
    depth: u64,
    /// Each connection's counters, then its slots.
    map: MmapRaw,
    /// Where the next session's memory may start.
    end: usize,
}

impl Session {
    /// Every rank knows the whole file, so all lay the connections out alike.
    pub fn new(file: &Arc<Algorithm>, segment: &Segment, previous: Option<&Self>) -> Result<Self> {
        let refusal = |why| Error::usage(format!("MSCCL: {}:{why}", file.origin));
        let gpu = file.gpu(segment.rank as u32).filter(|_| file.ranks as usize == segment.ranks);
        let gpu = gpu.ok_or_else(|| {
            refusal(format!(" it has no part for rank {} of {}", segment.rank, segment.ranks))
        })?;
        let ends = |rank, block: &Block| {
            let inbox = block.recv.map(|peer| (peer, rank, block.channel));
            [inbox, block.send.map(|peer| (rank, peer, block.channel))]
        };
        let all =
            file.gpus.iter().flat_map(|gpu| gpu.blocks.iter().flat_map(|b| ends(gpu.rank, b)));
        let connections = Vec::from_iter(set_of(all.flatten()));
        let routine = |block: &Block| {
            if block.channel >= file.channels && block.send.or(block.recv).is_some() {
                return Err(refusal(format!("{}: its channel is not connected", block.line)));
            }
            let [inbox, outbox] = ends(gpu.rank, block).map(|end| {
                let key @ (from, to, _) = end?;
                let peer = if from == gpu.rank { to } else { from } as usize;
                Some(Port { peer, connection: connections.binary_search(&key).ok()? })
            });
            Ok(Routine { inbox, outbox, instructions: compile(block).map_err(refusal)? })
        };
        let routines = gpu.blocks.iter().map(routine).collect::<Result<_>>()?;

        let message_bytes = file.protocol.payload_bytes() as usize;
        let depth = if file.protocol == Protocol::Simple { 2 } else { 8 };
        let bytes = connections.len() * (size_of::<Counters>() + depth as usize * message_bytes);
        let (map, end) = segment.annex(previous.map(|previous| previous.end), bytes)?;
        Ok(Self {
            file: Arc::clone(file),
            routines,
            scratch_chunks: gpu.scratch_chunks as usize,
            scratch: Mutex::default(),
            runs: AtomicUsize::new(0),
            message_bytes,
            depth,
            map,
            end,
        })
    }

    fn start_of(&self, port: Port) -> *mut u8 {
        let each = size_of::<Counters>() + self.depth as usize * self.message_bytes;
        self.map.as_mut_ptr().wrapping_add(port.connection * each)
    }

    fn counters(&self, port: Port) -> &Counters {
        // SAFETY: each connection starts with its counters, aligned, within the mapping.
        unsafe { &*self.start_of(port).cast() }
    }

    fn slot(&self, port: Port, message: u64) -> *mut u8 {
        let offset = size_of::<Counters>() + (message % self.depth) as usize * self.message_bytes;
        self.start_of(port).wrapping_add(offset)
    }

    /// The oldest message, if there is one.
    pub fn front(&self, port: Port) -> Option<*mut u8> {
        let Counters { sent, received } = self.counters(port);
        let next = received.load(SeqCst);
        (next < sent.load(SeqCst)).then(|| self.slot(port, next))
    }

    /// The slot for the next message, if there is room.
    pub fn back(&self, port: Port) -> Option<*mut u8> {
        let Counters { sent, received } = self.counters(port);
        let next = sent.load(SeqCst);
        (next < received.load(SeqCst) + self.depth).then(|| self.slot(port, next))
    }

    pub fn pop(&self, port: Port) {
        self.counters(port).received.fetch_add(1, SeqCst);
    }

    pub fn push(&self, port: Port) {
        self.counters(port).sent.fetch_add(1, SeqCst);
    }
}
