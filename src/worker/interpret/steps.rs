//! What each step does, apart from those that need the oracle.

use std::time::{Duration, Instant};

use super::agreement::barrier;
use super::launch::{issue, launch_graph};
use super::script::Script;
use super::{making, memory};
use crate::model::{Action, CommEnd, Making, Manner, Phase, Registered, Step, StreamId, WORLD};
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

/// What a thread did last, which decides whether it must meet the others before it goes on.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Activity {
    #[default]
    Copying,
    Launching,
    /// Making or ending something, which can wait for the whole GPU.
    Making,
}

/// How far one thread has come through the steps.
#[derive(Default)]
pub struct Cursor {
    pub activity: Activity,
    /// Its streams may have work.
    pub is_busy: bool,
    /// That work will not end until the next step stops it.
    pub has_lost_calls: bool,
    /// How many launches this repetition has had.
    pub launches: usize,
    /// The step of the last launch, until its end has been marked.
    pub unmarked: Option<usize>,
    /// For how long the streams of each call are held up before it.
    pub hold: Option<Duration>,
    /// The first step whose calls did not return within that time.
    pub first_held_up: Option<usize>,
    pub watches_gaps: bool,
    /// Sleeps wait for the next step, as the threads' meeting before a launch would undo them.
    sleeps: Vec<usize>,
    /// The step that ends each thing alive, oldest first, and whether the set-up made the thing.
    endings: Vec<(Action, bool)>,
}

pub struct Walker<'a> {
    pub driver: &'a mut Driver,
    pub script: &'a Script,
    pub cursor: &'a mut Cursor,
}

