//! The C API's own handles, for entry points that cclcheck does not know.

use std::ffi::{c_int, c_void};

use super::array::{DeviceArray, Element};
use super::communicator::Communicator;
use super::error::Error;
use crate::model::Phase;
use crate::native::abi;
use crate::worker::halt::PATIENCE;
use crate::worker::presence;

impl Communicator<'_> {
    /// The `ncclComm_t`.
    pub fn raw(&self) -> *mut c_void {
        self.rank.borrow().comms.home().raw()
    }

    /// The `cudaStream_t` or `hipStream_t` that the collectives run on.
    pub fn stream(&self) -> *mut c_void {
        self.rank.borrow().streams.main().raw()
    }

    /// The address of any symbol of the library. If it has none, the error skips the test.
    pub fn symbol(&self, name: &str) -> Result<*mut c_void, Error> {
        let found = (self.rank.borrow().context.backend.symbols)(name);
        found.map(|it| it as _).ok_or_else(|| Error::Skipped(format!("the library lacks {name}")))
    }

    /// Takes the `ncclResult_t` that you got from `function`. An error fails the test.
    pub fn check(&self, function: &str, result: c_int) -> Result<(), Error> {
        self.with_rank(|rank| Ok(rank.library().check(function, result)?))
    }

    /// Returns once all that is on the stream has run.
    pub fn wait(&self) -> Result<(), Error> {
        self.with_rank(|rank| {
            let seats = rank.seat..rank.seat + 1;
            presence::enter(seats.clone(), Phase::Wait);
            while !rank.is_idle(PATIENCE)? {}
            presence::enter(seats, Phase::Check);
            Ok(())
        })
    }
}

impl<T: Element> DeviceArray<'_, T> {
    /// The address on the device.
    pub fn as_ptr(&self) -> *mut c_void {
        self.memory.span().address() as _
    }

    /// The `ncclDataType_t`.
    pub fn datatype(&self) -> c_int {
        abi::datatype_code(T::DATATYPE)
    }
}
