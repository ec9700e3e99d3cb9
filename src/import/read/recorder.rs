//! What RCCL writes under `RCCL_REPLAY_FILE`: records of 160 bytes, or a text that only looks like JSON.

use std::collections::HashMap;
use std::io::{BufRead, Read};
use std::path::Path;

use super::splits::Split;
use super::trace::{self, Arguments, Origin, Seat, Trace, decimal, hexadecimal};
use crate::import::job::{Kind, Pieces, Source};
use crate::model::Collective;

const RECORD_BYTES: usize = 160;
/// By the code in a binary record.
const NAMES: [&str; 32] = [
    "Broadcast",
    "Reduce",
    "AllGather",
    "ReduceScatter",
    "AllReduce",
    "AllReduceWithBias",
    "Send",
    "Recv",
    "AllToAll",
    "AllToAllv",
    "Gather",
    "Scatter",
    "Bcast",
    "GroupStart",
    "GroupEnd",
    "GroupSimulatedEnd",
    "GetUniqueId",
    "CommInitDev",
    "CommInitRank",
    "CommInitAll",
    "CommInitRankConfig",
    "CommSplit",
    "CommFinalize",
    "CommDestroy",
    "CommAbort",
    "CommRegister",
    "CommDeregister",
    "MemAlloc",
    "MemFree",
    "RedOpCreatePreMulSum",
    "RedOpDestroy",
    "OtherCall",
];

/// The fields as the binary form uses them. A split has its colour in `size`, its key in `rank` and its parent in `id`.
#[derive(Default)]
struct Record<'a> {
    name: &'a str,
    thread: i64,
    device: i64,
    is_captured: bool,
    input: u64,
    output: u64,
    bias: u64,
    count: u64,
    datatype: i64,
    op: i64,
    root: i64,
    size: i64,
    comm: u64,
    stream: u64,
    rank: i64,
    id: u64,
    pieces: Option<Pieces>,
}

fn int(bytes: &[u8], at: usize) -> i64 {
    i32::from_le_bytes(std::array::from_fn(|index| bytes[at + index])).into()
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]))
}

/// There is no header, so a record is known by its process id, its device and its kind.
pub fn is_binary(head: &[u8]) -> bool {
    head.len() >= RECORD_BYTES
        && (1..=1 << 22).contains(&int(head, 0))
        && (-1..1024).contains(&int(head, 8))
        && (0..NAMES.len() as i64).contains(&int(head, 36))
}

pub fn is_text(start: &str) -> bool {
    start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with("version :"))
}

pub fn read_binary(trace: &mut Trace, path: &Path, mut file: impl Read) -> Result<(), String> {
    let mut reader = Reader::new(trace, path, false)?;
    let mut next = |length: usize| {
        let mut bytes = Vec::with_capacity(RECORD_BYTES);
        (&mut file)
            .take(length as u64)
            .read_to_end(&mut bytes)
            .map(|_| bytes)
            .map_err(|error| error.to_string())
    };
    let mut take = |place: u32| -> Result<bool, String> {
        let bytes = next(RECORD_BYTES)?;
        if bytes.len() < RECORD_BYTES {
            reader.source().is_cut = !bytes.is_empty();
            return Ok(false);
        } else if !is_binary(&bytes) {
            return Err(format!(
                "it is damaged, or this RCCL's records are not of {RECORD_BYTES} bytes; \
                an RCCL_REPLAY_FILE that ends in .json gives text"
            ));
        }
        reader.source().process = Some(int(&bytes, 0) as u32);
        let mut record = Record::of_bytes(&bytes);
        let trailer_bytes = match record.name {
            "AllToAllv" => 32 * trace::position(record.rank, record.size)?.1 as usize,
            "CommInitAll" if record.input != 0 => 4 * trace::position(0, record.root)?.1 as usize,
            _ => 0,
        };
        let trailer = next(trailer_bytes)?;
        if trailer.len() < trailer_bytes {
            reader.source().is_cut = true;
            return Ok(false);
        } else if record.name == "AllToAllv" {
            let size = record.size as usize;
            let list = |which: usize| {
                (0..size).map(|peer| long(&trailer, 8 * (which * size + peer))).collect()
            };
            record.pieces = Some(Pieces { sent: list(0), received: list(2) });
        }
        reader.take(record, place).map(|()| true)
    };
    for place in 0.. {
        if !take(place).map_err(|reason| format!("{}, record {place}: {reason}", path.display()))? {
            break;
        }
    }
    Ok(())
}

