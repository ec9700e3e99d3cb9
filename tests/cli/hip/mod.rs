//! The HIP path, on a stand-in for ROCm that forwards to the reference.

mod overreads;
mod stand_in;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::Value;
use stand_in::{Ran, Rocm};

use crate::sandbox::{Sandbox, reference_library};

const TWO: &str = "gfx942,gfx942";
const DEFECTS: &[(&str, &str)] = &[("STAND_IN_DEFECTS", "1")];
const NO_RERUNS: &str = "--investigate-for 0";

fn is_out_of_reach(test: &str) -> bool {
    let of_internals = ["Recorder.", "ProxyTraceTestFixture.", "CollTraceUtilsTest."];
    ["AllReduce.Channels", "AllToAll.Channels", "Standalone.StackSize"].contains(&test)
        || of_internals.iter().any(|suite| test.starts_with(suite))
}

fn cases(ran: &Ran) -> impl Iterator<Item = &Value> {
    ran.events.iter().filter(|event| event["event"] == "case")
}

fn test_of(case: &Value) -> &str {
    case["id"].as_str().unwrap().split('/').next().unwrap()
}

/// A busy machine may miss RegressionTiming's limit, which is looked at after the data.
fn assert_whole_suite_passes(devices: &str, options: &str) {
    let ran = Rocm::new(6).cclcheck(devices, &[], &format!("run --suite rccl {options}"));
    ran.says("RCCL 2.27.7").says("hip runtime");
    for case in cases(&ran) {
        let runs_simple = case["id"].as_str().unwrap().ends_with("LL128");
        let expected =
            if is_out_of_reach(test_of(case)) || runs_simple { "skip" } else { "success" };
        assert!(case["status"] == expected || case["kind"] == "too slow", "{case}");
    }
    assert_eq!(cases(&ran).map(test_of).collect::<BTreeSet<_>>().len(), 116, "{}", ran.text);
    ran.exits(cases(&ran).any(|case| case["kind"] == "too slow").into());
}

#[test]
fn the_rccl_suite_passes_with_one_thread_for_all_devices() {
    assert_whole_suite_passes(TWO, "--mode single");
}

#[test]
#[ignore = "slow; ci/hip.sh runs it"]
fn the_rccl_suite_passes_with_threads_and_with_processes() {
    assert_whole_suite_passes("gfx950,gfx950", "--mode threads,processes");
}

#[test]
fn delays_windows_and_captures_over_several_streams_work() {
    let rocm = Rocm::new(6);
    let suite = rocm.path("suite.yaml");
    let text = "suite: Hip\ntests:\n  - {name: Streams, calls: [all_reduce, all_gather], \
                streams: 2, graph: both, ordered: both, memory: [device, window], counts: 99}\n";
    std::fs::write(&suite, text).unwrap();
    let words =
        format!("run --suite {} --ranks 2 --mode single,threads,processes", suite.display());
    let ran = rocm.cclcheck(TWO, &[("STAND_IN_VERSION", "23004")], &words);
    assert_eq!(cases(ran.exits(0)).filter(|case| case["status"] == "success").count(), 24);
}

#[test]
fn one_thread_launches_a_group_where_threads_share_a_gpu() {
    let rocm = Rocm::new(6);
    let sharing = [("STAND_IN_VERSION", "23003"), ("STAND_IN_ONE_THREAD", "1")];
    let run = |devices, calls: &str, flags: &str| {
        let case = format!("{{calls:\t[{calls}],ranks:\t3,modes:\tthreads,counts:\t[0,99]}}");
        rocm.cclcheck(devices, &sharing, &format!("run --fresh --case {case} {flags}"))
    };
    run(TWO, "reduce,all_gather", "").exits(0).says("2 passed");
    run(TWO, "reduce", "").exits(1).says("second thread");
    run("gfx942,gfx942,gfx942", "reduce,all_gather", "").exits(1).says("second thread");

    let refused = run(TWO, "reduce,reduce_scatter", "--plant empty-call-refused");
    refused.exits(1).says("rank 0: TEST_FAIL: ncclReduceScatter returned 4");
    refused.says("ranks 1-2: cancelled").says("1 passed, 1 failed");

    let groups =
        "run Group.Collectives Group.Sequence Timing.OrderedStreams --ranks 3 --mode threads";
    let ran = rocm.cclcheck(TWO, &sharing[..1], groups);
    assert!(cases(ran.exits(0)).all(|case| case["status"] == "success"), "{}", ran.text);
}

