//! What the ranks of a case do: groups of calls, and the conditions they run under.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, named_enum};

named_enum! {
    /// Where the buffers live.
    pub enum Memory: "memory" {
        Device = "device",
        Managed = "managed",
        /// From `ncclMemAlloc`.
        Library = "library" | "mem_alloc",
        /// From `ncclMemAlloc`, then passed to `ncclCommRegister`.
        Registered = "registered",
        /// From `ncclMemAlloc`, then registered as a symmetric window.
        Window = "window" | "symmetric",
    }
}

named_enum! {
    /// How `ncclCommSplit` divides the ranks into children.
    pub enum Split: "split" {
        /// Even ranks and odd ranks.
        Parity = "parity",
        /// One child that holds every rank.
        Whole = "whole",
        /// One child with the ranks in reverse order.
        Reversed = "reversed",
        /// The lower half; the other ranks ask for no child.
        LowerHalf = "lower_half",
    }
}

impl Split {
    /// The color and key that `rank` passes, or `None` if it joins no child. Between them the
    /// splits have colors that differ only in a high bit, and equal, wide and negative keys.
    pub fn color_and_key(self, rank: u32, ranks: u32) -> Option<(i32, i32)> {
        let (rank, ranks) = (rank as i32, ranks as i32);
        match self {
            Self::Parity => Some(((rank % 2) << 30, rank)),
            Self::Whole => Some((0, rank / 2)),
            Self::Reversed => Some((0, (ranks / 2 - rank - 1) << 20)),
            Self::LowerHalf => (rank < (ranks / 2).max(1)).then_some((1, rank)),
        }
    }

    /// The parent ranks in the child of `rank`, in the child's order; empty if it joins none.
    pub fn members(self, rank: u32, ranks: u32) -> Vec<u32> {
        let color = |rank| self.color_and_key(rank, ranks).map(|(color, _)| color);
        let mut members: Vec<u32> = (0..ranks)
            .filter(|&other| color(other).is_some() && color(other) == color(rank))
            .collect();
        members.sort_by_key(|&member| self.color_and_key(member, ranks));
        members
    }
}

named_enum! {
    /// Which rank makes its calls well after the others.
    pub enum Late: "late rank" {
        First = "first",
        Last = "last",
    }
}

named_enum! {
    /// An argument that the library must refuse with `ncclInvalidArgument`.
    pub enum BadArgument: "bad argument" {
        Datatype = "datatype",
        /// Only for collectives that reduce.
        Op = "op",
        /// One past the last rank. Only for collectives with a root.
        Root = "root",
        /// Only for collectives with a root.
        NegativeRoot = "negative_root",
        NullCommunicator = "null_comm",
    }
}

named_enum! {
    /// What is repeated while memory, descriptors and threads are watched for growth.
    pub enum LeakCheck: "leak check" {
        Calls = "calls",
        /// Making a communicator, running the program on it and destroying it.
        Communicators = "communicators" | "comms",
    }
}

/// Calls made between one `ncclGroupStart` and its `ncclGroupEnd`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Group {
    pub calls: Vec<Call>,
    /// Captured once, then replayed in each repetition.
    pub graph: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    /// Enqueued one after another, with no wait between them. Each call has buffers of its own.
    pub groups: Vec<Group>,
    /// How often the groups run, each time with new data. At least 1.
    pub repeats: u32,
    pub memory: Memory,
    /// Device or managed memory is passed to `ncclCommRegister` for as long as the program runs.
    pub register: bool,
    /// The input is written on the call's stream just before it, and the output read just after.
    pub ordered: bool,
    pub late: Option<Late>,
    pub split: Option<Split>,
    /// The first call is first made with this argument; the program then shows that the
    /// communicator still works.
    pub bad_argument: Option<BadArgument>,
    pub leak_check: Option<LeakCheck>,
    /// The most that the median run may take from enqueue to completion, after warm-up.
    pub latency_limit: Option<Duration>,
}

impl Program {
    pub fn of(groups: Vec<Group>) -> Self {
        Self {
            groups,
            repeats: 1,
            memory: Memory::Device,
            register: false,
            ordered: false,
            late: None,
            split: None,
            bad_argument: None,
            leak_check: None,
            latency_limit: None,
        }
    }

    pub fn single(call: Call) -> Self {
        Self::of(vec![Group { calls: vec![call], graph: false }])
    }

    pub fn registers(&self) -> bool {
        self.register || matches!(self.memory, Memory::Registered | Memory::Window)
    }

    /// Every call, in the order of issue. A call's place in this order is its index.
    pub fn calls(&self) -> impl Iterator<Item = &Call> + Clone {
        self.groups.iter().flat_map(|group| &group.calls)
    }

    /// An upper bound on one rank's inputs and outputs, or `None` if it overflows.
    pub fn payload_bytes(&self, ranks: u32) -> Option<u64> {
        self.calls().try_fold(0u64, |total, call| total.checked_add(call.payload_bytes(ranks)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_members_are_in_key_order() {
        assert_eq!(Split::Parity.members(3, 5), [1, 3]);
        assert_eq!(Split::Reversed.members(0, 3), [2, 1, 0]);
        assert_eq!(Split::Whole.members(0, 3), [0, 1, 2]);
        assert_eq!(Split::LowerHalf.members(1, 5), [0, 1]);
        assert!(Split::LowerHalf.members(2, 5).is_empty());
    }
}
