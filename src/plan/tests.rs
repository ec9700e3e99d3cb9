use super::*;
use crate::model::{Datatype, Mode, Op, Work};
use crate::suite::{function_test, inline, parse};

fn plan(keys: &str, selection: &Selection, gpus: Option<u32>) -> Result<Plan, PlanError> {
    Plan::new(vec![inline(&format!("{{{keys}}}")).unwrap()], selection, gpus)
}

/// The ids of an inline test, without its name.
fn ids(keys: &str, selection: &Selection, gpus: Option<u32>) -> Vec<String> {
    let plan = plan(keys, selection, gpus).unwrap();
    let ids: Vec<_> = plan.cases().map(|case| case.id.replace("Inline.Case/", "")).collect();
    assert_eq!(plan.tests().iter().map(|test| test.cases).sum::<u64>(), ids.len() as u64);
    ids
}

fn select(change: impl FnOnce(&mut Selection)) -> Selection {
    let mut selection = Selection::default();
    change(&mut selection);
    selection
}

fn tokens(keys: &str, selection: &Selection) -> String {
    ids(&format!("ranks: 2, modes: single, {keys}"), selection, None)
        .join(" ")
        .replace("single/r2/", "")
}

fn layouts(keys: &str, selection: &Selection, gpus: Option<u32>) -> String {
    ids(&format!("collective: barrier, {keys}"), selection, gpus)
        .join(" ")
        .replace("single/r", "s")
        .replace("threads/r", "t")
        .replace("processes/r", "p")
}

#[test]
fn ids_hold_only_what_has_an_effect() {
    for (keys, expected) in [
        ("collective: all_reduce, counts: 384", "f32/sum/n384"),
        ("collective: all_gather, ops: all, roots: each, shape: all", "f32/n1024"),
        (
            "collective: [broadcast, all_to_all], roots: [1, last], in_place: both",
            "broadcast/f32/n1024/root1 broadcast/f32/n1024/root1/inplace all_to_all/f32/n1024",
        ),
        (
            "collective: send_recv, counts: 1, roots: each, peers: [ring, each]",
            "f32/n1 f32/n1/peer0/root1 f32/n1/peer1",
        ),
        (
            "collective: gather, counts: 1, in_place: both, output_offsets: [1, 2]",
            "f32/n1/out+1 f32/n1/out+2 f32/n1/inplace",
        ),
        (
            "collective: reduce, datatypes: [i8, f16], inexact: both, counts: 1",
            "i8/sum/n1 f16/sum/n1 f16/sum/n1/inexact",
        ),
        (
            "collective: barrier, graph: true, repeats: [1, 3], blocking: no, env: {A: a /b}",
            "graph/x1/nonblocking/A=a%20%2Fb graph/nonblocking/A=a%20%2Fb",
        ),
    ] {
        assert_eq!(tokens(keys, &Selection::default()), expected);
    }
}

#[test]
fn types_and_ops_narrow_and_never_add() {
    let selection = select(|s| {
        (s.datatypes, s.ops) = (Some(vec![Datatype::U8, Datatype::F64]), Some(vec![Op::Max]));
    });
    let keys = "collective: [reduce, gather], datatypes: [u8, i8], ops: [sum, max], counts: 1";
    assert_eq!(tokens(keys, &selection), "reduce/u8/max/n1 gather/u8/n1");
    let emptied = plan("collective: reduce", &selection, None).unwrap();
    assert!(
        matches!(&Vec::from_iter(emptied.cases())[..], [case] if matches!(case.work, Work::Impossible(_)))
    );
}

#[test]
fn default_layouts_follow_the_machine() {
    let none = Selection::default();
    assert_eq!(layouts("", &none, None), "s2 p2 s3 p3 s4 p4");
    assert_eq!(layouts("", &none, Some(1)), "s2 p2 s3 s4");
    assert_eq!(layouts("", &none, Some(3)), "s2 p2 s3 p3");
    assert_eq!(layouts("ranks: max", &none, Some(64)), "s16 p16");
    assert_eq!(layouts("ranks: max", &none, Some(1)), "p2 s4");
    assert_eq!(layouts("ranks: 4", &none, Some(1)), "s4 p4");
    assert_eq!(layouts("layouts: [single/r1, threads/max]", &none, Some(8)), "t8 s1");
}

