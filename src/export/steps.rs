//! Writes the steps in the order in which a worker carries them out, with the same waits.

use std::time::Duration;

use super::communicators::{Communicators, Standing};
use super::contents::{Contents, Moment};
use super::streams::{self, Streams};
use super::subject::{self, Subject};
use super::writer::{Reach, Writer};
use super::{calls, making};
use crate::model::{Action, CommEnd, Making, Memory, RankSet, Registered, Step, StreamId, WORLD};

pub struct Walker<'a> {
    pub writer: Writer<'a>,
    pub contents: Contents<'a>,
    communicators: Communicators,
    streams: Streams,
    /// The work on the streams will not end until the next step stops it.
    has_lost_calls: bool,
    /// Sleeps wait for the next step, as the threads' meeting before a launch would undo them.
    sleeps: Vec<(&'a RankSet, Duration)>,
    /// The step that ends each thing alive, oldest first, and whether the set-up made the thing.
    endings: Vec<(Action, bool)>,
}

impl<'a> Walker<'a> {
    pub fn walk(subject: &'a Subject) -> Self {
        let (communicators, streams, has_lost_calls, sleeps, endings) = Default::default();
        let (writer, contents) = (Writer::new(subject), Contents::new(subject));
        let mut walker =
            Self { writer, contents, communicators, streams, has_lost_calls, sleeps, endings };
        let program = subject.program;
        walker.start();
        program.outer_steps(0..program.setup).for_each(|step| walker.make_or_end(step));
        if program.repeats > 1 {
            let before = std::mem::take(&mut walker.writer.lines);
            walker.repetition();
            let body = std::mem::replace(&mut walker.writer.lines, before);
            let head = "for (repetition = 0; repetition < REPEATS; repetition++)";
            walker.writer.nest(head, |writer| writer.lines = body);
        } else {
            walker.repetition();
        }
        walker.unwind(true);
        let owned = subject.flow().arena.regions.iter().filter(|it| is_from_library(it.0));
        let free = |(memory, _): &(Memory, _)| {
            format!("NCCL(ncclMemFree({}[r]));", subject::memory(*memory))
        };
        walker.writer.each(owned.map(free).collect());
        walker
    }

    fn start(&mut self) {
        let (writer, subject) = (&mut self.writer, self.contents.subject);
        making::make_world(writer);
        self.endings.push((Action::EndComm { comm: WORLD, end: CommEnd::Destroy }, true));
        let (mut lines, arena) = (Vec::new(), &subject.flow().arena);
        for &(memory, _) in &arena.regions {
            let own = writer.declare("char *", format!("{}[r]", subject::memory(memory)));
            let arguments = format!("(void **)&{own}, {}", subject.allocation(memory));
            lines.push(match memory {
                _ if is_from_library(memory) => format!("NCCL(ncclMemAlloc({arguments}));"),
                _ if !subject.is_on_gpu() => {
                    format!("ALLOCATE({own}, {});", subject.allocation(memory))
                }
                Memory::Managed => format!("GPU($MallocManaged({arguments}, $MemAttachGlobal));"),
                _ => format!("GPU($Malloc({arguments}));"),
            });
        }
        let largest = arena.slots.iter().map(|slot| slot.bytes.end - slot.bytes.start).max();
        if let Some(bytes) = largest.filter(|_| subject.is_on_gpu()) {
            let own = writer.declare("char *", "staging[r]".to_owned());
            lines.push(format!("if (!({own} = malloc({bytes}))) QUIT(2, \"out of memory\");"));
        }
        let mut kept = subject.program.streams_in(0..subject.program.steps.len());
        kept.insert(StreamId::MAIN);
        kept.retain(|stream| matches!(stream, StreamId::Kept(_)) && subject.has_streams());
        lines.extend(kept.into_iter().map(|stream| self.streams.make(writer, stream)));
        writer.each(lines);
        self.communicators.register_for_calls(writer, WORLD);
    }

    fn repetition(&mut self) {
        let subject = self.writer.subject;
        let program = subject.program;
        self.transfer(Moment::Start);
        for step in program.outer_steps(program.body()) {
            match program.steps[step].action {
                Action::Sleep { time } => self.sleeps.push((&program.steps[step].on, time)),
                ref action if !action.waits() => self.enqueue(step),
                _ if subject.flow().is_preset[step] => {}
                Action::Sync => self.wait(),
                Action::Fill { .. } => self.transfer(Moment::Fill(step)),
                Action::Check { .. } => self.transfer(Moment::Check(step)),
                _ => self.make_or_end(step),
            }
        }
        self.wait();
        for (ending, _) in &self.endings {
            if let Action::EndComm { comm, .. } = *ending {
                self.communicators.ask_for_errors(&mut self.writer, comm);
            }
        }
        self.transfer(Moment::End);
        self.unwind(false);
    }

    fn transfer(&mut self, moment: Moment) {
        self.wait();
        self.writer.meet_if_shared();
        self.writer.each(self.contents.at(moment));
    }

    fn wait(&mut self) {
        self.sleep(false);
        self.streams.wait(&mut self.writer);
    }

