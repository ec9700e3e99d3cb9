//! `health` and `devices --json` from end to end. The judge has its own tests, on synthetic machines.

use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{Expect, Sandbox, assert_holds, text_of};

/// One pass, however slow the machine.
const HEALTH: &str = "health --for 1ms --json run.jsonl";

fn suspects(sandbox: &Sandbox) -> Value {
    sandbox.events("suspect").iter().map(|it| json!([it["kind"], it["ranks"]])).collect()
}

#[test]
fn a_sound_machine_passes_and_serves_as_a_baseline() {
    let sandbox = Sandbox::new();
    let text = sandbox.cclcheck(&format!("{HEALTH} --ranks 2")).exits(0);
    assert_holds(&text, &["two ranks have one link", "checked on each path"]);
    let timings = sandbox.events("timings");
    assert!(timings.len() == 3 && timings.iter().all(|it| it["paths"][1]["median_us"] != 0.0));

    std::fs::rename(sandbox.path("run.jsonl"), sandbox.path("good.jsonl")).unwrap();
    let slow = format!("{HEALTH} --ranks 2 --baseline good.jsonl --plant slow-host:all");
    let text = sandbox.cclcheck(&slow).env("NCCL_HOSTID", "all").exits(1);
    assert_holds(&text, &["in the baseline"]);
    assert_eq!(suspects(&sandbox), json!([["host", [0, 1]]]));

    let text = sandbox.cclcheck("health --ranks 2 --baseline run.jsonl").exits(3);
    assert_holds(&text, &["run.jsonl is no baseline: its run did not pass"]);
    sandbox.cclcheck("health --baseline good.jsonl --json good.jsonl").exits(3);
    assert_holds(&sandbox.read("good.jsonl"), &["timings"]);
}

#[test]
fn a_slow_direction_is_in_every_report_and_survives_a_merge() {
    let sandbox = Sandbox::new();
    let words = format!("{HEALTH} --ranks 3 --plant slow-link:2:0 --junit run.xml");
    assert_holds(&sandbox.cclcheck(&words).exits(1), &["SUSPECT link: from rank 2"]);
    assert_eq!(suspects(&sandbox), json!([["link", [2, 0]]]));
    assert_holds(&sandbox.read("run.xml"), &["<failure", "link: from rank 2"]);
    sandbox.cclcheck("report run.jsonl --html run.html").exits(1);
    assert_holds(&sandbox.read("run.html"), &["Suspects", "from \\ to", "<b>slow</b>"]);
}

#[test]
fn a_gpu_that_flips_bits_is_named() {
    let sandbox = Sandbox::new();
    let text = sandbox.cclcheck("health --json run.jsonl --ranks 3 --plant sick-gpu:1").exits(1);
    assert_holds(&text, &["SUSPECT gpu: rank 1", "rerun: "]);
    assert_eq!(suspects(&sandbox), json!([["gpu", [1]]]));
}

#[test]
fn wrong_data_on_every_rank_fails_with_no_suspect() {
    let sandbox = Sandbox::new();
    sandbox.library("max.so", "ALL_REDUCE(op = 2)", &[]);
    let text = sandbox.cclcheck(&format!("{HEALTH} --ranks 2 --library ./max.so")).exits(1);
    assert_holds(&text, &["cannot be pinned on a part"]);
    assert_eq!(suspects(&sandbox), json!([]));
}

#[test]
fn a_rank_that_crashes_is_named() {
    let sandbox = Sandbox::new();
    sandbox.cclcheck(&format!("{HEALTH} --ranks 3 --sabotage crash:enqueue:2")).exits(1);
    assert_eq!(suspects(&sandbox), json!([["gpu", [2]]]));
}

#[test]
fn a_missing_gpu_is_a_suspect() {
    let sandbox = Sandbox::new();
    let text = sandbox.cclcheck(&format!("{HEALTH} --ranks 1 --gpus 2")).exits(1);
    assert_holds(&text, &["--gpus asks for 2, and the run has only 1 GPU"]);
    assert_eq!(suspects(&sandbox), json!([["gpu", []]]));
}

#[test]
fn a_slow_host_is_named_across_tasks_and_its_name_stays_text() {
    let sandbox = Sandbox::new();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let words = format!("{HEALTH} --html run.html --rendezvous {address} --plant slow-host:<b>");
    let tasks = ["a", "a", "<b>", "<b>"].iter().enumerate().map(|(task, host)| {
        let mut command = sandbox.cclcheck(&words);
        command.env("CCLCHECK_TASK", task.to_string()).env("CCLCHECK_TASKS", "4");
        command.env("NCCL_HOSTID", host).env("HOME", sandbox.path(""));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    for task in Vec::from_iter(tasks) {
        let output = task.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{}", text_of(&output));
    }
    assert_eq!(suspects(&sandbox), json!([["host", [2, 3]]]));
    assert_holds(&sandbox.read("run.html"), &[" as &lt;b&gt; (ranks 2-3)"]);
}

#[test]
fn devices_gives_json_on_standard_output_or_in_a_file() {
    let sandbox = Sandbox::new();
    let output = sandbox.cclcheck("devices --json").output().unwrap();
    let printed: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(printed["devices"][0]["status"], "compatible");
    sandbox.cclcheck("devices --json run.jsonl").exits(0);
    assert_eq!(sandbox.events("devices")[0]["library"], printed["library"]);
    sandbox.cclcheck("devices --json run.jsonl --library ./absent.so").exits(3);
    assert_eq!((sandbox.events("devices").len(), sandbox.events("error").len()), (0, 1));
}
