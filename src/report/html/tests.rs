//! Pages made from hand-written events.

use std::sync::Arc;

use super::Html;
use crate::model::*;
use crate::program::Outline;
use crate::report::{ReportFile, Reports};

const HOSTILE: &str = "</pre></svg><script x=\"'\">&amp;<!--\x1b\0\u{202e}";

fn info(text: &str, tests: Vec<(String, u64)>) -> RunInfo {
    let device = Device {
        index: 0,
        properties: DeviceProperties {
            name: text.into(),
            architecture: text.into(),
            ..Default::default()
        },
        free_bytes: 0,
        status: DeviceStatus::NonFunctional,
        problem: Some(text.into()),
    };
    let (path, features) = (Some(text.to_owned()), Default::default());
    let library = LibraryInfo {
        path,
        flavor: Flavor::Nccl,
        version: Version(2, 28, 9),
        features,
        stamp: None,
        sha256: None.into(),
    };
    let (runtime, fp8) = (RuntimeKind::Cuda, Fp8Encoding::Ocp);
    RunInfo {
        target: Target {
            library,
            runtime,
            fp8,
            fp8_doubt: None,
            devices: vec![device; 64],
            tasks: Vec::new(),
        },
        stand_in: false,
        seed: 1,
        tests,
        is_open_ended: false,
        choices: Vec::new(),
        command: vec![text.into()],
        suite_words: vec![text.into()],
        provenance: vec![Provenance {
            started: text.into(),
            variables: [(text.into(), text.into())].into(),
            ..Provenance::default()
        }],
    }
}

fn result(test: &str, layout: Layout, call: Call, outcome: Outcome) -> CaseResult {
    let program = Outline::single(call).lower(layout.ranks);
    let case = Case {
        round: 0,
        id: format!("{test}/case"),
        layout: Arc::new(layout),
        requires: Arc::default(),
        work: Work::Program(program.into()),
    };
    CaseResult::new(case, outcome)
}

fn sum_of(datatype: Datatype, outcome: Outcome) -> CaseResult {
    let call = Call { datatype, ..Call::new(Collective::AllReduce) };
    result("A.B", Layout::new(Mode::Threads, 2), call, outcome)
}

fn wrong(text: &str, elements: u64, strip: u64) -> Outcome {
    let data = WrongData {
        call: 0,
        repetition: 0,
        place: Some(text.into()),
        buffer: BufferRole::Output,
        elements,
        wrong: 1,
        ranges: Vec::new(),
        last_index: 0,
        samples: vec![Sample { index: 0, expected: text.into(), actual: text.into() }],
        strip,
        diagnosis: None,
    };
    let mut failure = Failure::without_workers(Phase::Enqueue, Symptom::WrongData(vec![data]));
    failure.logs.push(WorkerLog { ranks: vec![0], tail: text.into() });
    failure.notes.push(text.into());
    Outcome::Failed(failure)
}

fn finding(text: &str, first: CaseResult) -> Finding {
    let (signature, common) = (text.to_owned(), vec![text.to_owned()]);
    let shrunk = Some((text.to_owned(), first.clone()));
    Finding { signature, cases: 2, runs: None, common, first, recurrence: None, shrunk }
}

fn timed(mut result: CaseResult, bytes: u64, median_us: f64) -> CaseResult {
    result.measurement = Some(Measurement {
        bytes,
        median_us,
        p99_us: median_us,
        noise_us: 0.0,
        slowest_rank: 0,
        algorithm_gb_s: median_us,
        bus_gb_s: median_us,
        checked: None,
        checked_run_us: None,
        copies_us: None,
        enqueue_us: None,
    });
    result
}

fn page(info: &RunInfo, cases: impl IntoIterator<Item = CaseResult>, found: &[Finding]) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut reports = Reports::default();
    reports.add(Html::new(ReportFile::new(file.path(), file.reopen().unwrap(), true)).unwrap());
    reports.event(&Event::Started(info));
    cases.into_iter().for_each(|result| reports.event(&Event::Case(&result)));
    found.iter().for_each(|finding| reports.event(&Event::Finding(finding)));
    reports.event(&Event::Finished(&Ending::default()));
    let page = std::fs::read_to_string(file.path()).unwrap();
    // But for its line breaks the body is XML, which shows that every tag is closed.
    let body = &page[page.find("<body>").unwrap()..page.rfind("</html>").unwrap()];
    roxmltree::Document::parse(&body.replace("<br>", "")).unwrap();
    page
}

fn plain_page(planned: u64, cases: impl IntoIterator<Item = CaseResult>) -> String {
    page(&info("x", vec![("A.B".into(), planned)]), cases, &[])
}

#[test]
fn a_cell_shows_its_worst_result() {
    let hung = Outcome::Failed(Failure::without_workers(Phase::Enqueue, Symptom::Hung));
    let cases = [
        sum_of(Datatype::I8, Outcome::Passed),
        sum_of(Datatype::U8, Outcome::Passed),
        sum_of(Datatype::U8, wrong("x", 64, 1)),
        sum_of(Datatype::F16, wrong("x", 64, 1)),
        sum_of(Datatype::F16, hung),
        sum_of(Datatype::F32, Outcome::Passed),
        sum_of(Datatype::F32, Outcome::NotRun("given up".into())),
        sum_of(Datatype::E4M3, Outcome::Skipped("no fp8".into())),
    ];
    let page = plain_page(8, cases);
    let row = &page[page.find("<tr><th align=\"left\">all_reduce").unwrap()..];
    let row = row.split_inclusive("</tr>").next().unwrap();
    let row = roxmltree::Document::parse(row).unwrap();
    let cells: Vec<_> = row.root_element().children().filter_map(|cell| cell.text()).collect();
    assert_eq!(cells, ["all_reduce", "✓ 1", "✗ 1/2", "◷ 1/2", "? 1/2", "– 1"]);
    assert!(page.contains("<h1>TEST_TIMEOUT</h1>") && page.contains("skipped: no fp8"));
}

