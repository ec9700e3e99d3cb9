# What a bare `cclcheck` runs: hostile, but quick.
#
# Starting a layout costs seconds on a GPU, so all tests draw on the same few. One rank and two
# processes get every wide test, because older NCCL can run nothing else on a single GPU.
# Processes take turns there, at milliseconds a repetition, so the products run in the other modes.

suite: Sweep
defaults:
  layouts: [single/r1, processes/r2, threads/r3, single/max]
anchors:
  pairs: &pairs
    combine: pairwise
    collective: all
    datatypes: all
    ops: all
    roots: each
    shape: all
    in_place: both
    null_unused: both
    input_offsets: [0, 1, 3]
    output_offsets: [0, 1, 2]
    graph: both
  everywhere: &everywhere [single/r1, processes/r2, threads/r3, threads/r5, threads/r8, single/max]
  whole: &whole [all_reduce, reduce, broadcast, legacy_broadcast, send_recv]
  pieces: &pieces [all_gather, reduce_scatter, gather, scatter, all_to_all, all_to_all_v, all_gather_v]
  rooted: &rooted [reduce, broadcast, legacy_broadcast, gather, scatter]
  kernels: &kernels {collective: all, datatypes: all, ops: all, roots: last}
tests:
  # Every two values of any two axes meet, in other threes at each rank count.
  - name: Pairs
    <<: *pairs
    counts: [0, 1, {from: 2, to: 16Ki, factor: 2, neighbours: true}, 13, 251, 1009, 12289]
    repeats: 1
    layouts: [*everywhere, single/r6, processes/max]

  - name: LargePairs
    <<: *pairs
    counts: [{from: 32Ki, to: 1Mi, factor: 2, neighbours: true}, 786433]
    repeats: 1
    layouts: [single/r1, processes/r2]

  - name: MediumPairs
    <<: *pairs
    counts: {from: 32Ki, to: 128Ki, factor: 2, neighbours: true}
    layouts: [threads/r3]

  # Libraries have a kernel for each collective, type and op, with a main loop and a tail.
  - name: Kernels
    <<: *kernels
    counts: 100003

  # Each kernel also has paths by size, placement, alignment, capture and rank count.
  - name: KernelPaths
    <<: *kernels
    in_place: both
    layouts: [single/r1, threads/r3]
    variants:
      - {name: sizes, counts: [1, 37, 768, 12288]}
      - {name: grouped, counts: [37, 4096], layouts: [single/max]}
      - {name: skewed, counts: 4099, roots: 0, input_offsets: 1, output_offsets: 3}
      - {name: replayed, counts: 1031, graph: true}
      - {name: wide, counts: [120, 4099], layouts: [threads/r5, threads/r8]}

  - name: LargeKernels
    <<: *kernels
    layouts: [threads/r3]
    variants:
      - {name: whole, collective: [all_reduce, reduce, broadcast], counts: 1048583}
      - {name: pieces, collective: [reduce_scatter, all_gather, all_to_all], counts: 262147}
      - {name: even, collective: all_reduce, counts: 384Ki, in_place: true, layouts: [single/max]}

  # The plainest call of each kind, at every boundary, with nothing else changed.
  - name: Boundaries
    collective: all_reduce
    ops: [sum, avg]
    counts: [0, 1, {from: 2, to: 2Mi, factor: 2, neighbours: true}]

  # Algorithms are chosen by windows of size: every small count, then steps of at most a quarter,
  # with counts that each rank count does and does not divide.
  - name: Sizes
    collective: all
    counts: [{from: 0, to: 66, step: 1}, {from: 128, to: 256Ki, factor: 2, neighbours: true},
             {from: 80, to: 160Ki, factor: 2}, {from: 96, to: 192Ki, factor: 2},
             {from: 112, to: 224Ki, factor: 2}, {from: 100, to: 100000, factor: 10}]
    layouts: [threads/r3]

  - name: EvenSizes
    collective: all
    counts: [{from: 2, to: 128Ki, factor: 2}, {from: 3, to: 96Ki, factor: 2}]
    layouts: [single/max]

  # A kernel for large sizes may take whole blocks for granted. These are 256 Ki and each power of two.
  - name: Remainders
    collective: all
    counts: [262146, 262148, 262152, 262160, 262176, 262208, 262272, 262400, 262656, 263168]
    layouts: [threads/r3]

  # Megabytes for each rank, where libraries change algorithm and protocol.
  - name: Megabytes
    collective: all
    roots: last
    in_place: both
    variants:
      - {name: few, counts: 1048583, layouts: [threads/r3, single/max]}
      - {name: even, collective: *whole, counts: [384Ki, 512Ki, 768Ki, 1Mi], layouts: [threads/r3]}
      - {name: wide, collective: *whole, counts: [480Ki, 1048583], layouts: &wide [threads/r5, single/r6, threads/r8]}
      - {name: wide_pieces, collective: *pieces, counts: [30Ki, 65539], layouts: *wide}
      - {name: widest, collective: [all_gather, reduce_scatter, all_to_all], counts: 262147, in_place: false, layouts: [threads/r5, threads/r8]}
      - {name: tens, collective: *whole, counts: 8388617, in_place: false, layouts: [single/r1, processes/r2]}
      - {name: tens_pieces, collective: *pieces, counts: 2097169, in_place: false, layouts: [processes/r2]}
      - {name: most_pieces, collective: all_gather, counts: 5592409, in_place: true, layouts: [threads/r3]}
      - {name: most, collective: all_reduce, counts: 16777259, in_place: false, layouts: [threads/r3]}

  # The second rank's piece ends beyond 2^31 bytes. A small machine may not have 4 GiB to spare.
  - name: WideOffsets
    collective: all_gather
    datatypes: u8
    counts: 1073745923
    in_place: true
    repeats: 1
    layouts: [threads/r2]
    pinned: true
    requires: {min_memory: 15Gi}

  # RCCL has kernels that run only on a whole node, with a process for each GPU and outside groups.
  # They want plain sums and aligned sizes up to 64 MiB, and some a graph or registered memory.
  - name: FullNode
    collective: [all_reduce, all_gather, reduce_scatter, all_to_all]
    layouts: [processes/max]
    variants:
      - {name: types, datatypes: [f16, bf16, f32], counts: [8, 1032, 16Ki, 65544], in_place: both}
      - {name: replayed, datatypes: [bf16, f32], counts: [1Ki, 32Ki], graph: true}
      - {name: buffers, counts: [1Ki, 32Ki], graph: both, memory: registered}
      - {name: megabytes, counts: [128Ki, 256Ki]}
      - {name: whole, collective: all_reduce, datatypes: [bf16, f32], counts: [512Ki, 2Mi, 8Mi]}

  - name: Bias
    collective: all_reduce
    combine: pairwise
    bias: true
    datatypes: [i8, u8, i32, u32, i64, u64, f16, bf16, f32, f64]
    ops: [sum, prod, max, min]
    counts: [1, 1021, 65536]
    in_place: both
    graph: both

  # Registered memory and windows have kernels of their own, by size.
  - name: BiasMemory
    collective: all_reduce
    bias: true
    memory: [registered, window]
    datatypes: [bf16, f32]
    counts: [1021, 65536, 2Mi]
    layouts: [processes/r2, threads/r3]

  # Input and output off alignment independently, by single elements.
  - name: Alignment
    combine: pairwise
    collective: all
    datatypes: [u8, f16, f32, f64]
    counts: [61, 4096, 65539]
    input_offsets: [0, 1, 2, 3, 4, 7, 8]
    output_offsets: [0, 1, 2, 3, 4, 7, 8]

  # Every collective with every two alignments, up to that of a cache line.
  - name: Lines
    collective: all
    variants:
      - name: bytes
        datatypes: u8
        counts: 4099
        input_offsets: &bytes [0, 1, 2, 4, 8, 16, 32, 64, 128]
        output_offsets: *bytes
        layouts: [threads/r3]
      - name: words
        counts: [1024, 16411]
        input_offsets: &words [0, 1, 2, 4, 16]
        output_offsets: *words
        layouts: [single/max]
      - name: large
        counts: 262147
        collective: [*whole, all_gather, reduce_scatter]
        input_offsets: [0, 1]
        output_offsets: [0, 1]
        layouts: [threads/r3]

  - name: Roots
    collective: *rooted
    counts: 4099
    roots: each
    in_place: both
    null_unused: both
    layouts: *everywhere

  - name: RootPaths
    collective: *rooted
    roots: each
    in_place: both
    layouts: [threads/r3, single/max]
    variants:
      - {name: types, datatypes: all, counts: [7, 12289]}
      - {name: ops, collective: reduce, datatypes: [i32, f32], ops: all, counts: 1031}
      - {name: large, counts: 262147}

  - name: Peers
    collective: send_recv
    datatypes: [u8, f32]
    counts: [0, 1, 65539]
    roots: each
    peers: [ring, each]
    layouts: *everywhere

  # Small counts leave many pairs of ranks with nothing to exchange.
  - name: Ragged
    collective: [all_to_all_v, all_gather_v]
    datatypes: [i8, bf16, f64]
    counts: [0, 1, 2, 5, 1021]
    shape: all
    layouts: *everywhere

  # Empty messages beside those of several chunks.
  - name: LargeRagged
    collective: all_to_all_v
    counts: 163841
    shape: ramp
    zeros: [25, 50]
    layouts: [processes/r2, threads/r3, single/max]

  # Sums that round: every rank must still get the same bits.
  - name: Inexact
    collective: [all_reduce, reduce, reduce_scatter]
    datatypes: [f16, bf16, f32, f64]
    inexact: true
    variants:
      - name: each
        counts: [257, 65539]
        layouts: [processes/r2, threads/r3, threads/r5, threads/r8, single/max]
      - name: sizes
        collective: all_reduce
        counts: [32, 4096, 524309]
        in_place: both
        layouts: [threads/r3, single/max]

  # Signed zeros, subnormals, infinities and NaN.
  - name: Edges
    collective: [all_reduce, reduce, reduce_scatter]
    datatypes: [e4m3, e5m2, f16, bf16, f32, f64]
    ops: [sum, prod, min, max, avg]
    counts: 1031
    edges: true

