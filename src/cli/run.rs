//! `cclcheck run`.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Instant;

use super::arguments::RunArguments;
use super::job::{self, Job};
use super::{Exit, cluster, outputs};
use crate::config::gtest;
use crate::model::{Case, Ending, ErrCode, Event, LibraryChoice, RunInfo, Sabotage, printable};
use crate::plan::Plan;
use crate::report::{Console, ConsoleOptions, Reports, Verdict};
use crate::supervisor::{self, Depth, Settings};

pub fn run(arguments: RunArguments) -> Exit {
    if arguments.gtest.list_tests == Some(true) {
        let tests = Job::new(&arguments)?.tests_matching(arguments.gtest.filter.as_deref());
        return super::print(printable(&gtest::listing(&tests)).trim_end()).map(|()| 0);
    }
    let mut reports = Reports::default();
    run_into(&mut reports, &arguments).inspect_err(|reason| reports.could_not_run(reason))
}

fn run_into(reports: &mut Reports, arguments: &RunArguments) -> Exit {
    let start = Instant::now();
    let mut inputs: Vec<PathBuf> = arguments.selection.suites.iter().map(PathBuf::from).collect();
    inputs.extend(arguments.selection.msccl.iter().map(PathBuf::from));
    inputs.extend(arguments.target.expected_failures.iter().cloned());
    if let Some(LibraryChoice::Path(path)) = &arguments.target.library {
        inputs.push(path.into());
    }
    outputs::open(reports, &arguments.reports, arguments.gtest.output.as_deref(), &inputs)?;
    if arguments.gtest.output.is_none()
        && std::env::var_os("GTEST_OUTPUT").is_some_and(|value| !value.is_empty())
    {
        super::warn("GTEST_OUTPUT counts only without a subcommand; use --junit");
    }
    if let Some(Some(color)) = arguments.gtest.color {
        colored::control::set_override(color);
    }
    let mut job = Job::new(arguments)?;
    let (show_names, show_timing) = (job.variables.show_names, job.variables.show_timing);
    reports.add(Console::new(ConsoleOptions { is_bench: false, show_names, show_timing }));
    catch_interrupts()?;

    let mut target = job::probe(&job.settings, Depth::ToRun)?;
    let plan = job.plan_with_cases(&target)?;
    check_sabotage(&job.settings.sabotage, &plan)?;
    cluster::assemble(&mut job.settings, &mut target, plan.cases())?;
    let repeats = arguments.gtest.repeat.map_or(1, |count| u64::try_from(count).unwrap_or(1 << 32));
    let cases = (0..repeats).flat_map(|round| plan.cases().map(move |case| Case { round, ..case }));
    let verdict = execute(reports, &job.info(&target, &plan, repeats), &job.settings, cases, start);
    exit_of(reports, verdict)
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
    supervisor::catch_interrupts().map_err(|error| format!("cannot catch signals: {error}"))
}

/// A report that could not be written spoils a pass, but does not hide a failure.
pub fn exit_of(reports: &Reports, verdict: Verdict) -> Exit {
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
    settings: &Settings,
    cases: impl Iterator<Item = Case>,
    start: Instant,
) -> Verdict {
    let mut sink = |event: Event| {
        reports.event(&event);
        if reports.error().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    if sink(Event::Started(info)).is_continue() {
        supervisor::run(cases, &info.target, settings, &mut sink);
    }
    let ending = Ending { elapsed: start.elapsed(), interrupted: supervisor::interruption() };
    reports.event(&Event::Finished(&ending));
    reports.tally().map_or(Verdict::NothingRan, |tally| tally.verdict())
}
