use std::collections::BTreeSet;

use super::report::Kind;
use super::*;
use crate::model::{Collective, Named};
use crate::msccl::*;

/// From a block a line: `RANK SEND RECV CHANNEL: STEP; STEP`. A step is its type, source and
/// destination, then any of `xCOUNT`, `@BLOCK.STEP` to wait, and `!` to publish.
fn algorithm(collective: &str, chunks: u32, blocks: &[&str]) -> Algorithm {
    let mut gpus = std::collections::BTreeMap::<&str, Vec<String>>::new();
    for block in blocks {
        let (head, steps) = block.split_once(':').unwrap();
        let [rank, send, recv, channel] = head.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{head}")
        };
        let (blocks, steps) =
            (gpus.entry(rank).or_default(), steps.split(';').map(step).collect::<String>());
        let id = blocks.len();
        blocks.push(format!(
            "<tb id=\"{id}\" send=\"{send}\" recv=\"{recv}\" chan=\"{channel}\">\n{steps}</tb>\n"
        ));
    }
    let mut xml = format!(
        "<algo name=\"t\" proto=\"Simple\" nchannels=\"2\" nchunksperloop=\"{chunks}\" ngpus=\"{}\" \
         coll=\"{collective}\" inplace=\"0\" outofplace=\"1\" minBytes=\"0\" maxBytes=\"0\">\n",
        gpus.len()
    );
    for (rank, blocks) in gpus {
        let sizes = r#"i_chunks="99" o_chunks="99" s_chunks="9""#;
        xml += &format!("<gpu id=\"{rank}\" {sizes}>\n{}</gpu>\n", blocks.concat());
    }
    read("t.xml", (xml + "</algo>").as_bytes()).unwrap()
}

fn step(text: &str) -> String {
    let words: Vec<&str> = text.split_whitespace().collect();
    let side = |word: &str| if word == "-" { "i-1".to_owned() } else { word.to_owned() };
    let option = |mark| words[3..].iter().find_map(|word| word.strip_prefix(mark));
    let (source, destination) = (side(words[1]), side(words[2]));
    let ((srcbuf, srcoff), (dstbuf, dstoff)) = (source.split_at(1), destination.split_at(1));
    let (depid, deps) = option('@').and_then(|wait| wait.split_once('.')).unwrap_or(("-1", "-1"));
    let (kind, cnt, hasdep) =
        (words[0], option('x').unwrap_or("1"), u8::from(option('!').is_some()));
    format!(
        "<step s=\"0\" type=\"{kind}\" srcbuf=\"{srcbuf}\" srcoff=\"{srcoff}\" dstbuf=\"{dstbuf}\" \
         dstoff=\"{dstoff}\" cnt=\"{cnt}\" depid=\"{depid}\" deps=\"{deps}\" hasdep=\"{hasdep}\"/>\n"
    )
}

fn all_reduce(chunks: u32, blocks: &[&str]) -> Report {
    check(&algorithm("allreduce", chunks, blocks), None)
}

/// One rank, with blocks that have no peers.
fn local(chunks: u32, blocks: &[&str]) -> Report {
    let blocks: Vec<String> = blocks.iter().map(|steps| format!("0 -1 -1 0: {steps}")).collect();
    all_reduce(chunks, &blocks.iter().map(String::as_str).collect::<Vec<_>>())
}

#[track_caller]
fn assert_finds(report: Report, kind: Kind, text: &str) {
    let fits =
        |found: &Finding| format!("{}: {}", found.place.with_line(), found.message).contains(text);
    assert!(report.findings.iter().any(|found| found.kind == kind && fits(found)), "{report:#?}");
    assert_eq!(report.is_sound(), matches!(kind, Kind::Order | Kind::LatentDeadlock));
}

#[track_caller]
fn assert_clean(report: Report) {
    assert_eq!(report.findings, []);
}

const EXCHANGE: [&str; 2] = ["0 1 1 0: s i0 -; rrc i0 o0", "1 0 0 0: s i0 -; rrc i0 o0"];

