//! `cclcheck health`: accepts a node or a cluster, or names its sick parts.

mod inventory;
mod live;

use std::path::Path;

use crate::cli::args::HealthArguments;
use crate::cli::cluster;
use crate::cli::execute::{as_value, begin, run_info, unnoticed_harm};
use crate::cli::exit::{Exit, exit_of, warn};
use crate::cli::start_up::{Purpose, StartUp};
use crate::health::{Baseline, Exam, Roster, TESTS};
use crate::model::{
    Case, CaseResult, Ending, Event, Failure, Layout, Mode, Outcome, Phase, Promise, Suspect,
    Symptom, Work,
};
use crate::report::{Line, Reports, read_lines};
use crate::supervisor::{self, Session};
use live::Live;

const RANKS_ON_A_CPU: u32 = 8;

pub fn health(arguments: &HealthArguments, reports: &mut Reports) -> Exit {
    let mut start = StartUp::new(Purpose::Health, &arguments.target, arguments.seed)?;
    if !std::mem::take(&mut start.settings.expected_failures).is_empty() {
        warn("`health` accepts no failure, so expected failures have no effect on it");
    }
    let (ranks, _) =
        start.ranks_and_modes(arguments.ranks.map(|it| vec![it]), Some(vec![Mode::Processes]))?;
    reports.add(start.console());
    let mut target = start.target()?;
    // Only the leader makes up probes, so there is no plan to agree on.
    cluster::assemble(&mut start.settings, &mut target, std::iter::empty())?;
    let ranks = ranks.map(|it| it[0]).or(target.gpus().map(|gpus| gpus.max(2)));
    let layout = Layout::new(Mode::Processes, ranks.or(arguments.gpus).unwrap_or(RANKS_ON_A_CPU));
    let session = Session::new(&layout, &target, &start.settings)?;
    let roster = inventory::roster(session.sites(), &target);
    let baseline = arguments.baseline.as_ref().map(|path| baseline(path, &roster)).transpose()?;

    let tests = TESTS.iter().filter(|&&test| layout.ranks > 1 || test != TESTS[1]);
    let tests = tests.map(|&test| (test.to_owned(), 0)).collect();
    let mut info = run_info("health", &start.settings, &target, tests, arguments.words());
    info.is_open_ended = true;
    begin(reports, &info, &inventory::left_out(session.sites(), &target));
    reports.event(&Event::Layout(&layout, session.variables()));
    let mut suspects = inventory::absent(arguments.gpus, session.sites(), &target);

    let mut live = Live::new(session, &layout, reports);
    let outcome = Exam::new(&roster, baseline.as_ref(), start.settings.seed)
        .run(&mut live, arguments.duration);
    let flaw = live.end();
    suspects.extend(outcome.suspects);
    outcome.notes.iter().for_each(|note| reports.event(&Event::Note(note)));
    outcome.timings.iter().for_each(|timings| reports.event(&Event::Timings(timings)));
    for (number, suspect) in (1..).zip(&suspects) {
        reports.event(&Event::Case(&as_failed_case(number, suspect, &layout)));
        reports.event(&Event::Suspect(suspect));
    }
    let is_unharmed = reports.tally().is_some_and(|it| it.counts.passed == it.counts.executed());
    let flaw = flaw.or(unnoticed_harm(&start.settings).filter(|_| is_unharmed));
    let (elapsed, interrupted) = (start.began.elapsed(), supervisor::interruption());
    reports.event(&Event::Finished(&Ending { elapsed, interrupted, flaw }));
    exit_of(reports)
}

impl HealthArguments {
    /// Those that make the same run again.
    fn words(&self) -> Vec<String> {
        let options = [
            ("--for", self.duration.map(|time| format!("{}s", time.as_secs_f64()))),
            ("--gpus", self.gpus.map(|gpus| gpus.to_string())),
            ("--ranks", self.ranks.map(|ranks| ranks.to_string())),
            ("--baseline", self.baseline.as_ref().map(|it| as_value(&it.display().to_string()))),
        ];
        let given = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
        given.flatten().collect()
    }
}

fn baseline(path: &Path, roster: &Roster) -> Result<Baseline, String> {
    let (mut timings, mut has_failed) = (Vec::new(), false);
    let wholeness = read_lines(&[path], |line| {
        match line {
            Line::Timings(own) => timings.push(own),
            Line::End(end) => has_failed |= end.exit_code != 0,
            _ => {}
        }
        Ok(())
    })?;
    let baseline = match wholeness.gap() {
        Some(gap) => Err(format!("its run {gap}")),
        None if has_failed => Err("its run did not pass".to_owned()),
        None => Baseline::new(&timings, roster),
    };
    baseline.map_err(|reason| format!("{} is no baseline: {reason}", path.display()))
}

/// So that JUnit, `compare` and whatever else knows only cases cannot take the run for a pass.
fn as_failed_case(number: u32, suspect: &Suspect, layout: &Layout) -> CaseResult {
    let detail = format!("{}: {}", suspect.title(), suspect.evidence.join("; "));
    let symptom = Symptom::Broken { promise: Promise::PartIsSound, detail };
    let mut failure = Failure::without_workers(Phase::Check, symptom);
    failure.ranks[0].rank = suspect.ranks.first().copied().unwrap_or_default();
    let id = format!("Health.Suspects/{}/{number}", suspect.kind);
    let case = Case::new(id, layout.clone(), Work::Survey);
    CaseResult { is_extra: true, ..CaseResult::new(case, Outcome::Failed(failure)) }
}
