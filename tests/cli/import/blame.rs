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
fn a_rank_that_skips_its_pairs_call_is_named_though_the_world_waits_for_the_other() {
    let mut job = training();
    job.all(Call { datatype: 9, ..pending("AllGather", 1, 1001) });
    job.all(Call { datatype: 9, ..pending("AllGather", 2, 1001) });
    job.ranks[2].pop();
    for rank in 0..3 {
        job.ranks[rank].push(vec![pending("AllReduce", 0, 9)]);
    }
    assert_blames(&job, "absent [2]", &["rank 3 waits for rank 2"]);
}

#[test]
fn a_send_to_a_new_peer_is_wrong_if_the_old_one_waits_for_it() {
    let mut job = Job::new(4, &[]);
    (0..3).for_each(|_| job.message(1, 2, 9));
    job.ranks[1][2][0].root = 3;
    assert_blames(&job, "mismatch [1]", &["send of 9 f32 to rank 3"]);
}

#[test]
fn an_exchange_and_a_collective_in_another_order_are_a_deadlock() {
    let mut job = Job::new(4, &[]);
    for _ in 0..4 {
        job.shift(1, 9);
        job.all(pending("AllReduce", 0, 9));
    }
    job.ranks[1].swap(4, 5);
    job.ranks.iter_mut().flatten().flatten().for_each(|call| call.has_finished = false);
    assert_blames(&job, "mismatch [1]", &["different orders"]);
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

#[test]
fn a_rank_whose_log_ends_before_a_communicator_is_not_taken_for_a_new_one() {
    let mut job = Job::mesh();
    job.all(call("AllReduce", 4, 9));
    let sandbox = job.saved("log");
    sandbox.write("in/nccl.3.log", &String::from_iter(job.log(3).split_inclusive('\n').take(4)));
    assert_eq!(suspects(&sandbox).0, ["absent [3]"]);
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