impl Walker<'_> {
    pub fn turn_to(&mut self, next: Activity) -> Result<(), Stop> {
        use Activity::*;
        match (std::mem::replace(&mut self.cursor.activity, next), next) {
            (Making, Making) | (Copying, Copying) => Ok(()),
            (Making, _) | (_, Making) => self.driver.meet(),
            _ => self.driver.meet_if_sharing(),
        }
    }

    pub fn wait(&mut self) -> Result<(), Stop> {
        self.sleep(false)?;
        if std::mem::take(&mut self.cursor.is_busy) {
            self.driver.wait(Phase::Check)?;
            self.restart_marks();
            if self.cursor.watches_gaps {
                memory::confirm_gaps(self.driver, self.script)?;
            }
        }
        Ok(())
    }

    pub fn restart_marks(&mut self) {
        self.cursor.unmarked = None;
        self.driver.ranks.iter_mut().for_each(|rank| rank.marks.restart(self.cursor.launches));
    }

    /// For a step that only adds to the streams.
    pub fn enqueue(&mut self, step: usize) -> Result<(), Stop> {
        let (script, action) = (self.script, &self.script.program.steps[step].action);
        if matches!(action, Action::Sleep { .. }) {
            self.cursor.sleeps.push(step);
            return Ok(());
        }
        let is_lost = matches!(action, Action::Calls { calls, .. } if script.program.calls[calls.clone()].iter().any(|it| it.is_lost));
        if is_lost || script.flow.opens_run[step] {
            let sleeps = std::mem::take(&mut self.cursor.sleeps);
            self.wait()?;
            barrier(self.driver)?;
            (self.cursor.sleeps, self.cursor.has_lost_calls) = (sleeps, is_lost);
        }
        if !std::mem::replace(&mut self.cursor.is_busy, true) {
            self.driver.enter(Phase::Enqueue);
        }
        self.turn_to(if action.launches() { Activity::Launching } else { Activity::Copying })?;
        // After the meeting, so that a mark cannot get ahead of a peer's kernel on a queue.
        if let Some(last) = self.cursor.unmarked.take() {
            let (launch, streams) =
                (self.cursor.launches - 1, script.program.streams_in(last..last + 1));
            self.driver.each(|rank| {
                streams.iter().filter(|&&id| id != StreamId::Null).try_for_each(|&id| {
                    rank.marks.mark_end(
                        launch,
                        &*rank.context.backend.runtime,
                        rank.streams.get(id),
                    )
                })
            })?;
        }
        if !action.launches() {
            self.sleep(false)?;
            return add_to_streams(self.driver, script, step);
        }
        (self.cursor.launches, self.cursor.unmarked) = (self.cursor.launches + 1, Some(step));
        let (is_one_thread, cursor) = (needs_one_thread(self.driver, action), &mut *self.cursor);
        let mut launch = |driver: &mut Driver| {
            let mut walker = Walker { driver, script, cursor };
            walker.sleep(true)?;
            walker.launch(step)
        };
        let launched =
            if is_one_thread { self.driver.as_one_thread(launch) } else { launch(self.driver) };
        self.cursor.sleeps.clear();
        launched
    }

    fn launch(&mut self, step: usize) -> Result<(), Stop> {
        let program = &self.script.program;
        let is_call = matches!(program.steps[step].action, Action::Calls { .. });
        let Some(time) =
            self.cursor.hold.filter(|_| is_call && self.cursor.first_held_up.is_none())
        else {
            return add_to_streams(self.driver, self.script, step);
        };
        // The clock starts first, so a call that waits for its stream cannot take less.
        let (start, streams) = (Instant::now(), program.streams_in([step]));
        self.driver.each(|rank| {
            Ok(streams
                .iter()
                .try_for_each(|&id| rank.runtime().delay(rank.streams.get(id), time))?)
        })?;
        add_to_streams(self.driver, self.script, step)?;
        self.cursor.first_held_up = (start.elapsed() >= time).then_some(step);
        Ok(())
    }

    /// A thread that makes several ranks' calls cannot sleep for one, and holds up its streams instead.
    fn sleep(&mut self, before_launch: bool) -> Result<(), Stop> {
        let delays_streams = before_launch && self.driver.ranks.len() > 1;
        for step in std::mem::take(&mut self.cursor.sleeps) {
            let Step { ref on, action: Action::Sleep { time }, .. } =
                self.script.program.steps[step]
            else {
                continue;
            };
            if delays_streams {
                let delay = |rank: &Rank| {
                    Ok(rank
                        .streams
                        .own_in_use()
                        .try_for_each(|it| rank.runtime().delay(it, time))?)
                };
                self.driver
                    .each(|rank| if on.contains(rank.index) { delay(rank) } else { Ok(()) })?;
            } else {
                let is_due = self.driver.ranks.iter().any(|rank| on.contains(rank.index));
                std::thread::sleep(if is_due { time } else { Duration::ZERO });
            }
        }
        Ok(())
    }

    /// For a step that makes, changes or ends something. The streams are idle, but for lost calls.
    pub fn make_or_end(&mut self, step: usize) -> Result<(), Stop> {
        let Step { action, manner, .. } = &self.script.program.steps[step];
        let has_lost_calls = std::mem::take(&mut self.cursor.has_lost_calls);
        self.sleep(false)?;
        // A rank that has finished may still be needed by its peers.
        if action.stops().is_some() && !has_lost_calls {
            barrier(self.driver)?;
        }
        self.turn_to(Activity::Making)?;
        self.driver.enter(Phase::Allocate);
        let Self { driver, script, cursor } = self;
        driver.in_manner(*manner, |driver| Walker { driver, script, cursor }.carry_out(step))?;
        self.wait()
    }

    fn carry_out(&mut self, step: usize) -> Result<(), Stop> {
        let (script, program) = (self.script, &*self.script.program);
        let (action, is_setup) = (&program.steps[step].action, step < program.setup);
        let ending = match *action {
            Action::BeginCapture { graph, stream } => {
                self.capture(step, graph, stream)?;
                Some(Action::EndGraph { graph })
            }
            Action::Register { buffer, comm } => {
                memory::register(self.driver, script, comm, Registered::Buffer(buffer))?;
                Some(Action::Deregister { buffer, comm })
            }
            Action::NewStream { stream } => {
                self.driver.each(|rank| rank.streams.make(StreamId::Made(stream)))?;
                Some(Action::EndStream { stream })
            }
            Action::NewComm { comm, ref making } => self.new_comm(comm, making, is_setup)?,
            Action::ChangeComm { comm, change } => {
                return making::change(self.driver, comm, change);
            }
            _ => return self.end(action),
        };
        self.cursor.endings.extend(ending.map(|ending| (ending, is_setup)));
        Ok(())
    }

    fn capture(&mut self, begin: usize, graph: usize, stream: StreamId) -> Result<(), Stop> {
        let program = &*self.script.program;
        let others = program.other_streams_of_graph(graph, stream);
        self.driver.enter(Phase::Enqueue);
        self.driver.each(|rank| rank.streams.begin_capture(stream, &others))?;
        for step in program.outer_steps(program.captured_at(begin)) {
            match program.steps[step].action {
                Action::BeginCapture { .. } => self.carry_out(step)?,
                _ => add_to_streams(self.driver, self.script, step)?,
            }
        }
        self.driver.each(|rank| rank.streams.end_capture(graph, &others))
    }

    /// Gives the step that ends it, unless it is kept for later cases.
    fn new_comm(
        &mut self,
        comm: usize,
        making: &Making,
        is_setup: bool,
    ) -> Result<Option<Action>, Stop> {
        let (driver, script) = (&mut *self.driver, self.script);
        let program = &script.program;
        let is_plain = program.configs.is_empty()
            && program.steps[..program.setup].iter().all(|it| it.manner == Manner::default());
        let kept = match making {
            Making::Split { parent, colors } if is_setup && is_plain && !program.uses_up(comm) => {
                making::keep_split(driver, comm, *parent, colors)
            }
            _ => None,
        };
        if kept.is_none() {
            driver.ranks.iter_mut().for_each(|rank| rank.comms.bind_to_case(comm));
        }
        if kept != Some(false) {
            making::make(driver, script, comm, making)?;
        }
        memory::register_for_calls(driver, script, comm)?;
        Ok(kept.is_none().then_some(Action::EndComm { comm, end: CommEnd::Destroy }))
    }

    /// Puts a new communicator in place of the world until the case's set-up is undone.
    pub fn replace_world(&mut self, end: CommEnd, making: Making) -> Result<(), Stop> {
        self.turn_to(Activity::Making)?;
        self.cursor.endings.push((Action::EndComm { comm: WORLD, end }, true));
        self.driver.ranks.iter_mut().for_each(|rank| rank.comms.bind_to_case(WORLD));
        making::make(self.driver, self.script, WORLD, &making)
    }

    fn end(&mut self, action: &Action) -> Result<(), Stop> {
        self.cursor.endings.retain(|(ending, _)| match (ending, action) {
            (
                Action::EndComm { comm, .. } | Action::Deregister { comm, .. },
                Action::EndComm { comm: ended, .. },
            ) => comm != ended,
            _ => ending != action,
        });
        self.driver.enter(Phase::Destroy);
        match *action {
            Action::EndGraph { graph } => self.driver.each(|rank| rank.streams.end_graph(graph)),
            Action::Deregister { buffer, comm } => {
                self.driver.each(|rank| rank.comms.deregister(comm, Registered::Buffer(buffer)))
            }
            Action::EndStream { stream } => {
                self.driver.each(|rank| rank.streams.end(StreamId::Made(stream)))
            }
            Action::EndComm { comm, end } => {
                self.driver.side_by_side(|rank| rank.comms.end(comm, end))
            }
            _ => unreachable!("{action:?} ends nothing"),
        }
    }

    /// Ends what the body has made and left, or the set-up too. The streams are idle.
    pub fn unwind(&mut self, with_setup: bool) -> Result<(), Stop> {
        while let Some((ending, _)) =
            self.cursor.endings.pop_if(|(_, is_setup)| with_setup || !*is_setup)
        {
            self.turn_to(Activity::Making)?;
            self.end(&ending)?;
        }
        if with_setup && self.script.program.own_windows {
            self.turn_to(Activity::Making)?;
            self.driver.enter(Phase::Destroy);
            memory::deregister_windows(self.driver)?;
        }
        Ok(())
    }
}