#[test]
fn generated_algorithms_are_sound_and_fit_their_executors() {
    for &pattern in Pattern::ALL {
        for &collective in pattern.collectives() {
            for (ranks, in_place) in (1..=9).chain([32]).flat_map(|n| [(n, false), (n, true)]) {
                let xml = generate(
                    pattern,
                    collective,
                    ranks,
                    Options { in_place, ..Options::default() },
                );
                let target =
                    if pattern == Pattern::Ring { Executor::Azure } else { Executor::Rccl };
                assert_clean(check(&read("g", xml.as_bytes()).unwrap(), Some(target)));
            }
        }
    }
    let wide = generate(Pattern::AllPairs, Collective::AllReduce, 40, Options::default());
    assert_clean(check(&read("g", wide.as_bytes()).unwrap(), Some(Executor::Rccl)));
}

#[test]
fn a_wrong_result_says_what_is_there_and_what_should_be() {
    assert_clean(all_reduce(1, &EXCHANGE));
    let second = |steps| all_reduce(1, &[EXCHANGE[0], &format!("1 0 0 0: s i0 -; {steps}")]);
    let lost = "rank 1 block 0 step 1 (line 11): out of place, o[0] holds i[0] of rank 0; expected i[0] of ranks 0-1";
    assert_finds(second("r - o0"), Kind::WrongResult, lost);
    assert_finds(second("rrc i0 o0; re i0 o0"), Kind::WrongResult, "2 times i[0] of rank 1");
    assert_finds(second("rrc i0 s0"), Kind::WrongResult, "o[0] is never written");
    assert_finds(
        local(2, &["cpy i0 o1; cpy i1 o0"]),
        Kind::WrongResult,
        "o[1] holds i[0] of rank 0",
    );
}

#[test]
fn every_declared_placement_is_checked() {
    let mut both = algorithm("allreduce", 1, &["0 1 1 0: rrc i0 o0; s i0 -", EXCHANGE[1]]);
    assert_clean(check(&both, None));
    both.in_place = true;
    assert_finds(check(&both, None), Kind::WrongResult, "in place, o[0] holds");
}

#[test]
fn rooted_collectives_have_their_root_found() {
    for (collective, other, root) in [
        ("broadcast", "0 -1 1 0: r - o0", "1 0 -1 0: s i0 -; cpy i0 o0"),
        ("scatter", "0 -1 1 0: r - o0", "1 0 -1 0: s i0 -; cpy i1 o0"),
        ("reduce", "0 1 -1 0: s i0 -", "1 -1 0 0: rrc i0 o0"),
        ("gather", "0 1 -1 0: s i0 -", "1 -1 0 0: r - o0; cpy i0 o1"),
    ] {
        let right = Algorithm { in_place: true, ..algorithm(collective, 1, &[other, root]) };
        let report = check(&right, None);
        assert_eq!((report.root, report.findings), (Some(1), vec![]), "{collective}");
        let wrong = algorithm(collective, 1, &[other, &format!("{root}; re o0 o0")]);
        assert_finds(check(&wrong, None), Kind::WrongResult, "2 times");
        let stray = algorithm(collective, 1, &[&other.replace(':', ": cpy i0 o0;"), root]);
        assert_finds(check(&stray, None), Kind::OutOfRange, "only the root has");
    }
}

#[test]
fn deadlock_starts_where_a_step_outgrows_the_fifo() {
    let blocks = ["0 1 1 0: s i0 - x9; rrc i0 o0 x9", "1 0 0 0: s i0 - x9; rrc i0 o0 x9"];
    let mut wide = algorithm("allreduce", 9, &blocks);
    // Nine chunks need a third message once five no longer fit in one.
    let limit = 9 * ((2 << 20) / 5);
    assert_eq!(check(&wide, None).deadlock_above, Some(limit));
    assert_finds(
        check(&wide, None),
        Kind::Deadlock,
        "waits for FIFO room from rank 1 block 0 step 0",
    );
    wide.max_bytes = Some(limit);
    assert_finds(check(&wide, None), Kind::LatentDeadlock, &format!("above {limit} bytes"));
    wide.max_bytes = Some(limit + 9);
    assert!(!check(&wide, None).is_sound());
    wide.protocol = Protocol::Ll;
    let limits = [None, Some(Executor::Azure)].map(|target| check(&wide, target).deadlock_above);
    assert_eq!(limits, [Some(9 * 8192), Some(9 * 16384)]);
}

