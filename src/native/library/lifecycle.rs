//! The calls that make, change and end a communicator.

use std::ffi::c_int;
use std::ptr::{null, null_mut};

use super::{Library, Progress};
use crate::model::{CommChange, Config, Function};
use crate::native::abi::{self, RawComm, UniqueId};
use crate::native::handles::{Comm, Place};
use crate::native::runtime::Result;

/// A communicator that may still be on its way.
type Made = Result<(Comm, Progress)>;

impl Library {
    /// Gives `make` the place for the handle, and the config or null.
    fn make(
        &self,
        config: Option<&Config>,
        make: impl FnOnce(*mut RawComm, *mut abi::Config) -> Result<Progress>,
    ) -> Made {
        let ((mut comm, out), mut raw) = (Comm::arriving(), abi::Config::new(self.is_blocking));
        config
            .into_iter()
            .flatten()
            .for_each(|(&field, value)| raw.set(field, value, &mut comm.texts));
        let progress = make(out, if config.is_some() { &raw mut raw } else { null_mut() })?;
        Ok((comm, progress))
    }

    /// With no parent to inherit it from, only a config can ask for a non-blocking communicator.
    fn or_non_blocking<'a>(&self, config: Option<&'a Config>) -> Option<&'a Config> {
        const EMPTY: &Config = &Config::new();
        config.or((!self.is_blocking).then_some(EMPTY))
    }

    pub fn init(&self, id: UniqueId, place: Place, config: Option<&Config>) -> Made {
        let (rank, ranks) = (place.rank as c_int, place.ranks as c_int);
        self.make(self.or_non_blocking(config), |out, config| match config.is_null() {
            true => call!(self, InitRank, comm_init_rank(out, ranks, id, rank)),
            false => {
                call!(self, InitRankConfig, comm_init_rank_config?(out, ranks, id, rank, config))
            }
        })
    }

    pub fn init_scalable(&self, ids: &[UniqueId], place: Place, config: Option<&Config>) -> Made {
        let (rank, ranks, mut ids) = (place.rank as c_int, place.ranks as c_int, ids.to_vec());
        let (count, first) = (ids.len() as c_int, ids.as_mut_ptr());
        self.make(self.or_non_blocking(config), |out, config| {
            call!(
                self,
                InitRankScalable,
                comm_init_rank_scalable?(out, ranks, rank, count, first, config)
            )
        })
    }

    /// One communicator for each entry of `devices`.
    pub fn init_all(&self, devices: &[u32]) -> Result<Vec<Comm>> {
        let mut comms = vec![null_mut(); devices.len()];
        let (out, count, list) = (comms.as_mut_ptr(), devices.len(), devices.as_ptr().cast());
        call!(self, InitAll, comm_init_all?(out, count as c_int, list))?;
        Ok(comms.into_iter().map(|comm| Comm { known: comm as usize, ..Comm::null() }).collect())
    }

    pub fn split(
        &self,
        parent: &Comm,
        color_and_key: Option<(i32, i32)>,
        config: Option<&Config>,
    ) -> Made {
        let (color, key) = color_and_key.unwrap_or((abi::SPLIT_NO_COLOR, 0));
        self.make(config, |out, config| {
            call!(self, Split, comm_split?(parent.raw(), color, key, out, config))
        })
    }

    /// `excluded` counts within the parent.
    pub fn shrink(
        &self,
        parent: &Comm,
        excluded: &[u32],
        aborts: bool,
        config: Option<&Config>,
    ) -> Made {
        let (mut excluded, flags) = (excluded.to_vec(), if aborts { abi::SHRINK_ABORT } else { 0 });
        let (count, first) = (excluded.len() as c_int, excluded.as_mut_ptr().cast());
        self.make(config, |out, config| {
            call!(self, Shrink, comm_shrink?(parent.raw(), first, count, out, config, flags))
        })
    }

    pub fn id_to_grow(&self, parent: &Comm) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        let out = &raw mut id;
        call!(self, CommGetUniqueId, comm_get_unique_id?(parent.raw(), out)).map(|_| id)
    }

    /// A newcomer has no parent. Of the members, only the one that made the id passes it.
    pub fn grow(
        &self,
        parent: Option<&Comm>,
        id: Option<&UniqueId>,
        place: Place,
        config: Option<&Config>,
    ) -> Made {
        let (id, ranks) = (id.map_or(null(), std::ptr::from_ref), place.ranks as c_int);
        let (parent, rank, config) = match parent {
            Some(parent) => (parent.raw(), -1, config),
            None => (null_mut(), place.rank as c_int, self.or_non_blocking(config)),
        };
        self.make(config, |out, config| {
            call!(self, Grow, comm_grow?(parent, ranks, id, rank, out, config))
        })
    }

    pub fn change(&self, comm: &Comm, change: CommChange) -> Result<Progress> {
        match change {
            CommChange::Suspend => {
                call!(self, Suspend, comm_suspend?(comm.raw(), abi::SUSPEND_MEMORY))
            }
            CommChange::Resume => call!(self, Resume, comm_resume?(comm.raw())),
            CommChange::Revoke => call!(self, Revoke, comm_revoke?(comm.raw(), 0)),
        }
    }

    pub fn is_suspended(&self, comm: &Comm) -> Result<bool> {
        let mut value = 0;
        let out = &raw mut value;
        call!(self, MemStats, comm_mem_stats?(comm.raw(), abi::STAT_IS_SUSPENDED, out))
            .map(|_| value != 0)
    }

    /// Does nothing on a library too old to have the call.
    pub fn finalize(&self, comm: &Comm) -> Result<Progress> {
        match self.table.comm_finalize {
            Some(_) => call!(self, Finalize, comm_finalize?(comm.raw())),
            None => Ok(Progress::Done),
        }
    }

    pub fn destroy(&self, comm: Comm) -> Result<()> {
        let raw = comm.raw();
        call!(self, Destroy, comm_destroy(raw))?;
        comm.slot.filter(|_| !raw.is_null()).into_iter().for_each(|slot| slot.release());
        Ok(())
    }

    pub fn abort(&self, comm: Comm) -> Result<()> {
        let raw = comm.raw();
        call!(self, Abort, comm_abort(raw))?;
        // Once it has told its place, its making is over.
        comm.slot
            .filter(|_| comm.place.get().is_some())
            .into_iter()
            .for_each(|slot| slot.release());
        Ok(())
    }
}
