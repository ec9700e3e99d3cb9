//! What the readers gather, before it is known which process holds which rank of the job.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, Read};
use std::path::Path;

use super::splits::Split;
use crate::import::job::{Catalogue, Event, Form, Kind, Pieces, Shape, Source};
use crate::model::{Collective, Datatype, MAX_COUNT, Named, Op, counted, printable};

const MOST_CALLS: u64 = 20_000_000;
/// Of each of processes, communicator handles and kinds of call.
const MOST_THINGS: usize = 1_000_000;
pub const MOST_RANKS: u32 = 1 << 17;
/// A longer line is read in parts.
const MOST_LINE_BYTES: u64 = 16 << 20;
/// GPU allocators align to 256 bytes or more, so a pointer's offset in this much is the job's own.
const ALIGNMENT: u64 = 128;

pub struct Trace {
    pub form: Form,
    pub has_groups: bool,
    pub catalogue: Catalogue,
    pub processes: Vec<Process>,
    pub seats: Vec<Seat>,
    pub splits: Vec<Split>,
    left_out: BTreeMap<String, u64>,
    calls: u64,
    groups: u32,
    /// By process and thread: the open group, and how deeply it is nested.
    open_groups: HashMap<(usize, i64), (u32, u32)>,
}

pub struct Process {
    pub source: Source,
    pub events: Vec<Event>,
}

/// One process's handle of one communicator.
pub struct Seat {
    pub process: usize,
    pub device: u32,
    pub origin: Origin,
    /// Its rank, and the communicator's size.
    pub position: (u32, u32),
    pub place: u32,
    pub is_made: bool,
    pub is_ended: bool,
}

impl Seat {
    pub fn new(
        process: usize,
        device: u32,
        origin: Origin,
        position: (u32, u32),
        place: u32,
    ) -> Self {
        Self { process, device, origin, position, place, is_made: false, is_ended: false }
    }
}

/// What the seats of one communicator have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Id(u64),
    /// `parent` is a seat, and `number` tells its splits apart.
    Child {
        parent: u32,
        number: Option<u64>,
        color: i64,
    },
    Unknown,
}

/// A call as the library's API takes it.
pub struct Arguments {
    pub kind: Kind,
    pub input: u64,
    pub output: u64,
    pub bias: u64,
    pub count: u64,
    pub datatype: i64,
    pub op: i64,
    pub root: i64,
    pub stream: u64,
}

impl Trace {
    pub fn new(form: Form) -> Self {
        let (catalogue, processes, seats, splits, left_out) = Default::default();
        let has_groups = form != Form::Log;
        Self {
            form,
            has_groups,
            catalogue,
            processes,
            seats,
            splits,
            left_out,
            calls: 0,
            groups: 0,
            open_groups: HashMap::new(),
        }
    }

    pub fn add_process(&mut self, source: Source) -> Result<usize, String> {
        within_limit(self.processes.len(), "processes")?;
        self.processes.push(Process { source, events: Vec::new() });
        Ok(self.processes.len() - 1)
    }

    pub fn add_seat(&mut self, seat: Seat) -> Result<u32, String> {
        within_limit(self.seats.len(), "communicators")?;
        self.seats.push(seat);
        Ok(self.seats.len() as u32 - 1)
    }

    pub fn new_group(&mut self) -> u32 {
        self.groups = self.groups.wrapping_add(1);
        self.groups
    }

    /// A thread calls `ncclGroupStart`, or else `ncclGroupEnd`.
    pub fn nest(&mut self, process: usize, thread: i64, starts: bool) {
        let open = self.open_groups.remove(&(process, thread));
        let (group, depth) = open.unwrap_or_else(|| (self.new_group(), 0));
        let depth = if starts { depth + 1 } else { depth.saturating_sub(1) };
        self.open_groups.extend((depth > 0).then_some(((process, thread), (group, depth))));
    }

    pub fn open_group(&self, process: usize, thread: i64) -> Option<u32> {
        self.open_groups.get(&(process, thread)).map(|&(group, _)| group)
    }

    pub fn leave_out(&mut self, what: &str) {
        let what = if self.left_out.len() < 20 || self.left_out.contains_key(what) {
            what
        } else {
            "other kinds"
        };
        *self.left_out.entry(what.to_owned()).or_default() += 1;
    }

    pub fn notes(&self) -> Vec<String> {
        let note = |(what, &count): (&String, _)| {
            format!(
                "Left out, and not compared: {} of {}.",
                counted(count, "call"),
                printable(what)
            )
        };
        self.left_out.iter().map(note).collect()
    }

    /// Gives the number that stands in an event for its count.
    pub fn add_pieces(&mut self, pieces: Pieces) -> Result<u64, String> {
        within_limit(self.catalogue.pieces.len(), "different all-to-alls")?;
        pieces.sent.iter().chain(&pieces.received).try_for_each(|&count| check_count(count))?;
        Ok(self.catalogue.pieces.insert_full(pieces).0 as u64)
    }

    /// The event is in no group, and has no sequence number, until the caller gives it those.
    pub fn add(
        &mut self,
        process: usize,
        shape: Shape,
        count: u64,
        place: u32,
    ) -> Result<&mut Event, String> {
        self.calls += 1;
        if self.calls > MOST_CALLS {
            return Err(format!(
                "more than the limit of {MOST_CALLS} calls; import an earlier part of the record"
            ));
        }
        check_count(count)?;
        within_limit(self.catalogue.shapes.len(), "kinds of call")?;
        let shape = self.catalogue.shapes.insert_full(shape).0 as u32;
        Ok(self.processes[process].events.push_mut(Event {
            count,
            shape,
            place,
            group: 0,
            sequence: 0,
        }))
    }

