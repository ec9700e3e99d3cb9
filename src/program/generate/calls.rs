//! The calls of a random program.

use super::Draft;
use crate::model::{
    Action, Buffer, Call, Collective, Datatype, Extent, Named, Op, Peer, RankSet, Route, StreamId,
    View, set_of, status,
};
use crate::program::rule::capacity;

/// Keeps a program to a few milliseconds, so that a minute tries many.
const MOST_BYTES_IN_A_BUFFER: u64 = 2 << 20;

impl Draft {
    /// Adds calls and the fills that they need, and gives the step that makes the calls.
    pub(super) fn new_calls(&mut self) -> Option<Action> {
        let comm = self.any_comm();
        self.new_calls_on(comm)
    }

    /// The API does not order the communicators of one group, so a group has only one.
    pub(super) fn new_calls_on(&mut self, comm: usize) -> Option<Action> {
        let first = self.program.calls.len();
        let sizes = Some(Vec::from_iter(self.teams().sizes(comm))).filter(|it| !it.contains(&0))?;
        for _ in 0..self.dice.pick(&[1, 1, 1, 2, 3, 6]) {
            let earlier =
                self.program.calls[..first].last().filter(|_| self.dice.one_in(3)).cloned();
            let call = self.any_call(comm, &sizes, earlier)?;
            if call.collective == Collective::SendRecv && self.dice.one_in(2) {
                self.add_halves(call, *sizes.iter().min()?);
            } else {
                self.program.calls.push(call);
            }
        }
        let calls = first..self.program.calls.len();
        Some(Action::Calls { grouped: calls.len() > 1 || self.dice.one_in(8), calls })
    }

    /// Libraries fuse such calls, and must keep their arguments apart.
    pub(super) fn like_calls(&mut self) -> Option<()> {
        let (first, ranks) = (self.program.calls.len(), self.ranks);
        let collective = self.dice.pick(&[
            Collective::AllReduce,
            Collective::AllReduce,
            Collective::Reduce,
            Collective::ReduceScatter,
            Collective::Broadcast,
            Collective::AllGather,
        ]);
        let (datatype, op) = (
            self.dice.pick(&[Datatype::F32, Datatype::I32, Datatype::Bf16]),
            self.dice.pick(Op::ALL),
        );
        let most = MOST_BYTES_IN_A_BUFFER
            / datatype.bytes()
            / if collective.descriptor().input == collective.descriptor().output {
                1
            } else {
                ranks.into()
            };
        let count = if self.dice.one_in(2) {
            most - self.dice.below(most / 2)
        } else {
            self.dice.count().min(most)
        };
        let (differs, stream) = (self.dice.below(4), self.any_stream());
        for id in first as u32..first as u32 + self.dice.pick(&[2, 4, 8]) {
            let mut call = Call { id, datatype, count, stream, ..Call::new(collective) };
            call.op = if collective.reduces() { op } else { call.op };
            match differs {
                0 if collective.reduces() => call.op = self.dice.pick(&[Op::Min, Op::Max, op]),
                1 if collective.has_root() => call.root = self.dice.below(ranks.into()) as u32,
                2 => call.datatype = self.dice.pick(&[datatype, Datatype::U8, Datatype::F16]),
                _ => call.count -= self.dice.below(count / 8 + 1),
            }
            (call.input, call.output) =
                (self.new_input(call.datatype), Some(self.new_buffer(call.datatype)));
            call.scalar =
                (call.op == Op::PreMulDevice).then(|| self.new_input(call.datatype)).flatten();
            self.program.calls.push(call);
        }
        self.push(Action::Calls { calls: first..self.program.calls.len(), grouped: true })
    }

    /// A call with a bad argument, at the end of a group of good ones.
    pub(super) fn refusal(&mut self) -> Option<()> {
        let Action::Calls { calls, .. } = self.new_calls()? else { return None };
        let good = self.program.calls.last().filter(|it| {
            it.collective.descriptor().function.is_some() && !it.collective.has_shape()
        })?;
        let (bad_argument, errors) =
            (Some(self.dice.pick(Named::ALL)), vec![status::INVALID_ARGUMENT]);
        self.program.calls.push(Call {
            id: calls.end as u32,
            bad_argument,
            errors,
            ..good.clone()
        });
        self.push(Action::Calls { calls: calls.start..calls.end + 1, grouped: true })
    }

    pub(super) fn new_buffer(&mut self, datatype: Datatype) -> View {
        let skew = if self.dice.one_in(3) { self.dice.below(18) as u32 } else { 0 };
        self.program.buffers.push(Buffer { memory: self.memory, skew, ..Buffer::of(datatype) });
        View::of(self.program.buffers.len() - 1)
    }

