//! What was asked for ran, or the run says that it did not.

use crate::sandbox::*;

#[test]
fn the_reference_stands_in_only_where_nothing_points_to_a_library() {
    let sandbox = Sandbox::new();
    let bare = |words: &str| {
        let mut command = sandbox.cclcheck(words);
        command.env_remove("CCLCHECK_LIBRARY");
        command
    };
    // Any other machine has a driver or a library.
    if !text_of(&bare("run --suite suite.yaml").output().unwrap()).contains("stands in") {
        return;
    }
    for words in ["run --suite suite.yaml", "bench -b 8 -e 8", "explore --for 1ms"] {
        for (name, value) in [("ROCM_PATH", "/x"), ("NCCL_HOME", "/x"), ("UT_MAX_GPUS", "2")] {
            assert_holds(&bare(words).env(name, value).exits(3), &[name, "--library reference"]);
        }
    }
    assert_holds(&bare("--gtest_filter=AllReduce.InPlace").exits(3), &["a gtest flag"]);
    let text =
        bare("--mode single --ranks 2 --collectives barrier").env("GTEST_COLOR", "0").exits(0);
    assert_holds(&text, &["tests of default"]);
}

#[test]
fn a_test_or_variant_without_a_case_is_a_skip_with_its_reason() {
    let sandbox = Sandbox::with_suite(
        "{suite: S, defaults: {collective: send_recv, ranks: 2, modes: single}, tests: [
          {name: A, variants: [{name: a}, {name: b, roots: 1, peers: last}]},
          {name: P2P_DISABLED_B, datatypes: i8}, {name: C, disabled: true},
          {name: D, msccl: 'own:ring:all_gather'}]}",
    );
    let mut command = sandbox.suite("--gtest_filter=S.*:Gone.* --junit run.xml --html run.html");
    let console = command.env("UT_DATATYPES", "f32,u64").exits(0);
    assert_eq!(sandbox.statuses(), ["skip", "skip", "success", "skip", "success"]);
    let said = [
        "needs a rank count above 2",
        "UT_DATATYPES leaves it no case",
        "no case runs the MSCCL file",
        "1 disabled test left out: S.DISABLED_C",
        "no test matches the gtest pattern `Gone.*`",
        "no selected case has `u64`",
    ];
    for report in
        [console, sandbox.read("run.xml"), sandbox.read("run.html"), sandbox.read("run.jsonl")]
    {
        assert_holds(&report, &said);
    }
    assert_holds(&sandbox.suite("--datatypes u64").exits(3), &["--datatypes leaves"]);
    let mut sharded = sandbox.suite("S.A Typo");
    sharded.env("GTEST_TOTAL_SHARDS", "1").env("GTEST_SHARD_INDEX", "0");
    assert_holds(&sharded.exits(3), &["no case matches `Typo`"]);
}

#[test]
fn a_collective_selects_the_cases_that_call_it() {
    let sandbox = Sandbox::with_suite(
        "{suite: S, defaults: {ranks: 2, modes: single}, tests: [{name: A, collective: gather},
          {name: B, calls: [all_gather, reduce]}, {name: C, collective: [scatter, all_gather]}]}",
    );
    let tests = |words: &str| {
        let ids = sandbox.cclcheck(&format!("list --suite suite.yaml {words}")).exits(0);
        String::from_iter(ids.lines().map(|id| &id[2..3]))
    };
    assert_eq!(tests("--collectives gather,reduce"), "AB");
    assert_eq!(tests("all_gather"), "BC");
    assert_eq!(tests("--skip all_gather"), "AC");
    assert_holds(&sandbox.cclcheck("device").exits(3), &["did you mean `devices`"]);
}

#[test]
fn keys_that_are_given_together_all_act() {
    let sandbox = Sandbox::new();
    for (fault, keys) in [
        ("input-read-early", "collective: broadcast, ordered: true, late: first"),
        ("counter-wraps", "collective: all_reduce, repeats: 4100, latency_limit: 1s"),
        ("call-leaks-heap", "collective: reduce, leak_check: calls, graph: true"),
        ("call-leaks-heap", "collective: reduce, leak_check: calls, latency_limit: 1s"),
    ] {
        let keys = format!("{keys}, ranks: 4, modes: threads");
        sandbox.case(&keys, &format!("--plant {fault} --investigate-for 0")).exits(1);
    }
    let keys = format!("{ONE_SUM}, leak_check: calls, latency_limit: 1ns");
    assert_holds(&sandbox.case(&keys, "--investigate-for 0").exits(1), &["too slow"]);
}