pub fn read_text(trace: &mut Trace, path: &Path, file: impl BufRead) -> Result<(), String> {
    let mut reader = Reader::new(trace, path, true)?;
    trace::each_line(path, file, |line, number, is_last| match Record::of_text(line.trim()) {
        // The first brace opens the file.
        _ if number == 1 => Ok(()),
        Some(record) => reader.take(record, number),
        None if is_last => {
            reader.source().is_cut = true;
            Ok(())
        }
        None => Err("this record is damaged".to_owned()),
    })
}

impl<'a> Record<'a> {
    fn of_bytes(bytes: &[u8]) -> Self {
        let (int, long) = (|at| int(bytes, at), |at| long(bytes, at));
        Self {
            name: NAMES[int(36) as usize],
            thread: int(4),
            device: int(8),
            is_captured: int(32) == 1,
            input: long(48),
            output: long(56),
            bias: long(64),
            count: long(104),
            datatype: int(112),
            op: int(116),
            root: int(120),
            size: int(124),
            comm: long(128),
            stream: long(136),
            rank: int(148),
            id: long(152),
            pieces: None,
        }
    }

    /// Braces name no thread, so the text is read as if it had only one.
    fn of_text(line: &'a str) -> Option<Self> {
        let (name, fields) = line.split_once(" : ").unwrap_or((line, ""));
        let after = |key: &str| Some(&fields[fields.find(key)? + key.len()..]);
        let (int, pointer) =
            (|key| after(key).and_then(decimal), |key| after(key).and_then(hexadecimal));
        let long = |key| after(key)?.split([',', ']']).next()?.parse::<u64>().ok();
        let list = |key| {
            after(key)?
                .split_once(']')?
                .0
                .split(',')
                .map(|it| it.trim().parse::<u64>().ok())
                .collect::<Option<Vec<_>>>()
        };
        let record = Self { name, ..Self::default() };
        Some(match name {
            _ if line.starts_with('{') => Self { name: "GroupStart", ..record },
            _ if line.starts_with('}') => Self { name: "GroupEnd", ..record },
            "CommInitDev" => Self {
                comm: pointer("comm : ")?,
                size: int("size : ")?,
                id: long("uniqueID : ")?,
                rank: int("rank : ")?,
                root: int("dev : ")?,
                ..record
            },
            "CommSplit" => {
                let (id, color, key) = (pointer("comm : ")?, int("color : ")?, int("key : ")?);
                match pointer("newcomm : ")? {
                    // RCCL prints the child's low half first, so each value is a label too late.
                    last if last >> 32 == 0 && color != -1 => Self {
                        id,
                        comm: color as u64,
                        size: key,
                        rank: (last as i32).into(),
                        ..record
                    },
                    comm => Self { id, comm, size: color, rank: key, ..record },
                }
            }
            "CommDestroy" | "CommAbort" => Self { comm: pointer("comm : ")?, ..record },
            _ if line.contains("opCount") && !name.chars().all(|c| c.is_ascii_alphanumeric()) => {
                return None;
            }
            _ if fields.starts_with("[opCount") || trace::kind_named(name).is_some() => Self {
                input: pointer("sendbuff : [addr : ").or_else(|| pointer("sendbuff : "))?,
                output: pointer("recvbuff : [addr : ").or_else(|| pointer("recvbuff : "))?,
                bias: pointer("acc : ").unwrap_or(0),
                count: long(" count : ")?,
                datatype: int("datatype : ")?,
                op: int(" op : ")?,
                root: int("root : ")?,
                comm: pointer("comm : ")?,
                size: int("nranks : ")?,
                stream: pointer("stream : ")?,
                rank: int("globalrank : ")?,
                device: int("device : ")?,
                is_captured: int("captured : ")? == 1,
                pieces: match name {
                    "AllToAllv" => Some(Pieces {
                        sent: list("sendcounts : [")?,
                        received: list("recvcounts : [")?,
                    }),
                    _ => None,
                },
                ..record
            },
            _ => record,
        })
    }
}

struct Reader<'a> {
    trace: &'a mut Trace,
    process: usize,
    /// By pointer.
    seats: HashMap<u64, u32>,
    /// By the low half of the child's pointer, the splits that name one.
    children: HashMap<u32, usize>,
    /// By the parent's seat.
    splits: HashMap<u32, u64>,
    /// By thread, the buffer of an `ncclBcast` that has just been recorded.
    broadcasts: HashMap<i64, u64>,
}

