//! `cclcheck msccl check`: its output, reports and exit codes.

use crate::sandbox::{Expect, Sandbox, assert_holds};

/// Rank 0 sends its input to rank 1, and copies it to its own output.
const BROADCAST: &str = r#"<algo name="b" proto="LL" nchannels="1" nchunksperloop="1" ngpus="2" coll="broadcast" inplace="0" outofplace="1" minBytes="0" maxBytes="0">
<gpu id="0" i_chunks="1" o_chunks="1" s_chunks="1"><tb id="0" send="1" recv="-1" chan="0">
<step s="0" type="s" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
<step s="1" type="cpy" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
</tb></gpu>
<gpu id="1" i_chunks="1" o_chunks="1" s_chunks="1"><tb id="0" send="-1" recv="0" chan="0">
<step s="0" type="r" srcbuf="i" srcoff="0" dstbuf="o" dstoff="0" cnt="1" depid="-1" deps="-1" hasdep="0"/>
</tb></gpu>
</algo>
"#;

fn with_files() -> Sandbox {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("files/more")).unwrap();
    sandbox.write("files/good.xml", BROADCAST);
    sandbox.write(
        "files/more/bad.xml",
        &BROADCAST.replace(r#""cpy" srcbuf="i""#, r#""cpy" srcbuf="s""#),
    );
    sandbox.write("files/README", "not an algorithm");
    sandbox.write("cut<&>.xml", &BROADCAST[..300]);
    sandbox
}

#[test]
fn the_exit_code_is_that_of_the_worst_file() {
    let sandbox = with_files();
    let text = sandbox.cclcheck("msccl check files/good.xml").exits(0);
    assert_holds(&text, &["files/good.xml: sound (broadcast, 2 ranks, root 0, LL, out of place)"]);
    let text = sandbox.cclcheck("msccl check files").exits(1);
    assert_holds(
        &text,
        &[
            "files/more/bad.xml:4: error[unwritten]: rank 0 block 0 step 1: out of place, reads s[0]",
            "expected i[0] of rank 0",
            "2 files: 1 sound, 1 unsound, 0 unreadable",
        ],
    );
    let text = sandbox.cclcheck("msccl check cut<&>.xml absent.xml files").exits(3);
    assert_holds(
        &text,
        &[
            "cut<&>.xml:3: error[unreadable]: the file is cut off",
            "absent.xml: unreadable",
            "4 files",
        ],
    );
}

#[test]
fn checking_nothing_is_no_pass() {
    let sandbox = Sandbox::new();
    assert_holds(&sandbox.cclcheck("msccl check .").exits(3), &["holds no .xml file"]);
    sandbox.cclcheck("msccl check").exits(3);
}

#[test]
fn a_target_adds_its_refusals() {
    let sandbox = with_files();
    sandbox.cclcheck("msccl check files/good.xml --target rccl").exits(0);
    let text = sandbox.cclcheck("msccl check files/good.xml --target microsoft").exits(1);
    assert_holds(&text, &["good.xml:1: error[refused]: microsoft never selects"]);
    assert_holds(
        &sandbox.cclcheck("msccl check files --target rcl").exits(3),
        &["did you mean `rccl`"],
    );
}

#[test]
fn reports_hold_a_case_for_each_file() {
    let sandbox = with_files();
    sandbox.cclcheck("msccl check files cut<&>.xml --json run.jsonl --junit junit.xml").exits(3);
    assert_eq!(sandbox.statuses(), ["success", "fail", "fail"]);
    let finding = &sandbox.events("case")[1]["findings"][0];
    assert_eq!(
        ["line", "rank", "block", "step"].map(|key| finding[key].as_u64().unwrap()),
        [4, 0, 0, 1]
    );
    assert_eq!(sandbox.events("end")[0]["exit_code"], 3);
    sandbox.cclcheck("compare run.jsonl run.jsonl").exits(0);

    let xml = sandbox.read("junit.xml");
    let junit = roxmltree::Document::parse(&xml).unwrap();
    let case_with = |tag| {
        let node = junit.descendants().find(|node| node.has_tag_name(tag)).unwrap();
        node.parent().unwrap().attribute("name").unwrap()
    };
    assert_eq!(junit.root_element().attribute("tests"), Some("3"));
    assert_eq!([case_with("failure"), case_with("error")], ["files/more/bad.xml", "cut<&>.xml"]);
}

#[test]
fn a_report_that_cannot_be_written_is_no_pass_in_the_others() {
    let sandbox = with_files();
    let words = "msccl check files/good.xml --junit /dev/full --json run.jsonl";
    assert_holds(&sandbox.cclcheck(words).exits(3), &["No space left"]);
    assert_eq!(sandbox.events("error")[0]["exit_code"], 3);
}