#[test]
fn a_cycle_of_waits_deadlocks_every_call() {
    let receive_first =
        all_reduce(1, &["0 1 1 0: rrc i0 o0; s i0 -", "1 0 0 0: rrc i0 o0; s i0 -"]);
    assert_eq!(receive_first.deadlock_above, Some(0));
    assert_finds(receive_first, Kind::Deadlock, "waits for data from rank 1");
    assert_finds(local(1, &["cpy i0 o0 @1.0 !", "cpy i0 s0 @0.0 !"]), Kind::Deadlock, "waits on");
}

#[test]
fn unordered_accesses_race() {
    assert_clean(local(1, &["cpy i0 s0 !", "cpy s0 o0 @0.0"]));
    assert_finds(
        local(1, &["cpy i0 s0", "cpy s0 o0"]),
        Kind::Race,
        "reads s[0] while rank 0 block 0",
    );
    assert_finds(local(1, &["cpy i0 o0", "cpy i0 o0"]), Kind::Race, "writes o[0] while");
    assert_finds(local(1, &["cpy i0 s0 !; cpy s0 o0", "cpy i0 s0 @0.0"]), Kind::Race, "reads it");
    assert_finds(local(2, &["cpy i0 o0 x2; cpy i0 s1 x2; cpy s1 s0 x2"]), Kind::Race, "overlap");
    let mut many = vec!["cpy i0 s0 x0"; 40];
    (many[20], many[39]) = ("cpy i0 s0 !", "cpy s0 o0");
    assert_finds(local(1, &many), Kind::Race, "block 20");
    many[39] = "cpy s0 o0 @20.0";
    assert_clean(local(1, &many));
}

#[test]
fn a_message_orders_only_its_own_chunk() {
    let round_trip = |back: &str| {
        let receiver = format!("0 -1 1 0: r - {back} x2");
        let blocks =
            ["0 1 -1 0: cpy i0 o0 x2; cpy i0 s0 x2; s s0 - x2", &receiver, "1 0 0 0: rcs - o0 x2"];
        check(&algorithm("broadcast", 2, &blocks), None)
    };
    assert_clean(round_trip("s0"));
    assert_finds(round_trip("s1"), Kind::Race, "s[1]");
}

#[test]
fn waits_go_by_the_kernels_own_numbers() {
    // Without a wait the `nop` takes no number, so 1 is the last copy and 2 is nothing.
    let writer = "nop - -; cpy i0 s1 !; cpy i0 s0 !";
    assert_clean(local(1, &[writer, "cpy s0 o0 @0.1"]));
    assert_finds(local(1, &[writer, "cpy s0 o0 @0.2"]), Kind::Dependence, "`hasdep` 1");
    assert_finds(local(1, &[writer, "cpy s0 o0 @5.0"]), Kind::Dependence, "no such block");
    assert_finds(
        local(1, &[writer, "nop - - @0.1; cpy s0 o0"]),
        Kind::Dependence,
        "`depid` itself",
    );
    // A wait inside a fused run passes to the step after it, too late for the run's second member.
    let fused = "cpy i0 s1; re i0 s1; nop - - @0.0; re i0 s1; cpy s0 o0 @0.0";
    assert_clean(local(1, &[writer.trim_start_matches("nop - -; cpy i0 s1 !;"), fused]));
    let late = "cpy i0 s1; re s1 s1; nop - - @0.0; re s0 s1; cpy i0 o0 @0.0";
    assert_finds(local(1, &["cpy i0 s0 !", late]), Kind::Race, "reads s[0]");
}

#[test]
fn misuse_of_buffers_is_found() {
    assert_finds(local(1, &["cpy s3 s4; cpy i0 o0"]), Kind::Unwritten, "reads s[3]");
    assert_finds(local(1, &["re i0 o0"]), Kind::Unwritten, "reads o[0]");
    assert_finds(local(1, &["cpy i0 o0; cpy o0 i0"]), Kind::InputWrite, "writes i[0]");
    assert_finds(
        local(2, &["cpy i1 o0 x2"]),
        Kind::OutOfRange,
        "2 chunks from i[1], but `i` has 2",
    );
    assert_finds(local(1, &["cpy i0 -"]), Kind::OutOfRange, "i[-1]");
}

