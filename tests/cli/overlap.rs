//! Workers that start and end while another layout's cases run.

use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Expect, Sandbox, assert_holds, wait_until};

/// Each layout has a name. Its workers leave a file for each thing that they do, and a test's
/// statements run within their init, all-reduce and destroy.
const HOOKS: &str = r#"
static int is(const char *name) { return !strcmp(getenv("LAYOUT") ?: "", name); }
static int has(const char *file) { return !access(file, F_OK); }
static void await(const char *file) { while (!has(file)) usleep(1000); }
static long times(const char *file) {
  FILE *opened = fopen(file, "a");
  long length = ftell(opened);
  return fclose(opened), length;
}
static void mark(const char *what) {
  char name[99];
  snprintf(name, sizeof name, "%s.%s", getenv("LAYOUT"), what);
  FILE *opened = fopen(name, "a");
  fputc('x', opened), fclose(opened);
}
#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))
typedef struct { char bytes[128]; } id;
int ncclCommInitRank(void **comm, int ranks, id unique, int rank) {
  mark("starting");
  IN_INIT;
  int status = REAL(ncclCommInitRank)(comm, ranks, unique, rank);
  return mark("started"), status;
}
int ncclCommDestroy(void *comm) {
  IN_DESTROY;
  return mark("ended"), REAL(ncclCommDestroy)(comm);
}
ALL_REDUCE(mark("called"); IN_CALL)
"#;

#[derive(Default)]
struct Scene {
    /// More keys for the tests a, b and c.
    keys: [&'static str; 3],
    init: &'static str,
    call: &'static str,
    destroy: &'static str,
}

impl Scene {
    fn set_up(self, words: &str) -> (Sandbox, Command) {
        let tests = ["a", "b", "c"].iter().zip(self.keys);
        let tests =
            tests.map(|(name, keys)| format!("{{name: {name}, env: {{LAYOUT: {name}}}, {keys}}}"));
        let sandbox = Sandbox::with_suite(&format!(
            "{{suite: T, defaults: {{collective: all_reduce, counts: 7, ranks: 1, modes: processes}},
               tests: [{}]}}",
            Vec::from_iter(tests).join(", ")
        ));
        let Self { init, call, destroy, .. } = self;
        let hooks = format!(
            "#define IN_INIT {init}\n#define IN_CALL {call}\n#define IN_DESTROY {destroy}\n"
        );
        sandbox.library("hooks.so", &(hooks + HOOKS), &[]);
        let flags = "--library ./hooks.so --runtime host --investigate-for 0 --timeout 1m";
        let command = sandbox.suite(&format!("{flags} {words}"));
        (sandbox, command)
    }

    fn run(self, words: &str, code: i32) -> (Sandbox, String) {
        let (sandbox, mut command) = self.set_up(words);
        let text = command.exits(code);
        assert_eq!(sandbox.processes(), [0u32; 0]);
        (sandbox, text)
    }
}

#[test]
fn later_layouts_get_ready_while_a_case_runs() {
    let call = r#"if (is("a")) { while (times("b.started") < 2 || times("c.started") < 2) usleep(1000); }"#;
    Scene { call, ..Scene::default() }.run("--ranks 2", 0);
}

#[test]
fn a_teardown_that_fails_after_later_cases_is_reported_in_its_place() {
    let destroy = r#"if (is("a")) await("b.called"), abort()"#;
    let (sandbox, _) = Scene { destroy, ..Scene::default() }.run("", 1);
    assert_eq!(sandbox.statuses(), ["fail", "success", "success"]);
}

#[test]
fn a_measuring_case_waits_for_starts_and_ends() {
    for key in ["leak_check: calls", "latency_limit: 10s"] {
        let scene = Scene {
            keys: ["", key, ""],
            // Nothing starts once b is ready. A case that did not wait would come within the sleeps.
            init: r#"if (is("b")) await("c.starting"); if (is("c")) await("a.ended"), usleep(100000)"#,
            destroy: r#"if (is("a")) usleep(100000)"#,
            call: r#"if (is("a")) await("c.starting"); if (is("b") && !has("c.started")) abort()"#,
        };
        scene.run("", 0);
    }
}

