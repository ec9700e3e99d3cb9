//! Follows the output of a captured call into its graph, for a fault that acts on replays.

use super::span::Span;

#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// The capture is still open.
    Stream(usize),
    Graph(usize),
}

struct Marked {
    holder: Holder,
    comm: usize,
    span: Span,
    /// Its communicator has since made a call outside any graph.
    is_overtaken: bool,
}

#[derive(Default)]
pub struct Graphs(Vec<Marked>);

impl Graphs {
    /// A stream that joined another's capture may have left marks that no graph took.
    pub fn begin_capture(&mut self, stream: usize) {
        self.0.retain(|it| it.holder != Holder::Stream(stream));
    }

    pub fn mark(&mut self, stream: usize, comm: usize, span: Span) {
        self.0.push(Marked { holder: Holder::Stream(stream), comm, span, is_overtaken: false });
    }

    pub fn end_capture(&mut self, stream: usize, graph: usize) {
        let own = self.0.iter_mut().filter(|it| it.holder == Holder::Stream(stream));
        own.for_each(|it| it.holder = Holder::Graph(graph));
    }

    pub fn overtake(&mut self, comm: usize) {
        self.0.iter_mut().filter(|it| it.comm == comm).for_each(|it| it.is_overtaken = true);
    }

    pub fn overtaken_in(&self, graph: usize) -> Vec<Span> {
        let own = self.0.iter().filter(|it| it.holder == Holder::Graph(graph));
        own.filter(|it| it.is_overtaken).map(|it| it.span).collect()
    }

    pub fn forget(&mut self, graph: usize) {
        self.0.retain(|it| it.holder != Holder::Graph(graph));
    }
}
