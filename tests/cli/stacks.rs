//! The stack of a rank that crashed or is stuck.

use crate::sandbox::{Expect, MODES, Sandbox, assert_holds};

const FLAGS: &str = "--library ./lib.so --runtime host --investigate-for 0";

/// The functions on the stack of the first cause that has one.
fn functions(sandbox: &Sandbox) -> Vec<String> {
    let case = &sandbox.events("case")[0];
    let stack = case["ranks"].as_array().unwrap().iter().find_map(|rank| rank["stack"].as_array());
    let name = |line: &serde_json::Value| {
        line.as_str().unwrap().rsplit_once(" (").map(|it| it.0.to_owned())
    };
    stack.into_iter().flatten().filter_map(name).collect()
}

fn sum(mode: &str) -> String {
    format!("collective: all_reduce, counts: 4, ranks: 2, modes: {mode}")
}

#[test]
fn a_crash_has_its_stack_in_every_report_even_if_cclcheck_is_stripped() {
    let sandbox = Sandbox::new();
    let source =
        "static void _ZN4nccl5storeEPi(int *at) { *at = 1; } ALL_REDUCE(_ZN4nccl5storeEPi(0))";
    sandbox.library("lib.so", source, &[]);
    sandbox.shell(r#"strip -o stripped "$0""#).exits(0);
    for mode in MODES {
        let reports = "--json run.jsonl --junit run.xml --html run.html";
        let script = format!("./stripped run {FLAGS} {reports} --case '{{{}}}'", sum(mode));
        let text = sandbox.shell(&script).exits(1);
        assert_eq!(functions(&sandbox)[..2], ["nccl::store", "ncclAllReduce"]);
        let merged = sandbox.cclcheck("report run.jsonl").exits(1);
        for text in [text, merged, sandbox.read("run.xml"), sandbox.read("run.html")] {
            assert_holds(&text, &["SIGSEGV", "at ncclAllReduce (lib.so+0x"]);
        }
    }
}

#[test]
fn a_stuck_rank_shows_where_it_is_in_a_stripped_library() {
    let sandbox = Sandbox::new();
    sandbox.library("lib.so", "ALL_REDUCE(for (;;) pause())", &["-s"]);
    for mode in MODES {
        let flags = format!("{FLAGS} --timeout 1s --startup-timeout 3s");
        sandbox.case(&sum(mode), &flags).exits(2);
        assert_eq!(functions(&sandbox)[..2], ["pause", "ncclAllReduce"]);
    }
}

#[test]
fn a_stack_is_bounded_and_the_verdict_stands_whatever_becomes_of_it() {
    let sandbox = Sandbox::new();
    let helpers = "#include <pthread.h>
        void *deep(void *it) { return (char *)deep(it) + 1; }
        void *proxy(void *it) { abort(); }
        void smash(void) { ((void **)__builtin_frame_address(0))[1] = (void *)8; abort(); }";
    for (fault, signal, top) in [
        ("deep(0)", "SIGSEGV", Some("deep")),
        (
            "pthread_t it; pthread_create(&it, 0, proxy, 0); for (;;) pause()",
            "SIGABRT",
            Some("abort"),
        ),
        ("smash()", "SIGABRT", None),
    ] {
        sandbox.library("lib.so", &format!("{helpers}\nALL_REDUCE({fault})"), &[]);
        assert_holds(&sandbox.case(&sum("single"), FLAGS).exits(1), &[signal]);
        let functions = functions(&sandbox);
        assert!(
            functions.len() <= 32 && top.is_none_or(|top| functions[0] == top),
            "{functions:?}"
        );
    }
}
