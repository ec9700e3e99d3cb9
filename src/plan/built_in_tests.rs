//! What the documentation claims of the built-in suites.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::*;
use crate::model::*;
use crate::program::{Arena, Split, validate};
use crate::suite::{load, parse};

fn cases(suite: &str, selection: &Selection, gpus: Option<u32>) -> Vec<Case> {
    Plan::new(load(suite).unwrap(), selection, gpus).unwrap().cases().collect()
}

static ON_ONE_GPU: LazyLock<Vec<Case>> =
    LazyLock::new(|| cases("default", &Selection::default(), Some(1)));

fn programs(cases: &[Case]) -> impl Iterator<Item = (&Layout, &Program)> + Clone {
    cases.iter().filter_map(|case| Some((&*case.layout, case.program()?)))
}

fn sound_calls(program: &Program) -> impl Iterator<Item = &Call> {
    program.calls().filter(|call| !call.must_fail())
}

fn only_call(program: &Program) -> Option<&Call> {
    sound_calls(program).next().filter(|_| sound_calls(program).count() == 1)
}

/// The steps that make or launch calls which succeed.
fn groups(program: &Program) -> impl Iterator<Item = usize> {
    let has_calls = |&step: &usize| program.calls_at(step).iter().any(|call| !call.must_fail());
    program.outer_steps(program.body()).filter(has_calls)
}

fn begins_with_graph(program: &Program) -> bool {
    groups(program)
        .next()
        .is_some_and(|it| matches!(program.steps[it].action, Action::Launch { .. }))
}

#[test]
fn the_validator_accepts_the_lowered_cases() {
    let wide = Selection { max_ranks_per_gpu: Some(2), ..Selection::default() };
    for (suite, stride) in [("default", 1), ("rccl", 1), ("full", 23)] {
        let plan = Plan::new(load(suite).unwrap(), &wide, Some(2)).unwrap();
        let mut judged = 0;
        for case in plan.cases().step_by(stride) {
            let Some(program) = case.program() else { continue };
            assert_eq!(validate(program, case.layout.ranks), Ok(()), "{}", case.id);
            judged += 1;
        }
        assert!(judged > 1000, "{suite}");
    }
}

#[test]
fn ids_are_unique_and_rerun_their_case_and_layouts_are_together() {
    let wide = Selection { max_ranks_per_gpu: Some(2), ..Selection::default() };
    for (suite, selection) in [("default", &wide), ("rccl", &wide), ("full", &Selection::default())]
    {
        let (suites, all) = (load(suite).unwrap(), cases(suite, selection, Some(2)));
        let ids: HashSet<_> = all.iter().map(|case| &case.id).collect();
        assert_eq!(ids.len(), all.len());
        let runs = all.chunk_by(|a, b| Arc::ptr_eq(&a.layout, &b.layout)).count();
        assert_eq!(runs, all.iter().map(|case| &case.layout).collect::<HashSet<_>>().len());
        for case in
            all.iter().step_by(if suite == "full" { all.len() / 8 } else { all.len() / 100 })
        {
            let filters = vec![case.id.clone()];
            let exact = Selection { filters, exact: true, ..Selection::default() };
            let plan = Plan::new(suites.clone(), &exact, Some(1)).unwrap();
            assert_eq!(plan.cases().collect::<Vec<_>>(), std::slice::from_ref(case));
        }
    }
}

/// The pairs of values in the calls of a test, judged from the programs alone.
fn pairs(yaml: &str, test: &str, ranks: u32) -> HashSet<[(usize, u64); 2]> {
    let selection = Selection {
        tests: Some([test.into()].into()),
        ranks: Some(vec![ranks]),
        modes: Some(vec![Mode::Single]),
        ..Selection::default()
    };
    let plan = Plan::new(parse("default", yaml.as_bytes()).unwrap(), &selection, None).unwrap();
    let (mut pairs, mut previous) = (HashSet::new(), Vec::new());
    for case in plan.cases().filter(|case| !case.id.contains("barrier")) {
        let program = case.program().unwrap();
        let (c, kind) = (&program.calls[0], program.calls[0].collective);
        let values = [
            Some(kind as u64),
            Some(c.datatype as u64),
            Some(c.count),
            Some(program.skew_of(c.input)),
            Some(begins_with_graph(program).into()),
            (!c.is_in_place()).then_some(program.skew_of(c.output)),
            kind.reduces().then_some(c.op as u64),
            kind.has_root().then_some(c.root.into()),
            kind.has_shape().then_some(c.shape as u64),
            kind.has_placement().then_some(c.is_in_place().into()),
            kind.has_unused_buffer().then_some(c.null_unused.into()),
        ];
        let values: Vec<_> = (0..).zip(values).filter_map(|(axis, v)| Some((axis, v?))).collect();
        for &a in values.iter().filter(|value| !previous.contains(*value)) {
            pairs.extend(values.iter().map(|&b| [a.min(b), a.max(b)]));
        }
        previous = values;
    }
    pairs
}

