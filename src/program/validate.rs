//! The one judge of whether a program is right. What it accepts, a sound library passes.

mod calls;
mod communicators;
mod lifetimes;
mod observed;
mod races;

use std::collections::BTreeMap;

use super::flow::Flow;
use super::teams::Teams;
use super::{Arena, At, Flaw};
use crate::model::{Action, Program, StreamId, View};

pub fn validate(program: &Program, ranks: u32) -> Result<(), Flaw> {
    lifetimes::check(program, ranks)?;
    check_ends(program)?;
    let teams = Teams::new(program, ranks);
    communicators::check(program, &teams, ranks)?;
    let bounds = Bounds { program, arena: Arena::new(program, &teams) };
    for (step, action) in program.actions().enumerate() {
        let at = At::Step(step);
        match *action {
            Action::Fill { view, count, .. } => {
                bounds.check(at, "fills", view, count.unwrap_or(0))?
            }
            Action::Copy { from, to, count, .. } => {
                let elements = bounds.arena.elements(from, count);
                bounds.check(at, "reads", from, elements.end - elements.start)?;
                bounds.check(at, "writes", to, elements.end - elements.start)?;
                bounds.check_type(at, to, program.buffers[from.buffer].datatype)?;
            }
            Action::Calls { ref calls, .. } => {
                calls.clone().try_for_each(|call| calls::check(&bounds, &teams, call, ranks))?;
            }
            _ => {}
        }
    }
    let uses_library = |it: &Action| {
        it.launches()
            || matches!(
                it,
                Action::NewComm { .. } | Action::ChangeComm { .. } | Action::EndComm { .. }
            )
    };
    At::Program.need(program.has(uses_library), || "no step calls the library".to_owned())?;
    let flow = Flow::of_all(program, ranks)?;
    races::check(program, &flow, ranks)?;
    calls::check_windows(program)?;
    check_returns_at_once(program)?;
    observed::check(program, &flow)
}

fn check_ends(program: &Program) -> Result<(), Flaw> {
    let mut taken = BTreeMap::new();
    for (number, buffer) in program.buffers.iter().enumerate().filter(|(_, it)| it.is_at_end) {
        let name = program.names.buffer(number);
        At::Program.need(buffer.skew == 0, || {
            format!(
                "`{name}` cannot have a `skew`, as `at_end` and its length decide where it starts"
            )
        })?;
        if let Some(other) = taken.insert(buffer.memory, name.clone()) {
            let memory = buffer.memory;
            At::Program.need(false, || {
                format!("`{other}` and `{name}` cannot both be `at_end`, as all {memory} memory is one allocation")
            })?;
        }
    }
    Ok(())
}

/// A first call may wait, as it connects, and so may a call that is on the default stream.
fn check_returns_at_once(program: &Program) -> Result<(), Flaw> {
    if !program.returns_at_once {
        return Ok(());
    }
    let mut has_calls = false;
    for step in program.outer_steps(program.body()) {
        let need = |holds, what: &str| {
            At::Step(step).need(holds, || format!("`returns_at_once` cannot judge {what}"))
        };
        match program.steps[step].action {
            Action::NewComm { .. } | Action::ChangeComm { .. } | Action::Register { .. } => {
                need(false, "the first calls after this step, which may wait; move it to `setup`")?
            }
            Action::Calls { ref calls, .. } => {
                let mut calls = program.calls[calls.clone()].iter();
                need(calls.all(|it| it.stream != StreamId::Null), "a call on the default stream")?;
                has_calls = true;
            }
            _ => {}
        }
    }
    At::Program.need(has_calls, || "`returns_at_once` needs a call outside any graph".to_owned())
}

struct Bounds<'a> {
    program: &'a Program,
    arena: Arena,
}

impl Bounds<'_> {
    fn check(&self, at: At, verb: &str, view: View, count: u64) -> Result<(), Flaw> {
        let (end, length) = (view.offset + count, self.arena.slots[view.buffer].elements);
        at.need(end <= length, || {
            let (name, first) = (self.program.names.buffer(view.buffer), view.offset);
            format!("it overruns `{name}`: it {verb} {count} elements from element {first} on, and the buffer has {length}")
        })
    }

    fn check_type(&self, at: At, view: View, wanted: crate::model::Datatype) -> Result<(), Flaw> {
        let own = self.program.buffers[view.buffer].datatype;
        at.need(own == wanted, || {
            format!(
                "it works on {wanted}, but `{}` holds {own}",
                self.program.names.buffer(view.buffer)
            )
        })
    }
}
