//! Tests that are written as steps.

use crate::sandbox::{Expect, MODES, Sandbox, assert_holds, text_of};

const BUFFERS: &str = "{a: {count: 64}, b: {count: 64}, c: {count: 64}, \
                       x: {datatype: e5m2, count: 64}, v: {count: 8, memory: window}, \
                       w: {count: 8, memory: window}}";
/// The line of the first step.
const FIRST_LINE: usize = 7;
const INDENT: &str = "      - ";

/// One test at three ranks, with a line for each step.
fn suite_of(steps: &[&str]) -> String {
    let steps: String = steps.iter().map(|step| format!("{INDENT}{step}\n")).collect();
    format!(
        "suite: T\ntests:\n  - name: A\n    ranks: 3\n    buffers: {BUFFERS}\n    steps:\n{steps}"
    )
}

#[track_caller]
fn assert_passes_in_each_mode(suite: &str) {
    let sandbox = Sandbox::with_suite(suite);
    sandbox.suite(&format!("--mode {}", MODES.join(","))).exits(0);
    assert_eq!(sandbox.statuses(), ["success"; 3], "{suite}");
}

#[test]
fn a_chain_with_a_message_and_a_split_passes() {
    assert_passes_in_each_mode(
        "
suite: Sharded
tests:
  - name: Step
    ranks: 4
    buffers:
      whole: {datatype: f32, count: 2048}
      part: {datatype: f32, count: 512}
    steps:
      - fill: whole
      - reduce_scatter: {from: whole, to: part, op: sum}
      - all_gather: {from: part, to: whole}
      - check: whole
      - group:
          - send: {ranks: 1, from: part, peer: 2}
          - recv: {ranks: 2, to: part, peer: 1}
      - check: part
      - split: {comm: world, colors: [0, none, 0, 0], as: others}
      - fill: whole
      - all_reduce: {comm: others, from: whole, to: whole}
",
    );
}

