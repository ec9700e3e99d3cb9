//! The NCCL C ABI, which RCCL, MSCCL and the reference share.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

pub use crate::model::status::*;
use crate::model::{ConfigField, ConfigValue, Datatype, Named, Op, Version};

pub type RawComm = *mut c_void;
pub type RawStream = *mut c_void;
type Input = *const c_void;
type Output = *mut c_void;

pub const SPLIT_NO_COLOR: c_int = -1;
pub const SCALAR_ON_DEVICE: c_int = 0;
pub const SCALAR_ON_HOST: c_int = 1;
pub const WINDOW_SYMMETRIC: c_int = 1;
pub const SHRINK_ABORT: c_int = 1;
pub const SUSPEND_MEMORY: c_int = 1;
pub const STAT_IS_SUSPENDED: c_int = 1;

/// `ncclWaitSignalDesc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WaitDescriptor {
    pub count: c_int,
    pub peer: c_int,
    pub signal: c_int,
    pub context: c_int,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct UniqueId(pub [u8; 128]);

/// `ncclConfig_t` as of 2.30.7. A library reads only the fields that both it and `version` have.
#[repr(C)]
pub struct Config {
    pub size: usize,
    pub magic: c_uint,
    pub version: c_uint,
    pub blocking: c_int,
    cga_cluster_size: c_int,
    min_ctas: c_int,
    pub max_ctas: c_int,
    net_name: *const c_char,
    split_share: c_int,
    traffic_class: c_int,
    comm_name: *const c_char,
    /// From `collnetEnable` on, in the order of [`ConfigField`].
    later: [c_int; 10],
}

impl Config {
    pub const MAGIC: c_uint = 0xcafe_beef;
    pub const UNSET: c_int = c_int::MIN;

    /// In the layout of 2.18.1, which every release from 2.14 on accepts.
    pub fn new(blocking: bool) -> Self {
        Self {
            size: offset_of!(Self, comm_name),
            magic: Self::MAGIC,
            version: 21801,
            blocking: blocking.into(),
            cga_cluster_size: Self::UNSET,
            min_ctas: Self::UNSET,
            max_ctas: Self::UNSET,
            net_name: std::ptr::null(),
            split_share: Self::UNSET,
            traffic_class: Self::UNSET,
            comm_name: std::ptr::null(),
            later: [Self::UNSET; 10],
        }
    }

    /// The library keeps pointers into `texts`, which must outlive the communicator.
    pub fn set(&mut self, field: ConfigField, value: &ConfigValue, texts: &mut Vec<CString>) {
        let Version(major, minor, patch) = field.since();
        self.version = self.version.max(major * 10_000 + minor * 100 + patch);
        self.size = if field > ConfigField::TrafficClass { size_of::<Self>() } else { self.size };
        let (number, text) = match value {
            ConfigValue::Number(number) => (*number, std::ptr::null()),
            ConfigValue::Text(text) => {
                texts.push(CString::new(text.as_str()).expect("the reader refuses a zero byte"));
                (Self::UNSET, texts[texts.len() - 1].as_ptr())
            }
        };
        match field {
            ConfigField::CgaClusterSize => self.cga_cluster_size = number,
            ConfigField::MinCtas => self.min_ctas = number,
            ConfigField::MaxCtas => self.max_ctas = number,
            ConfigField::NetName => self.net_name = text,
            ConfigField::SplitShare => self.split_share = number,
            ConfigField::TrafficClass => self.traffic_class = number,
            ConfigField::CommName => self.comm_name = text,
            _ => self.later[field as usize - ConfigField::CollnetEnable as usize] = number,
        }
    }
}

pub fn datatype_code(datatype: Datatype) -> c_int {
    match datatype {
        Datatype::I8 => 0,
        Datatype::U8 => 1,
        Datatype::I32 => 2,
        Datatype::U32 => 3,
        Datatype::I64 => 4,
        Datatype::U64 => 5,
        Datatype::F16 => 6,
        Datatype::F32 => 7,
        Datatype::F64 => 8,
        Datatype::Bf16 => 9,
        Datatype::E4M3 => 10,
        Datatype::E5M2 => 11,
    }
}

