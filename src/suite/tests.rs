use std::time::Duration;

use super::*;
use crate::model::{Action, Case, Collective, Datatype, Op, StreamId, Version};
use crate::plan::{Plan, Selection, test_names};

pub(super) const CLEAN: &str = "\
suite: AllReduce
tests:
  - name: Small
    collective: all_reduce
    datatypes: [f32, bf16]
    ops: [sum, max]
    counts: [384, 4097]
    in_place: [false, true]
";

pub(super) fn cases_of(suites: Vec<Suite>) -> Vec<Case> {
    Plan::new(suites, &Selection::default(), None).unwrap().cases().collect()
}

fn cases(bytes: impl AsRef<[u8]>) -> Vec<Case> {
    cases_of(parse("t.yaml", bytes.as_ref()).unwrap_or_else(|error| panic!("{error}")))
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    parse("t.yaml", bytes.as_ref()).map(drop).unwrap_err().to_string()
}

#[track_caller]
fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start), "{text:?} should start with {start:?}");
}

#[test]
fn encodings_and_line_ends_do_not_matter() {
    let clean = cases(CLEAN);
    assert_eq!(clean.len(), 16 * 6);
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    let marked = format!("\u{feff}{CLEAN}");
    for bytes in [
        marked.clone().into_bytes(),
        format!("\u{feff}---\n{CLEAN}---\n# nothing\n").into_bytes(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', " # it's [odd\r").into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ] {
        assert_eq!(cases(bytes), clean);
    }
}

#[test]
fn spellings_and_chained_merges_give_the_same_cases() {
    let text = "
x-base: &base {Collective: All-Reduce, counts: 1, OP: prod}
anchors:
  more: &more {<<: *base, Ops: [ncclSum, MAX, sum], InPlace: [No, 'yes']}
  late: &late {ops: min, DataType: [ncclFloat32, BFloat16, float]}
SUITE: AllReduce
Tests:
  - <<: [*more, *late]
    name: Small
    count: ['0x180', [4_097]]
";
    assert_eq!(cases(text), cases(CLEAN));
}

#[test]
fn free_text_is_not_taken_for_anchors() {
    let text = format!("{CLEAN}    description: |\n      init with &comm, and split &comm\n");
    assert_eq!(cases(text), cases(CLEAN));
}

#[test]
fn errors_name_the_place_the_cause_and_the_nearest_word() {
    for (from, to, expected) in [
        ("datatypes", "datatpyes", "5:5: unknown key `datatpyes`; did you mean `datatypes`?"),
        ("bf16", "bf61", "5:22: unknown datatype `bf61`; did you mean `bf16`?"),
        ("[f32, bf16]", "[\"é\", 1]", "5:17: unknown datatype `é`"),
        ("ops:", "count:", "7:5: duplicate key `counts`"),
        ("[sum, max]", "[]", "6:10: the list is empty"),
        ("[sum, max]", "", "6:5: `ops` has no value"),
        ("[sum, max]", "{a: b}", "6:10: expected a single value, found a mapping"),
        ("[sum, max]", "[sum, max", "7:11: not valid YAML"),
        ("[sum, max]", "*ops", "6:10: not valid YAML: unknown anchor"),
        ("[sum, max]", "!sum x", "6:10: `!` starts a YAML tag"),
        ("[sum, max]", "[&a sum, &a max, *a]", "6:19: duplicate anchor `&a`"),
        ("[sum, max]", "\"\\e[0m\"", "6:10: unknown op `\\u{1b}[0m`"),
        ("    ops", "\tops", "6:1: a tab indents this line"),
        ("4097", "4,097", "7:21: `097` is ambiguous"),
        ("4097", "4KiB", "7:19: `4KiB` reads as bytes"),
        ("in_place: [false, true]", "latency_limit: 5000", "8:20: `5000` needs a unit"),
        ("ops: ", "ops:\u{a0}", "6:9: this is a no-break space"),
        ("4097", "-1", "7:19: `-1` is not a whole number"),
        ("4097", "99999999999999999999", "7:19: `99999999999999999999` is too large"),
        ("4097", "2Ti", "7:19: count `2Ti` is above the limit"),
        ("4097", "{from: 0, to: 8, factor: 2}", "7:19: the range never gets from 0 to 8"),
        ("true]", "ture]", "8:23: unknown flag value `ture`; did you mean `true`?"),
        ("all_reduce", "all_to_all", "8:23: `in_place: true` gives no case"),
        ("in_place: [false, true]", "inexact: true", "6:16: `ops: max` gives no case"),
        ("in_place: [false, true]", "scope: child", "8:12: `scope: child` gives no case"),
        ("in_place: [false, true]", "streams: 2", "8:14: `streams: 2` gives no case"),
        ("in_place: [false, true]", "bad_argument: root", "8:19: `bad_argument: root` gives no"),
        ("in_place: [false, true]", "calls: reduce", "4:17: `collective: all_reduce` gives no"),
        ("in_place: [false, true]", "calls: {null_unused: yes}", "8:12: the test has no case"),
        ("in_place: [false, true]", "calls: {count: [1, 2]}", "8:20: a call takes one value"),
        ("in_place: [false, true]", "ranks: 1025", "8:12: `1025` is outside the limits"),
        ("in_place: [false, true]", "env: {A: 1, A: 2}", "8:17: duplicate key `A`"),
        ("in_place: [false, true]", "env: {NCCL_COMM_BLOCKING: 0}", "8:11: use the key `blocking`"),
        ("in_place: [false, true]", "env: {CCLCHECK_REFERENCE_FP8: fnuz}", "8:11: `CCLCHECK_REF"),
        ("in_place: [false, true]", "calls: {in_place: 1, output_offset: 1}", "8:12: the test has"),
        ("in_place: [false, true]", "streams: 2\n    calls: [{}, {stream: 0}]", "8:14: `streams"),
        ("4097", "{from: 1Ti, to: 1Ti, neighbours: true}", "7:19: a neighbour is above the limit"),
        ("in_place: [false, true]", "<<: 3", "8:9: `<<` merges only mappings"),
        ("    collective: all_reduce\n", "", "3:5: `collective` is missing"),
        ("Small", "Small sums", "3:11: name `Small sums` goes into case ids"),
        ("Small", "Sm\0all", "3:13: control character U+0000"),
        (CLEAN, "# nothing", "1:1: it is empty"),
    ] {
        assert_starts(&error(CLEAN.replace(from, to)), &format!("t.yaml:{expected}"));
    }
    let twice = error(format!("{CLEAN}---\n{CLEAN}"));
    assert_eq!(twice, "t.yaml:12:11: duplicate test `AllReduce.Small`, first at t.yaml:3:11");
    assert_starts(&error(b"suite: A\n# caf\xe9\n"), "t.yaml:2:6: the text is neither UTF-8");
}

#[test]
fn oversized_input_is_refused_by_its_limit() {
    let list = |item: &str, items: usize| format!("[{}]", vec![item; items].join(","));
    let tests = |tests: usize, keys: &str| -> String {
        (0..tests).map(|n| format!("  - {{name: T{n}, collective: {keys}}}\n")).collect()
    };
    let nested: String =
        (1..10).map(|n| format!("a{n}: &a{n} {}\n", list(&format!("*a{}", n - 1), 10))).collect();
    for (text, expected) in [
        (" ".repeat((1 << 20) + 1), "limit of 1 MiB"),
        ("[".repeat(1 << 20), "limit of 64"),
        ("[']',".repeat(200_000), "limit of 64"),
        (format!("a: &a {}\nb: {}", list("1", 3000), list("*a", 3000)), "limit of 200000 values"),
        (format!("a: &a {}\nb: {}", "x".repeat(500_000), list("*a", 3000)), "limit of 16 MiB"),
        (format!("a0: &a0 1\n{nested}"), "aliases expand too far"),
        (list("?", 500_000), "limit of 200000 values"),
        (format!("a: 0.{}", "1".repeat(257)), "limit of 256 digits"),
        (format!("{CLEAN}{}", tests(10_000, "barrier")), "limit of 10000 tests"),
        (format!("{CLEAN}{}", tests(9000, "all, ops: all")), "limit of 1000000 settings"),
        ("a: &a [*a]".into(), "recursion limit"),
        (CLEAN.replace("4097", "{from: 1, to: 1Ti}"), "limit of 200000 values"),
        (CLEAN.replace("4097", &list("{from: 1, to: 100000}", 999)), "limit of 200000 values"),
        (format!("{CLEAN}    calls: {}", list("{}", 1025)), "limit of 1024 calls"),
    ] {
        let message = error(text);
        assert!(message.contains(expected), "{message:?} should name {expected:?}");
    }
}

#[test]
fn scalars_keep_their_text() {
    let text =
        "{collective: barrier, env: {A: 0x10, B: 1.50, C: True}, requires: {min_version: 2.20}}";
    let case = cases_of(vec![inline(text).unwrap()]).remove(0);
    assert_eq!(case.id, "Inline.Case/single/r2/A=0x10/B=1.50/C=True");
    assert_eq!(case.requires.min_version, Some(Version(2, 20, 0)));
}

#[test]
fn calls_inherit_from_their_group_then_from_the_axes() {
    let text = "{ranks: 3, modes: single, datatypes: u8, ops: max, in_place: true, streams: 2,
        groups: [{graph: true, count: 5, calls: [all_reduce, {collective: all_to_all, count: 6}]},
                 {collective: reduce, datatype: f64, root: last, stream: 7}]}";
    let [case] = &cases_of(vec![inline(text).unwrap()])[..] else { panic!("expected one case") };
    assert_eq!(case.id, "Inline.Case/single/r3/u8/max/n1024/inplace/streams2");
    let program = case.program().unwrap();
    let launches = program.outer_steps(program.body()).map(|step| &program.steps[step].action);
    let graphs = launches.filter(|it| it.launches()).map(|it| matches!(it, Action::Launch { .. }));
    assert_eq!((program.repeats, Vec::from_iter(graphs)), (3, vec![true, false]));
    let calls: Vec<_> = program
        .calls()
        .map(|c| (c.collective, c.datatype, c.op, c.count, c.root, c.is_in_place(), c.stream))
        .collect();
    let expected = [
        (Collective::AllReduce, Datatype::U8, Op::Max, 5, 0, true, StreamId::Kept(0)),
        (Collective::AllToAll, Datatype::U8, Op::Sum, 6, 0, false, StreamId::Kept(1)),
        (Collective::Reduce, Datatype::F64, Op::Max, 1024, 2, true, StreamId::Kept(7)),
    ];
    assert_eq!(calls, expected);
}

#[test]
fn a_range_gives_powers_of_two_with_their_neighbours() {
    let text = "{collective: reduce, ranks: 1, modes: single,
        counts: [{from: 2, to: 8, factor: 2, neighbours: true}, {from: 20, to: 31, step: 5}]}";
    let cases = cases_of(vec![inline(text).unwrap()]);
    let counts = cases.iter().map(|case| case.program().unwrap().calls[0].count);
    assert_eq!(counts.collect::<Vec<_>>(), [1, 2, 3, 4, 5, 7, 8, 9, 20, 25, 30]);
}

