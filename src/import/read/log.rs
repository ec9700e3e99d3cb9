//! The lines that NCCL and RCCL print under `NCCL_DEBUG`, among any other output.

use std::collections::HashMap;
use std::io::BufRead;
use std::path::Path;

use super::trace::{self, Arguments, Origin, Seat, Trace, decimal, hexadecimal};
use crate::import::job::Source;

const MARK: &str = " NCCL ";
const CALL: &str = ": opCount ";
const DAMAGED: &str = "this call's line is damaged, as when several processes write to one pipe; \
    NCCL_DEBUG_FILE=nccl.%h.%p.log gives each a file of its own";

/// Gives whether the file has a call or a communicator.
pub fn read(trace: &mut Trace, path: &Path, file: impl BufRead) -> Result<bool, String> {
    let (processes, seats, last_calls) = Default::default();
    let mut reader = Reader { trace, path, processes, seats, last_calls };
    trace::each_line(path, file, |line, number, is_cut| reader.line(line, number, is_cut))?;
    Ok(!reader.seats.is_empty())
}

struct Reader<'a> {
    trace: &'a mut Trace,
    path: &'a Path,
    /// By process id, which several hosts may share.
    processes: HashMap<u32, Vec<usize>>,
    /// By process and pointer.
    seats: HashMap<(usize, u64), u32>,
    /// By seat, the index of its latest event.
    last_calls: HashMap<u32, usize>,
}

/// `host:process:thread [device]`.
struct Header<'a> {
    host: &'a str,
    process: u32,
    thread: u32,
    device: u32,
}

impl<'a> Header<'a> {
    /// Anything may come before it.
    fn at_end_of(text: &'a str) -> Option<Self> {
        let with_device = text.strip_suffix(']').and_then(|text| text.rsplit_once(" ["));
        let (text, device) = with_device.unwrap_or((text, "0"));
        let mut parts = text.rsplitn(3, ':');
        let (thread, process) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let is_foreign = |c: char| !(c.is_ascii_alphanumeric() || "-_.".contains(c));
        let host = parts.next()?.rsplit(is_foreign).next()?;
        Some(Self { host, process, thread, device: device.parse().unwrap_or(0) })
    }
}

/// Whether it is the end of a call's line.
fn is_remnant(text: &str) -> bool {
    text.contains(" [nranks=") && text.contains(" recvbuff ")
}

/// The word after each of these keys, where it first stands.
fn values<'a, const N: usize>(message: &'a str, keys: [&str; N]) -> [Option<&'a str>; N] {
    let (mut found, mut words) = ([None; N], message.split_ascii_whitespace());
    while let Some(word) = words.next() {
        if let Some(index) = keys.iter().position(|&key| key == word) {
            found[index] = found[index].or(words.next());
        }
    }
    found
}

