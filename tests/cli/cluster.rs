//! Several tasks as one job, started by hand. ci/mpirun.sh does the same under a real launcher.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::{Expect, Sandbox, assert_holds, roles, text_of, wait_until, wrapped};

struct Job {
    sandbox: Sandbox,
    address: String,
}

impl Job {
    fn new() -> Self {
        let free = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        Self { sandbox: Sandbox::new(), address: free.to_string() }
    }

    fn task(&self, task: u32, words: &str) -> Command {
        let mut command = self.sandbox.suite(&format!("--rendezvous {} {words}", self.address));
        command.env("CCLCHECK_TASK", task.to_string()).env("CCLCHECK_TASKS", "3");
        command.env("HOME", self.sandbox.path("")).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn start(&self, words: &str, adjust: impl Fn(u32, &mut Command)) -> Vec<Child> {
        let start = |task| {
            let mut command = self.task(task, words);
            adjust(task, &mut command);
            command.spawn().unwrap()
        };
        (0..3).map(start).collect()
    }

    /// Each task's exit code, and what each printed.
    fn finish(&self, tasks: Vec<Child>) -> (Vec<Option<i32>>, Vec<String>) {
        let outputs = tasks.into_iter().map(|task| task.wait_with_output().unwrap());
        let ended = outputs.map(|output| (output.status.code(), text_of(&output))).unzip();
        wait_until("the workers are gone", || self.sandbox.processes().is_empty());
        ended
    }

    fn wait_for_a_pass(&self) {
        let has_passed = || {
            std::fs::read_to_string(self.sandbox.path("run.jsonl"))
                .is_ok_and(|text| text.contains("success"))
        };
        wait_until("a case has passed", has_passed);
    }
}

#[test]
fn the_tasks_are_the_ranks_of_one_run_whatever_else_connects() {
    let job = Job::new();
    let mut tasks = vec![job.task(0, "").spawn().unwrap()];
    wait_until("the leader listens", || TcpStream::connect(&job.address).is_ok());
    let _silent = TcpStream::connect(&job.address).unwrap();
    let _ = TcpStream::connect(&job.address).unwrap().write_all(&[0xff; 4096]);
    tasks.extend([1, 2].map(|task| job.task(task, "").spawn().unwrap()));

    let (codes, texts) = job.finish(tasks);
    assert_eq!(codes, [Some(0); 3], "{texts:?}");
    assert_eq!(texts[1..], ["", ""]);
    assert_eq!(job.sandbox.statuses(), ["success"; 3]);
    assert!(
        job.sandbox
            .events("case")
            .iter()
            .all(|case| case["id"].to_string().contains("/processes/r3/"))
    );
}

#[test]
fn a_fault_on_another_task_is_pinned_on_it_and_the_run_goes_on() {
    for (fault, code, status) in
        [("wrong", 1, "fail"), ("crash", 1, "fail"), ("stuck", 2, "timeout")]
    {
        let job = Job::new();
        let tasks = job.start("--timeout 3s --startup-timeout 10s", |_, command| {
            wrapped(command, fault);
        });
        let (codes, texts) = job.finish(tasks);
        assert_eq!(codes, [Some(code); 3], "{texts:?}");
        assert_eq!(job.sandbox.statuses(), ["success", status, "success"]);
        assert_eq!(
            roles(&job.sandbox.events("case")[1]).iter().position(|role| *role == "cause"),
            Some(1)
        );
        assert_holds(&texts[0], &["of task 1 on "]);
    }
}

#[test]
fn tasks_that_disagree_run_nothing() {
    for (flags, complaint) in [
        ("--skip n500", "has another plan"),
        ("--fp8 fnuz", "has another library"),
        ("--suite nowhere", "cannot run: nowhere"),
    ] {
        let job = Job::new();
        let tasks = job.start("", |task, command| {
            command.args(flags.split(' ').filter(|_| task == 2));
        });
        let (codes, texts) = job.finish(tasks);
        assert_eq!(codes, [Some(3); 3]);
        assert_holds(&texts[0], &["task 2 on ", complaint]);
        assert!(job.sandbox.statuses().is_empty());
    }
}

#[test]
fn a_task_without_the_secret_never_arrives() {
    let job = Job::new();
    let secret = |task| if task == 1 { "another" } else { "the job's" };
    let tasks = job.start("--startup-timeout 3s", |task, command| {
        command.env("CCLCHECK_SECRET", secret(task));
    });
    let (codes, texts) = job.finish(tasks);
    assert_eq!(codes, [Some(3); 3]);
    assert_holds(&texts[0], &["task 1 never arrived", "another secret"]);
}

#[test]
fn a_task_that_dies_or_falls_silent_is_named() {
    for (victim, signal, complaint) in [
        (2, Signal::KILL, "is gone"),
        (2, Signal::STOP, "is cut off"),
        (0, Signal::KILL, "is gone"),
    ] {
        let job = Job::new();
        let mut tasks = job
            .start("--timeout 3s --startup-timeout 10s --gtest_repeat=-1 --fail-fast", |_, _| {});
        job.wait_for_a_pass();
        let mut victim_process = tasks.remove(victim);
        kill_process(Pid::from_child(&victim_process), signal).unwrap();
        let outputs: Vec<_> =
            tasks.into_iter().map(|task| task.wait_with_output().unwrap()).collect();
        victim_process.kill().unwrap();
        job.finish(vec![victim_process]);
        assert!(outputs.iter().all(|output| matches!(output.status.code(), Some(1 | 3))));
        assert_holds(&text_of(&outputs[0]), &[&format!("task {victim} "), complaint]);
    }
}

#[test]
fn a_task_never_passes_on_its_own() {
    let job = Job::new();
    assert_holds(&job.task(0, "--startup-timeout 1s").exits(3), &["task 1, task 2 never arrived"]);
    assert_holds(&job.task(1, "--startup-timeout 1s").exits(3), &["found no task 0"]);
    assert_holds(
        &job.task(1, "--startup-timeout 1s --mode threads").exits(3),
        &["only the mode `processes`"],
    );
}

#[test]
fn shards_divide_the_plan() {
    let sandbox = Sandbox::new();
    let list = |words: &str| sandbox.cclcheck(&format!("list --suite rccl {words}")).exits(0);
    let mut all: Vec<_> = list("").lines().map(str::to_owned).collect();
    let shards = ["1/3", "2/3", "3/3"].map(|shard| list(&format!("--shard {shard}")));
    let mut joined: Vec<_> = shards.iter().flat_map(|shard| shard.lines()).collect();
    all.sort();
    joined.sort();
    assert_eq!(joined, all);
    sandbox.suite("--shard 2/2").exits(0);
    assert_eq!(sandbox.statuses().len(), 3);
    sandbox.suite("--shard 0/2").exits(3);
}

#[test]
fn two_jobs_without_an_id_or_a_port_keep_their_own_tasks() {
    let sandbox = Sandbox::new();
    sandbox.library("good.so", "", &[]);
    sandbox.library("bad.so", "ALL_REDUCE(return 3)", &[]);
    let start = |(task, name): (u32, &str)| {
        let words = format!("--library ./{name}.so --rendezvous 127.0.0.1 --investigate-for 0");
        let mut command = sandbox.cclcheck(&format!("run --suite suite.yaml {words}"));
        command.env("CCLCHECK_TASK", task.to_string()).env("CCLCHECK_TASKS", "2");
        command.env("HOME", sandbox.path("")).stdout(Stdio::null()).spawn().unwrap()
    };
    let tasks = [(0, "good"), (1, "bad"), (0, "bad"), (1, "good")].map(start);
    assert_eq!(tasks.map(|mut task| task.wait().unwrap().code()), [0, 1, 1, 0].map(Some));
}