#[test]
fn a_fault_that_needs_another_current_device_is_caught_on_two_gpus() {
    let (rocm, lenient) = (Rocm::new(6), [("STAND_IN_ANY_DEVICE", "1")]);
    let ran = rocm.cclcheck(TWO, &lenient, "selftest other-device --skip-clean");
    ran.exits(0).says("Calling.OtherDevice/").says("caught 1 of 1");
    let usual = "run Calling.OtherThreads/single --plant other-device";
    rocm.cclcheck(TWO, &lenient, usual).exits(3).says("--plant other-device never struck");
}

#[test]
fn an_old_library_gives_skips() {
    let words = "run --suite rccl --mode threads AllReduce. NonBlocking UserBuffer SplitComms";
    let ran = Rocm::new(5).cclcheck("gfx90a,gfx90a", &[], words);
    ran.exits(0).says("RCCL 2.13.4");
    for lack in ["feature split", "feature non_blocking", "feature register", "fp8 needs"] {
        let is_for_lack = |case: &Value| case["reason"].as_str().is_some_and(|r| r.contains(lack));
        assert!(cases(&ran).any(is_for_lack), "no skip for `{lack}`:\n{}", ran.text);
    }
}

#[test]
fn devices_have_their_properties_in_both_layouts() {
    for (major, name) in [(5, "Old layout"), (6, "New layout")] {
        let ran = Rocm::new(major).cclcheck(TWO, &[], "run --suite rccl AllReduce.InPlace --exact");
        ran.exits(0).says(&format!("device 1: {name}, gfx942, 4.0 GiB (4.0 GiB free): compatible"));
        assert_eq!(ran.events[0]["devices"][1]["properties"]["compute_units"], 304);
    }
}

#[test]
fn devices_have_their_status() {
    let expected = [
        ("gone", "nonexistent"),
        ("busy", "unavailable"),
        ("broken", "non-functional"),
        ("garbling", "non-functional"),
        ("hanging", "non-functional"),
        ("no_image", "incompatible"),
        ("stalling", "library fails"),
        ("crashing", "library fails"),
        ("refused", "library fails"),
        ("sound", "compatible"),
    ];
    let devices = expected.map(|(condition, _)| format!("gfx942/{condition}")).join(",");
    let ran = Rocm::new(6).cclcheck(&devices, &[], "devices --startup-timeout 3s");
    let lines: Vec<_> = ran.exits(1).text.lines().filter(|l| l.starts_with("device ")).collect();
    assert_eq!(lines.len(), expected.len(), "{}", ran.text);
    for (line, (condition, status)) in lines.iter().zip(expected) {
        assert!(line.contains(&format!(": {status}")), "{condition}: {line}");
        assert_eq!(line.contains("LEFT OUT"), status == "incompatible", "{condition}: {line}");
    }
    ran.says("(SIGSEGV) in phase init, inside ncclAllReduce").says("lacks uncached memory");
}

#[test]
fn only_an_incompatible_device_is_left_out_unasked() {
    let rocm = Rocm::new(6);
    let run = |third: &str, variables: &[(&str, &str)], words: &str| {
        let words = format!("run --suite rccl AllReduce.OutOfPlace --exact{words}");
        rocm.cclcheck(&format!("gfx942,gfx942,{third}"), variables, &words)
    };
    let ran = run("gfx1030/no_image", &[], "");
    ran.exits(0).says("incompatible, LEFT OUT");
    assert!(cases(&ran).all(|case| !case["id"].to_string().contains("/r3/")));
    run("gfx1030/no_image", &[], " --devices 0,2").exits(3).says("no code for");
    run("gfx942/busy", &[], "").exits(3).says("a device is busy");
    for condition in ["garbling", "broken"] {
        let ran = run(&format!("gfx942/{condition}"), &[], "");
        ran.exits(1).says("TEST_FAIL Devices.Probe/device2").says("faulty GPU: device 2");
        assert_eq!(cases(&ran).filter(|case| case["status"] != "success").count(), 1);
    }
    run("gfx942/garbling", &[], " --devices 0,1").exits(0).says("device 2: not chosen");
    run("gfx942", &[], " --devices 1,3").exits(3).says("names device 3");
    run("gfx942", &[("UT_MIN_GPUS", "4")], "").exits(3).says("UT_MIN_GPUS=4, but only 3 GPUs");
}

