# For every commit: each kind of case of the default suite, on as few workers as will do.
#
# On a GPU a layout costs a second and a communicator half of one, while a call is nearly free
# outside the mode `processes`. So there are six layouts, and few further communicators.

suite: Quick
defaults:
  layouts: [threads/r3]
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
  reductions: &reductions [all_reduce, reduce, reduce_scatter]
  whole: &whole [all_reduce, reduce, broadcast, legacy_broadcast, send_recv]
  pieces: &pieces [all_gather, reduce_scatter, gather, scatter, all_to_all, all_to_all_v, all_gather_v]
  floats: &floats [e4m3, e5m2, f16, bf16, f32, f64]
  # Libraries fuse the like calls of a group, and must keep their arguments apart.
  like: &like
    - [{op: min}, {op: max}, {op: min}, {op: max}]
    - [{op: premul_host}, {op: premul_host}, {op: premul_device}, {op: premul_device}]
    - [{op: avg, datatype: i32}, {op: avg, datatype: u32}, {datatype: f16}, {datatype: bf16}]
    - [{}, {count: 1}, {in_place: true}, {input_offset: 1}]
  # One call of each family, each reading the result of the one before.
  chain: &chain
    - all_reduce: {from: a, to: b}
    - broadcast: {from: b, to: c, root: last}
    - all_gather: {from: c, to: d}
    - all_to_all: {from: d, to: e}
    - send_recv: {from: e, to: f}
  checks: &checks [check: b, check: c, check: d, check: e, check: f]
  tree: &tree {NCCL_ALGO: Tree, NCCL_PROTO: Simple, NCCL_MAX_NCHANNELS: 1}
  # Its calls are slow on a shared GPU, so it gets few.
  apart: &apart {layouts: [processes/r2], blocking: false}