#[test]
fn a_mishap_that_never_strikes_is_an_error() {
    let sandbox = Sandbox::new();
    for words in ["explore --for 100ms --ranks 2", "bench -b 8 -e 8", "run --suite suite.yaml"] {
        let text = sandbox.cclcheck(&format!("{words} --sabotage crash:probe:1")).exits(3);
        assert_holds(&text, &["never struck"]);
    }
}

#[test]
fn a_library_must_have_the_functions_of_its_version_and_stay_the_same() {
    let sandbox = Sandbox::new();
    sandbox.library("newer.so", "int ncclGetVersion(int *v) { return *v = 22803, 0; }", &[]);
    sandbox.library("l.so", r#"ALL_REDUCE(rename("newer.so", "l.so"))"#, &[]);
    let text = sandbox.suite("--library ./l.so").exits(3);
    assert_holds(&text, &["the library ./l.so changed during the run", "INCOMPLETE"]);

    let required = "GetUniqueId GetErrorString CommInitRank CommDestroy CommAbort CommGetAsyncError \
        CommCount CommUserRank GroupStart GroupEnd AllReduce Reduce Broadcast AllGather ReduceScatter";
    let stubs = required.split(' ').map(|name| format!("int nccl{name}(void) {{ return 3; }}\n"));
    let version = "int ncclGetVersion(int *v) { return *v = 21803, 0; }";
    sandbox.write("bare.c", &(String::from_iter(stubs) + version));
    compile(&sandbox.path("bare.c"), &sandbox.path("bare.so"), &[]);
    let text = sandbox.suite("--library ./bare.so --runtime host").exits(3);
    assert_holds(&text, &["version 2.18.3, but lacks", "ncclSend", "ncclCommSplit\n"]);
}

#[test]
fn idle_entries_and_unexpected_passes_are_in_every_report() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "known.yaml",
        "[{cases: '*/n100', reason: mended}, {cases: Gone.Test, reason: old},
        {cases: '*', reason: elsewhere, library: nccl}]",
    );
    let words = "--expected-failures known.yaml --known-defects --junit run.xml --html run.html";
    let console = sandbox.suite(words).exits(0);
    for report in
        [console, sandbox.read("run.xml"), sandbox.read("run.html"), sandbox.read("run.jsonl")]
    {
        assert_holds(
            &report,
            &["unexpected", "mended", "matches no case: Gone.Test", "another library"],
        );
    }
}

#[test]
fn teardown_is_tried_although_the_last_case_fails_as_expected() {
    let sandbox = Sandbox::new();
    sandbox.write("known.yaml", "{cases: '*/n384', reason: known}");
    let run = |filters: &str, mishap: &str| {
        sandbox.faulty(
            "error",
            &format!("{filters} --mode threads --expected-failures known.yaml {mishap}"),
        )
    };
    run("n100 n384", "").exits(0);
    for filters in ["n100 n384", "n384"] {
        assert_holds(&run(filters, "--sabotage crash:destroy:1").exits(1), &["in phase destroy"]);
    }
}

#[test]
fn real_spellings_give_the_right_result_or_the_cause() {
    let sandbox = Sandbox::new();
    let list = |keys: &str, code| {
        sandbox.cclcheck("list --case").arg(format!("{{{ONE_SUM}, {keys}}}")).exits(code)
    };
    assert_holds(&list("datatypes: [Long, torch.bfloat16]", 0), &["/i64/", "/bf16/"]);
    assert_holds(&list("counts: [262,144]", 0), &["`262,144` is read as several values"]);
    assert!(!list("counts: [128,256,512, 99,100,101,102]", 0).contains("warning"));
    assert_holds(&list("counts: 1MiB", 3), &["divide by the type's size"]);
    sandbox.case(ONE_SUM, "").env("NCCL_ALGO", "MSCCL,RING,TREE").exits(0);
}
