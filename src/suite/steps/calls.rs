//! Reads the steps that call the library.

use super::builder::Builder;
use super::words::{self, Field, Keys, Verb, Word, word_and_value};
use crate::model::{
    Action, Call, Collective, Extent, Manner, Named, Op, RankSet, Route, Step, View, status,
};
use crate::suite::tree::{Kind, Node, Problem};
use crate::suite::values::{count, flag, number_in};
use crate::suite::{Key, Setting};

/// Only the keys that would have an effect.
pub fn fields_of(collective: Collective, half: Option<Verb>) -> Vec<Field> {
    use Field::*;
    let one_sided = |own: &[Field]| [own, &[Ranks, Comm, Stream, Thread, Device]].concat();
    match half {
        Some(Verb::Put) => return one_sided(&[From, To, Count, Peer]),
        Some(Verb::Signal) => return one_sided(&[Peer]),
        Some(Verb::Wait) => return one_sided(&[Peer, Count]),
        _ => {}
    }
    let optional: [(bool, &[Field]); 9] = [
        (half != Some(Verb::Recv), &[From]),
        (half != Some(Verb::Send), &[To]),
        (collective != Collective::Barrier, &[Count]),
        (collective.has_shape(), &[Counts, Shape, Zeros]),
        (collective.reduces(), &[Op, Inexact, Edges, Scalar]),
        (collective == Collective::AllReduce, &[Bias]),
        (collective.has_root() || (collective, half) == (Collective::SendRecv, None), &[Root]),
        (collective == Collective::SendRecv, &[Peer]),
        (collective != Collective::Barrier && !collective.has_shape(), &[NullUnused]),
    ];
    let optional =
        optional.into_iter().filter(|(applies, _)| *applies).flat_map(|(_, fields)| fields);
    optional
        .chain(&[Ranks, Comm, Stream, BadArgument, Expect, Lost, Id, Thread, Device])
        .copied()
        .collect()
}

