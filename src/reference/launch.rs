//! Puts the operations of a group on their streams.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};

use super::comm::Comm;
use super::engine::Strand;
use super::error::{Error, Result, catch};
use super::fifo::Traffic;
use super::step::{Plan, Sink, Source, Step};
use super::threads::side_by_side;
use crate::native::abi::{RawStream, UNHANDLED_DEVICE_ERROR};
use crate::native::host::stream_abi::{MAGIC, StreamAbi, Work};

/// A stream of the host runtime, or null.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stream {
    address: usize,
    /// The capture that it was in at the call, or 0.
    capture: u64,
}

impl Stream {
    /// # Safety
    /// `handle` is null or points to 8 readable bytes. A stream lives until its group is launched.
    pub unsafe fn new(handle: RawStream) -> Result<Self> {
        const FIRST_PAGE: usize = 4096;
        let (address, abi) = (handle as usize, handle.cast_const().cast::<StreamAbi>());
        if handle.is_null() {
            return Ok(Self { address, capture: 0 });
        }
        // SAFETY: the caller vouches for the first word. CUDA's built-in streams are small numbers.
        if address < FIRST_PAGE || !abi.is_aligned() || unsafe { *abi.cast::<u64>() } != MAGIC {
            return Err(Error::argument(format!("{handle:p} is not a stream of the host runtime")));
        }
        // SAFETY: it has the magic word.
        Ok(Self { address, capture: unsafe { ((*abi).capture_id)(abi) } })
    }

    fn is_null(self) -> bool {
        self.address == 0
    }

    /// Work on the two may run in one queue, as a graph does.
    fn shares_queue(self, other: Self) -> bool {
        self == other || (self.capture != 0 && self.capture == other.capture)
    }

    fn follow(self, leader: Self) -> Result {
        let abi = self.address as *const StreamAbi;
        // SAFETY: `new` has checked both, and neither is null.
        runtime_result(unsafe { ((*abi).follow)(abi, leader.address as *const StreamAbi) })
    }

    fn enqueue(self, kernel: Kernel) -> Result {
        unsafe extern "C" fn launch(data: *mut c_void) -> u64 {
            // SAFETY: `data` is the kernel, not yet released.
            unsafe { &*data.cast::<Kernel>() }.launch()
        }
        unsafe extern "C" fn run(data: *mut c_void, ticket: u64) {
            // SAFETY: as above.
            let kernel = unsafe { &*data.cast::<Kernel>() };
            if let Err(error) = catch(|| kernel.run(ticket)) {
                // A lane's own error has failed its communicator. This is for a panic around them.
                if error.status == crate::native::abi::INTERNAL_ERROR {
                    kernel.lanes.iter().for_each(|lane| lane.comm.fail(&error));
                }
            }
        }
        unsafe extern "C" fn release(data: *mut c_void) {
            // SAFETY: `data` is the box made below, and is released once.
            drop(unsafe { Box::from_raw(data.cast::<Kernel>()) });
        }
        let data = Box::into_raw(Box::new(kernel)).cast();
        let work = Work { data, run, release: Some(release), launch: Some(launch) };
        let abi = self.address as *const StreamAbi;
        // SAFETY: `new` has checked the stream, and it is not null.
        runtime_result(unsafe { ((*abi).enqueue)(abi, &work) })
    }
}

fn runtime_result(code: c_int) -> Result {
    match code {
        0 => Ok(()),
        _ => Err(Error::new(UNHANDLED_DEVICE_ERROR, format!("a stream gave error {code}"))),
    }
}

/// Operations with one route run in order; all routes progress together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Collective,
    To(usize),
    From(usize),
    Puts,
    Waits,
}

/// A checked call. Whoever makes one vouches for the buffers of its plans.
pub struct Operation {
    pub comm: Arc<Comm>,
    pub stream: Stream,
    pub route: Route,
    /// One after another.
    pub plans: Vec<Plan>,
}

/// One communicator's part of a group.
struct Lane {
    comm: Arc<Comm>,
    strands: Vec<Strand>,
}

/// One piece of work on a stream. Its lanes run side by side, as they may wait for each other.
struct Kernel {
    lanes: Vec<Lane>,
    /// Dropped with the kernel, which tells a caller that waits.
    _released: Option<mpsc::Sender<()>>,
}

impl Kernel {
    fn launch(&self) -> u64 {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(1);
        let ticket = NEXT_TICKET.fetch_add(1, Ordering::Relaxed);
        self.lanes.iter().for_each(|lane| lane.comm.enter(ticket));
        ticket
    }

    fn run(&self, ticket: u64) -> Result {
        // SAFETY: the maker of each operation vouched for its buffers.
        side_by_side(&self.lanes, |lane| unsafe { lane.comm.run(ticket, &lane.strands) })
    }
}

