//! The reports, and what happens when they cannot be written.

use crate::sandbox::{Expect, Sandbox, assert_holds};

#[test]
fn a_flood_of_hostile_output_is_bounded_and_stays_text() {
    let sandbox = Sandbox::new();
    let text =
        sandbox.faulty("flood", "--mode processes --junit run.xml --investigate-for 0").exits(1);
    assert_eq!(sandbox.statuses(), ["success", "fail", "success"]);
    assert!(text.len() < 10_000 && !text.contains('\x1b'));
    let last_words = "last words <&]]>\\u{1b}[31m\\u{ffff}";
    assert_holds(&text, &[last_words, "line 199999"]);

    let xml = sandbox.read("run.xml");
    let document = roxmltree::Document::parse(&xml).unwrap();
    let failure = document.descendants().find(|node| node.has_tag_name("failure")).unwrap();
    assert_eq!(failure.attribute("type"), Some("TEST_FAIL"));
    assert_holds(failure.text().unwrap(), &[last_words, "--exact T.Sum/processes/r3/f32/sum/n384"]);
}

#[test]
fn an_unwritable_report_is_refused_before_the_run() {
    let sandbox = Sandbox::new();
    let text = sandbox.suite("--junit missing/run.xml").exits(3);
    assert_holds(&text, &["cannot write the report missing/run.xml"]);
    assert!(sandbox.statuses().is_empty());
    assert_holds(&sandbox.suite("--junit suite.yaml").exits(3), &["already in use"]);
    assert_holds(&sandbox.read("suite.yaml"), &["all_reduce"]);
}

#[test]
fn a_full_disk_or_a_closed_pipe_is_no_pass() {
    let sandbox = Sandbox::new();
    for flag in ["--json", "--junit"] {
        let text = sandbox.cclcheck(&format!("run --suite suite.yaml {flag} /dev/full")).exits(3);
        assert_holds(&text, &["No space left"]);
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_holds(&sandbox.suite("").stdout(writer.try_clone().unwrap()).exits(3), &["Broken pipe"]);
    assert_eq!(sandbox.events("end")[0]["verdict"], "INCOMPLETE");
    for words in ["list", "--help", "run --help"] {
        assert_eq!(sandbox.cclcheck(words).stdout(writer.try_clone().unwrap()).exits(0), "");
    }
}

#[test]
fn an_older_report_never_outlives_a_failed_start() {
    let sandbox = Sandbox::new();
    for mistake in ["--library ./missing.so", "--ranks many", "--suite missing.yaml"] {
        sandbox.suite("--junit run.xml").exits(0);
        sandbox.suite(&format!("--junit run.xml {mistake}")).exits(3);
        assert!(sandbox.statuses().is_empty() && sandbox.events("error").len() == 1);
        assert_holds(&sandbox.read("run.xml"), &["errors=\"1\""]);
    }
}

#[test]
fn colour_is_off_in_a_pipe_unless_asked_for() {
    let sandbox = Sandbox::new();
    assert!(!sandbox.suite("").exits(0).contains('\x1b'));
    assert!(sandbox.suite("--gtest_color=yes").exits(0).contains("\x1b[32mTEST_SUCCESS"));
}

#[test]
fn nor_does_it_outlive_a_bad_launcher_or_gtest_variable() {
    let sandbox = Sandbox::new();
    for (name, value) in [("CCLCHECK_TASKS", "2"), ("GTEST_COLOR", "purple")] {
        let command = || {
            let mut command = sandbox.cclcheck("--suite suite.yaml");
            command.env("GTEST_OUTPUT", "xml:run.xml");
            command
        };
        command().exits(0);
        command().env(name, value).exits(3);
        assert_holds(&sandbox.read("run.xml"), &["errors=\"1\""]);
    }
}
