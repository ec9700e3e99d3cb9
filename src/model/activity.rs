//! What a rank is doing, as the supervisor sees it from outside.

use super::named_enum;

named_enum! {
    pub enum Phase: "phase" {
        Load = "load",
        Probe = "probe",
        UniqueId = "unique_id",
        Init = "init",
        Allocate = "allocate" | "allocation",
        Fill = "fill",
        Enqueue = "enqueue",
        Wait = "wait",
        Check = "check",
        /// Finished with the case in hand.
        Idle = "idle",
        Abort = "abort",
        Destroy = "destroy",
        Exit = "exit",
    }
}

impl Phase {
    /// Phases that load code or set up connections, and so may take seconds on a sound library.
    pub fn is_slow(self) -> bool {
        use Phase::*;
        matches!(self, Load | Probe | UniqueId | Init | Allocate | Destroy | Exit)
    }
}

named_enum! {
    /// A way for a rank to stop working.
    pub enum Mishap: "mishap" {
        Hang = "hang",
        Crash = "crash",
        Exit = "exit",
        Stop = "stop",
        Kill = "kill",
    }
}

/// A mishap planted in one rank on purpose, to show that the supervisor survives it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Sabotage {
    pub mishap: Mishap,
    pub phase: Phase,
    pub rank: u32,
    /// Only workers that are running, or were started for, a case whose id holds this.
    pub filter: String,
}

impl std::fmt::Display for Sabotage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.mishap, self.phase, self.rank)?;
        if self.filter.is_empty() { Ok(()) } else { write!(f, ":{}", self.filter) }
    }
}

impl std::str::FromStr for Sabotage {
    type Err = String;

    /// Reads `MISHAP:PHASE:RANK[:FILTER]`.
    fn from_str(text: &str) -> Result<Self, String> {
        use super::Named;
        let parts: Vec<&str> = text.splitn(4, ':').collect();
        let [mishap, phase, rank, filter @ ..] = parts.as_slice() else {
            return Err(format!("`{text}` is not MISHAP:PHASE:RANK[:FILTER], as in hang:init:1"));
        };
        Ok(Self {
            mishap: Mishap::from_name(mishap)?,
            phase: Phase::from_name(phase)?,
            rank: rank.parse().map_err(|_| format!("`{rank}` is not a rank"))?,
            filter: filter.concat(),
        })
    }
}
