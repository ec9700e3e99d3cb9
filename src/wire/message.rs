//! The conversation between the supervisor and one worker.
//!
//! A probe gets `Setup` and answers `Loaded`, `Device` for each device, `Surveyed`, any `Encoding`
//! and `Finished`. Ranks get `Setup`; rank 0's worker answers `Id`, which all are sent back if there are several; each answers `Ready`.
//! Then every `Run` or `RunAbreast` gets `Passed` and the closing `Finish` gets `Finished`. `Failed` may come at any
//! time, once from each thread, and ends the conversation.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{
    Case, Choice, Device, Digest, Failure, Fp8Encoding, Laps, Layout, LibraryChoice, LibraryInfo,
    Phase, RankReport, RankState, RuntimeKind, Sabotage, Symptom, Timing,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub library: LibraryChoice,
    pub runtime: Option<RuntimeKind>,
    pub sabotage: Vec<Sabotage>,
    pub plant: Option<String>,
    pub role: Role,
}

impl Setup {
    /// How many places the worker has on its status board.
    pub fn seats(&self) -> usize {
        if let Role::Ranks(assignment) = &self.role { assignment.devices.len() } else { 1 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    Probe(Survey),
    Ranks(Assignment),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    /// The first devices, as earlier probes found them.
    pub known: Vec<Device>,
    /// If not all are to be tried.
    pub chosen: Option<Vec<u32>>,
    /// Make a communicator and a call on every device, even if all are alike.
    pub tries_library: bool,
    pub tries_fp8: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub layout: Layout,
    /// The text of the layout's MSCCL file.
    pub msccl_xml: Vec<u8>,
    /// This worker's ranks count up from here, one for each entry of `devices`.
    pub first_rank: u32,
    pub devices: Vec<u32>,
    pub seed: u64,
    pub fp8: Fp8Encoding,
    /// How many elements of each output to print.
    pub print_values: u64,
    /// The id of the case that the worker is started for.
    pub first_case: String,
    /// The library is to log the algorithm and protocol of each call.
    pub logs_choices: bool,
    /// Its cases are benchmarks.
    pub is_timed: bool,
    /// The library is woken while a communicator ends.
    pub cuts_naps_short: bool,
    /// Of device memory, which each rank takes as it starts.
    pub reserve: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Setup(Setup),
    Id(Vec<u8>),
    Run {
        case: Case,
        /// Wrong data does not end the case, so that the workers can be kept.
        goes_on: bool,
    },
    /// Programs, each in a lane of its own.
    RunAbreast(Vec<Case>),
    Finish,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The library or its runtime cannot be used, for this reason.
    Unusable(String),
    Loaded {
        library: LibraryInfo,
        runtime: RuntimeKind,
        devices: u32,
    },
    /// May be repeated for one device as more becomes known.
    Device(Device),
    /// Every device is known, and the trials of fp8 begin.
    Surveyed,
    /// What one architecture's trial gave.
    Encoding(String, Result<Fp8Encoding, String>),
    Id(Vec<u8>),
    Ready,
    /// For each case of the command.
    Passed(Vec<Pass>),
    /// By rank.
    Failed(Vec<(u32, Symptom)>),
    /// With what the library warned of in teardown.
    Finished(BTreeSet<String>),
}

/// What a worker's ranks have to say about a case that they all got through.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    /// By rank.
    pub digests: Vec<(u32, Digest)>,
    pub timing: Timing,
    pub laps: Laps,
    /// By rank: the case failed after all, but the worker got through it.
    pub failures: Vec<(u32, Symptom)>,
    /// Why the case, though its data is right, did not take the path that it is for.
    pub unproven: Option<String>,
    pub choices: BTreeSet<Choice>,
    pub warnings: BTreeSet<String>,
}

impl Pass {
    pub fn failure(&self, ranks: u32) -> Option<Failure> {
        let report = |rank| match self.failures.iter().find(|(own, _)| *own == rank) {
            None => RankReport::new(rank, RankState::Passed, Phase::Check),
            Some((_, symptom)) => {
                let is_refusal = matches!(symptom, Symptom::CallFailed(_));
                let phase = if is_refusal { Phase::Enqueue } else { Phase::Check };
                RankReport::new(rank, RankState::Cause(symptom.clone()), phase)
            }
        };
        (!self.failures.is_empty()).then(|| Failure::of((0..ranks).map(report).collect()))
    }

    /// Ranks run side by side, so the slowest one's times stand for all.
    pub fn merge(&mut self, other: Self) {
        self.digests.extend(other.digests);
        self.laps.by_rank.extend(other.laps.by_rank);
        self.laps.checked_run = self.laps.checked_run.max(other.laps.checked_run);
        self.laps.copies = self.laps.copies.max(other.laps.copies);
        self.failures.extend(other.failures);
        self.unproven = self.unproven.take().or(other.unproven);
        self.choices.extend(other.choices);
        self.warnings.extend(other.warnings);
        self.laps.checked = self.laps.checked.or(other.laps.checked);
        self.laps.across = self.laps.across.or(other.laps.across);
        self.laps.enqueue_us = self.laps.enqueue_us.or(other.laps.enqueue_us);
        if other.timing.total() > self.timing.total() {
            self.timing = other.timing;
        }
    }
}
