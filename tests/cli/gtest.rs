//! Standing in for rccl-UnitTests.

use crate::sandbox::{Expect, Sandbox, assert_holds};

fn tests_in(xml: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(xml).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let name = |node: roxmltree::Node| {
        assert_eq!(node.attribute("classname"), node.parent().unwrap().attribute("name"));
        let skipped = node.children().any(|child| child.has_tag_name("skipped"));
        let (suite, name) = (node.attribute("classname").unwrap(), node.attribute("name").unwrap());
        format!("{suite}.{name}{}", if skipped { " skipped" } else { "" })
    };
    cases.map(name).collect()
}

#[test]
fn all_tests_are_listed() {
    let listing = Sandbox::new().cclcheck("--gtest_list_tests").exits(0);
    assert_eq!(listing.lines().filter(|line| line.starts_with("  ")).count(), 117);
    assert_holds(&listing, &["AllReduce.\n  OutOfPlace\n", "  DISABLED_Clique\n"]);
}

#[test]
fn the_jenkins_command_needs_only_the_new_name() {
    let sandbox = Sandbox::new();
    let filter = "--gtest_filter=AlltoAll.*:AllReduce.*InPlace:*Clique-*Managed*:*.OutOfPlace";
    let mut command = sandbox
        .cclcheck(&format!("{filter} --gtest_output=xml --gtest_color=yes --json run.jsonl"));
    command.env("UT_MULTITHREAD", "1").env("UT_PROCESS_MASK", "1").exits(0);
    assert_eq!(
        tests_in(&sandbox.read("test_detail.xml")),
        ["AllReduce.InPlace", "AllToAll.OutOfPlaceGraph", "AllToAll.Channels skipped"]
    );
    assert!(sandbox.events("case").iter().all(|case| case["id"].to_string().contains("/threads/")));
}

#[test]
fn shards_divide_the_tests_and_repeats_multiply_the_cases() {
    let sandbox = Sandbox::new();
    let shard = |index: &str| {
        let mut command =
            sandbox.cclcheck("--gtest_filter=Standalone.Split* --gtest_output=xml:out/a.xml");
        command.env("GTEST_TOTAL_SHARDS", "2").env("GTEST_SHARD_INDEX", index).exits(0);
        tests_in(&sandbox.read("out/a.xml"))
    };
    assert_eq!(shard("0"), ["Standalone.SplitComms_RankCheck", "Standalone.SplitComms_Reduce"]);
    assert_eq!(
        shard("1"),
        ["Standalone.SplitComms_OneColor", "Standalone.SplitComms_RankCheck_Basic_Failure"]
    );
    sandbox.suite("--gtest_repeat=3").exits(0);
    assert_eq!(sandbox.statuses().len(), 3 * 6);
}

#[test]
fn the_disabled_test_runs_only_on_request() {
    let sandbox = Sandbox::new();
    let clique = "--gtest_filter=*Clique --ranks 2 --datatypes i8 --ops sum";
    sandbox.cclcheck(clique).exits(3);
    sandbox.cclcheck(clique).arg("--gtest_also_run_disabled_tests").exits(0);
}

#[test]
fn each_repeat_has_new_data_which_its_command_gives_again() {
    let sandbox = Sandbox::new();
    sandbox.faulty("wrong", "n384 --mode threads --gtest_repeat=2 --investigate-for 0").exits(1);
    let cases = sandbox.events("case");
    assert_ne!(cases[0]["message"], cases[1]["message"]);
    let (command, message) = (&cases[1]["rerun"], cases[1]["message"].as_str().unwrap());
    let mut rerun = sandbox.program("bash");
    let text = rerun.args(["-c", command.as_str().unwrap()]).env("FAULT", "wrong").exits(1);
    assert_holds(&text, &[message.split_once("expected").unwrap().1]);
}

#[test]
fn an_empty_selection_says_why() {
    let sandbox = Sandbox::new();
    let mut shard = sandbox.cclcheck("--gtest_filter=AllReduce.InPlace");
    shard.env("GTEST_TOTAL_SHARDS", "3").env("GTEST_SHARD_INDEX", "1");
    assert_holds(&shard.exits(3), &["this shard has no case"]);
    for (words, reason) in [
        ("run --suite suite.yaml n100 --mode single --shard 1/2", "this shard has no case"),
        ("--gtest_filter=*Clique", "--gtest_also_run_disabled_tests"),
        ("--seed 1 devices", "`devices` is a command, and must come before any flag"),
        ("run AllReduce.OutOfPlace", "with `--suite default`"),
    ] {
        assert_holds(&sandbox.cclcheck(words).exits(3), &[reason]);
    }
}
