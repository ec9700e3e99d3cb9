# The tests of rccl-UnitTests (June 2026), under their own names and parameters.
#
# Its sweeps begin at one rank. With UT_MULTITHREADED=1 it makes all communicators on one thread and
# calls from others; `init: all` runs that way, and with each thread making its own.

suite: AllGather
defaults: {collective: all_gather, ranks: [1, each], init: all}
anchors:
  registered: &registered {datatypes: i32, counts: 2048, register: true, ranks: max}
tests:
  - name: OutOfPlace
    datatypes: [f16, f32]
    counts: [1048576, 500]
  - name: OutOfPlaceGraph
    datatypes: [bf16, f64, e4m3, e5m2]
    counts: 586
    graph: true
  - name: InPlace
    datatypes: i32
    counts: [104857, 264]
    in_place: true
  - name: InPlaceGraph
    datatypes: [i8, i64]
    counts: 958
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: u8
    counts: [1039203, 2500]
    memory: managed
  - name: ManagedMemGraph
    datatypes: [u32, u64]
    counts: 896
    memory: managed
    graph: true
  - {name: UserBufferRegistration, <<: *registered}
  - {name: ManagedMemUserBufferRegistration, <<: *registered, memory: managed}

---
suite: AllReduce
defaults: {collective: all_reduce, ranks: [1, each], init: all}
anchors:
  registered: &registered {datatypes: i32, counts: 2048, register: true, ranks: max}
  bias: &bias {bias: true, counts: [2048, 384]}
tests:
  - name: OutOfPlace
    datatypes: [f32, e4m3, e5m2]
    ops: sum
    counts: [393216, 384]
  - name: OutOfPlaceGraph
    datatypes: [f16, f64, e4m3, e5m2]
    ops: min
    counts: 12888
    graph: true
  - name: InPlace
    datatypes: [i32, i8]
    ops: prod
    counts: 384
    in_place: true
  - name: InPlaceGraph
    datatypes: [i32, e4m3, e5m2]
    ops: max
    counts: [393216, 12888, 384]
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: [u8, u64]
    ops: sum
    counts: 2500
    memory: managed
  - name: Channels
    datatypes: bf16
    ops: sum
    counts: [67108864, 1024]
    graph: both
    ranks: max
    env: {NCCL_MIN_NCHANNELS: [84, 112]}
    requires: {architectures: gfx94, min_gpus: 8, min_ranks: 8}
  - name: ManagedMemGraph
    datatypes: [f64, bf16]
    ops: sum
    counts: 4314
    memory: managed
    graph: true
  # Upstream has dropped this one.
  - name: DISABLED_Clique
    datatypes: all
    ops: [sum, prod, max, min, avg]
    counts: [1048576, 1024]
    in_place: both
    graph: both
    env: {RCCL_ENABLE_CLIQUE: 1}
  - name: PreMultScalar
    ops: [premul_device, premul_host]
    counts: [393216, 12288, 384]
  - {name: UserBufferRegistration, <<: *registered}
  - {name: ManagedMemUserBufferRegistration, <<: *registered, memory: managed}
  - {name: ROCTX, <<: *registered, env: {RCCL_LOG_ROCTX: 1}}
  - {name: BiasInt8_Sum, <<: *bias, datatypes: i8, ops: sum}
  - {name: BiasInt8_Max, <<: *bias, datatypes: i8, ops: max}
  - {name: BiasInt8_Min, <<: *bias, datatypes: i8, ops: min}
  - {name: BiasInt8_Prod, <<: *bias, datatypes: i8, ops: prod, counts: 64}
  - {name: BiasUint8_Sum, <<: *bias, datatypes: u8, ops: sum}
  - {name: BiasUint8_Max, <<: *bias, datatypes: u8, ops: max}
  - {name: BiasUint8_Min, <<: *bias, datatypes: u8, ops: min}
  - {name: BiasUint8_Prod, <<: *bias, datatypes: u8, ops: prod, counts: 64}
  - {name: BiasInt32_Sum, <<: *bias, datatypes: i32, ops: sum}
  - {name: BiasInt32_Max, <<: *bias, datatypes: i32, ops: max}
  - {name: BiasInt32_Min, <<: *bias, datatypes: i32, ops: min}
  - {name: BiasInt32_Prod, <<: *bias, datatypes: i32, ops: prod, counts: 32}
  - {name: BiasUint32_Sum, <<: *bias, datatypes: u32, ops: sum}
  - {name: BiasUint32_Max, <<: *bias, datatypes: u32, ops: max}
  - {name: BiasUint32_Min, <<: *bias, datatypes: u32, ops: min}
  - {name: BiasUint32_Prod, <<: *bias, datatypes: u32, ops: prod, counts: 32}
  - {name: BiasInt64_Sum, <<: *bias, datatypes: i64, ops: sum}
  - {name: BiasInt64_Max, <<: *bias, datatypes: i64, ops: max}
  - {name: BiasInt64_Min, <<: *bias, datatypes: i64, ops: min}
  - {name: BiasInt64_Prod, <<: *bias, datatypes: i64, ops: prod, counts: 64}
  - {name: BiasUint64_Sum, <<: *bias, datatypes: u64, ops: sum}
  - {name: BiasUint64_Max, <<: *bias, datatypes: u64, ops: max}
  - {name: BiasUint64_Min, <<: *bias, datatypes: u64, ops: min}
  - {name: BiasUint64_Prod, <<: *bias, datatypes: u64, ops: prod, counts: 64}
  - {name: BiasFloat32_Sum, <<: *bias, datatypes: f32, ops: sum}
  - {name: BiasFloat32_Max, <<: *bias, datatypes: f32, ops: max}
  - {name: BiasFloat32_Min, <<: *bias, datatypes: f32, ops: min}
  - {name: BiasFloat32_Prod, <<: *bias, datatypes: f32, ops: prod, counts: 64}
  - {name: BiasFloat64_Sum, <<: *bias, datatypes: f64, ops: sum}
  - {name: BiasFloat64_Max, <<: *bias, datatypes: f64, ops: max}
  - {name: BiasFloat64_Min, <<: *bias, datatypes: f64, ops: min}
  - {name: BiasFloat64_Prod, <<: *bias, datatypes: f64, ops: prod, counts: 64}

