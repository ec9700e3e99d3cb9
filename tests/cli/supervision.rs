//! A run always ends, and leaves nothing behind.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Expect, Sandbox, assert_holds, roles, text_of, wait_until};

const PHASES: [&str; 10] = [
    "load",
    "unique_id",
    "init",
    "allocate",
    "fill",
    "enqueue",
    "wait",
    "check",
    "destroy",
    "exit",
];
const MISHAPS: [(&str, i32, &str); 4] =
    [("hang", 2, "timeout"), ("crash", 1, "fail"), ("exit", 1, "fail"), ("stop", 2, "timeout")];

/// A crash or an exit shows by itself and needs no deadline. Only a standstill has to be waited
/// out. Start-up's deadline must then be short too, unless every rank is past the phases it covers.
fn deadlines(mishap: &str, phase: &str) -> &'static str {
    match (mishap, phase) {
        ("crash" | "exit", _) => "--timeout 10m",
        ("hang", "wait" | "check") => "--timeout 2s --startup-timeout 10m",
        _ => "--timeout 2s",
    }
}

/// `--fresh` gives the struck case a start and an end of its own.
fn every_mishap_in_every_phase(mode: &str) {
    let check = |phase: &str, (mishap, code, status): (&str, i32, &str)| {
        let sandbox = Sandbox::new();
        let limits = deadlines(mishap, phase);
        let flags = format!("--mode {mode} --skip n100 --fresh {limits} --investigate-for 0");
        let text = sandbox
            .suite(&flags)
            .args(["--sabotage", &format!("{mishap}:{phase}:1:n384")])
            .exits(code);
        assert_eq!(sandbox.statuses(), [status, "success"], "{text}");
        let case = &sandbox.events("case")[0];
        let what = format!("{mishap} in {phase}: {text}");
        assert_eq!(
            (roles(case)[1], &case["ranks"][1]["phase"]),
            ("cause", &phase.into()),
            "{what}"
        );
        // A signal that stops a process does not say which of its threads it was meant for.
        if (mishap, mode) != ("stop", "threads") {
            assert!(roles(case)[0] != "cause" && roles(case)[2] != "cause", "{what}");
        }
        assert_eq!(sandbox.processes(), [0u32; 0]);
    };
    std::thread::scope(|scope| {
        for phase in PHASES {
            scope.spawn(move || MISHAPS.into_iter().for_each(|mishap| check(phase, mishap)));
        }
    });
}

#[test]
fn every_mishap_in_every_phase_of_single() {
    every_mishap_in_every_phase("single");
}

#[test]
fn every_mishap_in_every_phase_of_threads() {
    every_mishap_in_every_phase("threads");
}

#[test]
fn every_mishap_in_every_phase_of_processes() {
    every_mishap_in_every_phase("processes");
}

/// Runs one case in each mode, so that a layout's start meets the end of the one before.
fn between_layouts(flags: &str, code: i32) -> (Vec<String>, String) {
    let sandbox = Sandbox::new();
    let modes = "--mode single,threads,processes n384 --investigate-for 0";
    let text = sandbox.suite(&format!("{modes} {flags}")).exits(code);
    assert_eq!(sandbox.processes(), [0u32; 0]);
    (sandbox.statuses(), text)
}

const OVERLAP: &str = "other workers were there at the time";

#[test]
fn a_mishap_between_layouts_is_pinned_on_its_own() {
    let check = |phase: &str, (mishap, code, status): (&str, i32, &str)| {
        let flags = format!("--sabotage {mishap}:{phase}:1:/threads/ {}", deadlines(mishap, phase));
        let (statuses, text) = between_layouts(&flags, code);
        assert_eq!(statuses, ["success", status, "success"], "{mishap} in {phase}: {text}");
        assert_holds(&text, &[OVERLAP]);
    };
    std::thread::scope(|scope| {
        for phase in ["load", "unique_id", "init", "destroy", "exit"] {
            scope.spawn(move || MISHAPS.into_iter().for_each(|mishap| check(phase, mishap)));
        }
    });
}

#[test]
fn early_processes_answer_for_their_own_start() {
    let (statuses, text) = between_layouts("--sabotage crash:load:1:/processes/", 1);
    assert_eq!(statuses, ["success", "success", "fail"]);
    assert_holds(&text, &[OVERLAP]);
}

#[test]
fn fresh_and_logs_keep_layouts_apart() {
    let flags = "--mode single,threads n384 --investigate-for 0 --sabotage crash:init:1:/threads/";
    let sandbox = Sandbox::new();
    assert_holds(&sandbox.suite(flags).exits(1), &[OVERLAP]);
    for text in [
        sandbox.suite(flags).arg("--fresh").exits(1),
        sandbox.suite(flags).arg("--verbose").exits(1),
        sandbox.suite(flags).env("NCCL_DEBUG_FILE", "library.log").exits(1),
    ] {
        assert!(!text.contains(OVERLAP), "{text}");
    }
}