/// The steps, with `^` where the error points, and the reason.
const WRONG: &[(&[&str], &str)] = &[
    (&["fill: a", "^send: {ranks: 0, from: a, peer: 1}"], "there is no receiver"),
    (&["fill: a", "^all_gather: {from: a, to: b}"], "it overruns `b`: it writes 192 elements"),
    (
        &["fill: a", "all_reduce: {from: a, to: b}", "^broadcast: {from: b, to: c, stream: 1}"],
        "a race: it reads element 0 of `b` on rank 0, and the all_reduce on stream 0 writes it",
    ),
    (
        &["fill: a", "group: [all_reduce: {from: a, to: b}, ^broadcast: {from: a, to: b}]"],
        "the all_reduce of the same group writes it",
    ),
    (
        &[
            "init: other",
            "fill: a",
            "all_reduce: {from: a, to: b}",
            "^all_reduce: {from: a, to: c, comm: other, stream: 1}",
        ],
        "two communicators can deadlock",
    ),
    (&["fill: ^d"], "unknown buffer `d`"),
    (&["^all_redcue: a"], "unknown step `all_redcue`"),
    (&["fill: a", "all_reduce: {from: a, to: b, comm: ^half}"], "unknown communicator `half`"),
    (&["fill: a", "all_reduce: {from: a, to: b, stream: ^side}"], "unknown stream `side`"),
    (&["launch: ^g"], "unknown graph `g`"),
    (
        &[
            "[fill: a, register: a, capture: {as: g, steps: [all_reduce: a]}, deregister: a]",
            "^launch: g",
        ],
        "this graph uses the registration of `a` with `world`, which has been ended",
    ),
    (
        &[
            "fill: v",
            "capture: {as: g, steps: [put: {from: v, to: w, peer: next}, ^signal: next]}",
            "launch: g",
        ],
        "in a graph, NCCL holds this signal back until rank 1 has waited for the one before",
    ),
    (
        &[
            "fill: v",
            "capture: {as: g, steps: [^put: {from: v, to: w, peer: next}]}",
            "[launch: g, wait: previous]",
        ],
        "rank 1 never waits for this signal",
    ),
    (
        &["fill: v", "capture: {as: g, steps: [^all_reduce: v, signal: next]}", "launch: g"],
        "beside one-sided calls, a capture can hold only copies",
    ),
    (
        &["init: other", "destroy: other", "fill: a", "^all_reduce: {from: a, to: b, comm: other}"],
        "the communicator `other` has been ended",
    ),
    (
        &["new_stream: s", "end_stream: s", "fill: a", "^all_reduce: {from: a, to: b, stream: s}"],
        "the stream `s` has been ended",
    ),
    (&["^all_reduce: {from: a, to: b}"], "element 0 of `a` on rank 0, which no step has written"),
    (
        &["fill: a", "^all_reduce: {from: a, to: b}", "fill: b"],
        "nothing could observe the result of this all_reduce: it is overwritten",
    ),
    (
        &["fill: a", "broadcast: a", "check: a", "^broadcast: a"],
        "nothing could observe the result of this broadcast: its output holds that very data",
    ),
    (
        &["fill: a", "all_reduce: a", "^all_reduce: {from: a, to: a, op: max}"],
        "nothing could observe the result of this all_reduce: its output holds that very data",
    ),
    (
        &[
            "fill: a",
            "all_gather_v: {from: a, to: b, count: 9}",
            "^broadcast: {from: b, to: b, count: 9}",
        ],
        "nothing could observe the result of this broadcast: its output holds that very data",
    ),
    (
        &["fill: a", "^all_reduce: {from: a, to: b, op: avg}", "all_reduce: {from: b, to: c}"],
        "its result may be moved but not reduced again",
    ),
    (&["fill: x", "all_reduce: x", "^all_reduce: x"], "would round in the 3 bits of e5m2"),
    (&["^split: {as: half, colors: [0, 1]}"], "`colors` has 2 entries, but there are 3 ranks"),
    (&["split: {as: half, colors: [0, 1, ^red]}"], "`red`"),
    (
        &["fill: a", "^all_to_all_v: {from: a, to: b, counts: [[0, 5], [3, 0]]}"],
        "`counts` needs 3 rows of 3",
    ),
    (&["fill: a", "broadcast: {from: a, to: b, ^op: max}"], "`op` does not belong here"),
    (&["fill: {to: a, ^stream: 1}"], "`stream` does not belong here"),
    (&["fill: a", "register: a", "^send_recv: {from: a, to: b}"], "only one is registered"),
    (
        &["fill: a", "^copy: {from: a, to: b, stream: default}"],
        "only a call of the library can use",
    ),
    (
        &["fill: a", "^all_reduce: {from: a, to: b, stream: default, device: other}"],
        "cannot go with it",
    ),
    (
        &["fill: a", "group: [^all_reduce: {from: a, to: b, thread: other}]"],
        "belong to the whole group",
    ),
    (&["fill: a", "^put: {from: a, to: b, peer: next}", "wait: previous"], "`memory: window`"),
    (
        &["fill: v", "^put: {from: v, to: w, peer: next}", "sync"],
        "rank 1 never waits for this signal",
    ),
    (&["signal: next", "^wait: {peer: previous, count: 2}"], "rank 0 would wait for ever"),
    (
        &["^signal: {ranks: 0, peer: 1}", "wait: {ranks: 1, peer: 0}"],
        "rank 2 makes no one-sided call",
    ),
    (
        &["fill: v", "^put: {from: v, to: v+1, count: 4, peer: next}", "wait: previous"],
        "it may land in `v` on rank 0 at any time",
    ),
    (
        &[
            "fill: v",
            "fill: w",
            "^put: {from: v, to: w, peer: next}",
            "copy: {from: w, to: a}",
            "wait: previous",
        ],
        "it may land in `w`",
    ),
    (
        &["fill: a", "^all_reduce: {from: a, to: b, ranks: 1, lost: true}", "abort: world"],
        "must succeed before it can be lost",
    ),
    (
        &[
            "fill: a",
            "all_reduce: a",
            "all_reduce: {from: a, to: b, ranks: 1, lost: true}",
            "^check: a",
        ],
        "never ends by itself",
    ),
    (
        &[
            "fill: a",
            "all_reduce: a",
            "all_reduce: {from: a, to: b, ranks: 1, lost: true}",
            "^shrink: {as: rest, without: 1, abort: true}",
        ],
        "its lost call would never end",
    ),
    (
        &[
            "fill: a",
            "all_reduce: a",
            "all_reduce: {from: a, to: b, ranks: 1, lost: true}",
            "revoke: world",
            "^copy: {from: b, to: c, ranks: 1}",
        ],
        "on rank 1, which a lost call has left undefined",
    ),
    (
        &["fill: a", "capture: {as: g, steps: [^capture: {as: h, steps: [all_reduce: a]}]}"],
        "needs streams of its own",
    ),
    (
        &[
            "fill: a",
            "split: {as: alone, colors: [0, 1, 0]}",
            "group: [^all_reduce: {comm: alone, from: a, to: a, op: premul_host}, \
                     broadcast: {from: b, to: c, bad_argument: root}]",
        ],
        "cannot be in place beside a refused call",
    ),
    (&["^signal: next", "wait: previous"], "signals need a window"),
    (&["suspend: world", "^barrier"], "`world` is suspended"),
    (&["^resume: world"], "`world` is not suspended"),
    (&["revoke: world", "^barrier"], "`world` has been revoked"),
    (&["^shrink: {as: rest, without: all}"], "but not all"),
    (&["^grow: more"], "`with` must name some"),
    (&["init: {as: new, config: {splitShare: 1}}", "^abort: new"], "can only be destroyed"),
    (&["init: {as: new, config: {^maxCTA: 1}}"], "did you mean `maxCTAs`"),
    (&["init: {as: new, all: true, ids: ^2}"], "takes neither"),
];