---
suite: AllToAll
defaults: {collective: all_to_all, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: [f16, f32]
    counts: [1048576, 1024]
  - name: OutOfPlaceGraph
    datatypes: [f64, bf16, e4m3, e5m2]
    counts: 5685
    graph: true
  - name: ManagedMem
    datatypes: u8
    counts: [393216, 1024]
    memory: managed
  - name: ManagedMemGraph
    datatypes: [u32, u64]
    counts: 1048576
    memory: managed
    graph: true
  - name: Channels
    datatypes: bf16
    counts: [67108864, 1024]
    graph: both
    ranks: max
    env: {NCCL_MIN_NCHANNELS: 112}
    requires: {architectures: gfx94, min_gpus: 8, min_ranks: 8}

---
suite: AllToAllv
defaults: {collective: all_to_all_v, shape: ramp, counts: 256, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: [i32, f64, f16]
    zeros: [0, 40]
  # The original captures no graph, despite its name. This runs both ways.
  - name: OutOfPlaceGraph
    datatypes: [f32, i8]
    zeros: [0, 60]
    graph: both

---
suite: Broadcast
defaults: {collective: broadcast, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: [f16, f32]
    counts: [1048576, 500]
  - name: OutOfPlaceGraph
    datatypes: [bf16, f64, e4m3, e5m2]
    counts: 586
    graph: true
  - name: InPlace
    datatypes: i32
    roots: 1
    counts: [104857, 264]
    in_place: true
  - name: InPlaceGraph
    datatypes: [i8, i64]
    roots: 1
    counts: 958
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: u8
    counts: [1039203, 2500]
    memory: managed
  - name: ManagedMemGraph
    datatypes: [u32, u64]
    counts: 896
    memory: managed
    graph: true

---
suite: Gather
defaults: {collective: gather, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: f32
    roots: 1
    counts: [1048576, 127]
  - name: OutOfPlaceGraph
    datatypes: [f16, f64]
    roots: 1
    counts: 924873
    graph: true
  - name: InPlace
    datatypes: [i8, i32]
    counts: 13576
    in_place: true
  - name: InPlaceGraph
    datatypes: [i64, f16]
    counts: 1048576
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: [u8, u32]
    roots: 1
    counts: 1051234
    memory: managed
  - name: ManagedMemGraph
    datatypes: u64
    roots: 1
    counts: 5231
    memory: managed
    graph: true

---
suite: GroupCall
defaults: {ranks: [1, each], init: all}
tests:
  - name: Identical
    calls: [all_reduce, all_reduce, all_reduce]
    counts: [1048576, 393216, 384]
  - name: Different
    calls: [broadcast, all_gather, reduce_scatter, all_reduce, gather, scatter, all_to_all]
    counts: 1048576
  - name: MixedDataType
    collective: all_reduce
    calls:
      - {datatype: f16, count: 1048576}
      - {datatype: f32, count: 393216}
      - {datatype: f64, count: 384}
  - name: Multistream
    counts: 1048576
    variants:
      - {name: calls2, streams: 2, calls: &two [all_reduce, all_reduce]}
      - {name: calls4, streams: 4, calls: [*two, *two]}
      - {name: calls6, streams: [6, 3], calls: [*two, *two, *two]}
  - name: MultiGroupCall
    repeats: 4
    groups:
      - graph: true
        datatype: f16
        calls: [{collective: all_reduce, count: 1250}, {collective: all_gather, count: 1048576}]
      - datatype: f32
        calls: [{collective: all_to_all, count: 384}, {collective: gather, count: 393216}]
      - graph: true
        datatype: bf16
        op: max
        calls: [{collective: broadcast, count: 1048576}, {collective: reduce_scatter, count: 127}]

---
suite: NonBlocking
defaults: {ranks: [1, each], init: all}
tests:
  - name: SingleCalls
    collective: [broadcast, reduce, all_gather, reduce_scatter, all_reduce, gather, scatter]
    counts: 1048576
    blocking: false

---
suite: ReduceScatter
defaults: {collective: reduce_scatter, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: f32
    ops: max
    counts: [393216, 384]
  - name: OutOfPlaceGraph
    datatypes: [f64, bf16, e4m3, e5m2]
    ops: max
    counts: 1048576
    graph: true
  - name: InPlace
    datatypes: i32
    ops: prod
    counts: 542357
    in_place: true
  - name: InPlaceGraph
    datatypes: [u8, f16]
    ops: min
    counts: 246
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: [i64, u8]
    ops: avg
    counts: 1024
    memory: managed
  - name: ManagedMemGraph
    datatypes: [u32, u64]
    ops: avg
    counts: 6485423
    memory: managed
    graph: true

---
suite: Reduce
defaults: {collective: reduce, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: f32
    ops: sum
    counts: [393216, 384]
  - name: OutOfPlaceGraph
    datatypes: [f16, f64, e4m3, e5m2]
    ops: min
    counts: 393216
    graph: true
  - name: InPlace
    datatypes: [i32, i8]
    ops: prod
    roots: 1
    counts: 384
    in_place: true
  - name: InPlaceGraph
    datatypes: [bf16, e4m3, e5m2]
    ops: max
    counts: 393216
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: u64
    ops: sum
    counts: [3524082, 2500]
    memory: managed
  - name: ManagedMemGraph
    datatypes: [f64, bf16]
    ops: sum
    counts: 4314
    memory: managed
    graph: true

---
suite: Scatter
defaults: {collective: scatter, ranks: [1, each], init: all}
tests:
  - name: OutOfPlace
    datatypes: f32
    roots: 1
    counts: [393216, 384]
  - name: OutOfPlaceGraph
    datatypes: [f64, bf16, e4m3, e5m2]
    roots: 1
    counts: 24658
    graph: true
  - name: InPlace
    datatypes: i32
    counts: [1048576, 1024]
    in_place: true
  - name: InPlaceGraph
    datatypes: [i8, f16]
    counts: 356
    in_place: true
    graph: true
  - name: ManagedMem
    datatypes: [i64, u8]
    counts: 948576
    memory: managed
  - name: ManagedMemGraph
    datatypes: [u32, u64]
    counts: 125
    memory: managed
    graph: true

---
suite: SendRecv
defaults: {collective: send_recv, datatypes: [i32, f16, f64], roots: each, peers: each, ranks: max,
           init: all}
tests:
  - name: SinglePairs
    counts: [1048576, 53327, 1024, 0]
    peers: [each, self]
  - name: UserBufferRegister
    counts: [1048576, 53327, 1024]
    peers: [each, self]
    memory: registered
    env: {RCCL_ENABLE_INTRANET: 1}

---
suite: Standalone
anchors:
  split: &split
    ranks: max
    init: all
    groups:
      - {collective: all_reduce, scope: child}
      - all_reduce
      - {collective: all_gather, scope: child}
tests:
  - {name: SplitComms_RankCheck, <<: *split, split: parity}
  - {name: SplitComms_OneColor, <<: *split, split: whole}
  - {name: SplitComms_Reduce, <<: *split, split: lower_half}
  - name: RegressionTiming
    collective: all_reduce
    datatypes: i32
    counts: 1250
    repeats: 25
    latency_limit: 5000us
    ranks: 2
    modes: [single, threads]
    pinned: true
    variants:
      - name: simple
        env: {NCCL_PROTO: Simple}
      - name: low_latency
        env: {NCCL_PROTO: [LL, LL128]}
        requires: {excluded_architectures: gfx12}
  - name: StackSize
    check: stack_size
  # Every communicator is asked for its device as it is made; `together` uses ncclCommInitAll.
  - name: CommCuDevice_Check
    collective: barrier
    ranks: [1, max]
    modes: threads
    init: all
    pinned: true
  - name: SplitComms_RankCheck_Basic_Failure
    check: null_queries
    ranks: max

---
suite: Register
tests:
  - name: ProcessIsolatedRegisterTests
    check: registration
    layouts: single/r1
    pinned: true
    env: {NCCL_LOCAL_REGISTER: [0, 1]}

---
suite: Recorder
defaults: {skip: "it tests RCCL's internals, which the C API cannot reach"}
tests: [{name: ParseBinary}, {name: ParseJson}, {name: VerifyMultithread}]

---
suite: ProxyTraceTestFixture
defaults: {skip: "it tests RCCL's internals, which the C API cannot reach"}
tests: [{name: nonEmptySingleton}, {name: addTraceOp}, {name: getMapSizeMB}, {name: updateTraceOp},
        {name: updateTraceOp2}]

---
suite: CollTraceUtilsTest
defaults: {skip: "it tests RCCL's internals, which the C API cannot reach"}
tests: [{name: aggregateResultsTest}, {name: EventQueueOperationTest},
        {name: EventQueueMultiThreadTest}, {name: getSizeMbTest}]
