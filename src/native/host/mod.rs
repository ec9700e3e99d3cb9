//! The runtime for machines without a GPU: host memory, and a thread for each stream.

mod capture;
mod fenced;
mod memory;
mod stream;
pub mod stream_abi;
mod task;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use self::fenced::Fenced;
use self::stream::{HostStream, Point, RunningStream};
use self::task::Task;
use super::runtime::{Address, Event, EventUse, Graph, Result, Runtime, Space, Stream, Transfer};
use crate::model::{CallError, DeviceProperties, DeviceStatus, Origin, lock};

/// Linux grants memory that it does not have, so an allocation this large is checked first.
const CHECKED_BYTES: usize = 64 << 20;

/// An error, under the code that CUDA has for it.
#[derive(Clone, Copy)]
struct Refusal {
    code: i32,
    reason: &'static str,
}

impl Refusal {
    const OUT_OF_MEMORY: Self = Self::new(2, "out of memory");
    const NO_DEVICE: Self = Self::new(101, "the host runtime has only device 0");
    const NO_MEMINFO: Self = Self::new(304, "cannot read /proc/meminfo");
    const NO_THREAD: Self = Self::new(304, "cannot start a thread");
    const BAD_HANDLE: Self = Self::new(400, "the handle is unknown or was destroyed");
    const UNTIMED: Self = Self::new(400, "the event was not made for timing");
    const NOT_READY: Self = Self::new(600, "the event has not been reached");
    const CAPTURING: Self = Self::new(900, "the stream is being captured");
    const MERGE: Self = Self::new(902, "the stream and the event are in different captures");
    const UNMATCHED: Self = Self::new(903, "no capture began on this stream");
    const UNJOINED: Self = Self::new(904, "a stream of the capture was not joined to the first");
    const ISOLATION: Self = Self::new(905, "a capture cannot wait for work outside it");
    const CAPTURED_EVENT: Self = Self::new(907, "the event was last recorded in a capture");

    const fn new(code: i32, reason: &'static str) -> Self {
        Self { code, reason }
    }

    fn of(self, call: &str) -> CallError {
        let Self { code, reason } = self;
        CallError { origin: Origin::Runtime, call: call.into(), code, message: reason.into() }
    }
}

/// The live objects of one kind, so that a stale handle is an error.
struct Handles<T>(Mutex<BTreeMap<usize, T>>);

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Handles<T> {
    fn add(&self, object: T) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        lock(&self.0).insert(handle, object);
        handle
    }

    fn with<R>(&self, call: &str, handle: usize, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        lock(&self.0).get_mut(&handle).map(action).ok_or_else(|| Refusal::BAD_HANDLE.of(call))
    }

    fn destroy(&self, call: &str, handle: usize) -> Result<()> {
        let object = lock(&self.0).remove(&handle);
        object.map(drop).ok_or_else(|| Refusal::BAD_HANDLE.of(call))
    }
}

#[derive(Default)]
pub struct HostRuntime {
    streams: Handles<RunningStream>,
    events: Handles<(EventUse, Option<Point>)>,
    graphs: Handles<Arc<[Task]>>,
    allocations: Handles<Fenced>,
    /// Memory that was freed while a stream or a graph might still use it.
    retired: Mutex<Vec<Fenced>>,
}

impl HostRuntime {
    pub fn new() -> Self {
        Self::default()
    }

    fn stream(&self, call: &str, stream: &Stream) -> Result<Arc<HostStream>> {
        self.streams.with(call, stream.0, |running| Arc::clone(&running.stream))
    }

    fn point(&self, call: &str, event: &Event) -> Result<Option<Point>> {
        self.events.with(call, event.0, |(_, point)| point.clone())
    }

    fn time_of(&self, event: &Event) -> Result<Instant> {
        if self.events.with("elapsed", event.0, |(usage, _)| *usage != EventUse::Timing)? {
            return Err(Refusal::UNTIMED.of("elapsed"));
        }
        let time = match self.point("elapsed", event)? {
            Some(Point::Queued(mark)) => {
                mark.reached_within(Duration::ZERO).ok_or(Refusal::NOT_READY)
            }
            Some(Point::Captured(..)) => Err(Refusal::CAPTURED_EVENT),
            None => Err(Refusal::NOT_READY),
        };
        time.map_err(|refusal| refusal.of("elapsed"))
    }
}

fn budget(call: &str) -> Result<memory::Budget> {
    memory::budget(Path::new("/")).ok_or_else(|| Refusal::NO_MEMINFO.of(call))
}

impl Runtime for HostRuntime {
    fn device_count(&self) -> Result<u32> {
        Ok(1)
    }

    fn properties(&self, device: u32) -> Result<DeviceProperties> {
        if device != 0 {
            return Err(Refusal::NO_DEVICE.of("properties"));
        }
        Ok(DeviceProperties {
            name: "CPU".into(),
            architecture: "cpu".into(),
            bus_id: String::new(),
            admits_many_processes: true,
            total_bytes: budget("properties")?.total,
            compute_units: std::thread::available_parallelism().map_or(1, |n| n.get() as u32),
        })
    }

    fn select(&self, device: u32) -> Result<()> {
        if device == 0 { Ok(()) } else { Err(Refusal::NO_DEVICE.of("select")) }
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(budget("free_bytes")?.free)
    }

