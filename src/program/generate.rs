//! Random programs. One grows phrase by phrase, and keeps each phrase that the validator accepts.

mod calls;
mod communicators;
mod dice;
mod one_sided;

use std::time::Duration;

use self::dice::Dice;
use super::{Split, Teams, validate};
use crate::model::{
    Action, Making, Manner, Memory, Named, Program, RankSet, Step, StreamId, View, WORLD,
};

/// Adds a few steps, unless the program lacks what they need.
type Phrase = fn(&mut Draft) -> Option<()>;

/// Each with its weight. Making a communicator costs as much as a thousand calls.
const PHRASES: [(u64, Phrase); 14] = [
    (120, Draft::calls),
    (16, Draft::capture),
    (24, Draft::launch_again),
    (12, Draft::check),
    (16, Draft::copy),
    (8, Draft::pause),
    (8, Draft::stream),
    (8, Draft::after),
    (8, Draft::registration),
    (4, Draft::end_graph),
    (24, Draft::like_calls),
    (4, Draft::refusal),
    (4, Draft::one_sided),
    (2, Draft::communicator),
];

pub fn generate(key: u64, ranks: u32) -> Program {
    let mut dice = Dice(key);
    let (repeats, streams) = (dice.pick(&[1, 1, 2, 3]), dice.pick(&[1, 1, 2, 3]));
    let memory = if dice.one_in(4) { dice.pick(Memory::ALL) } else { Memory::Device };
    let mut program = Program { repeats, own_windows: dice.one_in(2), ..Program::of(Vec::new()) };
    if dice.one_in(4) {
        let making = Making::Split { parent: WORLD, colors: dice.pick(Split::ALL).colors(ranks) };
        program.steps.push(Action::NewComm { comm: 1, making }.into());
        program.setup = 1;
    }
    let mut phrases = dice.pick(&[1, 2, 4, 8, 12]);
    // Each of these gets a program skipped on some machines, so only some programs have it.
    let manner = Manner { other_thread: dice.one_in(4), other_device: dice.one_in(16) };
    let has_null_stream = dice.one_in(12);
    let mut draft = Draft { dice, ranks, streams, has_null_stream, memory, program };
    while phrases > 0 {
        let (before, is_first) = (draft.program.clone(), draft.program.calls.is_empty());
        let phrase = if is_first {
            PHRASES[draft.dice.below(5) as usize / 4].1
        } else {
            draft.dice.weighted(&PHRASES)
        };
        let is_valid = |draft: &Draft| validate(&draft.program, ranks).is_ok();
        // Most phrases that fail do so for want of a wait.
        let is_kept = phrase(&mut draft)
            .inspect(|()| draft.vary_manner(before.steps.len(), manner))
            .is_some()
            && (is_valid(&draft) || {
                draft.program.steps.insert(before.steps.len(), Action::Sync.into());
                is_valid(&draft)
            });
        if is_kept { phrases -= 1 } else { draft.program = before }
    }
    draft.program.own_windows &= draft.program.has_memory(Memory::Window);
    if draft.dice.one_in(6) {
        draft.put_a_buffer_at_the_end();
    }
    draft.program
}

struct Draft {
    dice: Dice,
    ranks: u32,
    /// How many kept streams it uses.
    streams: u64,
    has_null_stream: bool,
    memory: Memory,
    program: Program,
}

impl Draft {
    /// An empty piece could begin outside the allocation, which no library promises to accept.
    fn put_a_buffer_at_the_end(&mut self) {
        let program = &mut self.program;
        if program.calls().all(|call| call.count > 0 && !call.collective.has_shape()) {
            let chosen = self.dice.below(program.buffers.len() as u64) as usize;
            (program.buffers[chosen].skew, program.buffers[chosen].is_at_end) = (0, true);
        }
    }

    fn push(&mut self, action: Action) -> Option<()> {
        self.program.steps.push(action.into());
        Some(())
    }

    /// Gives some of the steps from `first` on this manner, as far as they can have it.
    fn vary_manner(&mut self, first: usize, manner: Manner) {
        for step in &mut self.program.steps[first..] {
            let has_own_device = match &step.action {
                Action::NewComm { making, .. } => {
                    !matches!(making, Making::Split { .. } | Making::Shrink { .. })
                }
                Action::Calls { .. }
                | Action::Register { .. }
                | Action::Deregister { .. }
                | Action::ChangeComm { .. }
                | Action::EndComm { .. } => false,
                _ => continue,
            };
            step.manner.other_thread = manner.other_thread && self.dice.one_in(2);
            step.manner.other_device =
                manner.other_device && !has_own_device && self.dice.one_in(2);
        }
    }

    /// How many steps so far are of a kind, which is the number for the next thing of that kind.
    fn count(&self, is_of_kind: fn(&Action) -> bool) -> usize {
        self.program.actions().filter(|action| is_of_kind(action)).count()
    }

    /// It may have been ended, which the validator then finds.
    fn any_of(&mut self, is_of_kind: fn(&Action) -> bool) -> Option<usize> {
        let count = self.count(is_of_kind) as u64;
        (count > 0).then(|| self.dice.below(count) as usize)
    }