#[test]
fn a_start_that_ran_short_is_tried_again_alone() {
    let scene = Scene {
        init: r#"if (is("b") && !has("a.ended")) return puts("out of memory"), fflush(stdout), mark("refused"), 1"#,
        call: r#"if (is("a")) await("b.refused")"#,
        ..Scene::default()
    };
    assert_holds(&scene.run("", 0).1, &["3 passed", "each set started alone"]);
}

#[test]
fn an_early_start_that_fails_only_once_is_a_failure() {
    let init = r#"if (is("b") && times("b.starting") == 1) return 3"#;
    let (sandbox, _) = Scene { init, ..Scene::default() }.run("", 1);
    assert_eq!(sandbox.statuses(), ["success", "fail", "success"]);
}

#[test]
fn a_layout_that_has_lost_its_workers_gets_a_spare_set() {
    let call = r#"if (n == 1) abort(); if (n == 2) while (times("a.starting") < 3) usleep(1000)"#;
    let (sandbox, _) =
        Scene { keys: ["counts: [1, 2]", "", ""], call, ..Scene::default() }.run("", 1);
    assert_eq!(sandbox.statuses(), ["fail", "success", "success", "success"]);
}

#[test]
fn a_layout_has_a_spare_set_before_each_of_two_kinds_of_expected_failure() {
    let one = "[{cases: '*/n2/*', reason: one}]";
    let two = "[{cases: '*/n2/*', reason: one}, {cases: '*/n3/*', reason: two}]";
    for (counts, known, last, starts, summary) in [
        ("counts: [1, 2, 3]", one, 3, 4, "4 passed, 1 failed as expected"),
        ("counts: [1, 2, 3, 4]", two, 4, 6, "4 passed, 2 failed as expected"),
    ] {
        let call = format!(
            r#"if (is("b") && n == 1) while (times("b.started") < {starts}) usleep(1000); if (n > 1 && n < {last}) return 3"#
        );
        let scene = Scene { keys: ["", counts, ""], call: call.leak(), ..Scene::default() };
        let (sandbox, mut command) = scene.set_up("--ranks 2 --expected-failures known.yaml");
        sandbox.write("known.yaml", known);
        assert_holds(&command.exits(0), &[summary]);
        assert_eq!(sandbox.read("b.started").len(), starts);
    }
}

#[test]
fn only_a_small_leak_of_heap_leaves_the_workers_at_work() {
    let keys = ["counts: [1, 2], leak_check: calls", "", ""];
    for (call, is_small) in [("if (n == 1) strdup(\"leak\")", true), ("if (n == 1) dup(2)", false)]
    {
        let (sandbox, _) = Scene { keys, call, ..Scene::default() }.run("", 1);
        assert_eq!(sandbox.statuses(), ["fail", "success", "success", "success"]);
        assert_eq!(sandbox.read("a.started").len() == 1, is_small);
        // A thousand more descriptors would have run into a common limit.
        assert_eq!(sandbox.read("a.called").len() > 5000, is_small);
    }
}

#[test]
fn a_run_that_stops_ends_the_workers_that_it_never_used() {
    let init = r#"if (is("c")) await("never")"#;
    let call = r#"await("c.starting"); abort()"#;
    let (sandbox, _) = Scene { init, call, ..Scene::default() }.run("--fail-fast", 1);
    assert_eq!(sandbox.statuses(), ["fail"]);
}

#[test]
fn an_interrupt_leaves_a_case_without_its_teardown_unreported() {
    let scene = Scene {
        destroy: r#"if (is("a")) await("never")"#,
        call: r#"if (is("b")) await("never")"#,
        ..Scene::default()
    };
    let (sandbox, mut command) = scene.set_up("");
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    wait_until("b runs", || sandbox.path("b.called").exists());
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_eq!((sandbox.statuses(), sandbox.processes()), (vec![], vec![]));
}
