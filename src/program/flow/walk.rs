//! Takes the steps one by one, and keeps what each buffer holds.

use std::ops::Range;

use super::matching::{self, Meeting};
use super::unmatched::Run;
use super::{Effect, Source, Term, Touch, within_limit};
use crate::model::{Action, Call, Collective, Program, View, WORLD};
use crate::program::{Arena, At, Exchange, Flaw, Ranges, Reduction, Shift, Teams};

const MOST_STRETCHES: usize = 16_384;

/// For each buffer, the last moment from which what it holds can reach another rank. A rank need
/// not follow what its peers write after that.
fn last_shared(program: &Program, order: &[usize]) -> Vec<usize> {
    let mut last = vec![0; program.buffers.len()];
    for (moment, &step) in order.iter().enumerate().rev() {
        match &program.steps[step].action {
            Action::Calls { calls, .. } => {
                let calls = program.calls[calls.clone()].iter();
                for view in calls.flat_map(|call| [call.input, call.bias, call.scalar]).flatten() {
                    last[view.buffer] = last[view.buffer].max(moment);
                }
            }
            Action::Copy { from, to, .. } if last[to.buffer] > moment => {
                last[from.buffer] = last[from.buffer].max(moment);
            }
            _ => {}
        }
    }
    last
}

pub struct Walk<'a> {
    pub program: &'a Program,
    ranks: u32,
    pub focus: Option<u32>,
    pub key: u64,
    pub teams: &'a Teams,
    arena: &'a Arena,
    last_shared: Vec<usize>,
    /// By buffer, then by rank.
    contents: Vec<Vec<Ranges<Source>>>,
    is_used: Vec<bool>,
    pub moment: usize,
    pub operation: usize,
    pub effects: Vec<Effect>,
    pub reductions: Vec<Reduction>,
    pub run: Option<Run>,
    /// The moments of the graph that was launched last, if it has one-sided calls.
    pub captured_run: Range<usize>,
}

/// Part of a buffer of one rank that a step has been given.
#[derive(Clone)]
pub struct Place {
    pub at: At,
    pub rank: u32,
    pub buffer: usize,
    pub side: Range<u64>,
}

/// Stretches that follow each other, each with its length.
pub type Stretches = Vec<(u64, Source)>;

impl<'a> Walk<'a> {
    pub fn new(
        program: &'a Program,
        teams: &'a Teams,
        arena: &'a Arena,
        order: &[usize],
        focus: Option<u32>,
        key: u64,
    ) -> Self {
        Self {
            program,
            ranks: teams.largest(WORLD),
            focus,
            key,
            teams,
            arena,
            last_shared: last_shared(program, order),
            contents: vec![Vec::new(); program.buffers.len()],
            is_used: vec![false; program.buffers.len()],
            moment: 0,
            operation: 0,
            effects: Vec::with_capacity(8),
            reductions: Vec::new(),
            run: None,
            captured_run: 0..0,
        }
    }

    /// Gives whether the step is a fill that can be made before all others.
    pub fn step(&mut self, step: usize) -> Result<bool, Flaw> {
        let (program, at) = (self.program, At::Step(step));
        let ranks = program.steps[step].on.among(self.ranks);
        let place = |rank, view: View, side| Place { at, rank, buffer: view.buffer, side };
        match program.steps[step].action {
            Action::Fill { view, count, .. } => {
                let (side, is_preset) =
                    (self.arena.elements(view, count), !self.is_used[view.buffer]);
                for rank in ranks {
                    let source = Source { term: Term::Fill { step, rank }, first: side.start };
                    let touch =
                        if is_preset { Touch::Preset(source) } else { Touch::Write(source) };
                    self.touch(&place(rank, view, side.clone()), side.clone(), touch);
                }
                return within_limit(self.effects.len()).map(|()| is_preset);
            }
            Action::Check { buffer } => {
                let side = 0..self.arena.slots[buffer].elements;
                self.is_used[buffer] = true;
                for rank in ranks {
                    self.touch(
                        &place(rank, View::of(buffer), side.clone()),
                        side.clone(),
                        Touch::Check,
                    );
                }
            }
            Action::Copy { from, to, count, .. } => {
                let read = self.arena.elements(from, count);
                let written = self.arena.elements(to, Some(read.end - read.start));
                (self.is_used[from.buffer], self.is_used[to.buffer]) = (true, true);
                for rank in ranks {
                    if self.follows(rank, to.buffer) {
                        self.operation += 1;
                        let from = place(rank, from, read.clone());
                        let stretches = self.read(&from, read.clone())?;
                        self.touch(&from, read.clone(), Touch::Read);
                        self.write(&place(rank, to, written.clone()), written.start, stretches);
                    }
                }
            }
            Action::Calls { ref calls, .. } => {
                for view in program.calls[calls.clone()].iter().flat_map(Call::views) {
                    self.is_used[view.buffer] = true;
                }
                for meeting in matching::meetings(program, calls.clone(), self.teams)? {
                    if self.focus.is_none() {
                        meeting.check_registration(program, step)?;
                    }
                    self.operation += 1;
                    self.meet(&meeting)?;
                    within_limit(self.effects.len())?;
                }
                self.unmatched(calls.clone())?;
            }
            _ => {}
        }
        within_limit(self.effects.len()).map(|()| false)
    }

