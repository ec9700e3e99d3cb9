//! A made-up job, and the files that it would leave in each form.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

pub const FORMS: [&str; 5] = ["log", "json", "pickle", "binary", "text"];
/// With their codes in the recorder and their names in PyTorch.
const NAMES: [(&str, i32, &str); 7] = [
    ("Broadcast", 0, "broadcast"),
    ("Reduce", 1, "reduce"),
    ("AllGather", 2, "_all_gather_base"),
    ("ReduceScatter", 3, "_reduce_scatter_base"),
    ("AllReduce", 4, "all_reduce"),
    ("Send", 6, "send"),
    ("Recv", 7, "recv"),
];

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub name: &'static str,
    pub comm: usize,
    pub count: u64,
    pub datatype: i32,
    pub op: i32,
    /// Or the peer.
    pub root: usize,
    pub input: u64,
    pub output: u64,
    pub stream: u64,
    pub has_finished: bool,
}

pub fn call(name: &'static str, comm: usize, count: u64) -> Call {
    let (input, output) = (0x7f00_0000_0000, 0x7f10_0000_0000);
    Call {
        name,
        comm,
        count,
        datatype: 7,
        op: 0,
        root: 0,
        input,
        output,
        stream: 0x50,
        has_finished: true,
    }
}

#[derive(Clone, Debug)]
pub struct Job {
    /// The first is the world, and the others are split from it.
    pub comms: Vec<Vec<usize>>,
    /// By rank, its launches: a call, or a group of several.
    pub ranks: Vec<Vec<Vec<Call>>>,
}

impl Job {
    pub fn new(ranks: usize, children: &[&[usize]]) -> Self {
        let comms = [(0..ranks).collect()].into_iter().chain(children.iter().map(|it| it.to_vec()));
        Self { comms: comms.collect(), ranks: vec![Vec::new(); ranks] }
    }

    /// Rows are the communicators 1 and 2, and columns 3 and 4.
    pub fn mesh() -> Self {
        Self::new(4, &[&[0, 1], &[2, 3], &[0, 2], &[1, 3]])
    }

    pub fn all(&mut self, call: Call) {
        self.comms[call.comm].iter().for_each(|&rank| self.ranks[rank].push(vec![call]));
    }

    pub fn message(&mut self, from: usize, to: usize, count: u64) {
        self.ranks[from].push(vec![Call { root: to, ..call("Send", 0, count) }]);
        self.ranks[to].push(vec![Call { root: from, ..call("Recv", 0, count) }]);
    }

    /// Each rank sends to the one that is so far ahead, in one group.
    pub fn shift(&mut self, by: usize, count: u64) {
        let size = self.ranks.len();
        for (rank, launches) in self.ranks.iter_mut().enumerate() {
            let (send, receive) = (call("Send", 0, count), call("Recv", 0, count));
            launches.push(vec![
                Call { root: (rank + by) % size, ..send },
                Call { root: (rank + size - by) % size, ..receive },
            ]);
        }
    }

