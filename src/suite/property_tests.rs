//! `PROPTEST_CASES` makes these run longer.

use std::time::Duration;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::tests::{CLEAN, cases_of};
use super::*;
use crate::model::*;
use crate::plan::{Plan, Selection};
use crate::program::tests::renumbered;
use crate::program::{
    Late, Outline, OutlinedCall, OutlinedGroup, Scope, Split, suite_file, test_inline,
};

fn named<T: Named + std::fmt::Debug>() -> impl Strategy<Value = T> {
    select(T::ALL)
}

fn maybe<T: Named + std::fmt::Debug>() -> impl Strategy<Value = Option<T>> {
    proptest::option::of(named())
}

prop_compose! {
    fn call(ranks: u32, has_child: bool)(
        collective in named::<Collective>(), datatype in named::<Datatype>(), op in named::<Op>(),
        count in prop_oneof![0..3u64, Just(1024), 0..1u64 << 30], root in 0..ranks, peer in 0..ranks,
        shape in named::<Shape>(), flags in any::<[bool; 5]>(), small in [0..3u32, 0..3, 0..2],
    ) -> OutlinedCall {
        let mut call = Call::new(collective);
        call.stream = StreamId::Kept(small[2] as usize);
        call.comm = if has_child && flags[3] { Scope::Child } else { Scope::Parent } as usize;
        if collective == Collective::Barrier {
            return call.into();
        }
        (call.datatype, call.count) = (datatype, count);
        if collective.reduces() {
            (call.op, call.inexact) = (op, flags[0] && op == Op::Sum && datatype.is_float());
        }
        let is_pair = collective == Collective::SendRecv && peer != root;
        call.route = if is_pair { Route::Pair(peer) } else { Route::Ring };
        call.root = if collective.has_root() || is_pair { root } else { 0 };
        call.shape = if collective.has_shape() { shape } else { call.shape };
        call.zeros = if collective.has_shape() { small[0] * 40 } else { 0 };
        call.null_unused = flags[2] && collective.has_unused_buffer();
        let (bias, in_place) = (flags[4] && call.can_take_bias(), flags[1] && collective.has_placement());
        let output_offset = if in_place || collective.has_one_buffer() { 0 } else { small[1] };
        OutlinedCall { call, in_place, input_offset: small[0], output_offset, bias }
    }
}

fn group(ranks: u32, has_child: bool) -> impl Strategy<Value = OutlinedGroup> {
    (vec(call(ranks, has_child), 1..3), any::<bool>())
        .prop_map(|(calls, graph)| OutlinedGroup { calls, graph })
}

prop_compose! {
    fn case()(ranks in 1..9u32, split in maybe::<Split>())(
        groups in vec(group(ranks, split.is_some()), 1..3), ranks in Just(ranks), split in Just(split),
        repeats in 1..5u32, memory in named::<Memory>(), flags in any::<[bool; 4]>(),
        (late, bad, leak_check) in (maybe::<Late>(), maybe::<BadArgument>(), maybe::<LeakCheck>()),
        limit in proptest::option::of(prop_oneof![Just(5_000_000), any::<u64>()]),
        mode in named::<Mode>(), ranks_per_gpu in 1..3u32,
        env in btree_map("[A-Z_]{1,4}|NULL", "[^\0]{0,8}|null|~|010|[ -~]{0,12}", 0..3),
    ) -> (Layout, Program) {
        let first = groups[0].calls[0].call.collective;
        let bad_argument = bad.filter(|bad| match bad {
            BadArgument::Op => first.reduces(),
            BadArgument::Root | BadArgument::NegativeRoot => first.has_root(),
            _ => true,
        });
        let (ordered, latency_limit) = (flags[0], limit.map(Duration::from_nanos));
        let register = flags[2] && matches!(memory, Memory::Device | Memory::Managed);
        let is_together = flags[3] && mode == Mode::Threads && ranks > 1;
        let init = if is_together { Init::Together } else { Init::PerRank };
        let outline = Outline {
            groups, repeats, memory, register, ordered, late, split, bad_argument, leak_check, latency_limit,
        };
        (Layout { msccl: None, env, blocking: flags[1], ranks, ranks_per_gpu, mode, init, crew: None }, outline.lower(ranks))
    }
}

