//! Finds the calls of one step that belong together, or the one that has no counterpart.

use std::ops::Range;

use crate::model::{Action, Call, Program, Route, View};
use crate::program::teams::{Team, Teams};
use crate::program::{At, Flaw};

/// One collective of one team, or one message. Ranks count within the team.
pub struct Meeting<'a> {
    pub team: &'a Team,
    parties: Parties,
}

/// Calls are known by their numbers.
enum Parties {
    /// Every rank makes this call.
    Alike(usize),
    /// By rank.
    Each(Vec<usize>),
    /// The sender and the receiver, each with its call.
    Message([(u32, usize); 2]),
}

impl Meeting<'_> {
    /// Each rank with its call. A rank that sends to itself comes twice.
    pub fn callers(&self) -> impl Iterator<Item = (u32, usize)> + '_ {
        let count = if matches!(self.parties, Parties::Message(_)) { 2 } else { self.team.len() };
        (0..count).map(|own| match &self.parties {
            Parties::Alike(call) => (own as u32, *call),
            Parties::Each(calls) => (own as u32, calls[own]),
            Parties::Message(ends) => ends[own],
        })
    }

    /// The call in which this rank gives its input.
    pub fn sender(&self, rank: u32) -> Option<usize> {
        match &self.parties {
            Parties::Alike(call) => Some(*call),
            Parties::Each(calls) => calls.get(rank as usize).copied(),
            Parties::Message([(_, send), _]) => Some(*send),
        }
    }

    /// NCCL leaves it undefined what happens if only one end of a message is registered.
    pub fn check_registration(&self, program: &Program, step: usize) -> Result<(), Flaw> {
        let last = self.callers().last().map_or(self.first(), |(_, call)| call);
        let (send, receive) = (&program.calls[self.first()], &program.calls[last]);
        let is_registered = |view: View| program.is_registered(view.buffer, send.comm, step);
        match send.input.zip(receive.output).filter(|_| send.collective.descriptor().is_messages) {
            Some((from, to)) if is_registered(from) != is_registered(to) => At::Call(last).flaw(format!(
                "of `{}` and `{}` only one is registered; a message needs both ends registered, or neither",
                program.names.buffer(from.buffer),
                program.names.buffer(to.buffer)
            )),
            _ => Ok(()),
        }
    }

    pub fn first(&self) -> usize {
        self.sender(0).expect("a team has a rank")
    }
}

pub fn meetings<'a>(
    program: &Program,
    step: Range<usize>,
    teams: &'a Teams,
) -> Result<Vec<Meeting<'a>>, Flaw> {
    let (calls, mut meetings, mut next) = (&program.calls, Vec::new(), step.start);
    let is_collective = |call: &Call| !call.is_half() && call.is_matched();
    while next < step.end {
        let first = next;
        next += 1;
        if !is_collective(&calls[first]) {
            continue;
        }
        // Calls for different ranks that follow each other can be one collective.
        while next < step.end
            && (is_collective(&calls[next]) && calls[next].comm == calls[first].comm)
            && !calls[first..next].iter().any(|call| call.on.overlaps(&calls[next].on))
        {
            next += 1;
        }
        for team in teams.of(calls[first].comm) {
            meetings.extend(
                collective(program, first..next, team)?.map(|parties| Meeting { team, parties }),
            );
        }
    }
    if calls[step.clone()].iter().any(Call::is_half) {
        meetings.extend(messages(calls, step, teams)?);
    }
    Ok(meetings)
}

/// `None` if the team has no part in these calls.
fn collective(
    program: &Program,
    among: Range<usize>,
    team: &Team,
) -> Result<Option<Parties>, Flaw> {
    let calls = &program.calls;
    let call_of = |&rank: &u32| among.clone().find(|&index| calls[index].on.contains(rank));
    let Some((rank, index)) = team.iter().find_map(|rank| Some((rank, call_of(rank)?))) else {
        return Ok(None);
    };
    if team.iter().all(|rank| call_of(rank) == Some(index)) {
        return Ok(Some(Parties::Alike(index)));
    }
    let matching = |other: &u32| {
        let Some(own) = call_of(other) else {
            return At::Call(index).flaw(format!(
                "rank {other} belongs to the communicator too, but makes no such call here, so \
                 rank {rank} would wait for ever"
            ));
        };
        match difference(program, &calls[index], &calls[own]) {
            Some(what) => At::Call(own)
                .flaw(format!("the {what} differs between rank {rank} and rank {other}")),
            None => Ok(own),
        }
    };
    team.iter().map(matching).collect::<Result<_, _>>().map(|each| Some(Parties::Each(each)))
}

