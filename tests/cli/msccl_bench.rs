//! `bench --msccl`: which rows are timed, and which of them count.

use crate::msccl_run::{LIMITED, all_reduce, file};
use crate::sandbox::*;

fn bench(sandbox: &Sandbox, xml: &str, words: &str) -> std::process::Command {
    sandbox.write("a.xml", xml);
    sandbox.cclcheck(format!("bench --msccl a.xml -n 2 -w 0 --json run.jsonl {words}").trim())
}

fn sizes_with(sandbox: &Sandbox, ending: &str) -> Vec<u64> {
    let cases = sandbox.events("case").into_iter();
    let cases = cases.filter(|case| case["id"].as_str().unwrap().ends_with(ending));
    cases.map(|case| case["bench"]["bytes"].as_u64().unwrap()).collect()
}

#[test]
fn the_files_range_is_timed_with_it_and_without() {
    let sandbox = Sandbox::new();
    let text = bench(&sandbox, &all_reduce("rrc"), "").exits(0);
    for ending in ["/msccl=a.xml", "/RCCL_MSCCL_ENABLE=0"] {
        assert_eq!(sizes_with(&sandbox, ending), [64, 128, 256, 512, 1024, 2048, 4096]);
    }
    assert_holds(&text, &["(7 of 7 compared)", "in place): the file serves none", "-G keeps"]);
}

#[test]
fn a_size_outside_the_range_is_not_compared() {
    let sandbox = Sandbox::new();
    let text = bench(&sandbox, &all_reduce("rrc"), "-b 4K -e 8K -G 2 -N 2").exits(0);
    assert_eq!(sizes_with(&sandbox, "/msccl=a.xml"), [4096, 4096]);
    assert_holds(&text, &["8192  not compared: the file does not serve", "(1 of 2 compared)"]);
}

#[test]
fn a_file_brings_its_collective_and_its_root() {
    let steps = |rank| match rank {
        1 => vec!["r i0 o0 4".into(), "cpy i0 o4 4".into()],
        _ => vec!["s i0 o0 4".into()],
    };
    let (sandbox, xml) =
        (Sandbox::new(), file(&format!(r#"coll="gather" inplace="0" {LIMITED}"#), steps));
    bench(&sandbox, &xml, "-f 64").exits(0);
    assert_eq!(sizes_with(&sandbox, "/root1/msccl=a.xml"), [128, 8192]);
    assert_holds(&bench(&sandbox, &xml, "-r 0").exits(3), &["serves only the root 1"]);
}

#[test]
fn a_file_that_falls_back_or_is_wrong_wins_nowhere() {
    let sandbox = Sandbox::new();
    let mut command = bench(&sandbox, &all_reduce("rrc"), "-e 64");
    let text = command.env("RCCL_MSCCL_ENABLE", "0").exits(1);
    assert_holds(&text, &["case failed: MSCCL fallback", "wins at no size (0 of 1 compared)"]);
    let text = bench(&sandbox, &all_reduce("r"), "-e 64").exits(1);
    assert_holds(&text, &["the file's case failed", "wins at no size", "--msccl a.xml --exact"]);
    let failed = &sandbox.events("case")[1];
    let rerun =
        failed["rerun"].as_str().unwrap().split_once(" bench ").unwrap().1.replace('\'', "");
    assert_holds(&sandbox.cclcheck(&format!("bench {rerun}")).exits(1), &["1 case in 1 test"]);
}

#[test]
fn a_library_that_cannot_run_the_file_gives_no_pass() {
    let sandbox = Sandbox::new();
    sandbox.write("idle.c", "int mscclLoadAlgo(void) { return 0; }");
    let reference = reference_library();
    let link = ["-Wl,--no-as-needed", reference.to_str().unwrap()];
    compile(&sandbox.path("idle.c"), &sandbox.path("idle.so"), &link);
    let mut command = bench(&sandbox, &all_reduce("rrc"), "-e 64 --library ./idle.so");
    assert_holds(&command.env("RCCL_MSCCL_ENABLE", "0").exits(3), &["with the library at no size"]);
    assert_eq!(sandbox.statuses(), ["success", "skip"]);
}

#[test]
fn flags_that_the_file_cannot_serve_are_refused() {
    for (words, reason) in [
        ("all_gather", "a file for all_reduce"),
        ("--ranks 3", "for 2 ranks, not 3"),
        ("-o avg", "serves no row"),
        ("-m 2", "the group of -m"),
    ] {
        assert_holds(&bench(&Sandbox::new(), &all_reduce("rrc"), words).exits(3), &[reason]);
    }
}
