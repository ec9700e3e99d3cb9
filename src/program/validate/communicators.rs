//! What may be done with a communicator that is suspended, revoked or in the middle of a lost call.

use std::collections::BTreeMap;

use crate::model::{
    Action, Call, CommChange, CommEnd, ConfigField, ConfigValue, Making, Program, RankSet, WORLD,
};
use crate::program::{At, Flaw, Teams};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Working,
    Suspended,
    Revoked,
    /// A shrink has stopped its work, or its init cannot finish.
    Broken,
}

struct States<'a> {
    program: &'a Program,
    teams: &'a Teams,
    all: BTreeMap<usize, State>,
    /// The calls that have been made and have finished, on all their ranks.
    made: Vec<&'a Call>,
    lost: Vec<&'a Call>,
    at: At,
}

pub fn check(program: &Program, teams: &Teams, ranks: u32) -> Result<(), Flaw> {
    let all = [(WORLD, State::Working)].into();
    let mut states =
        States { program, teams, all, made: Vec::new(), lost: Vec::new(), at: At::Program };
    let mut after_setup = BTreeMap::new();
    for step in program.outer_steps(0..program.steps.len()) {
        if step == program.setup {
            after_setup = states.all.clone();
        }
        states.at = At::Step(step);
        states.follow(step, ranks)?;
    }
    states.at.need(states.lost.is_empty(), || NEEDS_A_STOP.to_owned())?;
    match after_setup
        .into_iter()
        .find(|(comm, state)| program.is_repeated() && states.all[comm] != *state)
    {
        Some((comm, _)) => At::Program.flaw(format!(
            "the next repetition would not find `{}` as this one did",
            program.names.comm(comm)
        )),
        None => Ok(()),
    }
}

const NEEDS_A_STOP: &str = "a lost call never ends by itself: the next step, but for a `sleep`, must be `abort`, `revoke`, or `shrink` with `abort: true`, of its communicator";

impl<'a> States<'a> {
    fn follow(&mut self, step: usize, ranks: u32) -> Result<(), Flaw> {
        use State::*;
        let (program, at) = (self.program, self.at);
        let action = &program.steps[step].action;
        if matches!(action, Action::Sleep { .. }) {
            return Ok(());
        }
        let lost = std::mem::take(&mut self.lost);
        at.need(lost.iter().all(|call| action.stops() == Some(call.comm)), || {
            NEEDS_A_STOP.to_owned()
        })?;
        let is_disruptive = action.stops().is_some() || matches!(action, Action::ChangeComm { .. });
        at.need(!(is_disruptive && shares_resources(program)), || {
            "communicators that share resources (`splitShare`, `shrinkShare`) can only be destroyed"
                .to_owned()
        })?;
        match *action {
            Action::Calls { .. } | Action::Launch { .. } => self.calls(program.calls_at(step)),
            Action::BeginCapture { .. } => {
                let mut calls = program.captured_at(step).flat_map(|inner| program.calls_at(inner));
                calls.try_for_each(|call| self.require(call.comm, &[Working]))
            }
            Action::Register { comm, .. } | Action::Deregister { comm, .. } => {
                self.require(comm, &[Working])
            }
            Action::NewComm { comm, making: Making::Unfinished { ref without } } => {
                self.all.insert(comm, Broken);
                at.need(
                    without.iter().all(|&rank| rank < ranks)
                        && (1..ranks as usize).contains(&without.len()),
                    || format!("`without` must name some of the {ranks} ranks, but not all"),
                )
            }
            Action::NewComm { comm, ref making } => {
                self.all.insert(comm, Working);
                self.making(making, &lost, ranks)
            }
            Action::ChangeComm { comm, change: CommChange::Suspend } => {
                self.change(comm, Working, Suspended)
            }
            Action::ChangeComm { comm, change: CommChange::Resume } => {
                self.change(comm, Suspended, Working)
            }
            Action::ChangeComm { comm, change: CommChange::Revoke } => {
                self.change(comm, Working, Revoked)
            }
            Action::EndComm { comm, end: CommEnd::Destroy } => {
                self.require(comm, &[Working, Suspended, Revoked])
            }
            _ => Ok(()),
        }
    }

