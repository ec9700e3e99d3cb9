# Defects of RCCL 2.27.7 and of the HIP 7.2 that it runs on, as seen on emulated gfx942 GPUs.
# docs/defects.md has a reproducer for each. Other releases may have them too.
#
#   cclcheck run --expected-failures expected-failures/rccl.yaml

- &rccl
  cases: "*"
  with: [1 rank, an fp8 type, op avg or PreMulSum]
  reason: on one rank, RCCL aborts on avg and PreMulSum of fp8
  library: rccl
  from: 2.27.7
  before: 2.27.8
  architectures: gfx942
  kind: killed by signal 6 (SIGABRT)
  phase: enqueue
  may_pass: true

# A few elements are too little for a diagnosis.
- <<: *rccl
  with: [an fp8 type, op avg]
  reason: RCCL's avg of fp8 is half the right value
  kind: [half the right value, wrong values]
  phase: check

- &fp8_sum
  <<: *rccl
  with: [an fp8 type, op sum]
  reason: RCCL adds single fp8 elements wrongly, at the tail or off alignment
  kind: wrong values
  phase: check

- <<: *fp8_sum
  with: [an fp8 type, op avg or PreMulSum]

- &anywhere
  cases: ["Leak.Calls/*/r1/*", "Quick.Leaks/*/r1/*"]
  reason: on one rank, RCCL keeps 160 bytes of heap for each collective
  library: rccl
  from: 2.27.7
  before: 2.27.8
  kind: leak
  may_pass: true

- <<: *anywhere
  cases: Leak.NoColor
  reason: RCCL keeps about 80 bytes of heap for each split with no colour

- <<: *anywhere
  cases: "*"
  with: [1 rank, op avg or PreMulSum]
  reason: on one rank, RCCL leaves the tail of a float avg or a PreMulSum unwritten at some counts
  kind: tail never written

- <<: *anywhere
  cases: ["*/r1/*/n1/bias", "*/r1/*/n1/bias/*"]
  reason: on one rank, RCCL ignores the bias
  kind: [bias missing, never written, wrong values]

- <<: *anywhere
  cases: "*"
  with: [1 rank, a bias]
  reason: on one rank, RCCL ignores the bias
  kind: bias missing

- <<: *anywhere
  cases: "*"
  with: [type bf16, a bias]
  reason: Debian's build of RCCL leaves stretches of a bf16 all-reduce with bias unwritten
  kind: [never written, tail never written]

- <<: *anywhere
  cases: "*/send_recv/f32/n8388617"
  reason: RCCL drops the tail of a message that is longer than 16 MiB for each of its channels
  kind: tail never written

- <<: *anywhere
  cases: ["*/all_reduce/*/bad_null_comm*", "*/all_gather/*/bad_null_comm*",
          "*/reduce_scatter/*/bad_null_comm*", "*/all_to_all/*/bad_null_comm*"]
  reason: RCCL reads a null communicator before it checks it
  kind: killed by signal 11 (SIGSEGV)
  phase: enqueue
  may_pass: false

- <<: *anywhere
  cases: ["*/gather/*/bad_*", "*/scatter/*/bad_*", "*/all_to_all/*/bad_*"]
  reason: after gather, scatter or all_to_all refuses an argument, RCCL never launches the next call
  kind: never written

- <<: *anywhere
  cases: ["Threading.AfterDestroy/*/leak_communicators/msccl=*"]
  reason: the second communicator that a thread makes never runs MSCCL
  kind: MSCCL fallback
  may_pass: false

- <<: *anywhere
  cases: "*/streams3/graph*"
  reason: HIP crashes as it ends the capture of one group on three streams
  kind: killed by signal 11 (SIGSEGV)
  phase: enqueue

- <<: *anywhere
  cases: "*/streams?/graph/ordered*"
  reason: in a HIP graph with two roots, the second does not wait for the stream of the launch
  kind: never written

- <<: *anywhere
  cases: "*"
  with: [a group of calls, a bad argument]
  message: has no transport
  reason: after a refusal in a group, RCCL never connects the peers that the group was first to use
  kind: library error 3
  phase: enqueue

- <<: *anywhere
  cases: ["*/gather/*/nonblocking*", "*/scatter/*/nonblocking*",
          "*/all_to_all/*/nonblocking*", "*/all_to_all_v/*/nonblocking*"]
  reason: on a non-blocking communicator, RCCL's gather, scatter and all-to-alls say "done" while they are in progress
  kind: never written

- <<: *anywhere
  cases: Lifecycle.InitAborted
  reason: RCCL's non-blocking init does not return until every rank has come
  kind: hung in phase init

- <<: *anywhere
  cases: "*"
  with: [a lost call, a shrink]
  reason: RCCL's shrink with an abort hangs while a call is in flight
  kind: hung in phase allocate

- <<: *anywhere
  cases: [Stalled.Abort, "Forced.Abort/threads/*"]
  reason: an abort frees a rank's buffers while a peer's kernel in the same process can still write to them
  kind: killed by signal 11 (SIGSEGV)
  phase: destroy
