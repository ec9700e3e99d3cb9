//! `run --msccl`, the `msccl` key and the built-in suite.

use crate::sandbox::*;

/// A file for two ranks, each with one block whose steps `steps(rank)` gives as
/// `type source destination count`.
fn file(header: &str, steps: impl Fn(u32) -> Vec<String>) -> String {
    let gpu = |rank: u32| {
        let step = |(index, text): (usize, &String)| {
            let [kind, from, to, count] = text.split(' ').collect::<Vec<_>>()[..] else { panic!() };
            let ((srcbuf, srcoff), (dstbuf, dstoff)) = (from.split_at(1), to.split_at(1));
            format!(
                "<step s=\"{index}\" type=\"{kind}\" srcbuf=\"{srcbuf}\" srcoff=\"{srcoff}\" \
                 dstbuf=\"{dstbuf}\" dstoff=\"{dstoff}\" cnt=\"{count}\" depid=\"-1\" deps=\"-1\" \
                 hasdep=\"0\"/>\n"
            )
        };
        let (steps, peer): (String, _) =
            (steps(rank).iter().enumerate().map(step).collect(), 1 - rank);
        format!(
            "<gpu id=\"{rank}\" i_chunks=\"8\" o_chunks=\"8\" s_chunks=\"0\">\n\
             <tb id=\"0\" send=\"{peer}\" recv=\"{peer}\" chan=\"0\">\n{steps}</tb>\n</gpu>\n"
        )
    };
    format!("<algo ngpus=\"2\" nchannels=\"1\" {header}>\n{}{}</algo>\n", gpu(0), gpu(1))
}

const LIMITED: &str =
    r#"proto="LL" nchunksperloop="4" outofplace="1" minBytes="64" maxBytes="4096""#;