pub fn datatype_of(code: c_int) -> Option<Datatype> {
    Datatype::ALL.iter().copied().find(|&datatype| datatype_code(datatype) == code)
}

/// None for PreMulSum, whose codes the library hands out.
pub fn op_code(op: Op) -> Option<c_int> {
    match op {
        Op::Sum => Some(0),
        Op::Prod => Some(1),
        Op::Max => Some(2),
        Op::Min => Some(3),
        Op::Avg => Some(4),
        Op::PreMulHost | Op::PreMulDevice => None,
    }
}

pub fn op_of(code: c_int) -> Option<Op> {
    Op::ALL.iter().copied().find(|&op| op_code(op) == Some(code))
}

macro_rules! function_table {
    (
        required { $($field:ident = $symbol:literal: fn($($arg:ty),*) -> $ret:ty;)+ }
        optional { $($opt:ident = $($spelling:literal)|+: fn($($opt_arg:ty),*) -> $opt_ret:ty;)+ }
    ) => {
        /// A library's entry points, whether found by `dlsym` or built in.
        #[derive(Clone, Copy)]
        pub struct Table {
            $(pub $field: unsafe extern "C" fn($($arg),*) -> $ret,)+
            $(pub $opt: Option<unsafe extern "C" fn($($opt_arg),*) -> $opt_ret>,)+
        }

        impl Table {
            pub fn address_of(&self, symbol: &str) -> Option<usize> {
                match symbol {
                    $($symbol => Some(self.$field as usize),)+
                    $($($spelling)|+ => self.$opt.map(|function| function as usize),)+
                    _ => None,
                }
            }

            /// Fails with the required symbols that `library` lacks.
            ///
            /// # Safety
            /// Its `nccl*` symbols must have NCCL's signatures, and it must never be unloaded.
            pub unsafe fn resolve(
                library: &libloading::os::unix::Library,
            ) -> Result<Self, Vec<&'static str>> {
                // SAFETY: the caller vouches for the signatures and the lifetime.
                unsafe {
                    let missing = || {
                        let absent = |name: &&str| library.get::<Output>(*name).is_err();
                        [$($symbol),+].into_iter().filter(absent).collect::<Vec<_>>()
                    };
                    Ok(Self {
                        $($field: *library.get($symbol).map_err(|_| missing())?,)+
                        $($opt: [$($spelling),+]
                            .into_iter()
                            .find_map(|name| library.get(name).ok().map(|symbol| *symbol)),)+
                    })
                }
            }
        }
    };
}