---
suite: Group
defaults:
  layouts: [single/r1, processes/r2, threads/r3, single/max]
tests:
  - name: Collectives
    combine: pairwise
    calls: [all_reduce, broadcast, all_gather, reduce, reduce_scatter, gather, scatter, all_to_all,
            send_recv, all_to_all_v, all_gather_v, barrier]
    datatypes: [u8, f16, f32]
    counts: [0, 1, 1021, 16385]
    roots: [0, last]
    in_place: both
    streams: [1, 3]
    graph: both
    layouts: [single/r1, processes/r2, threads/r3, threads/r8, single/max]

  # Libraries fuse the calls of a group, and must not take one call's arguments for another's.
  - name: Arguments
    collective: [all_reduce, reduce, reduce_scatter]
    combine: pairwise
    counts: [7, 4099]
    streams: [1, 2]
    graph: both
    variants:
      - name: types
        calls: &types [{datatype: f32}, {datatype: i32}, {datatype: f16}, {datatype: bf16},
                       {datatype: u8}, {datatype: f64}, {datatype: i64}]
      - name: ops
        calls: &ops [{op: sum}, {op: max}, {op: min}, {op: prod}, {op: avg}]
      - name: scalars
        calls: &scalars [{op: premul_host}, {op: premul_host}, {op: premul_device},
                         {op: premul_device}, {op: sum}]
      - name: sizes
        calls: [{}, {count: 0}, {count: 1}, {count: 65539}, {in_place: true}]

  # The same for each collective and size, as the choice to fuse depends on both.
  - name: Fusion
    collective: [all_reduce, reduce, reduce_scatter]
    counts: [7, 4099, 65536]
    layouts: [threads/r3, single/max]
    variants:
      - name: types
        collective: [all_reduce, reduce, reduce_scatter, broadcast, all_gather, gather, scatter,
                     all_to_all, send_recv]
        calls: *types
      - {name: ops, datatypes: [i32, f16, f32], calls: *ops}
      - {name: scalars, datatypes: [i32, f16, f32], calls: *scalars}
      - {name: twins, collective: all, calls: [{}, {}]}

  - name: Roots
    collective: [reduce, broadcast, gather, scatter]
    counts: 1021
    calls: [{root: 0}, {root: last}, {root: 0}]

  # Messages between the same two ranks must arrive in order, empty ones too.
  - name: Messages
    collective: send_recv
    datatypes: [u8, f32]
    graph: both
    calls: [{count: 257}, {count: 0}, {count: 257}, {count: 65539}, {count: 1}]

  - name: Many
    collective: [all_reduce, all_gather, send_recv]
    counts: 33
    streams: [1, 4]
    calls: [&eight [{}, {}, {}, {}, {}, {}, {}, {}], *eight, *eight, *eight, {}]

  # More calls than a library's tables of 64 or 128 hold.
  - name: Crowd
    collective: [all_reduce, broadcast, all_gather, reduce_scatter, send_recv]
    counts: 33
    calls: [&many [*eight, *eight, *eight, *eight], *many, *many, *many, {}, {}]
    layouts: [single/r1, threads/r3]

  # So many messages that a library must cut the group up, and more of them for some ranks.
  - name: UnevenCrowd
    collective: send_recv
    counts: 33
    calls: [*many, *many, &one {root: 0, peer: 1}, *one, *one, *many, *many, *eight]
    layouts: [threads/r3]

  # One thread launches for all ranks, of which some need more launches than others.
  - name: Lopsided
    collective: send_recv
    counts: 33
    layouts: [single/max]
    variants:
      - name: first
        calls: [{}, &a64 [&a8 [*one, *one, *one, *one, *one, *one, *one, *one], *a8, *a8, *a8, *a8, *a8, *a8, *a8],
                *a64, *a64, *a64, *a8]
      - name: last
        calls: [{}, &b64 [&b8 [&b {root: last, peer: 1}, *b, *b, *b, *b, *b, *b, *b], *b8, *b8, *b8, *b8, *b8, *b8, *b8],
                *b64, *b64, *b64, *b8]
        requires: {min_ranks: 3}

  # Groups back to back with no wait between them, some replayed and some not.
  - name: Sequence
    counts: [129, 32771]
    streams: [1, 2]
    repeats: 4
    groups:
      - {graph: true, datatype: f16, calls: [all_reduce, all_gather]}
      - [all_to_all, {collective: reduce, op: max, root: last}]
      - {graph: true, datatype: i64, calls: [broadcast, {collective: reduce_scatter, op: min}]}
      - all_reduce

