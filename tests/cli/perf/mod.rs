//! The program under the names of nccl-tests and rccl-UnitTests. Nothing here depends on speed.

mod calls;
mod files;
mod parsers;
mod tasks;

use std::process::Command;

use crate::sandbox::{Expect, Sandbox, assert_holds, text_of, wrapped};

/// With the links in `bin`.
fn linked() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.cclcheck("links bin").exits(0);
    sandbox
}

/// The first word is the program.
fn perf(sandbox: &Sandbox, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command =
        sandbox.program(sandbox.path("bin").join(words.next().unwrap()).to_str().unwrap());
    command.args(words);
    command
}

/// Standard output and standard error.
#[track_caller]
fn streams(command: &mut Command, code: i32) -> (String, String) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{}", text_of(&output));
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn rows(text: &str) -> Vec<Vec<&str>> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_whitespace().collect()).collect()
}

/// Those fields of each row, with spaces between them.
fn fields(text: &str, chosen: &[usize]) -> Vec<String> {
    let of_row = |row: Vec<&str>| Vec::from_iter(chosen.iter().map(|&at| row[at])).join(" ");
    rows(text).into_iter().map(of_row).collect()
}

#[test]
fn each_program_has_the_rows_of_nccl_tests() {
    let sandbox = linked();
    for (name, small, large, factor) in [
        ("all_reduce", "8 2 float sum -1 0 0", "8000 2000", 1.5),
        ("all_reduce_bias", "8 2 float sum -1 0 0", "8000 2000", 1.5),
        ("reduce", "8 2 float sum 0 0 0", "8000 2000", 1.0),
        ("broadcast", "8 2 float none 0 0 0", "8000 2000", 1.0),
        ("sendrecv", "8 2 float sum -1 0 N/A", "8000 2000", 1.0),
        ("all_gather", "0 0 float none -1 0 0", "8000 500", 0.75),
        ("reduce_scatter", "0 0 float sum -1 0 0", "8000 500", 0.75),
        ("gather", "0 0 float none 0 0 0", "8000 500", 0.75),
        ("scatter", "0 0 float none 0 0 0", "8000 500", 0.75),
        ("alltoall", "0 0 float none -1 0 N/A", "8000 500", 0.75),
    ] {
        let line = format!("{name}_perf -b 8 -e 8K -f 1000 -g 4 -n 3 -J {name}.json");
        let (text, _) = streams(&mut perf(&sandbox, &line), 0);
        assert_eq!(fields(&text, &[0, 1, 2, 3, 4, 8, 12])[0], small, "{text}");
        assert_eq!(fields(&text, &[0, 1])[1..], [large], "{text}");
        let json = files::json(&sandbox, &format!("{name}.json"));
        let number = |key: &str| json["results"][1]["in_place"][key].as_f64().unwrap();
        assert!((number("bus_bw") * number("time") / 8.0 - factor).abs() < 1e-9, "{json}");
    }
}

#[test]
fn rows_go_by_type_op_root_cycle_and_size() {
    let sandbox = linked();
    let run = |line: &str| streams(&mut perf(&sandbox, &format!("{line} -g 2 -n 1")), 0).0;
    let text = run("reduce_perf -b 8 -e 16 -i 8 -N 2 -r -1 -d half,int8");
    let of_type = ["0 8", "0 16", "0 8", "0 16", "1 8", "1 16", "1 8", "1 16"];
    let expected = ["half", "int8"].map(|name| of_type.map(|rest| format!("{name} {rest}")));
    assert_eq!(fields(&text, &[2, 4, 0]), expected.concat());
    for name in ["all_reduce_perf", "sendrecv_perf"] {
        let ops = fields(&run(&format!("{name} -b 8 -e 8 -o all")), &[3]);
        assert_eq!(ops, ["sum", "prod", "max", "min", "avg", "mulsum"]);
    }
    let types = "int8 uint8 int32 uint32 int64 uint64 half float double bfloat16 f8e4m3 f8e5m2";
    assert_eq!(fields(&run("broadcast_perf -b 8 -e 8 -d all"), &[2]).join(" "), types);
    let text = run("all_reduce_perf -b 1 -b 0.1k --maxb=0.1K -c 0 -O 0 -C 1 -S 1");
    assert_eq!((fields(&text, &[0, 8]), rows(&text)[0].len()), (vec!["100 N/A".to_owned()], 11));
    assert_holds(&text, &["in-place", "cputime", "timestamp"]);
    assert!(!text.contains("out-of-place"));
}

#[test]
fn wrong_data_is_counted_in_its_row_and_the_run_goes_on() {
    let sandbox = linked();
    for more in ["-g 2", "-t 2 -G 2"] {
        let mut command = perf(&sandbox, &format!("all_reduce_perf -b 768 -e 3K -f 2 -n 2 {more}"));
        let (text, errors) = streams(wrapped(&mut command, "wrong"), 7);
        assert_eq!(fields(&text, &[0, 8, 12]), ["768 0 0", "1536 1 1", "3072 0 0"]);
        assert_holds(&text, &["# Out of bounds values : 2 FAILED"]);
        assert_holds(&errors, &["rank 1", "first at index 7"]);
    }
}

