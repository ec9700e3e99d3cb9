//! Making, querying and ending communicators.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Out, answer, rank_among};
use crate::model::{
    ALGORITHM_VARIABLE, BLOCKING_VARIABLE, Collective, Fp8Encoding, Named, PROTOCOL_VARIABLE,
    REFERENCE_FP8_VARIABLE,
};
use crate::native::abi::{Config, RawComm, SUCCESS, Status, UniqueId};
use crate::reference::algorithms::Choice;
use crate::reference::comm::{Comm, Settings};
use crate::reference::error::{self, Error, Result};
use crate::reference::group::{self, Job, Request};
use crate::reference::rendezvous::Invitation;
use crate::reference::segment::{MAX_RANKS, Segment};
use crate::reference::threads::side_by_side;
use crate::reference::{log, msccl};

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// # Safety
/// `config` is null or an `ncclConfig_t` of any release.
pub(super) unsafe fn settings(config: *const Config) -> Result<Settings> {
    const RMA_CONTEXTS_AT: usize = 84;
    // SAFETY: every layout starts with its size, and only what lies within that is read.
    let field = |offset: usize| unsafe {
        let is_there = !config.is_null() && offset + size_of::<c_int>() <= *config.cast::<usize>();
        if is_there { *config.byte_add(offset).cast::<c_int>() } else { Config::UNSET }
    };
    if !config.is_null() && field(offset_of!(Config, magic)) != Config::MAGIC as c_int {
        return Err(Error::argument("the config lacks NCCL_CONFIG_INITIALIZER"));
    }
    let blocking = match field(offset_of!(Config, blocking)) {
        Config::UNSET | 1 => true,
        0 => false,
        other => return Err(Error::argument(format!("invalid config: blocking is {other}"))),
    };
    let one_sided = field(RMA_CONTEXTS_AT) != 0;
    let blocking = match variable(BLOCKING_VARIABLE).as_deref() {
        None => blocking,
        Some("0") => false,
        Some("1") => true,
        Some(other) => {
            return Err(Error::argument(format!("{BLOCKING_VARIABLE} is `{other}`, not 0 or 1")));
        }
    };
    let fp8 = variable(REFERENCE_FP8_VARIABLE)
        .map_or(Ok(Fp8Encoding::Ocp), |name| Fp8Encoding::from_name(&name));
    let fp8 = fp8.map_err(|cause| Error::argument(format!("{REFERENCE_FP8_VARIABLE}: {cause}")))?;
    let [algorithms, protocols] =
        [ALGORITHM_VARIABLE, PROTOCOL_VARIABLE].map(|name| variable(name).unwrap_or_default());
    Ok(Settings {
        blocking,
        one_sided,
        device: 0,
        fp8,
        choice: Choice::new(&algorithms, &protocols)?,
    })
}

pub(super) fn rank_count(ranks: c_int) -> Result<usize> {
    usize::try_from(ranks).ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks)).ok_or_else(|| {
        Error::argument(format!("invalid rank count {ranks}: it must be from 1 to {MAX_RANKS}"))
    })
}

fn log_event(comm: &Comm, event: &str) {
    let (handle, rank, ranks) = (comm.handle(), comm.rank, comm.ranks);
    log::info(format_args!("comm {handle:p} rank {rank} nranks {ranks} - {event} COMPLETE"));
}

pub(super) fn connect(comm: &Comm, segment: Segment) -> Result {
    comm.segment.get_or_init(|| segment);
    msccl::start(comm)?;
    for &collective in Collective::ALL.iter().filter(|_| comm.rank == 0) {
        if let Ok((algorithm, protocol)) = comm.settings.choice.of(collective) {
            let name = algorithm.name;
            log::info(format_args!("{collective} has algorithm {name}, protocol {protocol}"));
        }
    }
    log_event(comm, "Init");
    Ok(())
}

pub(super) fn join(comm: &Comm, invitation: Invitation) -> Result {
    invitation.join(comm.rank, comm.ranks, &comm.aborted).and_then(|segment| connect(comm, segment))
}

pub unsafe fn get_unique_id(id: *mut UniqueId) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(id, || Ok(Invitation::new()?.to_id())) }
}

pub unsafe fn comm_init_rank(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { comm_init_rank_config(comm, ranks, id, rank, std::ptr::null_mut()) }
}

pub unsafe fn comm_init_rank_config(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: *mut Config,
) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { comm_init_rank_scalable(comm, ranks, rank, 1, &id, config) }
}

