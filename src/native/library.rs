//! The library under test, called through its function table.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::abi::{self, Config, Status, Table, UniqueId};
use super::request::{Entry, Request};
use super::runtime::{Address, Result};
use crate::model::{CallError, Feature, Function, Origin, Version, clipped};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Comm(pub usize);

impl Comm {
    pub const NULL: Self = Self(0);

    fn raw(self) -> abi::RawComm {
        self.0 as _
    }
}

/// Where the library stores a handle. It may do so after the call returns, from another thread, so
/// a slot must be kept until its group has ended and its communicator is ready.
#[derive(Default)]
pub struct Slot(Box<AtomicUsize>);

impl Slot {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Acquire)
    }

    fn pointer(&self) -> *mut *mut c_void {
        self.0.as_ptr().cast()
    }
}

#[derive(Clone, Copy)]
pub struct Observer {
    /// Told of each library call before it is made, and with `None` once it has returned.
    pub note_call: fn(Option<Function>),
    /// The library's words on a call that failed, given its last warning now and, if known, before.
    pub reason: fn(warning: &str, before: Option<&str>) -> Option<String>,
}

pub struct Library {
    table: Table,
    observer: Observer,
    /// Only calls on a non-blocking communicator may answer "in progress".
    pub is_blocking: bool,
}

/// Calls a function of the table, which may be optional, and turns its status into a `Result`.
macro_rules! call {
    ($self:ident, $function:ident, $entry:ident($($argument:expr),*)) => {
        call!($self, $function, Some($self.table.$entry), ($($argument),*))
    };
    ($self:ident, $function:ident, $entry:ident?($($argument:expr),*)) => {
        call!($self, $function, $self.table.$entry, ($($argument),*))
    };
    ($self:ident, $function:ident, $pointer:expr, ($($argument:expr),*)) => {
        // SAFETY: the table has the C signatures. Out-pointers are live locals or slots, and
        // handles and device addresses came from this library or its runtime.
        $self.invoke(Function::$function, $pointer.map(|f| move || unsafe { f($($argument),*) }))
    };
}

impl Library {
    pub fn new(table: Table, observer: Observer) -> Self {
        Self { table, observer, is_blocking: false }
    }

    fn invoke(&self, function: Function, call: Option<impl FnOnce() -> Status>) -> Result<()> {
        let Some(call) = call else {
            let message = "the library does not export this function".to_owned();
            let call = function.to_string();
            return Err(CallError { origin: Origin::Library, call, code: -1, message });
        };
        let earlier_warning = self.last_warning();
        (self.observer.note_call)(Some(function));
        let status = call();
        (self.observer.note_call)(None);
        match status {
            abi::SUCCESS => Ok(()),
            // Callers poll the communicator before they use it again.
            abi::IN_PROGRESS if !self.is_blocking => Ok(()),
            _ => Err(self.error(function, status, Some(&earlier_warning))),
        }
    }

    /// The library keeps one message for the whole process, and never clears it.
    fn last_warning(&self) -> String {
        // SAFETY: the function ignores its argument and gives a string that the library keeps.
        self.table.get_last_error.map_or(String::new(), |last| unsafe { text_at(last(null_mut())) })
    }

