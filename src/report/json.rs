//! JSON Lines, written as the run goes. docs/reports.md has the format.

use std::io;

use serde_json::{Value, json};

use super::tally::Tally;
use super::{Message, Output, ReportFile, command, describe};
use crate::model::{
    CaseResult, Ending, ErrCode, Event, Failure, Finding, Imported, LibraryInfo, Outcome,
    RankReport, RankState, Recurrence, RunInfo, Target, host_name,
};

pub const FORMAT_VERSION: u32 = 1;

pub struct JsonLines(pub ReportFile);

impl Output for JsonLines {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        let mut write = |line: Value| self.0.append(format!("{line}\n").as_bytes());
        match message {
            Message::Run(event, tally) => write(line(event, tally)),
            Message::Checked(verdicts) => verdicts.json().try_for_each(write),
            Message::Devices(target) => write(devices(target)),
            Message::Imported(imported) => import(imported).try_for_each(write),
            Message::CouldNotRun(reason, exit_code) => {
                write(json!({"event": "error", "message": reason, "exit_code": exit_code}))
            }
        }
    }
}

fn line(event: &Event, tally: &Tally) -> Value {
    match event {
        Event::Started(info) => start(info, tally.planned),
        Event::Layout(layout, variables) => {
            json!({"event": "layout", "layout": layout, "variables": variables})
        }
        Event::Case(result) => case(result, &tally.info),
        Event::Rerun(id, again) => {
            json!({"event": "rerun", "id": id, "recurrence": again.word(), "detail": again.to_string()})
        }
        Event::Note(note) => json!({"event": "note", "message": note}),
        Event::Finding(group) => finding(group, &tally.info),
        Event::Timings(timings) => tagged("timings", json!(timings)),
        Event::Suspect(suspect) => tagged("suspect", json!(suspect)),
        Event::Finished(ending) => end(ending, tally),
    }
}

fn tagged(event: &str, fields: Value) -> Value {
    let fields = fields.as_object().cloned().unwrap_or_default();
    Value::Object([("event".to_owned(), json!(event))].into_iter().chain(fields).collect())
}

fn library(library: &LibraryInfo) -> Value {
    json!({
        "name": library.flavor,
        "path": library.path,
        "version": library.version.to_string(),
        "features": library.features,
    })
}

fn devices(target: &Target) -> Value {
    json!({
        "event": "devices",
        "format": FORMAT_VERSION,
        "cclcheck": env!("CARGO_PKG_VERSION"),
        "host": host_name(),
        "library": library(&target.library),
        "runtime": target.runtime,
        "fp8": target.fp8,
        "fp8_doubt": target.fp8_doubt,
        "devices": target.devices,
    })
}

fn import(imported: &Imported) -> impl Iterator<Item = Value> {
    let mut first = tagged("import", json!(imported));
    first["format"] = json!(FORMAT_VERSION);
    first["cclcheck"] = json!(env!("CARGO_PKG_VERSION"));
    first["exit_code"] = json!(imported.exit_code());
    let suspects = (1..).zip(&imported.jobs).flat_map(|(number, job)| {
        job.suspects.iter().map(move |suspect| {
            let mut line = tagged("suspect", json!(suspect));
            line["job"] = json!(number);
            line
        })
    });
    std::iter::once(first).chain(suspects)
}

fn end(ending: &Ending, tally: &Tally) -> Value {
    let mut line = json!({
        "event": "end",
        "verdict": tally.verdict().to_string(),
        "exit_code": tally.verdict().exit_code(),
        "counts": tally.counts,
        "not_reached": tally.unreached(),
        "error": ending.flaw,
        "seconds": ending.elapsed.as_secs_f64(),
    });
    if !tally.coverage.reached.is_empty() {
        line["reached"] = json!(tally.coverage.reached);
        line["never_reached"] = json!(tally.coverage.never_reached);
    }
    line
}

