//! Replays stored runs to the reports as if they were one run.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use super::Reports;
use super::stored::{self, Details, Line, Start, Status, StoredCase};
use crate::model::{
    Call, Case, CaseResult, Collective, Ending, Event, Failure, Finding, Layout, LibraryInfo, Mode,
    Named, Outcome, Phase, Program, RankReport, RankState, Recurrence, RunInfo, Site, Symptom,
    Target, View, Work,
};

const NOT_RUN: &str = "not run: ";

pub fn merge(paths: &[PathBuf], reports: &mut Reports) -> Result<(), String> {
    // All are read before anything is reported, and a pipe can be read only once.
    let mut lines = Vec::new();
    let wholeness = stored::read_lines(paths, |line| {
        lines.push(line);
        Ok(())
    })?;
    if let Some(shard) = &wholeness.repeated_shard {
        return Err(format!("the shard {shard} is there twice"));
    }
    let gap = wholeness.gap().map(|gap| format!("a run {gap}"));
    let flaw = gap.or(wholeness.missing_shard().map(|it| format!("the shard {it} is missing")));
    let Some(info) = joined_info(&lines)? else {
        return Err(flaw.unwrap_or("the files hold no run".to_owned()));
    };
    reports.event(&Event::Started(&info));
    let mut ending = Ending { flaw, ..Ending::default() };
    let (mut failures, mut recurrences) = (HashMap::new(), HashMap::new());
    for line in lines {
        match line {
            Line::Layout { layout, variables } => {
                reports.event(&Event::Layout(&layout, &variables))
            }
            Line::Case(case) => {
                let result = result_of(*case);
                reports.event(&Event::Case(&result));
                if matches!(result.outcome, Outcome::Failed(_)) {
                    failures.insert(result.case.id.clone(), result);
                }
            }
            Line::Rerun { id, recurrence, detail } => {
                let recurrence = Recurrence::Stored { word: recurrence, detail };
                reports.event(&Event::Rerun(&id, &recurrence));
                recurrences.insert(id, recurrence);
            }
            Line::Group(group) if let Some(mut first) = failures.get(&group.first).cloned() => {
                first.stored_rerun = group.rerun.or(group.shrunk).or(first.stored_rerun);
                reports.event(&Event::Finding(&Finding {
                    signature: group.kind,
                    cases: group.cases,
                    runs: group.runs,
                    common: group.common,
                    first,
                    recurrence: recurrences.get(&group.first).cloned(),
                    shrunk: None,
                }));
            }
            Line::Note { message } => reports.event(&Event::Note(&message)),
            Line::Timings(timings) => reports.event(&Event::Timings(&timings)),
            Line::Suspect(suspect) => reports.event(&Event::Suspect(&suspect)),
            Line::End(end) => ending.elapsed += time(end.seconds),
            _ => {}
        }
    }
    reports.event(&Event::Finished(&ending));
    Ok(())
}

/// The time is capped so that a sum of times cannot overflow.
fn time(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.min(1e9)).unwrap_or_default()
}

fn joined_info(lines: &[Line]) -> Result<Option<RunInfo>, String> {
    let mut joined: Option<RunInfo> = None;
    // Each test's planned and stored cases, as not every start says what was planned.
    let mut tests = BTreeMap::<&str, (u64, u64)>::new();
    for line in lines {
        match line {
            Line::Start(start) => {
                let info = info_of(start)?;
                let library = |info: &RunInfo| {
                    format!("{} {}", info.target.library.flavor, info.target.library.version)
                };
                let whole = joined.get_or_insert_with(|| info.clone());
                let (ours, theirs) = (library(whole), library(&info));
                if ours != theirs {
                    return Err(format!("the runs are of different libraries: {ours}, {theirs}"));
                }
                whole.provenance.extend(start.runs.iter().cloned());
                let mut hashes = whole.provenance.iter().flat_map(|run| run.library_sha256.wait());
                if let Some(first) = hashes.next()
                    && let Some(other) = hashes.find(|&other| other != first)
                {
                    return Err(format!(
                        "the runs are of different library files: {first}, {other}"
                    ));
                }
                whole.stand_in |= info.stand_in;
                for (name, &cases) in start.tests.iter().filter(|(_, cases)| **cases > 0) {
                    let planned = &mut tests.entry(name).or_default().0;
                    *planned = planned.saturating_add(cases).min(u32::MAX.into());
                }
            }
            Line::Case(case) if !case.more.extra => {
                tests.entry(case.id.split('/').next().unwrap_or_default()).or_default().1 += 1;
            }
            Line::End(end) if let Some(whole) = &mut joined => {
                whole.choices.extend(end.reached.iter().chain(&end.never_reached).cloned());
            }
            _ => {}
        }
    }
    let tests = tests.into_iter().map(|(name, (planned, seen))| (name.into(), planned.max(seen)));
    Ok(joined.map(|info| RunInfo { tests: tests.collect(), ..info }))
}