#[test]
fn a_run_that_stopped_early_or_skipped_everything_is_no_success() {
    let early = plain_page(2, [sum_of(Datatype::F32, Outcome::Passed)]);
    assert!(early.contains("<h1>INCOMPLETE</h1>") && !early.contains("TEST_SUCCESS"));
    let empty = plain_page(1, [sum_of(Datatype::F32, Outcome::Skipped("why".into()))]);
    assert!(empty.contains("<h1>NO CASE RAN</h1>") && !empty.contains("TEST_SUCCESS"));
}

#[test]
fn the_strip_marks_where_the_wrong_elements_lie() {
    let strip = |elements, bits| plain_page(1, [sum_of(Datatype::F32, wrong("x", elements, bits))]);
    assert!(strip(4096, 1 | 3 << 62).contains("d=\"M0 0H6V12H0zM372 0H384V12H372z\""));
    // The last of three elements is in stripe 2 * 64 / 3.
    assert!(strip(3, 1 << 42).contains("d=\"M256 0H384V12H256z\""));
}

#[test]
fn a_chart_puts_values_on_its_axes_and_a_long_sweep_keeps_its_ends() {
    let row = |bytes, time| timed(sum_of(Datatype::F32, Outcome::Passed), bytes, time);
    let page = plain_page(3, [row(1024, 10.0), row(2048, 100.0), row(4096, 1000.0)]);
    assert!(page.contains("M56 234L284 133L512 32") && page.contains("M56 232L284 214L512 32"));

    let long = plain_page(1000, (1..=1000).map(|bytes| row(bytes, 5.0)));
    assert!(long.contains("<td>1 B</td>") && long.contains("<td>1000 B</td>"));
    assert!(long.contains("1000 measurements, thinned to 64 "));

    let zero = plain_page(1, [row(0, 0.0)]);
    assert!(!zero.contains("NaN") && !zero.contains("inf"));
}

#[test]
fn layouts_that_differ_in_a_variable_have_charts_of_their_own() {
    let row = |algorithm: &str| {
        let mut layout = Layout::new(Mode::Threads, 2);
        layout.env.insert("NCCL_ALGO".into(), algorithm.into());
        timed(result("A.B", layout, Call::new(Collective::AllReduce), Outcome::Passed), 8, 1.0)
    };
    let page = plain_page(2, [row("Ring"), row("<Tree>")]);
    assert!(page.contains("NCCL_ALGO=Ring</h3>") && page.contains("NCCL_ALGO=&lt;Tree&gt;</h3>"));
}

#[test]
fn hostile_text_stays_text() {
    let test = HOSTILE.replace('/', "");
    let case = |outcome| {
        result(&test, Layout::new(Mode::Single, 2), Call::new(Collective::Reduce), outcome)
    };
    let failed = case(wrong(HOSTILE, 64, 1));
    let cases = [failed.clone(), case(Outcome::Skipped(HOSTILE.into()))];
    let page = page(&info(HOSTILE, vec![(test.clone(), 2)]), cases, &[finding(HOSTILE, failed)]);
    assert!(!page.contains("<script") && !page.contains("<!--"));
    assert!(!page.contains(['\x1b', '\0', '\u{202e}']));
    assert!(page.contains("&lt;script x=&quot;'&quot;&gt;&amp;amp;&lt;!--\\u{1b}"));
}

#[test]
fn a_long_text_is_cut_between_characters_and_a_long_command_is_left_out() {
    let info = info(&"€<".repeat(10_000), vec![("A.B".into(), 1)]);
    let page = page(&info, [sum_of(Datatype::F32, wrong("x", 64, 1))], &[]);
    assert!(page.contains("€&lt; <i>[cut short]</i></code>"));
    assert!(page.contains("too long for this page") && !page.contains("class=\"command\""));
}

/// Every list overflows at once: failures, groups, reasons, tests, layouts and charts.
#[test]
fn the_page_of_100_000_cases_stays_under_2_mb() {
    let long = "\"".repeat(300);
    let name = |index: usize| format!("Suite.Test{}", index % 5000);
    let tests = (0..5000).map(|index| (name(index), 20)).collect();
    let case = |index: usize| {
        let layout = Layout::new(Mode::ALL[index / 33 % 3], (index / 99) as u32 + 1);
        let call = Call::new(Collective::ALL[index / 3 % Collective::ALL.len()]);
        let call = Call { datatype: Datatype::ALL[index / 6 % Datatype::ALL.len()], ..call };
        let case = |outcome| result(&name(index), layout, call, outcome);
        match index % 7 {
            0 => case(Outcome::Skipped(format!("{index}{long}"))),
            1 | 2 => timed(case(Outcome::Passed), index as u64, index as f64),
            _ => case(wrong(&long, 4096, u64::MAX / 3)),
        }
    };
    let findings = vec![finding(&long, case(3)); 500];
    let full = page(&info(&long, tests), (0..100_000).map(case), &findings);
    assert_eq!(full.matches(" are shown; ").count(), 8);
    assert!(full.len() < 2_000_000, "{}", full.len());

    let failed = sum_of(Datatype::F32, wrong("log line\n".repeat(50).as_str(), 4096, 1));
    let all_failed = plain_page(100_000, std::iter::repeat_n(failed, 100_000));
    assert!(all_failed.contains("20 of 100000 are shown") && all_failed.len() < 2_000_000);
}
