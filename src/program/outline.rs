//! A case as the axes of a suite describe it: groups of calls, each with buffers of its own.

use std::time::Duration;

use crate::model::{BadArgument, Call, Colors, LeakCheck, Memory, named_enum};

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
    /// Between them the splits have colours that differ only in a high bit, and equal, wide and
    /// negative keys.
    pub fn colors(self, ranks: u32) -> Colors {
        let ranks = ranks as i32;
        let choice = |rank: i32| match self {
            Self::Parity => Some(((rank % 2) << 30, rank)),
            Self::Whole => Some((0, rank / 2)),
            Self::Reversed => Some((0, (ranks / 2 - rank - 1) << 20)),
            Self::LowerHalf => (rank < (ranks / 2).max(1)).then_some((1, rank)),
        };
        (0..ranks).map(choice).collect()
    }
}

named_enum! {
    /// Which communicator of a split a call runs on.
    pub enum Scope: "communicator" {
        Parent = "parent" | "world",
        Child = "child",
    }
}

named_enum! {
    /// Which rank makes its calls well after the others.
    pub enum Late: "late rank" {
        First = "first",
        Last = "last",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutlinedCall {
    /// Without buffers. Its communicator is the number of a [`Scope`].
    pub call: Call,
    pub in_place: bool,
    /// Elements by which the input, or the one buffer of an in-place call, is off alignment.
    pub input_offset: u32,
    pub output_offset: u32,
    pub bias: bool,
}

impl From<Call> for OutlinedCall {
    fn from(call: Call) -> Self {
        Self { call, in_place: false, input_offset: 0, output_offset: 0, bias: false }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutlinedGroup {
    pub calls: Vec<OutlinedCall>,
    /// Captured once, then launched in each repetition.
    pub graph: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    /// Enqueued one after another, with no wait between them.
    pub groups: Vec<OutlinedGroup>,
    pub repeats: u32,
    pub memory: Memory,
    /// The buffers are passed to `ncclCommRegister` for as long as the case runs.
    pub register: bool,
    /// The input is written on the call's stream just before it, and the output read just after.
    pub ordered: bool,
    pub late: Option<Late>,
    pub split: Option<Split>,
    /// The first call is first made with this argument, and then shows that the communicator
    /// still works.
    pub bad_argument: Option<BadArgument>,
    pub leak_check: Option<LeakCheck>,
    pub latency_limit: Option<Duration>,
}

impl Outline {
    pub fn of(groups: Vec<OutlinedGroup>) -> Self {
        let (register, ordered, late, split, bad_argument, leak_check, latency_limit) =
            Default::default();
        let (repeats, memory) = (1, Memory::Device);
        Self {
            groups,
            repeats,
            memory,
            register,
            ordered,
            late,
            split,
            bad_argument,
            leak_check,
            latency_limit,
        }
    }

    #[cfg(test)]
    pub fn single(call: impl Into<OutlinedCall>) -> Self {
        Self::of(vec![OutlinedGroup { calls: vec![call.into()], graph: false }])
    }
}
