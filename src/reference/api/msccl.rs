//! MSCCL's direct interface, which runs a file with none of selection's tests.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

use super::answer;
use super::collectives::{Arguments, Checked};
use crate::model::lock;
use crate::msccl::Algorithm;
use crate::native::abi::{SUCCESS, Status};
use crate::reference::error::{Error, Result};
use crate::reference::{group, msccl};

/// Only the files as read. What changes while one runs belongs to the communicator.
static LOADED: Mutex<BTreeMap<c_int, Arc<Algorithm>>> = Mutex::new(BTreeMap::new());

fn not_loaded(handle: c_int) -> Error {
    Error::argument(format!("{handle} is not a loaded algorithm"))
}

pub unsafe fn load_algorithm(path: *const c_char, handle: *mut c_int) -> Result<Status> {
    static NEXT_HANDLE: AtomicI32 = AtomicI32::new(0);
    if path.is_null() {
        return Err(Error::argument("the path is null"));
    }
    // SAFETY: MSCCL's contract.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    let load = || {
        let (file, handle) =
            (msccl::load(path.as_ref())?, NEXT_HANDLE.fetch_add(1, Ordering::Relaxed));
        lock(&LOADED).insert(handle, file);
        Ok(handle)
    };
    // SAFETY: as above.
    unsafe { answer(handle, load) }
}

pub unsafe fn run_algorithm(arguments: Arguments, op: c_int, handle: c_int) -> Result<Status> {
    group::submit(|| {
        // SAFETY: MSCCL's contract.
        let call = unsafe { Checked::new(arguments) }?;
        let file = lock(&LOADED).get(&handle).cloned().ok_or_else(|| not_loaded(handle))?;
        call.run_file(&file, op)
    })
}

pub fn unload_algorithm(handle: c_int) -> Result<Status> {
    lock(&LOADED).remove(&handle).map(|_| SUCCESS).ok_or_else(|| not_loaded(handle))
}