function_table! {
    required {
        get_version = "ncclGetVersion": fn(*mut c_int) -> Status;
        get_unique_id = "ncclGetUniqueId": fn(*mut UniqueId) -> Status;
        get_error_string = "ncclGetErrorString": fn(Status) -> *const c_char;
        comm_init_rank = "ncclCommInitRank": fn(*mut RawComm, c_int, UniqueId, c_int) -> Status;
        comm_destroy = "ncclCommDestroy": fn(RawComm) -> Status;
        comm_abort = "ncclCommAbort": fn(RawComm) -> Status;
        comm_get_async_error = "ncclCommGetAsyncError": fn(RawComm, *mut Status) -> Status;
        comm_count = "ncclCommCount": fn(RawComm, *mut c_int) -> Status;
        comm_user_rank = "ncclCommUserRank": fn(RawComm, *mut c_int) -> Status;
        group_start = "ncclGroupStart": fn() -> Status;
        group_end = "ncclGroupEnd": fn() -> Status;
        all_reduce = "ncclAllReduce":
            fn(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        reduce = "ncclReduce":
            fn(Input, Output, usize, c_int, c_int, c_int, RawComm, RawStream) -> Status;
        broadcast = "ncclBroadcast":
            fn(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        all_gather = "ncclAllGather": fn(Input, Output, usize, c_int, RawComm, RawStream) -> Status;
        reduce_scatter = "ncclReduceScatter":
            fn(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
    }
    optional {
        get_last_error = "ncclGetLastError": fn(RawComm) -> *const c_char;
        comm_init_all = "ncclCommInitAll": fn(*mut RawComm, c_int, *const c_int) -> Status;
        comm_init_rank_config = "ncclCommInitRankConfig":
            fn(*mut RawComm, c_int, UniqueId, c_int, *mut Config) -> Status;
        comm_finalize = "ncclCommFinalize": fn(RawComm) -> Status;
        comm_device = "ncclCommCuDevice": fn(RawComm, *mut c_int) -> Status;
        comm_split = "ncclCommSplit":
            fn(RawComm, c_int, c_int, *mut RawComm, *mut Config) -> Status;
        comm_init_rank_scalable = "ncclCommInitRankScalable":
            fn(*mut RawComm, c_int, c_int, c_int, *mut UniqueId, *mut Config) -> Status;
        comm_shrink = "ncclCommShrink":
            fn(RawComm, *mut c_int, c_int, *mut RawComm, *mut Config, c_int) -> Status;
        comm_revoke = "ncclCommRevoke": fn(RawComm, c_int) -> Status;
        comm_get_unique_id = "ncclCommGetUniqueId": fn(RawComm, *mut UniqueId) -> Status;
        comm_grow = "ncclCommGrow":
            fn(RawComm, c_int, *const UniqueId, c_int, *mut RawComm, *mut Config) -> Status;
        comm_suspend = "ncclCommSuspend": fn(RawComm, c_int) -> Status;
        comm_resume = "ncclCommResume": fn(RawComm) -> Status;
        comm_mem_stats = "ncclCommMemStats": fn(RawComm, c_int, *mut u64) -> Status;
        put_signal = "ncclPutSignal": fn(
            Input, usize, c_int, c_int, *mut c_void, usize, c_int, c_int, c_uint, RawComm, RawStream
        ) -> Status;
        signal = "ncclSignal": fn(c_int, c_int, c_int, c_uint, RawComm, RawStream) -> Status;
        wait_signal = "ncclWaitSignal": fn(c_int, *mut WaitDescriptor, RawComm, RawStream) -> Status;
        all_reduce_with_bias = "ncclAllReduceWithBias":
            fn(Input, Output, usize, c_int, c_int, RawComm, RawStream, Input) -> Status;
        bcast = "ncclBcast": fn(Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        send = "ncclSend": fn(Input, usize, c_int, c_int, RawComm, RawStream) -> Status;
        recv = "ncclRecv": fn(Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        gather = "ncclGather": fn(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        scatter = "ncclScatter":
            fn(Input, Output, usize, c_int, c_int, RawComm, RawStream) -> Status;
        all_to_all = "ncclAlltoAll" | "ncclAllToAll":
            fn(Input, Output, usize, c_int, RawComm, RawStream) -> Status;
        all_to_all_v = "ncclAlltoAllv" | "ncclAllToAllv": fn(
            Input, *const usize, *const usize, Output, *const usize, *const usize,
            c_int, RawComm, RawStream
        ) -> Status;
        create_premul_sum = "ncclRedOpCreatePreMulSum":
            fn(*mut c_int, *mut c_void, c_int, c_int, RawComm) -> Status;
        destroy_op = "ncclRedOpDestroy": fn(c_int, RawComm) -> Status;
        msccl_load = "mscclLoadAlgo": fn(*const c_char, *mut c_int, c_int) -> Status;
        msccl_run = "mscclRunAlgo": fn(
            Input, *const usize, *const usize, Output, *const usize, *const usize,
            usize, c_int, c_int, c_int, c_int, c_int, RawComm, RawStream
        ) -> Status;
        msccl_unload = "mscclUnloadAlgo": fn(c_int) -> Status;
        mem_alloc = "ncclMemAlloc": fn(*mut Output, usize) -> Status;
        mem_free = "ncclMemFree": fn(Output) -> Status;
        comm_register = "ncclCommRegister": fn(RawComm, Output, usize, *mut *mut c_void) -> Status;
        comm_deregister = "ncclCommDeregister": fn(RawComm, *mut c_void) -> Status;
        window_register = "ncclCommWindowRegister":
            fn(RawComm, Output, usize, *mut *mut c_void, c_int) -> Status;
        window_deregister = "ncclCommWindowDeregister": fn(RawComm, *mut c_void) -> Status;
    }
}
