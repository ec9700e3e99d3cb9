//! The library under test, called through its function table.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use super::abi::{self, Status, Table, UniqueId, WaitDescriptor};
use super::handles::{Comm, LibraryMemory, Place, Registration};
use super::memory::Span;
use super::request::{RawRequest, Request};
use super::runtime::Result;
use crate::model::{CallError, Collective, Feature, Function, Named, Origin, Version, clipped};

/// Whether a call has done its work, or has answered "in progress".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    #[default]
    Done,
    Pending,
}

#[derive(Clone, Copy)]
pub struct Observer {
    /// Told of each library call before it is made, and with `None` once it has returned.
    pub note_call: fn(Option<Function>),
    /// The library's words on a call that failed, given its last warning.
    pub reason: fn(warning: &str) -> Option<String>,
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

mod lifecycle;

impl Library {
    pub fn new(table: Table, observer: Observer) -> Self {
        Self { table, observer, is_blocking: true }
    }

    fn invoke(
        &self,
        function: Function,
        call: Option<impl FnOnce() -> Status>,
    ) -> Result<Progress> {
        let Some(call) = call else {
            return Err(not_made(function, "the library does not export this function"));
        };
        (self.observer.note_call)(Some(function));
        let status = call();
        (self.observer.note_call)(None);
        match status {
            abi::SUCCESS => Ok(Progress::Done),
            abi::IN_PROGRESS if !self.is_blocking => Ok(Progress::Pending),
            _ => Err(self.error(function, status)),
        }
    }

    /// For a function that is not in the table.
    pub fn check(&self, function: &str, status: Status) -> Result<()> {
        if status == abi::SUCCESS { Ok(()) } else { Err(self.error(function, status)) }
    }

