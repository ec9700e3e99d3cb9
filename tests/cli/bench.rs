//! `cclcheck bench`. Nothing here depends on how fast anything is.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::sandbox::{Expect, Sandbox, assert_holds};

#[test]
fn every_collective_is_timed_at_every_size() {
    let sandbox = Sandbox::new();
    let flags = "-b 1K -e 16K -f 4 -n 3 -w 1 -g 4 --mode single,threads,processes --json run.jsonl";
    for more in ["", "-G 2 --overhead"] {
        let text = sandbox.cclcheck(&format!("bench all {flags} {more}")).exits(0);
        assert_holds(&text, &["these figures are a CPU's", "busbw GB/s"]);
        let rows = sandbox.events("case");
        let is_graph = |row: &Value| row["id"].as_str().unwrap().ends_with("/graph");
        assert!(rows.iter().all(|row| is_graph(row) == more.contains("-G")));
        let number = |row: &Value, name: &str| row["bench"][name].as_f64().unwrap();
        let tests = rows.iter().filter_map(|row| row["id"].as_str()?.split('/').next());
        assert_eq!(BTreeSet::from_iter(tests).len(), 13);
        for row in rows.iter().filter(|row| row["id"].as_str().unwrap().contains(".all_reduce/")) {
            // Among four ranks, a ring moves the data one and a half times.
            let expected = 1.5 * number(row, "bytes") / number(row, "median_us") / 1e3;
            assert!((number(row, "bus_gb_s") / expected - 1.0).abs() < 1e-9, "{row}");
        }

        let is_gather =
            |row: &&Value| row["id"].as_str().unwrap().starts_with("Bench.all_gather/threads");
        let sizes: Vec<_> =
            rows.iter().filter(is_gather).map(|row| number(row, "bytes") as u64).collect();
        assert_eq!(sizes, [1024, 1024, 4096, 4096, 16384, 16384]);
    }
}

#[test]
fn all_means_every_root_and_bad_sweeps_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.cclcheck("bench broadcast -b 64 -e 64 -n 1 -g 3 -r all --json run.jsonl").exits(0);
    let rows = sandbox.events("case");
    let with_root = |root| rows.iter().filter(|row| row["id"].to_string().contains(root)).count();
    assert_eq!((rows.len(), with_root("/root1"), with_root("/root2")), (3 * 2, 2, 2));
    for (flags, reason) in [
        ("reduce -r 2", "no root 2 among 2 ranks"),
        ("-b 2M -e 1M", "is above the last"),
        ("-i 0", "would never grow"),
        ("-n 0", "--iters"),
        ("-d float3", "--datatype"),
        ("-b 1 -e 1G -i 1", "more than 100000 rows"),
    ] {
        assert_holds(&sandbox.cclcheck(&format!("bench {flags}")).exits(3), &[reason]);
    }
}

#[test]
fn a_wrong_result_fails_its_size() {
    let sandbox = Sandbox::new();
    let mut bench = sandbox.cclcheck("bench -b 768 -e 3K -f 2 -n 2 --json run.jsonl");
    crate::sandbox::wrapped(&mut bench, "wrong").exits(1);
    assert_eq!(sandbox.statuses(), ["success", "success", "fail", "fail", "success", "success"]);
    let rerun = sandbox.events("case")[2]["rerun"].as_str().unwrap().to_owned();
    assert_holds(
        &sandbox.program("bash").args(["-c", &rerun]).env("FAULT", "wrong").exits(1),
        &["0 passed, 1 failed"],
    );
}

#[test]
fn compare_reports_a_slowdown_beyond_the_threshold_and_the_noise() {
    let sandbox = Sandbox::new();
    for (name, median, noise) in [("base", 100, 2), ("slow", 130, 2), ("noisy", 130, 40)] {
        let bench = format!(r#""bench":{{"median_us":{median},"noise_us":{noise}}}"#);
        sandbox.write(
            name,
            &format!("{{\"event\":\"case\",\"id\":\"B.b/x\",\"status\":\"success\",{bench}}}\n"),
        );
    }
    assert_holds(&sandbox.cclcheck("compare base slow").exits(1), &["1 slower", "+30%"]);
    sandbox.cclcheck("compare base slow --threshold 35%").exits(0);
    sandbox.cclcheck("compare base noisy").exits(0);
    assert_holds(&sandbox.cclcheck("compare slow base").exits(0), &["1 faster"]);
}
