use super::*;
use crate::model::Collective::*;
use crate::model::Diagnosis::*;

const COUNT: u64 = 1000;

/// A call that ran correctly, in which a test then plants a fault on rank 1.
struct Bench {
    call: Call,
    width: usize,
    /// By rank.
    inputs: Vec<Vec<u64>>,
    before: Vec<u64>,
    right: Vec<u64>,
    world: World,
}

impl Bench {
    fn new(call: impl Clone + Into<OutlinedCall>, ranks: u32) -> Self {
        Self::of(World::of(&call, ranks, 11))
    }

    fn of(mut world: World) -> Self {
        let call = world.program.calls().next().unwrap().clone();
        let (width, ranks) = (call.datatype.bytes() as usize, world.ranks.len() as u32);
        let [inputs, outputs] = Exchange::new(&call, ranks, 0).sides(0).map(|side| side.length);
        let input = |rank: &Rank| rank.read(rank.arguments(0).input, width, 0, inputs);
        let output = |rank: &Rank| rank.read(rank.arguments(0).output, width, 0, outputs);
        let (inputs, before) = (world.ranks.iter().map(input).collect(), output(&world.ranks[1]));
        world.run();
        Self { call, width, inputs, before, right: output(&world.ranks[1]), world }
    }

    fn each_type(collective: Collective, op: Op, ranks: u32) -> impl Iterator<Item = Self> {
        Datatype::ALL.iter().map(move |&it| Self::new(call(collective, it, op, COUNT), ranks))
    }

    fn reduce(&self, op: Op, ranks: &[usize]) -> Vec<u64> {
        let (kind, size) =
            (Kind::new(self.call.datatype, self.world.fp8), self.inputs.len() as u32);
        let element = |index: usize| {
            let terms = ranks.iter().map(|&rank| {
                let scalar = self.world.ranks[rank].scalar(0);
                kind.premultiply(self.inputs[rank][index], scalar.filter(|_| op.is_premul()))
            });
            kind.reduce(op, terms.collect(), size, Averaging::Before, &mut Random(index as u64))
        };
        (0..self.right.len()).map(element).collect()
    }

    /// The diagnosis when `values` replace the right output from `first` on.
    fn plant(&mut self, first: u64, values: &[u64], previous: Option<&Image>) -> Option<Diagnosis> {
        let rank = &mut self.world.ranks[1];
        let output = rank.arguments(0).output;
        rank.write(output, self.width, 0, &self.right);
        rank.write(output, self.width, first, values);
        let wrong = rank.image.verdict(rank.findings(), previous).wrong;
        assert_eq!(wrong.len(), 1, "{:?}", self.call);
        wrong[0].diagnosis.clone()
    }

    #[track_caller]
    fn expect(&mut self, first: u64, values: Vec<u64>, wanted: Diagnosis) {
        let Call { collective, datatype, op, .. } = self.call;
        let ranks = self.inputs.len();
        let found = self.plant(first, &values, None);
        assert_eq!(found, Some(wanted), "{collective} {datatype} {op} r{ranks}");
    }
}

#[test]
fn unwritten_outputs_and_tails() {
    for &datatype in Datatype::ALL {
        for (op, in_place) in [(Op::Sum, false), (Op::Avg, false), (Op::Sum, true), (Op::Max, true)]
        {
            let mut it = Bench::new(
                OutlinedCall { in_place, ..call(AllReduce, datatype, op, COUNT).into() },
                3,
            );
            it.expect(0, it.before.clone(), NeverWritten);
            it.expect(100, it.before[100..200].to_vec(), NeverWritten);
            let tail = if in_place { 960 } else { 995 };
            it.expect(tail, it.before[tail as usize..].to_vec(), TailNeverWritten);
        }
    }
    for mut it in Bench::each_type(AllGather, Op::Sum, 3) {
        it.expect(1990, it.before[1990..2000].to_vec(), TailNeverWritten);
        it.expect(2000, it.before[2000..].to_vec(), TailNeverWritten);
        it.expect(1000, it.before[1000..2000].to_vec(), NeverWritten);
    }
}

