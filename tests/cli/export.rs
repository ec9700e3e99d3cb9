//! `cclcheck export`: the files build, pass on the reference, and fail on a faulty library.

use std::process::Command;

use crate::sandbox::*;

/// The variable FAULT chooses what goes wrong in an all-reduce of floats.
const FAULTS: &str = r#"
int ncclAllReduce(const void *in, float *out, size_t n, int type, int op, void *comm, void *s) {
  const char *fault = getenv("FAULT");
  if (!strcmp(fault, "error")) return 3;
  if (!strcmp(fault, "crash")) abort();
  if (!strcmp(fault, "exit")) exit(0);
  while (!strcmp(fault, "hang")) pause();
  if (!strcmp(fault, "overread")) (void)((const volatile float *)in)[n];
  __typeof__(ncclAllReduce) *real = dlsym(RTLD_NEXT, __func__);
  int result = real(in, out, n - !strcmp(fault, "tail") + !strcmp(fault, "overrun"), type, op, comm, s);
  if (!strcmp(fault, "wrong")) out[7] += 1;
  if (!strcmp(fault, "flush")) for (size_t i = 0; i < n; i++) if (out[i] > 0 && out[i] < 1e-38) out[i] = 0;
  return result;
}"#;

fn export(sandbox: &Sandbox, words: &str, case: Option<&str>) -> Command {
    let mut command =
        sandbox.cclcheck(&format!("export --runtime host -o case.c --seed 1 {words}"));
    command.args(case.iter().flat_map(|case| ["--case", case]));
    command
}

/// Gives the command that runs it.
fn build(sandbox: &Sandbox, wrapper: Option<&str>) -> Command {
    let mut cc = sandbox.program("cc");
    cc.args(["-Wall", "-Wextra", "-Werror", "-trigraphs", "case.c"]);
    cc.args(wrapper.map(|name| sandbox.path(name))).arg(reference_library());
    cc.args(["-pthread", "-lm"]).exits(0);
    sandbox.program("./a.out")
}

fn passes(words: &str, case: Option<&str>) {
    let sandbox = Sandbox::new();
    export(&sandbox, words, case).exits(0);
    build(&sandbox, None).exits(0);
}

#[test]
fn built_in_cases_pass_on_the_reference() {
    let ids = [
        "Calling.ThreadHasEnded/threads/r3",
        "Calling.GraphsKept/processes/r2/n37/registered",
        "Calling.CapturesInterleaved/threads/r3/n37",
        "Lifecycle.InitAborted/processes/r2/nonblocking",
        "Lifecycle.ShrinkAndGrow/processes/r2",
        "Lifecycle.RevokeAndShrink/threads/r3",
        "Lifecycle.RefusedFirst/processes/r2",
        "OneSided.Group/threads/r3/n16/window/x3",
        "OneSided.OwnWindows/processes/r2/n16/window",
        "OneSided.Graph/processes/r2/window/x3",
        "Timing.Ordered/single/r4/scatter/f32/n257/ordered",
    ];
    ids.iter().for_each(|id| passes(&format!("--exact {id}"), None));
}

#[test]
fn every_datatype_reduces_with_every_op() {
    let mut calls = Vec::new();
    for datatype in "i8 u8 i32 u32 i64 u64 f16 f32 f64 bf16 e4m3 e5m2".split(' ') {
        let mut kinds =
            Vec::from(["sum", "prod", "min", "max", "avg", "premul_host", "premul_device"]);
        if !datatype.starts_with(['i', 'u']) {
            kinds.extend([
                "sum, inexact: true",
                "sum, edges: true",
                "prod, edges: true",
                "min, edges: true",
            ]);
        }
        calls.extend(kinds.iter().map(|kind| format!("{{datatype: {datatype}, op: {kind}}}")));
    }
    let keys = "collective: all_reduce, counts: 200, ranks: 3, modes: single";
    passes("", Some(&format!("{{{keys}, calls: [{}]}}", calls.join(", "))));
}

#[test]
fn generated_programs_pass_on_the_reference() {
    // A failure's command holds its whole program.
    let sandbox = Sandbox::new();
    let explore = "explore --for 1s --seed 1 --ranks 3 --shrink-for 0s --sabotage exit:fill:0";
    sandbox.cclcheck(&format!("{explore} --json run.jsonl")).exits(1);
    let cases = sandbox.events("case");
    let programs = cases.iter().filter_map(|case| case["rerun"].as_str()?.split('\'').nth(1));
    assert_ne!(programs.take(6).map(|program| passes("", Some(program))).count(), 0);
}

