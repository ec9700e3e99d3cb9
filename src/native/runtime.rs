//! What the harness needs from a GPU runtime: memory, streams, events and graphs.

use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use crate::model::{CallError, DeviceProperties, DeviceStatus};

pub type Result<T> = std::result::Result<T, CallError>;

/// Told the name of each call into a GPU runtime before it is made, and an empty one after.
pub static OBSERVER: OnceLock<fn(&str)> = OnceLock::new();

pub(super) fn observed<T>(function: &str, call: impl FnOnce() -> T) -> T {
    let Some(observer) = OBSERVER.get() else { return call() };
    observer(function);
    let result = call();
    observer("");
    result
}

/// An address in device, managed or pinned host memory.
pub type Address = usize;

/// The runtime's own stream pointer. Like the other handles, only a runtime can make one, and
/// destroying it uses it up.
#[derive(Debug)]
pub struct Stream(pub(super) usize);

impl Stream {
    /// The default stream of whichever device is current.
    pub const NULL: Self = Self(0);

    /// # Safety
    /// `raw` is a stream of this process's runtime for as long as the result is used, which is
    /// never destroyed.
    pub unsafe fn from_raw(raw: usize) -> Self {
        Self(raw)
    }

    pub fn raw(&self) -> *mut std::ffi::c_void {
        self.0 as _
    }
}

#[derive(Debug)]
pub struct Event(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventUse {
    Ordering,
    /// Also [`Runtime::elapsed`]. The GPU must stamp each record, which takes as long as a small copy.
    Timing,
}

/// A captured graph, ready to launch.
#[derive(Debug)]
pub struct Graph(pub(super) usize);

impl Graph {
    /// No other graph has it while this one lives.
    pub fn id(&self) -> usize {
        self.0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Device,
    Managed,
    /// Host memory that the device can copy to and from while the host goes on.
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
    OnDevice,
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub from: Address,
    pub to: Address,
    pub bytes: usize,
    pub direction: Direction,
}

/// CUDA's semantics throughout. Calls act on the device that this thread last selected. A process
/// has one runtime, so a handle cannot reach another.
pub trait Runtime: Send + Sync {
    /// 0, not an error, when the runtime works and there is no device.
    fn device_count(&self) -> Result<u32>;
    fn properties(&self, device: u32) -> Result<DeviceProperties>;
    fn select(&self, device: u32) -> Result<()>;
    fn free_bytes(&self) -> Result<u64>;
    /// What one of this runtime's error codes says about the device.
    fn status_after(&self, code: i32) -> DeviceStatus;

    /// Aligned to at least 256 bytes.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Address>;
    /// The allocation in which the address lies, also if the library has made it.
    fn allocation_at(&self, address: Address) -> Result<Option<Range<Address>>>;
    /// # Safety
    /// `address` came from `allocate` with this `space`, and no new work will use it. Work that is
    /// queued already may.
    unsafe fn free(&self, space: Space, address: Address) -> Result<()>;
    /// # Safety
    /// Both ranges stay allocated, and the host leaves them alone, until the copy has run.
    unsafe fn copy(&self, transfer: Transfer, stream: &Stream) -> Result<()>;

    /// A stream with no ordering against any other.
    fn create_stream(&self) -> Result<Stream>;
    fn destroy_stream(&self, stream: Stream) -> Result<()>;
    /// Holds up the stream's later work without blocking the caller.
    fn delay(&self, stream: &Stream, duration: Duration) -> Result<()>;
    /// Whether the stream became idle within `patience`.
    fn wait_for_stream(&self, stream: &Stream, patience: Duration) -> Result<bool>;

    fn create_event(&self, usage: EventUse) -> Result<Event>;
    fn destroy_event(&self, event: Event) -> Result<()>;
    fn record(&self, event: &Event, stream: &Stream) -> Result<()>;
    /// Makes the stream wait for the event's latest record. An event recorded during a capture
    /// draws the stream into that capture.
    fn follow(&self, stream: &Stream, event: &Event) -> Result<()>;
    /// Whether the event's latest record was reached within `patience`. True if never recorded.
    fn wait_for_event(&self, event: &Event, patience: Duration) -> Result<bool>;
    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration>;

    /// In relaxed mode, so that one thread may capture on several streams.
    fn begin_capture(&self, stream: &Stream) -> Result<()>;
    fn is_capturing(&self, stream: &Stream) -> Result<bool>;
    fn end_capture(&self, stream: &Stream) -> Result<Graph>;
    fn launch(&self, graph: &Graph, stream: &Stream) -> Result<()>;
    fn destroy_graph(&self, graph: Graph) -> Result<()>;
}