    fn is_watched(&self, rank: u32) -> bool {
        self.focus.is_none_or(|focus| focus == rank)
    }

    fn follows(&self, rank: u32, buffer: usize) -> bool {
        self.is_watched(rank) || self.last_shared[buffer] > self.moment
    }

    pub fn touch(&mut self, place: &Place, elements: Range<u64>, touch: Touch) {
        let &Place { at, rank, buffer, ref side } = place;
        if let Touch::Preset(source) | Touch::Write(source) = touch
            && self.follows(rank, buffer)
        {
            self.contents[buffer].resize_with(self.ranks as usize, Ranges::default);
            self.contents[buffer][rank as usize].set(elements.clone(), Some(source));
        }
        if self.is_watched(rank) && (!elements.is_empty() || touch == Touch::Check) {
            let (moment, operation, side) = (self.moment, self.operation, side.clone());
            self.effects.push(Effect {
                moment,
                at,
                operation,
                rank,
                buffer,
                elements,
                side,
                touch,
            });
        }
    }

    pub fn write(&mut self, place: &Place, mut start: u64, stretches: Stretches) {
        for (length, source) in stretches {
            self.touch(place, start..start + length, Touch::Write(source));
            start += length;
        }
    }

    pub fn read(&self, place: &Place, elements: Range<u64>) -> Result<Stretches, Flaw> {
        let &Place { at, rank, buffer, .. } = place;
        let (blank, mut stretches) = (Ranges::default(), Stretches::new());
        let contents = self.contents[buffer].get(rank as usize).unwrap_or(&blank);
        for (range, source) in contents.within(elements) {
            let is_defined = source.is_some_and(|it| it.term != Term::Undefined);
            at.need(is_defined || self.focus.is_some(), || {
                let why = if source.is_some() {
                    "a lost call has left undefined"
                } else {
                    "no step has written"
                };
                let (name, first) = (self.program.names.buffer(buffer), range.start);
                format!("it reads element {first} of `{name}` on rank {rank}, which {why}")
            })?;
            let blank = Source { term: Term::Blank { buffer, rank }, first: range.start };
            let (length, source) = (range.end - range.start, source.unwrap_or(blank));
            match stretches.last_mut() {
                Some((last, before)) if before.shifted(*last) == source => *last += length,
                _ => stretches.push((length, source)),
            }
        }
        at.need(stretches.len() <= MOST_STRETCHES, || {
            format!("its input is made of more than the limit of {MOST_STRETCHES} pieces")
        })?;
        Ok(stretches)
    }

