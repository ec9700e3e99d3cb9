//! The suites that come of sound jobs.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::job::{Call, FORMS, Job, call};
use super::{IMPORT, steps, training};
use crate::sandbox::{Expect, Sandbox, assert_holds, wrapped};

const RUN: &str = "run --suite job.yaml --json run.jsonl --investigate-for 0";

#[test]
fn a_log_becomes_steps_with_the_loop_folded() {
    let expected = "\
suite: Job
tests:
  - name: Part1
    ranks: 4
    buffers: [in1, out1]
    steps:
      - fill: in1
      - broadcast: {from: in1, to: out1, count: 18, root: 3}

  - name: Loop2
    ranks: 4
    repeats: 5
    buffers:
      in1: {datatype: bf16}
      out1: {datatype: bf16}
      in2: {}
      out2: {}
      in3: {}
      out3: {}
      data4: {skew: 1}
    setup:
      - split: {as: comm1, colors: [0, 0, 1, 1]}
      - split: {as: comm2, colors: [0, 1, 0, 1]}
    steps:
      - fill: in1
      - all_gather: {from: in1, to: out1, count: 1001, comm: comm1}
      - fill: in2
      - group:
          - send: {from: in2, count: 77, peer: next}
          - recv: {to: out2, count: 77, peer: previous}
      - fill: in3
      - after: {leader: 0, stream: 1}
      - reduce_scatter: {from: in3, to: out3, count: 333, op: avg, comm: comm2, stream: 1}
      - fill: data4
      - after: 1
      - all_reduce: {from: data4, to: data4, count: 384}
";
    for form in ["log", "binary", "text"] {
        assert_eq!(steps(&training().saved(form)), expected, "{form}");
    }
}

#[test]
fn every_form_gives_a_suite_that_passes_and_that_catches_a_fault() {
    for form in FORMS {
        let sandbox = training().saved(form);
        let text = sandbox.cclcheck(IMPORT).exits(0);
        assert_holds(&text, &["4 ranks, 5 communicators and 104 calls", "the ranks' calls match"]);
        assert_eq!(text.contains("Ops are not recorded"), ["json", "pickle"].contains(&form));
        sandbox.cclcheck(RUN).args(["--mode", "single,threads,processes"]).exits(0);
        assert_eq!(sandbox.statuses(), ["success"; 6]);
        sandbox.library("short.so", "ALL_REDUCE(n--)", &[]);
        assert_holds(
            &sandbox.cclcheck(RUN).args(["--library", "./short.so", "--runtime", "host"]).exits(1),
            &["Job.Loop2", "index 383"],
        );
    }
}

#[test]
fn an_imported_case_can_be_exported() {
    let sandbox = training().saved("log");
    sandbox.cclcheck(IMPORT).exits(0);
    wrapped(&mut sandbox.cclcheck(RUN), "").exits(0);
    sandbox
        .cclcheck("export --suite job.yaml Loop2 --mode threads --runtime host -o job.c")
        .exits(0);
    assert_holds(&sandbox.read("job.c"), &["ncclReduceScatter", "ncclCommSplit"]);
}

#[test]
fn scaling_keeps_the_mesh_and_says_what_it_changed() {
    let rows = Vec::from_iter((0..4).map(|row| Vec::from_iter(4 * row..4 * row + 4)));
    let columns = Vec::from_iter((0..4).map(|column| Vec::from_iter((column..16).step_by(4))));
    let mut job = Job::new(16, &Vec::from_iter(rows.iter().chain(&columns).map(|it| &it[..])));
    (1..=8).for_each(|comm| {
        job.all(call(if comm <= 4 { "AllGather" } else { "AllReduce" }, comm, 100))
    });
    job.all(Call { root: 15, ..call("Broadcast", 0, 5) });
    let sandbox = job.saved("log");
    let text = sandbox.cclcheck(IMPORT).args(["--ranks", "4"]).exits(0);
    assert_holds(
        &text,
        &[
            "from 16 ranks to 4",
            "ranks 0-1, 4-5",
            "left out 4 communicators",
            "another root to 4 calls",
        ],
    );
    assert_holds(
        &sandbox.read("job.yaml"),
        &["ranks: 4", "colors: [0, 0, 1, 1]", "colors: [0, 1, 0, 1]", "root: 3"],
    );
    sandbox.cclcheck(RUN).exits(0);
}

