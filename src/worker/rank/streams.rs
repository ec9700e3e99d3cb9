//! A rank's streams, and the graphs that it has captured on them.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::StreamId;
use crate::native::runtime::{Event, EventUse, Graph, Runtime, Stream};
use crate::worker::halt::Halt;

pub struct Streams {
    runtime: &'static dyn Runtime,
    /// Each with the event by which other streams wait for it.
    all: BTreeMap<StreamId, (Stream, Event)>,
    /// Those that the case in hand names, besides the main one.
    in_use: Vec<StreamId>,
    graphs: Vec<(usize, Graph)>,
    /// The innermost comes last.
    capturing: Vec<StreamId>,
}

impl Streams {
    pub fn new(runtime: &'static dyn Runtime) -> Self {
        Self {
            runtime,
            all: BTreeMap::new(),
            in_use: Vec::new(),
            graphs: Vec::new(),
            capturing: Vec::new(),
        }
    }

    pub fn get(&self, id: StreamId) -> &Stream {
        if id == StreamId::Null { &Stream::NULL } else { &self.all[&id].0 }
    }

    pub fn main(&self) -> &Stream {
        self.get(StreamId::MAIN)
    }

    pub fn in_use(&self) -> impl Iterator<Item = &Stream> {
        self.own_in_use().chain(self.in_use.contains(&StreamId::Null).then_some(&Stream::NULL))
    }

    /// Without the default stream.
    pub fn own_in_use(&self) -> impl Iterator<Item = &Stream> {
        let ids = [&StreamId::MAIN].into_iter().chain(&self.in_use);
        ids.filter_map(|id| Some(&self.all.get(id)?.0))
    }

    /// Makes those that are kept and missing, and gives whether there were any.
    pub fn use_only(&mut self, mut streams: Vec<StreamId>) -> Result<bool, Halt> {
        streams.retain(|&id| id != StreamId::MAIN);
        let known = self.all.len();
        for &id in [&StreamId::MAIN].into_iter().chain(&streams) {
            if matches!(id, StreamId::Kept(_)) && !self.all.contains_key(&id) {
                self.make(id)?;
            }
        }
        self.in_use = streams;
        Ok(self.all.len() > known)
    }

    pub fn make(&mut self, id: StreamId) -> Result<(), Halt> {
        self.all.insert(
            id,
            (self.runtime.create_stream()?, self.runtime.create_event(EventUse::Ordering)?),
        );
        Ok(())
    }

    pub fn end(&mut self, id: StreamId) -> Result<(), Halt> {
        let Some((stream, event)) = self.all.remove(&id) else { return Ok(()) };
        self.runtime.destroy_event(event)?;
        Ok(self.runtime.destroy_stream(stream)?)
    }

    pub fn are_idle(&self, patience: Duration) -> Result<bool, Halt> {
        self.in_use().try_fold(true, |all, stream| {
            Ok(all && self.runtime.wait_for_stream(stream, patience)?)
        })
    }

    /// Makes a stream's later work wait for what the leader has so far.
    pub fn follow(&self, id: StreamId, leader: StreamId) -> Result<(), Halt> {
        let (stream, event) = &self.all[&leader];
        self.runtime.record(event, stream)?;
        Ok(self.runtime.follow(self.get(id), event)?)
    }

    /// The others are drawn into the capture.
    pub fn begin_capture(&mut self, id: StreamId, others: &[StreamId]) -> Result<(), Halt> {
        self.runtime.begin_capture(self.get(id))?;
        self.capturing.push(id);
        others.iter().try_for_each(|&other| self.follow(other, id))
    }

    pub fn end_capture(&mut self, graph: usize, others: &[StreamId]) -> Result<(), Halt> {
        let Some(&id) = self.capturing.last() else { return Ok(()) };
        others.iter().try_for_each(|&other| self.follow(id, other))?;
        self.capturing.pop();
        self.graphs.push((graph, self.runtime.end_capture(self.get(id))?));
        Ok(())
    }

    pub fn launch(&self, graph: usize, id: StreamId) -> Result<(), Halt> {
        let (_, graph) =
            self.graphs.iter().find(|(own, _)| *own == graph).expect("it has been captured");
        Ok(self.runtime.launch(graph, self.get(id))?)
    }

    pub fn end_graph(&mut self, graph: usize) -> Result<(), Halt> {
        let mut ended = self.graphs.extract_if(.., |(own, _)| *own == graph);
        Ok(ended.try_for_each(|(_, graph)| self.runtime.destroy_graph(graph))?)
    }

    /// Also those that are still being captured.
    pub fn abandon_graphs(&mut self) -> Result<(), Halt> {
        (0..self.capturing.len()).try_for_each(|_| self.end_capture(usize::MAX, &[]))?;
        Ok(self.graphs.drain(..).try_for_each(|(_, graph)| self.runtime.destroy_graph(graph))?)
    }

    pub fn free_all(&mut self) -> Result<(), Halt> {
        Vec::from_iter(self.all.keys().copied()).into_iter().try_for_each(|id| self.end(id))
    }
}
