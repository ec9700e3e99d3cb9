//! Results in words, the same in every report.

use std::collections::BTreeMap;

use super::command;
use super::tally::{Tally, TestTally};
use crate::model::{
    Case, CaseResult, DeviceStatus, ErrCode, Failure, Finding, Gauge, Outcome, RankReport,
    RankState, RunInfo, Symptom, Timing, Timings, WrongData, byte_size, counted, indented,
    percentage, printable, rank_list,
};

/// Beyond this many ranks with wrong data, the rest are only named.
const RANKS_IN_FULL: usize = 8;
pub const STAND_IN: &str = "no GPU driver and no library named, so the CPU reference stands in";

pub fn failure_of(result: &CaseResult) -> Option<&Failure> {
    match &result.outcome {
        Outcome::Failed(failure) | Outcome::ExpectedFailure(failure, _) => Some(failure),
        _ => None,
    }
}

/// Gives one cause in one line, and prefers a rank inside a call because it says the most.
pub fn headline(failure: &Failure) -> String {
    let cause = |(report, symptom): (&RankReport, _)| {
        format!("rank {}: {}", report.rank, report.describe(symptom))
    };
    let telling = failure.causes().min_by_key(|(report, _)| !report.inside_call);
    printable(&telling.map(cause).unwrap_or_default().replace('\n', " "))
}

/// A line or more for each rank, then the logs. A timeout lists every rank on its own.
pub fn details(case: &Case, failure: &Failure) -> Vec<String> {
    let mut lines = Vec::new();
    let timed_out = failure.code() == ErrCode::Timeout;
    let (mut passed, mut cancelled, mut unlisted, mut in_full) = (vec![], vec![], vec![], 0);
    for report in &failure.ranks {
        let (rank, code) = (report.rank, failure.code_of(report));
        match &report.state {
            RankState::Cause(Symptom::WrongData(_)) if in_full == RANKS_IN_FULL => {
                unlisted.push(rank)
            }
            RankState::Cause(Symptom::WrongData(wrong)) => {
                in_full += 1;
                for data in wrong {
                    lines.push(format!("rank {rank}: {code}: {data}"));
                    lines.extend(whereabouts(case, data));
                }
            }
            RankState::Cause(symptom) => {
                lines.push(format!("rank {rank}: {code}: {}", report.describe(symptom)));
                lines.extend(stack(report, failure));
            }
            RankState::Cancelled if timed_out => lines.push(format!(
                "rank {rank}: cancelled after waiting {:.1} s {}",
                report.stalled.as_secs_f64(),
                report.whereabouts()
            )),
            RankState::Passed if timed_out => lines.push(format!("rank {rank}: {code}")),
            RankState::Cancelled => cancelled.push(rank),
            RankState::Passed => passed.push(rank),
        }
    }
    for (ranks, what) in
        [(unlisted, "wrong data too"), (cancelled, "cancelled"), (passed, "passed")]
    {
        if !ranks.is_empty() {
            lines.push(format!("{}: {what}", rank_list(&ranks)));
        }
    }
    if timed_out && failure.ranks.iter().any(|report| report.state == RankState::Cancelled) {
        let absent: Vec<u32> = failure.causes().map(|(report, _)| report.rank).collect();
        lines.push(format!("{} never arrived where the others wait", rank_list(&absent)));
    }
    lines.extend(sites(failure));
    lines.extend(failure.notes.iter().cloned());
    for log in &failure.logs {
        lines.push(format!("end of the output of {}:", rank_list(&log.ranks)));
        lines.extend(log.tail.lines().map(|line| format!("  | {line}")));
    }
    lines.iter().map(|line| indented(line)).collect()
}

/// Many ranks are often stuck in one place, which is shown once.
fn stack(report: &RankReport, failure: &Failure) -> Vec<String> {
    let mut earlier = failure.ranks.iter().take_while(|other| other.rank < report.rank);
    match earlier.find(|other| !other.stack.is_empty() && other.stack == report.stack) {
        Some(other) => vec![format!("  with the same stack as rank {}", other.rank)],
        None => report.stack.iter().map(|frame| format!("  at {frame}")).collect(),
    }
}