#[test]
fn pairwise_tests_have_every_pair_of_the_full_product() {
    let pairwise = include_str!("../../suites/default.yaml");
    let product = pairwise.replace("combine: pairwise", "combine: product");
    for (test, ranks) in [("Sweep.Pairs", 2), ("Sweep.MediumPairs", 3), ("Sweep.Alignment", 1)] {
        let expected = pairs(&product, test, ranks);
        assert!(expected.len() > 300);
        assert!(pairs(pairwise, test, ranks) == expected, "{test}");
    }
}

#[test]
fn every_kernel_meets_a_large_odd_count_on_the_layouts_of_any_library() {
    let all = &*ON_ONE_GPU;
    for wanted in [(Mode::Single, 1), (Mode::Processes, 2), (Mode::Threads, 3)] {
        let calls = programs(all)
            .filter(|(layout, _)| (layout.mode, layout.ranks) == wanted)
            .filter_map(|(_, program)| only_call(program));
        let large = calls.clone().filter(|call| call.count > 100_000 && call.count % 2 == 1);
        let kernels: HashSet<_> = large.map(|c| (c.collective, c.datatype, c.op)).collect();
        assert_eq!(kernels.len(), Datatype::ALL.len() * (3 * Op::ALL.len() + 9));

        let averages = calls
            .filter(|c| (c.datatype, c.op, c.is_in_place()) == (Datatype::F32, Op::Avg, false));
        let counts: HashSet<_> = averages.map(|call| call.count).collect();
        let mut edges = (0..=21).flat_map(|power| (1u64 << power) - 1..=(1 << power) + 1);
        assert!(edges.all(|count| counts.contains(&count)));
    }
}

#[test]
fn every_kernel_meets_each_path_with_several_ranks() {
    let all = &*ON_ONE_GPU;
    let paths: [fn(&Layout, &Program, &Call) -> bool; 7] = [
        |_, _, c| c.count == 1,
        |_, _, c| c.count > 1000 && c.count % 1024 == 0,
        |_, _, c| c.count > 1000 && (c.is_in_place() || !c.collective.has_placement()),
        |_, p, c| c.count > 1000 && p.skew_of(c.input) > 0,
        |_, p, _| begins_with_graph(p) && p.repeats > 1,
        |l, _, _| l.ranks == 5,
        |l, _, _| l.ranks == 8,
    ];
    for (index, path) in paths.iter().enumerate() {
        let several = programs(all).filter(|(layout, _)| layout.ranks > 1);
        let calls = several.filter_map(|(l, p)| only_call(p).filter(|c| path(l, p, c)));
        let calls = calls.filter(|call| call.collective != Collective::Barrier);
        let kernels: HashSet<_> = calls.map(|c| (c.collective, c.datatype, c.op)).collect();
        assert_eq!(kernels.len(), Datatype::ALL.len() * (3 * Op::ALL.len() + 9), "path {index}");
    }
}

#[test]
fn no_collective_has_a_wide_gap_between_sizes_and_each_is_large_at_every_rank_count() {
    let all = &*ON_ONE_GPU;
    for &collective in Collective::ALL.iter().filter(|&&it| it != Collective::Barrier) {
        let calls = programs(all).filter_map(|(l, p)| Some((l.ranks, only_call(p)?)));
        let calls = calls.filter(|(_, call)| call.collective == collective);
        let plain = calls.clone().filter(|(ranks, c)| (*ranks, c.datatype) == (3, Datatype::F32));
        let counts = Vec::from_iter(plain.map(|(_, call)| call.count).collect::<BTreeSet<_>>());
        let mut steps = counts.windows(2).filter(|pair| pair[1] <= 1 << 18);
        assert!(steps.all(|pair| pair[1] - pair[0] <= (pair[0] / 4).max(1)), "{collective}");
        assert!(counts[0] == 0 && counts.contains(&(1 << 18)) && counts.last() > Some(&(1 << 20)));
        let large = calls.filter(|(_, call)| call.count > 1 << 16).map(|(ranks, _)| ranks);
        assert_eq!(large.collect::<BTreeSet<_>>(), [1, 2, 3, 4, 5, 6, 8].into(), "{collective}");
    }
}

#[test]
fn no_program_of_several_calls_has_what_nccl_refuses_at_one_rank() {
    let is_refused = |c: &Call| c.datatype.is_fp8() && (c.op == Op::Avg || c.op.is_premul());
    let all = &*ON_ONE_GPU;
    let mut alone = programs(all).filter(|(l, p)| l.ranks == 1 || p.makings().count() > 0);
    assert!(alone.all(|(_, p)| only_call(p).is_some() || !p.calls().any(is_refused)));
}

