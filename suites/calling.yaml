# Part of the default suite: every way to call a library that its API allows.
#
# A new communicator costs a GPU half a second, so each of these programs goes through several
# stages with the ones that it makes.

suite: Calling
defaults:
  layouts: [single/r1, processes/r2, threads/r3, single/max]
anchors:
  # One call of each family, each reading the result of the one before.
  chain: &chain
    - all_reduce: {from: a, to: b}
    - broadcast: {from: b, to: c, root: last}
    - all_gather: {from: c, to: d}
    - all_to_all: {from: d, to: e}
    - send_recv: {from: e, to: f}
tests:
  - name: Chained
    datatypes: [u8, f32]
    counts: [1, 1031, 32771]
    memory: [device, registered, window]
    repeats: 2
    buffers: [a, b, c, d, e, f, g, h, i]
    steps:
      - fill: a
      - *chain
      - reduce_scatter: {from: e, to: g, op: max}
      - reduce: {from: f, to: h, op: min}
      - all_reduce: {from: g, to: i}

  # An input may be overwritten as soon as its call has left the stream.
  - name: InputReused
    counts: [257, 262147]
    buffers: [next, a, b, c, d, e, f]
    steps:
      - fill: a
      - fill: next
      - delay: {time: 2ms, ranks: last}
      - broadcast: {from: a, to: b}
      - copy: {from: next, to: a}
      - send_recv: {from: a, to: c}
      - copy: {from: c, to: a}
      - all_gather: {from: a, to: d}
      - copy: {from: b, to: a}
      - all_reduce: {from: a, to: e}
      - copy: {from: next, to: a}
      - reduce: {from: a, to: f, root: last}

  - name: OtherThreads
    counts: [37, 65539]
    buffers: [a, b, c, d, e, f, g]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b, thread: other}
      - broadcast: {from: b, to: c, thread: other}
      - all_gather: {from: c, to: d}
      - group: {thread: other, calls: [all_to_all: {from: d, to: e}, send_recv: {from: d, to: f}]}
      - reduce_scatter: {from: e, to: g, thread: other}

  # The thread that made it has ended before its first call.
  - name: ThreadHasEnded
    layouts: [single/r1, processes/r2, threads/r3]
    buffers: [a, b, c]
    steps:
      - fill: a
      - init: {as: new, thread: other}
      - all_reduce: {comm: new, from: a, to: b}
      - send_recv: {comm: new, from: b, to: c, thread: other}
      - destroy: {comm: new, thread: other}

  - name: OtherDevice
    layouts: [threads/r3, single/max]
    counts: [37, 65539]
    buffers: [a, b, c, d, e, f, g, h, i, j]
    steps:
      - fill: a
      - fill: i
      - all_reduce: {from: a, to: b, device: other}
      - broadcast: {from: b, to: c, device: other}
      - all_gather: {from: c, to: d, device: other}
      - all_to_all: {from: d, to: e, device: other}
      - send_recv: {from: e, to: f, device: other}
      - reduce_scatter: {from: e, to: g, device: other}
      - reduce: {from: f, to: h, device: other}
      - all_reduce: {from: i, to: j, op: premul_device, device: other}

  - name: OtherDeviceForChildren
    layouts: [single/max]
    buffers: {a: {memory: library}, b: {memory: library}}
    steps:
      - fill: a
      - split: {as: child, colors: reversed, device: other}
      - register: {buffer: b, comm: child, device: other}
      - all_reduce: {comm: child, from: a, to: b, device: other}
      - deregister: {buffer: b, comm: child, device: other}
      - destroy: {comm: child, device: other}

  - name: DefaultStream
    counts: [37, 262147]
    ops: [sum, avg]
    buffers: [a, b, c, d, e, f, g, h, i]
    steps:
      - fill: a
      - sleep: {time: 2ms, ranks: last}
      - all_reduce: {from: a, to: b, stream: default}
      - broadcast: {from: b, to: c, stream: default}
      - all_gather: {from: c, to: d, stream: default}
      - all_to_all: {from: d, to: e, stream: default}
      - send_recv: {from: e, to: f, stream: default}
      - fill: g
      - group: [reduce_scatter: {from: g, to: h, stream: default}, reduce: {from: g, to: i}]

  # The stream of a communicator's last call is gone at its next.
  - name: StreamsEnd
    counts: [37, 65539]
    repeats: 2
    buffers: [a, b, c, d, e, f, g, h]
    steps:
      - fill: a
      - new_stream: s
      - all_reduce: {from: a, to: b, stream: s}
      - end_stream: s
      - all_reduce: {from: b, to: c}
      - new_stream: s
      - new_stream: t
      - group: [send_recv: {from: c, to: d, stream: s}, all_gather: {from: c, to: e, stream: t}]
      - end_stream: s
      - end_stream: t
      - new_stream: s
      - send_recv: {from: d, to: f, stream: s}
      - capture: {as: graph, stream: s, steps: [broadcast: {from: f, to: g, stream: s}]}
      - end_stream: s
      - launch: graph
      - reduce_scatter: {from: e, to: h}

  # A call changes stream while the one before it is still waiting.
  - name: StreamsInTurn
    counts: [37, 65539]
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - delay: 2ms
      - all_reduce: {from: a, to: b}
      - all_gather: {from: a, to: c, stream: 1}
      - send_recv: {from: a, to: d, stream: 2}
      - broadcast: {from: a, to: e}

  # Frameworks pass null for an empty tensor.
  - name: EmptyAndNull
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - all_reduce: &empty {from: a, to: c, count: 0, null_unused: true}
      - [reduce: *empty, broadcast: *empty, all_gather: *empty, reduce_scatter: *empty]
      - [gather: *empty, scatter: *empty, all_to_all: *empty, send_recv: *empty]
      - group: [send_recv: *empty, send_recv: {from: a, to: b}, all_gather: *empty]
      - all_reduce: {from: b, to: d}

  # One large allocation is a window of two communicators.
  - name: TwoWindows
    layouts: [threads/r3]
    memory: window
    buffers: {a: {count: 9Mi}, b: {}, c: {}}
    steps:
      - fill: {to: a+8Mi, count: 65536}
      - split: {as: child, colors: reversed}
      - all_reduce: {from: a+8Mi, to: b, count: 65536}
      - all_gather: {comm: child, from: b, to: c, count: 65536}

  - name: LeakBesideGraph
    layouts: [threads/r3]
    leak_check: calls
    counts: 257
    buffers: [a, b, c]
    setup:
      - capture: {as: graph, steps: [all_reduce: {from: a, to: b}]}
    steps:
      - fill: a
      - launch: graph
      - all_gather: {from: b, to: c}

  # Graphs outlive other calls and each other, and change streams.
  - name: GraphsKept
    counts: [37, 65539]
    memory: [device, registered]
    layouts: [single/r1, processes/r2, threads/r3]
    buffers: [a, b, c, d, e, f, x, y, z]
    steps:
      - fill: a
      - fill: x
      - capture: {as: first, steps: [all_reduce: {from: a, to: b}, send_recv: {from: b, to: c}]}
      - capture: {as: second, steps: [all_gather: {from: a, to: d}]}
      - *chain
      - check: b
      - check: c
      - check: d
      - fill: a
      - launch: second
      - all_reduce: {from: x, to: y, op: max}
      - launch: first
      - check: b
      - check: c
      - check: d
      - end_graph: second
      - fill: a
      - launch: {graph: first, stream: 1}
      - after: 1
      - all_gather: {from: y, to: z}

  # One communicator is used in two captures that are open at once.
  - name: CapturesInterleaved
    counts: [37, 65539]
    layouts: [single/r1, processes/r2, threads/r3]
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - capture:
          as: outer
          steps:
            - all_reduce: {from: a, to: b}
            - capture: {as: inner, stream: 1, steps: [all_gather: {from: a, to: c, stream: 1}]}
            - broadcast: {from: b, to: d}
      - launch: outer
      - launch: inner

  # A device scalar is read when the call runs, each time that it does.
  - name: ScalarWrittenLate
    counts: [5, 65539]
    datatypes: [i32, f16, f32]
    buffers: {a: {}, b: {}, scalar: {count: 1}, value: {count: 1}}
    steps:
      - fill: a
      - fill: value
      - capture: {as: graph, steps: [all_reduce: {from: a, to: b, op: premul_device, scalar: scalar}]}
      - delay: 2ms
      - copy: {from: value, to: scalar}
      - launch: graph
      - check: b
      - fill: a
      - fill: value
      - delay: 2ms
      - copy: {from: value, to: scalar}
      - launch: graph

  - name: ToItself
    datatypes: [u8, f32]
    counts: [1, 1031, 262147]
    buffers: [a, b, c, x, y, z]
    steps:
      - fill: a
      - fill: b
      - fill: c
      - group:
          - send: {from: a, peer: self}
          - send: {from: b, peer: next}
          - send: {from: c, peer: self, count: 77}
          - recv: {to: x, peer: self}
          - recv: {to: y, peer: previous}
          - recv: {to: z, peer: self, count: 77}

  # Receives first and of unlike sizes; then one pair alone, while the other ranks go ahead.
  - name: OnePeer
    counts: [3, 65539, 1048583]
    layouts: [processes/r2, threads/r3, single/max]
    buffers: [a, b, c, v, w, x, y, z]
    steps:
      - fill: a
      - fill: b
      - fill: c
      - group:
          - recv: {to: x, peer: previous}
          - recv: {to: y, peer: previous, count: 9}
          - recv: {to: z, peer: previous}
          - send: {from: a, peer: next}
          - send: {from: b, peer: next, count: 9}
          - send: {from: c, peer: next}
      - send: {ranks: last, from: z, peer: 0}
      - recv: {ranks: 0, to: w, peer: last}
      - send: {ranks: 0, from: w, peer: last}
      - recv: {ranks: last, to: v, peer: 0}
      - all_reduce: a

  # A library pairs a rank's send with its receive, and plans both by the size of one.
  - name: UnlikeDirections
    counts: [65539, 1048583]
    layouts: [processes/r2, threads/r3, single/max]
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - group:
          - send: {ranks: 0, from: a, peer: 1}
          - recv: {ranks: 1, to: b, peer: 0}
          - send: {ranks: last, from: a, peer: 0, count: 0}
          - recv: {ranks: 0, to: c, peer: last, count: 0}
      - group:
          - send: {ranks: 0, from: a, peer: 1, count: 0}
          - recv: {ranks: 1, to: c, peer: 0, count: 0}
          - send: {ranks: last, from: a, peer: 0}
          - recv: {ranks: 0, to: b, peer: last}
      - group:
          - send: {ranks: 0, from: a, peer: 1}
          - recv: {ranks: 1, to: d, peer: 0}
          - send: {ranks: last, from: a, peer: 0, count: 3}
          - recv: {ranks: 0, to: e, peer: last, count: 3}

  - name: RegisteredAgain
    counts: [1024, 262147]
    memory: [device, library]
    layouts: [single/r1, processes/r2, threads/r3]
    buffers: [a, b, c, d, e, f]
    steps:
      - fill: a
      - &register [register: a, register: b, register: c, register: d, register: e, register: f]
      - *chain
      - &checks [check: b, check: c, check: d, check: e, check: f]
      - [deregister: d, deregister: e, deregister: f]
      - fill: a
      - *chain
      - *checks
      - [deregister: c, deregister: b, deregister: a]
      - *register
      - fill: a
      - *chain

  # A registration serves messages first, and a collective then.
  - name: RegisteredForBoth
    counts: 262147
    memory: library
    layouts: [processes/r2, threads/r3]
    buffers: [a, b, c]
    steps:
      - [fill: a, register: a, register: b, register: c]
      - group: [send: {from: a, peer: next}, recv: {to: b, peer: previous}]
      - group: [send: {from: b, peer: previous}, recv: {to: c, peer: next}]
      - check: b
      - all_reduce: {from: c, to: b}

  # Only some ranks have a graph on the allocation of which all have registered a part. It comes
  # before the next test, whose graph can leave its trace on every rank.
  - name: RegisteredBesideGraph
    counts: 262147
    memory: library
    layouts: [threads/r3]
    buffers: [a, b, c, d]
    steps:
      - [fill: a, fill: c, register: c, register: d]
      - capture:
          as: graph
          steps: [group: [send: {ranks: 0, from: a, peer: 1}, recv: {ranks: 1, to: b, peer: 0}]]
      - launch: graph
      - group: [send: {ranks: 0, from: c, peer: last}, recv: {ranks: last, to: d, peer: 0}]

  # A graph that will not run again may outlast a registration that it used.
  - name: DeregisteredUnderGraph
    counts: 262147
    memory: library
    layouts: [processes/r2, threads/r3]
    buffers: [a, b, c, d]
    steps:
      - [fill: a, register: a, register: b, register: c]
      - capture: {as: graph, steps: [all_reduce: {from: a, to: b}, send_recv: {from: b, to: c}]}
      - launch: graph
      - [deregister: a, deregister: b, deregister: c]
      - end_graph: graph
      - all_reduce: {from: c, to: d, op: max}

  # Each buffer is a window, and all are parts of one allocation. Each case has other windows there.
  - name: OwnWindows
    counts: [37, 65539]
    memory: window
    own_windows: true
    layouts: [processes/r2, threads/r3]
    buffers: [a, b, c, d, e, f, g]
    steps:
      - fill: a
      - *chain
      - reduce_scatter: {from: e, to: g, op: max}

  # A caller must be free to go on while earlier work runs, or nothing can overlap.
  - name: ReturnsAtOnce
    counts: 1031
    returns_at_once: true
    buffers: [a, b, c, d, e, f, g, h, i, j, k, l]
    steps:
      - fill: a
      - *chain
      - reduce_scatter: {from: e, to: g, op: max}
      - reduce: {from: a, to: h}
      - gather: {from: a, to: i}
      - scatter: {from: d, to: j}
      - group: [all_reduce: {from: a, to: k}, broadcast: {from: a, to: l, root: last}]

  # The other calls of the group run, and so do later ones.
  - name: RefusedInGroup
    counts: [37, 65539]
    buffers: [a, b, c, d, e, f, x, y, z]
    steps:
      - fill: a
      - *chain
      - group:
          - all_reduce: {from: a, to: x}
          - broadcast: {from: a, to: z, bad_argument: root}
          - send_recv: {from: a, to: y}
      - group:
          - all_reduce: {from: a, to: z, bad_argument: datatype, ranks: 0}
          - all_gather: {from: y, to: z}