fn info_of(start: &Start) -> Result<RunInfo, String> {
    let (Some(library), Some(runtime), Some(fp8)) = (&start.library, start.runtime, start.fp8)
    else {
        return Err("these are verdicts of `msccl check`, which has a --junit of its own".into());
    };
    let library = LibraryInfo {
        path: library.path.clone(),
        flavor: library.name,
        version: library.version.parse()?,
        features: library.features.clone(),
        stamp: None,
        sha256: None.into(),
    };
    let (devices, tasks) = (start.devices.clone(), start.tasks.clone());
    let fp8_doubt = start.fp8_doubt.clone();
    let (tests, is_open_ended, command, suite_words, provenance) = Default::default();
    Ok(RunInfo {
        target: Target { library, runtime, fp8, fp8_doubt, devices, tasks },
        stand_in: start.stand_in,
        choices: Vec::new(),
        seed: start.seed,
        tests,
        is_open_ended,
        command,
        suite_words,
        provenance,
    })
}

fn result_of(StoredCase { id, status, more }: StoredCase) -> CaseResult {
    let case = case_of(id, &more);
    let mut ranks = Vec::from_iter(more.ranks.into_iter().map(report_of));
    if !ranks.iter().any(|report| matches!(report.state, RankState::Cause(_))) {
        let unknown = Symptom::Harness(more.message.unwrap_or_default());
        ranks.push(RankReport::new(0, RankState::Cause(unknown), Phase::Idle));
    }
    let (failure, reason) = (Failure { ranks, logs: more.logs, notes: more.notes }, more.reason);
    let reason = reason.unwrap_or_default();
    let outcome = match status {
        Status::Success => Outcome::Passed,
        Status::Skip if more.not_run => Outcome::NotRun(reason.replacen(NOT_RUN, "", 1)),
        Status::Skip => Outcome::Skipped(reason),
        Status::ExpectedFail => Outcome::ExpectedFailure(failure, reason),
        Status::Fail | Status::Timeout => Outcome::Failed(failure),
    };
    let mut result = CaseResult {
        composed: more.composed,
        measurement: more.bench,
        unexpected_pass: more.unexpected_pass,
        warnings: more.warnings,
        choices: more.choices,
        is_extra: more.extra,
        stored_rerun: Some(more.rerun.unwrap_or_default()),
        ..CaseResult::new(case, outcome)
    };
    result.timing.library = time(more.seconds);
    result
}

/// Rebuilds only those parts of a case that the reports show.
fn case_of(id: String, more: &Details) -> Case {
    fn named<T: Named>(id: &str) -> Option<T> {
        let mut tokens = id.split(['/', '.']);
        tokens.find_map(|token| T::ALL.iter().copied().find(|value| value.name() == token))
    }
    let number =
        |prefix: &str| id.split('/').find_map(|it| it.strip_prefix(prefix)?.parse::<u64>().ok());
    let ranks = number("r").unwrap_or(1) as u32;
    let layout = Layout::new(named(&id).unwrap_or(Mode::Single), ranks);
    let in_id = || Some((named::<Collective>(&id)?, named(&id)?, number("n")?));
    let calls = if more.calls.is_empty() { Vec::from_iter(in_id()) } else { more.calls.clone() };
    let call = |(collective, datatype, count)| {
        let plain = Call::new(collective);
        let (op, root) = (named(&id).unwrap_or(plain.op), number("root").unwrap_or(0) as u32);
        let view = id.contains("/inplace").then_some(View::of(0));
        Call { datatype, count, op, root, input: view, output: view, ..plain }
    };
    let program = Program::of(calls.into_iter().map(call).collect());
    Case::new(id, layout, Work::Program(program.into()))
}

fn report_of(rank: stored::Rank) -> RankReport {
    let state = match rank.symptom {
        Some(symptom) => RankState::Cause(symptom),
        None if rank.role == "passed" => RankState::Passed,
        None => RankState::Cancelled,
    };
    RankReport {
        rank: rank.rank,
        state,
        phase: rank.phase,
        last_call: rank.last_call,
        inside_call: rank.inside_call,
        runtime_call: rank.runtime_call,
        stalled: time(rank.stalled_seconds),
        waiting_for: rank.waiting_for,
        stack: rank.stack,
        site: rank.host.map(|host| Site { host, gpu: rank.device.zip(rank.bus_id) }),
    }
}
