//! What the ranks of a case do: steps on buffers. `docs/steps.md` says what each step means.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Action, Call, Config, Datatype, Making, Step, StreamId, View, WORLD, named_enum, set_of,
};

named_enum! {
    /// Where a buffer lives.
    pub enum Memory: "memory" {
        Device = "device",
        Managed = "managed",
        /// From `ncclMemAlloc`.
        Library = "library" | "mem_alloc",
        /// From `ncclMemAlloc`, then passed to `ncclCommRegister`.
        Registered = "registered",
        /// From `ncclMemAlloc`, then registered as a symmetric window.
        Window = "window" | "symmetric",
    }
}

named_enum! {
    /// What is repeated while memory, descriptors and threads are watched for growth.
    pub enum LeakCheck: "leak check" {
        Calls = "calls",
        /// Making a communicator, running the program on it and destroying it.
        Communicators = "communicators" | "comms",
    }
}

/// Memory that is registered with a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Registered {
    /// The whole allocation of this kind.
    Arena(Memory),
    /// A buffer with its guard bands.
    OwnWindow(usize),
    /// By a step.
    Buffer(usize),
}

impl Registered {
    pub fn is_window(self) -> bool {
        matches!(self, Self::Arena(Memory::Window) | Self::OwnWindow(_))
    }
}

/// Every rank has each buffer, at the same place in its arena.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buffer {
    pub memory: Memory,
    pub datatype: Datatype,
    /// Without one, it is as long as the steps need.
    pub count: Option<u64>,
    /// Elements by which its start is off alignment.
    pub skew: u32,
    /// It ends where its allocation does, with no guard band after it.
    pub is_at_end: bool,
}

impl Buffer {
    pub fn of(datatype: Datatype) -> Self {
        Self { memory: Memory::Device, datatype, count: None, skew: 0, is_at_end: false }
    }
}

/// What a suite file calls each thing, by number. A program that was generated has no names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Names {
    pub buffers: Vec<String>,
    pub comms: Vec<String>,
    pub streams: Vec<String>,
    pub graphs: Vec<String>,
}

impl Names {
    pub fn buffer(&self, buffer: usize) -> String {
        name_in(&self.buffers, buffer, "b")
    }

    pub fn comm(&self, comm: usize) -> String {
        if comm == WORLD { "world".to_owned() } else { name_in(&self.comms, comm, "comm") }
    }

    pub fn stream(&self, stream: StreamId) -> String {
        match stream {
            StreamId::Kept(number) => number.to_string(),
            StreamId::Null => "default".to_owned(),
            StreamId::Made(number) => name_in(&self.streams, number, "stream"),
        }
    }

    pub fn graph(&self, graph: usize) -> String {
        name_in(&self.graphs, graph, "graph")
    }
}

fn name_in(names: &[String], number: usize, stem: &str) -> String {
    names.get(number).cloned().unwrap_or_else(|| format!("{stem}{number}"))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    /// What the data follows from, in place of the run's seed and the case's id.
    pub key: Option<u64>,
    pub buffers: Vec<Buffer>,
    pub calls: Vec<Call>,
    /// By communicator, for those that are made with one.
    pub configs: BTreeMap<usize, Config>,
    /// What a repetition makes is ended after it, and what the set-up makes after the last.
    pub steps: Vec<Step>,
    /// So many of the first steps are the set-up, which runs once. The others are the body.
    pub setup: usize,
    /// How often the body runs, each time with new data. At least 1.
    pub repeats: u32,
    pub leak_check: Option<LeakCheck>,
    /// The most that the median run may take from enqueue to completion, after warm-up.
    pub latency_limit: Option<Duration>,
    /// After a warm-up, no call may wait for the work that is before it on its stream.
    pub returns_at_once: bool,
    /// Each buffer in window memory is a window by itself, not a part of one for them all.
    pub own_windows: bool,
    pub names: Names,
}

impl Program {
    /// How long `returns_at_once` holds up the streams before each call. A busy host can keep a
    /// call that long too, so the next is tried until one of them sees every call return in time.
    pub const HOLDS: [Duration; 3] =
        [Duration::from_millis(2), Duration::from_millis(30), Duration::from_millis(500)];

    pub fn of(calls: Vec<Call>) -> Self {
        let (key, buffers, configs, steps, setup, leak_check, latency_limit, names) =
            Default::default();
        Self {
            key,
            buffers,
            calls,
            configs,
            steps,
            setup,
            repeats: 1,
            leak_check,
            latency_limit,
            returns_at_once: false,
            own_windows: false,
            names,
        }
    }

