# What `--suite full` runs besides the default suite. It moves terabytes.

suite: Cross
defaults:
  collective: all
  layouts: [single/r1, processes/r2, threads/r3, threads/max, single/max, processes/max]
tests:
  - name: Counts
    datatypes: all
    ops: all
    counts: [0, 1, {from: 2, to: 1Mi, factor: 2, neighbours: true}, 13, 251, 1009, 12289, 786433]
    in_place: both

  - name: Placement
    datatypes: [u8, f16, f32, f64]
    counts: [61, 65539]
    roots: each
    shape: all
    in_place: both
    null_unused: both
    input_offsets: [0, 1, 3]
    output_offsets: [0, 1, 2]
    graph: both

  - name: Memory
    memory: [managed, library, registered, window]
    datatypes: all
    counts: [1021, 262144]
    in_place: both
    graph: both

  # Registered memory and windows have kernels of their own.
  - name: MemoryKernels
    collective: [all_reduce, reduce, reduce_scatter]
    memory: [registered, window]
    datatypes: all
    ops: all
    counts: [1021, 262144]

  - name: Splits
    split: all
    scope: child
    counts: [5, 65539]
    roots: [0, last]

---
# Each use that Leak.Communicators makes, by itself.
suite: Leak
defaults:
  counts: 257
  leak_check: communicators
  layouts: [processes/r2]
tests:
  - name: Connections
    collective: all

  - name: Splits
    collective: all_reduce
    split: all
    scope: child

  - name: Children
    split: whole
    groups: [all_reduce, {collective: all_reduce, scope: child}]
    layouts: [single/r1]

  - name: Registrations
    collective: all_reduce
    memory: [registered, window]

---
suite: Stalled
tests:
  # The last rank's kernel is still queued when all ranks abort, for longer than a proxy thread naps.
  - name: Abort
    layouts: [single/r2]
    counts: 64
    repeats: 1
    buffers: [a, b, lost]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - sleep: {time: 700ms, ranks: last}
      - all_reduce: {from: a, to: lost, ranks: last, lost: true}
      - abort: world

---
# Libraries implement every algorithm only for all_reduce, and refuse a call that has none left.
suite: Tuning
defaults:
  combine: pairwise
  datatypes: all
  ops: all
  counts: [1, 1021, {from: 4Ki, to: 4Mi, factor: 4, neighbours: true}]
  in_place: both
  input_offsets: [0, 1]
  output_offsets: [0, 1]
  graph: both
  ranks: [2, 3, max]
  modes: [threads, processes]
tests:
  - name: Ring
    collective: [all_reduce, reduce, broadcast, all_gather, reduce_scatter]
    roots: [0, last]
    env: {NCCL_ALGO: Ring, NCCL_PROTO: [LL, LL128, Simple]}

  - name: Tree
    collective: all_reduce
    env: {NCCL_ALGO: Tree, NCCL_PROTO: [LL, LL128, Simple]}

---
# Sizes that overflow 32-bit counts and offsets. A case that does not fit in memory is skipped.
suite: Huge
defaults:
  layouts: [single/r1, processes/r2, threads/r2]
  roots: last
  in_place: both
anchors:
  whole: &whole [all_reduce, reduce, broadcast, send_recv]
  pieces: &pieces [all_gather, reduce_scatter, gather, scatter, all_to_all]
tests:
  # Just above 2^31 and 2^32 elements.
  - name: Elements
    collective: [*whole, *pieces]
    datatypes: u8
    counts: [2147483659, 4294967311]

  # Just above 2^31 and 2^32 bytes.
  - name: Bytes
    collective: [*whole, *pieces]
    counts: [536870923, 1073741827]

  # Each rank's piece is below 2^31 bytes; only the whole is above.
  - name: Totals
    collective: [*pieces, all_to_all_v, all_gather_v]
    datatypes: u8
    counts: 1610612741
    layouts: [processes/r2, threads/r3]
