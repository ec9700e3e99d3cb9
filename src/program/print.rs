//! A case as suite text, which reads back as that case. Defaults are left out.

use std::time::Duration;

use crate::model::{
    Action, Call, Collective, Config, Datatype, Extent, Init, Layout, Making, Manner, Memory, Mode,
    Named, Op, Peer, Program, RankSet, Route, Shape, Step, StreamId, View, WORLD, status,
};

/// The argument of `--case`, on one line.
pub fn test_inline(layout: &Layout, program: &Program) -> String {
    let mut keys = Keys::default();
    for (key, value) in entries(layout, program, false) {
        keys.add(
            key,
            match value {
                Value::One(text) => text,
                Value::List(items) => brackets(items),
                Value::Map(entries) => format!("{{{}}}", entries.join(", ")),
            },
        );
    }
    keys.braces()
}

pub fn suite_file(suite: &str, test: &str, layout: &Layout, program: &Program) -> String {
    format!("suite: {}\ntests:\n{}", quote(suite), block(test, entries(layout, program, true)))
}

/// An item of a suite's `tests` that leaves all of its layout open but the rank count.
pub fn test_in_file(test: &str, ranks: u32, program: &Program) -> String {
    let mut entries = entries(&Layout::new(Mode::Single, ranks), program, true);
    entries.retain(|(key, _)| *key != "modes");
    entries.sort_by_key(|(key, _)| (*key != "ranks", *key != "repeats"));
    block(test, entries)
}

fn block(test: &str, entries: Vec<(&str, Value)>) -> String {
    let mut text = format!("  - name: {}\n", quote(test));
    for (key, value) in entries {
        text += &match value {
            Value::One(value) => format!("    {key}: {value}\n"),
            Value::List(items) => format!("    {key}:\n      - {}\n", items.join("\n      - ")),
            Value::Map(entries) => format!("    {key}:\n      {}\n", entries.join("\n      ")),
        };
    }
    text
}

enum Value {
    One(String),
    List(Vec<String>),
    Map(Vec<String>),
}