    fn any_stream(&mut self) -> StreamId {
        let made = self
            .any_of(|it| matches!(it, Action::NewStream { .. }))
            .filter(|_| self.dice.one_in(2));
        made.map_or(StreamId::Kept(self.dice.below(self.streams) as usize), StreamId::Made)
    }

    fn any_comm(&mut self) -> usize {
        self.dice.below(1 + self.program.makings().count() as u64) as usize
    }

    fn any_graph(&mut self) -> Option<usize> {
        self.any_of(|it| matches!(it, Action::BeginCapture { .. }))
    }

    fn any_buffer(&mut self) -> usize {
        self.dice.below(self.program.buffers.len() as u64) as usize
    }

    fn fill(&mut self, buffer: usize) -> Option<()> {
        let id = self.count(|it| matches!(it, Action::Fill { .. })) as u32;
        self.push(Action::Fill { id, view: View::of(buffer), count: None })
    }

    fn teams(&self) -> Teams {
        Teams::new(&self.program, self.ranks)
    }

    fn calls(&mut self) -> Option<()> {
        let step = self.new_calls()?;
        self.push(step)
    }

    fn capture(&mut self) -> Option<()> {
        let inner = (0..self.dice.pick(&[1, 1, 2]))
            .map(|_| self.new_calls())
            .collect::<Option<Vec<_>>>()?;
        let (graph, stream) = (self.count(|it| *it == Action::EndCapture), self.any_stream());
        let steps = [Action::BeginCapture { graph, stream }]
            .into_iter()
            .chain(inner)
            .chain([Action::EndCapture]);
        self.program.steps.extend(steps.map(Step::from));
        self.push(Action::Launch { graph, stream })
    }

    fn launch_again(&mut self) -> Option<()> {
        let (graph, stream) = (self.any_graph()?, self.any_stream());
        let calls = self.program.calls_of_graph(graph).into_iter();
        let views =
            Vec::from_iter(calls.map(|call| ([call.input, call.bias, call.scalar], call.output)));
        for view in views.iter().filter_map(|(_, output)| *output) {
            self.push(Action::Check { buffer: view.buffer });
        }
        views
            .iter()
            .flat_map(|(inputs, _)| inputs)
            .flatten()
            .try_for_each(|view| self.fill(view.buffer))?;
        self.push(Action::Launch { graph, stream })
    }

    fn end_graph(&mut self) -> Option<()> {
        let graph = self.any_graph()?;
        self.push(Action::EndGraph { graph })
    }

    fn check(&mut self) -> Option<()> {
        let buffer = self.any_buffer();
        self.push(Action::Check { buffer })
    }

    /// Takes the last call's result away on its stream, and may overwrite the call's input.
    fn copy(&mut self) -> Option<()> {
        let call = self.program.calls.last()?.clone();
        let (from, stream, count) = (call.output?, call.stream, Some(call.count));
        let to = call.input.filter(|_| self.dice.one_in(2));
        let to = to.unwrap_or_else(|| self.new_buffer(call.datatype));
        self.push(Action::Copy { from, to, count, stream })
    }

    /// Holds up one rank before a call.
    fn pause(&mut self) -> Option<()> {
        let (calls, time) = (self.new_calls()?, Duration::from_millis(1));
        let action = if self.dice.one_in(2) {
            Action::Sleep { time }
        } else {
            Action::Delay { time, stream: self.any_stream() }
        };
        let on = RankSet::Only(vec![self.dice.below(self.ranks.into()) as u32]);
        self.program.steps.push(Step::new(on, action));
        self.push(calls)
    }

    fn stream(&mut self) -> Option<()> {
        let is_new = |it: &Action| matches!(it, Action::NewStream { .. });
        match self.any_of(is_new).filter(|_| !self.dice.one_in(3)) {
            Some(stream) => self.push(Action::EndStream { stream }),
            None => self.push(Action::NewStream { stream: self.count(is_new) }),
        }?;
        self.calls()
    }

    fn after(&mut self) -> Option<()> {
        let (leader, stream) = (self.any_stream(), self.any_stream());
        (leader != stream).then(|| self.push(Action::After { leader, stream }))?
    }

    /// Registers the buffers of a new call around it.
    fn registration(&mut self) -> Option<()> {
        // NCCL refuses managed memory, which the `rccl` suite reports.
        let calls =
            self.new_calls().filter(|_| matches!(self.memory, Memory::Device | Memory::Library))?;
        let call = self.program.calls.last()?.clone();
        let buffers =
            Vec::from_iter(call.views().skip(call.is_in_place().into()).map(|view| view.buffer));
        buffers
            .iter()
            .try_for_each(|&buffer| self.push(Action::Register { buffer, comm: call.comm }))?;
        self.push(calls)?;
        let ended = buffers.iter().take(self.dice.below(3) as usize);
        Vec::from_iter(ended)
            .into_iter()
            .try_for_each(|&buffer| self.push(Action::Deregister { buffer, comm: call.comm }))
    }
}
