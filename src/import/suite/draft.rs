//! Turns launches into programs. Every call gets buffers of its own, filled before the first step,
//! so that the calls follow each other with no wait and every result is checked.

use std::collections::{BTreeMap, BTreeSet};

use super::cast::Cast;
use super::round::{Callers, Launch, Transfer};
use crate::import::job::Job;
use crate::model::{
    Action, Buffer, Call, Extent, Program, RankSet, Route, Step, StreamId, View, WORLD, set_of,
};

/// A test ends once it would need more of any of these on one rank. One group may have more bytes.
const MOST: Cost = Cost { calls: 400, bytes: 256 << 20, pieces: 400_000 };

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub calls: u64,
    pub bytes: u64,
    /// Stretches of data that the validator and the oracle follow, on all ranks.
    pub pieces: u64,
}

impl Cost {
    fn of((transfer, [callers, _]): &(Transfer, Callers)) -> Self {
        let descriptor = transfer.collective.descriptor();
        let lengths = [descriptor.input, descriptor.output]
            .map(|it| if it == Extent::Count { 1 } else { transfer.team_size.into() });
        let elements: u64 =
            if transfer.in_place { lengths[0].max(lengths[1]) } else { lengths.iter().sum() };
        Self {
            calls: 1 + u64::from(transfer.peers.is_some()),
            bytes: elements * transfer.count * transfer.datatype.bytes(),
            pieces: callers.len() as u64 * (2 + lengths[0] + lengths[1]),
        }
    }

    fn and(self, other: Self) -> Self {
        let bytes = self.bytes.saturating_add(other.bytes);
        Self { calls: self.calls + other.calls, bytes, pieces: self.pieces + other.pieces }
    }

    fn is_too_long(self) -> bool {
        self.calls > MOST.calls || self.pieces > MOST.pieces
    }
}

/// As few as the limits allow.
pub fn programs(
    job: &Job,
    cast: &Cast,
    launches: impl Iterator<Item = Launch>,
) -> Vec<(Program, Cost)> {
    let mut drafts = vec![Draft::new(cast)];
    for Launch { transfers, is_group } in launches {
        // Each transfer is whole, so a group that no test can hold may be cut between any two.
        let mut rest = &transfers[..];
        while let Some(first) = rest.first() {
            let sums = rest.iter().scan(Cost::default(), |sum, it| {
                *sum = sum.and(Cost::of(it));
                Some(*sum)
            });
            let (last, cost) = sums
                .take_while(|sum| !sum.is_too_long())
                .enumerate()
                .last()
                .unwrap_or((0, Cost::of(first)));
            let so_far = drafts[drafts.len() - 1].cost;
            if so_far.calls > 0
                && (so_far.and(cost).is_too_long() || so_far.and(cost).bytes > MOST.bytes)
            {
                drafts.push(Draft::new(cast));
            }
            let draft = drafts.last_mut().expect("there is always one");
            draft.add(&rest[..=last], is_group);
            (draft.cost, rest) = (draft.cost.and(cost), &rest[last + 1..]);
        }
    }
    drafts.into_iter().filter(|draft| draft.cost.calls > 0).map(|draft| draft.finish(job)).collect()
}

struct Draft<'a> {
    cast: &'a Cast,
    program: Program,
    cost: Cost,
    transfers: u32,
    fills: u32,
    /// By the program's communicator, its family.
    families: Vec<usize>,
    /// For each communicator and stream with work, the streams that have waited for it since.
    in_flight: BTreeMap<(usize, usize), BTreeSet<usize>>,
}

impl<'a> Draft<'a> {
    fn new(cast: &'a Cast) -> Self {
        let (program, (cost, transfers, fills, in_flight)) =
            (Program::of(Vec::new()), Default::default());
        Self { cast, program, cost, transfers, fills, families: vec![WORLD], in_flight }
    }

