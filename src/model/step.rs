//! One step of a program, and the things that it acts on. Each is known by its number.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{CommChange, CommEnd, Making};

/// Ranks of the case, whichever communicator a step uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RankSet {
    All,
    /// In ascending order.
    Only(Vec<u32>),
}

impl RankSet {
    pub fn contains(&self, rank: u32) -> bool {
        match self {
            Self::All => true,
            Self::Only(ranks) => ranks.binary_search(&rank).is_ok(),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        match self {
            Self::All => true,
            Self::Only(ranks) => ranks.iter().any(|&rank| other.contains(rank)),
        }
    }

    pub fn among(&self, ranks: u32) -> impl Iterator<Item = u32> + '_ {
        (0..ranks).filter(|&rank| self.contains(rank))
    }
}

/// A buffer from one of its elements on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    pub buffer: usize,
    pub offset: u64,
}

impl View {
    pub fn of(buffer: usize) -> Self {
        Self { buffer, offset: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StreamId {
    /// It lasts from case to case.
    Kept(usize),
    /// A step makes it.
    Made(usize),
    /// The runtime's default stream, which only calls can use.
    Null,
}

impl StreamId {
    pub const MAIN: Self = Self::Kept(0);
}

/// From where the library is called, if not from the rank's own thread and device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Manner {
    /// One that is started for this step, and ends with it.
    pub other_thread: bool,
    /// Another rank's device is current.
    pub other_device: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    pub on: RankSet,
    pub action: Action,
    pub manner: Manner,
}

/// A count of `None` reaches to the end of the buffer that is filled, or copied from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    /// The data follows from the id, which stays the same when a case is shrunk.
    Fill {
        id: u32,
        view: View,
        count: Option<u64>,
    },
    Check {
        buffer: usize,
    },
    Copy {
        from: View,
        to: View,
        count: Option<u64>,
        stream: StreamId,
    },
    Delay {
        time: Duration,
        stream: StreamId,
    },
    Sleep {
        time: Duration,
    },
    /// The stream's later work waits for what the leader has so far.
    After {
        leader: StreamId,
        stream: StreamId,
    },
    Sync,
    /// These of the program's calls. Unless they are grouped, no rank makes more than one.
    Calls {
        calls: Range<usize>,
        grouped: bool,
    },
    /// The steps up to the next `EndCapture` go into a graph.
    BeginCapture {
        graph: usize,
        stream: StreamId,
    },
    EndCapture,
    Launch {
        graph: usize,
        stream: StreamId,
    },
    EndGraph {
        graph: usize,
    },
    Register {
        buffer: usize,
        comm: usize,
    },
    Deregister {
        buffer: usize,
        comm: usize,
    },
    NewStream {
        stream: usize,
    },
    EndStream {
        stream: usize,
    },
    NewComm {
        comm: usize,
        making: Making,
    },
    ChangeComm {
        comm: usize,
        change: CommChange,
    },
    EndComm {
        comm: usize,
        end: CommEnd,
    },
}

impl Action {
    /// Whether it puts work of the library on a stream.
    pub fn launches(&self) -> bool {
        matches!(self, Self::Calls { .. } | Self::Launch { .. })
    }

    /// The communicator whose work in flight it stops.
    pub fn stops(&self) -> Option<usize> {
        match *self {
            Self::EndComm { comm, end: CommEnd::Abort }
            | Self::ChangeComm { comm, change: CommChange::Revoke }
            | Self::NewComm { making: Making::Shrink { parent: comm, aborts: true, .. }, .. } => {
                Some(comm)
            }
            _ => None,
        }
    }

    /// Whether it begins by waiting for every stream. The fills that come before any use of their
    /// buffer do not, as they are made before the first step.
    pub fn waits(&self) -> bool {
        let is_queued = matches!(self, Self::Copy { .. } | Self::Delay { .. } | Self::After { .. });
        !(is_queued || self.launches() || matches!(self, Self::Sleep { .. } | Self::EndCapture))
    }
}

impl Step {
    pub fn new(on: RankSet, action: Action) -> Self {
        Self { on, action, manner: Manner::default() }
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Self {
        Self::new(RankSet::All, action)
    }
}
