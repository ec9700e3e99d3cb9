//! The real machine behind an exam: it runs the probes on workers, and tells the reports.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::health::{Machine, Probe, Reading, TESTS};
use crate::model::{Case, CaseResult, Event, Layout, Outcome, Work, counted, map_of};
use crate::report::Reports;
use crate::supervisor::{Halted, Session};

/// A sick part fails hundreds of probes alike.
const WRONG_RESULTS_REPORTED: u64 = 5;

pub struct Live<'a> {
    session: Session<'a>,
    layout: &'a Layout,
    reports: &'a mut Reports,
    began: Instant,
    probes: u64,
    sweeps: u64,
    /// The probes of a family that pass in a sweep are one case, which keeps a burn-in's reports small.
    passes: BTreeMap<String, CaseResult>,
    wrong_results: u64,
    flaw: Option<String>,
}

impl<'a> Live<'a> {
    pub fn new(session: Session<'a>, layout: &'a Layout, reports: &'a mut Reports) -> Self {
        let (probes, sweeps, passes, wrong_results, flaw) = Default::default();
        let began = Instant::now();
        Self { session, layout, reports, began, probes, sweeps, passes, wrong_results, flaw }
    }

    /// Gives the reason why the run is incomplete, if it is.
    pub fn end(mut self) -> Option<String> {
        self.end_sweep();
        self.renew_workers();
        let unlisted = self.wrong_results.saturating_sub(WRONG_RESULTS_REPORTED);
        if unlisted > 0 {
            let probes = counted(unlisted, "more probe");
            self.reports.event(&Event::Note(&format!("not listed: {probes} with wrong data")));
        }
        self.flaw
    }

    fn case(&self, name: &str, work: Work) -> Case {
        Case::new(format!("{name}/{}", self.layout), self.layout.clone(), work)
    }

    fn unless_halted<T>(&mut self, ran: Result<T, Halted>) -> Option<T> {
        if let Err(Halted::Flaw(flaw)) = &ran {
            self.flaw.get_or_insert(flaw.clone());
        }
        ran.ok().filter(|_| self.reports.error().is_none())
    }

    /// A probe has too many calls to list, and cannot be run again by itself.
    fn report(&mut self, mut result: CaseResult) {
        result.case.work = Work::Survey;
        self.reports.event(&Event::Case(&result));
    }
}

impl Machine for Live<'_> {
    fn probe(&mut self, probe: &Probe) -> Option<Reading> {
        self.probes += 1;
        let (family, program) = (probe.family(), probe.program(self.layout.ranks));
        let case = self.case(&format!("{family}/probe{}", self.probes), Work::Laps(program.into()));
        let ran = self.session.run(case);
        let (mut result, laps) = self.unless_halted(ran)?;
        let mut reading = Reading { laps: map_of(laps.by_rank), failure: None };
        if let Outcome::Failed(failure) = &mut result.outcome {
            // Laps set no marks, from which the awaited call would follow.
            failure.ranks.iter_mut().for_each(|report| report.waiting_for = None);
            failure.notes.push(probe.to_string());
            reading.failure = Some(failure.clone());
            self.wrong_results += u64::from(!reading.laps.is_empty());
            if reading.laps.is_empty() || self.wrong_results <= WRONG_RESULTS_REPORTED {
                self.report(result);
            }
        } else {
            let case = self.case(&format!("{family}/sweep{}", self.sweeps + 1), Work::Survey);
            let sum = self.passes.entry(family).or_insert(CaseResult::new(case, Outcome::Passed));
            sum.timing += result.timing;
            sum.warnings.extend(result.warnings);
        }
        Some(reading)
    }

    fn end_sweep(&mut self) {
        self.sweeps += 1;
        std::mem::take(&mut self.passes).into_values().for_each(|result| self.report(result));
    }

    fn renew_workers(&mut self) {
        let case = self.case(&format!("{}/teardown{}", TESTS[0], self.probes), Work::Survey);
        if let Some(result) = self.session.finish(case).and_then(|it| self.unless_halted(it)) {
            self.report(result);
        }
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}