/// A line for each host.
fn sites(failure: &Failure) -> Vec<String> {
    let mut hosts = BTreeMap::<&str, BTreeMap<_, Vec<u32>>>::new();
    for report in &failure.ranks {
        if let Some(site) = &report.site {
            hosts.entry(&site.host).or_default().entry(&site.gpu).or_default().push(report.rank);
        }
    }
    let on_gpu = |(gpu, ranks): (&Option<(u32, String)>, Vec<u32>)| match gpu {
        Some((index, bus_id)) if bus_id.is_empty() => {
            format!("{} on GPU {index}", rank_list(&ranks))
        }
        Some((index, bus_id)) => format!("{} on GPU {index} ({bus_id})", rank_list(&ranks)),
        None => rank_list(&ranks),
    };
    let line = |(host, gpus): (_, BTreeMap<_, _>)| {
        format!("host {host}: {}", Vec::from_iter(gpus.into_iter().map(on_gpu)).join("; "))
    };
    hosts.into_iter().map(line).collect()
}

fn whereabouts(case: &Case, data: &WrongData) -> Option<String> {
    let program = case.program()?;
    let mut parts = Vec::new();
    if program.calls().nth(1).is_some() {
        let call = program.calls().nth(data.call as usize)?;
        parts.push(format!(
            "call {} ({} of {} {})",
            data.call,
            call.name(),
            call.count,
            call.datatype
        ));
    }
    parts.extend(data.place.clone());
    if data.repetition > 0 {
        parts.push(format!("repetition {}", data.repetition + 1));
    }
    if data.wrong > 1 {
        let ranges = data.ranges.iter().map(|range| match range.end - range.start {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        });
        let mut indices = format!("indices {}", ranges.collect::<Vec<_>>().join(", "));
        if data.ranges.last().is_some_and(|range| range.end <= data.last_index) {
            indices += &format!(" and more, up to {}", data.last_index);
        }
        parts.push(indices);
    }
    (!parts.is_empty()).then(|| format!("  {}", parts.join("; ")))
}

/// What a group of failures has in common.
pub fn finding_title(finding: &Finding) -> String {
    let mut title = format!("{}: {}", counted(finding.cases, "failure"), finding.signature);
    if let [rest @ .., last] = finding.common.as_slice()
        && finding.cases > 1
    {
        let rest =
            if rest.is_empty() { String::new() } else { format!("{} and ", rest.join(", ")) };
        title += &format!("; all {} have {rest}{last}", finding.cases);
    }
    if let Some(runs) = finding.runs {
        let (failed, rate) = (finding.cases, percentage(finding.cases, runs));
        title += &format!("; failed in {failed} of {runs} runs of these cases ({rate})");
    }
    title
}

/// A group of failures, and how to see it small.
pub fn finding(finding: &Finding, info: &RunInfo) -> Vec<String> {
    let mut lines = vec![finding_title(finding), format!("  first: {}", finding.first.case.id)];
    lines.extend(finding.recurrence.iter().map(|again| format!("  on fresh workers: {again}")));
    let shrunk = finding.shrunk.as_ref().and_then(|(_, result)| failure_of(result));
    lines.extend(shrunk.map(|failure| format!("  shrunk: {}", headline(failure))));
    lines.push(format!("  rerun: {}", command::rerun_finding(info, finding)));
    lines.extend(command::export_finding(info, finding).map(|it| format!("  export: {it}")));
    lines.iter().map(|line| printable(line)).collect()
}

