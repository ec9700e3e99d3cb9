//! Machines whose culprit must be named, and nothing else.

use super::synthetic::{Synthetic, has_note, named, on};
use crate::health::Baseline;
use crate::model::SuspectKind::{self, Gpu, Host, Link};
use crate::model::Symptom;

const SEEDS: u64 = 112;

/// `plant` gets two different ranks of eight, and says whom to expect. Chance may hide a rare
/// fault, so one seed may name somebody else or nobody.
#[track_caller]
fn assert_named(
    hosts: u32,
    plant: impl Fn(&mut Synthetic, u32, u32) -> Vec<(SuspectKind, Vec<u32>)>,
) {
    let miss = |seed: u64| {
        let (mut machine, a) = (Synthetic::new(hosts, 8 / hosts, seed), seed as u32 % 8);
        let expected = plant(&mut machine, a, (a + 1 + seed as u32 / 8 % 7) % 8);
        let found = machine.named();
        (found != expected).then_some((seed, expected, found))
    };
    let misses = Vec::from_iter((0..SEEDS).filter_map(miss));
    assert!(misses.len() <= 1, "{misses:?}");
}

#[test]
fn a_gpu_that_spoils_1_call_in_100_is_named_whichever_way_the_data_goes() {
    for hosts in [1, 2, 8] {
        assert_named(hosts, |machine, a, _| {
            machine.spoils = on(move |_, to| to == a, 0.01, 0.0);
            machine.spoils_collectives = (0.01, vec![a]);
            vec![(Gpu, vec![a])]
        });
        assert_named(hosts, |machine, a, _| {
            machine.spoils = on(move |from, to| from == a && to != a, 0.01, 0.0);
            machine.spoils_collectives = (0.01, (0..8).collect());
            vec![(Gpu, vec![a])]
        });
        assert_named(hosts, |machine, a, _| {
            machine.spoils_collectives = (0.01, vec![a]);
            vec![(Gpu, vec![a])]
        });
    }
}

#[test]
fn a_link_that_spoils_data_is_not_taken_for_its_receiver() {
    assert_named(1, |machine, a, b| {
        machine.spoils = on(move |from, to| (from, to) == (a, b), 0.01, 0.0);
        machine.spoils_collectives = (0.01, vec![b]);
        vec![(Link, vec![a, b])]
    });
}

#[test]
fn one_slow_or_stalling_direction_is_named_with_its_sender_first() {
    for hosts in [1, 2, 4] {
        assert_named(hosts, |machine, a, b| {
            machine.factor = on(move |from, to| (from, to) == (a, b), 1.6, 1.0);
            vec![(Link, vec![a, b])]
        });
        assert_named(hosts, |machine, a, b| {
            machine.stalls = on(move |from, to| (from, to) == (a, b), 0.03, 0.0);
            vec![(Link, vec![a, b])]
        });
    }
}

#[test]
fn a_slow_gpu_is_taken_neither_for_its_links_nor_for_its_host() {
    for hosts in [1, 2, 4] {
        assert_named(hosts, |machine, a, _| {
            machine.factor = on(move |from, to| from != to && (from == a || to == a), 3.0, 1.0);
            vec![(Gpu, vec![a])]
        });
    }
}

#[test]
fn a_slow_host_is_named_as_one_part() {
    for (hosts, only_sends) in [(2, false), (2, true), (4, false), (4, true), (8, false)] {
        assert_named(hosts, |machine, a, _| {
            let is_sick = move |rank: u32| rank / (8 / hosts) == a / (8 / hosts);
            machine.factor =
                on(move |from, to| is_sick(from) || (is_sick(to) && !only_sends), 4.0, 1.0);
            vec![(Host, (0..8).filter(|&rank| is_sick(rank)).collect())]
        });
    }
}

#[test]
fn a_slow_link_stands_out_within_its_class() {
    for is_both_ways in [false, true] {
        assert_named(1, |machine, a, b| {
            let is_sick = move |path| path == (a, b) || (is_both_ways && path == (b, a));
            let design = on(|from, to| from / 4 == to / 4, 1.0, 5.0);
            machine.factor = Box::new(move |it| design(it) * if is_sick(it) { 5.0 } else { 1.0 });
            machine.load = 0.02;
            let both = [(a.min(b), a.max(b)), (a.max(b), a.min(b))];
            both.into_iter().filter(|it| is_sick(*it)).map(|(a, b)| (Link, vec![a, b])).collect()
        });
    }
}

#[test]
fn two_culprits_are_both_named() {
    assert_named(1, |machine, a, _| {
        let link @ (from, to) = ((a + 1) % 8, (a + 3) % 8);
        machine.spoils = on(move |_, to| to == a, 0.01, 0.0);
        machine.factor = on(move |from, to| (from, to) == link, 400.0, 1.0);
        vec![(Gpu, vec![a]), (Link, vec![from, to])]
    });
}

#[test]
fn a_rank_that_keeps_crashing_or_hanging_is_named() {
    for symptom in [Symptom::Crashed { signal: 11 }, Symptom::Hung] {
        assert_named(1, |machine, a, _| {
            machine.breaks = Some((a, symptom.clone()));
            vec![(Gpu, vec![a])]
        });
    }
}

#[test]
fn only_a_baseline_shows_a_node_that_is_slow_throughout() {
    let node = |factor: f32, seed| {
        let mut machine = Synthetic::new(1, 8, seed);
        machine.factor = Box::new(move |_| factor);
        machine
    };
    let baseline = Baseline::new(&node(1.0, 0).examine(None).timings, &node(1.0, 0).roster);
    for seed in 1..20 {
        let against_it = |factor| named(node(factor, seed).examine(baseline.as_ref().ok()));
        assert_eq!(against_it(1.05), []);
        assert_eq!(against_it(1.6), [(Host, (0..8).collect())]);
    }
    let alone = node(1.6, 1).examine(None);
    assert!(has_note(&alone, "slow throughout passes") && alone.suspects.is_empty());
}
