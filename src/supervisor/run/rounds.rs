//! Keeps count for a run that repeats its plan or goes on until a time, and says when it is over.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::model::{CaseResult, NOT_TRIED, Outcome, case_key, counted, percentage};
use crate::supervisor::settings::Settings;

/// Random programs have no plan, so this many count as a round.
const PROGRAMS_A_ROUND: u64 = 100;

#[derive(Default)]
pub struct Rounds {
    until: Option<Instant>,
    plan: Option<u64>,
    taken: u64,
    reported: u64,
    unreported: u64,
    /// The latest cases that needed no workers.
    idle: u64,
    /// How often each case of the plan that has been reported has run, by a hash of its id.
    runs: HashMap<u64, u64>,
    /// Why random programs have been left out.
    reasons: HashSet<String>,
}

impl Rounds {
    pub fn new(settings: &Settings) -> Self {
        Self { until: settings.until, plan: settings.cases_a_round, ..Self::default() }
    }

    /// However short the time, one case runs.
    pub fn are_over(&self) -> bool {
        self.until.is_some_and(|end| self.reported > 0 && Instant::now() >= end) || self.are_idle()
    }

    fn are_idle(&self) -> bool {
        self.until.and(self.plan).is_some_and(|plan| self.idle >= plan) && self.cover_plan()
    }

    pub fn cover_plan(&self) -> bool {
        self.plan.is_none_or(|plan| self.runs.len() as u64 >= plan)
    }

    /// Counts a case as taken, and says whether it begins a round of a run against the clock.
    pub fn begins_one(&mut self) -> bool {
        let begins = self.taken.is_multiple_of(self.plan.unwrap_or(PROGRAMS_A_ROUND));
        self.taken += 1;
        begins && self.until.is_some()
    }

    pub fn note_queued(&mut self) {
        self.idle = 0;
    }

    /// Whether to report a case that needed no workers. Such cases take no time, so against the
    /// clock they would come without end.
    pub fn is_news(&mut self, result: &CaseResult) -> bool {
        let is_news = match &result.outcome {
            _ if self.until.is_none() => true,
            _ if self.plan.is_some() => !self.runs.contains_key(&case_key(0, &result.case.id)),
            Outcome::Skipped(reason) if !reason.starts_with(NOT_TRIED) => true,
            Outcome::Skipped(reason) | Outcome::NotRun(reason) => {
                self.reasons.insert(reason.clone())
            }
            _ => true,
        };
        self.idle += 1;
        self.unreported += u64::from(!is_news);
        is_news
    }

    pub fn note(&mut self, result: &CaseResult) {
        self.reported += u64::from(!result.is_extra);
        if self.plan.is_some() {
            let has_run = !matches!(result.outcome, Outcome::Skipped(_) | Outcome::NotRun(_));
            *self.runs.entry(case_key(0, &result.case.id)).or_default() += u64::from(has_run);
        }
    }

    /// How often the cases with these hashes have run in all.
    pub fn runs_of<'a>(&self, ids: impl Iterator<Item = &'a u64>) -> u64 {
        ids.filter_map(|id| self.runs.get(id)).sum()
    }

    /// How far a run against the clock came.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.until.and(self.plan).map(|plan| {
            let (cases, reached) = (counted(plan, "case"), self.runs.len() as u64);
            if !self.cover_plan() {
                let share = percentage(reached, plan);
                return format!(
                    "less than one round ran: {reached} of the plan's {cases} ({share})"
                );
            }
            let rounds = counted((self.reported + self.unreported) / plan, "whole round");
            let end = if self.are_idle() { ", and then no case was left to try" } else { "" };
            format!("{rounds} of the plan's {cases}{end}")
        }));
        notes.extend((self.unreported > 0).then(|| {
            let cases = counted(self.unreported, "more case");
            format!("not counted: {cases} that did not run, like those already reported")
        }));
        notes
    }
}