const SPLICES: &[&str] = &[
    "",
    "\n",
    "\t",
    " ",
    "- ",
    ": ",
    "[",
    "]",
    "{",
    "}",
    ",",
    "'",
    "\"",
    "\\",
    "#",
    "&a ",
    "*a",
    "<<: ",
    "!",
    "!!int ",
    "? ",
    "|",
    "---\n",
    "\u{feff}",
    "é",
    "~",
    "0",
    "9",
    "all",
    "each",
    "last",
    "max",
    "1Ti",
    "1e30",
    "1024",
    "\n    calls: [{}, reduce]",
    "\n    combine: pairwise",
    "\n    peers: each",
    "\n    roots: 3",
    "\n    ranks: 1",
    "\n    split: all",
    "\n    pinned: on",
    "\n    groups: [{graph: on}]",
    "\n    variants: [{name: a}]",
    "{from: 0, to: 9}",
];

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_written_case_reads_back_as_itself((layout, program) in case()) {
        let line = test_inline(&layout, &program);
        prop_assert!(!line.contains('\n'));
        let file = suite_file("S", "a\"<b>", &layout, &program);
        for suites in [vec![inline(&line)?], parse("t.yaml", file.as_bytes())?] {
            let plan = Plan::new(suites, &Selection::default(), Some(1))?;
            let cases: Vec<_> = plan.cases().collect();
            prop_assert_eq!(cases.len(), 1);
            prop_assert_eq!(&*cases[0].layout, &layout);
            prop_assert_eq!(cases[0].program().map(renumbered), Some(renumbered(&program)));
            prop_assert!(!cases[0].id.contains(char::is_whitespace));
        }
    }

    #[test]
    fn damaged_text_is_planned_or_refused_with_a_place(
        (layout, program) in case(),
        plain in any::<bool>(),
        edits in vec((any::<Index>(), 0..3usize, select(SPLICES), any::<bool>()), 1..4),
    ) {
        let text = if plain { CLEAN.into() } else { suite_file("S", "T", &layout, &program) };
        let mut bytes = text.into_bytes();
        for (at, cut, splice, at_line_end) in edits {
            let mut at = at.index(bytes.len());
            let mut end = bytes.len().min(at + cut);
            if at_line_end {
                at += bytes[at..].iter().position(|&byte| byte == b'\n').unwrap_or(0);
                end = at;
            }
            bytes.splice(at..end, splice.bytes());
        }
        match parse("t.yaml", &bytes).map(|suites| Plan::new(suites, &Selection::default(), None)) {
            Ok(Ok(plan)) => prop_assert!(plan.cases().next().is_some()),
            Ok(Err(error)) => prop_assert!(error.to_string().starts_with("t.yaml:")),
            Err(error) => prop_assert!(matches!(error, SuiteError::At { .. }), "no place in {}", error),
        }
    }

    #[test]
    fn letter_case_changes_no_case(upper in vec(any::<bool>(), CLEAN.len())) {
        let (head, axes) = CLEAN.split_at(CLEAN.find("collective").unwrap());
        let change = |(c, upper): (char, bool)| if upper { c.to_ascii_uppercase() } else { c };
        let text: String = head.chars().chain(axes.chars().zip(upper).map(change)).collect();
        let cases = |text: &str| parse("t.yaml", text.as_bytes()).map(cases_of);
        prop_assert_eq!(cases(&text)?, cases(CLEAN)?);
    }
}

#[test]
fn a_plain_case_is_written_shortly() {
    let program = Outline::single(Call { count: 7, ..Call::new(Collective::AllReduce) }).lower(1);
    let line = test_inline(&Layout::new(Mode::Single, 1), &program);
    let steps = "[fill: b0, all_reduce: {from: b0, to: b1, count: 7}]";
    assert_eq!(line, format!("{{buffers: [b0, b1], steps: {steps}, ranks: 1, modes: single}}"));
}