#[test]
fn every_kind_of_defect_has_cases_at_two_processes_and_three_threads() {
    fn mixes<T: Ord>(program: &Program, field: fn(&Call) -> T) -> bool {
        let first = groups(program).take(1).flat_map(|step| program.calls_at(step));
        first.map(field).collect::<BTreeSet<_>>().len() > 1
    }
    let kinds: [fn(&Layout, &Program) -> bool; 17] = [
        |_, p| mixes(p, |call| call.collective),
        |_, p| mixes(p, |call| call.datatype),
        |_, p| mixes(p, |call| call.op),
        |_, p| mixes(p, |call| call.stream),
        |_, p| p.calls().filter(|call| call.op.is_premul()).count() > 1,
        |_, p| begins_with_graph(p) && p.repeats >= 8,
        |_, p| p.has_memory(Memory::Registered) && groups(p).count() > 1,
        |_, p| p.has_memory(Memory::Managed),
        |_, p| p.has_memory(Memory::Window),
        |_, p| p.calls().map(|call| call.comm).collect::<HashSet<_>>().len() == 2,
        |_, p| p.repeats >= 100,
        |_, p| p.has(|it| matches!(it, Action::Sleep { .. })),
        |_, p| p.has(|it| matches!(it, Action::Copy { .. })),
        |_, p| p.calls().any(|call| call.inexact),
        |_, p| p.calls().any(|call| call.bad_argument.is_some()),
        |_, p| p.leak_check.is_some(),
        |layout, _| !layout.blocking,
    ];
    let all = &*ON_ONE_GPU;
    for wanted in [(Mode::Processes, 2), (Mode::Threads, 3)] {
        let there = programs(all).filter(|(layout, _)| (layout.mode, layout.ranks) == wanted);
        for (index, kind) in kinds.iter().enumerate() {
            assert!(there.clone().any(|(l, p)| kind(l, p)), "kind {index} at {wanted:?}");
        }
    }
    for &check in LeakCheck::ALL {
        assert!(programs(all).any(|(l, p)| l.ranks == 1 && p.leak_check == Some(check)));
    }
}

#[test]
fn communicators_are_watched_for_leaks_after_every_kind_of_use() {
    let all = &*ON_ONE_GPU;
    let watched = programs(all)
        .filter(|(l, p)| l.ranks > 1 && p.leak_check == Some(LeakCheck::Communicators));
    let calls = watched.clone().flat_map(|(_, program)| program.calls());
    let used: HashSet<_> = calls.map(|call| call.collective).collect();
    let unused = Collective::ALL.iter().filter(|collective| !used.contains(collective));
    // No library has an entry point for these two.
    assert!(unused.eq(&[Collective::AllGatherV, Collective::Barrier]));
    assert!(watched.clone().any(|(_, program)| program.has_memory(Memory::Registered)));
    assert!(watched.clone().any(|(layout, program)| {
        let half = Making::Split { parent: WORLD, colors: Split::LowerHalf.colors(layout.ranks) };
        program.makings().any(|(_, making)| *making == half)
    }));
}

#[test]
fn the_default_suite_stays_within_its_budget() {
    let host = cases("default", &Selection::default(), None);
    let bytes = |(layout, program): (&Layout, &Program)| {
        let slots = Arena::at_ranks(program, layout.ranks).slots;
        let used = sound_calls(program).flat_map(Call::views).map(|view| &slots[view.buffer]);
        used.map(|slot| slot.elements * slot.width).sum::<u64>()
            * u64::from(layout.ranks * program.repeats)
    };
    assert!(host.len() < 40_000);
    let (huge, others): (Vec<_>, Vec<_>) = programs(&host).map(bytes).partition(|&it| it > 1 << 32);
    assert_eq!(huge, [8_589_967_384], "only Sweep.WideOffsets may be so large");
    let moved: u64 = others.iter().sum();
    assert!(moved < 60_000_000_000, "{moved}");

    let gpu = &*ON_ONE_GPU;
    assert!(gpu.iter().map(|case| &case.layout).collect::<HashSet<_>>().len() <= 20);
    let slow = programs(gpu).filter(|(layout, _)| layout.mode == Mode::Processes);
    assert!(slow.clone().all(|(layout, _)| layout.ranks == 2));
    let repetitions: u32 = slow.map(|(_, program)| program.repeats).sum();
    assert!(repetitions < 3200, "{repetitions}");
    let cycles = programs(gpu).filter(|(_, p)| p.leak_check == Some(LeakCheck::Communicators));
    assert_eq!(cycles.count(), 5, "each takes seconds on a GPU");
}

