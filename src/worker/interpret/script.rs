//! What any thread needs in order to carry out a step for any rank.

use std::ops::Range;
use std::sync::Arc;

use crate::model::{Program, View};
use crate::native::memory::Span;
use crate::oracle::Scene;
use crate::program::Flow;
use crate::worker::rank::Arenas;

pub struct Script {
    pub program: Arc<Program>,
    /// Of any rank: only what is the same for all is taken from it.
    pub flow: Arc<Flow>,
    pub scene: Scene,
}

impl Script {
    /// `count` elements of a view, or all that its buffer has from there on.
    pub fn span<'a>(&self, arenas: &'a Arenas, view: View, count: Option<u64>) -> Span<'a> {
        let (slot, Range { start, end }) =
            (&self.flow.arena.slots[view.buffer], self.flow.arena.elements(view, count));
        let at = |element: u64| slot.offset_of(element.min(slot.elements));
        arenas.span(&self.flow.arena, at(start)..at(end))
    }
}
