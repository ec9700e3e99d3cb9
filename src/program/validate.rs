//! The one judge of whether a program is right. What it accepts, a sound library passes.

mod calls;
mod communicators;
mod lifetimes;
mod observed;
mod races;

use super::flow::Flow;
use super::teams::Teams;
use super::{Arena, At, Flaw};
use crate::model::{Action, Program, View};

pub fn validate(program: &Program, ranks: u32) -> Result<(), Flaw> {
    lifetimes::check(program, ranks)?;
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
    observed::check(program, &flow)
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
