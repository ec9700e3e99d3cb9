//! Each stream, communicator, graph and registration is used only while it exists.

use std::collections::BTreeMap;

use crate::model::{Action, Making, Program, RankSet, Step, StreamId, WORLD};
use crate::program::{At, Flaw};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    Comm(usize),
    Stream(usize),
    Graph(usize),
    /// Of a buffer, with a communicator.
    Registration(usize, usize),
}

struct Lifetimes<'a> {
    program: &'a Program,
    /// Each with the step that made it; none for the world.
    alive: BTreeMap<Thing, Option<usize>>,
    /// The graphs that can only be ended, each with a registration that it has lost.
    stale: BTreeMap<usize, Thing>,
    step: usize,
}

pub fn check(program: &Program, ranks: u32) -> Result<(), Flaw> {
    let alive = [(Thing::Comm(WORLD), None)].into();
    let mut own = Lifetimes { program, alive, stale: BTreeMap::new(), step: 0 };
    // The streams of each capture that is open.
    let mut captures: Vec<Vec<StreamId>> = Vec::new();
    for (step, action) in program.actions().enumerate() {
        let (at, is_capturing) = (At::Step(step), !captures.is_empty());
        if let RankSet::Only(named) = &program.steps[step].on {
            let last = named.last().copied();
            at.need(last.is_some_and(|last| last < ranks), || match last {
                Some(last) => format!("there is no rank {last} among {ranks}"),
                None => format!("`ranks` names none of the {ranks} ranks"),
            })?;
        }
        let can_be_captured = match action {
            Action::Calls { calls, .. } => program.calls[calls.clone()]
                .iter()
                .all(|it| !it.must_fail() && !it.is_lost && it.stream != StreamId::Null),
            other => {
                matches!(
                    other,
                    Action::Copy { .. }
                        | Action::After { .. }
                        | Action::BeginCapture { .. }
                        | Action::EndCapture
                )
            }
        };
        at.need(can_be_captured || !is_capturing, || {
            "a capture can hold only calls that succeed, off the default stream, and `group`, `copy`, `after` and `capture`".to_owned()
        })?;
        check_manner(program, step)?;
        let is_for_data =
            !action.waits() || matches!(action, Action::Fill { .. } | Action::Check { .. });
        at.need(step >= program.setup || is_capturing || !is_for_data, || {
            "`setup` can only make and end things; this step belongs in `steps`".to_owned()
        })?;
        if let Action::NewComm { making: Making::Split { colors, .. }, .. } = action {
            at.need(colors.len() == ranks as usize, || {
                format!("`colors` has {} entries, but there are {ranks} ranks", colors.len())
            })?;
        }
        if let Action::BeginCapture { graph, stream } = *action {
            let streams = [program.other_streams_of_graph(graph, stream), vec![stream]].concat();
            at.need(!captures.iter().flatten().any(|taken| streams.contains(taken)), || {
                "a capture within a capture needs streams of its own".to_owned()
            })?;
            captures.push(streams);
        } else if *action == Action::EndCapture {
            captures.pop();
        }
        own.step = step;
        own.follow(action)?;
    }
    let launched =
        |graph| program.has(|it| matches!(*it, Action::Launch { graph: own, .. } if own == graph));
    match program
        .actions()
        .position(|it| matches!(*it, Action::BeginCapture { graph, .. } if !launched(graph)))
    {
        Some(step) => {
            At::Step(step).flaw("no step launches this graph, so nothing could observe its results")
        }
        None => Ok(()),
    }
}

fn check_manner(program: &Program, step: usize) -> Result<(), Flaw> {
    let (at, Step { action, manner, .. }) = (At::Step(step), &program.steps[step]);
    if program.streams_in(step..step + 1).contains(&StreamId::Null) {
        at.need(matches!(action, Action::Calls { .. }), || {
            "only a call of the library can use the default stream".to_owned()
        })?;
        at.need(!manner.other_device, || {
            "the default stream is that of the current device, so `device: other` cannot go with it"
                .to_owned()
        })?;
    }
    Ok(())
}

