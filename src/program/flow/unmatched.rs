//! The data of calls that meet no other in their step: one-sided calls, and calls that are lost.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::walk::{Place, Stretches, Walk};
use super::{Source, Term, Touch, within_limit};
use crate::model::{Action, Call, Route, View};
use crate::program::{At, Exchange, Flaw};

/// One-sided calls that follow each other, with nothing between them but copies and pauses.
pub struct Run {
    /// Its first call, whose communicator and stream all its calls share.
    first: usize,
    /// How many effects there were before it.
    effects: usize,
    /// By sender and receiver, oldest first, until they are waited for.
    signals: BTreeMap<(u32, u32), VecDeque<Signal>>,
}

struct Signal {
    call: usize,
    operation: usize,
    /// Of a put.
    data: Option<(Place, Stretches)>,
}

impl Walk<'_> {
    /// Gives whether the step opens a run.
    pub fn follow_runs(&mut self, step: usize) -> Result<bool, Flaw> {
        let program = self.program;
        if self.moment == self.captured_run.end {
            self.close_run()?;
        }
        let is_captured = self.captured_run.contains(&self.moment);
        let calls = match program.steps[step].action {
            Action::Copy { .. } | Action::Delay { .. } | Action::Sleep { .. } => return Ok(false),
            Action::Calls { ref calls, .. }
                if program.calls[calls.clone()].iter().any(Call::is_one_sided) =>
            {
                calls.clone()
            }
            Action::Launch { graph, .. } if program.has_one_sided_in(graph) => {
                let first = self.moment + 1;
                self.captured_run = first..first + program.steps_of_graph(graph).len();
                return self.close_run().map(|()| true);
            }
            _ if is_captured => {
                return At::Step(step)
                    .flaw("beside one-sided calls, a capture can hold only copies");
            }
            _ => return self.close_run().map(|()| false),
        };
        let (opens, effects) = (self.run.is_none(), self.effects.len());
        let run =
            self.run.get_or_insert(Run { first: calls.start, effects, signals: BTreeMap::new() });
        let first = &program.calls[run.first];
        for index in calls.clone() {
            let call = &program.calls[index];
            At::Call(index).need(call.is_one_sided(), || {
                "a group of one-sided calls can hold no other call".to_owned()
            })?;
            At::Call(index).need((call.comm, call.stream) == (first.comm, first.stream), || {
                "one-sided calls that follow each other need the same communicator and stream; put `sync` between them".to_owned()
            })?;
        }
        let takes_part =
            |rank: &&u32| program.calls[calls.clone()].iter().any(|call| call.on.contains(**rank));
        let mut members = self.teams.of(first.comm).iter().flat_map(|team| team.iter());
        match members.find(|rank| opens && !takes_part(rank)) {
            Some(rank) => At::Call(calls.start).flaw(format!(
                "rank {rank} makes no one-sided call in this step; in the first, every rank must, \
                 as a library may set them up collectively"
            )),
            None => Ok(opens && !is_captured),
        }
    }

    pub fn close_run(&mut self) -> Result<(), Flaw> {
        let signals = self.run.take().into_iter().flat_map(|run| run.signals);
        match signals.filter_map(|((_, to), mut left)| Some((to, left.pop_front()?.call))).next() {
            Some((to, call)) => At::Call(call).flaw(format!(
                "rank {to} never waits for this signal: a `wait` must follow, with nothing before it \
                 but one-sided calls, copies and pauses"
            )),
            None => Ok(()),
        }
    }

    /// Within a step, signals come before waits.
    pub fn unmatched(&mut self, calls: Range<usize>) -> Result<(), Flaw> {
        let (program, teams) = (self.program, self.teams);
        let unmatched = calls
            .filter(|&index| program.calls[index].is_lost || program.calls[index].is_one_sided());
        let (waits, others): (Vec<_>, Vec<_>) =
            unmatched.partition(|&index| matches!(program.calls[index].route, Route::Wait(_)));
        for index in others.into_iter().chain(waits) {
            let call = &program.calls[index];
            for team in teams.of(call.comm) {
                let size = team.len() as u32;
                for (own, &rank) in
                    (0..).zip(&team[..]).filter(|(_, rank)| call.on.contains(**rank))
                {
                    self.operation += 1;
                    let peer =
                        call.route.peer().map_or(rank, |peer| team[peer.of(own, size) as usize]);
                    match call.route {
                        _ if call.is_lost => {
                            self.lose(index, rank, Exchange::new(call, size, self.key), own)
                        }
                        Route::Wait(_) => self.wait(index, peer, rank)?,
                        _ => self.signal(index, rank, peer)?,
                    }
                    within_limit(self.effects.len())?;
                }
            }
        }
        Ok(())
    }

    fn lose(&mut self, index: usize, rank: u32, exchange: Exchange, own: u32) {
        let [_, taken] = exchange.sides(own);
        if let Some(view) = exchange.call.output.filter(|_| taken.is_used) {
            let place = place(
                index,
                rank,
                View { offset: view.offset + taken.start, ..view },
                taken.length,
            );
            let undefined = Source { term: Term::Undefined, first: place.side.start };
            self.touch(&place, place.side.clone(), Touch::Write(undefined));
        }
    }

    fn signal(&mut self, index: usize, from: u32, to: u32) -> Result<(), Flaw> {
        let (call, mut data) = (&self.program.calls[index], None);
        if let Some((input, output)) = call.input.zip(call.output) {
            let source = place(index, from, input, call.count);
            data = Some((
                place(index, to, output, call.count),
                self.read(&source, source.side.clone())?,
            ));
            self.touch(&source, source.side.clone(), Touch::Read);
        }
        let (operation, run) = (self.operation, self.run.as_mut().expect("the step is in a run"));
        let pending = run.signals.entry((from, to)).or_default();
        pending.push_back(Signal { call: index, operation, data });
        At::Call(index).need(pending.len() == 1 || !self.captured_run.contains(&self.moment), || {
            format!("in a graph, NCCL holds this signal back until rank {to} has waited for the one before")
        })
    }

    /// A put's data counts as written by the wait that takes its signal.
    fn wait(&mut self, index: usize, from: u32, to: u32) -> Result<(), Flaw> {
        let (wanted, run) =
            (self.program.calls[index].count, self.run.as_mut().expect("the step is in a run"));
        let (first_effect, pending) = (run.effects, run.signals.entry((from, to)).or_default());
        At::Call(index).need(wanted <= pending.len() as u64, || {
            format!("rank {to} would wait for ever: it needs {wanted} of rank {from}'s signals, and {} have been sent", pending.len())
        })?;
        let next_operation = self.operation;
        for Signal { call, operation, data } in Vec::from_iter(pending.drain(..wanted as usize)) {
            let Some((target, stretches)) = data else { continue };
            let mut so_far = self.effects[first_effect..].iter().filter(|_| self.focus.is_none());
            let is_raced = so_far.any(|it| {
                (it.rank, it.buffer) == (to, target.buffer)
                    && it.elements.start < target.side.end
                    && target.side.start < it.elements.end
            });
            At::Call(call).need(!is_raced, || {
                let name = self.program.names.buffer(target.buffer);
                format!("a race: it may land in `{name}` on rank {to} at any time up to the `wait`, and another step uses those elements")
            })?;
            self.operation = operation;
            self.write(&target, target.side.start, stretches);
        }
        self.operation = next_operation;
        Ok(())
    }
}

fn place(call: usize, rank: u32, view: View, count: u64) -> Place {
    Place { at: At::Call(call), rank, buffer: view.buffer, side: view.offset..view.offset + count }
}
