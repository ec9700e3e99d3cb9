//! The rounds and their programs.

use std::collections::BTreeSet;

use crate::health::Probe;
use crate::health::probe::Traffic;
use crate::health::rounds::{Round, all_pairs};
use crate::model::{Collective, Datatype, Gauge};
use crate::program::validate;

#[test]
fn rounds_of_disjoint_pairs_cover_each_direction_once_and_grow_with_the_ranks() {
    for ranks in 1..=40 {
        let rounds = all_pairs(ranks);
        assert!(rounds.len() as u32 <= 3 * (ranks - 1));
        for round in &rounds {
            let ends = BTreeSet::from_iter(round.paths().flat_map(|(from, to)| [from, to]));
            assert_eq!(ends.len(), 2 * round.senders.len(), "{round:?}");
        }
        let mut paths = Vec::from_iter(rounds.iter().flat_map(Round::paths));
        paths.sort();
        let all = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to)));
        assert_eq!(paths, Vec::from_iter(all.filter(|(from, to)| from != to)));
    }
}

#[test]
fn every_probe_is_a_valid_program() {
    use Collective::*;
    for ranks in [1, 2, 3, 8] {
        let rounds = all_pairs(ranks).into_iter().chain([Round::to_themselves(ranks)]);
        let collectives = [AllReduce, AllGather, ReduceScatter, AllToAll]
            .map(|collective| Traffic::Collective(collective, Datatype::Bf16));
        for traffic in rounds.map(|it| Traffic::Messages(Gauge::Small, it)).chain(collectives) {
            let probe = Probe { traffic, bytes: 4096, calls: 4 };
            assert_eq!(validate(&probe.program(ranks), ranks), Ok(()), "{probe:?}");
        }
    }
}