#[test]
fn rccl_has_the_tests_of_its_namesake_and_each_has_a_case_in_every_mode() {
    let sweeps = "OutOfPlace OutOfPlaceGraph InPlace InPlaceGraph ManagedMem ManagedMemGraph";
    let mut expected = BTreeSet::new();
    for (suites, tests) in [
        ("AllGather AllReduce Broadcast Gather Reduce ReduceScatter Scatter", sweeps),
        ("AllReduce", "Channels DISABLED_Clique PreMultScalar"),
        ("AllToAll", "OutOfPlace OutOfPlaceGraph ManagedMem ManagedMemGraph Channels"),
        ("AllToAllv", "OutOfPlace OutOfPlaceGraph"),
        ("GroupCall", "Identical Different MixedDataType Multistream MultiGroupCall"),
        ("NonBlocking", "SingleCalls"),
        ("SendRecv", "SinglePairs UserBufferRegister"),
        ("Standalone", "SplitComms_RankCheck SplitComms_OneColor SplitComms_Reduce"),
        ("Standalone", "RegressionTiming StackSize"),
        ("AllGather AllReduce", "UserBufferRegistration ManagedMemUserBufferRegistration"),
        ("AllReduce", "ROCTX"),
        ("Standalone", "CommCuDevice_Check SplitComms_RankCheck_Basic_Failure"),
        ("Register", "ProcessIsolatedRegisterTests"),
        ("Recorder", "ParseBinary ParseJson VerifyMultithread"),
        ("ProxyTraceTestFixture", "nonEmptySingleton addTraceOp getMapSizeMB"),
        ("ProxyTraceTestFixture", "updateTraceOp updateTraceOp2"),
        ("CollTraceUtilsTest", "aggregateResultsTest getSizeMbTest"),
        ("CollTraceUtilsTest", "EventQueueOperationTest EventQueueMultiThreadTest"),
    ] {
        for suite in suites.split(' ') {
            expected.extend(tests.split(' ').map(|test| format!("{suite}.{test}")));
        }
    }
    for datatype in "Int8 Uint8 Int32 Uint32 Int64 Uint64 Float32 Float64".split(' ') {
        let ops = ["Sum", "Max", "Min", "Prod"];
        expected.extend(ops.map(|op| format!("AllReduce.Bias{datatype}_{op}")));
    }
    assert_eq!(expected.len(), 117);
    assert_eq!(BTreeSet::from_iter(test_names(&load("rccl").unwrap())), expected);
    for &mode in Mode::ALL {
        let selection = Selection { modes: Some(vec![mode]), ..Selection::default() };
        let all = cases("rccl", &selection, Some(1));
        let possible = all.iter().filter(|case| !matches!(case.work, Work::Impossible(_)));
        assert_eq!(possible.map(Case::test).collect::<HashSet<_>>().len(), 104);
    }
}

#[test]
fn full_adds_huge_buffers_and_all_suites_run_together() {
    let suites: Vec<_> =
        ["default", "rccl", "full"].iter().flat_map(|name| load(name).unwrap()).collect();
    assert_eq!(test_names(&suites).len(), test_names(&load("full").unwrap()).len() + 117);
    let huge =
        Selection { filters: vec!["Huge.Elements".into()], exact: true, ..Default::default() };
    let all: Vec<_> = Plan::new(suites, &huge, None).unwrap().cases().collect();
    assert!(programs(&all).any(|(_, program)| program.calls[0].count > 1 << 32));
}

#[test]
fn an_older_library_on_one_gpu_gets_a_sample_of_every_test_as_processes() {
    let selection = Selection { shares_only_across_processes: true, ..Selection::default() };
    let plan = Plan::new(crate::suite::load("default").unwrap(), &selection, Some(1)).unwrap();
    let shared = Vec::from_iter(plan.cases().filter(|case| case.layout.ranks > 1));
    let apart = Vec::from_iter(shared.iter().filter(|case| case.layout.mode == Mode::Processes));
    let sampled: HashSet<_> = apart.iter().map(|case| case.test()).collect();
    let left: BTreeSet<_> =
        shared.iter().map(Case::test).filter(|it| !sampled.contains(it)).collect();
    // Two are about threads, and the others take thousands of calls.
    let expected =
        ["Communicator.OtherThread", "Sweep.WideOffsets", "Timing.Counters", "Timing.WideCounters"];
    assert_eq!(Vec::from_iter(left), expected);
    let is_large_group =
        |id: &str| id.starts_with("Forced.TreeGroups/") && id.contains("/n524309/");
    assert_eq!(apart.iter().filter(|case| is_large_group(&case.id)).count(), 4);
    assert_eq!(apart.iter().filter(|case| case.test() == "Forced.LongTreeGroups").count(), 3);
    assert!(apart.len() < 5000, "{}", apart.len());
}