fn all_reduce(receive: &str) -> String {
    let header = format!(r#"coll="allreduce" inplace="0" {LIMITED}"#);
    file(&header, |_| vec!["s i0 o0 4".into(), format!("{receive} i0 o0 4")])
}

fn run(sandbox: &Sandbox, xml: &str, words: &str) -> std::process::Command {
    sandbox.write("a b.xml", xml);
    let mut command = sandbox.cclcheck(&format!("run --json run.jsonl {words}"));
    command.args(["--msccl", "a b.xml"]);
    command
}

fn ids_with(sandbox: &Sandbox, status: &str) -> Vec<String> {
    let cases = sandbox.events("case").into_iter().filter(|case| case["status"] == status);
    cases.map(|case| case["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn cases_lie_inside_and_just_outside_what_the_file_serves() {
    let sandbox = Sandbox::new();
    run(&sandbox, &all_reduce("rrc"), "").exits(0);
    let ends = [
        "n12/fallback",
        "n16",
        "n132",
        "n133/fallback",
        "n1024",
        "n1028/fallback",
        "n16/inplace/fallback",
    ];
    let ids = MODES
        .map(|mode| ends.map(|end| format!("Msccl.a_b/{mode}/r2/f32/sum/{end}/msccl=a%20b.xml")));
    assert_eq!(ids_with(&sandbox, "success"), ids.concat());
    run(&sandbox, &all_reduce("rrc"), &format!("--exact {}", ids[1][2])).exits(0);
    assert_eq!(ids_with(&sandbox, "success"), [ids[1][2].clone()]);
}

#[test]
fn a_wrong_file_fails_exactly_where_it_runs_and_stays_in_the_shrunk_case() {
    let sandbox = Sandbox::new();
    run(&sandbox, &all_reduce("r"), "--mode threads --investigate-for 0s").exits(1);
    assert_eq!(
        sandbox.statuses(),
        ["success", "fail", "fail", "success", "fail", "success", "success"]
    );
    let text = run(&sandbox, &all_reduce("r"), "--mode threads n1024").exits(1);
    assert_holds(&text, &["count: 16}", "msccl: \"/", "--msccl 'a b.xml' --exact"]);
}

#[test]
fn a_silent_fallback_fails() {
    let sandbox = Sandbox::new();
    let mut command = run(&sandbox, &all_reduce("rrc"), "--investigate-for 0s n132");
    let text = command.env("RCCL_MSCCL_ENABLE", "0").exits(1);
    assert_eq!(sandbox.statuses(), ["fail"; 3]);
    assert_holds(&text, &["MSCCL fallback", "0 runs of a b.xml", "MSCCL did not start"]);
}

fn through_wrapper(sandbox: &Sandbox, source: &str, words: &str) -> std::process::Command {
    sandbox.write("wrapper.c", source);
    let reference = reference_library();
    let link = ["-Wl,--no-as-needed", reference.to_str().unwrap()];
    compile(&sandbox.path("wrapper.c"), &sandbox.path("wrapper.so"), &link);
    run(
        sandbox,
        &all_reduce("rrc"),
        &format!("--library ./wrapper.so --investigate-for 0s {words}"),
    )
}

#[test]
fn do_nothing_symbols_give_a_skip() {
    let sandbox = Sandbox::new();
    let mut command = through_wrapper(&sandbox, "int mscclLoadAlgo(void) { return 0; }", "");
    assert_holds(&command.env("RCCL_MSCCL_ENABLE", "0").exits(3), &["MSCCL functions do nothing"]);
    assert_eq!(sandbox.statuses(), ["skip"; 21]);
}

#[test]
fn a_run_outside_the_range_fails_although_its_result_is_right() {
    let source = r#"
        #include <stddef.h>
        #include <stdio.h>
        #include <stdlib.h>
        int mscclLoadAlgo(const char *, int *, int);
        int mscclRunAlgo(void *, void *, void *, void *, void *, void *, size_t, int, int, int, int,
                         int, void *, void *);
        int ncclAllReduce(void *in, void *out, size_t n, int type, int op, void *comm, void *stream) {
            int file;
            return mscclLoadAlgo("a b.xml", &file, 0)
                || mscclRunAlgo(in, 0, 0, out, 0, 0, n, type, 0, 0, op, file, comm, stream);
        }"#;
    let sandbox = Sandbox::new();
    let text = through_wrapper(&sandbox, source, "--mode threads n102").exits(1);
    assert_eq!(sandbox.statuses(), ["success", "fail"]);
    assert_holds(&text, &["MSCCL file ran outside its conditions"]);
}

#[test]
fn a_rooted_file_is_called_with_its_own_root() {
    // What rank 0 does, then what the root does.
    for (collective, other, root) in [
        ("broadcast", "r i0 o0 4", &["s i0 o0 4", "cpy i0 o0 4"][..]),
        ("reduce", "s i0 o0 4", &["rrc i0 o0 4"]),
        ("gather", "s i0 o0 4", &["r i0 o0 4", "cpy i0 o4 4"]),
        ("scatter", "r i0 o0 4", &["s i0 o0 4", "cpy i4 o0 4"]),
    ] {
        let steps = |rank| {
            Vec::from_iter(
                if rank == 1 { root } else { std::slice::from_ref(&other) }
                    .iter()
                    .map(|s| s.to_string()),
            )
        };
        let sandbox = Sandbox::new();
        run(
            &sandbox,
            &file(&format!(r#"coll="{collective}" inplace="1" {LIMITED}"#), steps),
            "--mode threads",
        )
        .exits(0);
        let ids = ids_with(&sandbox, "success");
        assert!(ids.len() == 12 && ids.iter().all(|id| id.contains("/root1/")), "{ids:?}");
    }
}

/// Nine chunks are sent before any is received, and an LL FIFO holds eight messages of 16 KiB.
#[test]
fn a_file_hangs_once_its_messages_outnumber_the_fifo_and_an_abort_ends_it() {
    let header = r#"coll="allreduce" proto="LL" nchunksperloop="9" inplace="0" maxBytes="0""#;
    let sandbox = Sandbox::with_suite(
        "{suite: T, tests: [{name: A, collective: all_reduce, counts: [18432, 18441], modes: threads,
          msccl: eager.xml}]}",
    );
    let xml = file(header, |_| vec!["s i0 o0 9".into(), "rrc i0 o0 9".into()]);
    sandbox.write("eager.xml", &xml.replace("_chunks=\"8\"", "_chunks=\"9\""));
    assert_holds(&sandbox.cclcheck("msccl check eager.xml").exits(1), &["73728"]);
    let log = sandbox.suite("--timeout 1s --verbose").env("NCCL_DEBUG", "INFO").exits(2);
    assert_eq!(sandbox.statuses(), ["success", "timeout"]);
    assert_eq!(log.matches("nranks 2 - Abort COMPLETE").count().min(2), 2, "{log}");
}

#[test]
fn state_shared_by_a_process_fails_threads_and_passes_processes() {
    let sandbox = Sandbox::new();
    let planted = |mode| {
        let words = "run --suite msccl Threading.ThreadPerRank --plant msccl-shared-state";
        sandbox
            .cclcheck(&format!("{words} --investigate-for 0s --ranks 2 --fail-fast --mode {mode}"))
    };
    planted("threads").exits(1);
    assert_holds(&planted("processes").exits(3), &["--plant msccl-shared-state never struck"]);
}

#[test]
fn a_bad_file_is_refused_with_its_place() {
    let sandbox = Sandbox::with_suite("{suite: T, tests: [{name: A, msccl: 'own:ring:gather'}]}");
    assert_holds(&sandbox.suite("").exits(3), &["suite.yaml:1:", "no algorithm `own:ring:gather`"]);
    assert_holds(&run(&sandbox, &all_reduce("add"), "").exits(3), &["a b.xml:5", "`add`"]);
}

#[test]
fn a_file_runs_whatever_it_is_called() {
    let sandbox = Sandbox::new();
    sandbox.write("DISABLED_a.xml", &all_reduce("rrc"));
    let listed = sandbox.cclcheck("list --msccl DISABLED_a.xml --mode threads").exits(0);
    assert_holds(&listed, &["Msccl.disabled_a/threads/r2/"]);
}

#[test]
fn an_all_reduce_whose_ranks_add_in_different_orders_fails() {
    let step = |number, kind, from, to| {
        format!(
            r#"<step s="{number}" type="{kind}" srcbuf="{from}" srcoff="0" dstbuf="{to}" dstoff="0"
               cnt="1" depid="-1" deps="-1" hasdep="0"/>"#
        )
    };
    // Each rank's input goes round the ring, and each rank adds them as they come.
    let steps = [
        ("s", "i", "s"),
        ("r", "i", "s"),
        ("s", "s", "s"),
        ("cpy", "i", "o"),
        ("re", "s", "o"),
        ("r", "i", "s"),
        ("re", "s", "o"),
    ];
    let steps =
        String::from_iter(steps.iter().enumerate().map(|(at, it)| step(at, it.0, it.1, it.2)));
    let gpu = |rank: u32| {
        let (next, last) = ((rank + 1) % 3, (rank + 2) % 3);
        format!(
            r#"<gpu id="{rank}" i_chunks="1" o_chunks="1" s_chunks="1">
               <tb id="0" send="{next}" recv="{last}" chan="0">{steps}</tb></gpu>"#
        )
    };
    let header = LIMITED.replace("\"4\"", "\"1\"");
    let gpus = String::from_iter((0..3).map(gpu));
    let xml = format!(
        r#"<algo ngpus="3" nchannels="1" coll="allreduce" inplace="0" {header}>{gpus}</algo>"#
    );
    let sandbox = Sandbox::new();
    assert_holds(
        &run(&sandbox, &xml, "--mode threads --investigate-for 0").exits(1),
        &["ranks disagree"],
    );
    assert!(ids_with(&sandbox, "fail").iter().all(|id| id.contains("/inexact/")));
}
