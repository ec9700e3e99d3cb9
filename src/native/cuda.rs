//! The CUDA driver API, through cudarc.
//!
//! cudarc's owning types free memory on a stream and track it with events, which breaks graph
//! capture and can deadlock ranks that share a GPU. So only its raw calls are used.
//! A newer driver has results that cudarc's enum lacks, and such a value would be undefined
//! behaviour. So each function is called with cudarc's argument types, but returns an integer.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ops::Range;
use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::polling::poll;
use super::runtime::{
    Address, Direction, Event, EventUse, Graph, Result, Runtime, Space, Stream, Transfer, observed,
};
use crate::model::{CallError, DeviceProperties, DeviceStatus, Origin, lock};

const STREAM_NON_BLOCKING: u32 = 1;
const EVENT_DISABLE_TIMING: u32 = 2;
const ATTACH_GLOBAL: u32 = 1;
const HOST_ALLOC_PORTABLE: u32 = 1;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// One of cudarc's functions, and the same with an integer result.
trait Signature {
    type Raw: Copy;
}

macro_rules! signatures {
    ($(($($argument:ident),+))+) => {$(
        impl<$($argument),+> Signature for unsafe fn($($argument),+) -> CUresult {
            type Raw = unsafe extern "C" fn($($argument),+) -> i32;
        }
    )+};
}
signatures!((A)(A, B)(A, B, C)(A, B, C, D));

/// # Safety
/// The driver is installed, and `name` is that of the function whose type is given.
unsafe fn resolve<F: Signature>(
    _: F,
    name: &str,
    known: &OnceLock<Option<usize>>,
) -> Option<F::Raw> {
    // SAFETY: the caller's promise. A function pointer is as wide as an address.
    unsafe {
        let address = known.get_or_init(|| Some(*sys::culib().get::<usize>(name.as_bytes()).ok()?));
        address.as_ref().map(|address| std::mem::transmute_copy(address))
    }
}

/// Calls the driver and gives its result.
macro_rules! call {
    (@any $argument:expr) => { _ };
    ($function:ident($($argument:expr),*)) => {{
        static KNOWN: OnceLock<Option<usize>> = OnceLock::new();
        let typed: unsafe fn($(call!(@any $argument)),*) -> CUresult = sys::$function;
        // SAFETY: `Cuda::new` found the driver. Out-pointers are live locals, and handles and
        // addresses come from this driver, as `Runtime` demands.
        unsafe {
            let function = resolve(typed, stringify!($function), &KNOWN);
            function.map_or(CUresult::CUDA_ERROR_NOT_FOUND as i32, |it| it($($argument),*))
        }
    }};
}

/// The same, with the function's name in the error. `judge` reads the result.
macro_rules! driver {
    ($function:ident($($argument:expr),*)) => { driver!($function($($argument),*), check) };
    ($function:ident($($argument:expr),*), $judge:ident) => {
        $judge(stringify!($function), observed(stringify!($function), || call!($function($($argument),*))))
    };
}

pub struct Cuda {
    /// Primary contexts, which the library uses too. They are kept until the process ends.
    contexts: Mutex<BTreeMap<u32, usize>>,
}

impl Cuda {
    pub fn is_installed() -> bool {
        // SAFETY: only opens the driver's library.
        unsafe { sys::is_culib_present() }
    }

    pub fn new() -> std::result::Result<Self, String> {
        if !Self::is_installed() {
            return Err("the CUDA driver (libcuda.so.1) cannot be loaded".to_owned());
        }
        driver!(cuInit(0)).map_err(|error| format!("the CUDA driver does not work: {error}"))?;
        Ok(Self { contexts: Mutex::default() })
    }

    fn device(index: u32) -> Result<sys::CUdevice> {
        let mut device = 0;
        driver!(cuDeviceGet(&mut device, index as i32))?;
        Ok(device)
    }
}

fn check(function: &str, code: i32) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS as i32 {
        return Ok(());
    }
    let mut text: *const std::ffi::c_char = std::ptr::null();
    // SAFETY: the driver is installed. This function takes any code, and stores a static string or null.
    let message = unsafe {
        if let Ok(describe) = sys::culib()
            .get::<unsafe extern "C" fn(i32, *mut *const std::ffi::c_char) -> i32>(
                b"cuGetErrorString",
            )
        {
            describe(code, &mut text);
        }
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    let (call, message) = (
        function.trim_end_matches("_v2").to_owned(),
        message.unwrap_or_else(|| "unknown error".to_owned()),
    );
    Err(CallError { origin: Origin::Runtime, call, code, message })
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
}

