//! `at_end`: a read past a buffer shows where its allocation ends too.

use crate::sandbox::{Expect, MODES, Sandbox, assert_holds};

const READS_ON: &str = "ALL_REDUCE(if (type == 7) ((const volatile char *)in)[4 * n])";
const STEPS: &str = "ranks: 2, counts: 37, steps: [fill: a, all_reduce: {from: a, to: b}]";

#[test]
fn one_byte_too_many_crashes_in_each_kind_of_memory() {
    let sandbox = Sandbox::new();
    sandbox.library("l.so", READS_ON, &[]);
    let memories = ["device", "managed", "library", "registered", "window"];
    for (memory, mode) in memories.into_iter().zip(MODES.iter().cycle()) {
        let keys = |at_end| {
            let buffers = format!("buffers: {{a: {{at_end: {at_end}}}, b: {{}}}}");
            format!("{STEPS}, {buffers}, memory: {memory}, modes: {mode}")
        };
        sandbox.case(&keys(true), "").exits(0);
        sandbox.case(&keys(false), "--library ./l.so").exits(0);
        let text = sandbox.case(&keys(true), "--library ./l.so --investigate-for 0").exits(1);
        assert_holds(&text, &["SIGSEGV", "at_end: true"]);
    }
}

#[test]
fn a_place_that_cannot_be_given_is_refused() {
    for (buffers, reason) in [
        ("a: {at_end: true}, b: {at_end: true}", "`a` and `b` cannot both be `at_end`"),
        ("a: {at_end: true, skew: 1}, b: {}", "`a` cannot have a `skew`"),
    ] {
        let keys = format!("{STEPS}, buffers: {{{buffers}}}");
        assert_holds(&Sandbox::new().case(&keys, "").exits(3), &[reason]);
    }
}
