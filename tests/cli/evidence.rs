//! Evidence is never thrown away.

use crate::sandbox::*;

#[test]
fn a_sanitizers_report_fails_the_case_wherever_it_comes() {
    let sandbox = Sandbox::new();
    let overflow = "volatile int big = 0x7fffffff; big += 1";
    let at_exit = format!("__attribute__((destructor)) static void end(void) {{ {overflow}; }}");
    sandbox.write("known.yaml", "{cases: '*', reason: anything}");
    for source in [format!("ALL_REDUCE({overflow})"), at_exit] {
        sandbox.library("l.so", &source, &["-fsanitize=undefined"]);
        sandbox.case(ONE_SUM, "--library ./l.so").env("UBSAN_OPTIONS", "color=always").exits(1);
        let words = "--library ./l.so --investigate-for 0 --expected-failures known.yaml";
        assert_holds(&sandbox.case(ONE_SUM, words).exits(1), &["sanitizer report: ", "overflow"]);
    }
    sandbox.case(ONE_SUM, "--library ./l.so").env("UBSAN_OPTIONS", "log_path=log").exits(1);
}

#[test]
fn the_harness_is_clean_under_address_sanitizer_and_quotes_its_reports() {
    let sandbox = Sandbox::new();
    let runtime = sandbox.shell("cc -print-file-name=libasan.so").exits(0);
    let keys = "collective: all, leak_check: [none, calls], ranks: 2, modes: [single, processes]";
    sandbox.case(keys, "").env("LD_PRELOAD", runtime.trim()).exits(0);
    sandbox.library(
        "l.so",
        "ALL_REDUCE(volatile char *p = malloc(8); p[n] = 1)",
        &["-fsanitize=address"],
    );
    let mut command = sandbox.case(&format!("{ONE_SUM}, counts: 8"), "--library ./l.so");
    let text = command.env("LD_PRELOAD", runtime.trim()).exits(1);
    assert_holds(&text, &["sanitizer report: ", "heap-buffer-overflow", "in ncclAllReduce"]);
}

#[test]
fn warnings_of_passing_cases_are_grouped_and_counted() {
    let sandbox = Sandbox::new();
    sandbox.library(
        "l.so",
        r#"ALL_REDUCE(printf("h:1:1 [0] NCCL WARN slow path for %zu\n", n))"#,
        &[],
    );
    let console = sandbox.suite("--library ./l.so --junit run.xml").exits(0);
    for report in [console, sandbox.read("run.xml")] {
        assert_holds(
            &report,
            &["in 6 cases that did not fail, the library warned: slow path for 100"],
        );
    }
    let text = sandbox.case(&format!("{ONE_SUM}, bad_argument: op"), "").exits(0);
    assert!(!text.contains("warned"), "{text}");
    sandbox.library(
        "l.so",
        r#"int ncclCommFinalize() { return !puts("h:1:1 [0] NCCL WARN late"); }"#,
        &[],
    );
    assert_holds(&sandbox.case(ONE_SUM, "--library ./l.so").exits(0), &["warned: late"]);
}

#[test]
fn bench_checks_each_timed_call_or_says_which() {
    let sandbox = Sandbox::new();
    let text = sandbox.cclcheck("bench --plant counter-wraps -b 4K -e 4K -n 5000").exits(1);
    assert_holds(&text, &["0 passed, 2 failed", "zeroed"]);
    sandbox.cclcheck("bench -b 8 -e 2M -f 262144 -n 2 -w 0 --json run.jsonl").exits(0);
    let checked =
        Vec::from_iter(sandbox.events("case").iter().map(|it| it["bench"]["checked"].clone()));
    assert_eq!(checked, ["all", "all", "last", "none"]);
}