impl Lifetimes<'_> {
    fn follow(&mut self, action: &Action) -> Result<(), Flaw> {
        let (program, step) = (self.program, self.step);
        for stream in program.streams_in(step..step + 1) {
            if let StreamId::Made(stream) = stream {
                self.require(Thing::Stream(stream))?;
            }
        }
        match *action {
            Action::Calls { .. } => program
                .calls_at(step)
                .iter()
                .try_for_each(|call| self.require(Thing::Comm(call.comm))),
            Action::BeginCapture { graph, .. } => self.make(Thing::Graph(graph)),
            Action::Launch { graph, .. } => match self.stale.get(&graph) {
                Some(&lost) => At::Step(step)
                    .flaw(format!("this graph uses {}, which has been ended", self.name(lost))),
                None => self.require(Thing::Graph(graph)),
            },
            Action::EndGraph { graph } => self.end(Thing::Graph(graph)),
            Action::Register { buffer, comm } => self
                .require(Thing::Comm(comm))
                .and_then(|()| self.make(Thing::Registration(buffer, comm))),
            Action::Deregister { buffer, comm } => self
                .require(Thing::Comm(comm))
                .and_then(|()| self.end(Thing::Registration(buffer, comm))),
            Action::NewStream { stream } => self.make(Thing::Stream(stream)),
            Action::EndStream { stream } => self.end(Thing::Stream(stream)),
            Action::NewComm { comm, ref making } => {
                making.parent().map_or(Ok(()), |parent| self.require(Thing::Comm(parent)))?;
                self.make(Thing::Comm(comm))
            }
            Action::ChangeComm { comm, .. } => self.require(Thing::Comm(comm)),
            Action::EndComm { comm, .. } => self.end(Thing::Comm(comm)),
            _ => Ok(()),
        }
    }

    fn name(&self, thing: Thing) -> String {
        let names = &self.program.names;
        match thing {
            Thing::Comm(comm) => format!("the communicator `{}`", names.comm(comm)),
            Thing::Stream(stream) => {
                format!("the stream `{}`", names.stream(StreamId::Made(stream)))
            }
            Thing::Graph(graph) => format!("the graph `{}`", names.graph(graph)),
            Thing::Registration(buffer, comm) => {
                format!(
                    "the registration of `{}` with `{}`",
                    names.buffer(buffer),
                    names.comm(comm)
                )
            }
        }
    }

    fn require(&self, thing: Thing) -> Result<(), Flaw> {
        At::Step(self.step).need(self.alive.contains_key(&thing), || {
            format!("{} has been ended, or has not been made yet", self.name(thing))
        })
    }

    fn make(&mut self, thing: Thing) -> Result<(), Flaw> {
        let is_new = self.alive.insert(thing, Some(self.step)).is_none();
        At::Step(self.step).need(is_new, || format!("{} exists already", self.name(thing)))
    }

    fn end(&mut self, thing: Thing) -> Result<(), Flaw> {
        self.require(thing)?;
        let (program, at, made) =
            (self.program, At::Step(self.step), self.alive.remove(&thing).flatten());
        let is_needed_again =
            made < Some(program.setup) && self.step >= program.setup && program.is_repeated();
        at.need(!is_needed_again, || {
            format!("the next repetition would need {}", self.name(thing))
        })?;
        for (&other, &captured) in &self.alive {
            let Thing::Graph(graph) = other else { continue };
            let mut calls = program.calls_of_graph(graph).into_iter();
            let is_held = calls.any(|call| match thing {
                Thing::Comm(comm) => call.comm == comm,
                Thing::Registration(buffer, comm) => {
                    captured > made
                        && call.comm == comm
                        && call.views().any(|view| view.buffer == buffer)
                }
                Thing::Stream(_) | Thing::Graph(_) => false,
            });
            if is_held && matches!(thing, Thing::Registration(..)) {
                self.stale.insert(graph, thing);
            } else if is_held {
                let (graph, comm) = (self.name(other), self.name(thing));
                return at.flaw(format!("{graph} still uses {comm}; end it first"));
            }
        }
        Ok(())
    }
}
