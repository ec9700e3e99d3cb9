# MSCCL on algorithms of our own. Every case proves from the library's log whether the file ran.
# RCCL 6 and later run all-pairs only.
suite: Algorithms
defaults:
  layouts: [single/r2, threads/r3, processes/r2]
tests:
  - name: AllPairs
    msccl: ["own:all_pairs", "own:all_pairs:LL:in_place"]

  - name: Ring
    msccl: ["own:ring:LL128", "own:ring:in_place"]

  - name: Types
    description: An average or a PreMulSum must not run the file.
    msccl: own:all_pairs:all_reduce:LL
    layouts: threads/r3
    in_place: false
    datatypes: all
    ops: all
    counts: 1536

  - name: SameBits
    msccl: ["own:all_pairs:all_reduce", "own:ring:all_reduce"]
    layouts: threads/r3
    in_place: false
    inexact: true

---
# What breaks when MSCCL keeps its state for the process, a thread or a rank number, and not for
# each communicator. The processes are the control.
suite: Threading
defaults:
  msccl: ["own:all_pairs:all_reduce:LL", "own:all_pairs:all_gather:LL"]
  layouts: [threads/max, processes/r2]
  init: all
  in_place: false
tests:
  - name: ThreadPerRank
    repeats: 5
    graph: both

  - name: TwoCommunicators
    split: whole
    repeats: 5
    calls: [{scope: parent, stream: 0}, {scope: child, stream: 1}]

  - name: SplitChildren
    description: A child with fewer ranks than the file must not run it.
    split: [whole, reversed, parity]
    groups: [{scope: child}, {scope: parent}, {scope: child}]

  - name: AfterDestroy
    description: Each round makes a communicator, runs the file on it, and ends it.
    msccl: own:all_pairs:all_reduce:LL
    layouts: [threads/r2, processes/r2]
    counts: 1024
    leak_check: communicators