impl<'a> Reader<'a> {
    fn new(trace: &'a mut Trace, path: &Path, has_lines: bool) -> Result<Self, String> {
        // The name is `name.PID.host.ext`.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut parts = name.split('.').skip(1);
        let process = parts.next().and_then(|id| id.parse().ok());
        let host = parts.next().filter(|_| process.is_some()).map(str::to_owned);
        let source =
            Source { file: path.to_owned(), host, process, has_lines, ..Source::default() };
        let (seats, children, splits, broadcasts) = Default::default();
        Ok(Self { process: trace.add_process(source)?, trace, seats, children, splits, broadcasts })
    }

    fn source(&mut self) -> &mut Source {
        &mut self.trace.processes[self.process].source
    }

    fn add_seat(
        &mut self,
        record: &Record,
        device: i64,
        origin: Origin,
        place: u32,
    ) -> Result<u32, String> {
        let position = trace::position(record.rank, record.size)?;
        let seat =
            self.trace.add_seat(Seat::new(self.process, device as u32, origin, position, place))?;
        self.seats.insert(record.comm, seat);
        if let Some(split) =
            self.children.remove(&(record.comm as u32)).filter(|_| origin == Origin::Unknown)
        {
            self.trace.splits[split].child = Some(seat);
        }
        Ok(seat)
    }

    fn take(&mut self, record: Record, place: u32) -> Result<(), String> {
        let follows_bcast = self.broadcasts.remove(&record.thread) == Some(record.output);
        match record.name {
            "GroupStart" | "GroupEnd" | "GroupSimulatedEnd" => {
                self.trace.nest(self.process, record.thread, record.name == "GroupStart");
            }
            "CommInitDev" => {
                self.add_seat(&record, record.root, Origin::Id(record.id), place)?;
            }
            "CommSplit" => {
                let Some(&parent) = self.seats.get(&record.id) else { return Ok(()) };
                let number =
                    *self.splits.entry(parent).and_modify(|splits| *splits += 1).or_default();
                let (color, key, splits) = (record.size, record.rank, &mut self.trace.splits);
                if color >= 0 {
                    self.children
                        .extend((record.comm != 0).then_some((record.comm as u32, splits.len())));
                    splits.push(Split { parent, number, color, key, place, child: None });
                }
            }
            "CommDestroy" => {
                if let Some(seat) = self.seats.remove(&record.comm) {
                    self.trace.seats[seat as usize].is_ended = true;
                }
            }
            "CommAbort" => drop(self.seats.remove(&record.comm)),
            "CommRegister" => self.trace.leave_out("ncclCommRegister"),
            // `ncclBcast` calls `ncclBroadcast`, and a captured call is recorded again at each launch.
            "Broadcast" if follows_bcast => {}
            name => {
                self.broadcasts.extend((name == "Bcast").then_some((record.thread, record.output)));
                if !record.is_captured {
                    self.call(record, place)?;
                }
            }
        }
        Ok(())
    }

    fn call(&mut self, mut record: Record, place: u32) -> Result<(), String> {
        let (kind, count) = match (record.pieces.take(), trace::kind_named(record.name)) {
            (Some(pieces), _)
                if [pieces.sent.len(), pieces.received.len()] != [record.size as usize; 2] =>
            {
                return Err(format!("its lists of counts are not of {} ranks", record.size));
            }
            (Some(pieces), _) => {
                (Kind::Collective(Collective::AllToAllV), self.trace.add_pieces(pieces)?)
            }
            (None, Some(kind)) => (kind, record.count),
            (None, None) if record.size > 0 && !NAMES.contains(&record.name) => {
                self.trace.leave_out(record.name);
                return Ok(());
            }
            (None, None) => return Ok(()),
        };
        let seat = match self.seats.get(&record.comm) {
            Some(&seat) => seat,
            None => self.add_seat(&record, record.device, Origin::Unknown, place)?,
        };
        if i64::from(self.trace.seats[seat as usize].position.1) != record.size {
            return Err(format!("comm {:#x} has another size than before", record.comm));
        }
        let Record { input, output, bias, datatype, op, root, stream, .. } = record;
        let arguments = Arguments { kind, input, output, bias, count, datatype, op, root, stream };
        let group = self.trace.open_group(self.process, record.thread).unwrap_or(0);
        self.trace.add_call(seat, &arguments, place)?.group = group;
        Ok(())
    }
}