    fn status_after(&self, code: i32) -> DeviceStatus {
        match code {
            _ if code == Refusal::OUT_OF_MEMORY.code => DeviceStatus::Unavailable,
            _ if code == Refusal::NO_DEVICE.code => DeviceStatus::Nonexistent,
            _ => DeviceStatus::NonFunctional,
        }
    }

    fn allocate(&self, _: Space, bytes: usize) -> Result<Address> {
        let fits = bytes < CHECKED_BYTES || bytes as u64 <= budget("allocate")?.free;
        if fits && let Ok(memory) = Fenced::new(bytes) {
            let address = memory.address();
            lock(&self.allocations.0).insert(address, memory);
            return Ok(address);
        }
        let message = format!("out of memory for {bytes} bytes");
        Err(CallError { message, ..Refusal::OUT_OF_MEMORY.of("allocate") })
    }

    fn allocation_at(&self, address: Address) -> Result<Option<Range<Address>>> {
        Ok(lock(&self.allocations.0)
            .values()
            .map(Fenced::addresses)
            .find(|it| it.contains(&address)))
    }

    unsafe fn free(&self, _: Space, address: Address) -> Result<()> {
        let (memory, mut retired) =
            (lock(&self.allocations.0).remove(&address), lock(&self.retired));
        retired.push(memory.ok_or_else(|| Refusal::BAD_HANDLE.of("free"))?);
        let is_idle = |it: &RunningStream| {
            it.stream.capture().is_none() && it.stream.drains_within(Duration::ZERO)
        };
        if lock(&self.graphs.0).is_empty() && lock(&self.streams.0).values().all(is_idle) {
            retired.clear();
        }
        Ok(())
    }

    unsafe fn copy(&self, transfer: Transfer, stream: &Stream) -> Result<()> {
        self.stream("copy", stream)?.submit(Task::Copy(transfer));
        Ok(())
    }

    fn create_stream(&self) -> Result<Stream> {
        let running = RunningStream::start().map_err(|cause| {
            let error = Refusal::NO_THREAD.of("create_stream");
            CallError { message: format!("{}: {cause}", error.message), ..error }
        })?;
        let handle = running.stream.handle();
        lock(&self.streams.0).insert(handle, running);
        Ok(Stream(handle))
    }

    fn destroy_stream(&self, stream: Stream) -> Result<()> {
        self.streams.destroy("destroy_stream", stream.0)
    }

    fn delay(&self, stream: &Stream, duration: Duration) -> Result<()> {
        self.stream("delay", stream)?.submit(Task::Delay(duration));
        Ok(())
    }

    fn wait_for_stream(&self, stream: &Stream, patience: Duration) -> Result<bool> {
        // Work for the default stream is done before its call returns.
        if stream.0 == Stream::NULL.0 {
            return Ok(true);
        }
        let stream = self.stream("wait_for_stream", stream)?;
        match stream.capture() {
            Some(_) => Err(Refusal::CAPTURING.of("wait_for_stream")),
            None => Ok(stream.drains_within(patience)),
        }
    }

    fn create_event(&self, usage: EventUse) -> Result<Event> {
        Ok(Event(self.events.add((usage, None))))
    }

    fn destroy_event(&self, event: Event) -> Result<()> {
        self.events.destroy("destroy_event", event.0)
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        let point = self.stream("record", stream)?.record();
        self.events.with("record", event.0, |(_, latest)| *latest = Some(point))
    }

    fn follow(&self, stream: &Stream, event: &Event) -> Result<()> {
        let stream = self.stream("follow", stream)?;
        let Some(point) = self.point("follow", event)? else { return Ok(()) };
        stream.follow(point).map_err(|refusal| refusal.of("follow"))
    }

    fn wait_for_event(&self, event: &Event, patience: Duration) -> Result<bool> {
        match self.point("wait_for_event", event)? {
            Some(Point::Queued(mark)) => Ok(mark.reached_within(patience).is_some()),
            Some(Point::Captured(..)) => Err(Refusal::CAPTURED_EVENT.of("wait_for_event")),
            None => Ok(true),
        }
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        Ok(self.time_of(end)?.saturating_duration_since(self.time_of(start)?))
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        let begun = self.stream("begin_capture", stream)?.begin_capture();
        begun.map_err(|refusal| refusal.of("begin_capture"))
    }

    fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        Ok(self.stream("is_capturing", stream)?.capture().is_some())
    }

    fn end_capture(&self, stream: &Stream) -> Result<Graph> {
        let tasks = self.stream("end_capture", stream)?.end_capture();
        Ok(Graph(self.graphs.add(tasks.map_err(|refusal| refusal.of("end_capture"))?.into())))
    }

    fn launch(&self, graph: &Graph, stream: &Stream) -> Result<()> {
        let stream = self.stream("launch", stream)?;
        let tasks = self.graphs.with("launch", graph.0, |tasks| Arc::clone(tasks))?;
        tasks.iter().for_each(|task| stream.submit(task.clone()));
        Ok(())
    }

    fn destroy_graph(&self, graph: Graph) -> Result<()> {
        self.graphs.destroy("destroy_graph", graph.0)
    }
}
