//! Runs that pass, and what they select.

use crate::sandbox::{Expect, Sandbox, assert_holds, reference_library};

const SMALL: &str = "
suite: AllReduce
tests:
  - name: Small
    collective: all_reduce
    datatypes: [f32, bf16]
    ops: [sum, max]
    counts: [384, 4097]
    in_place: [false, true]
";

#[test]
fn every_collective_passes_in_every_mode_built_in_and_through_the_c_abi() {
    let sandbox = Sandbox::with_suite(
        "{suite: A, tests: [{name: B, collective: all, counts: [0, 1021], in_place: both, graph: both}]}",
    );
    let layouts = "--ranks 1,2,3,8 --mode single,threads,processes";
    sandbox.suite(layouts).exits(0);
    let built_in = sandbox.statuses();
    assert!(built_in.len() > 500 && built_in.iter().all(|status| status == "success"));
    sandbox
        .suite(layouts)
        .arg("--library")
        .arg(reference_library())
        .args(["--runtime", "host"])
        .exits(0);
    assert_eq!(sandbox.statuses(), built_in);
    let composed = sandbox.events("case").into_iter().filter(|case| case["composed"] == true);
    assert!(composed.map(|case| case["id"].to_string()).any(|id| id.contains("all_gather_v")));
}

#[test]
fn list_gives_the_ids_that_run_runs_and_each_reruns_alone() {
    let sandbox = Sandbox::with_suite(SMALL);
    let listed = sandbox.cclcheck("list --suite suite.yaml --ranks 2,5").exits(0);
    sandbox.suite("--ranks 2,5").exits(0);
    let ran: Vec<_> =
        sandbox.events("case").iter().map(|case| case["id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(listed.lines().collect::<Vec<_>>(), ran);
    assert_eq!(ran.len(), 16 * 2 * 2);

    sandbox.suite("--exact AllReduce.Small/threads/r7/bf16/max/n384").exits(0);
    assert_eq!(sandbox.statuses(), ["success"]);
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_default() {
    let sandbox = Sandbox::new();
    let modes = |flags: &str, variables: &[(&str, &str)]| {
        let mut command = sandbox.cclcheck(&format!("list --suite suite.yaml n100 {flags}"));
        let listed = command.envs(variables.iter().copied()).exits(0);
        listed.lines().map(|id| id.split('/').nth(1).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(modes("", &[]), ["single", "processes"]);
    assert_eq!(modes("", &[("UT_MULTITHREADED", "1"), ("UT_PROCESS_MASK", "1")]), ["threads"]);
    assert_eq!(modes("--mode single", &[("UT_PROCESS_MASK", "2")]), ["single"]);
}

#[test]
fn a_run_that_executes_nothing_is_an_error() {
    let sandbox = Sandbox::new();
    assert_holds(&sandbox.suite("NoSuchThing").exits(3), &["no case matches `NoSuchThing`"]);
    assert_holds(&sandbox.suite("n100 n101").exits(3), &["no case matches `n101` with"]);
    let gated = "{collective: all_reduce, requires: {library: rccl}}";
    let text = sandbox.cclcheck("run --case").arg(gated).exits(3);
    assert_holds(&text, &["needs the library rccl", "NO CASE RAN"]);
    let huge = "{collective: all_gather, counts: 200G, datatypes: u8}";
    assert_holds(&sandbox.cclcheck("run --case").arg(huge).exits(3), &["on the host, which has"]);
}

#[test]
fn bad_flags_and_variables_exit_3() {
    let sandbox = Sandbox::new();
    for flags in [
        "--no-such-flag",
        "--ranks 0",
        "--mode thraeds",
        "--timeout 0s",
        "--suite nowhere",
        "--sabotage crash:fill:3",
        "--sabotage crash:fill:0:n101",
    ] {
        sandbox.suite(flags).exits(3);
    }
    assert_holds(&sandbox.suite("").env("UT_REDOPS", "summ").exits(3), &["UT_REDOPS", "sum, prod"]);
    assert_holds(&sandbox.suite("").env("UT_VERBOS", "1").exits(0), &["did you mean UT_VERBOSE"]);
}

#[test]
fn the_variables_that_show_more_do() {
    let sandbox = Sandbox::new();
    let with = |name, value| sandbox.suite("n100 --mode threads").env(name, value).exits(0);
    assert_holds(&with("UT_SHOW_NAMES", "1"), &["success T.Sum/threads/r3/f32/sum/n100"]);
    assert_holds(&with("UT_SHOW_TIMING", "1"), &["start-up    library    harness"]);
    assert_holds(&with("UT_INTERACTIVE", "1"), &["press Enter"]);
    assert_eq!(with("UT_PRINT_VALUES", "2").matches("expected").count(), 2 * 3);
    let verbose = sandbox.suite("n100").env("UT_VERBOSE", "1").env("NCCL_DEBUG", "INFO").exits(0);
    assert_holds(&verbose, &["NCCL INFO"]);
}

/// A destructor runs after the worker's last reply, when only its exit is still awaited.
#[test]
fn a_workers_last_lines_are_not_lost_to_the_supervisors_exit() {
    let sandbox = Sandbox::new();
    let source = r#"static int has_run;
        __attribute__((destructor)) static void leave(void) { if (has_run) puts("last words"); }
        ALL_REDUCE(if (n == 100) has_run = 1)"#;
    sandbox.library("last.so", source, &[]);
    let flags = "n100 --mode threads --verbose --library ./last.so --runtime host";
    assert_holds(&sandbox.suite(flags).exits(0), &["| last words"]);
}

#[test]
fn the_reference_checks_both_fp8_encodings() {
    let sandbox = Sandbox::with_suite(
        "{suite: A, tests: [{name: B, collective: all_reduce, datatypes: [e4m3, e5m2], ops: all, ranks: 3, modes: threads}]}",
    );
    sandbox.suite("").env("CCLCHECK_REFERENCE_FP8", "fnuz").exits(0);
    assert_eq!(sandbox.events("start")[0]["fp8"], "fnuz");
    sandbox.suite("--fp8 fnuz --investigate-for 0").exits(1);
}
