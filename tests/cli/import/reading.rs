//! Records as they really come, and some that cannot be read.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::job::{Call, FORMS, Job, call};
use super::{IMPORT, steps, suspects, training};
use crate::sandbox::{Expect, Sandbox, assert_holds, text_of};

/// What becomes of a rank's line.
type Dressing = fn(usize, &str) -> String;

fn with_file(name: &str, bytes: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    std::fs::write(sandbox.path("in").join(name), bytes).unwrap();
    sandbox
}

/// The ranks' lines take turns, each as `dress` makes it.
fn merged(job: &Job, dress: impl Fn(usize, &str) -> String) -> String {
    let logs = Vec::from_iter((0..job.ranks.len()).map(|rank| job.log(rank)));
    let longest = logs.iter().map(|log| log.lines().count()).max().unwrap();
    let turns = (0..longest).flat_map(|line| (0..logs.len()).rev().map(move |rank| (rank, line)));
    turns.filter_map(|(rank, line)| Some(dress(rank, logs[rank].lines().nth(line)?))).collect()
}

#[test]
fn one_log_with_any_dressing_gives_the_same_suite() {
    let (job, clean) = (training(), steps(&training().saved("log")));
    let dressings: [Dressing; 7] = [
        |_, line| format!("{line}\r\n"),
        |rank, line| {
            format!("[default{rank}]:[2026-01-02 03:04:05] {line}\nloss: NCCL is fine\n\n")
        },
        |rank, line| format!("[1,{rank}]<stdout>:{line}\n"),
        |rank, line| format!("{rank}: \x1b[32m{line}\x1b[0m\n"),
        |rank, line| format!("\r 10%|█▏ | 1/{rank}{line}\n"),
        |_, line| {
            format!("{}\n", serde_json::json!({"log": format!("{line}\n"), "stream": "stdout"}))
        },
        |_, line| {
            format!(
                "{}\n",
                line.replace("sendbuff", " sendbuff").replace(" count", " acc (nil) count")
            )
        },
    ];
    for dress in dressings {
        assert_eq!(
            steps(&with_file("all.out", merged(&job, dress))),
            clean,
            "{}",
            dress(0, "LINE")
        );
    }
    let text = merged(&job, |_, line| format!("{line}\n"));
    let utf16 = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(steps(&with_file("all.out", utf16)), clean);
    assert_eq!(steps(&with_file("all.out", [b"caf\xe9\n", text.as_bytes()].concat())), clean);
}

#[test]
fn a_last_call_that_is_cut_short_anywhere_is_no_mismatch() {
    let job = training();
    for (form, cuts) in [("log", 1..140), ("binary", 1..160), ("text", 4..320)] {
        let (sandbox, (name, bytes)) = (job.saved(form), job.file(form, 1));
        for cut in cuts.step_by(9) {
            std::fs::write(sandbox.path("in").join(&name), &bytes[..bytes.len() - cut]).unwrap();
            sandbox.cclcheck(IMPORT).exits(0);
        }
    }
}

#[test]
fn a_cut_line_stands_for_one_call_only() {
    let mut job = training();
    job.all(call("AllReduce", 0, 9));
    job.ranks[2].pop();
    let (sandbox, log) = (job.saved("log"), job.log(2));
    sandbox.write("in/nccl.2.log", &log[..log.len() - 60]);
    let (found, text) = suspects(&sandbox);
    assert_eq!(found, ["absent [2]"]);
    assert_holds(
        &text,
        &["its file is cut short", "in/nccl.2.log is cut short", "1 call of rank 2"],
    );
}

#[test]
fn ranks_that_are_threads_of_one_process_are_told_apart() {
    let job = training();
    let as_thread = |rank: usize, line: &str| {
        let line = line
            .replace(&format!(":17{rank}:"), ":170:")
            .replace("0x56001", &format!("0x5600{rank}1"));
        format!("{line}\n")
    };
    assert_eq!(steps(&with_file("all.out", merged(&job, as_thread))), steps(&job.saved("log")));
}

#[test]
fn a_job_with_no_communicator_of_all_ranks_is_numbered_by_the_others() {
    let mut job = Job::mesh();
    (1..=4).for_each(|comm| job.all(call("AllReduce", comm, 9)));
    job.ranks[2].pop();
    let without_world = |_, line: &str| match line.contains("nranks 4") {
        true => String::new(),
        false => format!("{}\n", line.replace("parent 0x560010000000 splitCount", "commId")),
    };
    let (found, text) = suspects(&with_file("all.out", merged(&job, without_world)));
    assert_eq!(found, ["absent [2]"]);
    assert_holds(&text, &["No communicator holds all processes", "rank 2 (node1, GPU 2)"]);
}

#[test]
fn a_restart_is_a_job_of_its_own() {
    let mut job = Job::new(2, &[]);
    job.all(call("AllReduce", 0, 9));
    let first = merged(&job, |_, line| format!("{line}\n"));
    job.ranks[1][0][0].count = 8;
    let second = merged(&job, |_, line| {
        format!("{}\n", line.replace(":17", ":27").replace("0xfeed", "0xf00d"))
    });
    let sandbox = with_file("all.out", first + &second);
    assert_holds(&suspects(&sandbox).1, &["job 2: SUSPECT mismatch"]);
    assert_holds(&sandbox.read("job.yaml"), &["name: Job1Part1"]);
}