#[test]
fn a_wrong_program_is_refused_with_its_place_and_the_reason() {
    let sandbox = Sandbox::new();
    let misses = WRONG.iter().filter_map(|&(steps, reason)| {
        let marked = steps.iter().enumerate().find_map(|(at, step)| Some((at, step.find('^')?)));
        let (line, column) = marked.unwrap();
        let place = format!("suite.yaml:{}:{}: ", FIRST_LINE + line, INDENT.len() + column + 1);
        sandbox.write("suite.yaml", &suite_of(steps).replace('^', ""));
        let output = sandbox.suite("").output().unwrap();
        let text = text_of(&output);
        let is_told =
            output.status.code() == Some(3) && text.contains(&place) && text.contains(reason);
        (!is_told).then(|| format!("wanted {place}{reason}\ngot {text}"))
    });
    let misses: Vec<_> = misses.collect();
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

#[test]
fn a_fault_in_the_middle_of_a_chain_is_caught_and_its_shrunk_command_shows_it() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: Chain, ranks: 3, modes: threads, datatypes: f16, counts: 300,
          buffers: [a, b, c, d], steps: [fill: a, send_recv: {from: a, to: b},
            all_reduce: {from: b, to: c, op: max}, all_gather: {from: c, to: d}]}]}",
    );
    sandbox.suite("").exits(0);
    let text = sandbox.suite("--plant min-for-max --investigate-for 60s").exits(1);
    assert_holds(&text, &["all_reduce", "in `c`"]);
    let group = &sandbox.events("group")[0];
    let shrunk = group["shrunk"].as_str().unwrap();
    assert_holds(shrunk, &["all_reduce: {", "count: 16, op: max", "ranks: 2", "key: 0x"]);
    assert!(!shrunk.contains("send_recv") && !shrunk.contains("all_gather"), "{shrunk}");
    let run = |command: &str, code| sandbox.program("bash").args(["-c", command]).exits(code);
    assert_holds(&run(shrunk, 1), &["TEST_FAIL Inline.Case/threads/r2"]);
    run(&shrunk.replace("--plant min-for-max", ""), 0);
}

#[test]
fn a_rank_can_send_to_itself() {
    let sandbox = Sandbox::new();
    for ends in ["roots: 0, peers: 0", "peers: self"] {
        let keys = format!("collective: send_recv, {ends}, ranks: 2, modes: all");
        sandbox.case(&keys, "").exits(0);
        assert_eq!(sandbox.statuses(), ["success"; 3], "{ends}");
    }
}

#[test]
fn counts_that_look_like_a_table_draw_a_warning() {
    let sandbox = Sandbox::new();
    let run = |counts: &str| {
        let keys = format!("collective: all_to_all_v, counts: {counts}, ranks: 2, modes: single");
        sandbox.case(&keys, "").exits(0)
    };
    let warning = "a table of counts belongs in a step";
    assert_holds(&run("[[0, 5], [3, 0]]"), &[warning]);
    assert!(!run("[0, 5, 3]").contains(warning));
}

#[test]
fn streams_are_made_ordered_and_ended() {
    assert_passes_in_each_mode(&suite_of(&[
        "new_stream: side",
        "fill: a",
        "delay: {time: 1ms, stream: side}",
        "all_reduce: {from: a, to: b, stream: side}",
        "after: {leader: side, stream: 1}",
        "copy: {from: b, to: c, stream: 1}",
        "sync",
        "send_recv: {from: a, to: b, stream: side}",
        "end_stream: side",
    ]));
}

