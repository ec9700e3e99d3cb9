//! One rank and what it holds, from case to case and within one.

mod arenas;
mod communicators;
mod marks;
mod streams;
mod transfer;

use std::time::Duration;

pub use arenas::Arenas;
pub use communicators::{Communicators, Standing, is_loss};

use self::marks::Marks;
use self::streams::Streams;
use self::transfer::Transfer;
use super::context::Context;
use super::halt::{Halt, poll_until};
use super::presence;
use crate::model::Memory;
use crate::native::library::{Library, Progress};
use crate::native::memory::Allocation;
use crate::native::runtime::{Runtime, Space};
use crate::oracle::Image;

/// Enough for a unique id.
const SCRATCH_BYTES: usize = 256;

pub struct Rank {
    pub context: &'static Context,
    pub index: u32,
    pub seat: usize,
    pub device: u32,
    pub comms: Communicators,
    pub streams: Streams,
    pub arenas: Arenas,
    pub transfer: Transfer,
    pub marks: Marks,
    /// For what the ranks agree on in the middle of a case.
    pub scratch: Option<Allocation>,
    /// What ran before, to recognise data left over from it.
    pub previous_image: Option<Image>,
}

impl Rank {
    pub fn new(context: &'static Context, seat: usize) -> Self {
        Self {
            context,
            index: context.assignment.first_rank + seat as u32,
            seat,
            device: context.assignment.devices[seat],
            comms: Communicators::new(&context.backend.library),
            streams: Streams::new(&*context.backend.runtime),
            arenas: Arenas::new(&context.backend),
            transfer: Transfer::default(),
            marks: Marks::default(),
            scratch: None,
            previous_image: None,
        }
    }

    /// Makes what every case needs besides a communicator.
    pub fn equip(&mut self) -> Result<(), Halt> {
        self.streams.use_only(Vec::new())?;
        self.transfer = Transfer::new(&self.context.backend)?;
        if let Some(bytes) = self.context.assignment.reserve {
            self.arenas.replace(Memory::Device, bytes)?;
        }
        let scratch = self.scratch.insert(Allocation::new(
            &*self.context.backend.runtime,
            Space::Device,
            SCRATCH_BYTES,
        )?);
        // A stream's first copies set things up, which must not happen beside a waiting kernel.
        self.transfer.upload(scratch.span(), self.streams.main(), |_, chunk| chunk.fill(0))?;
        self.transfer.download(scratch.span(), self.streams.main(), |_, _| {})
    }

    pub fn library(&self) -> &'static Library {
        &self.context.backend.library
    }

    pub fn runtime(&self) -> &'static dyn Runtime {
        &*self.context.backend.runtime
    }

    pub fn ranks(&self) -> u32 {
        self.context.assignment.layout.ranks
    }

    pub fn select_device(&self) -> Result<(), Halt> {
        Ok(self.runtime().select(self.device)?)
    }

    /// Whether the streams in use became idle within `patience`.
    pub fn is_idle(&self, patience: Duration) -> Result<bool, Halt> {
        let is_idle = self.streams.are_idle(patience)?;
        // A kernel also ends when a peer aborts, so an idle stream alone proves nothing.
        self.are_ready().map(|_| is_idle)
    }

    /// Whether no communicator has a call in progress. Fails if one has an error.
    pub fn are_ready(&self) -> Result<bool, Halt> {
        if presence::is_cancelled() {
            return Err(Halt::Cancelled);
        }
        self.comms.are_ready()
    }

    /// Waits for a call that has answered "in progress". Any other is taken at its word.
    pub fn settle(&self, progress: Progress) -> Result<(), Halt> {
        if progress == Progress::Done { Ok(()) } else { poll_until(|| self.are_ready()) }
    }

    /// Gives everything back, in the order that the library requires.
    pub fn release(&mut self) -> Result<(), Halt> {
        let runtime = self.runtime();
        self.comms.destroy_all()?;
        self.arenas.free_all()?;
        self.scratch.take().map_or(Ok(()), |scratch| scratch.free(runtime))?;
        std::mem::take(&mut self.transfer).free()?;
        std::mem::take(&mut self.marks).free(runtime)?;
        self.streams.free_all()
    }
}