---
suite: Lifecycle
defaults:
  layouts: [processes/r2, threads/r3]
tests:
  # The refused group holds the first messages of its communicator.
  - name: RefusedFirst
    layouts: [processes/r2]
    buffers: [a, b, c]
    steps:
      - fill: a
      - init: new
      - group:
          - send_recv: {comm: new, from: a, to: b}
          - all_reduce: {comm: new, from: a, to: c, bad_argument: op}
      - all_reduce: {comm: new, from: b, to: c}

  - name: AllAtOnce
    layouts: [single/r1, threads/r3, single/max]
    buffers: [a, b]
    steps:
      - fill: a
      - init: {as: new, all: true}
      - all_reduce: {comm: new, from: a, to: b}

  - name: Scalable
    buffers: [a, b]
    steps:
      - fill: a
      - init: {as: new, ids: 2}
      - all_gather: {comm: new, from: a, to: b}

  # The children share their parent's resources, connect in one group, and outlive it.
  - name: Config
    layouts: [threads/r3]
    counts: 65539
    buffers: [a, b, c, d, e, f]
    steps:
      - fill: a
      - init: {as: parent, config: {cgaClusterSize: 1, minCTAs: 1, maxCTAs: 3, splitShare: 1}}
      - split: {as: child, comm: parent, colors: reversed, config: {maxCTAs: 2}}
      - split: {as: twin, comm: parent, colors: whole}
      - group: [all_reduce: {comm: child, from: a, to: b}, broadcast: {comm: twin, from: a, to: f}]
      - all_gather: {comm: parent, from: b, to: c}
      - send_recv: {comm: parent, from: b, to: d}
      - destroy: parent
      - send_recv: {comm: child, from: d, to: e}

  # A child that asks for less sets up what it shares with its parent, which then needs all of it.
  - name: ModestChild
    layouts: [threads/r3]
    counts: 65539
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - init: {as: parent, config: {splitShare: 1, maxCTAs: 4, nvlsCTAs: 4}}
      - split: {as: child, comm: parent, colors: whole, config: {maxCTAs: 1, nvlsCTAs: 1}}
      - all_reduce: {comm: child, from: a, to: b}
      - send_recv: {comm: child, from: b, to: c}
      - all_reduce: {comm: parent, from: a, to: d}
      - send_recv: {comm: parent, from: d, to: e}

  # Under CTAPolicy 2, copy engines move what lies in windows.
  - name: NewerConfig
    layouts: [processes/r2]
    counts: 65536
    memory: window
    buffers: [a, b, c, d, e, f]
    steps:
      - fill: a
      - init:
          as: new
          config: {commName: cclcheck, trafficClass: 0, collnetEnable: 0, CTAPolicy: 2, nvlsCTAs: 2,
                   nChannelsPerNetPeer: 4, nvlinkCentricSched: 1}
      - all_reduce: {comm: new, from: a, to: b}
      - all_gather: {comm: new, from: a, to: c}
      - all_to_all: {comm: new, from: c, to: d}
      - scatter: {comm: new, from: c, to: e, root: last}
      - gather: {comm: new, from: e, to: f}

  - name: Shrink
    layouts: [threads/r3]
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - shrink: {as: fewer, without: 1}
      - all_gather: {comm: fewer, from: a, to: b}
      - all_reduce: {from: a, to: c}
      - send_recv: {comm: fewer, from: c, to: d}

  - name: ShrinkAndGrow
    layouts: [processes/r2, threads/r8]
    buffers: [a, b, c]
    steps:
      - fill: a
      - shrink: {as: fewer, without: 0}
      - grow: {as: more, comm: fewer, root: last}
      - destroy: fewer
      - all_gather: {comm: more, from: a, to: b}
      - send_recv: {comm: more, from: a, to: c}

  - name: Suspend
    counts: 65539
    buffers: [a, b, c, d, e]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - send_recv: {from: b, to: c}
      - suspend: world
      - resume: world
      - all_reduce: {from: c, to: d}
      - send_recv: {from: d, to: e}
      - suspend: world
      - destroy: world

  # In the next three, rank 0 stays away from a call, and the others recover.
  - name: AbortAndStartAgain
    layouts: [processes/r2]
    buffers: [a, b, lost, c]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - all_reduce: {from: a, to: lost, ranks: last, lost: true}
      - sleep: {time: 5ms, ranks: last}
      - abort: world
      - init: again
      - all_reduce: {comm: again, from: a, to: c}

  - name: RevokeAndShrink
    layouts: [threads/r3]
    buffers: [a, b, lost, c]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - all_reduce: {from: a, to: lost, ranks: [1, 2], lost: true}
      - revoke: world
      - all_reduce: {from: a, to: c, expect: invalid_usage}
      - shrink: {as: rest, without: 0}
      - all_gather: {comm: rest, from: a, to: c}
      - destroy: world

  - name: ShrinkWithAbort
    layouts: [threads/r3]
    buffers: [a, b, lost, c]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - all_reduce: {from: a, to: lost, ranks: [1, 2], lost: true}
      - shrink: {as: rest, without: 0, abort: true}
      - all_gather: {comm: rest, from: a, to: c}

  # Each call must be done when it says so.
  - name: NonBlocking
    blocking: false
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - split: {as: child, colors: whole}
      - send: {comm: child, ranks: 0, from: a, peer: 1}
      - recv: {comm: child, ranks: 1, to: b, peer: 0}
      - send: {comm: child, ranks: 1, from: b, peer: 0}
      - recv: {comm: child, ranks: 0, to: c, peer: 1}
      - all_reduce: {comm: child, from: a, to: d, thread: other}

  # The library's threads make a communicator just after they have made a call.
  - name: MadeBetweenCalls
    blocking: false
    layouts: [threads/r3]
    repeats: 3
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - all_reduce: {from: a, to: b}
      - split: {as: child, colors: reversed}
      - broadcast: {comm: child, from: b, to: c}
      - init: new
      - all_gather: {comm: new, from: c, to: d}

  # An init must return although a peer never comes, and an abort must end it.
  - name: InitAborted
    blocking: false
    layouts: [processes/r2]
    buffers: [a]
    steps:
      - fill: a
      - init: {as: never, without: last}
      - sleep: 5ms
      - abort: never
      - all_reduce: a

