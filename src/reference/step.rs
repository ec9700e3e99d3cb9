//! What a call is compiled into.

use super::arithmetic::Reduction;
use super::msccl::Launch;
use super::spool::OneSided;
use crate::model::Protocol;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The call's input from this byte on, times the reduction's factor.
    Input(usize),
    /// What an earlier step wrote to the output, from this byte on.
    Output(usize),
    /// The chunk that an earlier step left in this scratch slot.
    Scratch(usize),
    Peer(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink {
    /// The call's output from this byte on.
    Output(usize),
    Scratch(usize),
    Peer(usize),
}

/// Reduces the sources in their order, and writes the result to every sink. A peer is at most one
/// source and one sink, and is never this rank.
#[derive(Clone, Debug)]
pub struct Step {
    pub bytes: usize,
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
    /// The result holds every rank's contribution, so an integer average divides here.
    pub completes: bool,
}

impl Step {
    pub fn copy(bytes: usize, source: Source, sinks: impl IntoIterator<Item = Sink>) -> Self {
        Self { bytes, sources: vec![source], sinks: sinks.into_iter().collect(), completes: false }
    }

    pub fn partial(bytes: usize, sources: impl IntoIterator<Item = Source>, sink: Sink) -> Self {
        Self { completes: false, ..Self::total(bytes, sources, [sink]) }
    }

    pub fn total(
        bytes: usize,
        sources: impl IntoIterator<Item = Source>,
        sinks: impl IntoIterator<Item = Sink>,
    ) -> Self {
        let (sources, sinks) = (sources.into_iter().collect(), sinks.into_iter().collect());
        Self { bytes, sources, sinks, completes: true }
    }

    pub fn send(bytes: usize, offset: usize, peer: usize) -> Self {
        Self::copy(bytes, Source::Input(offset), [Sink::Peer(peer)])
    }

    pub fn receive(bytes: usize, offset: usize, peer: usize) -> Self {
        Self::copy(bytes, Source::Peer(peer), [Sink::Output(offset)])
    }
}

/// One rank's part in one call. The engine runs the first chunk of every step in order, then the
/// second, and so on; an empty step has one empty chunk.
pub struct Plan {
    /// The call's name, for messages.
    pub call: &'static str,
    /// Equal on ranks whose calls match.
    pub signature: u64,
    pub input: usize,
    pub output: usize,
    pub reduction: Option<Reduction>,
    pub protocol: Protocol,
    pub steps: Vec<Step>,
    /// An MSCCL file runs in place of the steps.
    pub msccl: Option<Launch>,
    /// So does a one-sided call.
    pub one_sided: Option<OneSided>,
}

impl Plan {
    pub fn new(call: &'static str, steps: Vec<Step>) -> Self {
        Self {
            call,
            signature: 0,
            input: 0,
            output: 0,
            reduction: None,
            protocol: Protocol::Simple,
            steps,
            msccl: None,
            one_sided: None,
        }
    }
}
