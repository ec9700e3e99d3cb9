//! A run always ends, and leaves nothing behind.

use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::*;

fn terminate(mut run: Child) -> Option<i32> {
    kill_process(Pid::from_child(&run), Signal::TERM).unwrap();
    wait_until("the run has ended", || run.try_wait().unwrap().is_some());
    run.wait().unwrap().code()
}

fn has_begun(sandbox: &Sandbox, event: &str) -> bool {
    std::fs::read_to_string(sandbox.path("run.jsonl")).is_ok_and(|text| text.contains(event))
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

#[test]
fn term_works_at_a_prompt_and_behind_a_stalled_pipe() {
    for (variable, repeats) in [("UT_INTERACTIVE", 1), ("UT_SHOW_NAMES", -1)] {
        let sandbox = Sandbox::new();
        let words = format!("--mode single --gtest_repeat={repeats}");
        let mut run = piped(sandbox.suite(&words).env(variable, "1"));
        let _held_open = run.stdin.take();
        wait_until("workers start", || has_begun(&sandbox, "layout"));
        let (mut size, mut still) = (0, 0);
        wait_until("it stands still", || {
            let now = sandbox.read("run.jsonl").len();
            still = if now == std::mem::replace(&mut size, now) { still + 1 } else { 0 };
            still == 10
        });
        assert_eq!(terminate(run), Some(143));
        wait_until("the workers are gone", || sandbox.processes().is_empty());
    }
}

#[test]
fn the_json_has_the_exit_code_of_an_interrupted_probe() {
    let sandbox = Sandbox::new();
    let run = piped(&mut sandbox.suite("--sabotage hang:probe:0 --timeout 10m"));
    wait_until("the probe runs", || sandbox.processes().len() > 1);
    assert_eq!(terminate(run), Some(143));
    assert_eq!(sandbox.events("error")[0]["exit_code"], 143);
}

#[test]
fn nothing_outlives_a_killed_supervisor_or_launcher() {
    let source = r#"static int calls; ALL_REDUCE(if (!calls++ && !fork()) execlp("sleep", "sleep", "600", NULL))"#;
    let run = "$0 run --suite suite.yaml --mode single --library ./l.so --gtest_repeat=-1 --json run.jsonl";
    for script in [format!("exec {run}"), format!("PMI_RANK=0 PMI_SIZE=1 {run} > /dev/null; true")]
    {
        let sandbox = Sandbox::new();
        sandbox.library("l.so", source, &[]);
        let mut parent = sandbox.shell(&script).stdout(Stdio::null()).spawn().unwrap();
        wait_until("a case has passed", || has_begun(&sandbox, "success"));
        assert!(sandbox.processes().len() > 2);
        parent.kill().and_then(|()| parent.wait()).unwrap();
        wait_until("all are gone", || sandbox.processes().is_empty());
    }
}

#[test]
fn a_limit_of_the_machine_is_not_the_librarys_fault() {
    let sandbox = Sandbox::new();
    for limit in ["-n 24", "-f 4"] {
        let script =
            format!("ulimit {limit}; $0 run --suite suite.yaml --mode processes --ranks 8");
        assert_holds(&sandbox.shell(&script).exits(3), &["this machine cannot go on"]);
    }
}

#[test]
fn a_daemon_of_the_library_ends_with_the_run() {
    let sandbox = Sandbox::new();
    sandbox.library(
        "l.so",
        r#"ALL_REDUCE(if (system("setsid -f sleep 600; sleep 0.1")) abort())"#,
        &[],
    );
    sandbox.case(ONE_SUM, "--library ./l.so").exits(0);
    wait_until("all are gone", || sandbox.processes().is_empty());
}

#[test]
fn a_worker_that_runs_out_of_threads_is_no_failure_of_the_library() {
    const RATION: &str = r#"
#include <errno.h>
int pthread_create(void *thread, const void *attributes, void *work, void *argument) {
    static _Atomic int made;
    if (getenv("CCLCHECK_WORKER") && ++made > atoi(getenv("THREADS"))) return EAGAIN;
    return ((__typeof__(pthread_create) *)dlsym(RTLD_NEXT, __func__))(thread, attributes, work, argument);
}"#;
    let sandbox = Sandbox::new();
    sandbox.library("ration.so", RATION, &[]);
    let is_enough = |threads: &u32| {
        let mut run = sandbox.case(&format!("{ONE_SUM}, counts: 7"), "");
        run.env("LD_PRELOAD", sandbox.path("ration.so")).env("THREADS", threads.to_string());
        let output = run.output().unwrap();
        if !output.status.success() {
            assert_eq!(output.status.code(), Some(3), "{}", text_of(&output));
            assert_holds(&text_of(&output), &["this machine cannot go on"]);
        }
        output.status.success()
    };
    assert!((0..20).find(is_enough).is_some_and(|threads| threads > 4));
}
