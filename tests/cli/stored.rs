//! What users stored with an earlier release opens whole.

use crate::sandbox::*;

fn with_files_of(commit: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let folder = format!("{}/tests/stored/{commit}", env!("CARGO_MANIFEST_DIR"));
    sandbox.shell("cp \"$1\"/* . && mv run.jsonl old.jsonl").arg(folder).exits(0);
    sandbox
}

#[test]
fn a_suite_and_its_expected_failures_give_their_cases_and_results() {
    let sandbox = with_files_of("1a602dc");
    let ids = sandbox.cclcheck("list --suite suite.yaml").exits(0);
    assert!(sandbox.read("ids.txt").lines().all(|old| ids.lines().any(|id| id == old)), "{ids}");
    sandbox.suite("--expected-failures expected.yaml --plant vector-tail --seed 1").exits(1);
    let results = |name: &str| {
        let text = sandbox.read(name);
        let lines =
            text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        let cases = lines.filter(|line| line["event"] == "case");
        Vec::from_iter(
            cases.map(|it| ["id", "status", "kind", "reason"].map(|field| it[field].clone())),
        )
    };
    let now = results("run.jsonl");
    results("old.jsonl").iter().for_each(|old| assert!(now.contains(old), "{old:?}"));
    sandbox.cclcheck("compare old.jsonl run.jsonl --strict").exits(0);
}

#[test]
fn results_can_be_reported_and_rerun() {
    let sandbox = with_files_of("1a602dc");
    let console = sandbox.cclcheck("report old.jsonl --junit run.xml --html run.html").exits(1);
    assert_holds(&console, &["1 failed, 1 failed as expected, 1 skipped", "--case"]);
    for report in [console, sandbox.read("run.xml"), sandbox.read("run.html")] {
        assert_holds(
            &report,
            &["tail never written", "the tail is left unwritten", "needs the library rccl"],
        );
    }
    let text = sandbox.cclcheck("run --rerun-failed old.jsonl --investigate-for 0").exits(1);
    assert_holds(&text, &["0 passed, 1 failed", "/n100003"]);
    sandbox.cclcheck("report bench.jsonl --html run.html").exits(0);
    assert_holds(
        &sandbox.read("run.html"),
        &["all_reduce f32 sum on threads/r2", "6 measurements"],
    );
    sandbox.cclcheck("compare bench.jsonl bench.jsonl").exits(0);
}
