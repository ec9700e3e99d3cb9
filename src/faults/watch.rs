//! The runtime as the worker sees it under a fault. It tells the layer of the current device,
//! streams and graphs, which a real library learns of from the driver.

use std::ops::Range;
use std::time::Duration;

use super::layer::{CURRENT_DEVICE, Layer};
use crate::model::{DeviceProperties, DeviceStatus, lock};
use crate::native::runtime::{
    Address, Event, EventUse, Graph, Result, Runtime, Space, Stream, Transfer,
};

pub struct Watch(pub &'static Layer);

macro_rules! unwatched {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)+) => {$(
        fn $name(&self, $($argument: $type),*) -> $answer {
            self.0.runtime.$name($($argument),*)
        }
    )+};
}

impl Runtime for Watch {
    unwatched! {
        device_count() -> Result<u32>;
        properties(device: u32) -> Result<DeviceProperties>;
        free_bytes() -> Result<u64>;
        status_after(code: i32) -> DeviceStatus;
        allocate(space: Space, bytes: usize) -> Result<Address>;
        allocation_at(address: Address) -> Result<Option<Range<Address>>>;
        create_stream() -> Result<Stream>;
        delay(stream: &Stream, duration: Duration) -> Result<()>;
        create_event(usage: EventUse) -> Result<Event>;
        destroy_event(event: Event) -> Result<()>;
        record(event: &Event, stream: &Stream) -> Result<()>;
        follow(stream: &Stream, event: &Event) -> Result<()>;
        wait_for_event(event: &Event, patience: Duration) -> Result<bool>;
        elapsed(start: &Event, end: &Event) -> Result<Duration>;
        is_capturing(stream: &Stream) -> Result<bool>;
    }

    unsafe fn free(&self, space: Space, address: Address) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.runtime.free(space, address) }
    }

    unsafe fn copy(&self, transfer: Transfer, stream: &Stream) -> Result<()> {
        // SAFETY: as above.
        unsafe { self.0.runtime.copy(transfer, stream) }
    }

    fn select(&self, device: u32) -> Result<()> {
        self.0.runtime.select(device).inspect(|()| CURRENT_DEVICE.set(Some(device)))
    }

    fn destroy_stream(&self, stream: Stream) -> Result<()> {
        self.0.note_of_stream(&stream, |history| history.last_stream_has_ended = true);
        self.0.runtime.destroy_stream(stream)
    }

    fn wait_for_stream(&self, stream: &Stream, patience: Duration) -> Result<bool> {
        let is_idle = self.0.runtime.wait_for_stream(stream, patience)?;
        if is_idle {
            self.0.note_of_stream(stream, |history| history.in_flight = None);
        }
        Ok(is_idle)
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        lock(&self.0.graphs).begin_capture(stream.raw() as usize);
        self.0.runtime.begin_capture(stream)
    }

    fn end_capture(&self, stream: &Stream) -> Result<Graph> {
        let graph = self.0.runtime.end_capture(stream)?;
        lock(&self.0.graphs).end_capture(stream.raw() as usize, graph.id());
        Ok(graph)
    }

    fn launch(&self, graph: &Graph, stream: &Stream) -> Result<()> {
        self.0.runtime.launch(graph, stream).inspect(|()| self.0.after_replay(graph, stream))
    }

    fn destroy_graph(&self, graph: Graph) -> Result<()> {
        lock(&self.0.graphs).forget(graph.id());
        self.0.runtime.destroy_graph(graph)
    }
}
