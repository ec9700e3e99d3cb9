//! All that can be done with a program short of running it. Nothing here does any I/O.
//!
//! Programs come from [`Outline::lower`], from a suite's `steps` and from [`generate`].
//! [`validate`] says whether one is right, and [`Flow`] where each element of its data ends up.

mod arena;
mod flow;
mod generate;
mod lower;
mod outline;
mod print;
mod ranges;
mod recipes;
mod rule;
mod shrink;
mod teams;
#[cfg(test)]
pub mod tests;
mod validate;

pub use arena::{Arena, GUARD, in_order};
pub use flow::{Effect, Flow, Source, Term, Touch};
pub use generate::generate;
pub use outline::{Late, Outline, OutlinedCall, OutlinedGroup, Scope, Split};
pub use print::{quote, suite_file, test_in_file, test_inline};
pub use ranges::{Ranges, Shift};
pub use recipes::{Purpose, Reduction};
pub use rule::{Exchange, Side};
pub use shrink::STAGES;
pub use teams::Teams;
pub use validate::validate;

/// Why a program is wrong.
#[derive(Clone, Debug, PartialEq)]
pub struct Flaw {
    pub at: At,
    pub reason: String,
}

/// A part of a program, by its number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum At {
    Step(usize),
    Call(usize),
    Program,
}

impl At {
    fn flaw<T>(self, reason: impl Into<String>) -> Result<T, Flaw> {
        Err(Flaw { at: self, reason: reason.into() })
    }

    fn need(self, holds: bool, reason: impl FnOnce() -> String) -> Result<(), Flaw> {
        if holds { Ok(()) } else { self.flaw(reason()) }
    }
}
