//! What is learnt about a failure afterwards, and the commands that work on failures.

use crate::sandbox::{Expect, Sandbox, assert_holds, wrapped};

fn run_in_shell(sandbox: &Sandbox, command: &serde_json::Value, fault: &str, code: i32) -> String {
    sandbox.program("bash").args(["-c", command.as_str().unwrap()]).env("FAULT", fault).exits(code)
}

#[test]
fn a_rerun_marks_each_kind_of_failure_and_it_stays_one() {
    for (fault, mark) in
        [("wrong", "reproducible"), ("flaky", "intermittent"), ("sticky", "dependent")]
    {
        let sandbox = Sandbox::new();
        sandbox.faulty(fault, "--mode threads --investigate-for 60s").exits(1);
        assert_eq!(sandbox.events("rerun")[0]["recurrence"], mark);
        assert_eq!(sandbox.statuses(), ["success", "fail", "success"]);
    }
}

#[test]
fn failures_of_one_cause_are_grouped_and_shrunk() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: all_reduce, datatypes: [i32, f64], ops: [sum, max, min],
          counts: [64, 30001, 65537, 65536], graph: [true, false], ranks: 4, modes: threads}]}",
    );
    let text = sandbox.faulty("tail", "--investigate-for 60s").exits(1);
    assert_holds(&text, &["8 failures: tail never written; all 8 have op max and an odd count"]);
    let shrunk = &sandbox.events("group")[0]["shrunk"];
    let text = run_in_shell(&sandbox, shrunk, "tail", 1);
    let smallest = "{buffers: [b0, b1], steps: [fill: b0, \
                    all_reduce: {from: b0, to: b1, count: 1025, op: max}], ranks: 1, modes: threads, key: 0x";
    assert_holds(&text, &["TEST_FAIL Inline.Case/threads/r1\n", smallest]);
    run_in_shell(&sandbox, shrunk, "none", 0);
}

#[test]
fn a_group_names_the_band_of_sizes_and_only_the_calls_that_failed() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, defaults: {counts: {from: 512, to: 16Ki, step: 512}, ranks: 2, modes: threads}, tests: [
          {name: A, calls: [all_reduce, all_gather]}, {name: B, collective: [reduce, gather, scatter]}]}",
    );
    sandbox.faulty("band", "--investigate-for 0").exits(1);
    let common = ["collective all_reduce", "a group of calls", "a count of 8.0 KiB to 14.0 KiB"];
    assert_eq!(sandbox.events("group")[0]["common"], serde_json::json!(common));
}

#[test]
fn the_printed_command_reruns_the_case_with_the_same_data() {
    let sandbox = Sandbox::new();
    sandbox.faulty("wrong", "--mode processes").exits(1);
    let case = &sandbox.events("case")[1];
    let text = run_in_shell(&sandbox, &case["rerun"], "wrong", 1);
    let values = case["message"].as_str().unwrap().split_once("expected").unwrap().1;
    assert_holds(&text, &["1 case in 1 test", values]);
}

#[test]
fn explore_saves_a_small_failure_as_a_suite() {
    let sandbox = Sandbox::new();
    sandbox.cclcheck("explore --for 2s --seed 1 --ranks 1,3 --json run.jsonl").exits(0);
    assert!(!sandbox.statuses().is_empty() && !sandbox.path("explore-1.yaml").exists());
    assert_holds(&sandbox.cclcheck("explore --save no/x.yaml").exits(3), &["cannot write no/x"]);

    let faulty = |words: &str, code| wrapped(&mut sandbox.cclcheck(words), "tail").exits(code);
    faulty("explore --fail-fast --for 10m --seed 1 --ranks 3 --mode threads", 1);
    let saved = sandbox.read("explore-1.yaml");
    assert_holds(saved.split("---").next().unwrap(), &["all_reduce", "max", "1025"]);
    assert_holds(&faulty("run --suite explore-1.yaml --seed 1", 1), &["0 passed, 2 failed"]);
}

#[test]
fn expected_failures_apply_only_where_they_say() {
    let sandbox = Sandbox::new();
    let with = |entry: &str, fault, code| {
        sandbox
            .write("known.yaml", &format!("- {{cases: '*/n384', reason: known <bug>, {entry}}}"));
        sandbox.faulty(fault, "--mode threads --expected-failures known.yaml").exits(code)
    };
    assert_holds(
        &with("from: 2.28, before: 2.29", "wrong", 0),
        &["1 failed as expected: known <bug>"],
    );
    assert_eq!(sandbox.statuses(), ["success", "expected_fail", "success"]);
    with("from: 2.29", "wrong", 1);
    with("library: nccl", "wrong", 1);
    with("kind: library error 3", "error", 0);
    with("kind: library error 3", "wrong", 1);
    assert_holds(
        &with("library: reference", "none", 0),
        &["UNEXPECTED PASS T.Sum/threads/r3/f32/sum/n384"],
    );
}

