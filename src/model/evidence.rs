//! What the oracle found in a rank's memory.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Op, named_enum};

named_enum! {
    pub enum BufferRole: "buffer" {
        Output = "output",
        Input = "input",
        /// Memory passed to the call that it must not touch, such as a non-root's output.
        Unused = "unused buffer",
        GuardBefore = "guard band before the buffer",
        GuardAfter = "guard band after the buffer",
    }
}

/// A pattern that the wrong values follow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Diagnosis {
    NeverWritten,
    /// Never written, from some index to the end of the buffer or of a rank's piece.
    TailNeverWritten,
    LeftFromPreviousCall,
    /// Element i holds what belongs at i + k.
    Shifted(i64),
    RankMissing(u32),
    RankCountedTwice(u32),
    /// The input of this rank, where something else belongs.
    DataOfRank(u32),
    OtherOp(Op),
    /// The result under the op, or the PreMulSum scalar, of the program's call with this index.
    OpOfCall(u32),
    BiasMissing,
    Halved,
    Doubled,
    Zeroed,
    BitFlips,
    /// Within a few units in the last place, but outside the bound.
    PrecisionLost,
    GuardOverwritten,
    InputChanged,
    UnusedBufferWritten,
}

impl Diagnosis {
    pub const ONE_OF_EACH_KIND: [Self; 17] = [
        Self::NeverWritten,
        Self::TailNeverWritten,
        Self::LeftFromPreviousCall,
        Self::Shifted(1),
        Self::RankMissing(0),
        Self::RankCountedTwice(0),
        Self::DataOfRank(0),
        Self::OtherOp(Op::Sum),
        Self::BiasMissing,
        Self::Halved,
        Self::Doubled,
        Self::Zeroed,
        Self::BitFlips,
        Self::PrecisionLost,
        Self::GuardOverwritten,
        Self::InputChanged,
        Self::UnusedBufferWritten,
    ];

    /// The diagnosis without its numbers, so that failures of one cause compare equal.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NeverWritten => "never written",
            Self::TailNeverWritten => "tail never written",
            Self::LeftFromPreviousCall => "left from the previous call",
            Self::Shifted(_) => "shifted",
            Self::RankMissing(_) => "a rank's data missing",
            Self::RankCountedTwice(_) => "a rank's data counted twice",
            Self::DataOfRank(_) => "another rank's data",
            // These share a kind, because files of expected failures name it for both.
            Self::OtherOp(_) | Self::OpOfCall(_) => "another op's result",
            Self::BiasMissing => "bias missing",
            Self::Halved => "half the right value",
            Self::Doubled => "twice the right value",
            Self::Zeroed => "zeroed",
            Self::BitFlips => "single bit flips",
            Self::PrecisionLost => "precision lost",
            Self::GuardOverwritten => "guard band overwritten",
            Self::InputChanged => "input changed",
            Self::UnusedBufferWritten => "unused buffer written",
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shifted(by) => write!(f, "shifted by {by} elements"),
            Self::RankMissing(rank) => write!(f, "rank {rank}'s data missing"),
            Self::RankCountedTwice(rank) => write!(f, "rank {rank}'s data counted twice"),
            Self::DataOfRank(rank) => write!(f, "holds rank {rank}'s input"),
            Self::OtherOp(op) => write!(f, "another op's result: {op}"),
            Self::OpOfCall(call) => write!(f, "the op or scalar of call {call}"),
            _ => f.write_str(self.kind()),
        }
    }
}

/// One element, with its values as a person reads them: `-1.5 (0xbfc00000)`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub index: u64,
    pub expected: String,
    pub actual: String,
}

/// The wrong elements of one buffer on one rank. A guard band's elements are bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongData {
    /// The call's index in its program.
    pub call: u32,
    pub repetition: u32,
    pub buffer: BufferRole,
    pub elements: u64,
    pub wrong: u64,
    /// The first few runs of wrong elements.
    pub ranges: Vec<Range<u64>>,
    pub last_index: u64,
    /// The first few wrong elements; never empty.
    pub samples: Vec<Sample>,
    /// Bit k is set if the k-th 64th of the buffer holds a wrong element.
    pub strip: u64,
    pub diagnosis: Option<Diagnosis>,
    /// In a program of named buffers: which one it is, and when it was looked at.
    #[serde(default)]
    pub place: Option<String>,
}

impl fmt::Display for WrongData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_guard = matches!(self.buffer, BufferRole::GuardBefore | BufferRole::GuardAfter);
        let unit = if in_guard { "bytes" } else { "elements" };
        write!(f, "{} of {} {unit} wrong in the {}", self.wrong, self.elements, self.buffer)?;
        if let Some(diagnosis) = &self.diagnosis {
            write!(f, " ({diagnosis})")?;
        }
        match self.samples.first() {
            Some(Sample { index, expected, actual }) => {
                write!(f, "; first at index {index}: expected {expected}, actual {actual}")
            }
            None => Ok(()),
        }
    }
}

/// A hash of an output that may round. Ranks that report the same call and part must agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub call: u32,
    /// Stands for the communicator, the elements and where they lie.
    pub part: u64,
    pub hash: u64,
}
