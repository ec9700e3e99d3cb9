//! The HIP runtime of ROCm 5 to 7.

mod abi;
#[cfg(test)]
mod header_tests;
#[cfg(feature = "hip")]
mod linked;
mod table;

use std::ffi::CStr;
use std::ops::Range;
use std::ptr::null_mut;
use std::time::Duration;

use libloading::os::unix::Library as SharedObject;

use self::abi::{Pointer, PropertyBuffer, RawExecutable, RawGraph, RawStream, Status};
use self::table::{Properties, Table};
use super::polling::poll;
use super::runtime::{
    Address, Direction, Event, EventUse, Graph, Result, Runtime, Space, Stream, Transfer, observed,
};
use crate::model::{CallError, DeviceProperties, DeviceStatus, Origin};

/// Calls HIP and names the function in the error.
macro_rules! hip {
    ($self:ident.$function:ident($($argument:expr),*)) => {{
        // SAFETY: the table has the C signatures. Out-pointers are live locals, and handles and
        // addresses come from this runtime, as `Runtime` demands.
        let call = || unsafe { ($self.table.$function)($($argument),*) };
        $self.check(stringify!($function), observed(stringify!($function), call))
    }};
}

pub struct Hip {
    table: Table,
    properties: Properties,
}

/// What a `Graph` points to. The library ties its resources to the captured graph, so that is kept
/// for as long as the executable.
struct Captured {
    graph: RawGraph,
    executable: RawExecutable,
}

impl Hip {
    /// The runtime that `library` is linked to. The error says what is wrong with the library.
    pub fn of(library: &'static SharedObject) -> std::result::Result<Self, String> {
        // SAFETY: what exports HIP's names has HIP's signatures, and it stays loaded.
        let (table, properties) = unsafe { table::resolve(library) }?;
        Ok(Self { table, properties })
    }

