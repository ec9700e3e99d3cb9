//! Runs that go on after a failure until their time is up.

use serde_json::Value;

use crate::sandbox::{Expect, ONE_SUM, Sandbox, assert_holds};

const WRAPPED: &str = "--library ./lib.so --runtime host";

fn rerun(sandbox: &Sandbox, event: &Value) -> String {
    sandbox.shell(event["rerun"].as_str().unwrap()).exits(1)
}

#[test]
fn a_time_that_ends_within_the_first_round_passes_and_says_how_far_it_came() {
    let sandbox = Sandbox::new();
    let text = sandbox.suite("--for 1us --fresh --junit run.xml").exits(0);
    let note = ["less than one round ran: 1 of the plan", "6 cases (16.7%)"];
    let merged = sandbox.cclcheck("report run.jsonl").exits(0);
    for text in [text, merged, sandbox.read("run.xml")] {
        assert_holds(&text, &note);
        assert!(!text.contains("not reached"), "{text}");
    }
}

#[test]
fn rounds_go_on_after_failures_until_nothing_is_left_to_try() {
    let sandbox = Sandbox::new();
    sandbox.library("lib.so", "ALL_REDUCE(return 3)", &[]);
    let flags = format!("{WRAPPED} --for 1h --failure-budget 0 --investigate-for 0");
    let text = sandbox.case(&format!("{ONE_SUM}, counts: [1, 2, 3, 4]"), &flags).exits(1);
    assert_holds(&text, &["of the plan's 4 cases, and then no case was left to try"]);
    assert!(sandbox.statuses().len() < 10, "{text}");

    sandbox.case(&format!("{ONE_SUM}, requires: {{library: rccl}}"), "--for 1h").exits(3);
    assert_eq!(sandbox.statuses(), ["skip"]);
}

/// Each set of workers fails its 20th call, until the fifth set ends the run.
#[test]
fn a_rare_fault_uses_up_no_budget_and_has_its_rate_in_every_report() {
    let sandbox = Sandbox::new();
    let source = r#"#include <signal.h>
        ALL_REDUCE(static int calls; if (n == 384 && ++calls == 20) {
          FILE *marks = fopen("marks", "a"); fputc('x', marks); long count = ftell(marks); fclose(marks);
          if (count < 5) return 3;
          kill(getppid(), SIGTERM); pause(); })"#;
    sandbox.library("lib.so", source, &[]);
    let flags = format!("{WRAPPED} --for 1h --failure-budget 0 --junit run.xml --html run.html");
    let keys = "collective: all_reduce, counts: [100, 384], ranks: 1, modes: single";
    let text = sandbox.case(keys, &flags).exits(143);
    assert!(!sandbox.statuses().contains(&"skip".to_owned()));
    let is_hit = |case: &&Value| case["id"].as_str().unwrap().ends_with("n384");
    let runs = sandbox.events("case").iter().filter(is_hit).count();
    assert_eq!(sandbox.events("group")[0]["runs"], runs);
    let rate = format!("failed in 4 of {runs} runs of these cases ({:.1}%)", 400.0 / runs as f64);
    let merged = sandbox.cclcheck("report run.jsonl").exits(1);
    for text in [text, merged, sandbox.read("run.xml"), sandbox.read("run.html")] {
        assert_holds(&text, &[&rate]);
    }
}

#[test]
fn explore_saves_every_group_and_each_command_has_the_data_of_its_failure() {
    let sandbox = Sandbox::new();
    let source = r#"#include <signal.h>
        ALL_REDUCE(FILE *marks = fopen("marks", "a"); fputc('x', marks); long count = ftell(marks);
          fclose(marks);
          if (count == 6) { kill(getppid(), SIGTERM); pause(); }
          return count == 1 ? 2 : 3)"#;
    sandbox.library("lib.so", source, &[]);
    let words = "explore --for 1h --seed 1 --ranks 1 --mode single --json run.jsonl";
    sandbox.cclcheck(&format!("{words} {WRAPPED}")).exits(143);
    assert_eq!(sandbox.events("group").len(), 2);
    let last = sandbox.events("case").into_iter().rfind(|case| case["status"] == "fail").unwrap();
    assert_holds(&rerun(&sandbox, &last), &["returned 3"]);
    let saved = sandbox.cclcheck(&format!("run --suite explore-1.yaml {WRAPPED}")).exits(1);
    assert_holds(&saved, &["0 passed, 2 failed"]);
}

#[test]
fn a_later_round_is_rerun_with_its_data_even_if_the_program_has_a_key() {
    let sandbox = Sandbox::new();
    for key in ["", "key: 5,"] {
        sandbox.write(
            "suite.yaml",
            &format!(
                "{{suite: T, tests: [{{name: A, {key} ranks: 3, modes: threads,
                  buffers: {{a: {{datatype: f32, count: 384}}}},
                  steps: [{{fill: a}}, {{all_reduce: {{from: a, to: a}}}}]}}]}}"
            ),
        );
        sandbox.faulty("wrong", "--gtest_repeat=2 --investigate-for 0").exits(1);
        let cases = sandbox.events("case");
        assert_ne!(cases[0]["message"], cases[1]["message"]);
        let text =
            sandbox.shell(cases[1]["rerun"].as_str().unwrap()).env("FAULT", "wrong").exits(1);
        assert_holds(&text, &[cases[1]["message"].as_str().unwrap().split_once(": ").unwrap().1]);
    }
}