#[test]
fn a_rank_missing_or_counted_twice() {
    for ranks in [3, 8] {
        for &op in Op::ALL {
            for mut it in Bench::each_type(AllReduce, op, ranks) {
                let mut terms: Vec<_> = (0..ranks as usize).filter(|&rank| rank != 2).collect();
                let missing = it.reduce(op, &terms);
                it.expect(0, missing, RankMissing(2));
                if !matches!(op, Op::Min | Op::Max) {
                    terms.extend([2, 2]);
                    it.expect(0, it.reduce(op, &terms), RankCountedTwice(2));
                }
            }
        }
    }
}

#[test]
fn ranks_are_named_as_in_the_parent() {
    let call =
        Call { comm: Scope::Child as usize, ..call(AllReduce, Datatype::F32, Op::Sum, COUNT) };
    let outline = Outline { split: Some(Split::Reversed), ..Outline::single(call) };
    let mut it = Bench::of(World::new(outline.lower(4), 4, scene(0)));
    it.expect(0, it.reduce(Op::Sum, &[0, 1, 2]), RankMissing(3));
    it.expect(0, it.inputs[0].clone(), DataOfRank(0));
}

#[test]
fn the_op_or_scalar_of_another_call() {
    use Op::*;
    let ops = [Max, PreMulHost, PreMulHost, Min, PreMulDevice, Avg, Min];
    for datatype in [Datatype::I32, Datatype::F32] {
        for own in [Sum, PreMulHost, PreMulDevice] {
            let calls = [own].into_iter().chain(ops).map(|op| call(AllReduce, datatype, op, COUNT));
            let mut it = Bench::of(World::new(group_of(calls.collect()).lower(2), 2, scene(0)));
            let kind = Kind::new(datatype, it.world.fp8);
            // The last call has the op of an earlier one, which is nearer.
            for (index, op) in (1..ops.len()).zip(ops) {
                let scalars = Vec::from_iter(it.world.ranks.iter().map(|rank| rank.scalar(index)));
                let element = |at: usize| {
                    let inputs = it.inputs.iter().zip(&scalars);
                    let terms = inputs.map(|(input, &by)| kind.premultiply(input[at], by));
                    kind.reduce(op, terms.collect(), 2, Averaging::Before, &mut Random(0))
                };
                it.expect(0, (0..COUNT as usize).map(element).collect(), OpOfCall(index as u32));
            }
        }
    }
    assert_eq!(OpOfCall(1).kind(), "another op's result");
}

#[test]
fn another_op() {
    use Op::*;
    for (op, other) in
        [(Avg, Sum), (Min, Max), (Max, Min), (Sum, Max), (Sum, Avg), (PreMulHost, Sum)]
    {
        for ranks in [2, 3, 4] {
            for mut it in Bench::each_type(AllReduce, op, ranks) {
                // Which terms round first is open in fp8, and decides most of its few bits.
                if !it.call.datatype.is_fp8() || (other != Avg && !op.is_premul()) {
                    let all: Vec<_> = (0..ranks as usize).collect();
                    it.expect(0, it.reduce(other, &all), OtherOp(other));
                }
            }
        }
    }
}

#[test]
fn shifts() {
    for collective in [AllReduce, Broadcast, AllGather] {
        for mut it in Bench::each_type(collective, Op::Sum, 3) {
            it.expect(0, it.right[1..].to_vec(), Shifted(1));
            it.expect(37, it.right[..963].to_vec(), Shifted(-37));
            it.expect(512, it.right[768..900].to_vec(), Shifted(256));
        }
    }
    for collective in [ReduceScatter, Scatter] {
        let mut it = Bench::new(call(collective, Datatype::I8, Op::Sum, 40_000), 3);
        let other = &it.world.ranks[0];
        it.expect(0, other.read(other.arguments(0).output, 1, 0, 40_000), Shifted(-40_000));
    }
}

#[test]
fn the_data_of_the_wrong_rank() {
    for mut it in Bench::each_type(Broadcast, Op::Sum, 3) {
        it.expect(0, it.inputs[2].clone(), DataOfRank(2));
    }
    for collective in [AllGather, AllToAll] {
        for mut it in Bench::each_type(collective, Op::Sum, 3) {
            it.expect(0, [&it.right[1000..2000], &it.right[..1000]].concat(), DataOfRank(1));
        }
    }
}