    pub fn add_call(
        &mut self,
        seat: u32,
        call: &Arguments,
        place: u32,
    ) -> Result<&mut Event, String> {
        let Seat { process, position, is_made, .. } = &mut self.seats[seat as usize];
        *is_made = true;
        let (process, (own, size)) = (*process, *position);
        let shape = call.shape(seat, own, size)?;
        self.add(process, shape, call.count, place)
    }
}

impl Arguments {
    fn shape(&self, seat: u32, own: u32, size: u32) -> Result<Shape, String> {
        // The enums list their values in the order of the API's codes.
        let index = |code: i64| usize::try_from(code).ok();
        let datatype = index(self.datatype).and_then(|code| Datatype::ALL.get(code));
        let datatype = *datatype.ok_or_else(|| format!("unknown datatype {}", self.datatype))?;
        let mut shape = Shape { stream: self.stream, ..Shape::new(seat, self.kind, datatype) };
        let other = u32::try_from(self.root).ok().filter(|&rank| rank < size);
        let other = other.ok_or_else(|| format!("there is no rank {} among {size}", self.root));
        let skew = |pointer: u64| (pointer % ALIGNMENT) as u8;
        let Kind::Collective(collective) = self.kind else {
            // The library keeps a send's buffer where a receive's is.
            let skew = skew(if self.output == 0 { self.input } else { self.output });
            return Ok(Shape { other: Some(other?), skews: [skew; 2], ..shape });
        };
        if collective.has_root() {
            shape.other = Some(other?);
        }
        if collective.reduces() {
            // Any higher code is one that `ncclRedOpCreatePreMulSum` has handed out.
            let op = index(self.op).and_then(|code| Op::ALL[..=4].get(code));
            shape.op = Some(op.copied().unwrap_or(Op::PreMulHost));
        }
        shape.has_bias = self.bias != 0 && collective == Collective::AllReduce;
        let own_piece = u64::from(own).wrapping_mul(self.count).wrapping_mul(datatype.bytes());
        let (whole, part, offset) = match collective {
            Collective::AllGather | Collective::Gather => (self.output, self.input, own_piece),
            Collective::ReduceScatter | Collective::Scatter => (self.input, self.output, own_piece),
            _ => (self.output, self.input, 0),
        };
        shape.in_place = collective.has_one_buffer()
            || (collective.has_placement() && whole != 0 && whole.wrapping_add(offset) == part);
        shape.skews =
            if shape.in_place { [skew(whole); 2] } else { [self.input, self.output].map(skew) };
        Ok(shape)
    }
}

/// The call that the library's log or recorder names so.
pub fn kind_named(name: &str) -> Option<Kind> {
    use Collective::*;
    let name =
        ["mscclFunc", "mscclpp_nccl"].iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    Some(Kind::Collective(match name {
        "Send" => return Some(Kind::Send),
        "Recv" => return Some(Kind::Recv),
        "AllReduce" | "AllReduceWithBias" => AllReduce,
        "Reduce" => Reduce,
        "Broadcast" => Broadcast,
        "Bcast" => LegacyBroadcast,
        "AllGather" => AllGather,
        "ReduceScatter" => ReduceScatter,
        "Gather" => Gather,
        "Scatter" => Scatter,
        "AllToAll" | "AlltoAll" => AllToAll,
        _ => return None,
    }))
}

pub fn position(rank: i64, size: i64) -> Result<(u32, u32), String> {
    match (0..size).contains(&rank) {
        true if size <= MOST_RANKS.into() => Ok((rank as u32, size as u32)),
        true => Err(format!("{size} ranks are more than the limit of {MOST_RANKS}")),
        false => Err(format!("there is no rank {rank} among {size}")),
    }
}

fn check_count(count: u64) -> Result<(), String> {
    match count <= MAX_COUNT {
        true => Ok(()),
        false => Err(format!("a count of {count} is more than the limit of {MAX_COUNT}")),
    }
}

fn within_limit(so_far: usize, what: &str) -> Result<(), String> {
    if so_far < MOST_THINGS {
        Ok(())
    } else {
        Err(format!("more than the limit of {MOST_THINGS} {what}"))
    }
}

/// The decimal number at the start of a word.
pub fn decimal(word: &str) -> Option<i64> {
    let end = word
        .bytes()
        .enumerate()
        .position(|(at, byte)| !(byte.is_ascii_digit() || (at, byte) == (0, b'-')));
    word[..end.unwrap_or(word.len())].parse().ok()
}

/// The hexadecimal number or pointer at the start of a word.
pub fn hexadecimal(word: &str) -> Option<u64> {
    if word.starts_with("(nil)") {
        return Some(0);
    }
    let digits = word.strip_prefix("0x").unwrap_or(word);
    let end = digits.bytes().position(|byte| !byte.is_ascii_hexdigit());
    u64::from_str_radix(&digits[..end.unwrap_or(digits.len())], 16).ok()
}

/// Gives `take` each line with its number, and whether the file ends within it.
pub fn each_line(
    path: &Path,
    mut file: impl BufRead,
    mut take: impl FnMut(&str, u32, bool) -> Result<(), String>,
) -> Result<(), String> {
    let (mut line, mut number) = (Vec::new(), 1u32);
    loop {
        line.clear();
        let length = (&mut file).take(MOST_LINE_BYTES).read_until(b'\n', &mut line);
        let length = length.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if length == 0 {
            return Ok(());
        }
        let is_whole = line.ends_with(b"\n");
        take(
            &String::from_utf8_lossy(&line),
            number,
            !is_whole && (length as u64) < MOST_LINE_BYTES,
        )
        .map_err(|reason| format!("{}:{number}: {reason}", path.display()))?;
        number = number.saturating_add(is_whole.into());
    }
}