    /// A thread that makes several ranks' calls cannot sleep for one, and holds up its streams.
    fn sleep(&mut self, before_launch: bool) {
        let (writer, subject) = (&mut self.writer, self.contents.subject);
        for (on, time) in std::mem::take(&mut self.sleeps) {
            let (micros, holds) = (time.as_micros(), |rank| on.contains(rank));
            if writer.reach != Reach::All {
                writer.lines.extend(writer.only_if(holds, &format!("usleep({micros});")));
            } else if before_launch {
                let delay = |&it| format!("delay({}, {micros});", subject.stream(it));
                let delays = Vec::from_iter(self.streams.alive.iter().map(delay));
                writer.each(writer.only_if(holds, &delays.join(" ")));
                self.streams.busy.extend(&self.streams.alive);
            } else {
                writer.put(format!("usleep({micros});"));
            }
        }
    }

    fn enqueue(&mut self, step: usize) {
        let subject = self.writer.subject;
        let (program, action) = (subject.program, &subject.program.steps[step].action);
        let lost = program.calls_at(step).into_iter().find(|call| call.is_lost);
        if lost.is_some() || subject.flow().opens_run[step] {
            self.streams.wait(&mut self.writer);
            self.writer.meet();
        }
        self.has_lost_calls = lost.is_some();
        self.communicators.standings.extend(lost.map(|call| (call.comm, Standing::Broken)));
        self.writer.meet_if_shared();
        self.sleep(action.launches());
        self.streams.busy.extend(program.streams_in(step..step + 1));
        let is_for_one_thread = match action {
            Action::Calls { calls, grouped } => *grouped && calls.len() > 1,
            other => other.launches(),
        };
        if is_for_one_thread && self.writer.may_share_a_context() {
            self.writer.reach = Reach::AllIfShared;
            add_to_streams(&mut self.writer, step);
            self.writer.reach = Reach::Own;
            self.writer.meet_if_shared();
        } else {
            add_to_streams(&mut self.writer, step);
        }
    }

    fn make_or_end(&mut self, step: usize) {
        let program = self.writer.subject.program;
        let Step { action, manner, .. } = &program.steps[step];
        self.sleep(false);
        if !std::mem::take(&mut self.has_lost_calls) {
            self.wait();
            // A rank that has finished may still be needed by its peers.
            if action.stops().is_some() {
                self.writer.meet();
            }
        }
        self.writer.meet_if_shared();
        let Self { writer, communicators, streams, endings, .. } = self;
        endings.retain(|(ending, _)| match (ending, action) {
            (
                Action::EndComm { comm, .. } | Action::Deregister { comm, .. },
                Action::EndComm { comm: ended, .. },
            ) => comm != ended,
            _ => ending != action,
        });
        writer.in_manner(*manner, |writer| {
            let made = match action {
                Action::BeginCapture { .. } => {
                    let graphs = streams::capture(writer, step, add_to_streams).into_iter();
                    graphs.map(|graph| Action::EndGraph { graph }).collect()
                }
                _ => Vec::from_iter(carry_out(writer, communicators, streams, action)),
            };
            endings.extend(made.into_iter().map(|ending| (ending, step < program.setup)));
        });
        self.wait();
    }

    /// Ends what the body has made and left, or the set-up too.
    fn unwind(&mut self, with_setup: bool) {
        while let Some((ending, _)) = self.endings.pop_if(|(_, is_setup)| with_setup || !*is_setup)
        {
            self.writer.meet_if_shared();
            carry_out(&mut self.writer, &mut self.communicators, &mut self.streams, &ending);
        }
    }
}

fn is_from_library(memory: Memory) -> bool {
    !matches!(memory, Memory::Device | Memory::Managed)
}

/// Gives the step that ends what this one makes.
fn carry_out(
    writer: &mut Writer,
    communicators: &mut Communicators,
    streams: &mut Streams,
    action: &Action,
) -> Option<Action> {
    match *action {
        Action::Register { buffer, comm } => {
            communicators.register(writer, comm, Registered::Buffer(buffer));
            return Some(Action::Deregister { buffer, comm });
        }
        Action::NewStream { stream } => {
            let line = streams.make(writer, StreamId::Made(stream));
            writer.each(vec![line]);
            return Some(Action::EndStream { stream });
        }
        Action::NewComm { comm, ref making } => {
            making::make(writer, comm, making);
            if let Making::Shrink { parent, aborts: true, .. } = *making {
                communicators.standings.insert(parent, Standing::Broken);
            }
            if let Making::Unfinished { .. } = making {
                communicators.standings.insert(comm, Standing::Broken);
            }
            communicators.register_for_calls(writer, comm);
            return Some(Action::EndComm { comm, end: CommEnd::Destroy });
        }
        Action::ChangeComm { comm, change } => communicators.change(writer, comm, change),
        Action::EndComm { comm, end } => communicators.end(writer, comm, end),
        Action::Deregister { buffer, comm } => {
            writer.each(communicators.deregistering(
                writer,
                comm,
                Some(Registered::Buffer(buffer)),
            ));
        }
        Action::EndGraph { graph } => streams::end_graph(writer, graph),
        Action::EndStream { stream } => streams.end(writer, StreamId::Made(stream)),
        _ => unreachable!("{action:?} makes and ends nothing"),
    }
    None
}

fn add_to_streams(writer: &mut Writer, step: usize) {
    let step = &writer.subject.program.steps[step];
    match step.action {
        Action::Calls { ref calls, grouped } => {
            writer.in_manner(step.manner, |writer| calls::issue(writer, calls.clone(), grouped));
        }
        Action::Launch { graph, stream } => streams::launch(writer, graph, stream),
        _ => streams::add_local_work(writer, step),
    }
}