#[test]
fn a_log_shows_groups_by_op_count_by_task_or_by_its_call_lines() {
    let mut job = Job::new(2, &[]);
    [1, 2, 3].into_iter().for_each(|count| job.all(Call { op: 2, ..call("AllReduce", 0, count) }));
    let dressings: [Dressing; 3] = [
        |_, line| {
            format!(
                "{}\n",
                line.replace(
                    "opCount 0",
                    if line.contains("count 3") { "opCount 1" } else { "opCount 0" }
                )
            )
        },
        |rank, line| {
            format!("{line} task {} globalrank {rank}\n", u8::from(line.contains("count 2")))
        },
        |rank, line| match [" count 1 ", " count 2 "].map(|it| line.contains(it)) {
            [true, _] => format!("node1:17{rank}:9 NCCL CALL ncclGroupStart()\n{line}\n"),
            [_, true] => format!("{line}\nnode1:17{rank}:9 NCCL CALL ncclGroupEnd()\n"),
            _ => format!("{line}\n"),
        },
    ];
    let group = "      - group:
          - all_reduce: {from: in1, to: out1, count: 1, op: max}
          - all_reduce: {from: in2, to: out2, count: 2, op: max}
      - fill: in3";
    for dress in dressings {
        assert_holds(&steps(&with_file("all.out", merged(&job, dress))), &[group]);
    }
}

#[test]
fn a_pickle_may_share_its_values_and_nothing_in_it_is_run() {
    let mut job = Job::new(1, &[]);
    job.all(call("AllReduce", 0, 9));
    let with = |key_and_value: &[u8]| {
        let bytes = job.file("pickle", 0).1;
        with_file(
            "rank_0",
            [&bytes[..bytes.len() - 1], b"X\x01\0\0\0x", key_and_value, b"s."].concat(),
        )
    };
    // A list that holds a shared text, three times over.
    with(b"](]q\x01(X\x01\0\0\0aq\x02h\x02eh\x01h\x01e").cclcheck(IMPORT).exits(0);
    with(b"]q\x01h\x01a").cclcheck(IMPORT).exits(0);
    let sandbox = with(b"cos\nsystem\n(X\x09\0\0\0touch ranR");
    sandbox.cclcheck(IMPORT).exits(3);
    assert!(!sandbox.path("ran").exists());
    // Endless nesting, and a value stored under a huge number.
    for damage in [[&b"N"[..], &[0x85; 300_000]].concat(), b"Nr\xff\xff\xff\x7f".into()] {
        assert_holds(&with(&damage).cclcheck(IMPORT).exits(3), &["in/rank_0 cannot be read"]);
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause_and_place() {
    let job = training();
    let (log, dump) = (job.log(0), job.flight(0, 99).to_string());
    let refusals = [
        (
            "a.log",
            "step 1\n".to_owned(),
            "no collective call is recorded in in/a.log; run the job with NCCL_DEBUG=INFO",
        ),
        ("a.gz", "BZh91AY".to_owned(), "compressed; unpack it first"),
        ("a.log", log.replace(" - Init ", " "), "in/a.log:7: no earlier line tells the rank"),
        ("a.log", log.replacen("datatype 7", "datatype 77", 1), "in/a.log:7: unknown datatype 77"),
        ("a.log", log.replacen("root 3", "root 4", 1), "in/a.log:7: there is no rank 4 among 4"),
        (
            "a.log",
            log.replacen("count 18 ", "count 1\n8 ", 1),
            "in/a.log:7: this call's line is damaged",
        ),
        (
            "a.log",
            log.replacen("nranks 4", "nranks 4000000", 1),
            "in/a.log:1: 4000000 ranks are more than the limit",
        ),
        (
            "a.log",
            log.replacen("Broadcast", "Bro\nadcast", 1),
            "in/a.log:8: this call's line is damaged",
        ),
        ("dump.json", dump.clone(), "a dump's name must hold its rank"),
        (
            "rank_3.json",
            dump.clone(),
            "in/rank_3.json, record 1: the rank in the file's name is not among",
        ),
        ("rank_0.json", dump[..900].to_owned(), "line 1 column 900"),
    ];
    for (name, text, cause) in refusals {
        let sandbox = with_file(name, text);
        assert_holds(&sandbox.cclcheck(IMPORT).exits(3), &[cause]);
        assert_eq!(sandbox.events("error").len(), 1);
    }
    let sandbox = with_file("huge.log", "");
    std::fs::File::create(sandbox.path("in/huge.log")).unwrap().set_len(5 << 30).unwrap();
    assert_holds(&sandbox.cclcheck(IMPORT).exits(3), &["past the limit of 4.0 GiB"]);
}

#[test]
fn no_input_is_written_over_and_outputs_may_lie_among_the_inputs() {
    let sandbox = training().saved("log");
    for flag in ["-o", "--json"] {
        sandbox.cclcheck(&format!("import in {flag} in/nccl.0.log")).exits(3);
        assert_eq!(sandbox.read("in/nccl.0.log"), training().log(0));
    }
    let twice =
        [0, 1].map(|_| sandbox.cclcheck("import in -o in/job.yaml --json in/found.jsonl").exits(0));
    assert_eq!(twice[0], twice[1]);
    let piped = sandbox.cclcheck("import in -o -").output().unwrap();
    assert!(piped.stdout.starts_with(b"# Imported") && !piped.stdout.ends_with(b"to -\n"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_gives_a_verdict_or_an_error(form in 0..FORMS.len(), edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6)) {
        let job = training();
        let (sandbox, (name, mut bytes)) = (job.saved(FORMS[form]), job.file(FORMS[form], 1));
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = if byte < 128 { b'0' + byte % 10 } else { byte };
        }
        std::fs::write(sandbox.path("in").join(name), bytes).unwrap();
        let output = sandbox.cclcheck(IMPORT).output().unwrap();
        let text = text_of(&output);
        prop_assert!(matches!(output.status.code(), Some(0 | 1 | 3)) && !text.contains("cannot be written as steps"), "{}", text);
    }
}
