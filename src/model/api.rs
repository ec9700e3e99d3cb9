//! The library's API as data: the table of collectives, and the names of functions and features.

use super::named_enum;

/// All that cclcheck knows of a collective, apart from which elements it moves where.
#[derive(Clone, Copy)]
pub struct Descriptor {
    pub input: Extent,
    pub output: Extent,
    pub root: Option<Root>,
    pub reduction: Option<Reduction>,
    pub in_place: InPlace,
    /// How often the bus bandwidth counts the share of the data that is on other ranks. At 0 it
    /// equals the algorithm's bandwidth.
    pub crossings: u32,
    /// Without one, the collective is always built from other calls.
    pub function: Option<Function>,
    /// If a library may lack it.
    pub feature: Option<Feature>,
    /// It amounts to sends and receives, which stand in for a function that is missing.
    pub is_messages: bool,
    /// The collective whose algorithm carries it out, if that is another.
    pub carrier: Option<Collective>,
}

/// How long a buffer is.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Count,
    CountForEachRank,
    /// A piece for each rank, each with a count of its own.
    Pieces,
    /// This rank's piece alone.
    OwnPiece,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    /// The other ranks' input is ignored.
    Gives,
    /// The other ranks' output is ignored.
    Takes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reduction {
    WithAnyOp,
    /// An i32 sum of one element.
    Token,
}

#[derive(Clone, Copy, PartialEq)]
pub enum InPlace {
    Never,
    /// In place, the shorter buffer is this rank's piece of the longer one.
    Optional,
    Always,
}

const PLAIN: Descriptor = Descriptor {
    input: Extent::Count,
    output: Extent::Count,
    root: None,
    reduction: None,
    in_place: InPlace::Optional,
    crossings: 1,
    function: None,
    feature: None,
    is_messages: false,
    carrier: None,
};

