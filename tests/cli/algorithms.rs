//! `cclcheck algorithms`, `--algo` and `--proto`.

use std::collections::BTreeSet;

use crate::sandbox::*;

/// With LL, the larger count takes two chunks. Averages scale or divide exactly once.
const EVERY_COLLECTIVE: &str = "
suite: T
defaults: {modes: threads, counts: [2, 4099]}
tests:
  - {name: Reduce, collective: [all_reduce, reduce, reduce_scatter], datatypes: i32,
     ops: [avg, premul_host], in_place: both, roots: [0, last]}
  - {name: Round, collective: all_reduce, inexact: true}
  - {name: Copy, in_place: both, roots: [0, last], null_unused: true, datatypes: i32,
     collective: [broadcast, gather, scatter]}
  - {name: Spread, collective: [all_gather, all_to_all, all_to_all_v], in_place: both}
";

fn ids(sandbox: &Sandbox) -> Vec<String> {
    sandbox.events("case").iter().map(|case| case["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_listed_algorithm_is_right_at_1_to_9_ranks() {
    let sandbox = Sandbox::with_suite(EVERY_COLLECTIVE);
    sandbox.suite("--algo all --proto LL --ranks 1-9").exits(0);
    assert!(sandbox.statuses().iter().all(|status| status == "success"));
    let ran = |id: &String| {
        let tokens: Vec<_> = id.split('/').collect();
        let name = tokens.iter().find_map(|token| token.strip_prefix("NCCL_ALGO=")).unwrap();
        (!id.starts_with("T.Round")).then(|| format!("{} {name}", tokens[3]))
    };
    let ran: BTreeSet<_> = ids(&sandbox).iter().filter_map(ran).collect();
    let listing = sandbox.cclcheck("algorithms").exits(0);
    let entry = |line: &str| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    assert_eq!(ran, listing.lines().map(entry).collect());
}

#[test]
fn the_choice_reaches_the_library_and_its_id_reruns() {
    let sandbox = Sandbox::new();
    let id = "T.Sum/single/r3/f32/sum/n384/NCCL_ALGO=ring;allreduce:tree/NCCL_PROTO=LL128";
    for flags in [
        "--algo AllReduce=Tree --algo ring --proto ll128",
        "--algo AllReduce=Tree;ring --proto ll128;",
    ] {
        sandbox.suite(flags).exits(0);
        assert!(ids(&sandbox).contains(&id.to_owned()));
    }
    let log = sandbox.suite(&format!("--verbose --exact {id}")).env("NCCL_DEBUG", "INFO").exits(0);
    assert_eq!(ids(&sandbox), [id]);
    assert_holds(
        &log,
        &["all_reduce has algorithm tree, protocol LL128", "broadcast has algorithm ring"],
    );
}

#[test]
fn an_unknown_name_lists_the_valid_ones() {
    let refusal = |words| Sandbox::new().suite(words).exits(3);
    assert_holds(&refusal("--algo rign"), &["did you mean `ring`", "bruck, direct"]);
    assert_holds(&refusal("--algo gather=ring"), &["(valid: linear, tree, all)"]);
    assert_holds(&refusal("--algo send_recv=ring"), &["no send_recv algorithm"]);
    assert_holds(&refusal("--proto fast"), &["Simple, LL, LL128"]);
}

#[test]
fn what_the_library_does_not_offer_is_skipped_and_asked_for_once() {
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: [all_gather, all_reduce], counts: [1, 2, 3],
          ranks: 2, modes: threads, env: {NCCL_ALGO: 'allgather:tree'}}]}",
    );
    let log = sandbox.suite("--verbose").env("NCCL_DEBUG", "INFO").exits(0);
    assert_eq!(sandbox.statuses(), ["skip", "skip", "skip", "success", "success", "success"]);
    assert_eq!(log.matches("rank 0 nranks 2 - Init COMPLETE").count(), 2);
}

#[test]
fn a_run_says_what_it_reached_where_a_choice_or_a_channel_count_is_set() {
    let sandbox = Sandbox::new();
    let text = sandbox.case(ONE_SUM, "--algo ring --algo tree --proto LL").exits(0);
    let merged = sandbox.cclcheck("report run.jsonl").exits(0);
    for text in [text, merged] {
        assert_holds(
            &text,
            &["with a log: all_reduce ring (LL), tree (LL)\n", "ring (LL128 Simple)"],
        );
    }
    let end = &sandbox.events("end")[0];
    let ring =
        serde_json::json!({"collective": "all_reduce", "algorithm": "ring", "protocol": "LL"});
    assert_eq!(end["reached"][0], ring);
    assert_eq!(sandbox.events("case")[0]["choices"][0], ring);
    assert!(!end["never_reached"].as_array().unwrap().contains(&ring));

    let text = sandbox.case(ONE_SUM, "").env("NCCL_MIN_NCHANNELS", "2").exits(0);
    assert_holds(&text, &["with a log: all_reduce direct (Simple)\n"]);
    assert!(!sandbox.case(ONE_SUM, "").exits(0).contains("reached"));
}
