//! A program being read: its buffers, the things that have names so far, and where each part stands.

use std::collections::BTreeSet;

use super::StepsText;
use super::words::{self, Field, Keys};
use crate::model::{Action, Buffer, Datatype, Memory, Named, Program, Step, StreamId, View, WORLD};
use crate::program::{At, Teams};
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{MAX_OFFSET, MAX_STREAMS, count, flag, number_in, unknown};
use crate::suite::{Chosen, Key, Setting};

const MOST_STEPS: usize = 10_000;
pub const BUFFER_FIELDS: &[Field] =
    &[Field::Datatype, Field::Count, Field::Memory, Field::Skew, Field::AtEnd];

/// The kinds of thing that steps make and end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Thing {
    Comm,
    Stream,
    Graph,
}

pub struct Builder<'a> {
    pub program: Program,
    pub ranks: u32,
    pub teams: Teams,
    pub used_axes: BTreeSet<Key>,
    chosen: &'a Chosen,
    /// Their names may be given again.
    ended: BTreeSet<(Thing, usize)>,
    fills: u32,
    /// For the buffers that the text leaves out.
    implied_fills: Vec<Step>,
    step_nodes: Vec<usize>,
    pub call_nodes: Vec<usize>,
}

impl<'a> Builder<'a> {
    pub fn read(text: &StepsText, chosen: &'a Chosen, ranks: u32) -> Result<Self, Problem> {
        let StepsText { key, latency_limit, own_windows, returns_at_once, .. } = *text;
        let mut program =
            Program { key, latency_limit, own_windows, returns_at_once, ..Program::of(Vec::new()) };
        program.names.comms.push(program.names.comm(WORLD));
        for setting in chosen.iter() {
            match setting {
                Setting::Repeats(repeats) => program.repeats = repeats,
                Setting::LeakCheck(check) => program.leak_check = check,
                _ => {}
            }
        }
        let (ended, fills, implied_fills, step_nodes, call_nodes) = Default::default();
        let (teams, used_axes) = (Teams::of_world(ranks), [Key::Repeats, Key::LeakCheck].into());
        let mut own = Self {
            program,
            ranks,
            teams,
            used_axes,
            chosen,
            ended,
            fills,
            implied_fills,
            step_nodes,
            call_nodes,
        };
        text.buffers.iter().try_for_each(|buffers| own.declare(buffers))?;
        text.setup.iter().try_for_each(|setup| own.add_steps(setup))?;
        let setup = own.program.steps.len();
        own.program.setup = setup;
        own.add_steps(&text.steps)?;
        own.step_nodes.splice(setup..setup, own.implied_fills.iter().map(|_| text.steps.at));
        own.program.steps.splice(setup..setup, own.implied_fills.drain(..));
        Ok(own)
    }

    pub fn node_of(&self, at: At) -> Option<usize> {
        match at {
            At::Step(step) => self.step_nodes.get(step).copied(),
            At::Call(call) => self.call_nodes.get(call).copied(),
            At::Program => None,
        }
    }

    /// The value of an axis, for what does not give its own.
    pub fn inherit(&mut self, key: Key) -> Option<Setting> {
        self.used_axes.insert(key);
        self.chosen.get(key)
    }

    pub fn push(&mut self, node: &Node, step: Step) -> Result<(), Problem> {
        self.program.steps.push(step);
        self.step_nodes.push(node.at);
        match self.program.steps.len().max(self.program.calls.len()) > MOST_STEPS {
            true => {
                Err(node.problem(format!("more than the limit of {MOST_STEPS} steps or calls")))
            }
            false => Ok(()),
        }
    }

    /// A list of names, or a mapping from each name to its keys.
    fn declare(&mut self, buffers: &Node) -> Result<(), Problem> {
        let declared: Vec<_> = match &buffers.kind {
            Kind::Map(entries) => entries.iter().map(|it| (&it.key, Some(&it.value))).collect(),
            _ => buffers.leaves()?.into_iter().map(|name| (name, None)).collect(),
        };
        if let Some((node, _)) = declared.get(MOST_STEPS) {
            return Err(node.problem(format!("more than the limit of {MOST_STEPS} buffers")));
        }
        for (node, value) in declared {
            let (name, value) =
                (node.read(words::name)?, value.filter(|it| !matches!(it.kind, Kind::Empty)));
            if self.program.names.buffers.contains(&name) {
                return Err(node.problem(format!("duplicate buffer `{name}`")));
            }
            let keys = Keys::new(node, value, BUFFER_FIELDS)?;
            let datatype = match keys.read(Field::Datatype, Datatype::from_name)? {
                Some(own) => own,
                None if let Some(Setting::Datatype(datatype)) = self.inherit(Key::Datatype) => {
                    datatype
                }
                None => Datatype::F32,
            };
            let memory = match keys.read(Field::Memory, Memory::from_name)? {
                Some(own) => own,
                None if let Some(Setting::Memory(memory)) = self.inherit(Key::Memory) => memory,
                None => Memory::Device,
            };
            let skew = keys.read(Field::Skew, |text| number_in(text, 0..=MAX_OFFSET))?.unwrap_or(0);
            self.program.buffers.push(Buffer {
                memory,
                datatype,
                count: keys.read(Field::Count, count)?,
                skew,
                is_at_end: keys.read(Field::AtEnd, flag)?.unwrap_or(false),
            });
            self.program.names.buffers.push(name);
        }
        Ok(())
    }