/// The lanes that are tied together by their streams, and those streams.
pub struct Batch {
    lanes: Vec<Lane>,
    streams: Vec<Stream>,
}

impl Batch {
    pub fn comms(&self) -> impl Iterator<Item = &Arc<Comm>> {
        self.lanes.iter().map(|lane| &lane.comm)
    }

    pub fn is_synchronous(&self) -> bool {
        self.streams.iter().any(|stream| stream.is_null())
    }

    /// The batch of operations that are all on one communicator.
    fn of(comm: Arc<Comm>, operations: Vec<Operation>) -> Result<Self> {
        let mut batch = Self { lanes: Vec::new(), streams: Vec::new() };
        let mut routes = BTreeMap::<Route, Vec<Plan>>::new();
        for Operation { stream, route, plans, .. } in operations {
            batch.add_stream(stream);
            routes.entry(route).or_default().extend(plans);
        }
        if batch.streams.iter().any(|stream| stream.capture != batch.streams[0].capture) {
            return Err(Error::usage(
                "a communicator's streams in a group must be all in one capture or all in none",
            ));
        }
        let mut own = |route| routes.remove(&route).unwrap_or_default();
        let copies = pair_up(own(Route::To(comm.rank)), own(Route::From(comm.rank)))?;
        routes.extend((!copies.is_empty()).then_some((Route::To(comm.rank), copies)));
        let strands = routes.into_iter().map(|(route, plans)| match route {
            Route::Collective => Strand { traffic: Traffic::Collective, plans },
            _ => Strand { traffic: Traffic::PointToPoint, plans },
        });
        batch.lanes.push(Lane { comm, strands: strands.collect() });
        Ok(batch)
    }

    fn add_stream(&mut self, stream: Stream) {
        if !self.streams.contains(&stream) {
            self.streams.push(stream);
        }
    }

    fn shares_queue(&self, other: &Self) -> bool {
        self.streams.iter().any(|own| other.streams.iter().any(|&their| own.shares_queue(their)))
    }

    fn start(mut self) -> Result {
        let synchronous = self.is_synchronous();
        self.streams.retain(|stream| !stream.is_null());
        let waiting: Vec<_> = self.comms().filter(|_| synchronous).cloned().collect();
        let mut kernel = Kernel { lanes: self.lanes, _released: None };
        let Some((&lead, others)) = self.streams.split_first() else {
            return kernel.run(kernel.launch());
        };
        let (sender, released) = synchronous.then(mpsc::channel).unzip();
        kernel._released = sender;
        others.iter().try_for_each(|&other| lead.follow(other))?;
        lead.enqueue(kernel)?;
        others.iter().try_for_each(|other| other.follow(lead))?;
        released.into_iter().flatten().for_each(drop);
        waiting.iter().try_for_each(|comm| comm.health())
    }
}

/// Turns a rank's sends to itself, and their receives, into copies.
fn pair_up(sends: Vec<Plan>, receives: Vec<Plan>) -> Result<Vec<Plan>> {
    let sizes = |plans: &[Plan]| plans.iter().map(|plan| plan.steps[0].bytes).collect::<Vec<_>>();
    let (sent, received) = (sizes(&sends), sizes(&receives));
    if sent != received {
        return Err(Error::usage(format!(
            "a rank sends itself messages of {sent:?} bytes, but the group receives {received:?}"
        )));
    }
    let copy = |(send, receive): (Plan, Plan)| {
        let step = Step::copy(send.steps[0].bytes, Source::Input(0), [Sink::Output(0)]);
        Plan { output: receive.output, steps: vec![step], ..send }
    };
    Ok(sends.into_iter().zip(receives).map(copy).collect())
}

/// Checks the operations as a whole, and sorts them into batches that share no queue.
pub fn prepare(mut operations: Vec<Operation>) -> Result<Vec<Batch>> {
    let mut batches: Vec<Batch> = Vec::new();
    while let Some(first) = operations.first() {
        let comm = Arc::clone(&first.comm);
        let own = operations.extract_if(.., |other| Arc::ptr_eq(&other.comm, &comm)).collect();
        let mut batch = Batch::of(comm, own)?;
        while let Some(index) = batches.iter().position(|other| other.shares_queue(&batch)) {
            let other = batches.swap_remove(index);
            batch.lanes.extend(other.lanes);
            other.streams.into_iter().for_each(|stream| batch.add_stream(stream));
        }
        batches.push(batch);
    }
    Ok(batches)
}

pub fn start(mut batches: Vec<Batch>) -> Result {
    // The batch with the null stream blocks, perhaps on the others.
    batches.sort_by_key(Batch::is_synchronous);
    batches.into_iter().try_for_each(Batch::start)
}