---
suite: Timing
defaults:
  layouts: [single/r1, processes/r2, threads/r3, single/max]
tests:
  - name: Ordered
    collective: all
    counts: [257, 65539]
    ordered: true

  - name: OrderedPairs
    combine: pairwise
    collective: all
    datatypes: [u8, f32]
    ops: [sum, avg, premul_device]
    counts: [1, 262147]
    in_place: both
    graph: both
    ordered: true
    layouts: [single/r1, threads/r3]

  - name: OrderedStreams
    calls: [all_reduce, all_gather, send_recv]
    counts: 4099
    ordered: true
    streams: [1, 3]
    graph: both

  - name: LateRank
    collective: all
    late: [first, last]
    variants:
      - {name: small, counts: 4099, layouts: [processes/r2, threads/r3, single/max]}
      - {name: large, counts: 131101, layouts: [threads/r3]}

  - name: Replays
    collective: all
    graph: true
    variants:
      - {name: short, counts: 1021, repeats: 8}
      - {name: long, counts: 257, repeats: 70, layouts: [threads/r3]}
      - {name: large, counts: 262147, in_place: both, layouts: [threads/r3]}

  # Races that show in a few calls of a hundred.
  - name: Races
    collective: all
    counts: 1021
    variants:
      - {name: long, repeats: 300, layouts: [threads/r3]}
      - {name: wide, repeats: 50, layouts: [threads/r8, single/max]}
      - {name: large, counts: 32771, repeats: 30, layouts: [threads/r3]}
      - {name: short, repeats: 10, layouts: [single/r1, processes/r2, processes/max]}
      - {name: reduce, collective: all_reduce, repeats: 100, layouts: [processes/r2]}

  # Counters that wrap, and queues that fill while no rank waits.
  - name: Counters
    collective: all_reduce
    counts: 67
    groups: [{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}]
    repeats: 210
    layouts: [threads/r3]

  # More calls on one communicator than 16 bits count.
  - name: WideCounters
    collective: all_reduce
    counts: 3
    calls: [&many [&eight [{}, {}, {}, {}, {}, {}, {}, {}], *eight, *eight, *eight], *many, *many, *many]
    repeats: 513
    layouts: [threads/r3]