#[test]
fn communicators_are_made_split_twice_destroyed_and_aborted() {
    assert_passes_in_each_mode(&suite_of(&[
        "init: other",
        "split: {comm: other, colors: [0, 0, 1], keys: [1, 0, 0], as: child}",
        "split: {comm: child, colors: [0, 0, none], as: grandchild}",
        "fill: a",
        "all_reduce: {from: a, to: b, comm: other}",
        "broadcast: {from: a, to: c, comm: child}",
        "check: c",
        "send_recv: {from: a, to: c, comm: grandchild}",
        "destroy: grandchild",
        "abort: child",
        "destroy: other",
    ]));
}

#[test]
fn a_case_that_ends_the_world_leaves_the_next_one_a_new_world() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, defaults: {ranks: 2, modes: all}, tests: [
          {name: Destroy, buffers: [a], steps: [fill: a, all_reduce: a, destroy: world]},
          {name: Abort, buffers: [a], steps: [split: {colors: whole, as: heir}, abort: world,
            fill: a, all_reduce: {from: a, to: a, comm: heir}]},
          {name: After, collective: all_reduce}]}",
    );
    sandbox.suite("").exits(0);
    assert_eq!(sandbox.statuses(), ["success"; 9]);
}

#[test]
fn a_graph_is_launched_later_and_again_on_new_data() {
    assert_passes_in_each_mode(&suite_of(&[
        "capture: {as: g, steps: [all_reduce: {from: a, to: b}, copy: {from: b, to: c}]}",
        "fill: a",
        "barrier",
        "launch: g",
        "check: c",
        "fill: a",
        "launch: {graph: g, stream: 1}",
        "end_graph: g",
    ]));
}

#[test]
fn buffers_are_registered_and_deregistered() {
    assert_passes_in_each_mode(&suite_of(&[
        "register: a",
        "register: b",
        "fill: a",
        "all_reduce: {from: a, to: b}",
        "deregister: a",
        "broadcast: {from: a, to: c}",
    ]));
}

#[test]
fn a_call_must_give_the_error_that_it_expects() {
    let with = |call| suite_of(&["fill: a", call, "all_reduce: {from: a, to: b}"]);
    assert_passes_in_each_mode(&with("all_reduce: {from: a, to: c, bad_argument: op}"));
    assert_passes_in_each_mode(&with(
        "reduce: {from: a, to: c, root: 7, expect: invalid_argument}",
    ));
    for call in [
        "reduce: {from: a, to: c, root: 7, expect: system_error}",
        "reduce: {from: a, to: c, expect: invalid_argument}",
    ] {
        let sandbox = Sandbox::with_suite(&with(call));
        sandbox.suite("--mode threads --investigate-for 0").exits(1);
        assert_eq!(sandbox.statuses(), ["fail"], "{call}");
    }
}

#[test]
fn every_way_of_calling_passes_in_each_mode_blocking_or_not() {
    for blocking in [true, false] {
        assert_passes_in_each_mode(&format!(
            "
suite: Elastic
tests:
  - name: Life
    ranks: 4
    blocking: {blocking}
    repeats: 2
    buffers: {{a: {{}}, b: {{}}, c: {{}}, d: {{}}, lost: {{}}, v: {{memory: window}}, w: {{memory: window}}}}
    steps:
      - fill: a
      - fill: v
      - init: {{as: job, ids: 3, config: {{maxCTAs: 2, commName: 'a \"name\"'}}, thread: other}}
      - all_reduce: {{comm: job, from: a, to: b, stream: default}}
      - all_reduce: {{comm: job, from: a, to: lost, ranks: [0, 3], lost: true}}
      - revoke: job
      - shrink: {{as: rest, comm: job, without: [1, 2]}}
      - grow: {{as: healed, comm: rest, root: last}}
      - suspend: healed
      - resume: {{comm: healed, thread: other}}
      - all_gather: {{comm: healed, from: b, to: c}}
      - put: {{comm: healed, from: v, to: w+5, peer: next}}
      - wait: {{comm: healed, peer: previous}}
      - all_reduce: {{comm: healed, from: w+5, to: d}}
"
        ));
    }
}

#[test]
fn what_the_harness_keeps_of_a_communicator_is_no_leak() {
    for steps in ["split: {as: child, colors: [0, none]}", "init: new, abort: new"] {
        let keys = format!("ranks: 2, leak_check: calls, repeats: 200, steps: [{steps}]");
        Sandbox::new().case(&keys, "--mode single,threads,processes").exits(0);
    }
}