macro_rules! collectives {
    ($($(#[$meta:meta])* $variant:ident = $name:literal $(| $alias:literal)* {
        $($field:ident: $value:expr,)*
    })+) => {
        named_enum! {
            pub enum Collective: "collective" {
                $($(#[$meta])* $variant = $name $(| $alias)*,)+
            }
        }

        impl Collective {
            pub fn descriptor(self) -> &'static Descriptor {
                match self {
                    $(Self::$variant => &Descriptor { $($field: $value,)* ..PLAIN },)+
                }
            }
        }
    };
}

collectives! {
    AllReduce = "all_reduce" {
        reduction: Some(Reduction::WithAnyOp), crossings: 2, function: Some(Function::AllReduce),
    }
    Reduce = "reduce" {
        reduction: Some(Reduction::WithAnyOp), root: Some(Root::Takes), crossings: 0,
        function: Some(Function::Reduce),
    }
    Broadcast = "broadcast" | "bcast" {
        root: Some(Root::Gives), crossings: 0, function: Some(Function::Broadcast),
    }
    /// `ncclBcast`, the older form that takes one buffer.
    LegacyBroadcast = "legacy_broadcast" | "nccl_bcast" {
        root: Some(Root::Gives), in_place: InPlace::Always, crossings: 0,
        function: Some(Function::Bcast), feature: Some(Feature::LegacyBroadcast),
        carrier: Some(Collective::Broadcast),
    }
    AllGather = "all_gather" {
        output: Extent::CountForEachRank, function: Some(Function::AllGather),
    }
    ReduceScatter = "reduce_scatter" {
        input: Extent::CountForEachRank, reduction: Some(Reduction::WithAnyOp),
        function: Some(Function::ReduceScatter),
    }
    Gather = "gather" {
        output: Extent::CountForEachRank, root: Some(Root::Takes), is_messages: true,
        function: Some(Function::Gather), feature: Some(Feature::Gather),
    }
    Scatter = "scatter" {
        input: Extent::CountForEachRank, root: Some(Root::Gives), is_messages: true,
        function: Some(Function::Scatter), feature: Some(Feature::Scatter),
    }
    AllToAll = "all_to_all" {
        input: Extent::CountForEachRank, output: Extent::CountForEachRank,
        in_place: InPlace::Never, is_messages: true,
        function: Some(Function::AllToAll), feature: Some(Feature::AllToAll),
    }
    AllToAllV = "all_to_all_v" {
        input: Extent::Pieces, output: Extent::Pieces, in_place: InPlace::Never,
        is_messages: true, function: Some(Function::AllToAllV), feature: Some(Feature::AllToAllV),
    }
    AllGatherV = "all_gather_v" {
        input: Extent::OwnPiece, output: Extent::Pieces, carrier: Some(Collective::Broadcast),
    }
    SendRecv = "send_recv" | "p2p" {
        in_place: InPlace::Never, crossings: 0, is_messages: true,
        feature: Some(Feature::SendRecv),
    }
    /// No rank can finish it before all have entered.
    Barrier = "barrier" {
        reduction: Some(Reduction::Token), in_place: InPlace::Never, crossings: 2,
        carrier: Some(Collective::AllReduce),
    }
}

impl Collective {
    /// Whether it takes an op.
    pub fn reduces(self) -> bool {
        self.descriptor().reduction == Some(Reduction::WithAnyOp)
    }

    pub fn has_root(self) -> bool {
        self.descriptor().root.is_some()
    }

    pub fn has_one_buffer(self) -> bool {
        self.descriptor().in_place == InPlace::Always
    }

    /// Whether ranks other than the root pass a buffer that the library must ignore.
    pub fn has_unused_buffer(self) -> bool {
        self.has_root() && !self.has_one_buffer()
    }

    /// Whether the API offers a choice between in place and out of place.
    pub fn has_placement(self) -> bool {
        self.descriptor().in_place == InPlace::Optional
    }

    /// Whether counts differ by rank.
    pub fn has_shape(self) -> bool {
        self.descriptor().output == Extent::Pieces
    }

    pub fn carrier(self) -> Self {
        self.descriptor().carrier.unwrap_or(self)
    }
}

named_enum! {
    /// A function of the library.
    pub enum Function: "function" {
        GetVersion = "ncclGetVersion",
        GetUniqueId = "ncclGetUniqueId",
        InitRank = "ncclCommInitRank",
        InitRankConfig = "ncclCommInitRankConfig",
        InitAll = "ncclCommInitAll",
        Split = "ncclCommSplit",
        Finalize = "ncclCommFinalize",
        Destroy = "ncclCommDestroy",
        Abort = "ncclCommAbort",
        GetAsyncError = "ncclCommGetAsyncError",
        Count = "ncclCommCount",
        UserRank = "ncclCommUserRank",
        Device = "ncclCommCuDevice",
        GroupStart = "ncclGroupStart",
        GroupEnd = "ncclGroupEnd",
        AllReduce = "ncclAllReduce",
        AllReduceWithBias = "ncclAllReduceWithBias",
        Reduce = "ncclReduce",
        Broadcast = "ncclBroadcast",
        Bcast = "ncclBcast",
        AllGather = "ncclAllGather",
        ReduceScatter = "ncclReduceScatter",
        Gather = "ncclGather",
        Scatter = "ncclScatter",
        AllToAll = "ncclAlltoAll",
        AllToAllV = "ncclAlltoAllv",
        Send = "ncclSend",
        Recv = "ncclRecv",
        CreatePreMulSum = "ncclRedOpCreatePreMulSum",
        DestroyOp = "ncclRedOpDestroy",
        MemAlloc = "ncclMemAlloc",
        MemFree = "ncclMemFree",
        Register = "ncclCommRegister",
        Deregister = "ncclCommDeregister",
        WindowRegister = "ncclCommWindowRegister",
        WindowDeregister = "ncclCommWindowDeregister",
        InitRankScalable = "ncclCommInitRankScalable",
        Shrink = "ncclCommShrink",
        Revoke = "ncclCommRevoke",
        CommGetUniqueId = "ncclCommGetUniqueId",
        Grow = "ncclCommGrow",
        Suspend = "ncclCommSuspend",
        Resume = "ncclCommResume",
        MemStats = "ncclCommMemStats",
        PutSignal = "ncclPutSignal",
        Signal = "ncclSignal",
        WaitSignal = "ncclWaitSignal",
    }
}

named_enum! {
    /// A part of the API that not every library exports.
    pub enum Feature: "feature" {
        SendRecv = "send_recv",
        Gather = "gather",
        Scatter = "scatter",
        AllToAll = "all_to_all",
        AllToAllV = "all_to_all_v",
        LegacyBroadcast = "legacy_broadcast",
        PreMulSum = "premul_sum",
        NonBlocking = "non_blocking",
        Split = "split",
        MemAlloc = "mem_alloc",
        Register = "register",
        Window = "window",
        Msccl = "msccl",
        Bias = "bias",
        InitAll = "init_all",
        ScalableInit = "scalable_init",
        Shrink = "shrink",
        Revoke = "revoke",
        Grow = "grow",
        Suspend = "suspend",
        OneSided = "one_sided",
    }
}
