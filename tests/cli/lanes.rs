//! Cases that run abreast.

use crate::sandbox::{Expect, Sandbox, assert_holds};

/// A count is the case's number. The first 64 run alone, and the lanes then take 65 to 68, and so on.
const CASES: usize = 80;

const SEVENTY: &str =
    "collective: all_reduce, ranks: 2, modes: processes, counts: {from: 1, to: 70, step: 1}";
const FLAGS: &str = "--library ./hooks.so --runtime host --investigate-for 0";

/// `lane` numbers the communicators in the order of their first calls.
const HOOKS: &str = r#"
int ncclCommUserRank(void *comm, int *rank);
static int rank_in(void *comm) { int rank; return ncclCommUserRank(comm, &rank), rank; }
static int lane_of(void *comm) {
  static void *known[16];
  int lane = 0;
  while (known[lane] && known[lane] != comm) lane++;
  return known[lane] = comm, lane;
}
ALL_REDUCE(int lane = lane_of(comm), rank = rank_in(comm); STATEMENTS)
"#;

fn run(keys: &str, statements: &str, words: &str, code: i32) -> (Sandbox, String) {
    let sandbox = Sandbox::with_suite(&format!(
        "{{suite: T, tests: [{{name: A, collective: all_reduce, ranks: 2, modes: processes,
           counts: {{from: 1, to: {CASES}, step: 1}}, {keys}}}]}}"
    ));
    sandbox.library("hooks.so", &format!("#define STATEMENTS {statements}\n{HOOKS}"), &[]);
    let text = sandbox.suite(&format!("{FLAGS} {words}")).exits(code);
    assert_eq!(sandbox.processes(), [0u32; 0]);
    (sandbox, text)
}

/// The ids of the cases that did not pass, and how many did.
fn verdicts(sandbox: &Sandbox) -> (Vec<String>, usize) {
    let (passed, others): (Vec<_>, Vec<_>) =
        sandbox.events("case").into_iter().partition(|case| case["status"] == "success");
    (others.iter().map(|case| case["id"].as_str().unwrap().to_owned()).collect(), passed.len())
}

fn id(count: usize) -> String {
    format!("T.A/processes/r2/f32/sum/n{count}")
}

const NOTE_CALLS: &str = r#"if (rank == 0) { FILE *log = fopen("calls", "a"); fprintf(log, "%zu:%d ", n, lane); fclose(log); }"#;

#[test]
fn each_repetition_of_several_cases_is_launched_together() {
    let (sandbox, _) = run("repeats: 2", NOTE_CALLS, "--lanes 3", 0);
    let calls = sandbox.read("calls");
    assert_holds(&calls, &["63:0 63:0 64:0 64:0 65:0 66:1 67:2 65:0 66:1 67:2 68:0 69:1 70:2"]);
    assert!(calls.ends_with("79:2 80:0 80:0 "), "{calls}");
    assert_eq!((verdicts(&sandbox), calls.split(':').count() - 1), ((vec![], CASES), 2 * CASES));
}

#[test]
fn cases_run_alone_unless_company_leaves_them_the_same_test() {
    let in_a_lane = "if (lane > 0) abort()";
    run("", in_a_lane, "--lanes 4", 1);
    run("", in_a_lane, "", 0);
    run("", in_a_lane, "--lanes 4 --verbose", 0);
    let large = "memory: library, calls: [{}, {count: 1Mi}]";
    for keys in [large, "late: last", "split: whole", "env: {NCCL_MAX_NCHANNELS: 1}"] {
        run(keys, in_a_lane, "--lanes 4", 0);
    }
}

#[test]
fn every_kind_of_memory_runs_abreast() {
    for memory in ["managed", "library", "registered", "window"] {
        let (sandbox, _) = run(&format!("memory: {memory}"), NOTE_CALLS, "--lanes 3", 0);
        assert_holds(&sandbox.read("calls"), &["64:0 65:0 66:1 67:2 68:0"]);
        assert_eq!(verdicts(&sandbox), (vec![], CASES));
    }
}

#[test]
fn a_declined_registration_goes_with_its_own_lane() {
    let sandbox = Sandbox::new();
    let source = "int ncclCommRegister(void *comm, void *at, size_t bytes, void **handle) {
          static int calls;
          if (++calls == 2) return *handle = NULL, 0;
          return ((__typeof__(ncclCommRegister) *)dlsym(RTLD_NEXT, __func__))(comm, at, bytes, handle);
        }";
    sandbox.library("hooks.so", source, &[]);
    sandbox.case(&format!("{SEVENTY}, memory: registered"), &format!("{FLAGS} --lanes 3")).exits(0);
    let (skipped, passed) = verdicts(&sandbox);
    assert_eq!((skipped.len(), passed), (2, 68));
    assert!(skipped[0].contains("/n66/") && skipped[1].contains("/n69/"), "{skipped:?}");
}