---
suite: Memory
defaults:
  layouts: [single/r1, processes/r2, threads/r3]
tests:
  - name: Kinds
    combine: pairwise
    collective: all
    memory: [managed, library, registered, window]
    datatypes: [u8, bf16, f32]
    counts: [1021, 65536]
    in_place: both
    input_offsets: [0, 1]
    output_offsets: [0, 1]
    graph: both

  - name: Paths
    collective: all
    memory: [managed, library, registered, window]
    counts: [64, 4099, 65536]
    in_place: both
    layouts: [threads/r3]

  # Windows have reduction kernels of their own.
  - name: WindowKernels
    memory: window
    datatypes: [f16, bf16, f32, e4m3]
    counts: [64, 65536]
    layouts: [threads/r3, single/max]
    variants:
      - {name: sums, collective: [all_reduce, reduce_scatter]}
      - {name: pieces, collective: reduce_scatter, ops: avg}
      - {name: skewed, collective: [all_reduce, reduce_scatter, all_gather], counts: [37, 4099],
         input_offsets: [0, 1], output_offsets: 1, layouts: [threads/r3]}
      - {name: whole, collective: all_reduce, ops: avg, datatypes: f32, counts: 65536, layouts: [threads/r3]}

  # Those kernels also take the like calls of a group together.
  - name: Groups
    collective: [all_reduce, all_gather, reduce_scatter, all_to_all]
    memory: [registered, window]
    datatypes: [bf16, f32]
    counts: [64, 65536]
    in_place: both
    calls: [{}, {}, {count: 1031}]
    layouts: [threads/r3, single/max]

  # Where libraries send straight from the user's buffer.
  - name: Megabytes
    collective: all
    memory: [registered, window]
    counts: 1Mi
    layouts: [processes/r2]

  # A read past a buffer shows only where its allocation ends too.
  - name: AtEnd
    datatypes: [u8, f32]
    counts: [1, 37, 4096, 65539]
    memory: [device, registered, window]
    layouts: [single/r1, threads/r3]
    buffers: {a: {at_end: true}, b: {}, c: {}, d: {}, e: {}, f: {}, g: {}}
    variants:
      - name: whole
        steps:
          - fill: a
          - all_reduce: {from: a, to: b}
          - reduce: {from: a, to: c}
          - broadcast: {from: a, to: d}
          - all_gather: {from: a, to: e}
          - gather: {from: a, to: f}
          - send_recv: {from: a, to: g}
          - all_reduce: {from: a, to: a, op: max}
      - name: pieces
        steps:
          - fill: a
          - reduce_scatter: {from: a, to: b}
          - scatter: {from: a, to: c}
          - all_to_all: {from: a, to: d}
          - fill: e
          - all_gather: {from: e, to: a}

  # One registered region under different calls in turn.
  - name: Reuse
    memory: [registered, window]
    counts: [1024, 65539]
    repeats: 3
    groups: [all_reduce, send_recv, all_gather, all_to_all, reduce_scatter, broadcast, all_reduce]

