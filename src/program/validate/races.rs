//! Two steps must have a fixed order if one writes what the other touches, or if they are calls on
//! different communicators.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{Action, Program, StreamId};
use crate::program::{At, Effect, Flaw, Flow, Touch};

/// A stream, and whether it is meant within the graph that is being launched.
type Lane = (StreamId, bool);
/// For each lane, the last moment of it that is known to be over.
type Clock = BTreeMap<Lane, usize>;

/// What one rank has under way since it last waited.
#[derive(Clone, Default)]
struct Rank<'a> {
    clocks: BTreeMap<Lane, Clock>,
    /// The lane of the launch in hand, and the moment of its graph's last step.
    launch: Option<(Lane, usize)>,
    /// By buffer.
    accesses: BTreeMap<usize, Vec<(&'a Effect, Lane)>>,
    /// The moment of the last call on each communicator and lane.
    calls: BTreeMap<(usize, Lane), usize>,
}

pub fn check(program: &Program, flow: &Flow, ranks: u32) -> Result<(), Flaw> {
    let mut all = vec![Rank::default(); ranks as usize];
    let mut effects = flow.effects.iter().peekable();
    for (moment, &step) in flow.order.iter().enumerate() {
        let action = &program.steps[step].action;
        let waits = action.waits();
        let is_lost = matches!(action, Action::Calls { calls, .. } if program.calls[calls.clone()].iter().any(|call| call.is_lost));
        if (waits && !flow.is_preset[step]) || flow.opens_run[step] || is_lost {
            all.fill(Rank::default());
        }
        while let Some(effect) = effects.next_if(|effect| effect.moment == moment) {
            let stream = match (effect.at, action) {
                (At::Call(call), _) => program.calls[call].stream,
                (_, &Action::Copy { stream, .. }) => stream,
                _ => continue,
            };
            all[effect.rank as usize].access(program, effect, stream)?;
        }
        for (rank, own) in (0..).zip(&mut all).filter(|_| !waits) {
            own.take_step(program, flow, moment, rank)?;
        }
    }
    Ok(())
}

impl<'a> Rank<'a> {
    fn lane(&self, stream: StreamId) -> Lane {
        (stream, self.launch.is_some())
    }

    /// Each lane of a graph begins where the lane of its launch stands.
    fn clock(&mut self, lane: Lane) -> &mut Clock {
        if !self.clocks.contains_key(&lane) {
            let start = self.launch.and_then(|(outer, _)| self.clocks.get(&outer)).cloned();
            self.clocks.insert(lane, start.unwrap_or_default());
        }
        self.clocks.entry(lane).or_default()
    }

    fn follow(&mut self, lane: Lane, leader: Clock) {
        let clock = self.clock(lane);
        for (other, moment) in leader {
            clock.insert(other, moment.max(clock.get(&other).copied().unwrap_or(0)));
        }
    }

