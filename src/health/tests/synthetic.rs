//! A machine whose times and failures follow from a seed.

use std::time::Duration;

use crate::health::probe::Traffic;
use crate::health::verdict::Outcome;
use crate::health::{Baseline, Exam, Hardware, Machine, Path, Probe, Reading, Roster};
use crate::model::{
    BufferRole, Failure, Gauge, Location, Phase, RankReport, RankState, SuspectKind, Symptom,
    WrongData, derive_key,
};

/// Gives a number for each path.
type ByPath = Box<dyn Fn(Path) -> f32>;

pub struct Synthetic {
    pub roster: Roster,
    /// How many times as long as the fastest path each takes.
    pub factor: ByPath,
    /// The same for a path that has the machine to itself, if that differs.
    pub factor_alone: Option<ByPath>,
    /// The chance that a message stalls for 200 ms, and that it arrives wrong.
    pub stalls: ByPath,
    pub spoils: ByPath,
    /// The chance that a collective's result is wrong on these ranks.
    pub spoils_collectives: (f32, Vec<u32>),
    /// What becomes of a rank whenever it takes part.
    pub breaks: Option<(u32, Symptom)>,
    /// The share of visits that other work slows throughout. Small messages suffer less.
    pub load: f32,
    /// The first workers have this path slow by chance.
    pub unlucky: Option<Path>,
    key: u64,
    elapsed: Duration,
}

impl Synthetic {
    pub fn new(hosts: u32, gpus: u32, seed: u64) -> Self {
        let site = |rank| Location {
            host: format!("node{}", rank / gpus),
            device: Some(rank % gpus),
            bus_id: None,
        };
        let sites = (0..hosts * gpus).map(site).collect();
        Self {
            roster: Roster { sites, hardware: Hardware::Gpus },
            factor: Box::new(|_| 1.0),
            factor_alone: None,
            stalls: Box::new(|_| 0.0),
            spoils: Box::new(|_| 0.0),
            spoils_collectives: (0.0, Vec::new()),
            breaks: None,
            load: 0.15,
            unlucky: None,
            key: seed,
            elapsed: Duration::ZERO,
        }
    }

    pub fn examine(mut self, baseline: Option<&Baseline>) -> Outcome {
        let (roster, seed) = (self.roster.clone(), self.key);
        Exam::new(&roster, baseline, seed).run(&mut self, None)
    }

    pub fn named(self) -> Vec<(SuspectKind, Vec<u32>)> {
        named(self.examine(None))
    }

    /// From 0 to 1.
    fn draw(&mut self) -> f32 {
        self.key = derive_key(self.key, 1);
        (self.key >> 40) as f32 / (1 << 24) as f32
    }

    fn strikes(&mut self, chance: f32, calls: u32) -> bool {
        self.draw() >= (1.0 - chance).powi(calls as i32)
    }

    fn laps(&mut self, path: Path, gauge: Gauge, probe: &Probe, is_alone: bool) -> Vec<f32> {
        let factor = self.factor_alone.as_ref().filter(|_| is_alone).unwrap_or(&self.factor)(path);
        let between = if self.roster.is_within_a_host(path) { 1.0 } else { 6.0 };
        let mut usual_us = factor * between * if gauge == Gauge::Small { 8.0 } else { 150.0 };
        let load = if gauge == Gauge::Small { self.load.min(0.2) } else { self.load };
        if self.draw() < load || self.unlucky == Some(path) {
            usual_us *= 2.0 + 30.0 * self.draw();
        }
        // A few laps stand for all, and the last for the slowest.
        let mut laps = Vec::from_iter((0..5).map(|_| usual_us * (1.0 + 0.08 * self.draw())));
        if self.strikes((self.stalls)(path), probe.calls) {
            laps[4] += 200_000.0;
        } else if self.draw() < self.load {
            laps[4] += 1_000.0 / (self.draw() + 0.01);
        }
        laps
    }
}

pub fn named(outcome: Outcome) -> Vec<(SuspectKind, Vec<u32>)> {
    outcome.suspects.into_iter().map(|suspect| (suspect.kind, suspect.ranks)).collect()
}

pub fn has_note(outcome: &Outcome, words: &str) -> bool {
    outcome.notes.iter().any(|note| note.contains(words))
}

/// `value` on these paths, and `otherwise` on the rest.
pub fn on(is_it: impl Fn(u32, u32) -> bool + 'static, value: f32, otherwise: f32) -> ByPath {
    Box::new(move |(from, to)| if is_it(from, to) { value } else { otherwise })
}

fn failure(ranks: &[u32], symptom: &Symptom) -> Option<Failure> {
    let report = |&rank| RankReport::new(rank, RankState::Cause(symptom.clone()), Phase::Wait);
    (!ranks.is_empty()).then(|| Failure::of(ranks.iter().map(report).collect()))
}

fn wrong_output() -> Symptom {
    let (call, repetition, ranges, last_index, samples, strip, diagnosis, place) =
        Default::default();
    Symptom::WrongData(vec![WrongData {
        call,
        repetition,
        buffer: BufferRole::Output,
        elements: 1,
        wrong: 1,
        ranges,
        last_index,
        samples,
        strip,
        diagnosis,
        place,
    }])
}

impl Machine for Synthetic {
    fn probe(&mut self, probe: &Probe) -> Option<Reading> {
        self.elapsed += Duration::from_millis(1);
        let mut reading = Reading::default();
        if let Some((rank, symptom)) = &self.breaks {
            return Some(Reading { failure: failure(&[*rank], symptom), ..reading });
        }
        reading.laps.extend((0..self.roster.ranks()).map(|rank| (rank, vec![1.0; 5])));
        let mut wrong = Vec::new();
        match &probe.traffic {
            Traffic::Messages(gauge, round) => {
                for path in round.paths() {
                    let laps = self.laps(path, *gauge, probe, round.senders.len() == 1);
                    reading.laps.insert(if self.draw() < 0.5 { path.0 } else { path.1 }, laps);
                    wrong.extend(self.strikes((self.spoils)(path), probe.calls).then_some(path.1));
                }
            }
            Traffic::Collective(..) => {
                if self.strikes(self.spoils_collectives.0, probe.calls) {
                    wrong.clone_from(&self.spoils_collectives.1);
                }
            }
        }
        Some(Reading { failure: failure(&wrong, &wrong_output()), ..reading })
    }

    fn end_sweep(&mut self) {}

    fn renew_workers(&mut self) {
        self.unlucky = None;
    }

    fn elapsed(&self) -> Duration {
        self.elapsed
    }
}