/// Streams of one context share a few hardware queues. If a rank puts two kernels on a queue before
/// a peer has put its first there, the second holds up the peer, for which the first is waiting. A
/// library that is given all ranks in one group launches everyone's first kernel first.
fn needs_one_thread(driver: &Driver, action: &Action) -> bool {
    driver.context.threads_share_a_gpu
        && match action {
            // MSCCL needs a thread for each rank.
            Action::Calls { calls, grouped } => {
                *grouped && calls.len() > 1 && driver.context.assignment.layout.msccl.is_none()
            }
            _ => true,
        }
}

fn add_to_streams(driver: &mut Driver, script: &Script, step: usize) -> Result<(), Stop> {
    let Step { on, action, manner } = &script.program.steps[step];
    let local = |rank: &Rank| -> Result<(), Halt> {
        match *action {
            Action::Copy { from, to, count, stream } => {
                let elements = script.flow.arena.elements(from, count);
                let [from, to] = [from, to].map(|view| {
                    script.span(&rank.arenas, view, Some(elements.end - elements.start))
                });
                Ok(from.copy_to(to, rank.runtime(), rank.streams.get(stream))?)
            }
            Action::Delay { time, stream } => {
                Ok(rank.runtime().delay(rank.streams.get(stream), time)?)
            }
            Action::After { leader, stream } => rank.streams.follow(stream, leader),
            _ => unreachable!("{action:?} adds nothing to a stream"),
        }
    };
    match *action {
        Action::Calls { ref calls, grouped } => {
            driver.in_manner(*manner, |driver| issue(driver, script, calls.clone(), grouped))
        }
        Action::Launch { graph, stream } => launch_graph(driver, graph, stream),
        _ => driver.each(|rank| if on.contains(rank.index) { local(rank) } else { Ok(()) }),
    }
}
