//! Executes MSCCL algorithm files, as RCCL does. Only the reader is shared with the checker.

mod execution;
mod instructions;
mod session;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

pub use execution::{Execution, Launch};
use session::Session;

use super::comm::Comm;
use super::error::{Error, Result};
use super::log;
use crate::model::{Collective, Named, lock};
use crate::msccl::{self, Algorithm};

/// All that MSCCL keeps. Each communicator has its own, so ranks may share a process.
#[derive(Default)]
pub struct State {
    /// Those files of the directory that are for this many ranks, by name.
    files: OnceLock<Vec<Arc<Algorithm>>>,
    /// In order of first use, which is the same on every rank.
    sessions: Mutex<Vec<Arc<Session>>>,
}

/// What selection and execution need to know of a call.
#[derive(Clone, Copy)]
pub struct Call {
    pub collective: Collective,
    pub input: usize,
    pub output: usize,
    /// The call's count, in bytes.
    pub bytes: usize,
    pub element_bytes: usize,
}

impl Call {
    /// What a file's sizes and `nchunksperloop` refer to.
    fn loop_bytes(&self, ranks: usize) -> usize {
        use Collective::*;
        match self.collective {
            AllGather | ReduceScatter | AllToAll => self.bytes * ranks,
            _ => self.bytes,
        }
    }

    fn is_in_place(&self, rank: usize) -> bool {
        use Collective::*;
        let own = rank * self.bytes;
        match self.collective {
            AllGather | Gather => self.input == self.output.wrapping_add(own),
            ReduceScatter | Scatter => self.output == self.input.wrapping_add(own),
            _ => self.input == self.output,
        }
    }

    /// The sizes of the input and of the output.
    fn buffer_bytes(&self, ranks: usize) -> (usize, usize) {
        use Collective::*;
        let (one, all) = (self.bytes, self.bytes * ranks);
        match self.collective {
            AllGather | Gather => (one, all),
            ReduceScatter | Scatter => (all, one),
            AllToAll => (all, all),
            _ => (one, one),
        }
    }
}

pub fn load(path: &Path) -> Result<Arc<Algorithm>> {
    msccl::read_file(path).map(Arc::new).map_err(|cause| Error::usage(format!("MSCCL: {cause}")))
}

/// Reads every file of `MSCCL_ALGO_DIR`, whatever its suffix.
pub fn start(comm: &Comm) -> Result {
    let is_off = std::env::var_os("RCCL_MSCCL_ENABLE").is_some_and(|value| value == "0");
    let folder = std::env::var_os("MSCCL_ALGO_DIR").filter(|folder| !folder.is_empty() && !is_off);
    let Some(folder) = folder else { return Ok(()) };
    let listed = std::fs::read_dir(&folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> =
        listed.map_err(|cause| Error::system(&format!("read MSCCL_ALGO_DIR {folder:?}"), cause))?;
    paths.retain(|path| path.is_file());
    paths.sort();
    log::info(format_args!("Using MSCCL files from {}", folder.display()));
    let mut files = paths.iter().map(|path| load(path)).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.ranks as usize == comm.ranks);
    comm.msccl.files.get_or_init(|| files);
    log::info("MSCCL: Initialization finished");
    Ok(())
}

/// The first file that fits the call. Each rank decides for itself, and the root plays no part.
pub fn select(comm: &Comm, call: &Call) -> Option<Arc<Algorithm>> {
    let bytes = call.loop_bytes(comm.ranks);
    let fits = |file: &&Arc<Algorithm>| {
        file.collective == Some(call.collective)
            && file.placements().contains(&call.is_in_place(comm.rank))
            && file.sizes().contains(&(bytes as u64))
            && (bytes / call.element_bytes).is_multiple_of(file.chunks_per_loop as usize)
    };
    comm.msccl.files.get()?.iter().find(fits).cloned()
}

pub fn prepare(comm: &Comm, file: &Arc<Algorithm>, call: Call) -> Result<Launch> {
    let mut sessions = lock(&comm.msccl.sessions);
    if !sessions.iter().any(|session| Arc::ptr_eq(&session.file, file)) {
        let session = Session::new(file, comm.connected()?, sessions.last().map(|last| &**last))?;
        sessions.push(Arc::new(session));
    }
    let session = sessions.iter().find(|session| Arc::ptr_eq(&session.file, file));
    let session = Arc::clone(session.expect("it has just been added"));
    let steps =
        file.gpu(comm.rank as u32).into_iter().flat_map(|gpu| &gpu.blocks).flat_map(|b| &b.steps);
    let mask = steps.fold(0u8, |mask, step| mask | 1u8.checked_shl(step.kind as u32).unwrap_or(0));
    // RCCL counts protocols from LL, and has Simple last.
    let index = (file.protocol as usize + 2) % crate::model::Protocol::ALL.len();
    log::call(format_args!("MSCCL: typeMask {mask:x} fnIndex {index} Setup Kernel finished"));
    Ok(Launch::new(session, call, comm.ranks))
}
