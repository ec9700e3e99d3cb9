suite: Stored
anchors: {few: &few [1, 1Ki]}
defaults: {ranks: 2, modes: threads}
tests:
  - name: Axes
    description: counts in [0, n]
    collective: [reduce, all_gather_v, send_recv]
    datatypes: [ncclFloat16, e4m3]
    ops: [max, premul_device]
    counts: [*few, {from: 7, to: 9}]
    roots: last
    in_place: both
    input_offsets: [0, 1]
    graph: both
    combine: pairwise
  - name: Conditions
    groups: [{graph: true, calls: [all_reduce, {collective: gather, stream: 1}]}, barrier]
    variants:
      - {name: late, late: first, ordered: true, memory: managed}
      - {name: split, split: parity, blocking: false, env: {NCCL_PROTO: LL}}
      - {name: leak, leak_check: calls, repeats: 2, latency_limit: 10s}
  - {name: Refusal, collective: reduce, bad_argument: root}
  - {name: Msccl, msccl: "own:ring:all_gather"}
  - {name: Elsewhere, collective: barrier, requires: {libraries: rccl, min_version: 2.20}}
  - {name: Off, collective: barrier, disabled: true}
  - {name: Tail, collective: reduce_scatter, datatypes: bf16, ops: max, counts: [64, 100003, 100005], ranks: 3}
