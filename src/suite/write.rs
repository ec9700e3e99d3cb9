//! One case as suite text, which reads back as exactly that case.

use super::setting::Pick;
use super::{Key, Setting, Template};
use crate::model::{Call, Group, Init, Layout, Program};

/// The argument of `--case`: one line, with only what differs from the defaults.
pub fn write_inline(layout: &Layout, program: &Program) -> String {
    let entries = entries(layout, program).into_iter().map(|(key, value)| match value {
        Value::One(text) => format!("{key}: {text}"),
        Value::List(items) => format!("{key}: [{}]", items.join(", ")),
    });
    braces(entries)
}

pub fn write_file(suite: &str, test: &str, layout: &Layout, program: &Program) -> String {
    let mut text = format!("suite: {}\ntests:\n  - name: {}\n", quote(suite), quote(test));
    for (key, value) in entries(layout, program) {
        text += &match value {
            Value::One(value) => format!("    {key}: {value}\n"),
            Value::List(items) => format!("    {key}:\n      - {}\n", items.join("\n      - ")),
        };
    }
    text
}

enum Value {
    One(String),
    List(Vec<String>),
}

fn entries(layout: &Layout, program: &Program) -> Vec<(Key, Value)> {
    let entry = |setting: Setting| (setting.key(), Value::One(setting.to_string()));
    let mut entries = Vec::new();
    let mut graph = false;
    if let [Group { calls, graph: captured }] = &program.groups[..] {
        graph = *captured;
        match &calls[..] {
            [call] if call.stream == 0 => entries.extend(call_settings(call).map(entry)),
            _ => entries.push((Key::Calls, Value::List(calls.iter().map(write_call).collect()))),
        }
    } else {
        entries.push((Key::Groups, Value::List(program.groups.iter().map(write_group).collect())));
    }
    let conditions = [
        Setting::Graph(graph),
        Setting::Memory(program.memory),
        Setting::Register(program.register),
        Setting::Ordered(program.ordered),
        Setting::Late(program.late),
        Setting::Split(program.split),
        Setting::BadArgument(program.bad_argument),
        Setting::LeakCheck(program.leak_check),
    ];
    entries.extend(conditions.into_iter().filter(|setting| !setting.is_default()).map(entry));

    let mut add = |key, value: String| entries.push((key, Value::One(value)));
    if program.repeats != Template::default_repeats(program) {
        add(Key::Repeats, program.repeats.to_string());
    }
    match program.latency_limit.map(|limit| limit.as_nanos()) {
        Some(ns) if ns.is_multiple_of(1000) => add(Key::LatencyLimit, format!("{}us", ns / 1000)),
        Some(ns) => add(Key::LatencyLimit, format!("{ns}ns")),
        None => {}
    }
    add(Key::Ranks, layout.ranks.to_string());
    add(Key::Modes, layout.mode.to_string());
    if layout.ranks_per_gpu > 1 {
        add(Key::RanksPerGpu, layout.ranks_per_gpu.to_string());
    }
    if !layout.blocking {
        add(Key::Blocking, "false".into());
    }
    if layout.init != Init::PerRank {
        add(Key::Init, layout.init.to_string());
    }
    if !layout.env.is_empty() {
        let variables = layout.env.iter().map(|(n, v)| format!("{}: {}", quote(n), quote(v)));
        add(Key::Env, braces(variables));
    }
    if let Some(file) = &layout.msccl {
        add(Key::Msccl, quote(&file.source));
    }
    entries
}

fn call_settings(call: &Call) -> impl Iterator<Item = Setting> + use<> {
    fn all(call: &Call) -> [Setting; 15] {
        [
            Setting::Datatype(call.datatype),
            Setting::Op(call.op),
            Setting::Count(call.count),
            Setting::Inexact(call.inexact),
            Setting::Bias(call.bias),
            Setting::Root(Pick::Rank(call.root)),
            Setting::Peer(call.peer.map(Pick::Rank)),
            Setting::Shape(call.shape),
            Setting::Zeros(call.zeros),
            Setting::InPlace(call.in_place),
            Setting::NullUnused(call.null_unused),
            Setting::InputOffset(call.input_offset),
            Setting::OutputOffset(call.output_offset),
            Setting::Scope(call.scope),
            Setting::Stream(call.stream),
        ]
    }
    let defaults = all(&Call::new(call.collective));
    let changed = all(call).into_iter().filter(move |setting| !defaults.contains(setting));
    std::iter::once(Setting::Collective(call.collective)).chain(changed)
}

fn write_call(call: &Call) -> String {
    if *call == Call::new(call.collective) {
        return call.collective.to_string();
    }
    let entry = |value: Setting| format!("{}: {value}", value.key().singular());
    braces(call_settings(call).map(entry))
}

fn write_group(group: &Group) -> String {
    let calls = group.calls.iter().map(write_call).collect::<Vec<_>>().join(", ");
    if group.graph { format!("{{graph: true, calls: [{calls}]}}") } else { format!("[{calls}]") }
}

fn braces(entries: impl Iterator<Item = String>) -> String {
    format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
}

/// Text as a YAML scalar, bare if that is safe.
pub(super) fn quote(text: &str) -> String {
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
