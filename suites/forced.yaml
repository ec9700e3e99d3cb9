# Part of the default suite: the kernels that a small machine never picks by itself.
#
# Each `env` starts workers of its own. Between them, every algorithm and every protocol meets one
# channel, where a call spans many chunks, and many channels. Libraries fuse the like calls of a
# group into one kernel, which must keep their arguments apart.

suite: Forced
defaults:
  layouts: [threads/r3]
anchors:
  ring: &ring
    - &simple {name: few, env: {NCCL_ALGO: Ring, NCCL_PROTO: Simple, NCCL_MAX_NCHANNELS: 1}}
    - &fewer_for_messages {name: many, env: {NCCL_ALGO: Ring, NCCL_PROTO: LL, NCCL_MIN_NCHANNELS: 16, NCCL_MAX_P2P_NCHANNELS: 2, NCCL_NTHREADS: 64}}
    # NCCL's manual warns that forcing LL128 corrupts data on links that cannot carry it.
    - &lines {name: lines, env: {NCCL_ALGO: Ring, NCCL_PROTO: LL128, NCCL_MAX_NCHANNELS: 1}, requires: &one_gpu {max_gpus: 1}}
  tree: &tree
    - {name: few, env: {NCCL_ALGO: Tree, NCCL_PROTO: [Simple, LL], NCCL_MAX_NCHANNELS: 1}}
    - {name: many, env: {NCCL_ALGO: Tree, NCCL_PROTO: Simple, NCCL_MIN_NCHANNELS: 16}}
    - {name: lines, env: {NCCL_ALGO: Tree, NCCL_PROTO: LL128, NCCL_MIN_NCHANNELS: 16}, requires: *one_gpu}
  # PAT runs between hosts, so each rank passes for one.
  others: &others
    - name: pat
      collective: [all_gather, reduce_scatter]
      env: {NCCL_ALGO: PAT, NCCL_HOSTID: 'cclcheck-rank-{rank}', NCCL_IB_DISABLE: 1}
      layouts: [processes/r2]
      requires: {min_version: 2.23.4, libraries: [nccl, rccl]}
    - name: nvls
      collective: [all_reduce, all_gather, reduce_scatter]
      env: {NCCL_ALGO: NVLS}
      layouts: [single/max]
      requires: {min_gpus: 3, architectures: [sm_9, sm_10]}
  pairs: &pairs
    combine: pairwise
    datatypes: all
    ops: all
    counts: [1, 1021, 16385, 131101]
    roots: [0, last]
    in_place: both
    input_offsets: [0, 1]
    output_offsets: [0, 1]
    graph: both
    repeats: 1
  like: &like
    counts: [4099, 524309]
    groups:
      - [{op: min}, {op: max}, {op: min}, {op: max}]
      - [{op: premul_host}, {op: premul_host}, {op: premul_device}, {op: premul_device}]
      - [{op: avg, datatype: i32}, {op: avg, datatype: u32}, {datatype: f16}, {datatype: bf16}]
      - [{}, {count: 1}, {in_place: true}, {input_offset: 1}]
tests:
  - name: Ring
    <<: *pairs
    collective: [all_reduce, reduce, broadcast, all_gather, reduce_scatter]
    variants: *ring

  - name: RingGroups
    <<: *like
    collective: [all_reduce, reduce, reduce_scatter]
    repeats: 1
    variants: *ring

  - name: RingRoots
    collective: [broadcast, reduce]
    counts: [4099, 524309]
    calls: [{root: 0}, {root: last}, {root: 0}, {root: last}]
    variants: *ring

  # Sends and receives have fewer channels than the collectives beside them, and few threads.
  - name: Messages
    collective: [gather, scatter, all_to_all, send_recv]
    roots: [0, last]
    groups: [{count: 64}, {count: 262147}, [{count: 64}, {count: 262147}, {collective: all_reduce}]]
    variants: [*fewer_for_messages]

  # Each protocol has its own loops, which an abort must end.
  - name: Abort
    variants: [*simple, *lines]
    buffers: [a, b, lost]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - all_reduce: {from: a, to: lost, ranks: last, lost: true}
      - sleep: 5ms
      - abort: world

  - name: Tree
    <<: *pairs
    collective: all_reduce
    variants: *tree

  - name: TreeGroups
    <<: *like
    collective: all_reduce
    repeats: 8
    variants: *tree

  # A tree reduces later calls while it broadcasts earlier ones, if the group outlasts its buffers.
  - name: LongTreeGroups
    collective: all_reduce
    counts: [262147, 524309, 1048583]
    repeats: 2
    env: {NCCL_ALGO: Tree, NCCL_PROTO: Simple, NCCL_MAX_NCHANNELS: 1}
    groups:
      - [&two [{op: premul_host}, {op: premul_host}], *two, *two, *two]
      - [&both [{op: min}, {op: max}], *both, *both, *both]

  - name: Others
    datatypes: [u8, bf16, f32]
    counts: [1, 1021, 131101]
    in_place: both
    repeats: 1
    variants: *others

  - name: OtherGroups
    counts: [4099, 131101]
    calls: [{}, {}, {datatype: f16}, {count: 1}]
    variants: *others