#[test]
fn a_failure_says_where_each_rank_ran() {
    let words =
        "run --case {collective:\tbarrier,ranks:\t2,modes:\tsingle} --sabotage crash:wait:1";
    let ran = Rocm::new(6).cclcheck("gfx942,gfx942,gfx942", &[], &format!("{words} --devices 0,2"));
    ran.exits(1).says("; rank 1 on GPU 2 (");
    let rank = &cases(&ran).next().unwrap()["ranks"][1];
    assert!(
        rank["device"] == 2 && rank["host"].is_string() && rank["bus_id"].is_string(),
        "{rank}"
    );
}

#[test]
fn a_case_that_only_lacks_free_memory_is_not_run() {
    let (rocm, case) = (Rocm::new(6), "collective:\tbroadcast,ranks:\t1,modes:\tsingle");
    let run = |count| {
        rocm.cclcheck(
            "gfx942/crowded",
            &[],
            &format!("run --case {{{case},counts:\t[1,\t{count}]}}"),
        )
    };
    run("16Mi").exits(3).says("1 passed, 1 not run");
    run("1Gi").exits(0).says("1 passed, 1 skipped");
}

#[test]
fn the_reference_does_not_stand_in_for_an_installed_library() {
    let rocm = Rocm::new(6);
    let output = rocm.command(env!("CARGO_BIN_EXE_cclcheck"), "").arg("list").output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(3) && text.contains("--library reference"), "{text}");
}

#[test]
fn nothing_runs_without_a_usable_device() {
    let rocm = Rocm::new(6);
    for command in ["devices", "run"] {
        rocm.cclcheck("", &[], command).exits(3).says("no device: nonexistent");
        rocm.cclcheck("gfx942/busy", &[], command).exits(3).says("unavailable");
    }
}

#[test]
fn the_fp8_encoding_is_tried_on_every_gpu() {
    let rocm = Rocm::new(6);
    for devices in ["gfx90a", "gfx942", TWO, "gfx950,gfx950", "gfx1201", "gfx942/busy,gfx950"] {
        for encoding in ["ocp", "fnuz"] {
            let ran = rocm.cclcheck(devices, &[("STAND_IN_FP8", encoding)], "devices");
            ran.says(&format!("fp8 encoding: {encoding}\n"));
        }
    }
    let products = "run --case {collective:\tall_reduce,datatypes:\te4m3,ops:\tprod,counts:\t999}";
    let on_ocp = |words: &str| rocm.cclcheck("gfx90a,gfx90a", &[("STAND_IN_FP8", "ocp")], words);
    on_ocp(products).exits(0);
    on_ocp(&format!("{products} --fp8 fnuz")).exits(1);
}

#[test]
fn an_encoding_that_could_not_be_tried_is_called_assumed() {
    let rocm = Rocm::new(6);
    let refusing = rocm.cclcheck("gfx950", &[("STAND_IN_FP8", "neither")], "devices");
    refusing.exits(3).says("ocp is only assumed").says("library fails");
    // One rank can only try PreMulSum, on which this release aborts.
    let aborting = rocm.cclcheck("gfx942", DEFECTS, "devices");
    aborting.exits(0).says("fnuz is only assumed").says("SIGABRT").says(": compatible");
    rocm.cclcheck(TWO, DEFECTS, "devices").exits(0).says("fp8 encoding: fnuz\n");
}

#[test]
fn a_refused_start_is_explained_by_its_own_line() {
    let (rocm, refused) = (Rocm::new(6), [("HSA_NO_SCRATCH_RECLAIM", "0")]);
    for (words, code) in [("devices", 3), ("run --case {collective:\tbarrier} --mode single", 1)] {
        let ran = rocm.cclcheck(TWO, &refused, words);
        let lines = ran.exits(code).text.lines().filter(|line| line.contains("returned 2"));
        let lines: Vec<_> = lines.collect();
        let is_right = |line: &&str| line.contains("RECLAIM=1 must be") && !line.contains("iommu");
        assert!(!lines.is_empty() && lines.iter().all(is_right), "{}", ran.text);
    }
}