---
suite: OneSided
defaults:
  layouts: [processes/r2, threads/r3]
  memory: window
tests:
  # The source is reused after the put, and the data is read straight after the wait.
  - name: Put
    datatypes: [u8, f16, f64]
    counts: [1, 1031, 262147]
    repeats: 3
    buffers: [a, next, b, c]
    steps:
      - fill: a
      - fill: next
      - delay: {time: 1ms, ranks: last}
      - put: {from: a+1, to: b+3, peer: next}
      - copy: {from: next, to: a}
      - wait: previous
      - all_gather: {from: b+3, to: c}

  # A signal comes after all earlier puts, and a wait counts signals.
  - name: Signals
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

  - name: Group
    counts: [16, 65539]
    repeats: 3
    buffers: [a, b, c, d]
    steps:
      - fill: a
      - group:
          - put: {from: a, to: b, peer: next}
          - put: {from: a, to: c, peer: previous}
          - put: {from: a, to: d, peer: self}
          - wait: previous
          - wait: next
          - wait: self

  # Neither the source nor the target is the first window of its allocation.
  - name: OwnWindows
    counts: [16, 65539]
    own_windows: true
    buffers: [a, b, c, d]
    steps:
      - [fill: a, fill: b]
      - put: {from: b, to: c+3, peer: next}
      - put: {from: a, to: d, peer: next}
      - wait: {peer: previous, count: 2}

  # The communicator's first one-sided calls are captured, and others run between the launches.
  - name: Graph
    layouts: [processes/r2]
    repeats: 3
    buffers: [a, b, c, d]
    setup:
      - init: new
      - capture:
          as: graph
          steps: [put: {comm: new, from: a, to: b, peer: next}, wait: {comm: new, peer: previous}]
    steps:
      - fill: a
      - launch: graph
      - put: {comm: new, from: b, to: c, peer: next}
      - wait: {comm: new, peer: previous}
      - all_reduce: {comm: new, from: c, to: d}

  - name: ReturnsAtOnce
    returns_at_once: true
    buffers: [a, b]
    steps:
      - fill: a
      - put: {from: a, to: b, peer: next}
      - signal: next
      - wait: {peer: previous, count: 2}

  # More puts are in flight than a queue of 256 holds.
  - name: Many
    layouts: [processes/r2]
    buffers: [a, b]
    steps:
      - fill: a
      - &one {put: {from: a, to: b, count: 0, peer: next}}
      - &eight [*one, *one, *one, *one, *one, *one, *one, *one]
      - &many [*eight, *eight, *eight, *eight, *eight, *eight, *eight, *eight]
      - [*many, *many, *many]
      - put: {from: a, to: b, peer: next}
      - wait: {peer: previous, count: 266}
