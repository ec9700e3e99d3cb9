//! What has happened to one rank's communicator before the call in hand.

use std::thread::ThreadId;

use crate::model::Function;
use crate::native::runtime::Address;

/// How a communicator was made.
#[derive(Clone, Copy, Default)]
pub struct Making {
    pub by: Option<Function>,
    pub thread: Option<ThreadId>,
    /// The rank in the communicator that it was split, shrunk or grown from.
    pub parent_rank: Option<u32>,
    pub max_ctas: Option<u32>,
    /// What the process had been through by then.
    pub after: Upsets,
}

#[derive(Clone, Copy, Default)]
pub struct Upsets {
    pub abort: bool,
    /// A communicator was stopped before its last call had ended.
    pub loss: bool,
}

#[derive(Clone, Copy, Default)]
pub struct History {
    pub making: Making,
    /// The stream of the last call. None before the first.
    pub last_stream: Option<usize>,
    pub last_stream_has_ended: bool,
    /// The last call and its output, until the caller has seen its stream idle.
    pub in_flight: Option<(Function, Address)>,
    pub has_refused_in_group: bool,
    pub is_revoked: bool,
    pub has_resumed: bool,
    pub windows: u32,
}

impl History {
    pub fn note_call(&mut self, entry: Function, output: Address, stream: usize) {
        (self.last_stream, self.last_stream_has_ended) = (Some(stream), false);
        self.in_flight = Some((entry, output));
    }

    pub fn is_made_by(&self, function: Function) -> bool {
        self.making.by == Some(function)
    }
}