#[test]
fn memory_that_was_not_registered_is_a_skip() {
    let rocm = Rocm::new(6);
    let statuses = |variables| {
        let case = "{collective:\treduce,memory:\t[device,registered,window],ranks:\t2}";
        let ran = rocm.cclcheck(TWO, variables, &format!("run --case {case} --mode threads"));
        cases(ran.exits(0))
            .map(|case| case["status"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(statuses(&[("STAND_IN_VERSION", "23004")]), ["success"; 3]);
    assert_eq!(statuses(&[]), ["success", "success", "skip"]);
    assert_eq!(statuses(&[("NCCL_LOCAL_REGISTER", "0")]), ["success", "skip", "skip"]);
}

#[test]
fn a_protocol_that_the_library_passed_over_is_a_skip_and_the_users_log_is_kept() {
    let rocm = Rocm::new(6);
    let log = rocm.path("own.log");
    let variables = [("NCCL_DEBUG_FILE", log.to_str().unwrap())];
    let words = "run --case {collective:\tall_reduce,ranks:\t2} --mode threads --proto LL,LL128";
    let ran = rocm.cclcheck(TWO, &variables, words);
    ran.exits(0).says("1 passed, 1 skipped").says("with direct and Simple, not as chosen");
    assert!(std::fs::read_to_string(&log).unwrap().contains("Bytes -> Algo"));
}

#[test]
fn what_rccl_keeps_from_msccl_is_a_skip() {
    let words = "run --suite msccl Algorithms.Types --ranks 2 --mode processes";
    let ran = Rocm::new(6).cclcheck(TWO, &[], words);
    ran.exits(0).says("8 skipped: this RCCL keeps an fp8 all-reduce from MSCCL");
}

#[test]
fn each_gpus_graph_is_launched_by_a_thread_of_its_own() {
    let words = "run --case {collective:\tall_reduce,graph:\ttrue,ranks:\t2} --mode single";
    Rocm::new(6).cclcheck(TWO, &[("STAND_IN_BLOCKING", "1")], words).exits(0);
}

#[test]
fn the_known_defects_are_told_apart_and_the_shipped_file_accepts_them() {
    let (rocm, few) = (Rocm::new(6), [DEFECTS[0], ("UT_MAX_GPUS", "2")]);
    let tests = "Sweep.KernelPaths/single/r2 Sweep.KernelPaths/single/r1/replayed Sweep.Bias \
                 BadArguments Timing.OrderedStreams Leak.Calls/single";
    let ran = rocm.cclcheck(TWO, &few, &format!("run {tests} {NO_RERUNS}"));
    ran.exits(1).says("(SIGSEGV) in phase enqueue, inside hipStreamEndCapture");
    let groups = ran.events.iter().filter(|event| event["event"] == "group");
    let groups: Vec<String> = groups.map(|it| format!("{} {}", it["kind"], it["common"])).collect();
    let expected = [
        ["half the right value", "op avg"],
        ["SIGABRT", "an fp8 type"],
        ["SIGSEGV", "null_comm"],
        ["SIGSEGV", "more than two streams"],
        ["never written", "a bad argument"],
        ["bias missing", "a bias"],
        ["leak", "1 rank"],
    ];
    for words in expected {
        let has_all = |group: &&String| words.iter().all(|word| group.contains(word));
        assert_eq!(groups.iter().filter(has_all).count(), 1, "{words:?} in {groups:#?}");
    }
    assert_eq!(groups.len(), expected.len(), "{groups:#?}");

    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/expected-failures/rccl.yaml");
    let words = format!("run {tests} {NO_RERUNS} --expected-failures {file}");
    assert!(!rocm.cclcheck(TWO, &few, &words).exits(0).text.contains("not run"));
}

#[test]
fn the_stand_in_catches_the_wrong_device() {
    let rocm = Rocm::new(6);
    rocm.compile("misuse", &["misuse.c", "-l:librccl.so.1", "-l:libamdhip64.so.5"]);
    let misuse = |what| rocm.command(rocm.path("misuse"), TWO).arg(what).output().unwrap();
    assert!(misuse("nothing").status.success());
    assert_eq!(misuse("host").status.signal(), Some(libc::SIGSEGV));
    for what in ["stream", "buffer", "communicator"] {
        let output = misuse(what);
        let complaint = format!("stand-in: {what} of device 0 used on device 1\n");
        assert_eq!(String::from_utf8_lossy(&output.stderr), complaint);
        assert!(!output.status.success());
    }
    let words = "run --suite rccl AllReduce.InPlace --exact --mode threads --fail-fast";
    let strayed = rocm.cclcheck(TWO, &[("STAND_IN_STRAY", "1")], words);
    strayed.exits(1).says("of device 1 used on device 0");
}

/// With the feature `hip`, the dynamic loader would refuse to start the binary.
#[cfg(not(feature = "hip"))]
#[test]
fn a_missing_function_is_named() {
    let rocm = Rocm::with_flags(5, &["-DhipGraphLaunch=a", "-DhipGetDeviceProperties=b"]);
    let ran = rocm.cclcheck(TWO, &[], "devices");
    ran.exits(3).says("its HIP runtime lacks hipGraphLaunch, hipGetDeviceProperties");

    std::fs::copy(reference_library(), rocm.path("librccl.so.1")).unwrap();
    rocm.cclcheck(TWO, &[], "devices --runtime hip").exits(3).says("not linked to a HIP runtime");
}

#[test]
#[ignore = "needs libamdhip64 and no AMD GPU; ci/hip.sh runs it"]
fn the_real_runtime_has_every_function_and_finds_no_device() {
    let (rocm, reference) = (Rocm::empty(), reference_library());
    let reference = reference.to_str().unwrap();
    rocm.compile("librccl.so.1", &["-shared", "-Wl,--no-as-needed", reference, "-lamdhip64"]);
    for command in ["devices", "run"] {
        rocm.cclcheck("", &[], command).exits(3).says("hip runtime").says("no device: nonexistent");
    }
}

#[test]
fn known_defects_apply_without_their_file() {
    let case =
        "run --case {collective:\tall_reduce,datatypes:\te4m3,ops:\tavg,ranks:\t1,modes:\tsingle}";
    let rocm = Rocm::new(6);
    rocm.cclcheck(TWO, DEFECTS, &format!("{case} --investigate-for 0")).exits(1);
    rocm.cclcheck(TWO, DEFECTS, &format!("{case} --known-defects"))
        .exits(0)
        .says("RCCL aborts on avg");
}

#[test]
fn as_rccl_tests_it_lets_no_gpu_stand_in_for_a_missing_or_faulty_one() {
    let rocm = Rocm::new(6);
    let mut links = rocm.command(env!("CARGO_BIN_EXE_cclcheck"), "");
    assert!(links.arg("links").arg(rocm.path("")).output().unwrap().status.success());
    let run = |devices: &str, first: &str| {
        let mut command = rocm.command(rocm.path("all_reduce_perf"), devices);
        command.env("CCLCHECK_LIBRARY", rocm.path("librccl.so.1")).env("NCCL_TESTS_DEVICE", first);
        let output = command.args("-g 2 -b 8 -e 8 -n 2 -d fp8_e4m3".split(' ')).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    let (code, text) = run("gfx942,gfx942,gfx942", "1");
    assert_eq!(code, Some(0), "{text}");
    for words in ["# rccl-tests version", "device  1 [", "device  2 [", "fp8_e4m3"] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!(run("gfx942", ""), (Some(5), String::new()));
    assert_eq!(run("gfx942/garbling,gfx942,gfx942", ""), (Some(2), String::new()));
}

#[test]
fn the_probe_is_gone_before_the_first_case_on_gpus_with_room_for_both() {
    let (rocm, sandbox) = (Rocm::with_flags(6, &["-DDEVICE_GIB=192"]), Sandbox::new());
    let mut command = sandbox.case("collective: broadcast, ranks: 2, modes: single", "");
    command.arg("--library").arg(rocm.path("librccl.so.1")).env("LD_LIBRARY_PATH", rocm.path(""));
    command.envs([("STAND_IN_DEVICES", TWO), ("UT_INTERACTIVE", "1")]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut run = command.spawn().unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("press Enter")));
    assert_eq!(sandbox.processes().len(), 2, "the supervisor and one worker");
    assert!(run.wait().unwrap().success());
}
