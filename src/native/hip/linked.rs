//! The table filled from hip-runtime-sys, whose declarations check our signatures.
//!
//! Its `hipError_t` is a Rust enum, which a newer runtime's errors would make invalid. So each
//! function is checked under the crate's types, and called only under the table's plain ones.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

use hip_runtime_sys::{
    self as sys, hipDeviceProp_t, hipError_t as Status, hipEvent_t as RawEvent,
    hipGraph_t as RawGraph, hipGraphExec_t as RawExecutable, hipGraphNode_t as RawNode,
    hipMemcpyKind as CopyKind, hipStream_t as RawStream, hipStreamCaptureMode as CaptureMode,
    hipStreamCaptureStatus as CaptureStatus,
};
use libloading::os::unix::Library as SharedObject;

use super::abi::{self, Pointer, ROCM_5, with_functions};
use super::table::Table;

const _: () = {
    assert!(size_of::<Status>() == size_of::<abi::Status>());
    assert!(size_of::<CopyKind>() == size_of::<abi::CopyKind>());
    assert!(size_of::<CaptureMode>() == size_of::<abi::CaptureMode>());
    assert!(size_of::<CaptureStatus>() == size_of::<abi::CaptureStatus>());
    assert!(size_of::<hipDeviceProp_t>() == ROCM_5.size);
    assert!(offset_of!(hipDeviceProp_t, gcnArchName) == ROCM_5.architecture);
};

/// Only its signature is wanted: which of the two layouts to use is decided at run time.
const _: unsafe extern "C" fn(*mut hipDeviceProp_t, c_int) -> Status = sys::hipGetDeviceProperties;

macro_rules! linked_table {
    ($($name:ident($($argument:ty),*) -> $result:ty;)+) => {
        #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
        fn table() -> Table {
            Table {$(
                $name: {
                    let checked: unsafe extern "C" fn($($argument),*) -> $result = sys::$name;
                    // SAFETY: both signatures come from one list, and differ only in enums for
                    // integers of their size, and in what pointers point to.
                    unsafe { std::mem::transmute(checked) }
                },
            )+}
        }
    };
}
with_functions!(linked_table);

/// # Safety
/// `library` must never be unloaded.
pub unsafe fn fill(library: &SharedObject) -> Result<Table, String> {
    let table = table();
    // SAFETY: the address is only compared.
    let theirs = unsafe { library.get::<Pointer>("hipMalloc") }.map(|symbol| *symbol as usize);
    if theirs.ok() != Some(table.hipMalloc as usize) {
        return Err("it uses another HIP runtime than the one this cclcheck was linked to; build \
                    cclcheck without the feature `hip`"
            .to_owned());
    }
    Ok(table)
}
