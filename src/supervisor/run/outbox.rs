//! Keeps the run's events in order while an earlier result still waits for its teardown.

use std::collections::{BTreeMap, VecDeque};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use crate::model::{CaseResult, Event, Layout};
use crate::supervisor::settings::Sink;

pub enum Entry {
    Layout(Arc<Layout>, BTreeMap<String, String>),
    Case(Box<CaseResult>),
}

pub struct Outbox<'a> {
    pub sink: Sink<'a>,
    /// `None` is a place that is kept.
    held: VecDeque<Option<Entry>>,
    is_closed: bool,
}

impl<'a> Outbox<'a> {
    pub fn new(sink: Sink<'a>) -> Self {
        Self { sink, held: VecDeque::new(), is_closed: false }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn send(&mut self, entry: Entry) -> ControlFlow<()> {
        self.held.push_back(Some(entry));
        self.flush()
    }

    pub fn keep_place(&mut self) {
        self.held.push_back(None);
    }

    /// Into the oldest place that was kept.
    pub fn send_late(&mut self, entry: Entry) -> ControlFlow<()> {
        *self.held.iter_mut().find(|it| it.is_none()).expect("a place was kept") = Some(entry);
        self.flush()
    }

    /// For a result that will never come.
    pub fn give_up_place(&mut self) -> ControlFlow<()> {
        if let Some(place) = self.held.iter().position(Option::is_none) {
            self.held.remove(place);
        }
        self.flush()
    }

    fn flush(&mut self) -> ControlFlow<()> {
        while !self.is_closed
            && let Some(entry) = self.held.front_mut().and_then(Option::take)
        {
            self.held.pop_front();
            let event = match &entry {
                Entry::Layout(layout, variables) => Event::Layout(layout, variables),
                Entry::Case(result) => Event::Case(result),
            };
            self.is_closed = (self.sink)(event).is_break();
        }
        if self.is_closed { Break(()) } else { Continue(()) }
    }
}