pub unsafe fn comm_init_rank_scalable(
    comm: *mut RawComm,
    ranks: c_int,
    rank: c_int,
    id_count: c_int,
    ids: *const UniqueId,
    config: *mut Config,
) -> Result<Status> {
    let prepare = || -> Result<(_, Job)> {
        let size = rank_count(ranks)?;
        if ids.is_null() || !(1..=ranks).contains(&id_count) {
            return Err(Error::argument(format!("there must be from 1 to {ranks} ids")));
        }
        // SAFETY: NCCL's contract.
        let (ids, settings) =
            unsafe { (std::slice::from_raw_parts(ids, id_count as usize), settings(config)?) };
        let invitations: Vec<_> = ids.iter().map(Invitation::from_id).collect::<Result<_>>()?;
        let job = move |comm: &Comm| {
            // The ranks meet at the first id. Rank 0 uses up the others, so that they are closed.
            for spare in invitations[1..].iter().filter(|_| comm.rank == 0) {
                spare.join(0, 1, &comm.aborted)?;
            }
            let joined = join(comm, invitations[0]);
            invitations.into_iter().for_each(Invitation::withdraw);
            joined
        };
        Ok((Comm::new(rank_among(size, "rank", rank)?, size, settings), Box::new(job)))
    };
    // SAFETY: NCCL's contract.
    unsafe { create(comm, prepare) }
}

/// Hands out a communicator at once. Its own state tells when the job has connected it.
///
/// # Safety
/// `handle` is null or may be written.
pub(super) unsafe fn create(
    handle: *mut RawComm,
    prepare: impl FnOnce() -> Result<(Arc<Comm>, Job)>,
) -> Result<Status> {
    let mut made = None;
    let status = group::submit(|| {
        // SAFETY: the caller's promise.
        let out = unsafe { Out::new(handle) }?;
        out.set(std::ptr::null_mut());
        let (comm, job) = prepare()?;
        out.set(comm.publish());
        made = Some((out, Arc::clone(&comm)));
        Ok(Request::Setup(comm, job))
    });
    if let (Err(_), Some((out, comm))) = (&status, made) {
        comm.retire();
        out.set(std::ptr::null_mut());
    }
    status
}

pub unsafe fn comm_init_all(
    handles: *mut RawComm,
    ranks: c_int,
    devices: *const c_int,
) -> Result<Status> {
    // SAFETY: NCCL's contract.
    let (_, settings) = unsafe { (Out::new(handles)?, settings(std::ptr::null())?) };
    let ranks = rank_count(ranks)?;
    let comm = |rank| {
        // SAFETY: a device list has an entry for each rank.
        match if devices.is_null() { rank as c_int } else { unsafe { *devices.add(rank) } } {
            device @ 0.. => Ok(Comm::new(rank, ranks, Settings { device, ..settings })),
            device => Err(Error::argument(format!("invalid device {device}"))),
        }
    };
    let comms: Vec<_> = (0..ranks).map(comm).collect::<Result<_>>()?;
    let invitation = Invitation::new()?;
    side_by_side(&comms, |comm| join(comm, invitation))?;
    for comm in comms {
        // SAFETY: the array has a place for each rank.
        unsafe { handles.add(comm.rank).write(comm.publish()) };
    }
    Ok(SUCCESS)
}

pub fn comm_finalize(comm: RawComm) -> Result<Status> {
    let comm = Comm::open(comm)?;
    if comm.revoked.load(SeqCst) {
        return Err(Error::argument("the communicator has been revoked"));
    }
    comm.health()?;
    comm.finalized.store(true, SeqCst);
    Ok(SUCCESS)
}

pub fn comm_destroy(comm: RawComm) -> Result<Status> {
    if !comm.is_null() {
        let comm = Comm::settled(comm)?;
        comm.retire();
        log_event(&comm, "Destroy");
    }
    Ok(SUCCESS)
}

pub fn comm_abort(comm: RawComm) -> Result<Status> {
    if !comm.is_null() {
        let comm = Comm::find(comm)?;
        comm.abort();
        comm.retire();
        log_event(&comm, "Abort");
    }
    Ok(SUCCESS)
}

pub unsafe fn comm_get_async_error(comm: RawComm, status: *mut Status) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(status, || Ok(Comm::find(comm)?.status())) }
}

pub unsafe fn comm_count(comm: RawComm, ranks: *mut c_int) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(ranks, || Ok(Comm::settled(comm)?.ranks as c_int)) }
}

pub unsafe fn comm_user_rank(comm: RawComm, rank: *mut c_int) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(rank, || Ok(Comm::settled(comm)?.rank as c_int)) }
}

pub unsafe fn comm_device(comm: RawComm, device: *mut c_int) -> Result<Status> {
    // SAFETY: NCCL's contract.
    unsafe { answer(device, || Ok(Comm::settled(comm)?.settings.device)) }
}

pub fn last_error(comm: RawComm) -> *const c_char {
    let failure = Comm::find(comm).ok().and_then(|comm| comm.health().err());
    error::last_message(failure.as_ref())
}
