//! One rank and what it keeps from case to case.

use std::any::Any;
use std::time::Duration;

use super::arena::Arena;
use super::communicators::Communicators;
use super::marks::Marks;
use super::presence;
use super::serve::Context;
use crate::model::{CallError, Promise, Symptom, clipped};
use crate::native::library::{Comm, Library};
use crate::native::memory::Staging;
use crate::native::runtime::{Event, Graph, Runtime, Stream};
use crate::oracle::Image;

/// How long any wait lasts before it looks for cancellation and asynchronous errors.
pub const PATIENCE: Duration = Duration::from_millis(10);

/// Why a rank cannot go on.
pub enum Halt {
    Cancelled,
    Failed(Symptom),
}

impl Halt {
    pub fn broken(promise: Promise, detail: String) -> Self {
        Self::Failed(Symptom::Broken { promise, detail })
    }
}

impl From<CallError> for Halt {
    fn from(error: CallError) -> Self {
        Self::Failed(Symptom::CallFailed(error))
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    clipped(text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("panicked"))
}

/// A stream, with the event by which other streams wait for it.
#[derive(Clone, Copy)]
pub struct Lane {
    pub stream: Stream,
    pub event: Event,
}

pub struct Rank {
    pub context: &'static Context,
    pub index: u32,
    pub seat: usize,
    pub device: u32,
    pub comms: Communicators,
    pub lanes: Vec<Lane>,
    /// Two, so that one is copied while the other is filled or checked.
    pub staging: Vec<Staging>,
    pub arenas: Vec<Arena>,
    /// Where in its arena the program's memory starts.
    pub shift: usize,
    pub marks: Marks,
    /// The running program's graphs, by group.
    pub graphs: Vec<(usize, Graph)>,
    pub is_capturing: bool,
    pub image: Option<Image>,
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
            comms: Communicators::default(),
            lanes: Vec::new(),
            staging: Vec::new(),
            arenas: Vec::new(),
            shift: 0,
            marks: Marks::default(),
            graphs: Vec::new(),
            is_capturing: false,
            image: None,
            previous_image: None,
        }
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

    pub fn image(&self) -> &Image {
        self.image.as_ref().expect("a program is running")
    }

    pub fn main_stream(&self) -> Stream {
        self.lanes[0].stream
    }

    pub fn select_device(&self) -> Result<(), Halt> {
        Ok(self.runtime().select(self.device)?)
    }

    pub fn ensure_lanes(&mut self, count: usize) -> Result<(), Halt> {
        let runtime = self.runtime();
        while self.lanes.len() < count {
            self.lanes
                .push(Lane { stream: runtime.create_stream()?, event: runtime.create_event()? });
        }
        Ok(())
    }

    /// Whether the first `lanes` streams became idle within `patience`.
    pub fn is_idle(&self, lanes: usize, patience: Duration) -> Result<bool, Halt> {
        let mut idle = true;
        for lane in &self.lanes[..lanes] {
            idle = idle && self.runtime().wait_for_stream(lane.stream, patience)?;
        }
        // A kernel also ends when a peer aborts, so an idle stream alone proves nothing.
        self.check_health().map(|()| idle)
    }

    pub fn check_health(&self) -> Result<(), Halt> {
        if presence::is_cancelled() {
            return Err(Halt::Cancelled);
        }
        self.comms.all().try_for_each(|comm| self.library().is_ready(comm).map(drop))?;
        Ok(())
    }

    /// Waits until a non-blocking communicator has finished the calls made on it.
    pub fn settle(&self, comm: Comm) -> Result<(), Halt> {
        if self.context.assignment.layout.blocking {
            return Ok(());
        }
        poll_until(|| Ok(self.library().is_ready(comm)?))
    }

    pub fn settle_all(&self) -> Result<(), Halt> {
        self.comms.all().try_for_each(|comm| self.settle(comm))
    }

    /// Also one that is still being captured.
    pub fn abandon_graphs(&mut self) -> Result<(), Halt> {
        if std::mem::take(&mut self.is_capturing) {
            self.runtime().destroy_graph(self.runtime().end_capture(self.main_stream())?)?;
        }
        self.destroy_graphs()
    }

    pub fn destroy_graphs(&mut self) -> Result<(), Halt> {
        while let Some((_, graph)) = self.graphs.pop() {
            self.runtime().destroy_graph(graph)?;
        }
        Ok(())
    }

    /// Gives everything back, in the order that the library requires.
    pub fn release(&mut self) -> Result<(), Halt> {
        self.destroy_communicators()?;
        self.free_arenas()?;
        self.staging.drain(..).try_for_each(Staging::free)?;
        let mut marks = std::mem::take(&mut self.marks).events.into_iter();
        marks.try_for_each(|event| self.runtime().destroy_event(event))?;
        for lane in std::mem::take(&mut self.lanes) {
            self.runtime().destroy_event(lane.event)?;
            self.runtime().destroy_stream(lane.stream)?;
        }
        Ok(())
    }
}

/// Has no deadline of its own: the supervisor keeps them all.
pub fn poll_until(mut is_done: impl FnMut() -> Result<bool, Halt>) -> Result<(), Halt> {
    while !is_done()? {
        if presence::is_cancelled() {
            return Err(Halt::Cancelled);
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}
