//! Nothing vanishes, whatever the suite and the selection.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Datatype, Mode, Named, Op, Work};

fn variant_keys() -> impl Strategy<Value = String> {
    let calls = [
        "collective: all_reduce, ops: [sum, max]",
        "collective: gather, roots: last, datatypes: [i8, f32]",
        "collective: send_recv, roots: 1, peers: last",
        "collective: barrier",
        "collective: barrier, init: together",
        "calls: [reduce, {collective: scatter, datatype: u8}]",
        "msccl: 'own:ring:all_gather'",
        "msccl: 'own:ring:all_reduce', collective: broadcast",
        "skip: never",
    ];
    let layouts =
        ["", "ranks: 3", "ranks: [2, 8], modes: threads", "layouts: processes/r5, pinned: true"];
    (select(calls.to_vec()), select(layouts.to_vec())).prop_map(|(calls, layout)| {
        if calls.starts_with("skip") { calls.to_owned() } else { format!("{calls}, {layout}") }
    })
}

fn some_of<T: Named + std::fmt::Debug>() -> impl Strategy<Value = Option<Vec<T>>> {
    prop::option::of(subsequence(T::ALL, 1..=2))
}

prop_compose! {
    fn selection()(
        datatypes in some_of::<Datatype>(),
        ops in some_of::<Op>(),
        modes in some_of::<Mode>(),
        ranks in prop::option::of(subsequence(vec![1, 2, 3, 4], 1..=2)),
        max_gpus in prop::option::of(1..5u32),
        pow2_gpus: bool,
        filters in subsequence(vec!["S.T0", "S.T1", "S.T2", "Typo"], 0..=2),
    ) -> Selection {
        let filters = filters.into_iter().map(str::to_owned).collect();
        Selection { datatypes, ops, modes, ranks, max_gpus, pow2_gpus, filters, ..Selection::default() }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_variant_and_filter_ends_in_a_case_a_skip_or_an_error(
        tests in prop::collection::vec(prop::collection::vec(variant_keys(), 1..4), 1..4),
        selection in selection(),
        gpus in prop::option::of(1..9u32),
        shards in 1..4usize,
    ) {
        let mut text = "suite: S\ntests:\n".to_owned();
        for (test, variants) in tests.iter().enumerate() {
            let variants = variants.iter().enumerate().map(|(at, keys)| format!("{{name: v{at}, {keys}}}"));
            text += &format!("- {{name: T{test}, variants: [{}]}}\n", Vec::from_iter(variants).join(", "));
        }
        let suites = crate::suite::parse("s.yaml", text.as_bytes()).unwrap();
        let plan = || Plan::new(suites.clone(), &selection, gpus);
        let Ok(whole) = plan() else { return Ok(()) };
        let cases = Vec::from_iter(whole.cases());
        for (test, variants) in tests.iter().enumerate() {
            let name = format!("S.T{test}");
            let is_chosen = selection.filters.is_empty() || selection.filters.contains(&name);
            for (at, keys) in variants.iter().enumerate() {
                let is_own = |case: &&Case| case.test() == name && case.id.split('/').nth(3) == Some(&format!("v{at}"));
                let own = Vec::from_iter(cases.iter().filter(is_own));
                prop_assert_eq!(!own.is_empty(), is_chosen, "{} v{}", name, at);
                let is_told = |case: &&Case| matches!(case.work, Work::Impossible(_)) || !case.id.contains("/fallback");
                prop_assert!(!is_chosen || !keys.contains("msccl") || own.iter().any(is_told));
            }
        }
        for filter in &selection.filters {
            let is_found = cases.iter().any(|case| case.id.contains(filter));
            prop_assert_ne!(is_found, whole.idle_filters().contains(&&filter[..]));
        }
        let mut in_shards = Vec::new();
        for index in 0..shards {
            let mut shard = plan().unwrap();
            shard.keep_shard(index, shards);
            prop_assert_eq!(shard.tests().iter().map(|it| it.cases).sum::<u64>(), shard.cases().count() as u64);
            in_shards.extend(shard.cases().map(|case| case.id));
        }
        in_shards.sort();
        let ids = BTreeSet::from_iter(cases.iter().map(|case| case.id.clone()));
        prop_assert_eq!((in_shards.len(), in_shards), (cases.len(), Vec::from_iter(ids)));
    }
}