#[test]
fn a_report_never_overwrites_an_input() {
    let sandbox = with_files();
    let text = sandbox.cclcheck("msccl check files --junit files/good.xml").exits(3);
    assert_holds(&text, &["already in use"]);
    assert_eq!(sandbox.read("files/good.xml"), BROADCAST);
}

#[test]
fn a_report_among_the_files_is_not_taken_for_one() {
    let sandbox = with_files();
    for _ in 0..2 {
        let text = sandbox.cclcheck("msccl check files --junit files/report.xml").exits(1);
        assert_holds(&text, &["2 files: 1 sound, 1 unsound"]);
    }
}

#[test]
fn a_custom_file_is_unproved_until_its_collective_is_named_and_copy_is_ignored() {
    let sandbox = Sandbox::new();
    sandbox.write("a.xml", &BROADCAST.replace("broadcast", "custom"));
    let text = sandbox.cclcheck("msccl check a.xml").exits(1);
    assert_holds(&text, &["a.xml: unproved", "--collective"]);
    sandbox.cclcheck("msccl check a.xml --collective broadcast").exits(0);
    let text = sandbox.cclcheck("msccl check a.xml --collective broadcast --target rccl").exits(1);
    assert_holds(&text, &["does not know the `coll` `custom`"]);
    assert_holds(
        &sandbox.cclcheck("msccl check a.xml --collective reduce").exits(1),
        &[": unsound"],
    );
    sandbox.write("a.xml", &BROADCAST.replacen("<tb", "<copy i_off=\"0\" o_off=\"0\"/><tb", 1));
    assert_holds(&sandbox.cclcheck("msccl check a.xml").exits(0), &["executors ignore <copy>"]);
}

#[test]
fn without_a_target_a_sound_file_names_the_executors_that_would_refuse_it() {
    let sandbox = with_files();
    let text = sandbox.cclcheck("msccl check files").exits(1);
    assert_holds(
        &text,
        &["good.xml:1: note[not-portable]: microsoft would refuse the file: it never"],
    );
    assert_eq!(text.matches("not-portable").count(), 1, "{text}");
    let text = sandbox.cclcheck("msccl check files/good.xml --target rccl").exits(0);
    assert!(!text.contains("not-portable"), "{text}");

    sandbox.write("bare.xml", &BROADCAST.replace(r#" minBytes="0" maxBytes="0""#, ""));
    let text = sandbox.cclcheck("msccl check bare.xml").exits(0);
    assert_holds(&text, &["rccl would refuse", "azure would", "(and 1 more; see --target azure)"]);
    assert!(!text.contains("microsoft"), "{text}");
}

#[test]
fn overlaps_and_gaps_are_noted_among_rivals_and_change_no_verdict() {
    let sandbox = Sandbox::new();
    std::fs::create_dir_all(sandbox.path("files/apart")).unwrap();
    let sized = |min: u32, max: u32| {
        let range = format!(r#"minBytes="{min}" maxBytes="{max}""#);
        BROADCAST.replace(r#"minBytes="0" maxBytes="0""#, &range)
    };
    for (name, min, max) in [
        ("a", 8, 64),
        ("b", 64, 99),
        ("c", 100, 199),
        ("d", 300, 0),
        ("e", 400, 0),
        ("apart/f", 0, 0),
    ] {
        sandbox.write(&format!("files/{name}.xml"), &sized(min, max));
    }
    let in_place = sized(0, 0).replace(r#""0" outofplace="1""#, r#""1" outofplace="0""#);
    sandbox.write("files/in_place.xml", &in_place);
    let words = "msccl check files ./files/c.xml --json run.jsonl --junit junit.xml";
    let text = sandbox.cclcheck(words).exits(0);
    let expected = [
        ("overlap", "a.xml and b.xml claim exactly 64 bytes"),
        ("gap", "no file claims 200 to 299 bytes"),
        ("overlap", "d.xml and e.xml claim 400 bytes and more"),
    ]
    .map(|(kind, claim)| format!("files: note[{kind}]: broadcast, 2 ranks, out of place: {claim}"));
    assert_eq!(Vec::from_iter(text.lines().filter(|line| line.starts_with("files: "))), expected);
    assert_holds(&sandbox.read("junit.xml"), &[&expected[1]]);
    assert_eq!(sandbox.events("note")[1]["gap"]["max_bytes"], 299);
    assert_eq!(sandbox.statuses(), ["success"; 8]);
    sandbox.cclcheck("compare run.jsonl run.jsonl").exits(0);

    // This executor's ranges stop short of `maxBytes`.
    let text = sandbox.cclcheck("msccl check files/a.xml files/b.xml --target microsoft").exits(0);
    assert!(!text.contains("note["), "{text}");
}
