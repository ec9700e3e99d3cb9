//! Making communicators from others: split, shrink and grow.

use std::ffi::c_int;
use std::sync::Arc;

use super::lifecycle::{connect, create, join, rank_count, settings};
use super::{Out, rank_among};
use crate::native::abi::{Config, RawComm, SHRINK_ABORT, SPLIT_NO_COLOR, Status, UniqueId};
use crate::reference::comm::{Comm, Settings};
use crate::reference::error::{Error, Result};
use crate::reference::group::{self, Job, Request};
use crate::reference::rendezvous::{self, Invitation, Note, Topic};

/// # Safety
/// `config` is null or an `ncclConfig_t` of any release.
unsafe fn inherited(parent: &Comm, config: *const Config) -> Result<Settings> {
    // SAFETY: the caller's promise.
    let own = if config.is_null() { parent.settings } else { unsafe { settings(config) }? };
    Ok(Settings { blocking: own.blocking, one_sided: own.one_sided, ..parent.settings })
}

/// Makes this rank's part of a communicator of these ranks of `parent`, in this order.
fn child_of(
    parent: &Comm,
    members: &[usize],
    invitation: Invitation,
    settings: Settings,
) -> Result<Arc<Comm>> {
    let rank = members.iter().take_while(|&&member| member != parent.rank).count();
    let child = Comm::new(rank, members.len(), settings);
    connect(&child, invitation.join(rank, members.len(), &parent.aborted)?)?;
    Ok(child)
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
        let parent = Comm::parent(parent)?;
        // SAFETY: NCCL's contract.
        let (out, settings) = unsafe { (Out::new(child)?, inherited(&parent, config)?) };
        out.set(std::ptr::null_mut());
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
    let notes = rendezvous::share(parent.connected()?, Topic::Split, note, &parent.aborted)?;
    if color == SPLIT_NO_COLOR {
        return Ok(None);
    }
    let mut members: Vec<_> = (0..parent.ranks).filter(|&rank| notes[rank][0] == note[0]).collect();
    members.sort_by_key(|&rank| notes[rank][1] as c_int);
    let [_, _, process, descriptor, nonce] = notes[members[0]];
    child_of(parent, &members, Invitation { process, descriptor, nonce }, settings).map(Some)
}

/// Like a split, but the excluded ranks take no part.
pub unsafe fn comm_shrink(
    parent: RawComm,
    excluded: *const c_int,
    count: c_int,
    child: *mut RawComm,
    config: *mut Config,
    flags: c_int,
) -> Result<Status> {
    group::submit(|| {
        let comm = Comm::open(parent)?;
        // SAFETY: NCCL's contract.
        let (out, settings) = unsafe { (Out::new(child)?, inherited(&comm, config)?) };
        out.set(std::ptr::null_mut());
        if excluded.is_null() || count <= 0 {
            return Err(Error::argument("no rank is excluded"));
        }
        let mut members = Vec::from_iter(0..comm.ranks);
        // SAFETY: as above.
        for &rank in unsafe { std::slice::from_raw_parts(excluded, count as usize) } {
            let rank = rank_among(comm.ranks, "excluded rank", rank)?;
            members.retain(|&member| member != rank);
        }
        if !members.contains(&comm.rank) {
            return Err(Error::argument("an excluded rank made the call"));
        }
        if flags & SHRINK_ABORT != 0 && comm.connected().is_ok() && !comm.is_at_rest() {
            comm.recover();
        }
        let job = move |parent: &Comm| {
            let segment = parent.connected()?;
            let invitation = if parent.rank == members[0] {
                Invitation::new().inspect(|own| own.offer(segment, &members[1..]))?
            } else {
                Invitation::offered_by(members[0], segment, &parent.aborted)?
            };
            out.set(child_of(parent, &members, invitation, settings)?.publish());
            Ok(())
        };
        Ok(Request::Setup(Comm::parent(parent)?, Box::new(job)))
    })
}

pub unsafe fn comm_get_unique_id(comm: RawComm, id: *mut UniqueId) -> Result<Status> {
    // SAFETY: NCCL's contract.
    Comm::parent(comm).and_then(|_| unsafe { super::get_unique_id(id) })
}

/// As in NCCL, this is like an init: the new communicator's own state tells when it has ended.
pub unsafe fn comm_grow(
    parent: RawComm,
    ranks: c_int,
    id: *const UniqueId,
    rank: c_int,
    grown: *mut RawComm,
    config: *mut Config,
) -> Result<Status> {
    let prepare = || -> Result<(_, Job)> {
        let ranks = rank_count(ranks)?;
        // SAFETY: NCCL's contract.
        let own = unsafe { id.as_ref() }.map(Invitation::from_id).transpose()?;
        if parent.is_null() {
            let own = own.ok_or_else(|| Error::argument("a new rank needs the id"))?;
            // SAFETY: as above.
            let settings = unsafe { settings(config) }?;
            let comm = Comm::new(rank_among(ranks, "rank", rank)?, ranks, settings);
            return Ok((comm, Box::new(move |comm| join(comm, own))));
        }
        let parent = Comm::parent(parent)?;
        if rank != -1 || ranks <= parent.ranks {
            let message = format!("a member must give rank -1 and over {} ranks", parent.ranks);
            return Err(Error::argument(message));
        }
        // SAFETY: as above.
        let comm = Comm::new(parent.rank, ranks, unsafe { inherited(&parent, config) }?);
        let note =
            own.map_or(Note::default(), |own| [1, 0, own.process, own.descriptor, own.nonce]);
        let job = move |comm: &Comm| {
            let notes = rendezvous::share(parent.connected()?, Topic::Grow, note, &comm.aborted)?;
            let Some(&[_, _, process, descriptor, nonce]) = notes.iter().find(|note| note[0] == 1)
            else {
                return Err(Error::usage("no member gave the id"));
            };
            join(comm, Invitation { process, descriptor, nonce })
        };
        Ok((comm, Box::new(job)))
    };
    // SAFETY: NCCL's contract.
    unsafe { create(grown, prepare) }
}