/// Everything that went wrong in one test, for reports that have one entry a test.
pub fn test_failures(test: &TestTally, tally: &Tally) -> String {
    let mut lines = vec![test.counts.to_string()];
    let is_own =
        |it: &&Finding| tally.test(it.first.case.test()).is_none_or(|of| of.name == test.name);
    let rated = tally.findings.iter().filter(|it| it.runs.is_some()).filter(is_own);
    lines.extend(rated.map(|finding| printable(&finding_title(finding))));
    for result in &test.failures {
        let (id, Some(failure)) = (&result.case.id, failure_of(result)) else { continue };
        lines.push(format!("\n{} {}", failure.code(), printable(id)));
        lines.extend(details(&result.case, failure).iter().map(|line| format!("  {line}")));
        let again = tally.recurrences.get(id);
        lines.extend(again.map(|again| printable(&format!("  on fresh workers: {again}"))));
        lines.push(format!("  rerun: {}", printable(&command::rerun(&tally.info, result, again))));
    }
    let unlisted = test.counts.failed + test.counts.timed_out - test.failures.len() as u64;
    if unlisted > 0 {
        lines.push(format!("\nand {unlisted} more; --json lists them all"));
    }
    lines.extend(reasons(test));
    lines.join("\n")
}

pub fn reasons(test: &TestTally) -> impl Iterator<Item = String> {
    test.reasons.iter().map(|(reason, cases)| printable(&format!("{cases} {reason}")))
}

pub fn reasons_of_run(tally: &Tally) -> BTreeMap<&str, u64> {
    let mut reasons = BTreeMap::<&str, u64>::new();
    for (reason, cases) in tally.tests.iter().flat_map(|test| &test.reasons) {
        *reasons.entry(reason).or_default() += cases;
    }
    reasons
}

/// What a reader should know besides the results.
pub fn notes(tally: &Tally) -> Vec<String> {
    let cases = counted(tally.composed, "case");
    let composed = (tally.composed > 0)
        .then(|| format!("{cases} built a collective that the library lacks from other calls"));
    let warnings = tally.warnings.values().map(|(text, cases)| {
        format!("in {} that did not fail, the library warned: {text}", counted(*cases, "case"))
    });
    let all = composed
        .into_iter()
        .chain(warnings)
        .chain(tally.coverage.lines())
        .chain(tally.notes.iter().cloned());
    all.map(|note| printable(&note)).collect()
}

/// When, where and with what each run was made.
pub fn provenance(info: &RunInfo) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    for run in info.provenance.iter().filter(|run| !run.started.is_empty()) {
        let variables = run.variables.iter().map(|(name, value)| command::assignment(name, value));
        let variables = Vec::from_iter(variables).join(" ");
        facts.extend([("started", run.started.clone()), ("host", run.host.clone())]);
        facts.extend(run.library_sha256.wait().map(|hash| ("library_sha256", hash.to_owned())));
        facts.extend((!variables.is_empty()).then_some(("variables", variables)));
    }
    facts.into_iter().map(|(name, value)| (name, printable(&value))).collect()
}

/// The range of one gauge's times.
pub fn timings(timings: &Timings) -> Option<String> {
    let mut times = Vec::from_iter(timings.paths.iter().map(|path| path.median_us));
    times.sort_by(f32::total_cmp);
    let (least, most, median) = (times.first()?, times.last()?, times[times.len() / 2]);
    let place = if timings.gauge == Gauge::Own { "within a GPU" } else { "on a link" };
    let size = byte_size(timings.bytes);
    Some(format!("{size} {place}: {least:.1} to {most:.1} us, with a median of {median:.1} us"))
}

pub fn time_spent(timing: &Timing) -> String {
    let [start_up, library, harness] =
        [timing.startup, timing.library, timing.harness].map(|time| time.as_secs_f64());
    format!("start-up {start_up:.1} s, library {library:.1} s, harness {harness:.1} s")
}

/// What follows the verdict: `10 passed, 2 failed in 1.5 s`.
pub fn totals(tally: &Tally) -> String {
    let mut line = tally.counts.to_string();
    let devices = tally.info.target.devices.iter();
    let left_out = devices.filter(|it| it.status == DeviceStatus::Incompatible).count();
    for (count, what) in [
        (tally.unreached(), "not reached"),
        (tally.unexpected_passes, "passed unexpectedly"),
        (left_out as u64, "of the devices left out"),
    ] {
        if count > 0 {
            line += &format!(", {count} {what}");
        }
    }
    line + &format!(" in {:.1} s", tally.ending.elapsed.as_secs_f64())
}
