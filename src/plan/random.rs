//! Random valid programs.

use crate::model::{
    Call, Collective, Group, Late, Memory, Named, Op, Program, Scope, Split, derive_key,
};

/// Keeps a program to a few milliseconds, so that a minute tries many.
const MOST_BYTES_IN_A_CALL: u64 = 4 << 20;

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = derive_key(self.0, 0);
        self.0 % limit
    }

    fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.below(values.len() as u64) as usize]
    }

    /// Small sizes as often as large ones, and half of them next to a power of two.
    fn count(&mut self) -> u64 {
        let bits = if self.one_in(8) { 21 } else { 15 };
        let power = 1 << self.below(bits);
        if self.one_in(2) { power + self.below(3) - 1 } else { self.below(2 * power) }
    }
}

pub fn random_program(key: u64, ranks: u32) -> Program {
    let dice = &mut Dice(key);
    let split = dice.one_in(4).then(|| dice.pick(Split::ALL));
    let streams = dice.pick(&[1, 1, 2, 3]);
    let group = |dice: &mut Dice| {
        // The API does not order the communicators of one group.
        let scope = if split.is_some() { dice.pick(Scope::ALL) } else { Scope::Parent };
        let is_alone = |rank| match split.filter(|_| scope == Scope::Child) {
            Some(split) => split.members(rank, ranks).len() == 1,
            None => ranks == 1,
        };
        let has_lone_rank = (0..ranks).any(is_alone);
        let calls = (0..dice.pick(&[1, 1, 2, 3, 6])).map(|_| Call {
            scope,
            stream: dice.below(streams) as u32,
            ..random_call(dice, ranks, has_lone_rank)
        });
        Group { calls: calls.collect(), graph: dice.one_in(4) }
    };
    let groups = (0..dice.pick(&[1, 1, 2, 4])).map(|_| group(dice)).collect();
    Program {
        repeats: dice.pick(&[1, 2, 3]),
        memory: if dice.one_in(4) { dice.pick(Memory::ALL) } else { Memory::Device },
        ordered: dice.one_in(16),
        late: dice.one_in(16).then(|| dice.pick(Late::ALL)),
        split,
        ..Program::of(groups)
    }
}

fn random_call(dice: &mut Dice, ranks: u32, has_lone_rank: bool) -> Call {
    let collective = dice.pick(Collective::ALL);
    let mut call = Call::new(collective);
    if collective == Collective::Barrier {
        return call;
    }
    let offset = |dice: &mut Dice| if dice.one_in(3) { dice.below(18) as u32 } else { 0 };
    (call.datatype, call.count, call.input_offset) =
        (dice.pick(Named::ALL), dice.count(), offset(dice));
    if collective.reduces() {
        call.op = dice.pick(Op::ALL);
        // NCCL refuses these, which the default suite reports. Here it would end every search early.
        if has_lone_rank && call.datatype.is_fp8() && (call.op == Op::Avg || call.op.is_premul()) {
            call.op = Op::Sum;
        }
        call.inexact = call.op == Op::Sum && call.datatype.is_float() && dice.one_in(2);
    }
    let (root, peer) = (dice.below(ranks.into()) as u32, dice.below(ranks.into()) as u32);
    call.peer = (collective == Collective::SendRecv && peer != root).then_some(peer);
    if collective.has_root() || call.peer.is_some() {
        call.root = root;
    }
    if collective.has_shape() {
        call.shape = dice.pick(Named::ALL);
    }
    call.in_place = collective.has_placement() && dice.one_in(2);
    call.null_unused = collective.has_unused_buffer() && dice.one_in(2);
    if !call.in_place && collective != Collective::LegacyBroadcast {
        call.output_offset = offset(dice);
    }
    while call.payload_bytes(ranks).is_none_or(|bytes| bytes > MOST_BYTES_IN_A_CALL) {
        call.count /= 3;
    }
    call
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::model::{Layout, Mode};
    use crate::plan::file_case;

    #[test]
    fn every_program_can_be_saved_and_together_they_use_every_collective() {
        let mut collectives = BTreeSet::new();
        for key in 0..500 {
            let ranks = key as u32 % 9 + 1;
            let program = random_program(key, ranks);
            assert_eq!(program, random_program(key, ranks));
            let saved = file_case("A", "B", &Layout::new(Mode::Threads, ranks), &program);
            assert!(saved.is_some(), "{program:?}");
            collectives.extend(program.calls().map(|call| call.collective));
        }
        assert_eq!(collectives.len(), Collective::ALL.len());
    }
}