    /// For a function that is not in the table.
    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        let error = || self.error(function, status, None);
        if status == abi::SUCCESS { Ok(()) } else { Err(error()) }
    }

    fn error(
        &self,
        function: impl ToString,
        code: Status,
        earlier_warning: Option<&str>,
    ) -> CallError {
        // SAFETY: the function takes any code and gives a static string.
        let name = unsafe { text_at((self.table.get_error_string)(code)) };
        let message = match (self.observer.reason)(&self.last_warning(), earlier_warning) {
            Some(reason) => format!("{name}: {reason}"),
            None => name,
        };
        CallError { origin: Origin::Library, call: function.to_string(), code, message }
    }

    pub fn features(&self) -> BTreeSet<Feature> {
        let t = &self.table;
        let mem_alloc = t.mem_alloc.is_some() && t.mem_free.is_some();
        let register = t.comm_register.is_some() && t.comm_deregister.is_some();
        let window = t.window_register.is_some() && t.window_deregister.is_some();
        [
            (Feature::SendRecv, t.send.is_some() && t.recv.is_some()),
            (Feature::Gather, t.gather.is_some()),
            (Feature::Scatter, t.scatter.is_some()),
            (Feature::AllToAll, t.all_to_all.is_some()),
            (Feature::AllToAllV, t.all_to_all_v.is_some()),
            (Feature::LegacyBroadcast, t.bcast.is_some()),
            (Feature::PreMulSum, t.create_premul_sum.is_some() && t.destroy_op.is_some()),
            (Feature::NonBlocking, t.comm_init_rank_config.is_some()),
            (Feature::Split, t.comm_split.is_some()),
            (
                Feature::Msccl,
                t.msccl_load.is_some() && t.msccl_run.is_some() && t.msccl_unload.is_some(),
            ),
            (Feature::Bias, t.all_reduce_with_bias.is_some()),
            (Feature::MemAlloc, mem_alloc),
            (Feature::Register, mem_alloc && register),
            (Feature::Window, mem_alloc && window),
        ]
        .into_iter()
        .filter_map(|(feature, present)| present.then_some(feature))
        .collect()
    }

    /// Only a function that does nothing can load a file that cannot exist.
    pub fn loads_msccl_from_nowhere(&self) -> bool {
        let Some(load) = self.table.msccl_load else { return false };
        // SAFETY: the path is a C string, and the handle may be written.
        unsafe { load(c"/dev/null/none.xml".as_ptr(), &mut 0, 0) == abi::SUCCESS }
    }

    pub fn version(&self) -> Result<Version> {
        let mut code = 0;
        let out = &raw mut code;
        call!(self, GetVersion, get_version(out))?;
        Ok(Version::from_code(code as u32))
    }

    pub fn unique_id(&self) -> Result<UniqueId> {
        let mut id = UniqueId([0; 128]);
        let out = &raw mut id;
        call!(self, GetUniqueId, get_unique_id(out))?;
        Ok(id)
    }

    pub fn init(&self, slot: &Slot, id: UniqueId, place: Place, blocking: bool) -> Result<()> {
        let (out, rank, ranks) = (slot.pointer(), place.rank as c_int, place.ranks as c_int);
        if blocking {
            return call!(self, InitRank, comm_init_rank(out, ranks, id, rank));
        }
        let mut config = Config::new(false);
        let config = &raw mut config;
        call!(self, InitRankConfig, comm_init_rank_config?(out, ranks, id, rank, config))
    }

    pub fn has_init_all(&self) -> bool {
        self.table.comm_init_all.is_some()
    }

    /// One communicator for each entry of `devices`.
    pub fn init_all(&self, devices: &[u32]) -> Result<Vec<Comm>> {
        let mut comms = vec![null_mut(); devices.len()];
        let (out, count, list) = (comms.as_mut_ptr(), devices.len(), devices.as_ptr().cast());
        call!(self, InitAll, comm_init_all?(out, count as c_int, list))?;
        Ok(comms.into_iter().map(|comm| Comm(comm as usize)).collect())
    }

    pub fn split(&self, parent: Comm, color_and_key: Option<(i32, i32)>, to: &Slot) -> Result<()> {
        let (color, key) = color_and_key.unwrap_or((abi::SPLIT_NO_COLOR, 0));
        call!(self, Split, comm_split?(parent.raw(), color, key, to.pointer(), null_mut()))
    }

    /// Does nothing on a library too old to have the call.
    pub fn finalize(&self, comm: Comm) -> Result<()> {
        match self.table.comm_finalize {
            Some(_) => call!(self, Finalize, comm_finalize?(comm.raw())),
            None => Ok(()),
        }
    }

    pub fn destroy(&self, comm: Comm) -> Result<()> {
        call!(self, Destroy, comm_destroy(comm.raw()))
    }

    pub fn abort(&self, comm: Comm) -> Result<()> {
        call!(self, Abort, comm_abort(comm.raw()))
    }

    /// False while a non-blocking call is in progress. Polled, so the observer is not told.
    pub fn is_ready(&self, comm: Comm) -> Result<bool> {
        let mut state = abi::SUCCESS;
        // SAFETY: the communicator came from this library, and `state` outlives the call.
        let status = unsafe { (self.table.comm_get_async_error)(comm.raw(), &mut state) };
        match if status == abi::SUCCESS { state } else { status } {
            abi::SUCCESS => Ok(true),
            abi::IN_PROGRESS => Ok(false),
            code => Err(self.error(Function::GetAsyncError, code, None)),
        }
    }

    pub fn place(&self, comm: Comm) -> Result<Place> {
        Ok(Place { rank: self.user_rank(comm)?, ranks: self.count(comm)? })
    }

    pub fn user_rank(&self, comm: Comm) -> Result<u32> {
        let mut rank = -1;
        let out = &raw mut rank;
        call!(self, UserRank, comm_user_rank(comm.raw(), out)).map(|()| rank as u32)
    }

    pub fn count(&self, comm: Comm) -> Result<u32> {
        let mut ranks = -1;
        let out = &raw mut ranks;
        call!(self, Count, comm_count(comm.raw(), out)).map(|()| ranks as u32)
    }

    /// `None` if the library has no call that tells.
    pub fn device(&self, comm: Comm) -> Option<Result<u32>> {
        self.table.comm_device?;
        let mut device = -1;
        let out = &raw mut device;
        Some(call!(self, Device, comm_device?(comm.raw(), out)).map(|()| device as u32))
    }

    pub fn group_start(&self) -> Result<()> {
        call!(self, GroupStart, group_start())
    }

    pub fn group_end(&self) -> Result<()> {
        call!(self, GroupEnd, group_end())
    }

    pub fn enqueue(&self, request: &Request) -> Result<()> {
        let &Request { count: n, datatype: dt, op, root, .. } = request;
        let (from, to) = (request.input as *const c_void, request.output as *mut c_void);
        let (c, s) = (request.comm.raw(), request.stream.0 as abi::RawStream);
        match request.entry {
            Entry::AllReduce => call!(self, AllReduce, all_reduce(from, to, n, dt, op, c, s)),
            Entry::AllReduceWithBias => {
                let bias = request.bias as *const c_void;
                call!(
                    self,
                    AllReduceWithBias,
                    all_reduce_with_bias?(from, to, n, dt, op, c, s, bias)
                )
            }
            Entry::Reduce => call!(self, Reduce, reduce(from, to, n, dt, op, root, c, s)),
            Entry::Broadcast => call!(self, Broadcast, broadcast(from, to, n, dt, root, c, s)),
            Entry::Bcast => call!(self, Bcast, bcast?(to, n, dt, root, c, s)),
            Entry::AllGather => call!(self, AllGather, all_gather(from, to, n, dt, c, s)),
            Entry::ReduceScatter => {
                call!(self, ReduceScatter, reduce_scatter(from, to, n, dt, op, c, s))
            }
            Entry::Gather => call!(self, Gather, gather?(from, to, n, dt, root, c, s)),
            Entry::Scatter => call!(self, Scatter, scatter?(from, to, n, dt, root, c, s)),
            Entry::AllToAll => call!(self, AllToAll, all_to_all?(from, to, n, dt, c, s)),
            Entry::AllToAllV => {
                let [sent, sent_at, received, received_at] = [
                    request.sends.counts.as_ptr(),
                    request.sends.offsets.as_ptr(),
                    request.receives.counts.as_ptr(),
                    request.receives.offsets.as_ptr(),
                ];
                call!(
                    self,
                    AllToAllV,
                    all_to_all_v?(from, sent, sent_at, to, received, received_at, dt, c, s)
                )
            }
            Entry::Send => call!(self, Send, send?(from, n, dt, root, c, s)),
            Entry::Recv => call!(self, Recv, recv?(to, n, dt, root, c, s)),
        }
    }

    pub fn create_premul_sum(&self, scalar: Scalar, datatype: c_int, comm: Comm) -> Result<c_int> {
        let (mut op, mut on_host) = (0, 0u64);
        let (address, residence) = match scalar {
            Scalar::OnDevice(address) => (address as *mut c_void, abi::SCALAR_ON_DEVICE),
            Scalar::OnHost(bits) => {
                on_host = u64::from_ne_bytes(bits);
                ((&raw mut on_host).cast(), abi::SCALAR_ON_HOST)
            }
        };
        let out = &raw mut op;
        let made = call!(
            self,
            CreatePreMulSum,
            create_premul_sum?(out, address, datatype, residence, comm.raw())
        );
        // A library that reads the host scalar later than it may must not find it still there.
        *std::hint::black_box(&mut on_host) = 0;
        made.map(|()| op)
    }

    pub fn destroy_op(&self, op: c_int, comm: Comm) -> Result<()> {
        call!(self, DestroyOp, destroy_op?(op, comm.raw()))
    }

    pub fn allocate(&self, bytes: usize) -> Result<Address> {
        let slot = Slot::default();
        let out = slot.pointer();
        call!(self, MemAlloc, mem_alloc?(out, bytes)).map(|()| slot.get())
    }

    pub fn free(&self, address: Address) -> Result<()> {
        call!(self, MemFree, mem_free?(address as _))
    }

    pub fn register(&self, comm: Comm, address: Address, bytes: usize, to: &Slot) -> Result<()> {
        call!(self, Register, comm_register?(comm.raw(), address as _, bytes, to.pointer()))
    }

    pub fn deregister(&self, comm: Comm, handle: &Slot) -> Result<()> {
        call!(self, Deregister, comm_deregister?(comm.raw(), handle.get() as _))
    }

    pub fn open_window(&self, comm: Comm, address: Address, bytes: usize, to: &Slot) -> Result<()> {
        let (comm, flags) = (comm.raw(), abi::WINDOW_SYMMETRIC);
        call!(
            self,
            WindowRegister,
            window_register?(comm, address as _, bytes, to.pointer(), flags)
        )
    }

    pub fn close_window(&self, comm: Comm, window: &Slot) -> Result<()> {
        call!(self, WindowDeregister, window_deregister?(comm.raw(), window.get() as _))
    }
}

/// # Safety
/// `pointer` is null or a C string.
unsafe fn text_at(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    clipped(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim())
}

/// A rank's place in a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Scalar {
    OnHost([u8; 8]),
    OnDevice(Address),
}
