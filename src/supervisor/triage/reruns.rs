//! After the run: whether each failure comes back, and how small it can be made.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::census::Census;
use super::groups::Group;
use super::shrink;
use super::trial::{Trial, Trials, is_in_teardown};
use crate::model::{
    Case, ErrCode, Event, Failure, Finding, Outcome, Phase, Recurrence, Symptom, Target, Work,
};
use crate::supervisor::settings::{Settings, Sink};

/// Enough to call a failure reproducible.
const RERUNS: u32 = 2;
/// For one that does not come back every time.
const MOST_RERUNS: u32 = 9;
/// The later failures of a group rarely tell more than its first.
const TIME_FOR_LATER_FAILURES: Duration = Duration::from_secs(1);

pub fn investigate(
    groups: &[Group],
    census: &Census,
    target: &Target,
    settings: &Settings,
    sink: Sink,
) -> ControlFlow<()> {
    let mut trials = Trials::new(target, settings, settings.investigate_for);
    let end = trials.deadline;
    for (done, group) in groups.iter().enumerate() {
        let Outcome::Failed(failure) = &group.first.outcome else { continue };
        let share = end.saturating_duration_since(Instant::now()) / (groups.len() - done) as u32;
        // A few groups looked into are worth more than many that each get too little time.
        // But `explore` is to save a small case of each.
        let least = if settings.is_exploring() { share } else { settings.investigate_for / 2 };
        let own_end = end.min(Instant::now() + share.max(least));
        let mut finding = Finding {
            signature: group.signature.clone(),
            cases: group.cases,
            runs: group.runs,
            common: group.common(census),
            first: group.first.clone(),
            recurrence: None,
            shrunk: None,
        };
        if is_worth_rerunning(&group.first.case, failure, settings) {
            trials.deadline = own_end;
            finding.recurrence =
                recurrence(&mut trials, &group.first.case, &group.history, failure);
        }
        if let Some(recurrence) = &finding.recurrence {
            sink(Event::Rerun(&group.first.case.id, recurrence))?;
        }
        let was_running = failure.causes().all(|(report, _)| report.phase > Phase::Init);
        if matches!(finding.recurrence, Some(Recurrence::Reproducible { .. }))
            && was_running
            && !is_in_teardown(failure)
        {
            finding.shrunk = shrink::shrink(&mut trials, &group.first.case, &group.signature);
        }
        sink(Event::Finding(&finding))?;
    }
    trials.deadline = end.min(Instant::now() + TIME_FOR_LATER_FAILURES);
    groups.iter().try_for_each(|group| rerun_others(&mut trials, group, settings, sink))
}

fn is_worth_rerunning(case: &Case, failure: &Failure, settings: &Settings) -> bool {
    let is_ours = failure.causes().any(|(_, symptom)| matches!(symptom, Symptom::Harness(_)));
    let is_too_slow = failure.code() == ErrCode::Timeout && !settings.investigate_hangs;
    !is_too_slow && case.work != Work::StackSize && !is_ours
}

fn rerun_others(
    trials: &mut Trials,
    group: &Group,
    settings: &Settings,
    sink: Sink,
) -> ControlFlow<()> {
    let Outcome::Failed(failure) = &group.first.outcome else { return ControlFlow::Continue(()) };
    for case in group.others.iter().filter(|case| is_worth_rerunning(case, failure, settings)) {
        // Without their history, one that passes alone cannot be told from an intermittent one.
        if let Some(again @ Recurrence::Reproducible { .. }) =
            recurrence(trials, case, &[], failure)
        {
            sink(Event::Rerun(&case.id, &again))?;
        }
    }
    ControlFlow::Continue(())
}

/// `None` if there was no time to find out.
fn recurrence(
    trials: &mut Trials,
    case: &Case,
    history: &[Case],
    failure: &Failure,
) -> Option<Recurrence> {
    let with_teardown = is_in_teardown(failure);
    let mut fails = |cases: &[&Case]| match trials.afresh(cases, with_teardown) {
        Trial::Passed => Some(false),
        Trial::Failed(_) => Some(true),
        Trial::Unknown => None,
    };
    let (mut failed, mut reruns) = (0, 0);
    while reruns < MOST_RERUNS
        && let Some(again) = fails(&[case])
    {
        (failed, reruns) = (failed + u32::from(again), reruns + 1);
        if reruns == RERUNS && failed == RERUNS {
            break;
        }
        if reruns == RERUNS && failed == 0 && !history.is_empty() {
            let in_order: Vec<&Case> = history.iter().chain([case]).collect();
            if (0..RERUNS).all(|_| fails(&in_order) == Some(true)) {
                let needed = fewest_needed(in_order, |cases| fails(cases) == Some(true));
                // `--rerun-failed` gives each case a round of its own, for its seed.
                let back = case.round.wrapping_sub(needed[0].round);
                let rounds = if back <= history.len() as u64 { back } else { 0 };
                let earlier = needed.iter().map(|case| case.id.clone()).collect();
                return Some(Recurrence::NeedsEarlierCases { earlier, rounds });
            }
        }
    }
    match reruns {
        0 => None,
        _ if failed == reruns => Some(Recurrence::Reproducible { runs: reruns + 1 }),
        _ => Some(Recurrence::Intermittent { failed: failed + 1, runs: reruns + 1 }),
    }
}

/// Drops ever shorter stretches of the cases before the last, for as long as it still fails.
fn fewest_needed(mut cases: Vec<&Case>, mut fails: impl FnMut(&[&Case]) -> bool) -> Vec<&Case> {
    let mut stretch = cases.len() - 1;
    while stretch > 1 {
        stretch = stretch.div_ceil(2);
        let mut start = 0;
        while start + 1 < cases.len() {
            let end = (start + stretch).min(cases.len() - 1);
            let fewer = [&cases[..start], &cases[end..]].concat();
            if fewer.len() > 1 && fails(&fewer) { cases = fewer } else { start = end }
        }
    }
    cases.pop();
    cases
}
