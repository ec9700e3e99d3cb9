//! What the runtime does: streams, copies and graphs.

use std::collections::BTreeSet;

use super::writer::{Reach, Writer};
use crate::model::{Action, Step, StreamId, View};

#[derive(Default)]
pub struct Streams {
    pub alive: BTreeSet<StreamId>,
    /// Those that may have work.
    pub busy: BTreeSet<StreamId>,
}

/// The statement for a GPU's runtime, or that for the host's.
fn by_runtime(writer: &Writer, on_gpu: String, on_host: String) -> String {
    if writer.subject.is_on_gpu() { format!("GPU(${on_gpu});") } else { format!("{on_host};") }
}

impl Streams {
    pub fn make(&mut self, writer: &mut Writer, stream: StreamId) -> String {
        self.alive.insert(stream);
        let own = writer.declare("$Stream_t", writer.subject.stream(stream));
        let on_gpu = format!("StreamCreateWithFlags(&{own}, $StreamNonBlocking)");
        by_runtime(writer, on_gpu, format!("{own} = new_stream()"))
    }

    pub fn end(&mut self, writer: &mut Writer, stream: StreamId) {
        self.alive.remove(&stream);
        let own = writer.subject.stream(stream);
        let line =
            by_runtime(writer, format!("StreamDestroy({own})"), format!("end_stream({own})"));
        writer.each(vec![line]);
    }

    /// On the host's null stream, the work is done within the call.
    pub fn wait(&mut self, writer: &mut Writer) {
        let subject = writer.subject;
        let busy = std::mem::take(&mut self.busy).into_iter();
        let busy = busy.filter(|stream| subject.is_on_gpu() || self.alive.contains(stream));
        writer.each(busy.map(|stream| format!("wait_for({});", subject.stream(stream))).collect());
    }
}

fn follow(writer: &Writer, stream: StreamId, leader: StreamId) -> String {
    format!("follow({}, {});", writer.subject.stream(stream), writer.subject.stream(leader))
}

pub fn add_local_work(writer: &mut Writer, step: &Step) {
    let subject = writer.subject;
    let line = match step.action {
        Action::Copy { from, to, count, stream } => {
            let (arena, stream) = (&subject.flow().arena, subject.stream(stream));
            let elements = arena.elements(from, count);
            let bytes = (elements.end - elements.start) * arena.slots[from.buffer].width;
            let at = |view: View| format!("AT({}, {})", subject.buffer(view.buffer), view.offset);
            let what = format!("{}, {}, {bytes}", at(to), at(from));
            let on_gpu = format!("MemcpyAsync({what}, $MemcpyDefault, {stream})");
            by_runtime(writer, on_gpu, format!("copy_on({stream}, {what})"))
        }
        Action::Delay { time, stream } => {
            format!("delay({}, {});", subject.stream(stream), time.as_micros())
        }
        Action::After { leader, stream } => follow(writer, stream, leader),
        ref action => unreachable!("{action:?} adds nothing to a stream"),
    };
    writer.each(writer.only_if(|rank| step.on.contains(rank), &line));
}

/// The other streams are drawn into the capture, and joined at its end. Gives the graphs that it
/// makes: those of the captures within it, and then its own.
pub fn capture(writer: &mut Writer, begin: usize, add_step: fn(&mut Writer, usize)) -> Vec<usize> {
    let (subject, program) = (writer.subject, writer.subject.program);
    let Action::BeginCapture { graph, stream } = program.steps[begin].action else {
        add_step(writer, begin);
        return Vec::new();
    };
    let (own, others) = (subject.stream(stream), program.other_streams_of_graph(graph, stream));
    let on_gpu = format!("StreamBeginCapture({own}, $StreamCaptureModeRelaxed)");
    let mut lines = vec![by_runtime(writer, on_gpu, format!("begin_capture({own})"))];
    lines.extend(others.iter().map(|&other| follow(writer, other, stream)));
    writer.each(lines);
    let inner = program.outer_steps(program.captured_at(begin));
    let mut graphs = Vec::from_iter(inner.flat_map(|step| capture(writer, step, add_step)));
    graphs.push(graph);
    let mut lines = Vec::from_iter(others.iter().map(|&other| follow(writer, stream, other)));
    let graph = writer.declare("$GraphExec_t", subject.graph(graph));
    lines.push(format!("{graph} = end_capture({own});"));
    writer.each(lines);
    graphs
}

pub fn launch(writer: &mut Writer, graph: usize, stream: StreamId) {
    let what = format!("{}, {}", writer.subject.graph(graph), writer.subject.stream(stream));
    let line = by_runtime(writer, format!("GraphLaunch({what})"), format!("launch_graph({what})"));
    if writer.reach == Reach::All && writer.subject.is_on_gpu() {
        // A launch may block until the other GPUs' graphs run, as NCCL's manual warns.
        let name = writer.function("launch", vec![line]);
        writer.put(format!("if (is_shared()) {{ EACH_RANK {name}(r); }}"));
        writer.put(format!("else on_threads({name}, 0, RANKS);"));
    } else {
        writer.each(vec![line]);
    }
}

pub fn end_graph(writer: &mut Writer, graph: usize) {
    let own = writer.subject.graph(graph);
    let line = by_runtime(writer, format!("GraphExecDestroy({own})"), format!("end_graph({own})"));
    writer.each(vec![line]);
}
