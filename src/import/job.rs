//! A job as it was recorded: its ranks with their calls, and its communicators.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use indexmap::IndexSet;

use crate::model::{Collective, Datatype, Op, named_enum, printable, rank_list};

named_enum! {
    /// In the order of how much they record, the richest first.
    pub enum Form: "form" {
        Recorder = "RCCL's recorder",
        Log = "NCCL_DEBUG's log",
        Flight = "PyTorch's flight recorder",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Collective(Collective),
    Send,
    Recv,
    /// The making of a communicator, which is an event only where it never finished.
    Init,
}

impl Kind {
    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Recv)
    }

    pub fn has_pieces(self) -> bool {
        self == Self::Collective(Collective::AllToAllV)
    }
}

/// The arguments that many calls of a rank have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// One rank's handle of one communicator.
    pub seat: u32,
    pub kind: Kind,
    pub datatype: Datatype,
    pub op: Option<Op>,
    /// The root or the peer, within the communicator.
    pub other: Option<u32>,
    pub has_bias: bool,
    pub in_place: bool,
    /// By how many bytes the input and the output are off alignment.
    pub skews: [u8; 2],
    /// 0 is the default stream.
    pub stream: u64,
}

impl Shape {
    pub fn new(seat: u32, kind: Kind, datatype: Datatype) -> Self {
        let (op, other, has_bias, in_place, skews, stream) = Default::default();
        Self { seat, kind, datatype, op, other, has_bias, in_place, skews, stream }
    }
}

/// One call of one rank. It is small, since a log holds millions.
#[derive(Clone, Copy)]
pub struct Event {
    /// Elements, or for a call with [`Pieces`] their number in the catalogue.
    pub count: u64,
    pub shape: u32,
    /// Its line or record.
    pub place: u32,
    /// Calls of one group have the same number, and other calls 0.
    pub group: u32,
    /// The form's own count of the communicator's calls.
    pub sequence: u32,
}

impl Event {
    pub fn is_grouped_with(&self, other: &Self) -> bool {
        self.group != 0 && self.group == other.group
    }
}

/// A rank's counts in an all-to-all: one for each peer, or only their sum.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Pieces {
    pub sent: Vec<u64>,
    pub received: Vec<u64>,
}

#[derive(Default)]
pub struct Catalogue {
    pub shapes: IndexSet<Shape>,
    pub pieces: IndexSet<Pieces>,
    pub seats: Vec<Seating>,
}

#[derive(Clone, Copy, Default)]
pub struct Seating {
    pub comm: usize,
    /// The rank within it.
    pub own: u32,
    /// It was destroyed, so all its calls had finished.
    pub is_ended: bool,
}

/// Where the calls of a process were read, and how far they can be trusted.
#[derive(Clone, Default)]
pub struct Source {
    pub file: PathBuf,
    pub host: Option<String>,
    pub process: Option<u32>,
    /// Whether a place is a line, or else a record.
    pub has_lines: bool,
    /// Its earliest calls have been overwritten.
    pub is_wrapped: bool,
    /// Its file ends in the middle of what may be a call.
    pub is_cut: bool,
    /// The places of the calls that had not finished, if the form says so.
    pub pending: Option<BTreeSet<u32>>,
    /// By place, where the job's code made a call.
    pub frames: HashMap<u32, Rc<str>>,
}

#[derive(Default)]
pub struct Rank {
    /// `None` if no file has it.
    pub source: Option<Source>,
    pub device: Option<u32>,
    pub events: Vec<Event>,
}

pub struct Comm {
    /// Ranks of the job, in its own order.
    pub members: Vec<u32>,
    pub is_child: bool,
    /// What the job calls it.
    pub name: Option<String>,
}

impl Comm {
    /// Its size and its stride, which the rows of a mesh have in common, and so do its columns.
    pub fn pattern(&self) -> (usize, Option<u32>) {
        (self.members.len(), self.members.get(1).map(|second| second.wrapping_sub(self.members[0])))
    }
}

/// An event's number among those of all ranks.
pub type EventId = u32;

pub struct Job {
    pub form: Form,
    /// Whether calls outside a recorded group are known to be in none.
    pub has_groups: bool,
    pub ranks: Vec<Rank>,
    pub comms: Vec<Comm>,
    pub catalogue: Rc<Catalogue>,
    /// For each rank the id of its first event, and then the number of events.
    starts: Vec<EventId>,
}