impl Reader<'_> {
    fn line(&mut self, line: &str, number: u32, is_cut: bool) -> Result<(), String> {
        let mut parts = line.split(MARK).peekable();
        let mut before = parts.next().unwrap_or_default();
        if is_remnant(before) {
            return Err(DAMAGED.to_owned());
        } else if is_cut && parts.peek().is_none() {
            self.cut_in_header(line);
        }
        while let Some(part) = parts.next() {
            let (header, is_cut) = (Header::at_end_of(before), is_cut && parts.peek().is_none());
            let message = part.strip_prefix("INFO ").unwrap_or_default();
            let (name, rest) = message.split_at(message.find([':', ' ']).unwrap_or(message.len()));
            let may_be_call =
                "INFO ".starts_with(part) || CALL.starts_with(rest) && !name.is_empty();
            match (header, rest.starts_with(CALL)) {
                (Some(header), true) if rest.contains("[nranks=") => {
                    self.call(&header, name, rest, number)?
                }
                (Some(header), is_call) if is_cut && (is_call || may_be_call) => {
                    let process = self.process(&header)?;
                    self.trace.processes[process].source.is_cut = true;
                }
                (_, is_call)
                    if is_remnant(part) || is_call && trace::kind_named(name).is_some() =>
                {
                    return Err(DAMAGED.to_owned());
                }
                (Some(header), _) if part.starts_with("CALL ncclGroup") => {
                    self.group(&header, part)?
                }
                (Some(header), _) if message.contains(" nranks ") => {
                    self.communicator(&header, message, number)?
                }
                _ => {}
            }
            before = part;
        }
        Ok(())
    }

    /// The line may have been any process's whose header begins so.
    fn cut_in_header(&mut self, line: &str) {
        for (id, processes) in &self.processes {
            for &process in processes {
                let source = &mut self.trace.processes[process].source;
                let header = format!("{}:{id}:", source.host.as_deref().unwrap_or_default());
                source.is_cut |= line.contains(&header) && !line.contains("] [");
            }
        }
    }

    /// Other output that lacks a line break runs into the host's name.
    fn process(&mut self, header: &Header) -> Result<usize, String> {
        let known = self.processes.entry(header.process).or_default();
        let host_of = |process: usize| {
            self.trace.processes[process].source.host.as_deref().unwrap_or_default()
        };
        if let Some(&process) = known.iter().find(|&&it| host_of(it) == header.host) {
            return Ok(process);
        }
        let is_alike = |host: &str| header.host.ends_with(host) || host.ends_with(header.host);
        if let Some(&process) =
            known.iter().filter(|&&it| is_alike(host_of(it))).max_by_key(|&&it| host_of(it).len())
        {
            if header.host.len() < host_of(process).len() {
                self.trace.processes[process].source.host = Some(header.host.to_owned());
            }
            return Ok(process);
        }
        let process = self.trace.add_process(Source {
            file: self.path.to_owned(),
            host: Some(header.host.to_owned()),
            process: Some(header.process),
            has_lines: true,
            ..Source::default()
        })?;
        known.push(process);
        Ok(process)
    }

    fn group(&mut self, header: &Header, message: &str) -> Result<(), String> {
        let process = self.process(header)?;
        self.trace.has_groups = true;
        self.trace.nest(process, header.thread.into(), message.contains("ncclGroupStart"));
        Ok(())
    }

    fn communicator(&mut self, header: &Header, message: &str, line: u32) -> Result<(), String> {
        let events = ["Init START", "Init COMPLETE", "Destroy COMPLETE"];
        let keys = [
            "comm",
            "rank",
            "nranks",
            "cudaDev",
            "commId",
            "parent",
            "splitCount",
            "childCount",
            "color",
        ];
        let [comm, rank, size, device, id, parent, splits, children, color] = values(message, keys);
        let (Some(event), Some(pointer), Some(rank), Some(size)) = (
            events.into_iter().find(|&it| message.contains(it)),
            comm.and_then(hexadecimal),
            rank.and_then(decimal),
            size.and_then(decimal),
        ) else {
            return Ok(());
        };
        let process = self.process(header)?;
        let known =
            self.seats.get(&(process, pointer)).map(|&it| &mut self.trace.seats[it as usize]);
        match (event, known) {
            ("Destroy COMPLETE", known) => known.into_iter().for_each(|seat| seat.is_ended = true),
            ("Init COMPLETE", Some(seat)) if !seat.is_made => seat.is_made = true,
            _ => {
                let parent =
                    parent.and_then(hexadecimal).and_then(|it| self.seats.get(&(process, it)));
                let id = id.and_then(hexadecimal);
                let number = splits.or(children).and_then(decimal).map(|it| it as u64).or(id);
                let origin = match (parent, id) {
                    (Some(&parent), _) => Origin::Child {
                        parent,
                        number,
                        color: color.and_then(decimal).unwrap_or(0),
                    },
                    (None, id) => id.map_or(Origin::Unknown, Origin::Id),
                };
                let device = device.and_then(decimal).map_or(header.device, |it| it as u32);
                let seat = self.trace.add_seat(Seat {
                    is_made: event == "Init COMPLETE",
                    ..Seat::new(process, device, origin, trace::position(rank, size)?, line)
                })?;
                self.seats.insert((process, pointer), seat);
            }
        }
        Ok(())
    }

    fn call(
        &mut self,
        header: &Header,
        name: &str,
        message: &str,
        line: u32,
    ) -> Result<(), String> {
        let Some(kind) = trace::kind_named(name) else {
            self.trace.leave_out(name);
            return Ok(());
        };
        if message.contains("x across cluster]") {
            return Err(
                "Ray has merged the ranks' lines; run the job with RAY_DEDUP_LOGS=0".to_owned()
            );
        }
        let keys = [
            "opCount",
            "sendbuff",
            "recvbuff",
            "count",
            "datatype",
            "op",
            "root",
            "comm",
            "stream",
            "acc",
            "task",
            "globalrank",
        ];
        let [sequence, input, output, count, datatype, op, root, comm, stream, bias, task, rank] =
            values(message, keys);
        let pointer = |word: Option<&str>| word.and_then(hexadecimal).ok_or(DAMAGED);
        let number = |word: Option<&str>| word.and_then(decimal).ok_or(DAMAGED);
        let arguments = Arguments {
            kind,
            input: pointer(input)?,
            output: pointer(output)?,
            bias: pointer(bias).unwrap_or(0),
            count: count.and_then(|it| it.parse().ok()).ok_or(DAMAGED)?,
            datatype: number(datatype)?,
            op: number(op)?,
            root: number(root)?,
            stream: pointer(stream).unwrap_or(0),
        };
        let (process, comm) = (self.process(header)?, pointer(comm)?);
        let seat = match (self.seats.get(&(process, comm)), number(rank)) {
            (Some(&seat), _) => seat,
            (None, Ok(rank)) => {
                let size = number(message.split_once("[nranks=").map(|(_, size)| size))?;
                let position = trace::position(rank, size)?;
                let seat = Seat::new(process, header.device, Origin::Unknown, position, line);
                *self.seats.entry((process, comm)).or_insert(self.trace.add_seat(seat)?)
            }
            (None, Err(_)) => {
                return Err(format!(
                    "no earlier line tells the rank of comm {comm:#x}; the log must begin at the \
                     job's start, and needs NCCL_DEBUG_SUBSYS=INIT,COLL"
                ));
            }
        };
        let open = self.trace.open_group(process, header.thread.into());
        let group = open.unwrap_or_else(|| {
            number(task).map_or(0, |task| self.group_of_task(process, seat, task))
        });
        let event = self.trace.add_call(seat, &arguments, line)?;
        (event.group, event.sequence) = (group, pointer(sequence)? as u32);
        Ok(())
    }

    /// RCCL counts the communicator's calls that wait in the open group.
    fn group_of_task(&mut self, process: usize, seat: u32, task: i64) -> u32 {
        let next = self.trace.processes[process].events.len();
        let Some(last) = self.last_calls.insert(seat, next).filter(|_| task > 0) else { return 0 };
        if self.trace.processes[process].events[last].group == 0 {
            self.trace.processes[process].events[last].group = self.trace.new_group();
        }
        self.trace.processes[process].events[last].group
    }
}
