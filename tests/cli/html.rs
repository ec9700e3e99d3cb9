//! `--html`.

use crate::sandbox::{Expect, Sandbox, assert_holds, wait_until};

#[test]
fn the_page_explains_a_failure_with_a_command_that_repeats_it() {
    let sandbox = Sandbox::new();
    sandbox.faulty("flood", "--mode processes --html run.html --investigate-for 0").exits(1);
    let page = sandbox.read("run.html");
    let last_words = "last words &lt;&amp;]]&gt;\\u{1b}[31m";
    assert_holds(&page, &["<h1>TEST_FAIL</h1>", "processes, 3 ranks", "✗ 1/3", last_words]);
    for loads_something in ["<script", "src=", "href=", "url("] {
        assert!(!page.contains(loads_something), "{loads_something}");
    }
    let (_, command) = page.split_once("class=\"command\">").unwrap();
    let (command, _) = command.split_once("</pre>").unwrap();
    let again = sandbox.program("sh").args(["-c", command]).env("FAULT", "flood").exits(1);
    assert_holds(&again, &["0 passed, 1 failed"]);
}

#[test]
fn bench_and_explore_write_it_too() {
    let sandbox = Sandbox::new();
    sandbox.cclcheck("bench -b 1K -e 4K -f 2 -n 2 -w 0 --html run.html").exits(0);
    let parts = ["all_reduce f32 sum on threads/r2", "Bus bandwidth", "6 measurements", "CPU's"];
    assert_holds(&sandbox.read("run.html"), &parts);
    sandbox.cclcheck("explore --for 1s --seed 1 --ranks 2 --mode threads --html run.html").exits(0);
    assert_holds(&sandbox.read("run.html"), &["<h1>TEST_SUCCESS</h1>", "Explore.Programs"]);
}

#[test]
fn a_command_that_has_no_page_refuses_the_flag() {
    let text = Sandbox::new().cclcheck("msccl check suite.yaml --html run.html").exits(3);
    assert_holds(&text, &["has no --html"]);
}

#[test]
fn an_older_page_never_outlives_a_failed_start() {
    let sandbox = Sandbox::new();
    for mistake in ["--library ./<b>.so", "--ranks <b>", "--suite <b>.yaml"] {
        sandbox.suite("--mode threads --html run.html").exits(0);
        assert_holds(&sandbox.read("run.html"), &["<h1>TEST_SUCCESS</h1>"]);
        sandbox.suite(&format!("--html run.html {mistake}")).exits(3);
        let page = sandbox.read("run.html");
        assert_holds(&page, &["<h1>COULD NOT RUN</h1>", "&lt;b&gt;"]);
        assert!(!page.contains("TEST_SUCCESS"));
    }
    sandbox.write("own.html", "<!DOCTYPE html>mine");
    sandbox.suite("--html own.html --ranks many").exits(3);
    assert_eq!(sandbox.read("own.html"), "<!DOCTYPE html>mine");
    assert_holds(&sandbox.suite("--html /dev/full").exits(3), &["No space left"]);
}

#[test]
fn a_killed_run_leaves_a_page_that_says_so() {
    let sandbox = Sandbox::new();
    sandbox.suite("--html run.html").exits(0);
    let mut command = sandbox.suite("--html run.html --sabotage hang:init:1 --timeout 60s");
    let mut run = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    wait_until("a worker runs", || sandbox.processes().len() > 1);
    run.kill().unwrap();
    run.wait().unwrap();
    let page = sandbox.read("run.html");
    assert!(page.contains("the run did not finish") && !page.contains("TEST_SUCCESS"));
}
