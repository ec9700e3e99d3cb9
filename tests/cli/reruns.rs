//! Printed commands reproduce failures, and stored results make reports.

use crate::sandbox::*;

fn last_command(text: &str) -> &str {
    text.lines().rev().find_map(|line| line.trim().strip_prefix("rerun: ")).unwrap()
}

#[test]
fn a_command_has_the_earlier_cases_and_the_variables_that_it_needs() {
    let sandbox = Sandbox::with_suite(&THREE_COUNTS.replace("100,", "1, 2, 100, 101,"));
    let mut command = sandbox.faulty("sticky", "--mode threads --junit run.xml");
    let text = command.env("NCCL_ALGO", "ring").env("NCCL_API_TOKEN", "hush").exits(1);
    let rerun = last_command(&text);
    assert_holds(rerun, &["env NCCL_ALGO=ring ", "--exact T.Sum/threads/r3/f32/sum/n100 T.Sum"]);
    assert_holds(&sandbox.shell(rerun).env("FAULT", "sticky").exits(1), &["1 passed, 1 failed"]);
    let run = &sandbox.events("start")[0]["runs"][0];
    let hash = run["library_sha256"].as_str().unwrap();
    let facts =
        [hash, run["started"].as_str().unwrap(), run["host"].as_str().unwrap(), "NCCL_ALGO"];
    for report in [text.clone(), sandbox.read("run.xml"), sandbox.read("run.jsonl")] {
        assert!(!report.contains("hush") && hash.len() == 64);
        assert_holds(&report, &facts);
    }

    let mut again = sandbox.cclcheck("run --rerun-failed run.jsonl --investigate-for 0");
    assert_holds(&again.env("FAULT", "sticky").exits(1), &["NCCL_ALGO=ring", "0 passed, 1 failed"]);
    sandbox.faulty("sticky", "--mode threads --investigate-for 0").exits(1);
    assert_holds(&again.exits(1), &["4 cases that had come before"]);
}

#[test]
fn odd_names_and_bench_rows_can_be_rerun_and_no_report_is_touched() {
    let sandbox = Sandbox::new();
    let mut commands = vec![sandbox.cclcheck("bench -b 8 -e 16 -f 2 -d i8,f16 --json run.jsonl")];
    for (number, (suite, variant)) in
        [("S", "2pergpu"), ("S", "NCCL_ALGO=ring"), ("-x", "v")].iter().enumerate()
    {
        let test = format!("{{name: A, {ONE_SUM}, variants: {{name: '{variant}'}}}}");
        sandbox.write(&format!("{number}.yaml"), &format!("{{suite: '{suite}', tests: {test}}}"));
        commands.push(
            sandbox.cclcheck(&format!(
                "run --suite {number}.yaml --investigate-for 0 --json run.jsonl"
            )),
        );
    }
    for mut command in commands {
        let text = command.args(["--sabotage", "crash:enqueue:1"]).exits(1);
        let report = sandbox.read("run.jsonl");
        let first_rerun = sandbox.shell(last_command(&text)).exits(1);
        assert_holds(
            &sandbox.shell(last_command(&first_rerun)).exits(1),
            &["0 passed, 1 failed in"],
        );
        assert_eq!(sandbox.read("run.jsonl"), report);
    }
}

#[test]
fn rerun_failed_runs_each_failure_with_its_own_data_and_takes_a_new_library() {
    let sandbox = Sandbox::new();
    let mut messages = Vec::new();
    for shard in [1, 2] {
        sandbox.faulty("wrong", &format!("--shard {shard}/2 --investigate-for 0")).exits(1);
        messages.extend(sandbox.events("case").iter().filter_map(|it| it.get("message").cloned()));
        sandbox.shell("cat run.jsonl >> all.jsonl").exits(0);
    }
    let rerun = |words: &str| {
        sandbox.cclcheck(&format!("--rerun-failed all.jsonl --json run.jsonl {words}"))
    };
    rerun("--investigate-for 0").env("FAULT", "wrong").exits(1);
    assert_eq!(
        Vec::from_iter(sandbox.events("case").iter().map(|it| it["message"].clone())),
        messages
    );
    assert_holds(&rerun("--library reference").env("FAULT", "wrong").exits(0), &["2 passed"]);
    assert_holds(&sandbox.cclcheck("run --rerun-failed run.jsonl").exits(3), &["no failed case"]);
}

#[test]
fn report_merges_shards_and_misses_none() {
    let sandbox = Sandbox::new();
    for (shard, fault, code) in [(1, "none", 0), (2, "wrong", 1)] {
        sandbox.faulty(fault, &format!("--shard {shard}/2")).exits(code);
        std::fs::rename(sandbox.path("run.jsonl"), sandbox.path(&shard.to_string())).unwrap();
    }
    let outputs = "--junit run.xml --html run.html --json run.jsonl";
    let console = sandbox.cclcheck(&format!("report 1 2 {outputs}")).exits(1);
    for report in [console, sandbox.read("run.xml"), sandbox.read("run.html")] {
        assert_holds(
            &report,
            &["5 passed, 1 failed", "first at index 7", "--exact T.Sum/", "reproducible"],
        );
    }
    assert_holds(&sandbox.read("run.html"), &["all_reduce</th>"]);
    assert_eq!((sandbox.events("start").len(), sandbox.statuses().len()), (1, 6));
    assert_holds(&sandbox.cclcheck("compare run.jsonl 1").exits(1), &["lacks the shard 2/2"]);
    assert_holds(&sandbox.cclcheck("report 1 1 2").exits(3), &["1/2 is there twice"]);
    sandbox.faulty("none", "--shard 2/2 --mode single").exits(0);
    assert_holds(&sandbox.cclcheck("report 1 run.jsonl").exits(3), &["is missing"]);
    sandbox.library("other.so", "", &[]);
    sandbox.suite("--shard 2/2 --library ./other.so").exits(0);
    assert_holds(&sandbox.cclcheck("report 1 run.jsonl").exits(3), &["different library files"]);
    let outputs = "--junit run.xml --html run.html";
    let text = sandbox.cclcheck(&format!("report 1 {outputs}")).exits(3);
    for report in [text, sandbox.read("run.xml"), sandbox.read("run.html")] {
        assert_holds(&report, &["the shard 2/2 is missing"]);
    }
}

#[test]
fn git_bisect_skips_what_could_not_run() {
    let sandbox = Sandbox::new();
    sandbox.suite("--git-bisect --library ./unbuilt.so").exits(125);
    assert_eq!(sandbox.events("error")[0]["exit_code"], 125);
    sandbox.faulty("wrong", "--git-bisect --investigate-for 0").exits(1);
    sandbox.suite("--git-bisect").exits(0);
}

#[test]
fn a_failure_in_a_later_round_is_rerun_with_the_rounds_before_it() {
    let sandbox = Sandbox::new();
    sandbox.library("l.so", "static _Atomic int calls; ALL_REDUCE(if (++calls > 4) return 3)", &[]);
    let text = sandbox.case(ONE_SUM, "--library ./l.so --gtest_repeat=3").exits(1);
    assert_holds(&sandbox.shell(last_command(&text)).exits(1), &["2 passed, 1 failed"]);
}
