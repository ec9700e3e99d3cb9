//! Whom `import` names when the ranks' calls do not match.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::job::{Call, FORMS, Job, call};
use super::suites::any_job;
use super::{IMPORT, suspects, training};
use crate::sandbox::{Expect, Sandbox, assert_holds};

fn pending(name: &'static str, comm: usize, count: u64) -> Call {
    Call { has_finished: false, ..call(name, comm, count) }
}

/// In every form.
#[track_caller]
fn assert_blames(job: &Job, suspect: &str, words: &[&str]) {
    for form in FORMS {
        let (found, text) = suspects(&job.saved(form));
        assert_eq!(found, [suspect], "{form}: {text}");
        assert_holds(&text, words);
    }
}

#[test]
fn the_rank_that_never_arrived_is_named_and_the_suite_has_what_came_before() {
    let mut job = training();
    job.all(pending("AllReduce", 0, 70_000));
    job.ranks[2].pop();
    assert_blames(
        &job,
        "absent [2]",
        &["ranks 0-1, 3 made all_reduce of 70000 f32", "rank 2's last call was all_reduce of 384"],
    );
    let sandbox = job.saved("log");
    sandbox.cclcheck(IMPORT).exits(1);
    assert!(!sandbox.read("job.yaml").contains("count: 70000"));
    sandbox.cclcheck("run --suite job.yaml").exits(0);
}

#[test]
fn the_majority_is_right_even_against_rank_0() {
    let mut job = training();
    job.all(pending("AllReduce", 0, 1000));
    job.ranks[0].last_mut().unwrap()[0].count = 750;
    assert_blames(
        &job,
        "mismatch [0]",
        &["rank 0 made all_reduce of 750", "ranks 1-3 made all_reduce of 1000"],
    );
}

#[test]
fn between_two_ranks_the_call_without_precedent_is_wrong() {
    let mut job = training();
    job.all(Call { datatype: 9, ..pending("AllGather", 2, 1001) });
    job.ranks[3].last_mut().unwrap()[0].count = 1000;
    assert_blames(&job, "mismatch [3]", &["the communicator of ranks 2-3"]);
}

#[test]
fn a_chain_of_waits_is_followed_to_its_start() {
    // Each rank blocks in its first call that cannot finish, so three ranks miss a call.
    let mut job = training();
    job.ranks[0].push(vec![pending("AllReduce", 3, 9)]);
    job.ranks[2].push(vec![pending("AllReduce", 2, 9)]);
    job.ranks[3].push(vec![pending("AllReduce", 4, 9)]);
    assert_blames(
        &job,
        "absent [1]",
        &["rank 0 waits for rank 2", "rank 2 waits for rank 3", "rank 3 waits for rank 1"],
    );
}

#[test]
fn a_rank_that_skips_a_call_and_goes_on_is_named() {
    let mut job = training();
    job.all(pending("AllReduce", 0, 9));
    job.ranks[2].last_mut().unwrap()[0].comm = 2;
    assert_blames(&job, "absent [2]", &["rank 2 never arrived"]);
}

#[test]
fn a_call_that_only_one_rank_makes_is_that_ranks_fault() {
    let mut job = training();
    job.ranks[0].push(vec![pending("AllReduce", 0, 9)]);
    assert_blames(&job, "mismatch [0]", &["ranks 1-3 never arrived"]);
}

#[test]
fn calls_in_another_order_are_a_deadlock() {
    let mut job = training();
    job.all(pending("AllReduce", 0, 9));
    job.all(pending("AllGather", 1, 9));
    let last = job.ranks[1].len() - 1;
    job.ranks[1].swap(last - 1, last);
    assert_blames(&job, "mismatch [1]", &["different orders", "rank 1 made all_gather"]);
}

#[test]
fn a_group_on_one_side_alone_is_no_deadlock() {
    let mut job = Job::new(2, &[]);
    let half = |name, root| Call { root, ..pending(name, 0, 9) };
    job.ranks[0].push(vec![half("Send", 1), half("Recv", 1)]);
    job.ranks[1].extend([vec![half("Send", 0)], vec![half("Recv", 0)]]);
    for form in FORMS {
        let text = job.saved(form).cclcheck(IMPORT).exits(0);
        assert_eq!(text.contains("4 calls had not finished"), ["json", "pickle"].contains(&form));
    }
    job.ranks[0] = vec![vec![half("Send", 1)], vec![half("Recv", 1)]];
    assert_eq!(suspects(&job.saved("json")).0, ["mismatch [0,1]"]);
}

#[test]
fn a_missing_file_is_named_and_the_suite_still_has_every_rank() {
    for (form, file) in
        [("log", "in/nccl.2.log"), ("json", "in/trace_rank_2.json"), ("pickle", "in/trace_rank_2")]
    {
        let sandbox = training().saved(form);
        std::fs::remove_file(sandbox.path(file)).unwrap();
        let (found, text) = suspects(&sandbox);
        assert_eq!(found, ["absent [2]"]);
        assert_holds(&text, &[&format!("{file} is missing")]);
        assert_holds(&sandbox.read("job.yaml"), &["ranks: 4", "colors: [0, 0, 1, 1]"]);
        sandbox.cclcheck("run --suite job.yaml").exits(0);
    }
}

#[test]
fn a_rank_that_never_joins_an_init_is_named() {
    let job = Job::new(3, &[&[0, 1, 2]]);
    let sandbox = job.saved("log");
    for (rank, lines) in [3, 2, 3].into_iter().enumerate() {
        sandbox.write(
            &format!("in/nccl.{rank}.log"),
            &String::from_iter(job.log(rank).split_inclusive('\n').take(lines)),
        );
    }
    let (found, text) = suspects(&sandbox);
    assert_eq!(found, ["absent [1]"]);
    assert_holds(&text, &["ranks 0, 2 made the init", "wrote no suite"]);
}

fn wrapped(job: &Job, kept: &[usize]) -> Sandbox {
    let sandbox = job.saved("json");
    for (rank, &kept) in kept.iter().enumerate() {
        sandbox.write(&format!("in/trace_rank_{rank}.json"), &job.flight(rank, kept).to_string());
    }
    sandbox
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn ring_buffers_may_wrap_anywhere(job in any_job(), kept in prop::collection::vec(2..30usize, 4), culprit in 0..4usize) {
        let mut job = job;
        job.all(call("AllReduce", 0, 3));
        wrapped(&job, &kept).cclcheck(IMPORT).exits(0);
        job.all(pending("AllReduce", 0, 4));
        job.ranks[culprit].pop();
        prop_assert_eq!(suspects(&wrapped(&job, &kept)).0, [format!("absent [{culprit}]")]);
    }

    #[test]
    fn a_rank_that_stops_anywhere_is_the_only_suspect(job in any_job(), culprit in 0..4usize, left in 0..8usize, form in 0..FORMS.len()) {
        let mut job = job;
        job.all(call("AllReduce", 0, 3));
        let last = job.ranks[culprit].len() - 1;
        job.ranks[culprit].truncate(left.min(last));
        prop_assert_eq!(suspects(&job.saved(FORMS[form])).0, [format!("absent [{culprit}]")]);
    }
}
