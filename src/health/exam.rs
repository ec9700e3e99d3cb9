//! Decides what to probe next. A pass surveys the machine, and whatever stands out in it must do
//! so again on fresh workers.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Path;
use super::baseline::Baseline;
use super::cover::{Others, Part, cover};
use super::harm::Harms;
use super::probe::{Probe, Traffic};
use super::roster::Roster;
use super::rounds::{Round, all_pairs};
use super::timing::{self, Visit, Visits, quantile};
use super::verdict::{Lags, Outcome};
use crate::model::{Collective, Datatype, Failure, Gauge, Named, counted, derive_key};

const SURVEY_SWEEPS: u32 = 3;
const REPEAT_SWEEPS: u32 = 6;
const VISITS_ALONE: u32 = 3;
const MOST_LINKS_VISITED_ALONE: usize = 32;
/// A fault that strikes 1 call in 100 escapes this many once in 2,000 runs.
const ENOUGH_CALLS: u64 = 760;
/// Without a duration, no pass begins after this, even if there have been too few calls.
const USUAL_LIMIT: Duration = Duration::from_secs(30);
const FOR_FAST_PATHS: Duration = Duration::from_secs(8);
/// One is not timed, as it waits for the peer to arrive.
const LARGE_CALLS: u32 = 6;
const FEWEST_SMALL_CALLS: u32 = 10;
const MOST_SMALL_CALLS: u32 = 256;
/// Small calls are as many as the slowest path can make in this time.
const SMALL_VISIT_US: f32 = 30_000.0;
/// Fewer of a collective if they would take longer than this, as on a GPU that processes share.
const COLLECTIVE_VISIT_US: f32 = 500_000.0;
/// Each may cost a timeout. The first number is enough if they name a GPU or a host.
const BREAKDOWNS: std::ops::Range<u32> = 3..5;

const SMALL_COLLECTIVES: [(Collective, Datatype); 4] = [
    (Collective::AllReduce, Datatype::F32),
    (Collective::AllGather, Datatype::U32),
    (Collective::ReduceScatter, Datatype::Bf16),
    (Collective::AllToAll, Datatype::U32),
];

pub trait Machine {
    /// `None` if the run cannot go on.
    fn probe(&mut self, probe: &Probe) -> Option<Reading>;
    fn end_sweep(&mut self);
    /// The next probe gets new processes and a new communicator.
    fn renew_workers(&mut self);
    fn elapsed(&self) -> Duration;
}

#[derive(Default)]
pub struct Reading {
    /// Each rank's microseconds for each call but the first. Empty if the workers broke down.
    pub laps: BTreeMap<u32, Vec<f32>>,
    pub failure: Option<Failure>,
}

pub struct Exam<'a> {
    roster: &'a Roster,
    baseline: Option<&'a Baseline>,
    rounds: Vec<Round>,
    key: u64,
    small_calls: u32,
    /// The best time of a small message on each path so far.
    paces_us: BTreeMap<Path, f32>,
    /// The time of the latest small collective.
    collective_us: f32,
    /// In whole sweeps: of small messages on each path, and of each small collective.
    checked_calls: u64,
    breakdowns: u32,
    harms: Harms,
    lags: Lags,
}

type Survey = BTreeMap<Gauge, Visits>;

impl<'a> Exam<'a> {
    pub fn new(roster: &'a Roster, baseline: Option<&'a Baseline>, seed: u64) -> Self {
        let (checked_calls, breakdowns, harms, lags) = Default::default();
        let (rounds, small_calls) = (all_pairs(roster.ranks()), FEWEST_SMALL_CALLS);
        let (key, paces_us) = (seed, BTreeMap::new());
        Self {
            roster,
            baseline,
            rounds,
            key,
            small_calls,
            paces_us,
            collective_us: 1.0,
            checked_calls,
            breakdowns,
            harms,
            lags,
        }
    }

