//! The case in hand, and what its things are called in C.

use super::Options;
use super::lines::Line;
use super::text::identifier;
use crate::model::{
    Action, Case, Datatype, Layout, Making, Memory, Mode, Program, RuntimeKind, StreamId, View,
    WORLD,
};
use crate::program::{Flow, Teams};

/// The smallest allocation that a run makes.
const SMALLEST_BYTES: u64 = 2 << 20;

pub struct Subject<'a> {
    pub case: &'a Case,
    pub layout: &'a Layout,
    pub program: &'a Program,
    pub options: &'a Options,
    pub key: u64,
    /// By rank. They differ only in their effects.
    pub flows: Vec<Flow>,
}

impl Subject<'_> {
    pub fn flow(&self) -> &Flow {
        &self.flows[0]
    }

    pub fn teams(&self) -> &Teams {
        &self.flow().teams
    }

    /// Whether the rank has a handle of it. An unfinished init gives handles, but no team.
    pub fn is_member(&self, comm: usize, rank: u32) -> bool {
        match self.program.makings().find(|(own, _)| *own == comm) {
            Some((_, Making::Unfinished { without })) => !without.contains(&rank),
            _ => self.teams().place(comm, rank).is_some(),
        }
    }

    pub fn is_on_gpu(&self) -> bool {
        self.options.runtime != RuntimeKind::Host
    }

    /// The mode, unless there is only one rank, with which all modes are alike.
    pub fn mode(&self) -> Option<Mode> {
        (self.layout.ranks > 1).then_some(self.layout.mode)
    }

    /// On the host, the null stream serves a program in which nothing depends on a stream.
    pub fn has_streams(&self) -> bool {
        let (program, all) = (self.program, 0..self.program.steps.len());
        let needs_one = |action: &Action| match action {
            Action::Sleep { .. } => self.mode() == Some(Mode::Single),
            Action::Copy { .. } | Action::Delay { .. } | Action::After { .. } => true,
            Action::BeginCapture { .. } | Action::NewStream { .. } => true,
            _ => false,
        };
        self.is_on_gpu()
            || program.has(needs_one)
            || program.calls().any(|call| call.is_lost || call.is_one_sided() || call.comm != WORLD)
            || program.streams_in(all).iter().any(|&stream| stream != StreamId::MAIN)
    }

    pub fn buffer(&self, buffer: usize) -> String {
        identifier("b", &self.program.names.buffers, buffer)
    }

    /// The address of an element, so many after the view's first.
    pub fn address(&self, view: View, further: u64) -> Line {
        Line::new(format!("AT({}, @)", self.buffer(view.buffer)), [(view.offset + further) as i64])
    }

    pub fn comm_array(&self, comm: usize) -> String {
        match comm {
            WORLD => "world".to_owned(),
            _ => identifier("comm", &self.program.names.comms, comm),
        }
    }

    pub fn comm(&self, comm: usize) -> String {
        format!("{}[r]", self.comm_array(comm))
    }

    pub fn stream(&self, stream: StreamId) -> String {
        match stream {
            StreamId::Kept(number) if self.has_streams() => format!("stream{number}[r]"),
            StreamId::Made(number) => {
                format!("{}[r]", identifier("made", &self.program.names.streams, number))
            }
            _ => "NULL".to_owned(),
        }
    }

    pub fn graph(&self, graph: usize) -> String {
        format!("{}[r]", identifier("graph", &self.program.names.graphs, graph))
    }

    pub fn allocation(&self, memory: Memory) -> u64 {
        let regions = &self.flow().arena.regions;
        let bytes = regions.iter().find(|it| it.0 == memory).map_or(0..0, |it| it.1.clone());
        (bytes.end - bytes.start).next_multiple_of(SMALLEST_BYTES)
    }

    /// Where an offset of the arena lies in its allocation.
    pub fn place(&self, offset: u64) -> u64 {
        self.flow().arena.locate(offset, |memory| self.allocation(memory)).1
    }
}

pub fn memory(memory: Memory) -> String {
    format!("{memory}_memory")
}

pub fn datatype(datatype: Datatype) -> &'static str {
    match datatype {
        Datatype::I8 => "ncclInt8",
        Datatype::U8 => "ncclUint8",
        Datatype::I32 => "ncclInt32",
        Datatype::U32 => "ncclUint32",
        Datatype::I64 => "ncclInt64",
        Datatype::U64 => "ncclUint64",
        Datatype::F16 => "ncclFloat16",
        Datatype::F32 => "ncclFloat32",
        Datatype::F64 => "ncclFloat64",
        Datatype::Bf16 => "ncclBfloat16",
        Datatype::E4M3 => "ncclFloat8e4m3",
        Datatype::E5M2 => "ncclFloat8e5m2",
    }
}
