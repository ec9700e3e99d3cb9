//! Taking a communicator out of service: for good by a revoke, or until it is resumed.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::answer;
use crate::native::abi::{RawComm, STAT_IS_SUSPENDED, SUCCESS, SUSPEND_MEMORY, Status};
use crate::reference::comm::Comm;
use crate::reference::error::{Error, Result};
use crate::reference::group::{self, Request};
use crate::reference::rendezvous::{self, Note, Topic};

const STAT_SUSPENDABLE: c_int = 0;
const STAT_PERSISTENT: c_int = 2;
const STAT_TOTAL: c_int = 3;

pub fn comm_revoke(comm: RawComm, flags: c_int) -> Result<Status> {
    if comm.is_null() {
        return Ok(SUCCESS);
    }
    group::submit(|| {
        if flags != 0 {
            return Err(Error::argument(format!("invalid flags {flags}")));
        }
        let comm = Comm::open(comm)?;
        comm.connected()?;
        if comm.revoked.swap(true, SeqCst) {
            return Err(Error::argument("the communicator has been revoked already"));
        }
        let job = |comm: &Comm| {
            comm.recover();
            Ok(())
        };
        Ok(Request::Setup(comm, Box::new(job)))
    })
}

fn barrier(comm: Arc<Comm>, topic: Topic) -> Request {
    let job = move |comm: &Comm| {
        rendezvous::share(comm.connected()?, topic, Note::default(), &comm.aborted).map(drop)
    };
    Request::Setup(comm, Box::new(job))
}

pub fn comm_suspend(comm: RawComm, flags: c_int) -> Result<Status> {
    group::submit(|| {
        let comm = Comm::parent(comm)?;
        if flags & SUSPEND_MEMORY == 0 {
            return Ok(Request::Nothing);
        }
        comm.suspended.store(true, SeqCst);
        Ok(barrier(comm, Topic::Suspend))
    })
}

pub fn comm_resume(comm: RawComm) -> Result<Status> {
    group::submit(|| {
        let comm = Comm::open(comm)?;
        comm.health()?;
        if !comm.suspended.swap(false, SeqCst) {
            return Err(Error::usage("the communicator is not suspended"));
        }
        Ok(barrier(comm, Topic::Resume))
    })
}

pub unsafe fn comm_mem_stats(comm: RawComm, stat: c_int, value: *mut u64) -> Result<Status> {
    let read = || {
        let comm = Comm::settled(comm)?;
        let (suspendable, persistent) = comm.connected()?.shares();
        match stat {
            STAT_SUSPENDABLE => Ok(suspendable as u64),
            STAT_IS_SUSPENDED => Ok(comm.suspended.load(SeqCst).into()),
            STAT_PERSISTENT => Ok(persistent as u64),
            STAT_TOTAL => Ok((suspendable + persistent) as u64),
            _ => Err(Error::argument(format!("invalid statistic {stat}"))),
        }
    };
    // SAFETY: NCCL's contract.
    unsafe { answer(value, read) }
}
