//! Making, querying and ending communicators.

use std::ffi::{c_char, c_int};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Out, answer, rank_among};
use crate::model::{
    ALGORITHM_VARIABLE, BLOCKING_VARIABLE, Collective, Fp8Encoding, Named, PROTOCOL_VARIABLE,
    REFERENCE_FP8_VARIABLE,
};
use crate::native::abi::{Config, RawComm, SPLIT_NO_COLOR, SUCCESS, Status, UniqueId};
use crate::reference::algorithms::Choice;
use crate::reference::comm::{Comm, Settings};
use crate::reference::error::{self, Error, Result};
use crate::reference::group::{self, Request};
use crate::reference::rendezvous::{self, Invitation};
use crate::reference::segment::{MAX_RANKS, Segment};
use crate::reference::threads::side_by_side;
use crate::reference::{log, msccl};

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(value.to_string_lossy().into_owned())
}

/// # Safety
/// `config` is null or an `ncclConfig_t` of any release.
unsafe fn settings(config: *const Config) -> Result<Settings> {
    // SAFETY: these fields are in every release's layout.
    let fields = (!config.is_null()).then(|| unsafe { ((*config).magic, (*config).blocking) });
    let blocking = match fields {
        None | Some((Config::MAGIC, Config::UNSET | 1)) => true,
        Some((Config::MAGIC, 0)) => false,
        Some((Config::MAGIC, other)) => {
            return Err(Error::argument(format!("invalid config: blocking is {other}")));
        }
        Some(_) => return Err(Error::argument("the config lacks NCCL_CONFIG_INITIALIZER")),
    };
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
    Ok(Settings { blocking, device: 0, fp8, choice: Choice::new(&algorithms, &protocols)? })
}

fn rank_count(ranks: c_int) -> Result<usize> {
    usize::try_from(ranks).ok().filter(|ranks| (1..=MAX_RANKS).contains(ranks)).ok_or_else(|| {
        Error::argument(format!("invalid rank count {ranks}: it must be from 1 to {MAX_RANKS}"))
    })
}

fn log_event(comm: &Comm, event: &str) {
    let (handle, rank, ranks) = (comm.handle(), comm.rank, comm.ranks);
    log::info(format_args!("comm {handle:p} rank {rank} nranks {ranks} - {event} COMPLETE"));
}

fn connect(comm: &Comm, segment: Segment) -> Result {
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

fn join(comm: &Comm, invitation: Invitation) -> Result {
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
    let mut made = None;
    let status = group::submit(|| {
        // SAFETY: NCCL's contract.
        let (out, settings) = unsafe { (Out::new(comm)?, settings(config)) };
        out.set(std::ptr::null_mut());
        let (ranks, invitation) = (rank_count(ranks)?, Invitation::from_id(&id)?);
        let comm = Comm::new(rank_among(ranks, "rank", rank)?, ranks, settings?);
        out.set(comm.publish());
        made = Some((out, Arc::clone(&comm)));
        Ok(Request::Setup(comm, Box::new(move |comm| join(comm, invitation))))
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

/// As in NCCL, the child stays null until the split has ended, which the parent's state tells.
pub unsafe fn comm_split(
    parent: RawComm,
    color: c_int,
    key: c_int,
    child: *mut RawComm,
    config: *mut Config,
) -> Result<Status> {
    group::submit(|| {
        let parent = Comm::usable(parent)?;
        // SAFETY: NCCL's contract.
        let (out, own) = unsafe { (Out::new(child)?, settings(config)?) };
        out.set(std::ptr::null_mut());
        let blocking = if config.is_null() { parent.settings.blocking } else { own.blocking };
        let settings = Settings { blocking, ..parent.settings };
        let job = move |parent: &Comm| {
            // Every rank brings an invitation, as none knows yet who will lead.
            let invitation = Invitation::new()?;
            let child = split(parent, color, key, invitation, settings);
            invitation.withdraw();
            child?.iter().for_each(|child| out.set(child.publish()));
            Ok(())
        };
        Ok(Request::Setup(parent, Box::new(job)))
    })
}

fn split(
    parent: &Comm,
    color: c_int,
    key: c_int,
    own: Invitation,
    settings: Settings,
) -> Result<Option<Arc<Comm>>> {
    let note = [color as u64, key as u64, own.process, own.descriptor, own.nonce];
    let notes = rendezvous::share(parent.connected()?, note, &parent.aborted)?;
    if color == SPLIT_NO_COLOR {
        return Ok(None);
    }
    let mut members: Vec<_> = (0..parent.ranks).filter(|&rank| notes[rank][0] == note[0]).collect();
    members.sort_by_key(|&rank| notes[rank][1] as c_int);
    let rank = members.iter().take_while(|&&member| member != parent.rank).count();
    let [_, _, process, descriptor, nonce] = notes[members[0]];
    let invitation = Invitation { process, descriptor, nonce };
    let child = Comm::new(rank, members.len(), settings);
    connect(&child, invitation.join(rank, members.len(), &parent.aborted)?)?;
    Ok(Some(child))
}

pub fn comm_finalize(comm: RawComm) -> Result<Status> {
    Comm::usable(comm)?.finalized.store(true, SeqCst);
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