#[test]
fn messages_and_connections_must_pair_up() {
    let second = |block| all_reduce(2, &[EXCHANGE[0], block]);
    assert_finds(second("1 0 0 0: s i0 -"), Kind::Unmatched, "never receives");
    assert_finds(second("1 0 0 0: rrc i0 o0"), Kind::Unmatched, "never sends");
    assert_finds(second("1 0 0 0: s i0 - x2; r - o0"), Kind::Unmatched, "receives 1 chunk, but");
    assert_finds(second("1 0 0 1: s i0 -; r - o0"), Kind::Connection, "1 sending and 0 receiving");
    assert_finds(second("1 0 0 2: s i0 -; r - o0"), Kind::Connection, "below `nchannels`");
    assert_finds(local(1, &["s i0 -"]), Kind::Connection, "`send` is -1");
}

#[test]
fn different_reduction_orders_are_a_warning() {
    let ring = |rank: u32| {
        let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
        format!("{rank} {next} {previous} 0: s i0 -; rrs i0 -; rrc i0 o0")
    };
    assert_finds(all_reduce(1, &[&ring(0), &ring(1), &ring(2)]), Kind::Order, "another order");
}

#[test]
fn what_is_not_proved_is_not_sound() {
    let base = algorithm("allreduce", 1, &EXCHANGE);
    assert_finds(check(&algorithm("custom", 1, &EXCHANGE), None), Kind::Unproved, "`custom`");
    assert_finds(check(&algorithm("allgather", 1, &EXCHANGE), None), Kind::Header, "divide");
    assert_finds(check(&Algorithm { ranks: 4, ..base.clone() }, None), Kind::Header, "ranks 2-3");
    for (least, most) in [(0, 3), (5, 7)] {
        let (min_bytes, max_bytes) = (Some(least), Some(most));
        let narrow = Algorithm { chunks_per_loop: 4, min_bytes, max_bytes, ..base.clone() };
        let report = check(&narrow, None);
        assert!(format!("{report:?}").contains("divides into 4 chunks"), "{report:?}");
    }
    let nowhere = Algorithm { out_of_place: Some(false), ..base };
    assert_finds(check(&nowhere, None), Kind::Header, "both 0");
    let long = vec!["cpy i0 o0 x71"; 15_000].join(";");
    assert_finds(local(71, &[&long]), Kind::Unproved, "too many to verify");
}

#[test]
fn executors_refuse_different_things() {
    let refuses = |algorithm: &Algorithm, executor, text| {
        assert_finds(check(algorithm, Some(executor)), Kind::Refused, text);
    };
    let base = algorithm("allreduce", 1, &EXCHANGE);
    assert_clean(check(&base, Some(Executor::Azure)));
    refuses(&base, Executor::Rccl, "fused steps such as `rrc`");
    refuses(&base, Executor::Microsoft, "`maxBytes` is 0");
    refuses(&base, Executor::Microsoft, "`i_chunks` to be 0 or 1, not 99");
    refuses(&Algorithm { min_bytes: None, ..base.clone() }, Executor::Azure, "`minBytes`");
    refuses(&Algorithm { channels: 33, ..base }, Executor::Azure, "32 channels");
    let long = |steps| {
        algorithm("allreduce", 1, &[&format!("0 -1 -1 0:{}", vec!["cpy i0 o0"; steps].join(";"))])
    };
    assert_clean(check(&long(64), Some(Executor::Rccl)));
    refuses(&long(65), Executor::Rccl, "64 steps in a block, not 65");
}

#[test]
fn mutations_reach_every_kind_of_fault_and_some_stay_sound() {
    let (mut kinds, mut sound) = (BTreeSet::new(), 0);
    for key in 0..1000 {
        let pattern = Pattern::ALL[key % 2];
        let collective = pattern.collectives()[key / 2 % pattern.collectives().len()];
        let xml = generate(pattern, collective, 2 + key as u32 % 5, Options::default());
        let report = check(&read("m", mutate(&xml, key as u64).as_bytes()).unwrap(), None);
        kinds.extend(report.findings.iter().map(|finding| finding.kind));
        sound += u32::from(report.is_sound());
    }
    assert!((100..500).contains(&sound), "{sound} are sound");
    use Kind::*;
    let faults = [
        Connection,
        Unmatched,
        Dependence,
        OutOfRange,
        Deadlock,
        Race,
        Unwritten,
        InputWrite,
        WrongResult,
    ];
    assert!(kinds.is_superset(&faults.into()), "{kinds:?}");
}
