//! `returns_at_once`: a call must not wait for the earlier work on its stream.

use crate::sandbox::{Expect, MODES, Sandbox, assert_holds};

const KEYS: &str = "returns_at_once: true, ranks: 2, buffers: [a, b]";
const SUM: &str = "steps: [fill: a, all_reduce: {from: a, to: b}]";

/// So many of a process's calls are sound, and so many more take the time.
fn slow_library(sandbox: &Sandbox, sound: u32, slow: u32, millis: u32) {
    let body = format!(
        "static _Atomic int calls; int own = calls++ - {sound};
         if (own >= 0 && own < {slow}) usleep({millis} * 1000)"
    );
    sandbox.library("l.so", &format!("ALL_REDUCE(if (type == 7) {{ {body}; }})"), &[]);
}

#[test]
fn a_call_that_outlasts_every_hold_fails_in_each_mode() {
    let check = |mode| {
        let sandbox = Sandbox::new();
        slow_library(&sandbox, 2, 100, 510);
        let keys = format!("{KEYS}, {SUM}, modes: {mode}, repeats: 2");
        let text = sandbox.case(&keys, "--library ./l.so --investigate-for 0").exits(1);
        assert_holds(&text, &["call waits for its stream: with 500ms", "the all_reduce returned"]);
    };
    std::thread::scope(|scope| {
        for mode in MODES {
            scope.spawn(move || check(mode));
        }
    });
}

#[test]
fn a_slow_first_call_and_a_busy_host_are_no_failure() {
    let sandbox = Sandbox::new();
    for (slow, millis) in [(1, 600), (3, 40)] {
        slow_library(&sandbox, 0, slow, millis);
        sandbox.case(&format!("{KEYS}, {SUM}, modes: processes"), "--library ./l.so").exits(0);
        assert_eq!(sandbox.statuses(), ["success"]);
    }
}

#[test]
fn what_cannot_be_judged_is_refused_or_skipped() {
    let sandbox = Sandbox::new();
    for (steps, reason) in [
        ("steps: [fill: a, init: c, all_reduce: {comm: c, from: a, to: b}]", "move it to `setup`"),
        ("steps: [fill: a, all_reduce: {from: a, to: b, stream: default}]", "the default stream"),
        (
            "setup: [capture: {as: g, steps: [all_reduce: {from: a, to: b}]}], steps: [fill: a, launch: g]",
            "needs a call outside any graph",
        ),
        ("collective: all_reduce", "belongs to a test with `steps`"),
    ] {
        assert_holds(&sandbox.case(&format!("{KEYS}, {steps}"), "").exits(3), &[reason]);
    }
    let keys = format!("{KEYS}, {SUM}, modes: threads, env: {{CUDA_LAUNCH_BLOCKING: 1}}");
    sandbox.case(&keys, "").output().unwrap();
    assert_holds(&sandbox.read("run.jsonl"), &["CUDA_LAUNCH_BLOCKING makes every call wait"]);
    assert_eq!(sandbox.statuses(), ["skip"]);
}