#[test]
fn the_selection_replaces_or_bounds_layouts() {
    let own = "layouts: [single/r1, threads/r3]";
    let ranks = select(|s| s.ranks = Some(vec![8]));
    assert_eq!(layouts(own, &ranks, Some(1)), "s8 t8");
    assert_eq!(layouts("", &ranks, Some(1)), "s8 p8");
    let processes = select(|s| s.modes = Some(vec![Mode::Processes]));
    assert_eq!(layouts(own, &processes, None), "p3 p1");

    let ends = select(|s| (s.min_gpus, s.max_gpus, s.pow2_gpus) = (Some(1), Some(6), true));
    assert_eq!(layouts("", &ends, Some(1)), "s2 p2 s4 p4 s1 p1");
    assert_eq!(layouts("modes: single, ranks: [2, 3, 8, max]", &ends, Some(8)), "s2 s4");
    assert_eq!(layouts("", &select(|s| s.min_gpus = Some(8)), Some(2)), "s8 p8");
    assert_eq!(layouts("", &select(|s| s.max_gpus = Some(1)), Some(2)), "s1 p1");
    let shared = select(|s| s.max_ranks_per_gpu = Some(3));
    assert_eq!(layouts("modes: single", &shared, Some(2)), "s2 s4/2pergpu s6/3pergpu");

    let pinned = "ranks: 2, modes: [single, threads], pinned: true";
    assert_eq!(layouts(pinned, &ranks, None), "s2 t2");
    assert_eq!(layouts(pinned, &processes, None), "s2");
    assert_eq!(layouts(pinned, &select(|s| s.modes = Some(vec![Mode::Threads])), None), "t2");
}

#[test]
fn a_root_without_room_is_an_error_or_a_stated_skip() {
    let keys = "collective: reduce, ranks: [2, 3], roots: [0, 3]";
    let error = plan(keys, &Selection::default(), None).unwrap_err().to_string();
    assert!(
        error.starts_with("--case:1:48: root 3 fits none of the test's rank counts"),
        "{error}"
    );
    assert_eq!(ids(keys, &select(|s| s.ranks = Some(vec![4])), None).len(), 4);

    for selection in [select(|s| s.ranks = Some(vec![1])), select(|s| s.min_gpus = Some(4))] {
        let plan = plan("collective: reduce, ranks: 2, roots: 1", &selection, None).unwrap();
        let work: Vec<_> = plan.cases().map(|case| case.work).collect();
        assert!(matches!(work[..], [Work::Impossible(_)]), "{work:?}");
    }
}

const FILE: &[u8] = b"
suite: AllToAll
defaults: {collective: all_to_all, counts: [1, 10], ranks: 2, modes: single}
tests: [{name: A}, {name: AB}, {name: Off, disabled: true}]";

fn selected(filters: &[&str], change: impl FnOnce(&mut Selection)) -> String {
    let mut selection = select(change);
    selection.filters = filters.iter().map(|&filter| filter.into()).collect();
    let plan = Plan::new(parse("t.yaml", FILE).unwrap(), &selection, Some(1)).unwrap();
    let ids: Vec<_> = plan.cases().map(|case| case.id).collect();
    ids.join(" ").replace("AllToAll.", "").replace("/single/r2/f32", "")
}