    /// The library keeps one last warning for the whole process, which other threads may be
    /// writing. So it is read only here, once a call has failed.
    fn error(&self, function: impl ToString, code: Status) -> CallError {
        // SAFETY: one function takes any code and the other ignores its argument. Each gives a
        // string that the library keeps.
        let (name, warning) = unsafe {
            let warning = self.table.get_last_error.map(|last| text_at(last(null_mut())));
            (text_at((self.table.get_error_string)(code)), warning.unwrap_or_default())
        };
        let message = match (self.observer.reason)(&warning) {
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
            (Feature::PreMulSum, t.create_premul_sum.is_some() && t.destroy_op.is_some()),
            (Feature::NonBlocking, t.comm_init_rank_config.is_some()),
            (Feature::Split, t.comm_split.is_some()),
            (
                Feature::Msccl,
                t.msccl_load.is_some() && t.msccl_run.is_some() && t.msccl_unload.is_some(),
            ),
            (Feature::InitAll, t.comm_init_all.is_some()),
            (Feature::ScalableInit, t.comm_init_rank_scalable.is_some()),
            (Feature::Shrink, t.comm_shrink.is_some()),
            (Feature::Revoke, t.comm_revoke.is_some()),
            (Feature::Grow, t.comm_grow.is_some() && t.comm_get_unique_id.is_some()),
            (
                Feature::Suspend,
                t.comm_suspend.is_some() && t.comm_resume.is_some() && t.comm_mem_stats.is_some(),
            ),
            (
                Feature::OneSided,
                window && t.put_signal.is_some() && t.signal.is_some() && t.wait_signal.is_some(),
            ),
            (Feature::Bias, t.all_reduce_with_bias.is_some()),
            (Feature::MemAlloc, mem_alloc),
            (Feature::Register, mem_alloc && register),
            (Feature::Window, mem_alloc && window),
        ]
        .into_iter()
        .chain(
            Collective::ALL
                .iter()
                .map(|it| it.descriptor())
                .filter_map(|it| Some((it.feature?, t.address_of(it.function?.name()).is_some()))),
        )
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

    /// False while a non-blocking call is in progress. Polled, so the observer is not told.
    pub fn is_ready(&self, comm: &Comm) -> Result<bool> {
        let mut state = abi::SUCCESS;
        // SAFETY: the communicator came from this library, and `state` outlives the call.
        let status = unsafe { (self.table.comm_get_async_error)(comm.raw(), &mut state) };
        match if status == abi::SUCCESS { state } else { status } {
            abi::SUCCESS => Ok(true),
            abi::IN_PROGRESS => Ok(false),
            code => Err(self.error(Function::GetAsyncError, code)),
        }
    }

    pub fn place(&self, comm: &Comm) -> Result<Place> {
        let place = Place { rank: self.user_rank(comm)?, ranks: self.count(comm)? };
        comm.place.get_or_init(|| place);
        Ok(place)
    }

    pub fn user_rank(&self, comm: &Comm) -> Result<u32> {
        let mut rank = -1;
        let out = &raw mut rank;
        call!(self, UserRank, comm_user_rank(comm.raw(), out)).map(|_| rank as u32)
    }

    pub fn count(&self, comm: &Comm) -> Result<u32> {
        let mut ranks = -1;
        let out = &raw mut ranks;
        call!(self, Count, comm_count(comm.raw(), out)).map(|_| ranks as u32)
    }

    /// `None` if the library has no call that tells.
    pub fn device(&self, comm: &Comm) -> Option<Result<u32>> {
        self.table.comm_device?;
        let mut device = -1;
        let out = &raw mut device;
        Some(call!(self, Device, comm_device?(comm.raw(), out)).map(|_| device as u32))
    }

    pub fn group_start(&self) -> Result<()> {
        call!(self, GroupStart, group_start()).map(drop)
    }

    pub fn group_end(&self) -> Result<Progress> {
        call!(self, GroupEnd, group_end())
    }

    pub fn enqueue(&self, request: Request) -> Result<Progress> {
        let comm = request.comm;
        if !comm.is_null()
            && !request.fits(comm.place.get().map_or_else(|| self.place(comm), |it| Ok(*it))?)
        {
            return Err(not_made(
                request.entry,
                "cclcheck was about to pass a buffer that is too short",
            ));
        }
        // SAFETY: the handles are alive, and the buffers are allocated and long enough.
        unsafe { self.enqueue_raw(&request.into_raw()) }
    }

    /// # Safety
    /// The arguments keep to the C API.
    pub unsafe fn enqueue_raw(&self, request: &RawRequest) -> Result<Progress> {
        let &RawRequest { count: n, datatype: dt, op, root, .. } = request;
        let (from, to) = (request.input as *const c_void, request.output as *mut c_void);
        let (c, s) = (request.comm as abi::RawComm, request.stream as abi::RawStream);
        match request.entry {
            Function::AllReduce => call!(self, AllReduce, all_reduce(from, to, n, dt, op, c, s)),
            Function::AllReduceWithBias => {
                let bias = request.bias as *const c_void;
                call!(
                    self,
                    AllReduceWithBias,
                    all_reduce_with_bias?(from, to, n, dt, op, c, s, bias)
                )
            }
            Function::Reduce => call!(self, Reduce, reduce(from, to, n, dt, op, root, c, s)),
            Function::Broadcast => call!(self, Broadcast, broadcast(from, to, n, dt, root, c, s)),
            Function::Bcast => call!(self, Bcast, bcast?(to, n, dt, root, c, s)),
            Function::AllGather => call!(self, AllGather, all_gather(from, to, n, dt, c, s)),
            Function::ReduceScatter => {
                call!(self, ReduceScatter, reduce_scatter(from, to, n, dt, op, c, s))
            }
            Function::Gather => call!(self, Gather, gather?(from, to, n, dt, root, c, s)),
            Function::Scatter => call!(self, Scatter, scatter?(from, to, n, dt, root, c, s)),
            Function::AllToAll => call!(self, AllToAll, all_to_all?(from, to, n, dt, c, s)),
            Function::AllToAllV => {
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
            Function::Send => call!(self, Send, send?(from, n, dt, root, c, s)),
            Function::Recv => call!(self, Recv, recv?(to, n, dt, root, c, s)),
            Function::PutSignal => {
                let (window, offset) = (request.window.0 as *mut c_void, request.window.1);
                call!(
                    self,
                    PutSignal,
                    put_signal?(from, n, dt, root, window, offset, 0, 0, 0, c, s)
                )
            }
            Function::Signal => call!(self, Signal, signal?(root, 0, 0, 0, c, s)),
            Function::WaitSignal => {
                let describe =
                    |&(peer, count)| WaitDescriptor { count, peer, signal: 0, context: 0 };
                let mut all = Vec::from_iter(request.waits.iter().map(describe));
                let (count, first) = (all.len() as c_int, all.as_mut_ptr());
                call!(self, WaitSignal, wait_signal?(count, first, c, s))
            }
            other => Err(not_made(other, "cclcheck cannot enqueue this function")),
        }
    }

    pub fn create_premul_sum(&self, scalar: Scalar, datatype: c_int, comm: &Comm) -> Result<c_int> {
        let (mut op, mut on_host) = (0, 0u64);
        let (address, residence) = match scalar {
            Scalar::OnDevice(span) => (span.address() as *mut c_void, abi::SCALAR_ON_DEVICE),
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
        made.map(|_| op)
    }

    pub fn destroy_op(&self, op: c_int, comm: &Comm) -> Result<()> {
        call!(self, DestroyOp, destroy_op?(op, comm.raw())).map(drop)
    }

    pub fn allocate(&self, bytes: usize) -> Result<LibraryMemory> {
        let mut address = null_mut();
        let out = &raw mut address;
        call!(self, MemAlloc, mem_alloc?(out, bytes))?;
        Ok(LibraryMemory { address: address as usize, bytes })
    }

    pub fn free(&self, memory: LibraryMemory) -> Result<()> {
        call!(self, MemFree, mem_free?(memory.address as _)).map(drop)
    }

    pub fn register(
        &self,
        comm: &Comm,
        span: Span,
        is_window: bool,
    ) -> Result<(Registration, Progress)> {
        let (comm, address, bytes) = (comm.raw(), span.address() as *mut c_void, span.bytes());
        let registration =
            Registration { comm: comm as usize, is_window, ..Registration::default() };
        let (out, flags) = (registration.slot.pointer(), abi::WINDOW_SYMMETRIC);
        let progress = match is_window {
            true => call!(self, WindowRegister, window_register?(comm, address, bytes, out, flags)),
            false => call!(self, Register, comm_register?(comm, address, bytes, out)),
        };
        Ok((registration, progress?))
    }

    pub fn deregister(&self, comm: &Comm, registration: Registration) -> Result<Progress> {
        let (comm, handle) = (comm.raw(), registration.handle() as *mut c_void);
        assert!(
            handle.is_null() || registration.comm == comm as usize,
            "it is another communicator's"
        );
        let progress = match registration.is_window {
            true => call!(self, WindowDeregister, window_deregister?(comm, handle)),
            false => call!(self, Deregister, comm_deregister?(comm, handle)),
        }?;
        // The library has written the slot, or is not going to.
        if !handle.is_null() || !registration.is_window {
            registration.slot.release();
        }
        Ok(progress)
    }
}

fn not_made(function: Function, why: &str) -> CallError {
    CallError {
        origin: Origin::Library,
        call: function.to_string(),
        code: -1,
        message: why.to_owned(),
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

#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    OnHost([u8; 8]),
    OnDevice(Span<'a>),
}