    pub fn calls(&self) -> std::slice::Iter<'_, Call> {
        self.calls.iter()
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> + Clone {
        self.steps.iter().map(|step| &step.action)
    }

    pub fn has(&self, is_it: impl Fn(&Action) -> bool) -> bool {
        self.actions().any(is_it)
    }

    pub fn has_graph(&self) -> bool {
        self.has(|action| matches!(action, Action::BeginCapture { .. }))
    }

    pub fn has_group(&self) -> bool {
        self.has(|action| matches!(action, Action::Calls { grouped: true, .. }))
    }

    pub fn has_register_step(&self) -> bool {
        self.has(|action| matches!(action, Action::Register { .. }))
    }

    pub fn has_memory(&self, memory: Memory) -> bool {
        self.buffers.iter().any(|buffer| buffer.memory == memory)
    }

    pub fn has_buffer_at_end(&self) -> bool {
        self.buffers.iter().any(|buffer| buffer.is_at_end)
    }

    pub fn registers(&self) -> bool {
        self.has_register_step()
            || self.has_memory(Memory::Registered)
            || self.has_memory(Memory::Window)
    }

    pub fn is_registered(&self, buffer: usize, comm: usize, step: usize) -> bool {
        let change = |earlier: &Step| match earlier.action {
            Action::Register { buffer: own, comm: with } => {
                ((own, with) == (buffer, comm)).then_some(true)
            }
            Action::Deregister { buffer: own, comm: with } => {
                ((own, with) == (buffer, comm)).then_some(false)
            }
            _ => None,
        };
        self.registration_of(buffer).is_some()
            || self.steps[..step].iter().rev().find_map(change) == Some(true)
    }

    /// Whether a step ends or changes the communicator, so that no other case can use it afterwards.
    pub fn uses_up(&self, comm: usize) -> bool {
        self.has(|action| match *action {
            Action::EndComm { comm: own, .. } | Action::ChangeComm { comm: own, .. } => own == comm,
            _ => action.stops() == Some(comm),
        })
    }

    /// Each communicator that a step makes.
    pub fn makings(&self) -> impl Iterator<Item = (usize, &Making)> {
        self.actions().filter_map(|action| match action {
            Action::NewComm { comm, making } => Some((*comm, making)),
            _ => None,
        })
    }

    /// Whether more than its data is watched, in as many runs as that takes.
    pub fn is_measured(&self) -> bool {
        self.leak_check.is_some() || self.latency_limit.is_some() || self.returns_at_once
    }

    /// Whether the body runs more than once after one set-up.
    pub fn is_repeated(&self) -> bool {
        let is_timed = self.latency_limit.is_some() || self.returns_at_once;
        self.repeats > 1 || is_timed || self.leak_check == Some(LeakCheck::Calls)
    }

    /// What must be registered with the communicator for the calls on it.
    pub fn needs_registered(&self, comm: usize) -> BTreeSet<Registered> {
        let views = self.calls().filter(|call| call.comm == comm).flat_map(Call::views);
        set_of(views.filter_map(|view| self.registration_of(view.buffer)))
    }

    /// What covers a buffer whose kind of memory is a registered one.
    pub fn registration_of(&self, buffer: usize) -> Option<Registered> {
        match self.buffers[buffer].memory {
            Memory::Window if self.own_windows => Some(Registered::OwnWindow(buffer)),
            memory @ (Memory::Window | Memory::Registered) => Some(Registered::Arena(memory)),
            Memory::Device | Memory::Managed | Memory::Library => None,
        }
    }

    /// By how many elements a pointer is off alignment, or into its buffer.
    pub fn skew_of(&self, view: Option<View>) -> u64 {
        view.map_or(0, |view| u64::from(self.buffers[view.buffer].skew) + view.offset)
    }

    /// The steps inside the capture that begins at this step, with any capture among them.
    pub fn captured_at(&self, begin: usize) -> Range<usize> {
        let mut open = 1;
        let inside = self.actions().skip(begin + 1).take_while(|action| {
            open += i32::from(matches!(action, Action::BeginCapture { .. }))
                - i32::from(**action == Action::EndCapture);
            open > 0
        });
        begin + 1..begin + 1 + inside.count()
    }