/// An event with all that it refers to.
#[derive(Clone, Copy)]
pub struct Recorded<'a> {
    pub rank: u32,
    pub event: &'a Event,
    pub shape: &'a Shape,
    pub seating: Seating,
}

impl Job {
    pub fn new(
        form: Form,
        has_groups: bool,
        ranks: Vec<Rank>,
        comms: Vec<Comm>,
        catalogue: Rc<Catalogue>,
    ) -> Self {
        let mut starts = vec![0];
        for rank in &ranks {
            starts.push(starts[starts.len() - 1] + rank.events.len() as u32);
        }
        Self { form, has_groups, ranks, comms, catalogue, starts }
    }

    pub fn event_count(&self) -> usize {
        self.starts[self.ranks.len()] as usize
    }

    pub fn events_of(&self, rank: u32) -> std::ops::Range<EventId> {
        self.starts[rank as usize]..self.starts[rank as usize + 1]
    }

    pub fn all_ranks(&self) -> std::ops::Range<u32> {
        0..self.ranks.len() as u32
    }

    pub fn rank_of(&self, id: EventId) -> u32 {
        self.starts.partition_point(|&start| start <= id) as u32 - 1
    }

    pub fn call(&self, id: EventId) -> Recorded<'_> {
        let rank = self.rank_of(id);
        let event = &self.ranks[rank as usize].events[(id - self.starts[rank as usize]) as usize];
        let shape = &self.catalogue.shapes[event.shape as usize];
        Recorded { rank, event, shape, seating: self.catalogue.seats[shape.seat as usize] }
    }

    pub fn pieces(&self, call: Recorded) -> &Pieces {
        &self.catalogue.pieces[call.event.count as usize]
    }

    pub fn source(&self, rank: u32) -> Option<&Source> {
        self.ranks[rank as usize].source.as_ref()
    }

    /// `None` if the record does not tell.
    pub fn has_finished(&self, id: EventId) -> Option<bool> {
        let call = self.call(id);
        let pending = self.source(call.rank)?.pending.as_ref();
        pending.map(|it| !it.contains(&call.event.place)).or(call.seating.is_ended.then_some(true))
    }

    /// `all_reduce of 1000 f32 with sum`.
    pub fn describe(&self, id: EventId) -> String {
        let call @ Recorded { shape, event, seating, .. } = self.call(id);
        let amount = format!("{} {}", event.count, shape.datatype);
        let other = shape.other.map(|it| self.comms[seating.comm].members[it as usize]);
        let detail = |words: &str| other.map_or(String::new(), |it| format!(" {words} {it}"));
        match shape.kind {
            Kind::Init => "the init".to_owned(),
            Kind::Send => format!("send of {amount}{}", detail("to rank")),
            Kind::Recv => format!("recv of {amount}{}", detail("from rank")),
            kind if kind.has_pieces() => {
                let Pieces { sent, received } = self.pieces(call);
                format!(
                    "all_to_all that sends {sent:?} and receives {received:?} {}",
                    shape.datatype
                )
            }
            Kind::Collective(collective) => {
                let op = shape.op.map_or(String::new(), |op| format!(" with {op}"));
                format!("{collective} of {amount}{op}{}", detail("rooted at rank"))
            }
        }
    }

    /// `the communicator of ranks 0-3`.
    pub fn describe_comm(&self, comm: usize) -> String {
        let mut members = self.comms[comm].members.clone();
        members.sort_unstable();
        let name = self.comms[comm].name.as_ref();
        let name = name.map_or(String::new(), |name| format!(" `{}`", printable(name)));
        format!("the communicator{name} of {}", rank_list(&members))
    }

    /// `nccl.0.log:77`.
    pub fn place(&self, id: EventId) -> String {
        let Recorded { rank, event: Event { place, .. }, .. } = self.call(id);
        let source = self.source(rank).expect("a rank with events has a source");
        let file = source.file.display();
        printable(&match source.frames.get(place) {
            _ if source.has_lines => format!("{file}:{place}"),
            Some(frame) => format!("{file}, record {place}, called at {frame}"),
            None => format!("{file}, record {place}"),
        })
    }
}