    /// Every input is read before any output is written, as a call may be in place.
    fn meet(&mut self, meeting: &Meeting) -> Result<(), Flaw> {
        let (team, calls, key) = (meeting.team, &self.program.calls, self.key);
        let exchange = |index: usize| Exchange::new(&calls[index], team.len() as u32, key);
        let input = |from: u32| {
            let index = meeting.sender(from)?;
            let (view, rank) = (calls[index].input?, team[from as usize]);
            let start = view.offset + exchange(index).input_start(from);
            Some(Place { at: At::Call(index), rank, buffer: view.buffer, side: start..start })
        };
        let is_opaque = self.focus.is_none() && calls[meeting.first()].has_seeded_counts();
        let reduced = match calls[meeting.first()].collective.descriptor().reduction {
            Some(_) => Some(self.reduce(meeting, &input, exchange(meeting.first()))?),
            None => None,
        };
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for (own, index) in meeting.callers() {
            let (call, rank, at) = (&calls[index], team[own as usize], At::Call(index));
            if !self.is_watched(rank) && call.output.is_none_or(|it| !self.follows(rank, it.buffer))
            {
                continue;
            }
            let (exchange, [given, taken]) = (exchange(index), exchange(index).sides(own));
            let place = |view: View, start, length| {
                let side = view.offset + start..view.offset + start + length;
                Place { at, rank, buffer: view.buffer, side }
            };
            let whole = |place: Place| (place.side.clone(), place);
            reads.extend(call.bias.map(|view| whole(place(view, 0, call.count))));
            reads.extend(call.scalar.map(|view| whole(place(view, 0, 1))));
            if let Some(view) = call.input.filter(|_| given.is_used) {
                let place = place(view, given.start, given.length);
                if is_opaque {
                    self.read(&place, place.side.clone())?;
                }
                if call.collective.has_shape() && !is_opaque {
                    let pieces = exchange
                        .sends(own)
                        .map(|(_, it)| (place.side.start + it.read_at, it.count));
                    reads
                        .extend(pieces.map(|(start, count)| (start..start + count, place.clone())));
                } else {
                    reads.push(whole(place));
                }
            }
            let Some(view) = call.output.filter(|_| taken.is_used) else { continue };
            let place = place(view, taken.start, taken.length);
            if is_opaque {
                // All ranks gather the same pieces.
                let rank = if call.collective == Collective::AllGatherV { team[0] } else { rank };
                let source =
                    Source { term: Term::Seeded { operation: self.operation, rank }, first: 0 };
                writes.push((place.side.start, vec![(taken.length, source)], place));
                continue;
            }
            // Every sender's part of a reduction lands in the same place.
            let senders = if reduced.is_some() { 1 } else { usize::MAX };
            for (from, moved) in exchange.receives(own).take(senders) {
                let stretches = match (&reduced, input(from)) {
                    (Some(reduced), _) => {
                        let within = reduced.within(moved.read_at..moved.read_at + moved.count);
                        within
                            .filter_map(|(range, it)| Some((range.end - range.start, it?)))
                            .collect()
                    }
                    (None, Some(input)) => {
                        let start = input.side.start + moved.read_at;
                        self.read(&input, start..start + moved.count)?
                    }
                    (None, None) => {
                        return at.flaw(format!("rank {} gives it no input", team[from as usize]));
                    }
                };
                writes.push((place.side.start + moved.written_at, stretches, place.clone()));
            }
        }
        reads.into_iter().for_each(|(elements, place)| self.touch(&place, elements, Touch::Read));
        writes
            .into_iter()
            .for_each(|(start, stretches, place)| self.write(&place, start, stretches));
        Ok(())
    }

    /// The team's whole result, with a reduction for each stretch in which no input changes its term.
    fn reduce(
        &mut self,
        meeting: &Meeting,
        input: &dyn Fn(u32) -> Option<Place>,
        exchange: Exchange,
    ) -> Result<Ranges<Source>, Flaw> {
        let (length, calls) = (exchange.sides(0)[0].length, &self.program.calls);
        let (mut inputs, mut biases, mut scalars) = (Vec::new(), Vec::new(), Vec::new());
        for (own, index) in meeting.callers() {
            let Some(place) = input(own) else { return At::Call(index).flaw("it has no input") };
            let read = |buffer, start, length| {
                self.read(&Place { buffer, ..place.clone() }, start..start + length)
            };
            inputs.push(read(place.buffer, place.side.start, length)?);
            if let Some(view) = calls[index].bias {
                biases.push(read(view.buffer, view.offset, length)?);
            }
            if let Some(view) = calls[index].scalar {
                scalars.push(read(view.buffer, view.offset, 1)?[0].1);
            }
        }
        inputs.iter_mut().chain(&mut biases).for_each(|stretches| stretches.reverse());
        let (mut result, mut start) = (Ranges::default(), 0);
        while let Some(step) =
            inputs.iter().chain(&biases).filter_map(|it| Some(it.last()?.0)).min()
        {
            let take = |stretches: &mut Stretches| {
                let (length, source) = stretches.pop().expect("all are equally long");
                stretches.extend((length > step).then(|| (length - step, source.shifted(step))));
                source
            };
            let reduction = Reduction {
                call: meeting.first(),
                team: meeting.team.clone(),
                inputs: inputs.iter_mut().map(take).collect(),
                biases: biases.iter_mut().map(take).collect(),
                scalars: scalars.clone(),
                is_folded: false,
            };
            let (term, first) = (Term::Reduced(self.reductions.len()), reduction.inputs[0].first);
            result.set(start..start + step, Some(Source { term, first }));
            start += step;
            self.reductions.push(reduction);
            within_limit(self.reductions.len() * meeting.team.len())?;
        }
        Ok(result)
    }
}