#[test]
fn a_directory_is_read_in_name_order() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().to_str().unwrap();
    assert!(load(source).unwrap_err().to_string().contains("no .yaml or .yml file"));
    for (file, test) in [("b.yaml", "B"), ("a.YML", "A"), ("c.txt", "C"), (".d.yaml", "D")] {
        std::fs::write(folder.path().join(file), CLEAN.replace("Small", test)).unwrap();
    }
    assert_eq!(test_names(&load(source).unwrap()), ["AllReduce.A", "AllReduce.B"]);
    assert!(load("defualt").unwrap_err().to_string().contains("did you mean `default`?"));
}

#[test]
fn numbers_and_durations_read_as_people_write_them() {
    let numbers = [("0", 0), (" 1_000 ", 1000), ("4Ki", 4096), ("1M", 1 << 20), ("1.5 kb", 1536)];
    for (text, number) in numbers.into_iter().chain([("0x1F", 31), ("1e6", 1_000_000), ("7.0", 7)])
    {
        assert_eq!(parse_number(text), Ok(number));
    }
    assert_eq!(parse_number(&u64::MAX.to_string()), Ok(u64::MAX));
    for text in ["", "K", "-1", "1.5", "1.000", "010", "1,000", "0x", "0x+1", "1e99", "1X", "1.2.3"]
    {
        assert!(parse_number(text).is_err(), "{text}");
    }
    for (text, ms) in [("2s", 2000), ("500ms", 500), ("5000us", 5), ("1.5m", 90_000), (".5", 500)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
    }
    for text in ["", "s", "-1s", "2 parsecs", "99999999999h", "nan"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn the_examples_in_the_manual_work() {
    let blocks = include_str!("../../docs/suites.md").split("```yaml\n").skip(1);
    let sizes: Vec<_> = blocks.map(|rest| cases(rest.split("```").next().unwrap()).len()).collect();
    assert_eq!(sizes, [96, 42]);
}

#[test]
fn only_real_brackets_count_as_nesting() {
    let test = |number| {
        format!("  - name: T{number}\n    description: in [0, n)\n    collective: barrier\n")
    };
    let text = format!("suite: S\ntests:\n{}", String::from_iter((0..70).map(test)));
    assert_eq!(parse("s.yaml", text.as_bytes()).unwrap()[0].tests.len(), 70);
    let hidden = format!("{{x-a: a \"b, x-b: {}{}}}", "[".repeat(90_000), "]".repeat(90_000));
    let error = parse("s.yaml", hidden.as_bytes()).unwrap_err().to_string();
    assert!(error.contains("brackets nest deeper"), "{error}");
}