#[test]
fn filters_are_substrings_unless_exact() {
    assert_eq!(selected(&[], |_| ()), "A/n1 A/n10 AB/n1 AB/n10");
    assert_eq!(selected(&["AlltoAll.AB", "n10"], |_| ()), "A/n10 AB/n1 AB/n10");
    assert_eq!(selected(&[], |s| s.skips = vec!["n10".into(), "AB".into()]), "A/n1");
    assert_eq!(selected(&[], |s| s.tests = Some(["AllToAll.AB".into()].into())), "AB/n1 AB/n10");
    assert_eq!(selected(&["Off"], |_| ()), "");
    let disabled = selected(&["Off"], |s| s.include_disabled = true);
    assert_eq!(disabled, "DISABLED_Off/n1 DISABLED_Off/n10");

    let exact = |filter| selected(&[filter], |s| s.exact = true);
    assert_eq!(exact("AllToAll.A"), "A/n1 A/n10");
    assert_eq!(exact("AlltoAll.A/single/r2/f32/n1"), "A/n1");
    assert_eq!(exact("AllToAll.A/single/r2"), "");
    for rest in ["A/processes/r7/f32/n1", "A/threads/r6/f32/n1/2pergpu"] {
        assert_eq!(selected(&[&format!("AllToAll.{rest}")], |s| s.exact = true), rest);
    }
}

#[test]
fn a_test_in_two_files_is_an_error() {
    let suites = [parse("a.yaml", FILE).unwrap(), parse("b.yaml", FILE).unwrap()].concat();
    let error = Plan::new(suites, &Selection::default(), None).unwrap_err();
    assert_eq!(error.to_string(), "b.yaml:4:16: duplicate test `AllToAll.A`, first at a.yaml:4:16");
}

#[test]
fn a_plan_beyond_a_limit_is_refused() {
    let variables: Vec<_> = (0..70).map(|n| format!("V{n}: [0, 1]")).collect();
    for (keys, expected) in [
        ("datatypes: all, ops: all, counts: {from: 1, to: 50000}".into(), "20000000 cases"),
        (format!("env: {{{}}}", variables.join(",")), "100000 layouts"),
        ("ranks: [1000, 1024], peers: each, roots: each".into(), "1000000 axis values"),
        ("ranks: 1024, counts: 1Ti".into(), "overflow 64 bits"),
        ("combine: pairwise, counts: {from: 1, to: 5000}".into(), "limits of `pairwise`"),
    ] {
        let plan = plan(&format!("collective: reduce, {keys}"), &Selection::default(), None);
        let error = plan.map(drop).unwrap_err().to_string();
        assert!(error.starts_with("--case:1:1: ") && error.contains(expected), "{error}");
    }
    for selection in [
        select(|s| s.ranks = Some(vec![0])),
        select(|s| (s.min_gpus, s.max_gpus) = (Some(4), Some(2))),
    ] {
        assert!(matches!(Plan::new(Vec::new(), &selection, None), Err(PlanError::Selection(_))));
    }
}

#[test]
fn millions_of_cases_are_counted_without_being_made() {
    let keys = "collective: all_reduce, datatypes: all, ops: all, counts: {from: 1, to: 10000}";
    let plan = plan(keys, &Selection::default(), None).unwrap();
    assert_eq!(plan.tests()[0].cases, 12 * 7 * 10_000 * 6);
    assert_eq!(plan.cases().nth(1).unwrap().id, "Inline.Case/single/r2/i8/sum/n2");
}

#[test]
fn a_function_runs_on_the_default_layouts() {
    let suites = vec![function_test("My.Test").unwrap()];
    let plan = Plan::new(suites, &Selection::default(), Some(2)).unwrap();
    let cases: Vec<_> = plan.cases().map(|case| (case.id, case.work)).collect();
    let expected = ["My.Test/single/r2", "My.Test/processes/r2"];
    assert_eq!(cases, expected.map(|id| (id.to_owned(), Work::Function)));
    assert!(function_test("NoDot").is_err() && function_test("A.b/c").is_err());
}

#[test]
fn generated_msccl_files_are_limited() {
    let keys =
        "msccl: 'own:all_pairs', modes: single, ranks: [120, 121, 122, 123, 124, 125, 126, 127]";
    let error = plan(keys, &Selection::default(), None).unwrap_err().to_string();
    assert!(error.contains("generated MSCCL files are over the limit"), "{error}");
}
