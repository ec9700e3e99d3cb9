# Defects of released NCCL. docs/defects.md has a reproducer for each. Each range holds the releases
# in which the defect was seen; others may have it too.
#
#   cclcheck run --expected-failures expected-failures/nccl.yaml

- &fp8
  cases: ["Sweep.*/r1/*e?m?/avg*", "Sweep.*/r1/*e?m?/premul_*"]
  reason: on one rank, NCCL refuses avg and PreMulSum of fp8
  library: nccl
  from: 2.28.3
  before: 2.32.4
  kind: library error 4
  phase: enqueue

# The id of a random program, or of a test written as steps, does not name its calls.
- <<: *fp8
  cases: "*"
  with: [1 rank, an fp8 type, op avg or PreMulSum]
  may_pass: true

- cases: "*"
  with: [collective all_reduce, op avg, window memory]
  reason: on window memory, NCCL has no kernel for an avg all-reduce of floats
  library: nccl
  from: 2.32.3
  before: 2.32.4
  kind: library error 1
  phase: enqueue
  may_pass: true

- cases: [Lifecycle.RefusedFirst, "Explore.*"]
  with: [a group of calls, a bad argument]
  message: has no transport
  reason: after a refusal in a group, NCCL never connects the peers that the group was first to use
  library: nccl
  from: 2.28.3
  before: 2.32.4
  kind: library error 3
  phase: enqueue
  may_pass: true

- &managed
  cases: "*/managed/register"
  reason: NCCL gives a CUDA error when it is asked to register managed memory
  library: nccl
  from: 2.32.3
  before: 2.32.4
  kind: library error 1
  phase: allocate

# A program may have managed memory, and register only its other buffers.
- <<: *managed
  cases: "*"
  with: [managed memory, a registration]
  message: invalid argument
  may_pass: true

- &hidden
  cases: Calling.RegisteredBesideGraph
  reason: a graph that used an allocation hides from NCCL that a part of it is registered
  library: nccl
  from: 2.32.3
  before: 2.32.4
  kind: never written
  may_pass: true

# Whether the message is lost or the ranks hang depends on which side has the graph.
- &random {<<: *hidden, cases: "Explore.*", with: [a graph, a registration, library memory]}
- &windows {<<: *random, with: [a graph, a window for each buffer]}
- {<<: *random, kind: hung in phase wait}
- {<<: *windows, kind: hung in phase wait}

- cases: "*"
  with: [1 rank, op avg or PreMulSum]
  reason: on one rank, NCCL leaves the tail of a float avg or a PreMulSum unwritten at some counts
  library: nccl
  from: 2.23.4
  before: 2.28.10
  kind: tail never written
  may_pass: true

- cases: ["Leak.Calls/*/r1/*", "Quick.Leaks/*/r1/*"]
  reason: on one rank, NCCL keeps 176 bytes of heap for each collective
  library: nccl
  from: 2.28.3
  before: 2.28.10
  kind: leak
  may_pass: true

- cases: "*/NCCL_ALGO=*Tree/*"
  with: a group of calls
  reason: in a tree all-reduce, a grouped call can take the scalar or the min or max of its neighbour
  library: nccl
  from: 2.23.4
  before: 2.28.10
  phase: check
  may_pass: true

- cases: "*/nonblocking*"
  reason: on a non-blocking communicator, a call can return success while it is still in progress
  library: nccl
  from: 2.18.3
  before: 2.24.3
  may_pass: true

- cases: Lifecycle.AbortAndStartAgain
  reason: ncclCommAbort hangs if the peer of a call in flight has closed its socket
  library: nccl
  from: 2.23.4
  before: 2.23.5
  kind: hung in phase destroy
  may_pass: true

- cases: "*"
  with: a group of calls
  reason: a group with sends and receives beside other calls accesses illegal addresses or loses data
  library: nccl
  from: 2.18.3
  before: 2.18.4
  may_pass: true

- cases: Leak.Graphs
  reason: under NCCL, each capture keeps about 210 bytes of heap after its graph has been destroyed
  library: nccl
  from: 2.18.3
  before: 2.32.4
  kind: leak
  may_pass: true

- cases: "Stalled.Abort/single/*"
  reason: an abort frees a rank's buffers while a peer's kernel in the same process can still write to them
  library: nccl
  from: 2.32.3
  before: 2.32.4
  kind: runtime error 700
  may_pass: true