    fn access(
        &mut self,
        program: &Program,
        effect: &'a Effect,
        stream: StreamId,
    ) -> Result<(), Flaw> {
        let (lane, writes) = (self.lane(stream), |it: &Effect| it.touch != Touch::Read);
        let clock = self.clock(lane).clone();
        let is_over = |&(other, lane): &(&Effect, Lane)| {
            clock.get(&lane).is_some_and(|&over| over >= other.moment)
        };
        let is_in_place = matches!(effect.at, At::Call(call) if program.calls[call].is_in_place() && !program.calls[call].is_one_sided());
        let earlier = self.accesses.entry(effect.buffer).or_default();
        let Range { start, end } = effect.side;
        let is_of_same_side = |(other, _): &(&Effect, Lane)| {
            (other.at, other.moment, writes(other)) == (effect.at, effect.moment, writes(effect))
                && other.side == effect.side
        };
        if earlier.last().is_some_and(is_of_same_side) {
            return Ok(());
        }
        let clash = earlier.iter().filter(|it| !is_over(it)).find(|(other, _)| {
            (writes(other) || writes(effect))
                && (other.side.start < end && start < other.side.end)
                && !(is_in_place && (other.at, other.moment) == (effect.at, effect.moment))
        });
        if let Some(&(other, (other_stream, _))) = clash {
            let (names, rank) = (&program.names, effect.rank);
            let (name, element) = (names.buffer(effect.buffer), start.max(other.side.start));
            let verb = |it| if writes(it) { "writes" } else { "reads" };
            let rival = match other.at {
                At::Call(call) => format!("the {}", program.calls[call].name()),
                _ => "the copy".to_owned(),
            };
            let own = format!("it {} element {element} of `{name}` on rank {rank}", verb(effect));
            return effect.at.flaw(match (other.at == effect.at, other.moment == effect.moment) {
                (true, true) => format!("its input and output overlap at element {element} of `{name}`; in place, `from` and `to` are the same"),
                (_, true) => format!("a race: {own}, and {rival} of the same group {} it", verb(other)),
                _ => format!(
                    "a race: {own}, and {rival} on stream {} {} it; put `after` or `sync` between them",
                    names.stream(other_stream),
                    verb(other)
                ),
            });
        }
        // Whatever clashes with one that this follows and covers also clashes with this.
        earlier.retain(|it @ (other, _)| {
            let is_covered = start <= other.side.start && other.side.end <= end;
            !(is_over(it) && is_covered && (writes(effect) || !writes(other)))
        });
        earlier.push((effect, lane));
        Ok(())
    }

    fn take_step(
        &mut self,
        program: &Program,
        flow: &Flow,
        moment: usize,
        rank: u32,
    ) -> Result<(), Flaw> {
        let step = &program.steps[flow.order[moment]];
        let mut lanes = Vec::new();
        match step.action {
            _ if !step.on.contains(rank) => {}
            Action::Copy { stream, .. } => lanes.push(self.lane(stream)),
            Action::After { leader, stream } => {
                let leader = self.clock(self.lane(leader)).clone();
                self.follow(self.lane(stream), leader);
            }
            Action::Launch { graph, stream } => {
                self.launch = Some(((stream, false), moment + program.steps_of_graph(graph).len()));
            }
            Action::Calls { ref calls, .. } => {
                for index in calls.clone() {
                    let call = &program.calls[index];
                    if !call.must_fail() && flow.teams.place_in(call, rank).is_some() {
                        lanes.push(self.lane(call.stream));
                        self.call(program, index, moment)?;
                    }
                }
            }
            _ => {}
        }
        for lane in lanes {
            self.clock(lane).insert(lane, moment);
        }
        if let Some((outer, _)) = self.launch.take_if(|(_, last)| *last == moment) {
            self.end_graph(outer, moment);
        }
        Ok(())
    }

    fn call(&mut self, program: &Program, index: usize, moment: usize) -> Result<(), Flaw> {
        let call = &program.calls[index];
        let lane = self.lane(call.stream);
        let clock = self.clock(lane).clone();
        let unordered = self.calls.iter().find(|&(&(comm, lane), &other)| {
            comm != call.comm && other < moment && clock.get(&lane).is_none_or(|&over| over < other)
        });
        if let Some((&(comm, (stream, _)), _)) = unordered {
            return At::Call(index).flaw(format!(
                "a call on `{}` may still be running on stream {}, and two communicators can deadlock \
                 unless their calls have a fixed order; put `after` or `sync` between them",
                program.names.comm(comm),
                program.names.stream(stream)
            ));
        }
        self.calls.insert((call.comm, lane), moment);
        Ok(())
    }

    /// From outside, all that a graph did is the work of the lane that launched it.
    fn end_graph(&mut self, outer: Lane, moment: usize) {
        self.clocks.retain(|&(_, is_inner), _| !is_inner);
        self.clock(outer).insert(outer, moment);
        let inner = self.accesses.values_mut().flatten().filter(|(_, (_, is_inner))| *is_inner);
        inner.for_each(|(_, lane)| *lane = outer);
        let inner = Vec::from_iter(self.calls.extract_if(.., |(_, (_, is_inner)), _| *is_inner));
        self.calls.extend(inner.into_iter().map(|((comm, _), _)| ((comm, outer), moment)));
    }
}