#[test]
fn leaks_are_seen_under_each_allocator_and_in_a_pool_that_grows_in_steps() {
    let (sandbox, keys) = (Sandbox::new(), format!("{ONE_SUM}, leak_check: calls"));
    let growing = "void *volatile kept; static _Atomic int calls;
                   ALL_REDUCE(if (++calls % 512 == 0) kept = malloc(1 << 20))";
    sandbox.library("pool.so", growing, &[]);
    sandbox.library("bounded.so", &growing.replace("== 0", "== 0 && calls < 3000"), &[]);
    // Where one is not installed, the loader goes on without it.
    for allocator in ["", "libjemalloc.so.2", "libtcmalloc_minimal.so.4"] {
        let run = |library: &str| {
            let mut command =
                sandbox.case(&keys, &format!("--library {library} --investigate-for 0"));
            command.env("LD_PRELOAD", allocator);
            command
        };
        assert_holds(&run("./pool.so").exits(1), &["bytes of heap grew"]);
        run("./bounded.so").exits(0);
    }
}

#[test]
fn many_threads_neither_feign_a_leak_nor_hide_a_small_one() {
    let sandbox = Sandbox::new();
    let keys = "leak_check: calls, ranks: 32, modes: threads, counts: 1";
    sandbox.case(&format!("collective: all_to_all, {keys}"), "").exits(0);
    // A graph makes its calls only in the short rounds, and 32 ranks leak 4 KiB in each.
    let source = "void *volatile kept; static _Atomic int calls;
                  ALL_REDUCE(if (++calls % 32 == 0) kept = malloc(48))";
    sandbox.library("l.so", source, &[]);
    let keys = format!("collective: all_reduce, graph: true, {keys}");
    let text = sandbox.case(&keys, "--library ./l.so --investigate-for 0").exits(1);
    assert_holds(&text, &["bytes of heap grew"]);
}

#[test]
fn a_sure_fault_and_a_rare_one_get_a_group_and_a_mark_each() {
    let sandbox = Sandbox::with_suite(
        "{suite: S, defaults: {collective: all_reduce, ranks: 2, modes: single}, tests: [
          {name: A, datatypes: all, ops: all, counts: [64, 65, 66]}, {name: B, counts: {from: 99, to: 299}}]}",
    );
    let source = "static int calls; ALL_REDUCE(if (type == 9 && op == 2) op = 3;
                  if (type == 7 && op == 0 && calls++ / 2 % 10 == 9) op = 2)";
    sandbox.library("l.so", source, &[]);
    sandbox.suite("--library ./l.so --investigate-for 20s").exits(1);
    let marks =
        Vec::from_iter(sandbox.events("group").iter().map(|it| it["recurrence"] == "reproducible"));
    assert_eq!(marks, [true, false]);
}

#[test]
fn a_hang_names_the_group_that_is_stuck() {
    let sandbox = Sandbox::new();
    let keys = "groups: [barrier, {collective: all_gather, count: 1}, reduce_scatter], ranks: 2, modes: threads";
    let text =
        sandbox.case(keys, "--plant kernel-hangs --timeout 1s --startup-timeout 30s").exits(2);
    assert_holds(&text, &["in phase wait, for all_gather (group 2 of 3)"]);
}

#[test]
fn a_librarys_words_cannot_forge_a_line_or_flood_a_report() {
    let sandbox = Sandbox::new();
    let source = r#"int ncclAllReduce() { return 3; }
        const char *ncclGetErrorString(int code) {
            static char text[1 << 24] = "bad\nTEST_SUCCESS: 9 passed\n";
            return memset(text + 27, 'x', sizeof text - 28), text;
        }"#;
    sandbox.library("l.so", source, &[]);
    let keys = format!(r#"{ONE_SUM}, env: {{A: "a\nTEST_SUCCESS: 9 passed"}}"#);
    let text = sandbox.case(&keys, "--library ./l.so --verbose").exits(1);
    assert!(!text.contains("\nTEST_SUCCESS") && text.len() < 100_000, "{}", &text[..2000]);
}
