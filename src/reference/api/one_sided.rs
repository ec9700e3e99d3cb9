//! Puts, signals and waits: their arguments are checked here.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use super::{datatype, rank_among};
use crate::model::lock;
use crate::native::abi::{RawComm, RawStream, Status, WaitDescriptor};
use crate::reference::comm::{Comm, Resource};
use crate::reference::error::{Error, Result};
use crate::reference::group::{self, Request};
use crate::reference::launch::{Operation, Route, Stream};
use crate::reference::spool::OneSided;
use crate::reference::step::Plan;

/// What a put has and a bare signal lacks.
pub struct Payload {
    pub input: *const c_void,
    pub count: usize,
    pub datatype: c_int,
    pub window: *mut c_void,
    pub offset: usize,
}

impl Payload {
    fn put_to(&self, peer: usize, comm: &Comm) -> Result<OneSided> {
        let from = self.input as usize;
        let bytes = self.count.saturating_mul(datatype(self.datatype)?.bytes() as usize);
        if !comm.has_window(from, bytes, |window| window.symmetric) {
            return Err(Error::argument("the source does not lie in a symmetric window"));
        }
        let target = match lock(&comm.resources).get(&(self.window as usize)) {
            Some(Resource::Window(window)) => window.ranges[peer].clone(),
            _ => return Err(Error::argument("the window is not one of this communicator")),
        };
        if self.offset.saturating_add(bytes) > target.len() {
            return Err(Error::argument(format!("the put ends outside rank {peer}'s window")));
        }
        Ok(OneSided::Put { peer, from, to: target.start + self.offset, bytes })
    }
}

fn all_zero(reserved: &[c_int]) -> Result {
    if reserved.iter().any(|&value| value != 0) {
        return Err(Error::argument("the signal index, the context and the flags must be 0"));
    }
    Ok(())
}

unsafe fn submit(
    comm: RawComm,
    stream: RawStream,
    route: Route,
    calls: impl FnOnce(&Arc<Comm>) -> Result<Vec<OneSided>>,
) -> Result<Status> {
    group::submit(|| {
        // SAFETY: NCCL's contract.
        let (comm, stream) = (Comm::usable(comm)?, unsafe { Stream::new(stream) }?);
        if !comm.settings.one_sided {
            return Err(Error::argument("the communicator's config has numRmaCtx 0"));
        }
        let plan = |call| Plan { one_sided: Some(call), ..Plan::new("one-sided", Vec::new()) };
        let plans = calls(&comm)?.into_iter().map(plan).collect();
        Ok(Request::Operation(Operation { comm, stream, route, plans }))
    })
}

/// `reserved` holds the signal index, the context and the flags.
pub unsafe fn put(
    payload: Option<Payload>,
    peer: c_int,
    reserved: [c_int; 3],
    comm: RawComm,
    stream: RawStream,
) -> Result<Status> {
    let calls = |comm: &Arc<Comm>| {
        all_zero(&reserved)?;
        let peer = rank_among(comm.ranks, "peer", peer)?;
        Ok(vec![match payload {
            Some(payload) => payload.put_to(peer, comm)?,
            None => OneSided::Put { peer, from: 0, to: 0, bytes: 0 },
        }])
    };
    // SAFETY: NCCL's contract.
    unsafe { submit(comm, stream, Route::Puts, calls) }
}

pub unsafe fn wait_signal(
    count: c_int,
    descriptors: *const WaitDescriptor,
    comm: RawComm,
    stream: RawStream,
) -> Result<Status> {
    let calls = |comm: &Arc<Comm>| {
        if descriptors.is_null() || count <= 0 {
            return Err(Error::argument("there are no descriptors"));
        }
        let wait = |&WaitDescriptor { count, peer, signal, context }| {
            all_zero(&[signal, context])?;
            if count <= 0 {
                return Err(Error::argument(format!("invalid count of signals {count}")));
            }
            let peer = rank_among(comm.ranks, "peer", peer)?;
            Ok(OneSided::Wait { peer, signals: count as usize, comm: Arc::clone(comm) })
        };
        // SAFETY: NCCL's contract.
        unsafe { std::slice::from_raw_parts(descriptors, count as usize) }
            .iter()
            .map(wait)
            .collect()
    };
    // SAFETY: as above.
    unsafe { submit(comm, stream, Route::Waits, calls) }
}