---
suite: Communicator
defaults:
  layouts: [single/r1, processes/r2, threads/r3]
tests:
  # A rank has one number in the parent and another in the child.
  - name: Split
    counts: [5, 16385]
    roots: last
    repeats: 2
    groups:
      - {collective: all_reduce, scope: child}
      - all_reduce
      - {collective: all_gather, scope: child}
      - all_gather
      - {collective: broadcast, scope: child}
      - reduce_scatter
      - {collective: reduce_scatter, scope: child}
      - {collective: reduce, scope: child}
      - all_to_all
      - {collective: all_to_all, scope: child}
      - {collective: send_recv, scope: child}
    variants:
      - {name: each, split: all, layouts: [threads/r3]}
      - {name: some, split: [parity, reversed], layouts: [processes/r2, single/max]}
      - {name: alone, split: whole, layouts: [single/r1]}

  - name: Children
    collective: all
    scope: child
    counts: [37, 16384]
    roots: [0, last]
    in_place: both
    variants:
      - {name: each, split: all, layouts: [threads/r3]}
      - {name: some, split: [parity, reversed], layouts: [single/max]}

  - name: NonBlocking
    collective: all
    counts: [1, 65539]
    graph: both
    blocking: false
    layouts: [processes/r2, threads/r3]

  # One thread makes all communicators, and others use them.
  - name: OtherThread
    collective: all
    counts: [37, 65539]
    graph: both
    init: together
    layouts: [threads/r3]

  # Types and ops, where the library takes another path to the same kernels.
  - name: Kernels
    collective: [all_reduce, reduce, reduce_scatter]
    combine: pairwise
    datatypes: all
    ops: [sum, prod, max, min, avg]
    counts: 1021
    layouts: [threads/r3]
    variants:
      - {name: async, blocking: false}
      - {name: split, split: reversed, scope: child}
      - {name: buffers, memory: [managed, registered]}

  # Each is refused with the documented error, and the communicator works afterwards.
  - name: BadArguments
    collective: [all_reduce, reduce, broadcast, legacy_broadcast, all_gather, reduce_scatter,
                 gather, scatter, all_to_all, send_recv]
    counts: 257
    bad_argument: all

