# What a bare `cclcheck` runs: hostile, but quick.
#
# Starting a layout costs seconds on a GPU, so all tests draw on the same few. One rank and two
# processes get every wide test, because older NCCL can run nothing else on a single GPU.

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
tests:
  # Every two values of any two axes meet.
  - name: Pairs
    <<: *pairs
    counts: [0, 1, {from: 2, to: 16Ki, factor: 2, neighbours: true}, 13, 251, 1009, 12289]
    layouts: [single/r1, processes/r2, threads/r3, threads/r5, single/max, processes/max]

  - name: LargePairs
    <<: *pairs
    counts: [{from: 32Ki, to: 1Mi, factor: 2, neighbours: true}, 786433]
    layouts: [single/r1, processes/r2]

  - name: MediumPairs
    <<: *pairs
    counts: {from: 32Ki, to: 128Ki, factor: 2, neighbours: true}
    layouts: [threads/r3]

  # Libraries have a kernel for each collective, type and op, with a main loop and a tail.
  - name: Kernels
    collective: all
    datatypes: all
    ops: all
    counts: [37, 100003]
    roots: last

  # The plainest call of each kind, at every boundary, with nothing else changed.
  - name: Boundaries
    collective: all_reduce
    ops: [sum, avg]
    counts: [0, 1, {from: 2, to: 2Mi, factor: 2, neighbours: true}]

  # Several megabytes for each rank, where libraries change algorithm and protocol.
  - name: Megabytes
    collective: all
    counts: 1048583
    roots: last
    in_place: both
    layouts: [threads/r3, single/max]

  # Input and output off alignment independently, by single elements.
  - name: Alignment
    combine: pairwise
    collective: all
    datatypes: [u8, f16, f32, f64]
    counts: [61, 4096, 65539]
    input_offsets: [0, 1, 2, 3, 4, 7, 8]
    output_offsets: [0, 1, 2, 3, 4, 7, 8]

  - name: Roots
    collective: [reduce, broadcast, legacy_broadcast, gather, scatter]
    counts: 4099
    roots: each
    in_place: both
    null_unused: both
    layouts: [single/r1, processes/r2, threads/r3, threads/r5, single/max]

  - name: Peers
    collective: send_recv
    datatypes: [u8, f32]
    counts: [0, 1, 65539]
    roots: each
    peers: [ring, each]
    layouts: [single/r1, processes/r2, threads/r3, threads/r5, single/max]

  # Small counts leave many pairs of ranks with nothing to exchange.
  - name: Ragged
    collective: [all_to_all_v, all_gather_v]
    datatypes: [i8, bf16, f64]
    counts: [0, 1, 2, 5, 1021]
    shape: all
    layouts: [single/r1, processes/r2, threads/r3, threads/r5, single/max]

  # Sums that round: every rank must still get the same bits.
  - name: Inexact
    collective: [all_reduce, reduce, reduce_scatter]
    datatypes: [f16, bf16, f32, f64]
    counts: [257, 65539]
    inexact: true
    layouts: [processes/r2, threads/r3, threads/r5, single/max]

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

  # Libraries fuse the calls of a group, and must not take one call's arguments for another's.
  - name: Arguments
    collective: [all_reduce, reduce, reduce_scatter]
    counts: [7, 4099]
    streams: [1, 2]
    graph: both
    variants:
      - name: types
        calls: [{datatype: f32}, {datatype: i32}, {datatype: f16}, {datatype: bf16},
                {datatype: u8}, {datatype: f64}, {datatype: i64}]
      - name: ops
        calls: [{op: sum}, {op: max}, {op: min}, {op: prod}, {op: avg}]
      - name: scalars
        calls: [{op: premul_host}, {op: premul_host}, {op: premul_device}, {op: premul_device},
                {op: sum}]
      - name: sizes
        calls: [{}, {count: 0}, {count: 1}, {count: 65539}, {in_place: true}]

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

  - name: OrderedStreams
    calls: [all_reduce, all_gather, send_recv]
    counts: 4099
    ordered: true
    streams: [1, 3]
    graph: both

  - name: LateRank
    collective: all
    counts: 4099
    late: [first, last]
    layouts: [processes/r2, threads/r3]

  - name: Replays
    collective: all
    counts: 1021
    graph: true
    repeats: 8

  # Races that show in a few calls of a hundred, and counters that wrap.
  - name: Races
    collective: all
    counts: 1021
    variants:
      - {name: long, repeats: 300, layouts: [threads/r3]}
      - {name: short, repeats: 20, layouts: [single/r1, processes/r2, single/max, processes/max]}
      - {name: reduce, collective: all_reduce, repeats: 150, layouts: [processes/r2]}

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

  - name: NonBlocking
    collective: all
    counts: [1, 65539]
    graph: both
    blocking: false
    layouts: [processes/r2, threads/r3]

  # Each is refused with the documented error, and the communicator works afterwards.
  - name: BadArguments
    collective: [all_reduce, reduce, broadcast, all_gather, reduce_scatter, send_recv]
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
        collective: [all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, send_recv]
        layouts: [single/r1, threads/r3]
      - name: scalars
        collective: all_reduce
        ops: [premul_host, premul_device]
        layouts: [single/r1]
      - name: group
        calls: [all_reduce, all_gather, send_recv]
        layouts: [processes/r2]

  - name: Communicators
    collective: all_reduce
    counts: 257
    leak_check: communicators
    layouts: [single/r1, processes/r2]
