//! Failures: first in groups of one likely cause, then case by case.

use super::markup::{self, facts, fit, folded, lines, room, text};
use crate::model::{CaseResult, Failure, Finding, Symptom, WrongData, counted};
use crate::report::{Tally, command, describe};

const MOST_STRIPS: usize = 8;
const STRIP_WIDTH: u64 = 384;

pub fn section(tally: &Tally) -> String {
    let failed = tally.counts.failed + tally.counts.timed_out;
    if failed == 0 {
        return String::new();
    }
    let groups = tally.findings.iter().map(|finding| group(finding, tally));
    let (groups, more_groups) = fit(room::GROUPS, tally.findings.len() as u64, groups);
    let cases = tally.tests.iter().flat_map(|test| &test.failures);
    let (cases, more_cases) = fit(room::FAILED_CASES, failed, cases.map(|one| case(one, tally)));
    let mut cases = format!("<blockquote>\n{cases}{more_cases}</blockquote>\n");
    // A run that was cut short has no groups.
    if !groups.is_empty() {
        cases = folded(&format!("{}, one by one", counted(failed, "failed case")), &cases);
    }
    format!("<h2>Failures</h2>\n{groups}{more_groups}{cases}")
}

fn group(finding: &Finding, tally: &Tally) -> String {
    let first = &finding.first;
    let mut rows = vec![("First", format!("<code>{}</code>", text(&first.case.id)))];
    if let Some(failure) = describe::failure_of(first) {
        let whole =
            folded("Every rank, and the logs", &lines(describe::details(&first.case, failure)));
        rows.push(("Diagnosis", text(&describe::headline(failure)) + &whole));
        rows.extend(strips(failure).map(|strips| ("Where", strips)));
    }
    rows.extend(finding.recurrence.iter().map(|again| ("Fresh workers", text(&again.to_string()))));
    let shrunk = finding.shrunk.as_ref().and_then(|(_, result)| describe::failure_of(result));
    rows.extend(shrunk.map(|failure| ("Shrunk", text(&describe::headline(failure)))));
    rows.push(("Rerun", markup::command(&command::rerun_finding(&tally.info, finding))));
    let title = text(&describe::finding_title(finding));
    format!("<div class=\"group\"><h3>{title}</h3>\n{}</div>\n", facts(&rows))
}

fn case(result: &CaseResult, tally: &Tally) -> String {
    let (id, Some(failure)) = (&result.case.id, describe::failure_of(result)) else {
        return String::new();
    };
    let mut rows = vec![("Ranks", lines(describe::details(&result.case, failure)))];
    rows.extend(strips(failure).map(|strips| ("Where", strips)));
    let again = tally.recurrences.get(id);
    rows.extend(again.map(|again| ("Fresh workers", text(&again.to_string()))));
    rows.push(("Rerun", markup::command(&command::rerun(&tally.info, result, again))));
    let (code, kind) = (failure.code(), text(&failure.signature()));
    folded(&format!("{code} <code>{}</code>: {kind}", text(id)), &facts(&rows))
}

/// A strip for each of the first few buffers that hold wrong elements.
fn strips(failure: &Failure) -> Option<String> {
    let buffers = failure.causes().flat_map(|(report, symptom)| {
        let wrong = if let Symptom::WrongData(wrong) = symptom { &wrong[..] } else { &[] };
        wrong.iter().map(|data| (report.rank, data))
    });
    let mut drawn: Vec<String> = buffers
        .map(|(rank, data)| {
            let WrongData { buffer, wrong, elements, last_index, .. } = data;
            let first_index = data.ranges.first().map_or(*last_index, |range| range.start);
            format!(
                "{} <small>rank {rank}, {buffer}: {wrong} of {elements} wrong, \
                 from {first_index} to {last_index}</small>",
                strip(data)
            )
        })
        .collect();
    if let Some(more @ 1..) = drawn.len().checked_sub(MOST_STRIPS) {
        drawn.truncate(MOST_STRIPS);
        drawn.push(format!("<small>and {}</small>", counted(more as u64, "more buffer")));
    }
    (!drawn.is_empty()).then(|| drawn.join("<br>\n"))
}

/// The buffer from left to right, dark where it is wrong.
fn strip(data: &WrongData) -> String {
    // With fewer than 64 elements, each has a part of its own, and some bits stand for none.
    let parts = data.elements.clamp(1, 64);
    let wrong =
        Vec::from_iter((0..parts).filter(|part| data.strip >> (part * 64 / parts) & 1 == 1));
    let edge = |part: u64| part * STRIP_WIDTH / parts;
    let marks: String = wrong
        .chunk_by(|left, right| left + 1 == *right)
        .map(|run| format!("M{} 0H{}V12H{0}z", edge(run[0]), edge(run[run.len() - 1] + 1)))
        .collect();
    format!(
        "<svg width=\"{STRIP_WIDTH}\" height=\"12\" viewBox=\"0 0 {STRIP_WIDTH} 12\" role=\"img\">\
         <title>The buffer from start to end, dark where elements are wrong</title>\
         <rect width=\"{STRIP_WIDTH}\" height=\"12\" fill=\"#dde3e9\"/>\
         <path d=\"{marks}\" fill=\"#cf222e\"/></svg>"
    )
}