#[derive(Default)]
struct Keys(Vec<(&'static str, String)>);

impl Keys {
    fn add(&mut self, key: &'static str, value: impl ToString) {
        self.0.push((key, value.to_string()));
    }

    fn add_some(&mut self, key: &'static str, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (key, value.to_string())));
    }

    fn add_unless<T: PartialEq + ToString>(&mut self, key: &'static str, value: T, default: T) {
        self.add_some(key, (value != default).then_some(value));
    }

    fn add_ranks(&mut self, on: &RankSet) {
        match on {
            RankSet::All => {}
            RankSet::Only(ranks) if ranks.len() == 1 => self.add("ranks", ranks[0]),
            RankSet::Only(ranks) => self.add("ranks", brackets(ranks)),
        }
    }

    fn add_manner(&mut self, manner: Manner) {
        self.add_some("thread", manner.other_thread.then_some("other"));
        self.add_some("device", manner.other_device.then_some("other"));
    }

    fn add_making(&mut self, making: &Making) {
        match making {
            Making::Init => {}
            Making::Scalable { ids } => self.add("ids", ids),
            Making::Unfinished { without } => self.add("without", brackets(without)),
            Making::All => self.add("all", true),
            Making::Split { colors, .. } => {
                let color =
                    |it: &Option<(i32, i32)>| it.map_or("none".to_owned(), |it| it.0.to_string());
                self.add("colors", brackets(colors.iter().map(color)));
                let order = Vec::from_iter(colors.iter().map(|it| it.map_or(0, |(_, key)| key)));
                self.add_some("keys", order.iter().any(|&key| key != 0).then(|| brackets(order)));
            }
            Making::Shrink { without, aborts, .. } => {
                self.add("without", brackets(without));
                self.add_unless("abort", *aborts, false);
            }
            Making::Grow { with, root, .. } => {
                self.add("with", brackets(with));
                self.add_unless("root", *root, 0);
            }
        }
    }

    fn braces(self) -> String {
        let entries = self.0.into_iter().map(|(key, value)| format!("{key}: {value}"));
        format!("{{{}}}", Vec::from_iter(entries).join(", "))
    }

    /// A step that has only its main key is written with that value alone.
    fn after_word(self, word: &str, main: &str) -> String {
        match &self.0[..] {
            [] => word.to_owned(),
            [(key, value)] if *key == main => format!("{word}: {value}"),
            _ => format!("{word}: {}", self.braces()),
        }
    }
}

fn entries(layout: &Layout, program: &Program, has_lines: bool) -> Vec<(&'static str, Value)> {
    let mut entries = Vec::from_iter(buffers(program).map(|buffers| ("buffers", buffers)));
    let mut printer = Printer { program, has_lines, fills: 0, calls: 0 };
    for (key, steps) in [("setup", 0..program.setup), ("steps", program.body())] {
        entries.extend((!steps.is_empty()).then(|| (key, Value::List(printer.steps(steps)))));
    }
    let mut keys = Keys::default();
    keys.add_unless("repeats", program.repeats, 1);
    keys.add_some("leak_check", program.leak_check);
    keys.add_some("latency_limit", program.latency_limit.map(time));
    keys.add_unless("returns_at_once", program.returns_at_once, false);
    keys.add_unless("own_windows", program.own_windows, false);
    keys.add("ranks", layout.ranks);
    keys.add("modes", layout.mode);
    keys.add_unless("ranks_per_gpu", layout.ranks_per_gpu, 1);
    keys.add_unless("blocking", layout.blocking, true);
    keys.add_unless("init", layout.init, Init::PerRank);
    let variables =
        layout.env.iter().map(|(name, value)| format!("{}: {}", quote(name), quote(value)));
    let variables = Vec::from_iter(variables).join(", ");
    keys.add_some("env", (!variables.is_empty()).then(|| format!("{{{variables}}}")));
    keys.add_some("msccl", layout.msccl.as_ref().map(|file| quote(&file.source)));
    keys.add_some("key", program.key.map(|key| format!("{key:#x}")));
    entries.extend(keys.0.into_iter().map(|(key, value)| (key, Value::One(value))));
    entries
}

fn buffers(program: &Program) -> Option<Value> {
    let described = program.buffers.iter().enumerate().map(|(number, buffer)| {
        let mut keys = Keys::default();
        keys.add_unless("datatype", buffer.datatype, Datatype::F32);
        keys.add_some("count", buffer.count);
        keys.add_unless("memory", buffer.memory, Memory::Device);
        keys.add_unless("skew", buffer.skew, 0);
        keys.add_unless("at_end", buffer.is_at_end, false);
        (quote(&program.names.buffer(number)), keys)
    });
    let described = Vec::from_iter(described);
    (!described.is_empty()).then(|| match described.iter().all(|(_, keys)| keys.0.is_empty()) {
        true => Value::One(brackets(described.into_iter().map(|(name, _)| name))),
        false => Value::Map(
            described
                .into_iter()
                .map(|(name, keys)| format!("{name}: {}", keys.braces()))
                .collect(),
        ),
    })
}

/// Fills and calls are numbered as they are written, unless they say otherwise.
struct Printer<'a> {
    program: &'a Program,
    /// Whether a group may take a line for each call.
    has_lines: bool,
    fills: u32,
    calls: u32,
}

impl Printer<'_> {
    fn steps(&mut self, steps: std::ops::Range<usize>) -> Vec<String> {
        self.program.outer_steps(steps).flat_map(|step| self.step(step)).collect()
    }

    /// Calls that are not grouped take a line each.
    fn step(&mut self, step: usize) -> Vec<String> {
        let (program, mut keys) = (self.program, Keys::default());
        let (names, &Step { ref on, ref action, manner }) = (&program.names, &program.steps[step]);
        let (buffer, comm) = (|it| quote(&names.buffer(it)), |it| quote(&names.comm(it)));
        let (graph, stream) = (|it| quote(&names.graph(it)), |it| quote(&names.stream(it)));
        let (word, main, value) = match *action {
            Action::Calls { ref calls, grouped } => {
                let has_lines = self.has_lines && !calls.is_empty();
                let own = if grouped { Manner::default() } else { manner };
                let calls = program.calls[calls.clone()].iter().map(|call| self.call(call, own));
                if !grouped {
                    return calls.collect();
                }
                if has_lines && manner == Manner::default() && *on == RankSet::All {
                    return vec![String::from_iter(
                        ["group:".to_owned()]
                            .into_iter()
                            .chain(calls.map(|call| format!("\n          - {call}"))),
                    )];
                }
                ("group", "calls", brackets(calls))
            }
            Action::Sync | Action::EndCapture => return vec!["sync".to_owned()],
            Action::Fill { view, .. } => ("fill", "to", self.view(view)),
            Action::Check { buffer: own } => ("check", "buffer", buffer(own)),
            Action::Copy { from, .. } => ("copy", "from", self.view(from)),
            Action::Delay { time: own, .. } => ("delay", "time", time(own)),
            Action::Sleep { time: own } => ("sleep", "time", time(own)),
            Action::After { leader, .. } => ("after", "leader", stream(leader)),
            Action::BeginCapture { graph: own, .. } => ("capture", "as", graph(own)),
            Action::Launch { graph: own, .. } => ("launch", "graph", graph(own)),
            Action::EndGraph { graph: own } => ("end_graph", "graph", graph(own)),
            Action::Register { buffer: own, .. } => ("register", "buffer", buffer(own)),
            Action::Deregister { buffer: own, .. } => ("deregister", "buffer", buffer(own)),
            Action::NewStream { stream: own } => ("new_stream", "as", stream(StreamId::Made(own))),
            Action::EndStream { stream: own } => {
                ("end_stream", "stream", stream(StreamId::Made(own)))
            }
            Action::NewComm { comm: own, ref making } => (making.name(), "as", comm(own)),
            Action::ChangeComm { comm: own, change } => (change.name(), "comm", comm(own)),
            Action::EndComm { comm: own, end } => (end.name(), "comm", comm(own)),
        };
        keys.add(main, value);
        match *action {
            Action::Fill { id, count, .. } => {
                keys.add_some("count", count);
                keys.add_unless("id", id, self.fills);
                self.fills += 1;
            }
            Action::Copy { to, count, .. } => {
                keys.add("to", self.view(to));
                keys.add_some("count", count);
            }
            Action::BeginCapture { .. } => {
                let has_lines = std::mem::take(&mut self.has_lines);
                keys.add("steps", brackets(self.steps(program.captured_at(step))));
                self.has_lines = has_lines;
            }
            Action::Register { comm: own, .. } | Action::Deregister { comm: own, .. } => {
                keys.add_unless("comm", comm(own), comm(WORLD));
            }
            Action::NewComm { comm: own, ref making } => {
                keys.add_some("comm", making.parent().filter(|&parent| parent != WORLD).map(comm));
                keys.add_making(making);
                keys.add_some("config", program.configs.get(&own).map(config));
            }
            _ => {}
        }
        if let Action::Copy { stream: own, .. }
        | Action::Delay { stream: own, .. }
        | Action::After { stream: own, .. }
        | Action::BeginCapture { stream: own, .. }
        | Action::Launch { stream: own, .. } = *action
        {
            keys.add_unless("stream", stream(own), stream(StreamId::MAIN));
        }
        keys.add_ranks(on);
        keys.add_manner(manner);
        vec![keys.after_word(word, main)]
    }

    fn call(&mut self, call: &Call, manner: Manner) -> String {
        let (names, mut keys) = (&self.program.names, Keys::default());
        keys.add_ranks(&call.on);
        for (key, view) in [
            ("from", call.input),
            ("to", call.output),
            ("bias", call.bias),
            ("scalar", call.scalar),
        ] {
            keys.add_some(key, view.map(|view| self.view(view)));
        }
        match &call.table[..] {
            [] if call.collective == Collective::Barrier
                || matches!(call.route, Route::Signal(_)) => {}
            [] => keys.add("count", call.count),
            rows if call.collective.descriptor().input == Extent::Pieces => {
                keys.add("counts", brackets(rows.iter().map(brackets)));
            }
            rows => keys.add("counts", brackets(rows.concat())),
        }
        keys.add_unless("op", call.op, Op::Sum);
        keys.add_unless("root", call.root, 0);
        keys.add_some(
            "peer",
            match (call.route, call.route.peer()) {
                (Route::Pair(peer), _) | (_, Some(Peer::Rank(peer))) => Some(peer.to_string()),
                (_, Some(Peer::Ahead(by))) => {
                    Some(["previous", "self", "next"][(by.signum() + 1) as usize].to_owned())
                }
                (_, None) => None,
            },
        );
        keys.add_unless("shape", call.shape, Shape::Ragged);
        keys.add_unless("zeros", call.zeros, 0);
        keys.add_unless("inexact", call.inexact, false);
        keys.add_unless("edges", call.edges, false);
        keys.add_unless("null_unused", call.null_unused, false);
        keys.add_unless("comm", quote(&names.comm(call.comm)), names.comm(WORLD));
        keys.add_unless("stream", quote(&names.stream(call.stream)), names.stream(StreamId::MAIN));
        keys.add_some("bad_argument", call.bad_argument);
        let is_implied = call.bad_argument.is_some() && call.errors == [status::INVALID_ARGUMENT];
        let errors = || brackets(call.errors.iter().map(|&code| status::error_name(code)));
        keys.add_some("expect", (call.must_fail() && !is_implied).then(errors));
        if call.has_seeded_counts() || call.op == Op::PreMulHost {
            keys.add_unless("id", call.id, self.calls);
        }
        keys.add_unless("lost", call.is_lost, false);
        keys.add_manner(manner);
        self.calls += 1;
        keys.after_word(call.name(), "")
    }

    fn view(&self, View { buffer, offset }: View) -> String {
        let name = self.program.names.buffer(buffer);
        if offset == 0 { quote(&name) } else { format!("{name}+{offset}") }
    }
}

fn brackets(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}

fn config(config: &Config) -> String {
    let mut keys = Keys::default();
    config.iter().for_each(|(field, value)| keys.add(field.name(), quote(&value.to_string())));
    keys.braces()
}

fn time(time: Duration) -> String {
    match time.as_nanos() {
        nanos if nanos.is_multiple_of(1000) => format!("{}us", nanos / 1000),
        nanos => format!("{nanos}ns"),
    }
}

/// Text as a YAML scalar, bare if that is safe.
pub fn quote(text: &str) -> String {
    let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !text.is_empty() && !text.eq_ignore_ascii_case("null") {
        return text.into();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.into(),
        _ => format!("\\U{:08x}", c as u32),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