    /// However short the duration, one pass is made.
    pub fn run(mut self, machine: &mut impl Machine, duration: Option<Duration>) -> Outcome {
        let why_it_ended = loop {
            let is_whole = self.pass(machine).is_some();
            let has_suspects = self.lags.has_any() || !self.harms.culprits(self.roster).is_empty();
            let is_due = match duration {
                Some(duration) => machine.elapsed() >= duration,
                None if machine.elapsed() >= USUAL_LIMIT => true,
                None => self.checked_calls >= ENOUGH_CALLS * (1 + self.harms.failed_probes.min(3)),
            };
            match (is_whole, has_suspects) {
                (false, _) if self.has_broken_down() => {
                    break Some("the workers broke down again and again");
                }
                (false, _) => break Some("it could not go on"),
                _ if is_due => break None,
                (_, true) => break duration.map(|_| "it had a suspect"),
                _ => {}
            }
        };
        let mut outcome = Outcome::new(self.lags, &self.harms, self.roster, self.baseline);
        let calls = counted(self.checked_calls, "small call");
        let mut extent = format!("at least {calls} checked on each path and of each collective");
        if self.checked_calls < ENOUGH_CALLS {
            extent += ", which may miss a fault that strikes 1 call in 100";
        }
        outcome.notes.push(extent);
        outcome.notes.extend(why_it_ended.map(|why| format!("the run ended early, as {why}")));
        outcome
    }

    fn pass(&mut self, machine: &mut impl Machine) -> Option<()> {
        let failed_before = self.harms.failed_probes;
        let mut survey = Survey::new();
        (0..SURVEY_SWEEPS).try_for_each(|_| self.sweep(machine, Gauge::ALL, true, &mut survey))?;
        let first = self.judge(&survey);
        let (gauges, has_failed) =
            (first.doubtful_gauges(), self.harms.failed_probes > failed_before);
        self.lags = first.cleared();
        if gauges.is_empty() && !has_failed {
            return Some(());
        }
        machine.renew_workers();
        let gauges = if has_failed { Gauge::ALL } else { &gauges };
        let mut repeat = Survey::new();
        (0..REPEAT_SWEEPS)
            .try_for_each(|_| self.sweep(machine, gauges, has_failed, &mut repeat))?;
        self.visit_alone(machine, &first.confirmed_by(self.judge(&repeat)), &mut repeat)?;
        self.lags = first.confirmed_by(self.judge(&repeat));
        if self.lags.has_any() && self.checked_calls < ENOUGH_CALLS {
            self.check_fast_paths(machine)?;
        }
        Some(())
    }

    /// A slow part keeps every probe short, which must not hide another that spoils data.
    fn check_fast_paths(&mut self, machine: &mut impl Machine) -> Option<()> {
        let slow = self.lags.paths();
        let probe = |round: &Round| {
            let fast = round.paths().filter(|path| !slow.contains(path));
            let round = Round { senders: fast.map(|(from, _)| from).collect(), ..round.clone() };
            let is_empty = round.senders.is_empty();
            let probe = Probe { calls: MOST_SMALL_CALLS, ..self.messages(Gauge::Small, round) };
            (!is_empty).then_some(probe)
        };
        let (probes, start) =
            (Vec::from_iter(self.rounds.iter().filter_map(probe)), machine.elapsed());
        let sweeps = ENOUGH_CALLS.div_ceil(MOST_SMALL_CALLS.into()) as usize;
        for probe in std::iter::repeat_n(&probes, sweeps).flatten() {
            // A whole class of paths may be slow too.
            if machine.elapsed() < start + FOR_FAST_PATHS {
                self.take(machine, probe, &mut Survey::new())?;
            }
        }
        machine.end_sweep();
        Some(())
    }

    fn has_broken_down(&self) -> bool {
        let is_pinned = || {
            self.harms.culprits(self.roster).iter().any(|(part, _)| !matches!(part, Part::Link(_)))
        };
        self.breakdowns >= BREAKDOWNS.end || (self.breakdowns >= BREAKDOWNS.start && is_pinned())
    }

    fn judge(&self, survey: &Survey) -> Lags {
        let compare = |(gauge, visits): (&Gauge, _)| timing::compare(*gauge, visits, self.roster);
        Lags::new(survey.iter().map(compare), self.roster, self.baseline)
    }

