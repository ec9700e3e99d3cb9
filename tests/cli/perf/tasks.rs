//! Under a launcher, `-g` and `-t` count for each task.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use super::{fields, files, linked, perf};
use crate::sandbox::{Sandbox, assert_holds, text_of};

/// Runs two tasks, and gives what the first printed.
#[track_caller]
fn job(sandbox: &Sandbox, code: i32, command: impl Fn() -> Command) -> String {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let tasks = ["0", "1"].map(|task| {
        let mut command = command();
        command.env("CCLCHECK_TASK", task).env("CCLCHECK_TASKS", "2");
        command.env("CCLCHECK_RENDEZVOUS", &address).env("HOME", sandbox.path(""));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    let [first, second] = tasks.map(|task| task.wait_with_output().unwrap());
    assert_eq!([first.status.code(), second.status.code()], [Some(code); 2], "{}", text_of(&first));
    assert!(second.stdout.is_empty());
    text_of(&first)
}

#[test]
fn each_task_has_its_threads_and_ranks() {
    let sandbox = linked();
    for (flags, ranks) in [("-g 1", 2), ("-g 2 -z 3", 4), ("-g 2 -t 2 -G 1", 8)] {
        let line = format!("all_gather_perf -b 1K -e 1K -n 2 {flags} -Z json -X records");
        let text = job(&sandbox, 0, || perf(&sandbox, &line));
        assert_eq!(fields(&text, &[1]), [(256 / ranks).to_string()]);
        assert_eq!(text.matches("#  Rank").count(), ranks);
        let record = &files::json(&sandbox, "records")[0];
        assert_eq!([&record["ranks"], &record["gpusPerRank"]], [2, ranks / 2]);
    }
    for (flags, layout) in [("-g 1", "processes/r2"), ("-g 3", "processes/r6 -t 1 -g 3")] {
        let text = job(&sandbox, 0, || sandbox.cclcheck(&format!("bench -b 8 -e 8 -n 2 {flags}")));
        assert_holds(&text, &[layout, "2 tasks: 2 on"]);
    }
}

#[test]
fn a_failure_names_its_rank_within_another_task() {
    let sandbox = linked();
    let line = "all_reduce_perf -b 8 -e 8 -g 2 --sabotage crash:enqueue:3";
    assert_holds(&job(&sandbox, 3, || perf(&sandbox, line)), &["rank 3: TEST_FAIL: crashed"]);
}

#[test]
fn a_split_gives_each_group_of_tasks_its_own_communicator() {
    let sandbox = linked();
    let text = job(&sandbox, 0, || {
        let mut command = perf(&sandbox, "alltoall_perf -b 1K -e 2K -f 2 -n 2 -g 2");
        command.env("NCCL_TESTS_SPLIT", "MOD 2");
        command
    });
    assert_eq!(fields(&text, &[0, 1, 8]), ["1024 128 0", "2048 256 0"]);
    assert_holds(&text, &["Rank  1 Group  0", "Rank  2 Group  1"]);
}