#[test]
fn a_failure_is_pinned_on_the_case_that_fails_alone() {
    for (fault, code) in [("abort()", 1), ("return 3", 1), ("op = 2", 1), ("pause()", 2)] {
        let statements = format!("if (n == 71 && rank == 1) {fault}");
        let (sandbox, text) = run("", &statements, "--lanes 4 --timeout 3s", code);
        assert_eq!(verdicts(&sandbox), (vec![id(71)], CASES - 1), "{text}");
        assert!(!text.contains("abreast"), "{text}");
    }
}

/// As a GPU does after an illegal access, which fails whichever call comes next.
#[test]
fn harm_that_shows_in_another_lane_is_pinned_on_its_cause() {
    let statements = "static int is_spoilt; if (is_spoilt) return 1; is_spoilt = n == 70";
    let (sandbox, text) = run("repeats: 2", statements, "--lanes 4", 1);
    assert_eq!(verdicts(&sandbox), (vec![id(70) + "/x2"], CASES - 1), "{text}");
}

#[test]
fn a_failure_that_needs_company_is_still_a_failure() {
    for fault in ["abort()", "op = 2"] {
        let statements = format!("if (n == 71 && lane > 0) {fault}");
        let (sandbox, text) = run("", &statements, "--lanes 4", 1);
        assert_eq!(verdicts(&sandbox), (vec![id(71)], CASES), "{text}");
        assert_holds(&text, &["ran abreast of 3 other cases", &[69, 70, 72].map(id).join(", ")]);
    }
}

#[test]
fn another_failure_of_those_cases_does_not_hide_it() {
    let (sandbox, _) =
        run("", "if (n == 70 && lane > 0) abort(); if (n == 72) op = 2", "--lanes 4", 1);
    assert_eq!(verdicts(&sandbox), (vec![id(72), id(70)], CASES - 1));
}

#[test]
fn an_interrupt_does_not_hide_it() {
    let statements = "if (n == 71 && lane > 0) abort(); \
        int kill(int, int); if (n == 70 && lane == 0 && rank == 0) kill(getppid(), 2), pause()";
    let (sandbox, text) = run("", statements, "--lanes 4", 130);
    assert_eq!(verdicts(&sandbox), (vec![id(71)], 69), "{text}");
}

#[test]
fn rerun_failed_has_the_lanes_too() {
    let (sandbox, _) = run("", "if (n == 71 && lane > 0) op = 2", "--lanes 4", 1);
    sandbox.cclcheck("run --rerun-failed run.jsonl --investigate-for 0").exits(1);
}

#[test]
fn a_warning_goes_with_its_own_case() {
    let (sandbox, _) = run("", r#"if (n == 71) puts("x NCCL WARN odd")"#, "--lanes 4", 0);
    let cases = sandbox.events("case");
    let warned = cases.iter().filter(|case| case.to_string().contains("odd"));
    assert_eq!(Vec::from_iter(warned.map(|case| case["id"].as_str().unwrap())), [id(71)]);
}

#[test]
fn a_lane_that_finds_no_room_is_no_failure() {
    let sandbox = Sandbox::new();
    let source = r#"typedef struct { char bytes[128]; } id;
        int ncclCommInitRank(void **comm, int ranks, id unique, int rank) {
          static int made;
          if (made++) return puts(getenv("WORDS")), 1;
          return ((__typeof__(ncclCommInitRank) *)dlsym(RTLD_NEXT, __func__))(comm, ranks, unique, rank);
        }"#;
    sandbox.library("hooks.so", source, &[]);
    let mut command = sandbox.case(SEVENTY, &format!("{FLAGS} --lanes 2"));
    assert_holds(
        &command.env("WORDS", "out of memory").exits(0),
        &["so they ran alone", "70 passed"],
    );
    assert_holds(&command.env("WORDS", "broken").exits(1), &["in phase init"]);
}

#[test]
fn a_teardown_of_a_lane_counts() {
    let sandbox = Sandbox::new();
    let source = "int ncclCommDestroy(void *comm) { static int ended; if (ended++) abort(); \
                  return ((int (*)(void *))dlsym(RTLD_NEXT, __func__))(comm); }";
    sandbox.library("hooks.so", source, &[]);
    sandbox.case(SEVENTY, FLAGS).exits(0);
    let text = sandbox.case(SEVENTY, &format!("{FLAGS} --lanes 2")).exits(1);
    assert_holds(&text, &["69 passed, 1 failed", "in phase destroy"]);
}
