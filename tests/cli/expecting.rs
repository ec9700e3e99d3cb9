//! Expected failures of cases whose ids do not say what they do.

use crate::sandbox::{Expect, Sandbox, assert_holds};

const STEPS: &str = "{suite: T, tests: [{name: A, ranks: 3, modes: threads,
    buffers: {a: {datatype: f32, count: 384}, b: {datatype: i32, count: 5}},
    steps: [{fill: a}, {fill: b}, {all_reduce: {from: a, to: a, op: sum}},
            {all_reduce: {from: b, to: b, op: max}}]}]}";

fn expecting(sandbox: &Sandbox, keys: &str) -> &'static str {
    sandbox.write("known.yaml", &format!("- {{cases: '*', reason: known, {keys}}}"));
    "--expected-failures known.yaml --known-defects"
}

#[test]
fn wrong_data_is_expected_only_of_the_call_that_has_the_traits() {
    let sandbox = Sandbox::with_suite(STEPS);
    let run = |keys, code| {
        let flags = format!("{} --investigate-for 0", expecting(&sandbox, keys));
        sandbox.faulty("wrong", &flags).exits(code)
    };
    run("with: [op sum, type f32, 3 ranks]", 0);
    run("with: op max", 1);
    assert_holds(&run("with: [op max, type f32]", 1), &["matches no case"]);
    run("with: op sum, message: wrong", 1);
    assert_holds(&run("with: [op summ]", 1), &["matches no case: * with op summ (known)"]);
}

#[test]
fn a_call_that_only_hands_on_wrong_data_needs_no_entry() {
    let sandbox = Sandbox::new();
    // A max and a min leave out one element, and a product two.
    sandbox.library("lib.so", "ALL_REDUCE(if (type == 7 && op) n -= op == 1 ? 2 : 1)", &[]);
    let flags = expecting(&sandbox, "with: op max");
    for (second, code) in [("b", 0), ("b, op: prod", 1), ("a, op: min", 1)] {
        let keys = format!(
            "ranks: 1, modes: single, counts: 99, buffers: [a, b, c, d], steps: [fill: a,
             all_reduce: {{from: a, to: b, op: max}}, all_reduce: {{to: c, from: {second}}},
             broadcast: {{from: c, to: d}}]"
        );
        sandbox.case(&keys, &format!("--library ./lib.so --investigate-for 0 {flags}")).exits(code);
        assert_eq!(sandbox.statuses(), [["expected_fail"], ["fail"]][code as usize]);
    }
}

#[test]
fn explore_accepts_an_error_only_with_its_message() {
    let sandbox = Sandbox::new();
    // The first all-reduce is refused, and the second ends the run.
    let source = r#"
        const char *ncclGetLastError(void *comm) { return "Cuda failure 'no kernel'"; }
        ALL_REDUCE(if (access("mark", F_OK) == 0) abort(); fclose(fopen("mark", "w")); return 1)"#;
    sandbox.library("lib.so", source, &[]);
    for (message, status) in [("Cuda failure 'no kernel'", "expected_fail"), ("no memory", "fail")]
    {
        let _ = std::fs::remove_file(sandbox.path("mark"));
        let keys = format!("with: collective all_reduce, message: \"{message}\", may_pass: true");
        let flags = expecting(&sandbox, &keys);
        let words = "explore --fail-fast --for 1h --shrink-for 0 --seed 1 --ranks 1 --mode single";
        sandbox
            .cclcheck(&format!(
                "{words} --json run.jsonl --library ./lib.so --runtime host {flags}"
            ))
            .exits(1);
        let is_bad = |it: &String| it.ends_with("fail");
        assert_eq!(sandbox.statuses().into_iter().find(is_bad).unwrap(), status);
    }
}