    pub(super) fn new_input(&mut self, datatype: Datatype) -> Option<View> {
        let view = self.new_buffer(datatype);
        self.fill(view.buffer).map(|()| view)
    }

    /// It reads the result of the earlier call, if there is one.
    fn any_call(&mut self, comm: usize, sizes: &[u32], earlier: Option<Call>) -> Option<Call> {
        let (collective, ranks) = (self.dice.pick(Collective::ALL), *sizes.iter().max()?);
        let (id, stream) = (self.program.calls.len() as u32, self.any_stream());
        let stream =
            if self.has_null_stream && self.dice.one_in(2) { StreamId::Null } else { stream };
        let mut call = Call { id, comm, stream, ..Call::new(collective) };
        let earlier = earlier.filter(|it| it.output.is_some() && collective != Collective::Barrier);
        if collective != Collective::Barrier {
            let fresh = (self.dice.pick(Named::ALL), self.dice.count());
            (call.datatype, call.count) =
                earlier.as_ref().map_or(fresh, |it| (it.datatype, it.count));
        }
        self.choose_arguments(&mut call, sizes, ranks);
        let descriptor = collective.descriptor();
        let is_large = |call: &Call, extent| {
            capacity(call, extent, ranks) * call.datatype.bytes() > MOST_BYTES_IN_A_BUFFER
        };
        while is_large(&call, descriptor.input) || is_large(&call, descriptor.output) {
            call.count /= 3;
        }
        if earlier.is_some() && descriptor.input != Extent::Count {
            call.count /= u64::from(ranks);
        }
        if collective.has_shape() && sizes.len() == 1 && self.dice.one_in(3) {
            let columns = if descriptor.input == Extent::Pieces { ranks } else { 1 };
            let row = |_| {
                (0..columns)
                    .map(|_| self.dice.below(call.count + 1) * self.dice.pick(&[0, 1, 1]))
                    .collect()
            };
            call.table = (0..ranks).map(row).collect();
            (call.count, call.shape) =
                (call.table.iter().flatten().copied().max()?, Call::new(collective).shape);
        }
        call.input = earlier.and_then(|it| it.output).or_else(|| self.new_input(call.datatype));
        let is_in_place =
            collective.has_one_buffer() || (collective.has_placement() && self.dice.one_in(2));
        call.output = if is_in_place { call.input } else { Some(self.new_buffer(call.datatype)) };
        call.scalar =
            (call.op == Op::PreMulDevice).then(|| self.new_input(call.datatype)).flatten();
        Some(call)
    }

    fn choose_arguments(&mut self, call: &mut Call, sizes: &[u32], ranks: u32) {
        let (dice, collective) = (&mut self.dice, call.collective);
        if collective.reduces() {
            call.op = dice.pick(Op::ALL);
            // NCCL refuses these, which the default suite reports. Here it would end every search early.
            if sizes.contains(&1) && call.datatype.is_fp8() && !call.op.is_plain() {
                call.op = Op::Sum;
            }
            call.inexact = call.can_be_inexact() && dice.one_in(2);
            call.edges = call.can_have_edges() && dice.one_in(4);
        }
        if collective == Collective::SendRecv && dice.one_in(2) {
            call.route = Route::Pair(dice.below(ranks.into()) as u32);
        }
        if collective.has_root() || call.route != Route::Ring {
            call.root = dice.below(ranks.into()) as u32;
        }
        if collective.has_shape() {
            call.shape = dice.pick(Named::ALL);
        }
        let is_empty = call.count == 0 && !collective.has_shape();
        call.null_unused = (collective.has_unused_buffer() || is_empty) && dice.one_in(2);
    }

    /// A send and its receive: of every rank round the ring, or of one rank of each team to another.
    fn add_halves(&mut self, call: Call, smallest: u32) {
        let (teams, by) = (self.teams(), self.dice.pick(&[-1, 0, 1]));
        let mut ends = [(RankSet::All, Peer::Ahead(by)), (RankSet::All, Peer::Ahead(-by))];
        if self.dice.one_in(2) {
            let [from, to] = [(); 2].map(|()| self.dice.below(smallest.into()) as u32);
            let end = |own: u32, peer| {
                let ranks = set_of(teams.of(call.comm).iter().map(|team| team[own as usize]));
                (RankSet::Only(Vec::from_iter(ranks)), Peer::Rank(peer))
            };
            ends = [end(from, to), end(to, from)];
        }
        let ([(senders, to), (receivers, from)], call) = (ends, Call { root: 0, ..call });
        let send = Call { on: senders, route: Route::Send(to), output: None, ..call.clone() };
        let receive =
            Call { on: receivers, route: Route::Recv(from), input: None, id: call.id + 1, ..call };
        self.program.calls.extend([send, receive]);
    }
}