tests:
  - name: Pairs
    <<: *pairs
    counts: [0, 1, 2, 13, 64, 255, 1024, 1025, 4097, 12289]
    repeats: 1
    layouts: [single/r1, threads/r3, single/r8]

  # Every kernel: with a main loop and a tail, in place at a round size, and small.
  - name: Kernels
    collective: all
    datatypes: all
    ops: all
    variants:
      - {name: odd, counts: 40003, roots: last}
      - {name: round, counts: 16Ki, roots: 1, in_place: true}
      - {name: small, counts: 37}
      - {name: alone, counts: 4097, layouts: [single/r1]}

  # Algorithms are chosen by windows of size.
  - name: Sizes
    collective: all
    counts: [0, 1, {from: 4, to: 128Ki, factor: 2}, {from: 3, to: 96Ki, factor: 2}]

  - name: Megabytes
    roots: last
    variants:
      - {name: whole, collective: *whole, counts: 1100003}
      - {name: pieces, collective: *pieces, counts: 262147}
      - {name: replayed, collective: all, counts: 65539, in_place: both, graph: true, repeats: 2}
      - {name: wide, collective: all, counts: 65539, layouts: [single/r8]}

  # Each side alone off alignment, up to that of a cache line.
  - name: Lines
    collective: all
    datatypes: u8
    counts: 4099
    variants:
      - {name: input, input_offsets: &bytes [0, 1, 2, 4, 8, 16, 32, 64, 128]}
      - {name: output, output_offsets: *bytes}

  - name: Roots
    collective: [reduce, broadcast, legacy_broadcast, gather, scatter]
    counts: 4099
    roots: each
    in_place: both
    null_unused: both

  - name: Peers
    collective: send_recv
    counts: [0, 4099]
    roots: each
    peers: each

  - name: Ragged
    collective: [all_to_all_v, all_gather_v]
    counts: [2, 1021]
    zeros: [0, 50]
    layouts: [threads/r3, single/r8]

  - name: Inexact
    collective: *reductions
    datatypes: [f16, bf16, f32, f64]
    counts: 4099
    inexact: true
    layouts: [threads/r3, single/r8]

  - name: Edges
    collective: *reductions
    datatypes: *floats
    ops: [sum, prod, min, max, avg]
    counts: 1031
    edges: true

  - name: Bias
    collective: all_reduce
    combine: pairwise
    bias: true
    datatypes: [u8, i32, bf16, f32]
    ops: [sum, max]
    counts: [1, 1021]
    layouts: [single/r1, threads/r3]

  - name: Groups
    combine: pairwise
    calls: [all_reduce, broadcast, all_gather, reduce, reduce_scatter, gather, scatter, all_to_all,
            send_recv, all_to_all_v, all_gather_v, barrier]
    counts: [0, 1021]
    in_place: both
    streams: [1, 3]
    graph: both
    layouts: [single/r1, threads/r3, single/r8]

  - name: LikeCalls
    counts: [7, 4099]
    variants:
      - {name: reductions, collective: *reductions, groups: *like}
      - {name: large, collective: *reductions, counts: 65539, groups: *like}
      - {name: types, collective: all, calls: [{datatype: f32}, {datatype: i32}, {datatype: f16}, {datatype: u8}]}
      - {name: roots, collective: [reduce, broadcast, gather, scatter], calls: [{root: 0}, {root: last}, {root: 0}]}
      - {name: messages, collective: send_recv, calls: [{}, {count: 0}, {}, {count: 65539}, {count: 1}]}

  # More calls than a library's tables of 64 or 128 hold.
  - name: Crowd
    collective: [all_reduce, broadcast, all_gather, reduce_scatter, send_recv]
    counts: 33
    calls: [&many [&eight [{}, {}, {}, {}, {}, {}, {}, {}], *eight, *eight, *eight], *many, *many, *many, {}]

  - name: Timing
    collective: all
    counts: 4099
    variants:
      - {name: ordered, ordered: true, graph: both, layouts: [single/r1, threads/r3]}
      - {name: late, late: [first, last]}
      - {name: repeated, counts: 1021, repeats: 20}

  - name: OrderedStreams
    calls: [all_reduce, all_gather, send_recv]
    counts: 4099
    ordered: true
    streams: [1, 3]
    graph: both

  - name: Memory
    collective: all
    memory: [managed, library, registered, window]
    variants:
      - {name: reused, counts: 4099, repeats: 2}
      - {name: round, counts: 16Ki, combine: pairwise, datatypes: [bf16, f32], ops: [sum, avg], in_place: both}

  - name: BadArguments
    collective: [all_reduce, reduce, broadcast, legacy_broadcast, all_gather, reduce_scatter,
                 gather, scatter, all_to_all, send_recv]
    counts: 257
    bad_argument: all

  - name: Leaks
    calls: [{collective: all_reduce, op: avg}, reduce, legacy_broadcast, all_gather, reduce_scatter, send_recv]
    counts: 257
    leak_check: calls
    layouts: [single/r1]

  - name: Tree
    collective: all_reduce
    env: *tree
    variants:
      - {name: kernels, datatypes: all, ops: all, counts: 4099}
      - {name: sizes, counts: [1, 255, 16Ki, 262147], in_place: both}
      - {name: groups, counts: 524309, groups: *like, repeats: 2}

  - name: Processes
    <<: *apart
    collective: all
    counts: [1, 1021, 65539]

  # Each call must be done when it says so.
  - name: PingPong
    <<: *apart
    repeats: 4
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - send: {ranks: 0, from: a, peer: 1}
      - recv: {ranks: 1, to: b, peer: 0}
      - send: {ranks: 1, from: b, peer: 0}
      - recv: {ranks: 0, to: c, peer: 1}
      - all_reduce: {from: a, to: d}

  - name: Chained
    counts: [37, 4099]
    memory: [device, registered, window]
    layouts: [single/r1, threads/r3, single/r8]
    buffers: [a, b, c, d, e, f]
    steps: [fill: a, *chain]

  # Other threads, streams that end, a graph that outlives calls, and buffers registered again.
  - name: Calling
    counts: [37, 4099]
    layouts: [single/r1, threads/r3]
    buffers: [a, b, c, d, e, f, x, y]
    steps:
      - fill: a
      - fill: x
      - capture: {as: graph, steps: [all_reduce: {from: x, to: y}]}
      - new_stream: s
      - all_reduce: {from: a, to: b, thread: other}
      - broadcast: {from: b, to: c, thread: other}
      - group: {thread: other, calls: [all_gather: {from: c, to: d}, send_recv: {from: c, to: f}]}
      - sync
      - all_to_all: {from: d, to: e, stream: s}
      - end_stream: s
      - &again [*checks, fill: a, *chain]
      - launch: graph
      - &register [register: b, register: c, register: d, register: e, register: f]
      - *again
      - [deregister: f, deregister: d, deregister: b, deregister: c, deregister: e]
      - *register
      - *again

  - name: DefaultStream
    layouts: [single/r1, threads/r3]
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b, stream: default}
      - broadcast: {from: b, to: c, stream: default}
      - all_gather: {from: c, to: d, stream: default}
      - send_recv: {from: d, to: e, stream: default}

  - name: OtherDevice
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b, device: other}
      - broadcast: {from: b, to: c, device: other}
      - all_gather: {from: c, to: d, device: other}
      - send_recv: {from: d, to: e, device: other}

  - name: ScalarWrittenLate
    repeats: 2
    layouts: [single/r1, threads/r3]
    buffers: {a: {}, b: {}, scalar: {count: 1}, value: {count: 1}}
    steps:
      - fill: a
      - fill: value
      - capture: {as: graph, steps: [all_reduce: {from: a, to: b, op: premul_device, scalar: scalar}]}
      - delay: 2ms
      - copy: {from: value, to: scalar}
      - launch: graph

  # To itself beside others, then one pair alone, and then beside a call that is refused.
  - name: Messages
    counts: [3, 65539]
    buffers: [a, b, v, w, x, y, z]
    steps:
      - fill: a
      - fill: b
      - group:
          - send: {from: a, peer: self}
          - send: {from: b, peer: next}
          - recv: {to: x, peer: self}
          - recv: {to: y, peer: previous}
      - send: {ranks: last, from: y, peer: 0}
      - recv: {ranks: 0, to: z, peer: last}
      - group:
          - send_recv: {from: a, to: v}
          - broadcast: {from: a, to: w, bad_argument: root}
      - all_gather: {from: v, to: w}

  - name: OneSided
    memory: window
    counts: [16, 65539]
    repeats: 3
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - signal: next
      - wait: previous
      - delay: {time: 2ms, ranks: 0}
      - put: {from: a, to: b, peer: next}
      - put: {from: a, to: c, peer: next}
      - signal: next
      - wait: {peer: previous, count: 3}
      - put: {from: c, to: d, peer: previous}
      - wait: next
      - copy: {from: d, to: e}

  - name: AtEnd
    counts: [37, 4099]
    buffers: {a: {at_end: true}, b: {}, c: {}, d: {}, e: {}}
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - reduce: {from: a, to: c}
      - all_gather: {from: a, to: d}
      - send_recv: {from: a, to: e}

  - name: OwnWindows
    memory: window
    own_windows: true
    returns_at_once: true
    buffers: [a, b, c, d]
    steps:
      - [fill: a, fill: b]
      - put: {from: b, to: c, peer: next}
      - wait: previous
      - all_reduce: {from: a, to: d}

  # Children of two more rank counts, in reversed order, which the cases share.
  - name: Split
    counts: [5, 4099, 262147]
    layouts: [single/r8]
    buffers: [a, b, c, d, e, f]
    setup:
      - split: {as: child, colors: [0, 1, 0, 0, none, 0, 1, 0], keys: [3, 2, 1, 0, -1, -2, -3, -4]}
    steps:
      - fill: a
      - all_reduce: {comm: child, from: a, to: b}
      - broadcast: {comm: child, from: b, to: c, root: 1}
      - all_gather: {comm: child, from: a, to: d}
      - send_recv: {comm: child, from: a, to: e}
      - reduce: {from: a, to: f, root: last}

  - name: AllAtOnce
    layouts: [single/r1]
    buffers: [a, b]
    steps:
      - fill: a
      - init: {as: new, all: true}
      - all_reduce: {comm: new, from: a, to: b}

  # Rank 0 stays away from a call. The others recover, and then take it in again.
  - name: Lifecycle
    counts: 4099
    buffers: [a, b, c, d, lost, e, f, g, h, i]
    steps:
      - fill: a
      - init: {as: first, ids: 2, config: {minCTAs: 1, maxCTAs: 3}, thread: other}
      - all_gather: {comm: first, from: a, to: b}
      - send_recv: {comm: first, from: a, to: c}
      - all_reduce: {comm: first, from: a, to: d}
      - all_reduce: {comm: first, from: a, to: lost, ranks: [1, 2], lost: true}
      - revoke: first
      - all_reduce: {comm: first, from: a, to: e, expect: invalid_usage}
      - shrink: {as: fewer, comm: first, without: 0}
      - all_gather: {comm: fewer, from: a, to: e}
      - abort: first
      - grow: {as: more, comm: fewer, root: last}
      - destroy: fewer
      - all_gather: {comm: more, from: a, to: f}
      - send_recv: {comm: more, from: a, to: g}
      - suspend: more
      - resume: more
      - all_reduce: {comm: more, from: g, to: h}
      - send_recv: {comm: more, from: h, to: i}
      - destroy: more

  # Communicators of one rank are the cheapest to make.
  - name: Communicators
    collective: all_reduce
    counts: 257
    leak_check: communicators
    layouts: [single/r1]

  - name: Revoked
    leak_check: communicators
    layouts: [single/r1]
    buffers: [a, b]
    steps: [fill: a, all_reduce: {from: a, to: b}, revoke: world]

  - name: Msccl
    msccl: own:all_pairs:all_gather:LL
    in_place: false
    counts: 1536
    repeats: 5
