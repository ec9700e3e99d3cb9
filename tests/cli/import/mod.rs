//! `cclcheck import`, on jobs that the tests make up.

mod blame;
mod job;
mod reading;
mod suites;

use crate::sandbox::{Expect, Sandbox};
use job::{Call, Job, call};

const IMPORT: &str = "import in -o job.yaml --json run.jsonl";

/// Five steps on a mesh of four ranks.
fn training() -> Job {
    let mut job = Job::mesh();
    job.all(Call { root: 3, ..call("Broadcast", 0, 18) });
    for _ in 0..5 {
        for row in [1, 2] {
            job.all(Call { datatype: 9, ..call("AllGather", row, 1001) });
        }
        job.shift(1, 77);
        for column in [3, 4] {
            job.all(Call { op: 4, stream: 0x60, ..call("ReduceScatter", column, 333) });
        }
        job.all(Call {
            input: 0x7f00_0000_0004,
            output: 0x7f00_0000_0004,
            ..call("AllReduce", 0, 384)
        });
    }
    job
}

/// Each suspect's kind and ranks, such as `absent [2]`, and all that was printed.
#[track_caller]
fn suspects(sandbox: &Sandbox) -> (Vec<String>, String) {
    let text = sandbox.cclcheck(IMPORT).exits(1);
    let suspect =
        |it: &serde_json::Value| format!("{} {}", it["kind"].as_str().unwrap(), it["ranks"]);
    (sandbox.events("suspect").iter().map(suspect).collect(), text)
}

/// The suite, without its comments.
#[track_caller]
fn steps(sandbox: &Sandbox) -> String {
    sandbox.cclcheck(IMPORT).exits(0);
    let suite = sandbox.read("job.yaml");
    String::from_iter(
        suite.lines().filter(|line| !line.trim().starts_with('#')).map(|line| format!("{line}\n")),
    )
}