#[test]
fn a_run_that_stops_in_a_teardown_ends_the_next_workers_too() {
    let (statuses, _) = between_layouts("--fail-fast --sabotage crash:destroy:1:/single/", 1);
    assert_eq!(statuses, ["fail"]);
}

#[test]
fn a_mishap_while_aborting_changes_nothing() {
    for (mishap, ..) in MISHAPS {
        let sandbox = Sandbox::new();
        let flags = format!(
            "--mode single,threads,processes --investigate-for 0 --sabotage {mishap}:abort:1"
        );
        let text = sandbox.faulty("error", &flags).exits(1);
        assert_eq!(sandbox.statuses(), ["success", "fail", "success"].repeat(3), "{text}");
        assert_eq!(sandbox.processes(), [0u32; 0]);
        if mishap == "hang" {
            assert_holds(&text, &["rank 1 did not get through phase abort"]);
        }
    }
}

#[test]
fn a_mishap_in_the_probe_fails_the_run() {
    for (mishap, ..) in MISHAPS {
        let sandbox = Sandbox::new();
        let limits = deadlines(mishap, "probe");
        let text = sandbox.suite(&format!("{limits} --sabotage {mishap}:probe:0")).exits(1);
        assert_holds(&text, &["non-functional", "in phase probe"]);
        assert_eq!(sandbox.processes(), [0u32; 0]);
    }
}

#[test]
fn a_hopeless_layout_is_given_up() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: all_reduce, counts: [1, 2, 3, 4, 5, 6, 7], ranks: 2}]}",
    );
    let text = sandbox.suite("--sabotage crash:init:1:/single/ --investigate-for 0").exits(1);
    assert_holds(&text, &["7 passed, 3 failed, 4 not run", "failed to start 3 times"]);
    // A call that connects has the deadline of start-up, so it is the stream that must stand still.
    let flags = "--mode threads --sabotage hang:wait:1 --timeout 1s --startup-timeout 10m";
    let text = sandbox.suite(flags).exits(2);
    assert_holds(&text, &["0 passed, 4 timed out, 3 not run"]);
}

#[test]
fn a_test_that_was_given_up_is_a_junit_failure_with_the_reason() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, defaults: {collective: all_reduce, ranks: 2, modes: single},
          tests: [{name: A, counts: [1, 2, 3]}, {name: B}]}",
    );
    sandbox.suite("--sabotage crash:init:1 --investigate-for 0 --junit run.xml").exits(1);
    let report = sandbox.read("run.xml");
    assert_holds(&report, &["failures=\"2\" errors=\"0\"", "<failure message=\"1 not run: "]);
}

#[test]
fn a_signal_ends_the_run_with_valid_reports() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let sandbox = Sandbox::new();
        let mut command = sandbox.faulty("stuck", "--mode processes --timeout 10m --junit run.xml");
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        wait_until("a case has run", || {
            sandbox.path("run.jsonl").exists() && sandbox.read("run.jsonl").contains("success")
        });
        kill_process(Pid::from_child(&child), signal).unwrap();
        let output = child.wait_with_output().unwrap();
        wait_until("the workers are gone", || sandbox.processes().is_empty());

        assert_eq!(sandbox.statuses(), ["success"]);
        let xml = sandbox.read("run.xml");
        assert_eq!(
            roxmltree::Document::parse(&xml).unwrap().root_element().attribute("errors"),
            Some("1")
        );
        if signal != Signal::KILL {
            assert_eq!(output.status.code(), Some(128 + signal.as_raw()));
            assert_holds(&text_of(&output), &["INTERRUPTED: 1 passed, 2 not reached"]);
        }
    }
}

#[test]
fn runs_side_by_side_do_not_disturb_each_other() {
    std::thread::scope(|scope| {
        for (fault, code) in [("none", 0), ("crash", 1), ("none", 0), ("wrong", 1)] {
            scope.spawn(move || {
                Sandbox::new().faulty(fault, "--mode processes --seed 1").exits(code)
            });
        }
    });
}

#[test]
fn an_interrupt_that_also_ends_the_reader_keeps_the_results() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.faulty("stuck", "--mode threads --timeout 10m --junit run.xml");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("a case has run", || {
        sandbox.path("run.jsonl").exists() && sandbox.read("run.jsonl").contains("success")
    });
    drop(child.stdout.take());
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert_holds(&sandbox.read("run.xml"), &["1 passed"]);
}

#[test]
fn a_parent_that_ignores_its_children_does_no_harm() {
    let binary = env!("CARGO_BIN_EXE_cclcheck");
    let words = ["--ignore-signal=CHLD", binary, "run", "--suite", "suite.yaml"];
    Sandbox::new().program("env").args(words).exits(0);
}