fn is_ready(function: &str, result: i32) -> Result<bool> {
    if result == CUresult::CUDA_ERROR_NOT_READY as i32 {
        return Ok(false);
    }
    check(function, result).map(|()| true)
}

extern "C" fn sleep_micros(micros: *mut c_void) {
    std::thread::sleep(Duration::from_micros(micros as u64));
}

/// Until so many microseconds after [`EPOCH`].
extern "C" fn sleep_until(micros: *mut c_void) {
    std::thread::sleep(Duration::from_micros(micros as u64).saturating_sub(EPOCH.elapsed()));
}

impl Runtime for Cuda {
    fn device_count(&self) -> Result<u32> {
        let mut count = 0;
        driver!(cuDeviceGetCount(&mut count))?;
        Ok(count as u32)
    }

    fn properties(&self, index: u32) -> Result<DeviceProperties> {
        let device = Self::device(index)?;
        let attribute = |which| {
            let mut value = 0;
            driver!(cuDeviceGetAttribute(&mut value, which, device)).map(|()| value)
        };
        let mut name = [0u8; 256];
        driver!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
        let mut bus_id = [0u8; 32];
        driver!(cuDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), 31, device))?;
        let mut total_bytes = 0;
        driver!(cuDeviceTotalMem_v2(&mut total_bytes, device))?;
        Ok(DeviceProperties {
            name: text(&name),
            bus_id: text(&bus_id),
            architecture: format!(
                "sm_{}{}",
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?
            ),
            admits_many_processes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE)?
                == sys::CUcomputemode::CU_COMPUTEMODE_DEFAULT as i32,
            total_bytes: total_bytes as u64,
            compute_units: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u32,
        })
    }

    fn select(&self, index: u32) -> Result<()> {
        let mut contexts = lock(&self.contexts);
        let context = match contexts.get(&index) {
            Some(&context) => context,
            None => {
                let (mut context, device) = (null_mut(), Self::device(index)?);
                driver!(cuDevicePrimaryCtxRetain(&mut context, device))?;
                contexts.insert(index, context as usize);
                context as usize
            }
        };
        drop(contexts);
        driver!(cuCtxSetCurrent(context as _))
    }

    fn free_bytes(&self) -> Result<u64> {
        let (mut free, mut total) = (0, 0);
        driver!(cuMemGetInfo_v2(&mut free, &mut total))?;
        Ok(free as u64)
    }

    fn status_after(&self, code: i32) -> DeviceStatus {
        let is = |results: &[CUresult]| results.iter().any(|&result| result as i32 == code);
        if is(&[CUresult::CUDA_ERROR_NO_DEVICE, CUresult::CUDA_ERROR_INVALID_DEVICE]) {
            DeviceStatus::Nonexistent
        } else if is(&[
            CUresult::CUDA_ERROR_OUT_OF_MEMORY,
            CUresult::CUDA_ERROR_DEVICE_UNAVAILABLE,
            CUresult::CUDA_ERROR_CONTEXT_ALREADY_IN_USE,
        ]) {
            DeviceStatus::Unavailable
        } else if is(&[CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU]) {
            DeviceStatus::Incompatible
        } else {
            DeviceStatus::NonFunctional
        }
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Address> {
        let (mut device, mut host) = (0, null_mut());
        match space {
            Space::Device => driver!(cuMemAlloc_v2(&mut device, bytes))?,
            Space::Managed => driver!(cuMemAllocManaged(&mut device, bytes, ATTACH_GLOBAL))?,
            Space::Pinned => driver!(cuMemHostAlloc(&mut host, bytes, HOST_ALLOC_PORTABLE))?,
        }
        Ok(if space == Space::Pinned { host as Address } else { device as Address })
    }

    fn allocation_at(&self, address: Address) -> Result<Option<Range<Address>>> {
        use sys::CUpointer_attribute::*;
        let attribute = |which| {
            let mut value = 0usize;
            driver!(cuPointerGetAttribute((&raw mut value).cast(), which, address as _))
                .map(|()| value)
        };
        // A range may be reserved, and have no memory.
        match attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
            Err(error) if error.code == CUresult::CUDA_ERROR_INVALID_VALUE as i32 => {
                return Ok(None);
            }
            other => other?,
        };
        let start = attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)?;
        Ok(Some(start..start + attribute(CU_POINTER_ATTRIBUTE_RANGE_SIZE)?))
    }

    unsafe fn free(&self, space: Space, address: Address) -> Result<()> {
        match space {
            Space::Device | Space::Managed => driver!(cuMemFree_v2(address as _)),
            Space::Pinned => driver!(cuMemFreeHost(address as _)),
        }
    }

    unsafe fn copy(&self, transfer: Transfer, stream: &Stream) -> Result<()> {
        let (Transfer { from, to, bytes, direction }, stream) = (transfer, stream.0 as _);
        match direction {
            Direction::ToDevice => driver!(cuMemcpyHtoDAsync_v2(to as _, from as _, bytes, stream)),
            Direction::ToHost => driver!(cuMemcpyDtoHAsync_v2(to as _, from as _, bytes, stream)),
            Direction::OnDevice => driver!(cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, stream)),
        }
    }

    fn create_stream(&self) -> Result<Stream> {
        let mut stream = null_mut();
        driver!(cuStreamCreate(&mut stream, STREAM_NON_BLOCKING))?;
        Ok(Stream(stream as usize))
    }

    fn destroy_stream(&self, stream: Stream) -> Result<()> {
        driver!(cuStreamDestroy_v2(stream.0 as _))
    }

    fn delay(&self, stream: &Stream, duration: Duration) -> Result<()> {
        // A context runs its host functions one after another, so its streams' delays would add up.
        let begins_now =
            !self.is_capturing(stream)? && self.wait_for_stream(stream, Duration::ZERO)?;
        let (sleep, time): (unsafe extern "C" fn(_), _) = match begins_now {
            true => (sleep_until, EPOCH.elapsed() + duration),
            false => (sleep_micros, duration),
        };
        driver!(cuLaunchHostFunc(stream.0 as _, Some(sleep), (time.as_micros() + 1) as usize as _))
    }

    fn wait_for_stream(&self, stream: &Stream, patience: Duration) -> Result<bool> {
        poll(patience, || driver!(cuStreamQuery(stream.0 as _), is_ready))
    }

    fn create_event(&self, usage: EventUse) -> Result<Event> {
        let mut event = null_mut();
        let flags = if usage == EventUse::Timing { 0 } else { EVENT_DISABLE_TIMING };
        driver!(cuEventCreate(&mut event, flags))?;
        Ok(Event(event as usize))
    }

    fn destroy_event(&self, event: Event) -> Result<()> {
        driver!(cuEventDestroy_v2(event.0 as _))
    }

    fn record(&self, event: &Event, stream: &Stream) -> Result<()> {
        driver!(cuEventRecord(event.0 as _, stream.0 as _))
    }

    fn follow(&self, stream: &Stream, event: &Event) -> Result<()> {
        driver!(cuStreamWaitEvent(stream.0 as _, event.0 as _, 0))
    }

    fn wait_for_event(&self, event: &Event, patience: Duration) -> Result<bool> {
        poll(patience, || driver!(cuEventQuery(event.0 as _), is_ready))
    }

    fn elapsed(&self, start: &Event, end: &Event) -> Result<Duration> {
        let mut millis = 0f32;
        driver!(cuEventElapsedTime(&mut millis, start.0 as _, end.0 as _))?;
        Ok(Duration::try_from_secs_f32(millis / 1e3).unwrap_or_default())
    }

    fn begin_capture(&self, stream: &Stream) -> Result<()> {
        let relaxed = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        driver!(cuStreamBeginCapture_v2(stream.0 as _, relaxed))
    }

    fn is_capturing(&self, stream: &Stream) -> Result<bool> {
        let mut status = 0u32;
        driver!(cuStreamIsCapturing(stream.0 as _, (&raw mut status).cast()))?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32)
    }

    fn end_capture(&self, stream: &Stream) -> Result<Graph> {
        let (mut graph, mut executable) = (null_mut(), null_mut());
        driver!(cuStreamEndCapture(stream.0 as _, &mut graph))?;
        let instantiated = driver!(cuGraphInstantiateWithFlags(&mut executable, graph, 0));
        driver!(cuGraphDestroy(graph))?;
        instantiated?;
        // Otherwise the first launch does this, when another rank's kernel may be waiting already.
        driver!(cuGraphUpload(executable, stream.0 as _))?;
        Ok(Graph(executable as usize))
    }

    fn launch(&self, graph: &Graph, stream: &Stream) -> Result<()> {
        driver!(cuGraphLaunch(graph.0 as _, stream.0 as _))
    }

    fn destroy_graph(&self, graph: Graph) -> Result<()> {
        driver!(cuGraphExecDestroy(graph.0 as _))
    }
}