#[test]
fn messages_to_every_rank_become_an_all_to_all() {
    let mut job = Job::new(3, &[]);
    for count in [|_, _| 10, |from: usize, to: usize| (1 + 3 * from + to) as u64] {
        for rank in 0..3 {
            let pair = |root| {
                [
                    Call { root, ..call("Send", 0, count(rank, root)) },
                    Call { root, ..call("Recv", 0, count(root, rank)) },
                ]
            };
            job.ranks[rank].push((0..3).flat_map(pair).collect());
        }
    }
    let sandbox = job.saved("log");
    assert_holds(
        &steps(&sandbox),
        &[
            "all_to_all: {from: in1, to: out1, count: 10}",
            "counts: [[1, 2, 3], [4, 5, 6], [7, 8, 9]]",
        ],
    );
    sandbox.cclcheck(RUN).exits(0);
}

#[test]
fn an_all_to_all_of_which_only_totals_are_known_keeps_them() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    let mut job = Job::new(2, &[]);
    job.all(call("AllReduce", 0, 1));
    for (rank, [sent, received]) in [[10, 30], [30, 10]].into_iter().enumerate() {
        let mut dump = job.flight(rank, 1);
        let entry = &mut dump["entries"][0];
        entry["profiling_name"] = "nccl:all_to_all".into();
        (entry["input_sizes"][0][0], entry["output_sizes"][0][0]) = (sent.into(), received.into());
        sandbox.write(&format!("in/rank{rank}.json"), &dump.to_string());
    }
    assert_holds(&steps(&sandbox), &["counts: [[7, 3], [23, 7]]"]);
}

#[test]
fn a_scatter_and_an_uneven_all_gather_are_read_as_pytorch_records_them() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("in")).unwrap();
    let mut job = Job::new(2, &[]);
    job.all(call("AllReduce", 0, 34));
    job.ranks
        .iter_mut()
        .for_each(|it| it.push(vec![call("Broadcast", 0, 1), call("Broadcast", 0, 2)]));
    let others = [
        (json!([[0]]), json!(["UNKNOWN_SCALAR"])),
        (json!([[34], [34]]), json!(["Float", "Float"])),
    ];
    for (rank, other_side) in others.into_iter().enumerate() {
        let mut dump = job.flight(rank, 4);
        for (index, name) in ["scatter", "_broadcast_oop", "_broadcast_oop", "ALLGATHER_coalesced"]
            .iter()
            .enumerate()
        {
            dump["entries"][index]["profiling_name"] = format!("nccl:{name}").into();
        }
        (dump["entries"][0]["output_sizes"], dump["entries"][0]["output_dtypes"]) = other_side;
        sandbox.write(&format!("in/rank{rank}.json"), &dump.to_string());
    }
    let calls = [
        "scatter: {from: in1, to: out1, count: 34, root: 1}",
        "  - broadcast: {from: in3, to: out3, count: 2, root: 1}",
    ];
    assert_holds(&steps(&sandbox), &calls);
    assert!(!sandbox.read("job.yaml").contains("Left out"));
}

#[test]
fn a_job_that_never_repeats_is_cut_to_a_suite_that_loads_and_says_so() {
    let mut job = Job::new(2, &[]);
    (1..=5000).for_each(|count| job.all(call("AllReduce", 0, count)));
    let sandbox = job.saved("log");
    assert_holds(&sandbox.cclcheck(IMPORT).exits(0), &["repeats itself too little"]);
    assert_holds(&sandbox.read("job.yaml"), &["count: 1}", "count: 5000}"]);
    sandbox.cclcheck("list --suite job.yaml").exits(0);
}

pub fn any_job() -> impl Strategy<Value = Job> {
    let names =
        ["Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "message", "shift"];
    let action =
        (prop::sample::select(names.to_vec()), 0..7usize, 0..40u64, 0..5i32, 0..8usize, 0..3u64);
    (prop::collection::vec(action, 1..12), 1..4usize).prop_map(|(actions, steps)| {
        let mut job = Job::new(4, &[&[0, 1], &[2, 3], &[2, 0], &[3, 1], &[1, 2, 3], &[0, 1, 2, 3]]);
        for (name, comm, count, op, root, stream) in actions.repeat(steps) {
            match name {
                "message" => job.message(root % 4, (root + 1 + comm % 3) % 4, count),
                "shift" => job.shift(root % 4, count),
                _ => {
                    let (root, input) =
                        (root % job.comms[comm].len(), 0x7f00_0000_0000 + 4 * stream);
                    job.all(Call { op, root, input, stream, ..call(name, comm, count) });
                }
            }
        }
        job
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_sound_job_matches_and_its_suite_passes(job in any_job(), form in 0..FORMS.len(), ranks in 2..7u32) {
        // Scaling may leave nothing else.
        let mut job = job;
        job.all(call("AllReduce", 0, 3));
        let sandbox = job.saved(FORMS[form]);
        sandbox.cclcheck(IMPORT).args(["--ranks", &ranks.to_string()]).exits(0);
        sandbox.cclcheck(RUN).args(["--mode", "threads"]).exits(0);
        prop_assert!(sandbox.statuses().iter().all(|status| status == "success"));
    }
}