    fn add(&mut self, transfers: &[(Transfer, Callers)], grouped: bool) {
        let first = self.program.calls.len();
        transfers.iter().for_each(|(transfer, callers)| self.add_calls(transfer, callers));
        let used = set_of(transfers.iter().map(|(it, _)| (it.family, it.stream)));
        used.iter().for_each(|&(family, stream)| self.wait_for_other_comms(family, stream));
        self.in_flight.extend(used.into_iter().map(|it| (it, BTreeSet::new())));
        self.program
            .steps
            .push(Action::Calls { calls: first..self.program.calls.len(), grouped }.into());
    }

    /// No record shows events, and two communicators can deadlock unless their calls have an order.
    fn wait_for_other_comms(&mut self, family: usize, stream: usize) {
        let unordered = self
            .in_flight
            .iter()
            .filter(|(it, waiters)| it.0 != family && it.1 != stream && !waiters.contains(&stream));
        for leader in set_of(unordered.map(|(it, _)| it.1)) {
            self.in_flight
                .iter_mut()
                .filter(|(it, _)| it.1 == leader)
                .for_each(|(_, waiters)| waiters.extend([stream]));
            self.program.steps.push(
                Action::After { leader: StreamId::Kept(leader), stream: StreamId::Kept(stream) }
                    .into(),
            );
        }
    }

    fn buffer(
        &mut self,
        stem: &str,
        transfer: &Transfer,
        skew: u8,
        is_filled: bool,
    ) -> Option<View> {
        let (view, datatype) = (View::of(self.program.buffers.len()), transfer.datatype);
        let skew = u32::from(skew) / datatype.bytes() as u32;
        self.program.buffers.push(Buffer { skew, ..Buffer::of(datatype) });
        self.program.names.buffers.push(format!("{stem}{}", self.transfers));
        if is_filled {
            self.program.steps.push(Action::Fill { id: self.fills, view, count: None }.into());
            self.fills += 1;
        }
        Some(view)
    }

    fn add_calls(&mut self, transfer: &Transfer, callers: &Callers) {
        self.transfers += 1;
        let input = self.buffer(
            if transfer.in_place { "data" } else { "in" },
            transfer,
            transfer.skews[0],
            true,
        );
        let output = if transfer.in_place {
            input
        } else {
            self.buffer("out", transfer, transfer.skews[1], false)
        };
        let bias = if transfer.has_bias { self.buffer("bias", transfer, 0, true) } else { None };
        if !self.families.contains(&transfer.family) {
            self.families.push(transfer.family);
        }
        let [senders, receivers] = callers.each_ref().map(|ranks| {
            match *ranks == self.cast.families[transfer.family].ranks {
                true => RankSet::All,
                false => RankSet::Only(ranks.iter().copied().collect()),
            }
        });
        let id = self.program.calls.len() as u32;
        let call = Call {
            id,
            on: senders,
            datatype: transfer.datatype,
            op: transfer.op,
            count: transfer.count,
            root: transfer.root,
            table: transfer.table.clone(),
            input,
            output,
            bias,
            comm: self.families.iter().take_while(|&&it| it != transfer.family).count(),
            stream: StreamId::Kept(transfer.stream),
            ..Call::new(transfer.collective)
        };
        match transfer.peers {
            None => self.program.calls.push(call),
            Some([to, from]) => self.program.calls.extend([
                Call { route: Route::Send(to), output: None, ..call.clone() },
                Call { id: id + 1, on: receivers, route: Route::Recv(from), input: None, ..call },
            ]),
        }
    }

    fn finish(mut self, job: &Job) -> (Program, Cost) {
        let making = |(comm, &family)| {
            Step::from(Action::NewComm { comm, making: self.cast.making(job, family) })
        };
        self.program.steps.splice(0..0, self.families.iter().enumerate().skip(1).map(making));
        self.program.setup = self.families.len() - 1;
        self.program.names.comms =
            self.families.iter().map(|&it| self.cast.families[it].name.clone()).collect();
        (self.program, self.cost)
    }
}