    /// The communicators that a rank is in, each with its rank there, its size and its pointer.
    fn seats(&self, rank: usize) -> impl Iterator<Item = (usize, usize, usize, u64)> + '_ {
        self.comms.iter().enumerate().filter_map(move |(comm, members)| {
            let pointer = 0x5600_1000_0000 + 0x1000 * comm as u64;
            Some((comm, members.iter().position(|&it| it == rank)?, members.len(), pointer))
        })
    }

    fn seat(&self, rank: usize, comm: usize) -> (usize, usize, usize, u64) {
        self.seats(rank).find(|seat| seat.0 == comm).unwrap()
    }

    pub fn log(&self, rank: usize) -> String {
        let (mut text, header) =
            (String::new(), format!("node{}:{0}7{rank}:9 [{}] NCCL INFO", rank / 8 + 1, rank % 8));
        for (comm, own, size, pointer) in self.seats(rank) {
            let origin = match comm {
                0 => "commId 0xfeed".to_owned(),
                _ => format!(
                    "parent {:#x} splitCount {comm} color 5 key {own}",
                    self.seat(rank, 0).3
                ),
            };
            for event in ["START", "COMPLETE"] {
                let device = rank % 8;
                writeln!(text, "{header} ncclCommInit comm {pointer:#x} rank {own} nranks {size} cudaDev {device} busId 1a {origin} - Init {event}").unwrap();
            }
        }
        for &Call { name, comm, count, datatype, op, root, input, output, stream, .. } in
            self.ranks[rank].iter().flatten()
        {
            let (_, _, size, pointer) = self.seat(rank, comm);
            writeln!(
                text,
                "{header} {name}: opCount 0 sendbuff {input:#x} recvbuff {output:#x} count {count} datatype {datatype} \
                 op {op} root {root} comm {pointer:#x} [nranks={size}] stream {stream:#x}"
            )
            .unwrap();
        }
        text
    }

    /// Only the last `kept` entries are left in the ring buffer.
    pub fn flight(&self, rank: usize, kept: usize) -> Value {
        let (mut entries, mut numbers) = (Vec::<Value>::new(), vec![[0, 0]; self.comms.len()]);
        for launch in &self.ranks[rank] {
            let (comm, own, size, _) = self.seat(rank, launch[0].comm);
            numbers[comm][usize::from(["Send", "Recv"].contains(&launch[0].name))] += 1;
            let state = if launch[0].has_finished { "completed" } else { "scheduled" };
            let mut add = |name: String, sizes: [Value; 2], datatype: Value, state: &str| {
                entries.push(json!({
                    "record_id": entries.len(), "process_group": [comm.to_string(), "undefined"],
                    "collective_seq_id": numbers[comm][0], "p2p_seq_id": numbers[comm][1],
                    "profiling_name": format!("nccl:{name}"), "input_sizes": sizes[0], "output_sizes": sizes[1],
                    "input_dtypes": datatype, "output_dtypes": datatype, "state": state,
                }));
            };
            for call in launch {
                let (part, whole) = (json!([[call.count]]), json!([[size, call.count]]));
                let (route, sizes) = match call.name {
                    "Send" => (format!(" {own}->{}", call.root), [part.clone(), part]),
                    "Recv" => (format!(" {own}<-{}", call.root), [part.clone(), part]),
                    "AllGather" => (String::new(), [part, whole]),
                    "ReduceScatter" => (String::new(), [whole, part]),
                    _ => (String::new(), [part.clone(), part]),
                };
                let name = NAMES.iter().find(|it| it.0 == call.name).unwrap().2;
                let datatype = json!([if call.datatype == 9 { "BFloat16" } else { "Float" }]);
                add(
                    format!("{name}{route}"),
                    sizes,
                    datatype,
                    if launch.len() > 1 { "scheduled" } else { state },
                );
            }
            if launch.len() > 1 {
                add("coalesced".to_owned(), [json!([]), json!([])], json!([]), state);
            }
        }
        let config = |(comm, ..): (usize, _, _, _)| {
            (
                comm.to_string(),
                json!({"desc": "undefined", "ranks": format!("{:?}", self.comms[comm])}),
            )
        };
        let groups = serde_json::Map::from_iter(self.seats(rank).map(config));
        json!({"version": "2.10", "pg_config": groups, "entries": entries[entries.len().saturating_sub(kept)..]})
    }

    /// In binary, and as text.
    pub fn records(&self, rank: usize) -> (Vec<u8>, String) {
        let (mut bytes, mut text) = (Vec::new(), "{\n  version : 1,".to_owned());
        let mut add = |kind: i32, ints: &[(usize, i32)], longs: &[(usize, u64)], line: String| {
            let mut record = [0; 160];
            for (at, value) in [(0, 700 + rank as i32), (4, 9), (36, kind)].iter().chain(ints) {
                record[*at..at + 4].copy_from_slice(&value.to_le_bytes());
            }
            longs
                .iter()
                .for_each(|(at, value)| record[*at..at + 8].copy_from_slice(&value.to_le_bytes()));
            bytes.extend(record);
            write!(text, "\n  {line},").unwrap();
        };
        let context = "context : [time : 1.5, thread : 9, device : 0, captured : 0, graphID : 0 ]]";
        let (_, _, size, world) = self.seat(rank, 0);
        let line = format!(
            "CommInitDev : [comm : {world:#x}, size : {size}, uniqueID : 77, rank : {rank}, dev : 0, {context}"
        );
        add(17, &[(124, size as i32), (148, rank as i32)], &[(128, world), (152, 77)], line);
        for comm in 1..self.comms.len() {
            let (color, own, child) =
                self.seats(rank).find(|it| it.0 == comm).map_or((-1, 0, 0), |it| (5, it.1, it.3));
            // As RCCL prints it, with every value a label too late. The binary form lacks the child.
            let line = format!(
                "CommSplit : [comm : {world:#x}, color : {}, key : {color}, newcomm : {own:#x}, {context}",
                child as i32
            );
            add(21, &[(124, color), (148, own as i32)], &[(152, world)], line);
        }
        for launch in &self.ranks[rank] {
            (launch.len() > 1).then(|| add(13, &[], &[], "{".to_owned()));
            for &Call { name, comm, count, datatype, op, root, input, output, stream, .. } in launch
            {
                let (_, own, size, pointer) = self.seat(rank, comm);
                let line = format!(
                    "{name} : [opCount : 0, sendbuff : [addr : {input:#x}, base : (nil), size : 0], recvbuff : [addr : {output:#x}, \
                     base : (nil), size : 0], acc : (nil), count : {count}, datatype : {datatype}, op : {op}, root : {root}, \
                     comm : {pointer:#x}, nranks : {size}, stream : {stream:#x}, task : 0, globalrank : {own}, {context}"
                );
                let ints = [
                    (112, datatype),
                    (116, op),
                    (120, root as i32),
                    (124, size as i32),
                    (148, own as i32),
                ];
                let longs =
                    [(48, input), (56, output), (104, count), (128, pointer), (136, stream)];
                add(NAMES.iter().find(|it| it.0 == name).unwrap().1, &ints, &longs, line);
            }
            (launch.len() > 1).then(|| add(14, &[], &[], "}".to_owned()));
        }
        (bytes, text + "\n}\n")
    }

    /// The name of a rank's file, and its bytes.
    pub fn file(&self, form: &str, rank: usize) -> (String, Vec<u8>) {
        let dump = || self.flight(rank, usize::MAX);
        match form {
            "log" => (format!("nccl.{rank}.log"), self.log(rank).into()),
            "json" => (format!("trace_rank_{rank}.json"), dump().to_string().into()),
            "pickle" => (
                format!("trace_rank_{rank}"),
                pickled::to_vec(&dump(), pickled::SerOptions::new()).unwrap(),
            ),
            "binary" => (format!("job.70{rank}.node1.bin"), self.records(rank).0),
            _ => (format!("job.70{rank}.node1.json"), self.records(rank).1.into()),
        }
    }

    /// Its files are in the folder `in`.
    pub fn saved(&self, form: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        std::fs::create_dir(sandbox.path("in")).unwrap();
        for (name, bytes) in (0..self.ranks.len()).map(|rank| self.file(form, rank)) {
            std::fs::write(sandbox.path("in").join(name), bytes).unwrap();
        }
        sandbox
    }
}