impl Builder<'_> {
    pub fn add_group(&mut self, list: &Node, on: &RankSet) -> Result<Action, Problem> {
        let first = self.program.calls.len();
        for node in list.leaves()? {
            let (call, manner) = self.add_call(node)?;
            if manner != Manner::default() {
                return Err(node.problem("`thread` and `device` belong to the whole group, as in `group: {thread: other, calls: [...]}`"));
            }
            if let RankSet::Only(ranks) = on {
                call.on = RankSet::Only(
                    ranks.iter().copied().filter(|&rank| call.on.contains(rank)).collect(),
                );
            }
        }
        Ok(Action::Calls { calls: first..self.program.calls.len(), grouped: true })
    }

    /// It joins the step before it if that has only the other ranks' part of the same exchange.
    pub fn add_lone_call(&mut self, node: &Node) -> Result<(), Problem> {
        let (_, manner) = self.add_call(node)?;
        let (last, all) = (self.program.calls.len() - 1, &self.program.calls);
        if let Some(Step { action: Action::Calls { calls, grouped: false }, manner: own, .. }) =
            self.program.steps.last_mut()
            && *own == manner
            && completes(&all[calls.clone()], &all[last])
        {
            calls.end += 1;
            return Ok(());
        }
        self.push(
            node,
            Step { manner, ..Action::Calls { calls: last..last + 1, grouped: false }.into() },
        )
    }

    fn add_call(&mut self, node: &Node) -> Result<(&mut Call, Manner), Problem> {
        let (collective, half, value) = match word_and_value(node)? {
            (Word::Collective(collective), value) => (collective, None, value),
            (Word::Verb(half), value) if half.is_call() => {
                (Collective::SendRecv, Some(half), value)
            }
            (Word::Verb(other), _) => {
                return Err(
                    node.problem(format!("a group holds only calls, and `{other}` is none"))
                );
            }
        };
        let keys = Keys::new(node, value, &fields_of(collective, half))?;
        let id = keys.read(Field::Id, |text| number_in(text, 0..=u32::MAX))?;
        let mut call = Call {
            id: id.unwrap_or(self.program.calls.len() as u32),
            on: keys.ranks(self.ranks)?,
            comm: self.comm(&keys)?,
            stream: self.stream(keys.get(Field::Stream))?,
            bad_argument: keys.read(Field::BadArgument, Named::from_name)?,
            is_lost: keys.read(Field::Lost, flag)?.unwrap_or(false),
            ..Call::new(collective)
        };
        call.errors = match keys.get(Field::Expect) {
            Some(errors) => errors.read_list(words::error)?,
            None => Vec::from_iter(call.bad_argument.map(|_| status::INVALID_ARGUMENT)),
        };
        self.read_arguments(&mut call, &keys, half)?;
        let is_bare_name =
            value.is_some_and(|it| matches!(it.kind, Kind::Text(_))) && half.is_none();
        if matches!(half, Some(Verb::Signal | Verb::Wait)) {
            call.count = keys.read(Field::Count, count)?.unwrap_or(1);
        } else {
            self.read_buffers(&mut call, &keys, is_bare_name)?;
            self.read_counts(&mut call, &keys)?;
        }
        self.call_nodes.push(node.at);
        self.program.calls.push(call);
        Ok((self.program.calls.last_mut().expect("it has just been added"), keys.manner()?))
    }

    fn read_arguments(
        &mut self,
        call: &mut Call,
        keys: &Keys,
        half: Option<Verb>,
    ) -> Result<(), Problem> {
        let size = self.teams.largest(call.comm);
        call.op = match keys.read(Field::Op, Op::from_name)? {
            Some(own) => own,
            None if call.collective.reduces()
                && let Some(Setting::Op(op)) = self.inherit(Key::Op) =>
            {
                op
            }
            None => Op::Sum,
        };
        call.root = keys.read(Field::Root, |text| words::rank(text, size))?.unwrap_or(0);
        let peer = || keys.required(Field::Peer)?.read(|text| words::peer(text, size));
        call.route = match half {
            Some(Verb::Send) => Route::Send(peer()?),
            Some(Verb::Put) => Route::Put(peer()?),
            Some(Verb::Signal) => Route::Signal(peer()?),
            Some(Verb::Wait) => Route::Wait(peer()?),
            Some(_) => Route::Recv(peer()?),
            None if call.collective == Collective::SendRecv
                && keys.get(Field::Root).or(keys.get(Field::Peer)).is_some() =>
            {
                Route::Pair(keys.required(Field::Peer)?.read(|text| words::rank(text, size))?)
            }
            None => Route::Ring,
        };
        call.inexact = keys.read(Field::Inexact, flag)?.unwrap_or(false);
        call.edges = keys.read(Field::Edges, flag)?.unwrap_or(false);
        call.null_unused = keys.read(Field::NullUnused, flag)?.unwrap_or(false);
        Ok(())
    }

    /// A bare name, as in `all_reduce: grad`, is both the input and the output.
    fn read_buffers(
        &mut self,
        call: &mut Call,
        keys: &Keys,
        is_bare_name: bool,
    ) -> Result<(), Problem> {
        let view = |field| keys.get(field).map(|node| self.view(node)).transpose();
        (call.input, call.output, call.scalar) =
            (view(Field::From)?, view(Field::To)?, view(Field::Scalar)?);
        let has_own_bias = keys.get(Field::Bias).and_then(|node| node.read(flag).ok());
        call.bias = if has_own_bias.is_some() { None } else { view(Field::Bias)? };
        if is_bare_name || call.collective.has_one_buffer() {
            (call.input, call.output) = (call.input.or(call.output), call.output.or(call.input));
        }
        match call.input.or(call.output) {
            None if call.collective == Collective::Barrier => {
                call.input = Some(self.implied_buffer("token", call.datatype));
                call.output = call.input;
            }
            None => drop(keys.required(if matches!(call.route, Route::Recv(_)) {
                Field::To
            } else {
                Field::From
            })?),
            Some(_) if call.collective == Collective::Barrier => {}
            Some(view) => call.datatype = self.program.buffers[view.buffer].datatype,
        }
        if has_own_bias == Some(true) {
            call.bias = Some(self.implied_buffer("bias", call.datatype));
        }
        if call.op == Op::PreMulDevice && call.scalar.is_none() {
            call.scalar = Some(self.implied_buffer("scalar", call.datatype));
        }
        Ok(())
    }

    fn read_counts(&mut self, call: &mut Call, keys: &Keys) -> Result<(), Problem> {
        if let Some(table) = keys.get(Field::Counts) {
            if let Some(rival) = [Field::Count, Field::Shape, Field::Zeros]
                .into_iter()
                .find(|&it| keys.get(it).is_some())
            {
                return Err(table.problem(format!("give `counts` or `{rival}`, not both")));
            }
            let row = |row: &Node| row.items()?.iter().map(|item| item.read(count)).collect();
            call.table = table.items()?.iter().map(row).collect::<Result<_, _>>()?;
            call.count = call.table.iter().flatten().copied().max().unwrap_or(0);
            return Ok(());
        }
        call.shape = keys.read(Field::Shape, Named::from_name)?.unwrap_or(call.shape);
        call.zeros = keys
            .read(Field::Zeros, |text| number_in(text.trim_end_matches('%'), 0..=100))?
            .unwrap_or(0);
        call.count = match keys.read(Field::Count, count)?.or_else(|| self.count_of_buffers(call)) {
            _ if call.collective == Collective::Barrier => call.count,
            Some(own) => own,
            None if let Some(Setting::Count(count)) = self.inherit(Key::Count) => count,
            None => call.count,
        };
        Ok(())
    }

    /// The count that takes all of the input, or else fills the output, if its length is given.
    fn count_of_buffers(&self, call: &Call) -> Option<u64> {
        let (descriptor, size) =
            (call.collective.descriptor(), u64::from(self.teams.largest(call.comm).max(1)));
        let count = |view: Option<View>, extent| {
            let elements = self.program.buffers[view?.buffer].count?.saturating_sub(view?.offset);
            match extent {
                Extent::Count => Some(elements),
                Extent::CountForEachRank => Some(elements / size),
                Extent::Pieces | Extent::OwnPiece => None,
            }
        };
        let (given, taken) =
            (count(call.input, descriptor.input), count(call.output, descriptor.output));
        if call.is_in_place() { given.min(taken) } else { given.or(taken) }
    }
}

fn completes(earlier: &[Call], call: &Call) -> bool {
    let ends = |it: &Call| match (&it.on, it.route) {
        (RankSet::Only(ranks), Route::Send(_)) => ranks.len() as i64,
        (RankSet::Only(ranks), Route::Recv(_)) => -(ranks.len() as i64),
        _ => 0,
    };
    let kind = |it: &Call| (it.comm, it.is_half(), it.is_one_sided(), it.is_lost);
    let is_open = match call.is_half() && !call.is_lost {
        true => earlier.iter().map(ends).sum::<i64>() != 0,
        false => kind(&earlier[0]) == kind(call) || (earlier[0].is_lost && call.is_lost),
    };
    let is_apart = |it: &Call| !it.must_fail() && !call.must_fail() && !it.on.overlaps(&call.on);
    is_open && earlier.iter().all(is_apart)
}