    /// A capture that is made in the middle of this graph's has a graph of its own.
    pub fn steps_of_graph(&self, graph: usize) -> Vec<usize> {
        let begins =
            |it: &Action| matches!(it, Action::BeginCapture { graph: own, .. } if *own == graph);
        let steps = self.actions().position(begins).map_or(0..0, |begin| self.captured_at(begin));
        self.outer_steps(steps)
            .filter(|&step| !matches!(self.steps[step].action, Action::BeginCapture { .. }))
            .collect()
    }

    pub fn calls_of_graph(&self, graph: usize) -> Vec<&Call> {
        self.steps_of_graph(graph).into_iter().flat_map(|step| self.calls_at(step)).collect()
    }

    pub fn has_one_sided_in(&self, graph: usize) -> bool {
        self.calls_of_graph(graph).into_iter().any(Call::is_one_sided)
    }

    /// Without the one on which it is captured.
    pub fn other_streams_of_graph(&self, graph: usize, own: StreamId) -> Vec<StreamId> {
        self.streams_in(self.steps_of_graph(graph)).into_iter().filter(|&it| it != own).collect()
    }

    /// The steps of the range, without those inside a capture.
    pub fn outer_steps(&self, steps: Range<usize>) -> impl Iterator<Item = usize> + '_ {
        let next = |&index: &usize| match self.steps.get(index)?.action {
            Action::BeginCapture { .. } => Some(self.captured_at(index).end + 1),
            _ => Some(index + 1),
        };
        std::iter::successors(Some(steps.start), next).take_while(move |&index| index < steps.end)
    }

    pub fn body(&self) -> Range<usize> {
        self.setup..self.steps.len()
    }

    /// The calls that a step makes, or launches.
    pub fn calls_at(&self, step: usize) -> Vec<&Call> {
        match &self.steps[step].action {
            Action::Calls { calls, .. } => self.calls[calls.clone()].iter().collect(),
            Action::Launch { graph, .. } => self.calls_of_graph(*graph),
            _ => Vec::new(),
        }
    }

    /// The streams that these steps name.
    pub fn streams_in(&self, steps: impl IntoIterator<Item = usize>) -> BTreeSet<StreamId> {
        let mut streams = BTreeSet::new();
        for step in steps {
            match self.steps[step].action {
                Action::Calls { ref calls, .. } => {
                    streams.extend(self.calls[calls.clone()].iter().map(|call| call.stream));
                }
                Action::After { leader, stream } => streams.extend([leader, stream]),
                Action::Copy { stream, .. }
                | Action::Delay { stream, .. }
                | Action::BeginCapture { stream, .. }
                | Action::Launch { stream, .. } => drop(streams.insert(stream)),
                _ => {}
            }
        }
        streams
    }

    /// ` at its check 2`, counting the checks of the buffer.
    pub fn name_of_check(&self, step: usize) -> String {
        let alike = self.actions().take(step + 1).filter(|&it| *it == self.steps[step].action);
        format!(" at its check {}", alike.count())
    }

    /// The sum of the counts of all calls as they run, which may use the same buffers many times.
    pub fn bytes_counted(&self) -> u64 {
        let calls = self.outer_steps(self.body()).flat_map(|step| self.calls_at(step));
        calls.fold(0, |sum, call| sum.saturating_add(call.count * call.datatype.bytes()))
    }

    /// How often one repetition puts work of the library on a stream, with each call of a graph.
    pub fn launches(&self) -> usize {
        let launches = |step: usize| match self.steps[step].action {
            Action::Launch { graph, .. } => self.steps_of_graph(graph).len(),
            ref other => other.launches().into(),
        };
        self.outer_steps(self.body()).map(launches).sum()
    }

    /// With the holds of `returns_at_once`. A process's runtime may serve its ranks' in turn.
    pub fn longest_pauses(&self, ranks_in_a_process: u32) -> Duration {
        let [.., longest] = Self::HOLDS;
        let holds = if self.returns_at_once { self.launches() as u32 } else { 0 };
        self.pauses() + longest * holds * ranks_in_a_process
    }

    /// How long the delays and sleeps of one repetition take, one after another.
    pub fn pauses(&self) -> Duration {
        let pause = |action: &Action| match *action {
            Action::Delay { time, .. } | Action::Sleep { time } => time,
            _ => Duration::ZERO,
        };
        self.actions().map(pause).sum()
    }
}