    fn check(&self, function: &str, code: Status) -> Result<()> {
        if code == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: neither call takes a pointer, and the text is a static string or null.
        let message = unsafe {
            // Clears the thread's last error, which the library would take for one of its own.
            (self.table.hipGetLastError)();
            let text = (self.table.hipGetErrorString)(code);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        let message = message.unwrap_or_else(|| "unknown error".to_owned());
        Err(CallError { origin: Origin::Runtime, call: function.to_owned(), code, message })
    }
}

fn is_ready(query: Result<()>) -> Result<bool> {
    match query {
        Err(error) if error.code == abi::NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}

extern "C" fn sleep_micros(_: RawStream, _: Status, micros: Pointer) {
    std::thread::sleep(Duration::from_micros(micros as u64));
}

impl Runtime for Hip {
    fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        match hip!(self.hipGetDeviceCount(&mut count)) {
            Err(error) if self.status_after(error.code) == DeviceStatus::Nonexistent => Ok(0),
            other => other.map(|()| count as u32),
        }
    }

    fn properties(&self, device: u32) -> Result<DeviceProperties> {
        let Properties { get, layout } = self.properties;
        let mut buffer = PropertyBuffer([0; _]);
        // SAFETY: the buffer is aligned, and larger than the struct.
        self.check(layout.function, unsafe { get((&raw mut buffer).cast(), device as _) })?;
        let mut bus_id = [0u8; 32];
        hip!(self.hipDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), 31, device as _))?;
        let bus_id =
            CStr::from_bytes_until_nul(&bus_id).unwrap_or_default().to_string_lossy().into_owned();
        Ok(DeviceProperties { bus_id, ..layout.read(&buffer) })
    }

    fn select(&self, device: u32) -> Result<()> {
        hip!(self.hipSetDevice(device as _))
    }

    fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        hip!(self.hipMemGetInfo(&mut free, &mut total))?;
        Ok(free as u64)
    }

    fn status_after(&self, code: i32) -> DeviceStatus {
        match code {
            abi::NO_DEVICE | abi::INVALID_DEVICE => DeviceStatus::Nonexistent,
            abi::OUT_OF_MEMORY | abi::CONTEXT_ALREADY_IN_USE => DeviceStatus::Unavailable,
            abi::NO_BINARY_FOR_GPU | abi::INVALID_DEVICE_FUNCTION | abi::INVALID_KERNEL_FILE => {
                DeviceStatus::Incompatible
            }
            _ => DeviceStatus::NonFunctional,
        }
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Address> {
        let mut at = null_mut();
        match space {
            Space::Device => hip!(self.hipMalloc(&mut at, bytes))?,
            Space::Managed => hip!(self.hipMallocManaged(&mut at, bytes, abi::ATTACH_GLOBAL))?,
            Space::Pinned => hip!(self.hipHostMalloc(&mut at, bytes, abi::HOST_MALLOC_PORTABLE))?,
        }
        Ok(at as Address)
    }

    fn allocation_at(&self, address: Address) -> Result<Option<Range<Address>>> {
        let (mut start, mut bytes) = (null_mut(), 0);
        match hip!(self.hipMemGetAddressRange(&mut start, &mut bytes, address as _)) {
            // Older releases give the first.
            Err(CallError { code: abi::INVALID_DEVICE_POINTER | abi::NOT_FOUND, .. }) => Ok(None),
            other => other.map(|()| Some(start as Address..start as Address + bytes)),
        }
    }

    unsafe fn free(&self, space: Space, address: Address) -> Result<()> {
        match space {
            Space::Device | Space::Managed => hip!(self.hipFree(address as _)),
            Space::Pinned => hip!(self.hipHostFree(address as _)),
        }
    }

    unsafe fn copy(&self, transfer: Transfer, stream: &Stream) -> Result<()> {
        let Transfer { from, to, bytes, direction } = transfer;
        let kind = match direction {
            Direction::ToDevice => abi::HOST_TO_DEVICE,
            Direction::ToHost => abi::DEVICE_TO_HOST,
            Direction::OnDevice => abi::DEVICE_TO_DEVICE,
        };
        hip!(self.hipMemcpyAsync(to as _, from as _, bytes, kind, stream.0 as _))
    }

    fn create_stream(&self) -> Result<Stream> {
        let mut stream = null_mut();
        hip!(self.hipStreamCreateWithFlags(&mut stream, abi::STREAM_NON_BLOCKING))?;
        Ok(Stream(stream as usize))
    }

    fn destroy_stream(&self, stream: Stream) -> Result<()> {
        hip!(self.hipStreamDestroy(stream.0 as _))
    }

    /// `hipLaunchHostFunc` would do, but ROCm 5.2 lacks it.
    fn delay(&self, stream: &Stream, duration: Duration) -> Result<()> {
        let micros = duration.as_micros() as usize;
        hip!(self.hipStreamAddCallback(stream.0 as _, Some(sleep_micros), micros as _, 0))
    }

    fn wait_for_stream(&self, stream: &Stream, patience: Duration) -> Result<bool> {
        poll(patience, || is_ready(hip!(self.hipStreamQuery(stream.0 as _))))
    }

    fn create_event(&self, _: EventUse) -> Result<Event> {
        let mut event = null_mut();
        hip!(self.hipEventCreate(&mut event))?;
        Ok(Event(event as usize))
    }

    fn destroy_event(&self, event: Event) -> Result<()> {
        hip!(self.hipEventDestroy(event.0 as _))
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        hip!(self.hipEventRecord(event.0 as _, stream.0 as _))
    }

    fn follow(&self, stream: &Stream, event: &Event) -> Result<()> {
        hip!(self.hipStreamWaitEvent(stream.0 as _, event.0 as _, 0))
    }

    fn wait_for_event(&self, event: &Event, patience: Duration) -> Result<bool> {
        poll(patience, || is_ready(hip!(self.hipEventQuery(event.0 as _))))
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        let mut millis = 0f32;
        hip!(self.hipEventElapsedTime(&mut millis, start.0 as _, end.0 as _))?;
        Ok(Duration::try_from_secs_f32(millis / 1e3).unwrap_or_default())
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        hip!(self.hipStreamBeginCapture(stream.0 as _, abi::CAPTURE_RELAXED))
    }

    fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        let mut status = abi::CAPTURE_NONE;
        hip!(self.hipStreamIsCapturing(stream.0 as _, &mut status))?;
        Ok(status != abi::CAPTURE_NONE)
    }

    fn end_capture(&self, stream: &Stream) -> Result<Graph> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        hip!(self.hipStreamEndCapture(stream.0 as _, &mut graph))?;
        hip!(self.hipGraphInstantiate(&mut executable, graph, null_mut(), null_mut(), 0))
            .inspect_err(|_| drop(hip!(self.hipGraphDestroy(graph))))?;
        Ok(Graph(Box::into_raw(Box::new(Captured { graph, executable })) as usize))
    }

    fn launch(&self, graph: &Graph, stream: &Stream) -> Result<()> {
        // SAFETY: it is the box from `end_capture`, not yet destroyed.
        let captured = unsafe { &*(graph.0 as *const Captured) };
        hip!(self.hipGraphLaunch(captured.executable, stream.0 as _))
    }

    fn destroy_graph(&self, graph: Graph) -> Result<()> {
        // SAFETY: it is the box from `end_capture`, and is destroyed once.
        let captured = unsafe { Box::from_raw(graph.0 as *mut Captured) };
        hip!(self.hipGraphExecDestroy(captured.executable))?;
        hip!(self.hipGraphDestroy(captured.graph))
    }
}