    /// A buffer that a call needs and the text need not name. It is filled before the first step.
    pub fn implied_buffer(&mut self, stem: &str, datatype: Datatype) -> View {
        let (view, names) = (View::of(self.program.buffers.len()), &mut self.program.names.buffers);
        let name = (view.buffer..)
            .map(|number| format!("{stem}{number}"))
            .find(|name| !names.contains(name));
        names.extend(name);
        self.program.buffers.push(Buffer::of(datatype));
        let id = self.next_fill();
        self.implied_fills.push(Action::Fill { id, view, count: None }.into());
        view
    }

    pub fn next_fill(&mut self) -> u32 {
        self.fills += 1;
        self.fills - 1
    }

    pub fn buffer(&self, node: &Node) -> Result<usize, Problem> {
        node.read(|text| find("buffer", &self.program.names.buffers, text))
    }

    /// `name`, or `name+offset`.
    pub fn view(&self, node: &Node) -> Result<View, Problem> {
        node.read(|text| {
            let (name, offset) = text.split_once('+').unwrap_or((text, "0"));
            Ok(View {
                buffer: find("buffer", &self.program.names.buffers, name.trim())?,
                offset: count(offset)?,
            })
        })
    }

    fn names(&mut self, thing: Thing) -> (&'static str, &mut Vec<String>) {
        let names = &mut self.program.names;
        match thing {
            Thing::Comm => ("communicator", &mut names.comms),
            Thing::Stream => ("stream", &mut names.streams),
            Thing::Graph => ("graph", &mut names.graphs),
        }
    }

    pub fn named(&mut self, thing: Thing, node: &Node) -> Result<usize, Problem> {
        let (kind, names) = self.names(thing);
        node.read(|text| find(kind, names, text))
    }

    pub fn make(&mut self, thing: Thing, node: &Node) -> Result<usize, Problem> {
        let name = node.read(words::name)?;
        let is_taken = self.named(thing, node).is_ok_and(|earlier| {
            earlier == WORLD && thing == Thing::Comm || !self.ended.contains(&(thing, earlier))
        });
        let (kind, names) = self.names(thing);
        if is_taken {
            return Err(node.problem(format!("there is a {kind} `{name}` already")));
        }
        names.push(name);
        Ok(names.len() - 1)
    }

    pub fn end(&mut self, thing: Thing, node: &Node) -> Result<usize, Problem> {
        let number = self.named(thing, node)?;
        self.ended.insert((thing, number));
        Ok(number)
    }

    pub fn comm(&mut self, keys: &Keys) -> Result<usize, Problem> {
        keys.get(Field::Comm).map_or(Ok(WORLD), |node| self.named(Thing::Comm, node))
    }

    /// A kept stream goes by its number, and one that a step has made by its name.
    pub fn stream(&mut self, node: Option<&Node>) -> Result<StreamId, Problem> {
        let Some(node) = node else { return Ok(StreamId::MAIN) };
        match node.text()?.trim().starts_with(|c: char| c.is_ascii_digit()) {
            true => node
                .read(|text| number_in(text, 0..=MAX_STREAMS - 1))
                .map(|it| StreamId::Kept(it as usize)),
            false if node.text()?.trim() == words::DEFAULT_STREAM => Ok(StreamId::Null),
            false => self.named(Thing::Stream, node).map(StreamId::Made),
        }
    }
}

/// The latest of that name.
fn find(kind: &str, names: &[String], text: &str) -> Result<usize, String> {
    names.iter().rposition(|name| name == text).ok_or_else(|| match names {
        [] => format!("unknown {kind} `{text}`: there is none so far"),
        _ => unknown(kind, text, &Vec::from_iter(names.iter().map(String::as_str))),
    })
}
