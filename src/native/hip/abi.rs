//! The part of HIP's C ABI that is used. `header_tests` holds it against HIP's headers.

use std::ffi::{CStr, c_int, c_uint, c_void};

use crate::model::DeviceProperties;

/// `hipError_t`. An integer, because the set of errors grows with each release.
pub type Status = c_int;
pub type Pointer = *mut c_void;
pub type RawStream = *mut c_void;
pub type RawEvent = *mut c_void;
pub type RawGraph = *mut c_void;
pub type RawExecutable = *mut c_void;
pub type RawNode = *mut c_void;
pub type CopyKind = c_uint;
pub type CaptureMode = c_uint;
pub type CaptureStatus = c_uint;

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal, $in_c:ident;)+) => {
        $(pub const $name: $type = $value;)+
        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($in_c), $name as i64)),+];
    };
}

constants! {
    SUCCESS: Status = 0, hipSuccess;
    OUT_OF_MEMORY: Status = 2, hipErrorOutOfMemory;
    INVALID_DEVICE_POINTER: Status = 17, hipErrorInvalidDevicePointer;
    INVALID_DEVICE_FUNCTION: Status = 98, hipErrorInvalidDeviceFunction;
    NO_DEVICE: Status = 100, hipErrorNoDevice;
    INVALID_DEVICE: Status = 101, hipErrorInvalidDevice;
    NO_BINARY_FOR_GPU: Status = 209, hipErrorNoBinaryForGpu;
    CONTEXT_ALREADY_IN_USE: Status = 216, hipErrorContextAlreadyInUse;
    INVALID_KERNEL_FILE: Status = 218, hipErrorInvalidKernelFile;
    NOT_FOUND: Status = 500, hipErrorNotFound;
    NOT_READY: Status = 600, hipErrorNotReady;
    HOST_TO_DEVICE: CopyKind = 1, hipMemcpyHostToDevice;
    DEVICE_TO_HOST: CopyKind = 2, hipMemcpyDeviceToHost;
    DEVICE_TO_DEVICE: CopyKind = 3, hipMemcpyDeviceToDevice;
    CAPTURE_RELAXED: CaptureMode = 2, hipStreamCaptureModeRelaxed;
    CAPTURE_NONE: CaptureStatus = 0, hipStreamCaptureStatusNone;
    STREAM_NON_BLOCKING: c_uint = 1, hipStreamNonBlocking;
    ATTACH_GLOBAL: c_uint = 1, hipMemAttachGlobal;
    HOST_MALLOC_PORTABLE: c_uint = 1, hipHostMallocPortable;
}

/// Hands the functions to a macro. The type names mean what they do where it is expanded, which
/// lets one list serve both plain types and those of hip-runtime-sys.
macro_rules! with_functions {
    ($consumer:ident) => {
        $consumer! {
            hipGetErrorString(Status) -> *const c_char;
            hipGetLastError() -> Status;
            hipGetDeviceCount(*mut c_int) -> Status;
            hipSetDevice(c_int) -> Status;
            hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Status;
            hipMemGetInfo(*mut usize, *mut usize) -> Status;
            hipMemGetAddressRange(*mut Pointer, *mut usize, Pointer) -> Status;
            hipMalloc(*mut Pointer, usize) -> Status;
            hipMallocManaged(*mut Pointer, usize, c_uint) -> Status;
            hipFree(Pointer) -> Status;
            hipHostMalloc(*mut Pointer, usize, c_uint) -> Status;
            hipHostFree(Pointer) -> Status;
            hipMemcpyAsync(Pointer, *const c_void, usize, CopyKind, RawStream) -> Status;
            hipStreamCreateWithFlags(*mut RawStream, c_uint) -> Status;
            hipStreamDestroy(RawStream) -> Status;
            hipStreamQuery(RawStream) -> Status;
            hipStreamWaitEvent(RawStream, RawEvent, c_uint) -> Status;
            hipStreamAddCallback(
                RawStream, Option<unsafe extern "C" fn(RawStream, Status, Pointer)>, Pointer, c_uint
            ) -> Status;
            hipEventCreate(*mut RawEvent) -> Status;
            hipEventDestroy(RawEvent) -> Status;
            hipEventRecord(RawEvent, RawStream) -> Status;
            hipEventQuery(RawEvent) -> Status;
            hipEventElapsedTime(*mut f32, RawEvent, RawEvent) -> Status;
            hipStreamBeginCapture(RawStream, CaptureMode) -> Status;
            hipStreamIsCapturing(RawStream, *mut CaptureStatus) -> Status;
            hipStreamEndCapture(RawStream, *mut RawGraph) -> Status;
            hipGraphInstantiate(
                *mut RawExecutable, RawGraph, *mut RawNode, *mut c_char, usize
            ) -> Status;
            hipGraphLaunch(RawExecutable, RawStream) -> Status;
            hipGraphExecDestroy(RawExecutable) -> Status;
            hipGraphDestroy(RawGraph) -> Status;
        }
    };
}
pub(super) use with_functions;

pub type GetProperties = unsafe extern "C" fn(properties: Pointer, device: c_int) -> Status;

/// The length of both names in `hipDeviceProp_t`.
pub const NAME_BYTES: usize = 256;

/// Byte offsets in the `hipDeviceProp_t` that `function` fills.
pub struct PropertyLayout {
    pub function: &'static str,
    pub size: usize,
    pub name: usize,
    pub total_bytes: usize,
    pub compute_units: usize,
    pub architecture: usize,
}

pub const ROCM_5: PropertyLayout = PropertyLayout {
    function: "hipGetDeviceProperties",
    size: 792,
    name: 0,
    total_bytes: 256,
    compute_units: 336,
    architecture: 396,
};

/// ROCm 7 has it too.
pub const ROCM_6: PropertyLayout = PropertyLayout {
    function: "hipGetDevicePropertiesR0600",
    size: 1472,
    name: 0,
    total_bytes: 288,
    compute_units: 388,
    architecture: 1160,
};

/// Room for either layout, and to spare.
#[repr(C, align(8))]
pub struct PropertyBuffer(pub [u8; 4096]);

impl PropertyLayout {
    pub fn read(&self, buffer: &PropertyBuffer) -> DeviceProperties {
        let bytes = &buffer.0[..self.size];
        let text = |at: usize| {
            let field = &bytes[at..at + NAME_BYTES];
            String::from_utf8_lossy(CStr::from_bytes_until_nul(field).map_or(field, CStr::to_bytes))
        };
        // Features follow the name: `gfx90a:sramecc+:xnack-`.
        let architecture = text(self.architecture).split(':').next().unwrap_or_default().to_owned();
        // Some data-centre GPUs have no marketing name.
        let name = Some(text(self.name).trim().to_owned()).filter(|name| !name.is_empty());
        DeviceProperties {
            bus_id: String::new(),
            // AMD's GPUs have no exclusive compute mode.
            admits_many_processes: true,
            name: name.unwrap_or_else(|| "AMD GPU".to_owned()),
            architecture,
            total_bytes: u64::from_ne_bytes(std::array::from_fn(|i| bytes[self.total_bytes + i])),
            compute_units: u32::from_ne_bytes(std::array::from_fn(|i| {
                bytes[self.compute_units + i]
            })),
        }
    }
}
