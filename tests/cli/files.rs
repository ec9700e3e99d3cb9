//! No command harms a file that it was not asked to make.

use std::process::Stdio;

use crate::sandbox::*;

#[test]
fn an_input_or_a_strange_file_is_never_replaced() {
    let sandbox = Sandbox::new();
    sandbox.suite("").exits(0);
    sandbox.shell("mkdir d; cp suite.yaml d; ln suite.yaml hard; ln -s suite.yaml soft").exits(0);
    sandbox.write("empty.yaml", "");
    sandbox.write("notes.xml", "<algo/>");
    for (words, victim, reason) in [
        ("run --suite d --json", "d/suite.yaml", "already in use"),
        ("run --suite suite.yaml --junit", "hard", "already in use"),
        ("run --suite suite.yaml --html", "soft", "already in use"),
        ("explore --expected-failures empty.yaml --json", "empty.yaml", "already in use"),
        ("report run.jsonl --json", "run.jsonl", "already in use"),
        ("run --rerun-failed run.jsonl --json", "run.jsonl", "already in use"),
        ("report other.jsonl --json", "run.jsonl", "already in use"),
        ("report --json", "run.jsonl", "required arguments"),
        ("bench --junit", "run.jsonl", "is no JUnit report"),
        ("msccl check d --json", "notes.xml", "is no JSON report"),
        ("compare after --json", "run.jsonl", "unexpected argument"),
        ("compar after --json", "run.jsonl", "did you mean `compare`"),
        ("report run.jsonl --mistyped --json", "run.jsonl", "unexpected argument"),
    ] {
        let before = sandbox.read(victim);
        assert_holds(&sandbox.cclcheck(&format!("{words} {victim}")).exits(3), &[reason]);
        assert_eq!(sandbox.read(victim), before, "{words}");
    }
    let mut command = sandbox.cclcheck("run --json empty.yaml");
    assert_holds(&command.env("CCLCHECK_SUITE", "empty.yaml").exits(3), &["already in use"]);
}

#[test]
fn a_refused_report_still_spoils_the_others() {
    let sandbox = Sandbox::new();
    sandbox.suite("--junit run.xml").exits(0);
    sandbox.suite("--junit run.xml --html suite.yaml").exits(3);
    assert_holds(&sandbox.read("run.xml"), &["errors=\"1\"", "suite.yaml"]);
}

#[test]
fn a_report_that_another_run_is_writing_is_refused() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.suite("--sabotage hang:init:1 --timeout 10m");
    let mut first = command.stdout(Stdio::null()).spawn().unwrap();
    let has_begun = || std::fs::read(sandbox.path("run.jsonl")).is_ok_and(|it| !it.is_empty());
    wait_until("the first run has begun", has_begun);
    assert_holds(&sandbox.suite("").exits(3), &["another run is writing it"]);
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_eq!(sandbox.events("start").len(), 1);
}

#[test]
fn gtest_numbers_the_reports_in_a_folder() {
    let sandbox = Sandbox::new();
    sandbox.suite("--gtest_output=xml:out/ --sabotage crash:wait:1 --investigate-for 0").exits(1);
    sandbox.suite("--gtest_output=xml:out/").exits(0);
    assert_holds(&sandbox.read("out/cclcheck.xml"), &["failures=\"1\""]);
    assert!(!sandbox.read("out/cclcheck_1.xml").contains("<failure"));
}

#[test]
fn a_report_on_standard_output_is_added_to_what_is_there_and_has_it_to_itself() {
    let sandbox = Sandbox::new();
    sandbox.write("run.jsonl", "{\"event\":\"earlier\"}\n");
    let text = sandbox.shell("$0 run --suite suite.yaml --json /dev/stdout >> run.jsonl").exits(0);
    assert_holds(&text, &["TEST_SUCCESS: 6 passed"]);
    assert_eq!((sandbox.events("earlier").len(), sandbox.statuses().len()), (1, 6));
    let piped = sandbox.cclcheck("run --suite suite.yaml --junit /dev/stdout").output().unwrap();
    roxmltree::Document::parse(str::from_utf8(&piped.stdout).unwrap()).unwrap();
}

#[test]
fn a_report_that_is_cut_short_does_not_read_as_a_pass() {
    let sandbox =
        Sandbox::with_suite("{suite: T, tests: {name: A, collective: all, datatypes: all}}");
    sandbox.suite("").exits(0);
    for (flag, name) in [("html", "cut.html"), ("json", "cut.jsonl")] {
        let text =
            sandbox.shell(&format!("ulimit -f 8; $0 report run.jsonl --{flag} {name}")).exits(3);
        assert_holds(&text, &["File too large"]);
    }
    let page = sandbox.read("cut.html");
    assert!(page.contains("COULD NOT RUN") && !page.contains("TEST_SUCCESS"), "{page}");
    assert_holds(&sandbox.cclcheck("compare run.jsonl cut.jsonl").exits(1), &["REGRESSION"]);
}