#[test]
fn a_faulty_library_makes_the_file_exit_1() {
    let sandbox = Sandbox::new();
    sandbox.library("faulty.so", FAULTS, &[]);
    let case = "{collective: all_reduce, counts: 100, ranks: 2, modes: processes}";
    export(&sandbox, "--timeout 2s", Some(case)).exits(0);
    let mut program = build(&sandbox, Some("faulty.so"));
    program.env("FAULT", "none").exits(0);
    for (fault, said) in [
        ("wrong", "b1[7]: expected 0x"),
        ("tail", "b1[99]: expected 0x"),
        ("overrun", "b1[100] (guard band)"),
        ("error", "ncclAllReduce("),
        ("crash", "a rank died: Aborted"),
        ("exit", "a rank died: exit"),
        ("hang", "the ranks hung"),
    ] {
        assert_holds(&program.env("FAULT", fault).exits(1), &[said]);
    }
    wait_until("the ranks have gone", || sandbox.processes().is_empty());

    export(&sandbox, "", Some(&case.replace("counts", "edges: true, counts"))).exits(0);
    assert_holds(&build(&sandbox, Some("faulty.so")).env("FAULT", "flush").exits(1), &["got 0x0"]);

    let case = "{buffers: {b: {at_end: true}, c: {}}, ranks: 2, modes: processes,
                 steps: [fill: b, all_reduce: {from: b, to: c}]}";
    export(&sandbox, "", Some(case)).exits(0);
    let mut program = build(&sandbox, Some("faulty.so"));
    program.env("FAULT", "none").exits(0);
    assert_holds(&program.env("FAULT", "overread").exits(1), &["a rank died: Segmentation fault"]);
    let mut for_a_gpu = sandbox.cclcheck("export --runtime cuda -o - --case");
    assert_holds(&for_a_gpu.arg(case).exits(3), &["only cclcheck opens a gap"]);
}

#[test]
fn users_text_stays_text() {
    let sandbox = Sandbox::new();
    let spy = r#"ALL_REDUCE(printf("<%s|%s>\n", getenv("ODD"), getenv("NCCL_HOSTID")))"#;
    sandbox.library("spy.so", spy, &[]);
    let case = r#"{env: {ODD: '*/ "\ ??/ $@ é', NCCL_HOSTID: '%s-{rank}'}, ranks: 2, modes: processes,
        buffers: [int, main], steps: [fill: int, init: {as: run, config: {commName: '"*/??/'}},
        all_reduce: {comm: run, from: int, to: main}]}"#;
    export(&sandbox, "", Some(case)).exits(0);
    assert_holds(&build(&sandbox, Some("spy.so")).exits(0), &[r#"<*/ "\ ??/ $@ é|%s-1>"#]);
}

#[test]
fn one_call_makes_a_short_file_with_no_library_at_hand() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.cclcheck("export --runtime cuda -o - --case");
    command.arg("{collective: all_reduce, ops: avg, counts: 4097, ranks: 1, modes: single}");
    let code = command.env("CCLCHECK_LIBRARY", "/nowhere/libnccl.so.2").exits(0);
    assert_holds(
        &code,
        &["Inline.Case/single/r1/f32/avg/n4097", "nvcc", "4097, ncclFloat32, ncclAvg"],
    );
    assert!(code.lines().count() < 100, "{code}");
}

#[test]
fn what_cannot_be_exported_is_refused_and_no_file_is_harmed() {
    let sandbox = Sandbox::new();
    let said = export(&sandbox, "--suite suite.yaml --mode threads", None).exits(3);
    assert_holds(&said, &["has 3", "T.Sum/threads/r3/f32/sum/n384"]);
    let leak = format!("{{{ONE_SUM}, leak_check: calls}}");
    assert_holds(&export(&sandbox, "", Some(&leak)).exits(3), &["leak check"]);
    assert!(!sandbox.path("case.c").exists());

    let over_input = "export --suite suite.yaml --mode threads n384 --runtime hip -o suite.yaml";
    assert_holds(&sandbox.cclcheck(over_input).exits(3), &["is no exported case"]);
    assert_eq!(sandbox.read("suite.yaml"), THREE_COUNTS);
}

#[test]
fn a_shrunk_failure_comes_with_its_export_command() {
    let sandbox = Sandbox::new();
    let report = sandbox.faulty("wrong", "--mode threads n384").exits(1);
    let command = report.lines().find_map(|line| line.trim().strip_prefix("export: ")).unwrap();
    sandbox.shell(command).exits(0);
    assert_holds(&sandbox.read("defect.c"), &["ncclAllReduce(AT(b0, 0), "]);
}
