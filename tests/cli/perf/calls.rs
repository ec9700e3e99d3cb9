//! The calls that the library sees, which decide whether the times are those of nccl-tests.

use super::{linked, perf};
use crate::sandbox::{Expect, Sandbox, assert_holds};

/// Notes each all-reduce's count, placement, buffer and stream, and the groups around it.
const SPY: &str = r#"
#define NOTE(...) do { FILE *f = fopen("calls", "a"); fprintf(f, __VA_ARGS__); fclose(f); } while (0)
#define GROUP(name, sign) int name(void) { NOTE(sign); return ((int (*)(void))dlsym(RTLD_NEXT, #name))(); }
GROUP(ncclGroupStart, "( ")
GROUP(ncclGroupEnd, ") ")
static int place(void *out) {
  static void *seen[64];
  int at = 0;
  while (seen[at] && seen[at] != out) at++;
  return seen[at] = out, at;
}
ALL_REDUCE(NOTE("%zu%c%d%s ", n, in == out ? 'i' : 'o', place(out), s ? "" : "null"))
"#;

fn spied() -> Sandbox {
    let sandbox = linked();
    sandbox.library("spy.so", SPY, &[]);
    sandbox
}

fn calls(sandbox: &Sandbox, mut command: std::process::Command) -> String {
    sandbox.write("calls", "");
    command.args(["--library", "./spy.so", "--runtime", "host"]).exits(0);
    sandbox.read("calls").trim().to_owned()
}

#[test]
fn a_row_is_warmed_up_lined_up_timed_in_rotation_and_then_checked() {
    let sandbox = spied();
    let of = |flags: &str| calls(&sandbox, perf(&sandbox, &format!("all_reduce_perf {flags}")));
    let warm_up = "2o0 2o1 4o0 4o0";
    let small = "2o0 2o0 2o1 2o0 2o0 2i2 2i2 2i3 2i2 2i2";
    let large = "4o0 4o0 4o0 4o0 4o0 4i2 4i2 4i2 4i2 4i2";
    assert_eq!(of("-b 8 -e 16 -f 2 -w 2 -n 3"), [warm_up, small, large].join(" "));
    let one = "-b 8 -e 8 -w 0 -O 1";
    assert_eq!(of(&format!("{one} -n 2 -m 2 -c 0")), "2o0 ( 2o0 2o0 ) ( 2o0 2o0 )");
    assert_eq!(of(&format!("{one} -n 2 -G 5 -c 2")), ["2o0"; 1 + 2 + 2].join(" "));
    assert_eq!(of(&format!("{one} -n 1 -y 1")), ["2o0null"; 3].join(" "));
    assert!(of(&format!("{one} -n 1 -g 2")).ends_with(&["( 2o0 2o1 )"; 3].join(" ")));
}

#[test]
fn bench_makes_groups_too_and_names_rows_that_are_timed_another_way() {
    let sandbox = spied();
    let bench = sandbox
        .cclcheck("bench -b 8 -e 8 -g 1 -w 0 -O 1 -n 1 -m 2 -c 3 -z 3 -a 1 --json run.jsonl");
    assert_eq!(calls(&sandbox, bench), "2o0 2o0 2o0 ( 2o0 2o0 ) ( 2o0 2o0 )");
    let id = sandbox.events("case")[0]["id"].to_string();
    assert!(id.ends_with("/agg2/blocking3/average1\""), "{id}");
    assert_holds(&sandbox.cclcheck("bench -b 8 -e 8 -c 0").exits(0), &["no data was checked"]);
    assert_holds(&sandbox.cclcheck("bench -J a.json").exits(3), &["-J works only in"]);
}

#[test]
fn every_way_of_calling_still_finds_wrong_data_in_both_commands() {
    let sandbox = linked();
    for flags in
        ["-t 2 -g 2 -p 1 -z 1", "-g 2 -z 2 -R 1 -u 3 -x 1", "-t 2 -R 2 -m 2", "-g 2 -Y managed"]
    {
        let flags = format!("-b 768 -e 1536 -f 2 -n 2 {flags}");
        let mut program = perf(&sandbox, &format!("all_reduce_perf {flags}"));
        let text = crate::sandbox::wrapped(&mut program, "wrong").exits(7);
        assert_holds(&text, &["Out of bounds values : 2 FAILED"]);
        let mut bench = sandbox.cclcheck(&format!("bench {flags} --json run.jsonl"));
        crate::sandbox::wrapped(&mut bench, "wrong").exits(1);
        assert_eq!(sandbox.statuses(), ["success", "success", "fail", "fail"]);
        let rerun = sandbox.events("case")[2]["rerun"].as_str().unwrap().to_owned();
        let text = sandbox.program("bash").args(["-c", &rerun]).env("FAULT", "wrong").exits(1);
        assert_holds(&text, &["0 passed, 1 failed"]);
    }
    let mut on_default_stream = perf(&sandbox, "all_reduce_perf -b 8K -e 8K -n 2 -g 2 -y 1");
    crate::sandbox::wrapped(&mut on_default_stream, "band").exits(7);
}
