//! JUnit XML, with one `testcase` for each test as gtest writes it.

use std::collections::HashMap;
use std::io;

use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::tally::{Standing, Tally, TestTally, Verdict};
use super::{Message, Output, ReportFile, could_not_run_code, describe, devices};
use crate::model::{ErrCode, Event, Failure, Symptom, printable, printable_lines};

pub struct Junit(ReportFile);

impl Junit {
    /// The file starts out holding an error, in case the run is killed.
    pub fn new(file: ReportFile) -> io::Result<Self> {
        let mut junit = Self(file);
        if junit.0.is_rewritable {
            junit.take(&Message::CouldNotRun("the run did not finish", could_not_run_code()))?;
        }
        Ok(junit)
    }
}

impl Output for Junit {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        let (time, suites) = match message {
            Message::Run(Event::Finished(ending), tally) => (Some(ending.elapsed), suites(tally)),
            Message::Run(..) | Message::Devices(_) | Message::Imported(_) => return Ok(()),
            Message::Checked(verdicts) => (Some(verdicts.elapsed()), vec![verdicts.junit()]),
            Message::CouldNotRun(reason, _) => (None, vec![run_error(reason)]),
        };
        let mut report = Report::new("cclcheck");
        report.add_test_suites(suites).time = time;
        self.0.replace(report.to_string().map_err(io::Error::other)?.as_bytes())
    }
}

fn suites(tally: &Tally) -> Vec<TestSuite> {
    let (mut suites, mut positions) = (Vec::<TestSuite>::new(), HashMap::new());
    let library = devices::library_line(&tally.info.target);
    let mut properties = vec![("library", library), ("seed", tally.info.seed.to_string())];
    properties.extend(describe::provenance(&tally.info));
    for test in &tally.tests {
        let full_name = printable(&test.name);
        let (suite_name, name) = full_name.split_once('.').unwrap_or(("cclcheck", &full_name));
        let position = *positions.entry(suite_name.to_owned()).or_insert_with(|| {
            let mut suite = TestSuite::new(suite_name);
            suite.add_properties(properties.iter().map(|(name, value)| (*name, &value[..])));
            suites.push(suite);
            suites.len() - 1
        });
        let mut case = TestCase::new(name, status(test, tally));
        let summary = [test.counts.to_string()].into_iter().chain(describe::reasons(test));
        case.set_classname(suite_name).set_time(test.timing.total());
        case.set_system_out(summary.collect::<Vec<_>>().join("\n"));
        let suite = &mut suites[position];
        suite.set_time(suite.time.unwrap_or_default() + test.timing.total()).add_test_case(case);
    }
    match (tally.verdict(), &tally.ending.flaw) {
        (_, Some(flaw)) => suites.push(run_error(flaw)),
        (Verdict::Ran(_), _) => {}
        (other, _) => suites.push(run_error(&other.to_string().to_lowercase())),
    }
    let left_out = tally.info.target.devices.iter().filter(|it| it.problem.is_some());
    let notes = Vec::from_iter(left_out.map(devices::device_line).chain(describe::notes(tally)));
    if let Some(first) = suites.first_mut().filter(|_| !notes.is_empty()) {
        first.set_system_out(notes.join("\n"));
    }
    suites
}

fn status(test: &TestTally, tally: &Tally) -> TestCaseStatus {
    let reasons = || describe::reasons(test).collect::<Vec<_>>().join("; ");
    let skipped = |reason: String| {
        let mut status = TestCaseStatus::skipped();
        status.set_message(reason);
        status
    };
    let code = match test.standing() {
        Standing::Ran(ErrCode::Success) => return TestCaseStatus::success(),
        Standing::Ran(code) => code,
        Standing::Skipped => return skipped(reasons()),
        Standing::Unfinished => return skipped("the run ended first".to_owned()),
    };
    let failures = || test.failures.iter().filter_map(describe::failure_of);
    let is_ours = |failure: &Failure| {
        failure.causes().all(|(_, symptom)| matches!(symptom, Symptom::Harness(_)))
    };
    // A test with no failure of its own was given up on.
    let (kind, message) = match failures().next().map(describe::headline) {
        Some(headline) if failures().all(is_ours) => (NonSuccessKind::Error, headline),
        headline => (NonSuccessKind::Failure, headline.unwrap_or_else(reasons)),
    };
    let mut status = TestCaseStatus::non_success(kind);
    status.set_type(code.to_string()).set_message(message);
    status.set_description(describe::test_failures(test, tally));
    status
}

/// Keeps a run that did not really happen from showing as green.
fn run_error(reason: &str) -> TestSuite {
    let reason = printable_lines(reason);
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_message(reason.replace('\n', " ")).set_description(reason);
    let mut case = TestCase::new("Run", status);
    case.set_classname("cclcheck");
    let mut suite = TestSuite::new("cclcheck");
    suite.add_test_case(case);
    suite
}
