//! The conversation between the supervisor and one worker.
//!
//! A probe gets `Setup` and answers `Loaded`, then `Device` for each device. Ranks get `Setup`; rank
//! 0's worker answers `Id`, which all are sent back if there are several; each answers `Ready`.
//! Then every `Run` gets `Passed` and the closing `Finish` gets `Finished`. `Failed` may come at any
//! time, once from each thread, and ends the conversation.

use serde::{Deserialize, Serialize};

use crate::model::{
    CallError, Case, Device, Digest, Fp8Encoding, Laps, Layout, LibraryChoice, LibraryInfo,
    RuntimeKind, Sabotage, Symptom, Timing,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub library: LibraryChoice,
    pub runtime: Option<RuntimeKind>,
    pub sabotage: Vec<Sabotage>,
    pub plant: Option<String>,
    pub role: Role,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Role {
    Probe {
        first_device: u32,
        /// Also run a kernel of the library on every device, even if all are alike.
        thorough: bool,
    },
    Ranks(Assignment),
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Setup(Setup),
    Id(Vec<u8>),
    Run(Case),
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
    Encoding(Fp8Encoding),
    Id(Vec<u8>),
    Ready,
    Passed(Pass),
    /// By rank.
    Failed(Vec<(u32, Symptom)>),
    Finished,
}

/// What a worker's ranks have to say about a case that they all passed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pass {
    /// By rank.
    pub digests: Vec<(u32, Digest)>,
    pub timing: Timing,
    pub laps: Laps,
    /// The case failed after all, but in a way that leaves the worker fit for the next.
    pub refusal: Option<CallError>,
}

impl Pass {
    /// Ranks run side by side, so the slowest one's times stand for all.
    pub fn merge(&mut self, other: Self) {
        self.digests.extend(other.digests);
        self.laps.by_rank.extend(other.laps.by_rank);
        self.laps.checked_run = self.laps.checked_run.max(other.laps.checked_run);
        self.laps.copies = self.laps.copies.max(other.laps.copies);
        self.refusal = self.refusal.take().or(other.refusal);
        if other.timing.total() > self.timing.total() {
            self.timing = other.timing;
        }
    }
}
