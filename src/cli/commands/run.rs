//! `cclcheck run`.

use std::time::Instant;

use crate::cli::args::RunArguments;
use crate::cli::cluster;
use crate::cli::execute::execute;
use crate::cli::exit::{Exit, exit_of, print, warn};
use crate::cli::job::Job;
use crate::cli::start_up::Purpose;
use crate::config::gtest;
use crate::model::{Case, Sabotage, counted, printable_lines};
use crate::plan::Plan;
use crate::report::Reports;

pub fn run(arguments: &RunArguments, reports: &mut Reports) -> Exit {
    let mut job = Job::new(Purpose::Run, arguments)?;
    if arguments.gtest.list_tests == Some(true) {
        let listing = printable_lines(&gtest::listing(&job.tests_matching()));
        return print(listing.trim_end()).map(|()| 0);
    }
    if let Some(Some(color)) = arguments.gtest.color {
        colored::control::set_override(color);
    }
    reports.add(job.start.console());
    let mut target = job.start.target()?;
    let plan = job.plan_with_cases(&target)?;
    let mut notes = job.notes(&plan);
    notes.iter().for_each(|note| warn(note));
    notes.extend(job.start.variables.warnings.iter().cloned().chain(job.disabled_note()));
    let preludes = job.start.settings.preludes.len() as u64;
    notes.extend((preludes > 0).then(|| {
        format!("{} that had come before the failures ran again too", counted(preludes, "case"))
    }));
    check_sabotage(&job.start.settings.sabotage, &plan)?;
    cluster::assemble(&mut job.start.settings, &mut target, plan.cases())?;
    let repeats = arguments.gtest.repeat.map_or(1, |count| u64::try_from(count).unwrap_or(1 << 32));
    let mut info = job.info(&target, &plan, repeats);
    let settings = &mut job.start.settings;
    let is_repeated = repeats > 1 || arguments.duration.is_some();
    settings.cases_a_round = is_repeated.then(|| plan.tests().iter().map(|test| test.cases).sum());
    if let Some(duration) = arguments.duration {
        (settings.until, info.is_open_ended) = (Some(Instant::now() + duration), true);
        info.tests.iter_mut().for_each(|(_, planned)| *planned = 0);
    }
    let repeats = if info.is_open_ended { u64::MAX } else { repeats };
    let first = arguments.round.unwrap_or(0);
    let (seeds, seed) = (&arguments.selection.seeds, job.start.settings.seed);
    let in_round = |case: Case, round: u64| {
        let own = seeds.get(&case.id).map_or(0, |own| own.wrapping_sub(seed));
        Case { round: round.wrapping_add(first).wrapping_add(own), ..case }
    };
    let cases = (0..repeats).flat_map(|round| plan.cases().map(move |case| in_round(case, round)));
    execute(reports, &info, &notes, &job.start, cases, plan.samples());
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
