//! `cclcheck run`.

use std::ops::ControlFlow;
use std::time::Instant;

use super::arguments::RunArguments;
use super::job::Job;
use super::{Exit, cluster, target};
use crate::config::{self, gtest};
use crate::model::{
    Case, CaseResult, Device, Ending, ErrCode, Event, Failure, Layout, Mode, Outcome, Phase,
    Promise, RunInfo, Sabotage, Site, Symptom, Work, counted, host_name, printable_lines,
};
use crate::plan::Plan;
use crate::report::{Console, ConsoleOptions, Reports, Verdict};
use crate::supervisor::{self, Depth, Settings};

pub const PROBE_TEST: &str = "Devices.Probe";

pub fn run(arguments: &RunArguments, reports: &mut Reports) -> Exit {
    let (start, mut job) = (Instant::now(), Job::new(arguments)?);
    if arguments.gtest.list_tests == Some(true) {
        let listing = printable_lines(&gtest::listing(&job.tests_matching()));
        return super::print(listing.trim_end()).map(|()| 0);
    }
    if let Some(Some(color)) = arguments.gtest.color {
        colored::control::set_override(color);
    }
    let (show_names, show_timing) = (job.variables.show_names, job.variables.show_timing);
    reports.add(Console::new(ConsoleOptions { is_bench: false, show_names, show_timing }));
    catch_interrupts()?;

    let mut target = target::probe(&job.settings, Depth::ToRun)?;
    let plan = job.plan_with_cases(&target)?;
    let mut notes = job.notes(&plan);
    notes.iter().for_each(|note| super::warn(note));
    notes.extend(job.variables.warnings.iter().cloned().chain(job.disabled_note()));
    let preludes = job.settings.preludes.len() as u64;
    notes.extend((preludes > 0).then(|| {
        format!("{} that had come before the failures ran again too", counted(preludes, "case"))
    }));
    job.confirm(&target)?;
    check_sabotage(&job.settings.sabotage, &plan)?;
    cluster::assemble(&mut job.settings, &mut target, plan.cases())?;
    let repeats = arguments.gtest.repeat.map_or(1, |count| u64::try_from(count).unwrap_or(1 << 32));
    let (seeds, seed) = (&arguments.selection.seeds, job.settings.seed);
    let in_round = |case: Case, round: u64| {
        let own = seeds.get(&case.id).map_or(0, |own| own.wrapping_sub(seed));
        Case { round: round.wrapping_add(own), ..case }
    };
    let cases = (0..repeats).flat_map(|round| plan.cases().map(move |case| in_round(case, round)));
    let info = job.info(&target, &plan, repeats);
    execute(reports, &info, &notes, &job.settings, cases, start);
    exit_of(reports)
}

/// A mishap that never strikes would look like one that the supervisor missed.
fn check_sabotage(mishaps: &[Sabotage], plan: &Plan) -> Result<(), String> {
    let can_strike = |planted: &Sabotage| {
        let has_rank = |case: &Case| planted.rank < case.layout.ranks;
        plan.cases().any(|case| has_rank(&case) && case.id.contains(&planted.filter))
    };
    match mishaps.iter().find(|planted| !can_strike(planted)) {
        Some(idle) => Err(format!("--sabotage {idle}: no selected case has that rank and id")),
        None => Ok(()),
    }
}

pub fn catch_interrupts() -> Result<(), String> {
    supervisor::catch_interrupts(config::launchers_variable())
        .map_err(|error| format!("cannot catch signals: {error}"))
}

/// A report that could not be written spoils a pass, but does not hide a failure.
pub fn exit_of(reports: &Reports) -> Exit {
    let verdict = reports.tally().map_or(Verdict::NothingRan, |tally| tally.verdict());
    match (reports.error(), verdict) {
        (Some(error), Verdict::Ran(ErrCode::Fail | ErrCode::Timeout) | Verdict::Interrupted(_)) => {
            super::warn(error);
            Ok(verdict.exit_code())
        }
        (Some(error), _) => Err(error.to_owned()),
        (None, verdict) => Ok(verdict.exit_code()),
    }
}

/// Runs the cases and tells the reports, from the first event to the last.
pub fn execute(
    reports: &mut Reports,
    info: &RunInfo,
    notes: &[String],
    settings: &Settings,
    cases: impl Iterator<Item = Case>,
    start: Instant,
) {
    begin(reports, info, notes);
    let mut flaw = None;
    if reports.error().is_none() && (!settings.fail_fast || info.target.faulty_devices().is_empty())
    {
        let ran = supervisor::run(cases, &info.target, settings, &mut |event| {
            reports.event(&event);
            reports.error().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
        });
        let is_unharmed = reports.tally().is_some_and(|tally| {
            tally.counts.passed > 0 && tally.counts.passed == tally.counts.executed()
        });
        let idle = settings.sabotage.first().filter(|_| is_unharmed);
        flaw = ran.err().or(idle.map(|idle| format!("--sabotage {idle} never struck")));
    }
    let (elapsed, interrupted) = (start.elapsed(), supervisor::interruption());
    reports.event(&Event::Finished(&Ending { elapsed, interrupted, flaw }));
}

/// The events that come before the first case.
pub fn begin(reports: &mut Reports, info: &RunInfo, notes: &[String]) {
    reports.event(&Event::Started(info));
    notes.iter().for_each(|note| reports.event(&Event::Note(note)));
    for (host, device) in info.target.faulty_devices() {
        reports.event(&Event::Case(&failed_probe(host, device)));
    }
}

fn failed_probe(host: Option<&str>, device: &Device) -> CaseResult {
    let Device { index, properties, problem, .. } = device;
    let id =
        format!("{PROBE_TEST}/{}device{index}", host.map_or(String::new(), |it| format!("{it}/")));
    let detail = format!("device {index}: {}", problem.as_deref().unwrap_or_default());
    let symptom = Symptom::Broken { promise: Promise::GpuWorks, detail };
    let mut failure = Failure::without_workers(Phase::Probe, symptom);
    let (host, gpu) =
        (host.map_or_else(host_name, str::to_owned), (*index, properties.bus_id.clone()));
    failure.ranks[0].site = Some(Site { host, gpu: Some(gpu) });
    let case = Case::new(id, Layout::new(Mode::Single, 1), Work::Probe);
    CaseResult { is_extra: true, ..CaseResult::new(case, Outcome::Failed(failure)) }
}