/// The first argument that all ranks must give alike, and these two do not.
fn difference(program: &Program, a: &Call, b: &Call) -> Option<&'static str> {
    let is_registered = |view: View| {
        program.registration_of(view.buffer).is_some()
            || program
                .has(|it| matches!(*it, Action::Register { buffer, .. } if buffer == view.buffer))
    };
    let has_registered = a.views().chain(b.views()).any(is_registered);
    let arguments = [
        ("collective", a.collective != b.collective),
        ("datatype", a.datatype != b.datatype),
        ("edges", a.edges != b.edges),
        ("op", (a.op, a.inexact, a.bias.is_some()) != (b.op, b.inexact, b.bias.is_some())),
        ("count", (a.count, a.shape, a.zeros, &a.table) != (b.count, b.shape, b.zeros, &b.table)),
        ("root", (a.root, a.route) != (b.root, b.route)),
        ("`id`, from which the counts follow,", a.has_seeded_counts() && a.id != b.id),
        ("place in registered memory", has_registered && !a.views().eq(b.views())),
    ];
    arguments.into_iter().find(|(_, differs)| *differs).map(|(name, _)| name)
}

/// Between two ranks of a communicator, the n-th send meets the n-th receive.
fn messages<'a>(
    calls: &[Call],
    step: Range<usize>,
    teams: &'a Teams,
) -> Result<Vec<Meeting<'a>>, Flaw> {
    // The communicator, the number of the team, the sender and the receiver; then the call.
    let (mut sends, mut receives) = (Vec::new(), Vec::new());
    for index in step.filter(|&index| calls[index].is_half() && calls[index].is_matched()) {
        let call = &calls[index];
        for (number, team) in teams.of(call.comm).iter().enumerate() {
            let size = team.len() as u32;
            for own in (0..size).filter(|&own| call.on.contains(team[own as usize])) {
                match call.route {
                    Route::Send(to) => {
                        sends.push(((call.comm, number, own, to.of(own, size)), index))
                    }
                    Route::Recv(from) => {
                        receives.push(((call.comm, number, from.of(own, size), own), index))
                    }
                    _ => {}
                }
            }
        }
    }
    sends.sort_unstable();
    receives.sort_unstable();
    let meeting = |position: usize| {
        let (send, receive) = (sends.get(position), receives.get(position));
        let (way @ (comm, number, from, to), index) =
            *send.into_iter().chain(receive).min().expect("one is left");
        let team = &teams.of(comm)[number];
        let (sender, receiver) = (team[from as usize], team[to as usize]);
        let (send, receive) = match (send.filter(|it| it.0 == way), receive.filter(|it| it.0 == way)) {
            (Some(&(_, send)), Some(&(_, receive))) => (send, receive),
            (Some(_), None) => return At::Call(index).flaw(format!(
                "rank {sender} sends to rank {receiver}, but there is no receiver: a `recv` must \
                 stand in the same group or, if it is for other ranks, next to the `send`"
            )),
            _ => return At::Call(index).flaw(format!(
                "rank {receiver} receives from rank {sender}, but there is no sender: a `send` must \
                 stand in the same group or, if it is for other ranks, next to the `recv`"
            )),
        };
        let size = |call: &Call| format!("{} {}", call.count, call.datatype);
        let (sent, received) = (&calls[send], &calls[receive]);
        At::Call(receive).need(
            (sent.count, sent.datatype) == (received.count, received.datatype),
            || {
                format!(
                    "rank {receiver} receives {}, but rank {sender} sends {}",
                    size(received),
                    size(sent)
                )
            },
        )?;
        let crosses = |call: &&Call| {
            call.comm == comm
                && !call.is_half()
                && call.is_matched()
                && call.collective.descriptor().is_messages
        };
        if let Some(other) = calls[send.min(receive)..send.max(receive)].iter().find(crosses) {
            return At::Call(receive).flaw(format!(
                "the messages of the {} between the `send` and the `recv` would take this one's place",
                other.collective
            ));
        }
        Ok(Meeting { team, parties: Parties::Message([(from, send), (to, receive)]) })
    };
    (0..sends.len().max(receives.len())).map(meeting).collect()
}