fn start(info: &RunInfo, planned: u64) -> Value {
    let target = &info.target;
    let tests = info.tests.iter().map(|(name, cases)| (name.clone(), json!(cases)));
    json!({
        "event": "start",
        "format": FORMAT_VERSION,
        "merged": info.command.is_empty(),
        "cclcheck": env!("CARGO_PKG_VERSION"),
        "library": library(&target.library),
        "stand_in": info.stand_in,
        "runtime": target.runtime,
        "fp8": target.fp8,
        "fp8_doubt": target.fp8_doubt,
        "devices": target.devices,
        "tasks": target.tasks,
        "seed": info.seed,
        "cases": planned,
        "tests": serde_json::Map::from_iter(tests),
        "runs": info.provenance,
    })
}

fn case(result: &CaseResult, info: &RunInfo) -> Value {
    let mut line = json!({
        "event": "case",
        "id": result.case.id,
        "status": result.outcome.status(),
        "seconds": result.timing.total().as_secs_f64(),
    });
    if let Some(program) = result.case.program() {
        let calls = program.calls().map(|call| json!([call.collective, call.datatype, call.count]));
        line["calls"] = calls.collect();
    }
    if !result.warnings.is_empty() {
        line["warnings"] = json!(result.warnings);
    }
    if !result.choices.is_empty() {
        line["choices"] = json!(result.choices);
    }
    if result.is_extra {
        line["extra"] = json!(true);
    }
    if let Some(measurement) = &result.measurement {
        line["bench"] = json!(measurement);
    }
    if result.composed {
        line["composed"] = json!(true);
    }
    if let Some(reason) = &result.unexpected_pass {
        line["unexpected_pass"] = json!(reason);
    }
    match &result.outcome {
        Outcome::Passed => line["code"] = json!(ErrCode::Success),
        Outcome::Skipped(reason) | Outcome::ExpectedFailure(_, reason) => {
            line["reason"] = json!(reason)
        }
        Outcome::NotRun(reason) => {
            line["reason"] = json!(format!("not run: {reason}"));
            line["not_run"] = json!(true);
        }
        Outcome::Failed(_) => {}
    }
    if let Some(failure) = describe::failure_of(result) {
        line["code"] = json!(failure.code());
        line["kind"] = json!(failure.signature());
        line["message"] = json!(describe::headline(failure));
        line["ranks"] = failure.ranks.iter().map(|report| rank(report, failure)).collect();
        line["logs"] = json!(failure.logs);
        line["notes"] = json!(failure.notes);
        line["rerun"] = json!(command::rerun(info, result, None));
    }
    line
}

fn rank(report: &RankReport, failure: &Failure) -> Value {
    let (role, symptom) = match &report.state {
        RankState::Passed => ("passed", None),
        RankState::Cancelled => ("cancelled", None),
        RankState::Cause(symptom) => ("cause", Some(symptom)),
    };
    let gpu = report.site.as_ref().and_then(|site| site.gpu.as_ref());
    let mut line = json!({
        "rank": report.rank,
        "host": report.site.as_ref().map(|site| &site.host),
        "device": gpu.map(|(index, _)| index),
        "bus_id": gpu.map(|(_, bus_id)| bus_id),
        "code": failure.code_of(report),
        "role": role,
        "phase": report.phase,
        "last_call": report.last_call,
        "inside_call": report.inside_call,
        "runtime_call": report.runtime_call,
        "waiting_for": report.waiting_for,
        "stalled_seconds": report.stalled.as_secs_f64(),
        "symptom": symptom,
    });
    if !report.stack.is_empty() {
        line["stack"] = json!(report.stack);
    }
    line
}

fn finding(finding: &Finding, info: &RunInfo) -> Value {
    json!({
        "event": "group",
        "kind": finding.signature,
        "cases": finding.cases,
        "runs": finding.runs,
        "common": finding.common,
        "first": finding.first.case.id,
        "recurrence": finding.recurrence.as_ref().map(Recurrence::word),
        "rerun": command::rerun_finding(info, finding),
        "shrunk": finding.shrunk.as_ref().map(|(case, _)| command::run_inline(info, case)),
    })
}