#[test]
fn compare_finds_regressions_fixes_and_new_skips() {
    let sandbox = Sandbox::new();
    let record = |name: &str, fault, code| {
        sandbox.faulty(fault, "--mode threads --investigate-for 0").exits(code);
        sandbox.write(name, &sandbox.read("run.jsonl"));
    };
    record("good", "none", 0);
    record("bad", "wrong", 1);
    let good = sandbox.read("good");
    sandbox.write("skipping", &good.replacen("\"success\"", "\"skip\"", 1));
    sandbox.write("cut", &good[..good.rfind("\"end\"").unwrap()]);
    let bad = sandbox.read("bad");
    sandbox.write("known", &bad.replace("\"status\":\"fail\"", "\"status\":\"expected_fail\""));
    let given_up = "\"status\":\"skip\",\"not_run\":true";
    sandbox.write("given-up", &bad.replace("\"status\":\"fail\"", given_up));
    let (first_line, _) = good.split_once('\n').unwrap();
    sandbox.write("shards", &good.repeat(2));
    sandbox.write("cut-shard", &format!("{first_line}\n{good}"));

    let compare = |files: &str, code| sandbox.cclcheck(&format!("compare {files}")).exits(code);
    assert_holds(
        &compare("good bad", 1),
        &["1 newly failing\n  T.Sum/threads/r3/f32/sum/n384: rank 1"],
    );
    assert_holds(&compare("bad good", 0), &["1 fixed"]);
    assert_holds(&compare("bad bad", 0), &["1 still failing"]);
    assert_holds(&compare("good skipping", 1), &["1 newly skipped"]);
    let failed_start = r#"{"event":"error","message":"no library","exit_code":3}"#;
    sandbox.write("failed-shard", &format!("{good}{failed_start}\n"));
    assert_holds(&compare("good failed-shard", 1), &["could not run: no library"]);
    record("crashing", "crash", 1);
    assert_holds(&compare("bad crashing", 1), &["1 now crashing or hanging"]);
    compare("crashing bad", 0);
    assert_holds(&compare("good cut", 1), &["ended before its last case"]);
    assert_holds(&compare("known bad", 1), &["1 newly failing"]);
    assert_holds(&compare("bad known", 0), &["1 still failing"]);
    assert_holds(&compare("bad given-up", 1), &["1 given up on"]);
    compare("given-up given-up", 0);
    compare("good shards", 0);
    assert_holds(&compare("good cut-shard", 1), &["ended before its last case"]);
    assert_holds(&compare("good suite.yaml", 3), &["suite.yaml:1: not a line"]);
}

#[test]
fn an_expected_failure_hides_nothing_else() {
    let sandbox = Sandbox::new();
    let with = |entry: &str, flags: &str, code| {
        sandbox.write("known.yaml", &format!("- {{cases: '*', reason: known, {entry}}}"));
        let mut command = sandbox
            .suite("n384 --mode processes --expected-failures known.yaml --investigate-for 0");
        command.args(flags.split(' ')).exits(code)
    };
    let crash = "kind: killed by signal 11 (SIGSEGV)";
    with(crash, "--sabotage crash:fill:0", 0);
    with(crash, "--sabotage crash:destroy:1", 0);
    with(&format!("{crash}, phase: fill"), "--sabotage crash:fill:0", 0);
    with(&format!("{crash}, phase: fill"), "--sabotage crash:destroy:1", 1);
    with("library: reference", "--sabotage crash:fill:0", 1);
    with("library: reference", "--sabotage exit:fill:0", 1);
    with("library: reference", "--sabotage hang:wait:0 --timeout 1s --startup-timeout 30s", 2);
    with("library: reference", "--sabotage crash:destroy:1", 1);
    with("library: reference", "--sabotage crash:init:1", 1);
}

#[test]
fn printed_commands_work_under_variables_that_a_flag_had_beaten() {
    let sandbox = Sandbox::new();
    let variables = [("UT_PROCESS_MASK", "1"), ("UT_DATATYPES", "i8"), ("UT_REDOPS", "max")];
    let flags = "n384 --mode processes --datatypes f32 --ops sum --sabotage crash:enqueue:1 --investigate-for 60s";
    sandbox.suite(flags).envs(variables).exits(1);
    for command in [&sandbox.events("case")[0]["rerun"], &sandbox.events("group")[0]["shrunk"]] {
        let text = sandbox
            .program("bash")
            .args(["-c", command.as_str().unwrap()])
            .envs(variables)
            .exits(1);
        assert_holds(&text, &["/processes/", "SIGSEGV"]);
    }
}

#[test]
fn a_hang_is_rerun_only_on_request() {
    let sandbox = Sandbox::new();
    let flags = "n384 --mode threads --timeout 1s --startup-timeout 6s";
    sandbox.faulty("stuck", flags).exits(2);
    assert!(sandbox.events("rerun").is_empty());
    sandbox.faulty("stuck", &format!("{flags} --investigate-for 5s")).exits(2);
    assert_eq!(sandbox.events("rerun")[0]["recurrence"], "reproducible");
}