    /// The pairs of a round may share a bus or a switch, which is no fault of any of them.
    fn visit_alone(
        &mut self,
        machine: &mut impl Machine,
        lags: &Lags,
        into: &mut Survey,
    ) -> Option<()> {
        let parts = cover(&lags.paths(), Others::AreSound, self.roster);
        let is_named = |path| parts.contains(&Part::Link(path));
        let mut links = Vec::from_iter(lags.slow_paths().filter(|(_, path)| path.0 != path.1));
        links.sort_by_key(|(_, path)| !is_named(*path));
        for (gauge, path) in links.into_iter().take(MOST_LINKS_VISITED_ALONE) {
            let probe = self.messages(gauge, Round::alone(self.roster.ranks(), path));
            for _ in 0..if is_named(path) { VISITS_ALONE } else { 1 } {
                self.take(machine, &probe, into)?;
            }
        }
        machine.end_sweep();
        Some(())
    }

    fn messages(&self, gauge: Gauge, round: Round) -> Probe {
        let calls = if gauge == Gauge::Small { self.small_calls } else { LARGE_CALLS };
        Probe { traffic: Traffic::Messages(gauge, round), bytes: self.roster.bytes(gauge), calls }
    }

    fn sweep(
        &mut self,
        machine: &mut impl Machine,
        gauges: &[Gauge],
        with_collectives: bool,
        survey: &mut Survey,
    ) -> Option<()> {
        let mut probes = Vec::new();
        let fitting = (COLLECTIVE_VISIT_US / self.collective_us) as u32;
        let collective_calls = fitting.clamp(FEWEST_SMALL_CALLS, self.small_calls);
        for &gauge in gauges {
            let own = [Round::to_themselves(self.roster.ranks())];
            let rounds = if gauge == Gauge::Own { &own[..] } else { &self.rounds };
            probes.extend(rounds.iter().map(|round| self.messages(gauge, round.clone())));
        }
        if with_collectives {
            let collective = |(collective, datatype), gauge, calls| Probe {
                traffic: Traffic::Collective(collective, datatype),
                bytes: self.roster.bytes(gauge),
                calls,
            };
            probes
                .extend(SMALL_COLLECTIVES.map(|it| collective(it, Gauge::Small, collective_calls)));
            probes.extend(SMALL_COLLECTIVES.map(|it| collective(it, Gauge::Large, LARGE_CALLS)));
        }
        // In another order each time, so that no disturbance with a rhythm keeps to one path.
        probes.sort_by_cached_key(|_| {
            self.key = derive_key(self.key, 0);
            self.key
        });
        let breakdowns = self.breakdowns;
        probes.iter().try_for_each(|probe| self.take(machine, probe, survey))?;
        machine.end_sweep();
        if with_collectives && self.breakdowns == breakdowns {
            self.checked_calls += u64::from(collective_calls);
        }
        self.fit_small_calls(survey);
        Some(())
    }

    fn fit_small_calls(&mut self, survey: &Survey) {
        for (path, visits) in survey.get(&Gauge::Small).into_iter().flatten() {
            let best = self.paces_us.entry(*path).or_insert(f32::INFINITY);
            *best = visits.iter().map(|visit| visit.median_us).fold(*best, f32::min);
        }
        let calls = SMALL_VISIT_US / quantile(self.paces_us.values().copied(), 1.0).unwrap_or(1.0);
        self.small_calls = (calls as u32).clamp(FEWEST_SMALL_CALLS, MOST_SMALL_CALLS);
    }

    fn take(
        &mut self,
        machine: &mut impl Machine,
        probe: &Probe,
        survey: &mut Survey,
    ) -> Option<()> {
        let Reading { laps, failure } = machine.probe(probe)?;
        failure.iter().for_each(|failure| self.harms.note(probe, failure));
        if laps.is_empty() {
            self.breakdowns += 1;
            return (!self.has_broken_down()).then_some(());
        }
        if let Traffic::Messages(gauge, round) = &probe.traffic {
            for path @ (from, to) in round.paths() {
                let visit = Visit::of(&laps[&from], &laps[&to]).expect("a probe has several calls");
                survey.entry(*gauge).or_default().entry(path).or_default().push(visit);
            }
        } else if probe.bytes == self.roster.bytes(Gauge::Small) {
            self.collective_us = quantile(laps.values().flatten().copied(), 0.5).unwrap_or(1.0);
        }
        Some(())
    }
}