#[test]
fn any_other_failure_ends_the_run_with_its_code_and_no_footer() {
    let sandbox = linked();
    for (fault, more, code, words) in [
        ("error", "", 3, "ncclAllReduce returned 3"),
        ("crash", "", 3, "SIGSEGV"),
        ("stuck", "--timeout 1 --startup-timeout 5", 4, "hung"),
        ("", "--sabotage crash:destroy:1", 3, "in phase destroy"),
    ] {
        let line = format!("all_reduce_perf -b 1280 -e 2K -i 256 -n 2 -g 2 -w 0 {more}");
        let (text, errors) = streams(wrapped(&mut perf(&sandbox, &line), fault), code);
        assert!(!rows(&text).is_empty() && !text.contains("Out of bounds"), "{text}");
        assert_holds(&errors, &[words]);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let sandbox = linked();
    let refuses = |command: &mut Command, code, words: &str| {
        let (text, errors) = streams(command, code);
        assert_eq!(text, "");
        assert_holds(&errors, &[words]);
    };
    for (flags, code, words) in [
        ("-d flaot", 6, "--datatype"),
        ("-o summ", 6, "--op"),
        ("-n 2O", 6, "--iters"),
        ("-z 4", 6, "--blocking"),
        ("-Q 1", 6, "'-Q'"),
        ("-D 1", 6, "--device_implementation"),
        ("-I 1", 6, "--per_iter_timing"),
        ("-M 1", 6, "--memory"),
        ("-Y fine", 6, "--memory_type"),
        ("-J out.txt", 6, "--output_file"),
        ("-Z csv", 6, "--rccl_output_file"),
        ("-G 1 -z 1", 6, "-z cannot wait"),
        ("-g 2,4", 6, "-g takes one number"),
        ("--known-defects", 6, "--known-defects"),
        ("-b 1X", 255, "--minbytes"),
        ("-b 64M", 255, "is above the last"),
    ] {
        refuses(&mut perf(&sandbox, &format!("all_reduce_perf {flags}")), code, words);
    }
    for name in
        ["NCCL_TESTS_MIN_BW", "NCCL_TESTS_DEVICE", "NCCL_TESTS_SPLIT", "NCCL_TESTS_SPLIT_MASK"]
    {
        refuses(perf(&sandbox, "all_reduce_perf").env(name, "1,5"), 6, name);
    }
    refuses(&mut perf(&sandbox, "reduce_perf -g 2 -r 2"), 6, "no root 2");
    std::fs::rename(sandbox.path("bin/gather_perf"), sandbox.path("bin/hypercube_perf")).unwrap();
    refuses(&mut perf(&sandbox, "hypercube_perf"), 5, "cannot stand in for hypercube_perf");
}

#[test]
fn links_replace_only_their_own_kind() {
    let sandbox = linked();
    let link = |target: &str, name: &str| {
        std::fs::remove_file(sandbox.path(name)).unwrap();
        std::os::unix::fs::symlink(target, sandbox.path(name)).unwrap();
    };
    let target_of = |name: &str| sandbox.path(name).read_link().unwrap();
    link("/gone/cclcheck", "bin/gather_perf");
    sandbox.cclcheck("links bin").exits(0);
    assert_eq!(target_of("bin/gather_perf"), target_of("bin/reduce_perf"));

    link("/gone/scatter_perf", "bin/scatter_perf");
    for name in ["bin/reduce_perf", "bin/all_reduce_perf"] {
        std::fs::remove_file(sandbox.path(name)).unwrap();
    }
    sandbox.write("bin/reduce_perf", "the real one");
    assert_holds(&sandbox.cclcheck("links bin").exits(3), &["reduce_perf, scatter_perf"]);
    assert_eq!(sandbox.read("bin/reduce_perf"), "the real one");
    assert!(target_of("bin/scatter_perf").starts_with("/gone"));
    assert!(!sandbox.path("bin/all_reduce_perf").exists());
}

#[test]
fn workers_start_when_the_file_itself_has_such_a_name() {
    let sandbox = Sandbox::new();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = folder.path().join("all_gather_perf_mpi");
    std::fs::hard_link(env!("CARGO_BIN_EXE_cclcheck"), &program).unwrap();
    let mut command = sandbox.program(program.to_str().unwrap());
    let (text, _) = streams(command.args("-b 64 -e 64 -g 2".split(' ')), 0);
    assert_eq!(fields(&text, &[0, 1]), ["64 8"]);
}

#[test]
fn as_the_unit_tests_it_runs_their_suite() {
    let sandbox = linked();
    let listed = perf(&sandbox, "rccl-UnitTests list AllReduce.OutOfPlace --ranks 2").exits(0);
    assert_eq!(
        listed,
        sandbox.cclcheck("list --suite rccl AllReduce.OutOfPlace --ranks 2").exits(0)
    );
}