    fn require(&self, comm: usize, allowed: &[State]) -> Result<(), Flaw> {
        self.at.need(allowed.contains(&self.all[&comm]), || {
            let state = match self.all[&comm] {
                State::Working => "is not suspended",
                State::Suspended => "is suspended; `resume` it first",
                State::Revoked => "has been revoked: it can be split, shrunk or ended, and a call on it needs `expect: invalid_usage`",
                State::Broken => "has been stopped by a shrink, or never came to be, and can only be aborted",
            };
            format!("`{}` {state}", self.program.names.comm(comm))
        })
    }

    fn change(&mut self, comm: usize, from: State, to: State) -> Result<(), Flaw> {
        self.require(comm, &[from])?;
        self.all.insert(comm, to);
        Ok(())
    }

    fn calls(&mut self, calls: Vec<&'a Call>) -> Result<(), Flaw> {
        for &call in &calls {
            let refuses = if call.must_fail() { State::Revoked } else { State::Working };
            self.require(call.comm, &[State::Working, refuses])?;
            self.at.need(call.is_lost == calls[0].is_lost, || {
                "if one call of a group is lost, all must be".to_owned()
            })?;
            let is_warm = |earlier: &&Call| is_like(call, earlier);
            self.at.need(!call.is_lost || self.made.iter().any(is_warm), || {
                "a first call blocks until its peers connect, so the same call must succeed before it can be lost".to_owned()
            })?;
        }
        self.made.extend(calls.iter().filter(|call| call.is_matched()));
        self.lost.extend(calls.iter().filter(|call| call.is_lost));
        Ok(())
    }

    fn making(&mut self, making: &Making, lost: &[&Call], ranks: u32) -> Result<(), Flaw> {
        use State::*;
        let (at, Some(parent)) = (self.at, making.parent()) else { return Ok(()) };
        let name = self.program.names.comm(parent);
        let is_member = |rank: &u32| self.teams.place(parent, *rank).is_some();
        let size = self.teams.largest(parent);
        at.need(
            self.teams.of(parent).len() == 1 || matches!(making, Making::Split { .. }),
            || format!("`{name}` must be one team of ranks, so its split needs exactly one colour"),
        )?;
        match making {
            Making::Shrink { without, aborts, .. } => {
                at.need(
                    without.iter().all(is_member) && (1..size as usize).contains(&without.len()),
                    || format!("`without` must name some of the ranks of `{name}`, but not all"),
                )?;
                let is_stuck = |&rank: &u32| lost.iter().any(|call| call.on.contains(rank));
                at.need(!without.iter().any(is_stuck), || {
                    "a rank that is left out does not shrink, so its lost call would never end"
                        .to_owned()
                })?;
                self.require(parent, &[Working, Revoked])?;
                self.all.extend(aborts.then_some((parent, Broken)));
                Ok(())
            }
            Making::Grow { with, root, .. } => {
                at.need(
                    !with.is_empty() && with.iter().all(|rank| *rank < ranks && !is_member(rank)),
                    || {
                        format!(
                            "`with` must name some of the {ranks} ranks that are not in `{name}`"
                        )
                    },
                )?;
                at.need(*root < size, || {
                    format!("there is no root {root} in `{name}`, which has {size}")
                })?;
                self.require(parent, &[Working])
            }
            _ => self.require(parent, &[Working, Revoked]),
        }
    }
}

/// Whether the earlier call has made the connections that the later one needs.
fn is_like(later: &Call, earlier: &Call) -> bool {
    let kind =
        |it: &Call| (it.comm, it.collective, it.route, it.root, it.count, it.datatype, it.op);
    let has_ranks = match (&later.on, &earlier.on) {
        (RankSet::Only(ranks), on) => ranks.iter().all(|&rank| on.contains(rank)),
        (RankSet::All, on) => *on == RankSet::All,
    };
    kind(later) == kind(earlier) && later.table == earlier.table && has_ranks
}

fn shares_resources(program: &Program) -> bool {
    program.configs.values().flatten().any(|(field, value)| {
        matches!(field, ConfigField::SplitShare | ConfigField::ShrinkShare)
            && *value != ConfigValue::Number(0)
    })
}