#[test]
fn stale_data() {
    for &datatype in Datatype::ALL {
        let calls = vec![call(AllReduce, datatype, Op::Sum, COUNT); 2];
        let program = group_of(calls).lower(2);
        let world = |repetition| World::new(program.clone(), 2, Scene { repetition, ..scene(0) });
        let (earlier, mut it) = (Bench::of(world(0)), Bench::of(world(1)));
        let previous = Some(&earlier.world.ranks[1].image);
        assert_eq!(it.plant(0, &earlier.right, previous), Some(LeftFromPreviousCall));
        assert_eq!(it.plant(0, &earlier.right, None), None);

        let rank = &it.world.ranks[1];
        it.expect(0, rank.read(rank.arguments(1).output, it.width, 0, COUNT), LeftFromPreviousCall);

        let other_case = Bench::new(call(AllGather, Datatype::F16, Op::Sum, 2 * COUNT), 2);
        let rank = &other_case.world.ranks[1];
        let bytes = rank.read(rank.arguments(0).output, it.width, 0, COUNT);
        assert_eq!(it.plant(0, &bytes, Some(&rank.image)), Some(LeftFromPreviousCall));
    }
}

#[test]
fn zeros_bit_flips_and_lost_precision() {
    for mut it in Bench::each_type(AllReduce, Op::Sum, 3) {
        it.expect(10, vec![0; 50], Zeroed);
        let flipped = (0..20).map(|index| it.right[index] ^ (1 << (index * 5 % (it.width * 8))));
        it.expect(0, flipped.collect(), BitFlips);
        if it.call.datatype.is_float() && it.width > 1 {
            it.expect(0, it.right.iter().map(|bits| bits & !7).collect(), PrecisionLost);
        }
        if it.width > 1 {
            it.expect(5, vec![it.right[5] ^ 0x100], BitFlips);
        }
    }
}

#[test]
fn memory_that_must_not_change() {
    let call = Call { root: 0, ..call(Reduce, Datatype::F32, Op::PreMulDevice, COUNT) };
    let Arguments { input, output, scalar, .. } = World::of(&call, 2, 0).ranks[1].arguments(0);
    for (offset, role, diagnosis) in [
        (input.unwrap() - 1, BufferRole::GuardBefore, GuardOverwritten),
        (input.unwrap(), BufferRole::Input, InputChanged),
        (scalar.unwrap(), BufferRole::Input, InputChanged),
        (output.unwrap() + 4 * COUNT - 1, BufferRole::Unused, UnusedBufferWritten),
        (output.unwrap() + 4 * COUNT, BufferRole::GuardAfter, GuardOverwritten),
    ] {
        let mut rank = World::of(&call, 2, 0).ranks.remove(1);
        rank.arena[offset as usize] ^= 1;
        let wrong = rank.verdict().wrong.remove(0);
        assert_eq!((wrong.buffer, wrong.wrong, wrong.diagnosis), (role, 1, Some(diagnosis)));
    }
}

/// Junk that looks like real data: the results of another seed.
#[test]
fn unrelated_values_are_seldom_diagnosed() {
    let (mut trials, mut claims) = (0, Vec::new());
    for &op in Op::ALL {
        for mut it in Bench::each_type(AllReduce, op, 7) {
            let junk = Bench::of(World::of(&it.call, 7, 99)).right;
            for (first, length) in [(0, 1), (9, 2), (50, 3), (70, 5), (200, 12), (0, 1000)] {
                let span = first..first + length;
                if junk[span.clone()].iter().zip(&it.right[span.clone()]).all(|(a, b)| a == b) {
                    continue;
                }
                trials += 1;
                let claim = it.plant(first as u64, &junk[span], None);
                claims.extend(claim.map(|claim| (it.call.datatype, op, length, claim)));
            }
        }
    }
    assert!(claims.len() * 200 <= trials, "{claims:?}");
}
