//! The functions of the C API, with Rust errors.
//!
//! # Safety
//! Each has the contract of the NCCL function of its name: a pointer that is not null is valid for
//! what NCCL does with it, for as long as NCCL may use it.

mod children;
mod collectives;
mod lifecycle;
mod msccl;
mod one_sided;
mod pauses;
mod resources;

use std::ffi::c_int;

pub use children::*;
pub use collectives::*;
pub use lifecycle::*;
pub use msccl::*;
pub use one_sided::*;
pub use pauses::*;
pub use resources::*;

use super::error::{Error, Result};
use super::group;
use crate::model::Datatype;
use crate::native::abi::{self, SUCCESS, Status};

/// Users' expected failures name this version, so it stays although newer functions are here.
const VERSION_CODE: c_int = 22803;

/// Where the caller wants a result, which a background thread may deliver.
struct Out<T>(*mut T);

// SAFETY: the caller leaves the place alone until the call has ended in the background too.
unsafe impl<T> Send for Out<T> {}

impl<T> Out<T> {
    /// # Safety
    /// `place` is null, or may be written for as long as this lives.
    unsafe fn new(place: *mut T) -> Result<Self> {
        if place.is_null() {
            return Err(Error::argument("the pointer for the result is null"));
        }
        Ok(Self(place))
    }

    fn set(&self, value: T) {
        // SAFETY: see `new`.
        unsafe { self.0.write(value) }
    }
}

/// # Safety
/// `place` is null or may be written.
unsafe fn answer<T>(place: *mut T, value: impl FnOnce() -> Result<T>) -> Result<Status> {
    // SAFETY: the caller's promise.
    unsafe { Out::new(place) }?.set(value()?);
    Ok(SUCCESS)
}

fn datatype(code: c_int) -> Result<Datatype> {
    abi::datatype_of(code).ok_or_else(|| Error::argument(format!("invalid datatype {code}")))
}

fn rank_among(ranks: usize, role: &str, rank: c_int) -> Result<usize> {
    usize::try_from(rank).ok().filter(|&rank| rank < ranks).ok_or_else(|| {
        Error::argument(format!("invalid {role} {rank}: it must be from 0 to {}", ranks - 1))
    })
}

pub unsafe fn get_version(version: *mut c_int) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(version, || Ok(VERSION_CODE)) }
}

pub fn group_start() -> Result<Status> {
    group::start();
    Ok(SUCCESS)
}

pub fn group_end() -> Result<Status> {
    group::end()
}
