//! Failures: first in groups of one likely cause, then case by case.

use maud::{Markup, display, html};

use super::parts::{self, facts, fit, folded, lines, room, text};
use crate::model::{Case, CaseResult, Failure, Finding, Symptom, WrongData, counted};
use crate::report::{Tally, command, describe};

const MOST_STRIPS: usize = 8;
const STRIP_WIDTH: u64 = 384;

pub fn section(tally: &Tally) -> Markup {
    let failed = tally.counts.failed + tally.counts.timed_out;
    if failed == 0 {
        return Markup::default();
    }
    let groups = tally.findings.iter().map(|finding| group(finding, tally));
    let (groups, more_groups) = fit(room::GROUPS, tally.findings.len() as u64, groups);
    let cases = tally.tests.iter().flat_map(|test| &test.failures);
    let (cases, more) = fit(room::FAILED_CASES, failed, cases.filter_map(|it| case(it, tally)));
    let mut cases = html! { blockquote { (cases) (more) } };
    // A run that was cut short has no groups, so its cases are shown unfolded.
    if !groups.0.is_empty() {
        cases = folded(counted(failed, "failed case") + ", one by one", cases);
    }
    html! { h2 { "Failures" } (groups) (more_groups) (cases) }
}

fn group(finding: &Finding, tally: &Tally) -> Markup {
    let (first, failure) = (&finding.first.case, describe::failure_of(&finding.first));
    let headline = |failure| text(&describe::headline(failure));
    let logs = |failure| folded("Every rank, and the logs", details(first, failure));
    let shrunk = finding.shrunk.as_ref().and_then(|(_, result)| describe::failure_of(result));
    let rows = [
        ("First", Some(html! { code { (text(&first.id)) } })),
        ("Diagnosis", failure.map(|failure| html! { (headline(failure)) (logs(failure)) })),
        ("Where", failure.and_then(strips)),
        ("Fresh workers", finding.recurrence.as_ref().map(|again| text(&again.to_string()))),
        ("Shrunk", shrunk.map(headline)),
        ("Rerun", Some(parts::command(&command::rerun_finding(&tally.info, finding)))),
        ("Export", command::export_finding(&tally.info, finding).map(|it| parts::command(&it))),
    ];
    html! { div.group { h3 { (text(&describe::finding_title(finding))) } (facts(&rows)) } }
}

fn case(result: &CaseResult, tally: &Tally) -> Option<Markup> {
    let (id, failure) = (&result.case.id, describe::failure_of(result)?);
    let again = tally.recurrences.get(id);
    let rows = [
        ("Ranks", Some(details(&result.case, failure))),
        ("Where", strips(failure)),
        ("Fresh workers", again.map(|again| text(&again.to_string()))),
        ("Rerun", Some(parts::command(&command::rerun(&tally.info, result, again)))),
    ];
    let (code, kind) = (display(failure.code()), text(&failure.signature()));
    Some(folded(html! { (code) " " code { (text(id)) } ": " (kind) }, facts(&rows)))
}

fn details(case: &Case, failure: &Failure) -> Markup {
    lines(&describe::details(case, failure).join("\n"))
}

/// Draws a strip for each of the first few buffers that hold wrong elements.
fn strips(failure: &Failure) -> Option<Markup> {
    let buffers = Vec::from_iter(failure.causes().flat_map(|(report, symptom)| {
        let wrong = if let Symptom::WrongData(wrong) = symptom { &wrong[..] } else { &[] };
        wrong.iter().map(|data| (report.rank, data))
    }));
    let (drawn, more) = buffers.split_at(buffers.len().min(MOST_STRIPS));
    (!drawn.is_empty()).then(|| html! {
        @for (index, &(rank, data)) in drawn.iter().enumerate() {
            @if index > 0 { br; }
            (strip(data)) " " small { (caption(rank, data)) }
        }
        @if !more.is_empty() { br; small { "and " (counted(more.len() as u64, "more buffer")) } }
    })
}

fn caption(rank: u32, data: &WrongData) -> String {
    let WrongData { buffer, wrong, elements, last_index, .. } = data;
    let first = data.ranges.first().map_or(*last_index, |range| range.start);
    format!("rank {rank}, {buffer}: {wrong} of {elements} wrong, from {first} to {last_index}")
}

/// Draws the buffer from left to right, dark where it is wrong.
fn strip(data: &WrongData) -> Markup {
    // `data.strip` has 64 bits, so a buffer with fewer elements uses only some of them.
    let parts = data.elements.clamp(1, 64);
    let wrong =
        Vec::from_iter((0..parts).filter(|part| data.strip >> (part * 64 / parts) & 1 == 1));
    let edge = |part: u64| part * STRIP_WIDTH / parts;
    let marks: String = wrong
        .chunk_by(|left, right| left + 1 == *right)
        .map(|run| format!("M{} 0H{}V12H{0}z", edge(run[0]), edge(run[run.len() - 1] + 1)))
        .collect();
    html! {
        svg width=(STRIP_WIDTH) height="12" viewBox={ "0 0 " (STRIP_WIDTH) " 12" } role="img" {
            title { "The buffer from start to end, dark where elements are wrong" }
            rect width=(STRIP_WIDTH) height="12" fill="#dde3e9" {}
            path d=(marks) fill="#cf222e" {}
        }
    }
}