---
suite: Leak
tests:
  - name: Calls
    counts: 257
    leak_check: calls
    variants:
      - name: each
        collective: all
        layouts: [single/r1, threads/r3]
      - name: ops
        collective: all_reduce
        ops: [avg, premul_host, premul_device]
        layouts: [single/r1]
      - name: mixed
        collective: all_reduce
        calls: [{op: avg, datatype: f16}, {op: premul_host, datatype: bf16}, {op: max, datatype: u8},
                {op: prod, datatype: f64, in_place: true}, {op: min, datatype: i32, input_offset: 1},
                {count: 0}, {count: 65539}]
        layouts: [threads/r3]
      - name: group
        calls: [all_reduce, all_gather, send_recv]
        layouts: [processes/r2]

  # Each run captures anew.
  - name: Graphs
    calls: [all_reduce, all_gather, send_recv]
    counts: 257
    graph: true
    leak_check: calls
    layouts: [threads/r3]

  # A rank that joins no child still takes part in the split.
  - name: NoColor
    leak_check: calls
    layouts: [single/r1]
    steps:
      - split: {as: nothing, colors: [none]}

  # What a communicator sets up on first use, it must give back when it is destroyed or aborted.
  # Each case takes seconds on a GPU, so one makes every use; `full` tells them apart.
  - name: Communicators
    counts: 257
    split: lower_half
    memory: registered
    groups: [all_reduce, reduce, broadcast, legacy_broadcast, all_gather, reduce_scatter, gather,
             scatter, all_to_all, all_to_all_v, send_recv, {collective: all_reduce, scope: child}]
    leak_check: communicators
    layouts: [processes/r2]

  - name: Alone
    collective: all_reduce
    counts: 257
    leak_check: communicators
    layouts: [single/r1]

  - name: Windows
    leak_check: communicators
    memory: window
    own_windows: true
    layouts: [threads/r3]
    buffers: [a, b]
    steps: [fill: a, all_reduce: {from: a, to: b}]

  - name: Revoked
    leak_check: communicators
    layouts: [threads/r3]
    buffers: [a, b]
    steps: [fill: a, all_reduce: {from: a, to: b}, revoke: world]

  - name: Suspended
    leak_check: communicators
    layouts: [threads/r3]
    buffers: [a, b]
    steps: [fill: a, all_reduce: {from: a, to: b}, suspend: world, resume: world]
