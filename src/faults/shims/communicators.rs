//! The entry points that make, change and end a communicator.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use super::layer;
use crate::faults::Hook;
use crate::faults::history::Making;
use crate::model::{Function, lock};
use crate::native::abi::{self, Config, RawComm, Status, UniqueId};

/// Lets `call` make a communicator, and notes how it came to be.
///
/// # Safety
/// The pointers are as the API demands of `call`'s arguments.
unsafe fn make(
    by: Function,
    comm: *mut RawComm,
    parent: RawComm,
    config: *const Config,
    call: impl FnOnce() -> Status,
) -> Status {
    // SAFETY: the API demands a config or null.
    let config = unsafe { config.as_ref() };
    match config {
        Some(Config { blocking: 0, .. }) => layer().stand_aside(),
        _ if parent.is_null() => layer().before_init(),
        _ => {}
    }
    let making = Making {
        parent_rank: layer().place(parent as usize).map(|place| place.rank),
        max_ctas: config.and_then(|config| config.max_ctas.try_into().ok()),
        ..made_now(by)
    };
    // SAFETY: the library itself writes there when the group ends.
    unsafe { layer().note_making(comm, making) };
    layer().settle(call())
}

fn made_now(by: Function) -> Making {
    let (thread, after) = (Some(std::thread::current().id()), *lock(&layer().upsets));
    Making { by: Some(by), thread, after, ..Making::default() }
}

pub unsafe extern "C" fn comm_init_rank(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
) -> Status {
    let call = || forward!(comm_init_rank(comm, ranks, id, rank));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::InitRank, comm, null_mut(), null(), call) }
}

pub unsafe extern "C" fn comm_init_all(
    comms: *mut RawComm,
    ranks: c_int,
    on: *const c_int,
) -> Status {
    layer().before_init();
    for rank in 0..ranks as usize {
        // SAFETY: the API demands a place for each rank.
        unsafe { layer().note_making(comms.add(rank), made_now(Function::InitAll)) };
    }
    layer().settle(forward!(comm_init_all?(comms, ranks, on)))
}

pub unsafe extern "C" fn comm_init_rank_config(
    comm: *mut RawComm,
    ranks: c_int,
    id: UniqueId,
    rank: c_int,
    config: *mut Config,
) -> Status {
    let call = || forward!(comm_init_rank_config?(comm, ranks, id, rank, config));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::InitRankConfig, comm, null_mut(), config, call) }
}

pub unsafe extern "C" fn comm_init_rank_scalable(
    comm: *mut RawComm,
    ranks: c_int,
    rank: c_int,
    count: c_int,
    ids: *mut UniqueId,
    config: *mut Config,
) -> Status {
    let call = || forward!(comm_init_rank_scalable?(comm, ranks, rank, count, ids, config));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::InitRankScalable, comm, null_mut(), config, call) }
}

pub unsafe extern "C" fn comm_split(
    parent: RawComm,
    color: c_int,
    key: c_int,
    child: *mut RawComm,
    config: *mut Config,
) -> Status {
    let key = if let Hook::SplitKey(change) = layer().fault.hook { change(key) } else { key };
    let call = || forward!(comm_split?(parent, color, key, child, config));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::Split, child, parent, config, call) }
}

pub unsafe extern "C" fn comm_shrink(
    parent: RawComm,
    excluded: *mut c_int,
    count: c_int,
    child: *mut RawComm,
    config: *mut Config,
    flags: c_int,
) -> Status {
    if flags == abi::SHRINK_ABORT {
        layer().note_stop(parent as usize);
    }
    let call = || forward!(comm_shrink?(parent, excluded, count, child, config, flags));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::Shrink, child, parent, config, call) }
}

pub unsafe extern "C" fn comm_grow(
    parent: RawComm,
    ranks: c_int,
    id: *const UniqueId,
    rank: c_int,
    child: *mut RawComm,
    config: *mut Config,
) -> Status {
    let call = || forward!(comm_grow?(parent, ranks, id, rank, child, config));
    // SAFETY: the arguments are the caller's.
    unsafe { make(Function::Grow, child, parent, config, call) }
}

pub unsafe extern "C" fn comm_revoke(comm: RawComm, flags: c_int) -> Status {
    if let Hook::Revoke(act) = layer().fault.hook {
        act();
    }
    layer().note_stop(comm as usize);
    layer().note(comm as usize, |history| history.is_revoked = true);
    forward!(comm_revoke?(comm, flags))
}

pub unsafe extern "C" fn comm_resume(comm: RawComm) -> Status {
    layer().note(comm as usize, |history| history.has_resumed = true);
    forward!(comm_resume?(comm))
}

pub unsafe extern "C" fn comm_destroy(comm: RawComm) -> Status {
    if let Hook::Destroy(act) = layer().fault.hook
        && layer().place(comm as usize).is_some()
    {
        act();
    }
    layer().forget(comm as usize);
    forward!(comm_destroy(comm))
}

pub unsafe extern "C" fn comm_abort(comm: RawComm) -> Status {
    if let Hook::Abort(act) = layer().fault.hook
        && layer().place(comm as usize).is_some()
    {
        act();
    }
    layer().note_stop(comm as usize);
    lock(&layer().upsets).abort = true;
    layer().forget(comm as usize);
    forward!(comm_abort(comm))
}
