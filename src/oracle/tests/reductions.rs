use std::collections::HashSet;

use super::*;
use crate::program::Term;

/// Each rank follows the inputs of all, so above this the first rank's data stands for the others'.
const MOST_OWN_VIEWS: u32 = 16;

/// An all-reduce, with each element's terms as the library would combine them.
struct Reduction {
    call: Call,
    fp8: Fp8Encoding,
    kind: Kind,
    ranks: u32,
    first: Rank,
    terms: Vec<Vec<u64>>,
    label: String,
}

impl Reduction {
    fn new(call: Call, fp8: Fp8Encoding, ranks: u32) -> Self {
        let scene = Scene { fp8, ..scene(ranks.into()) };
        let program = single(&call, ranks);
        let first = Rank::new(&program, 0, ranks, scene);
        let (kind, width) = (Kind::new(call.datatype, fp8), call.datatype.bytes() as usize);
        let mut terms = vec![Vec::new(); call.count as usize];
        for rank in 0..ranks {
            let own = (ranks <= MOST_OWN_VIEWS).then(|| Rank::bare(&program, rank, ranks, scene));
            let data = &own.as_ref().unwrap_or(&first).image.data;
            // The first step fills the input, and the second a scalar.
            let scalar = match call.op {
                Op::PreMulHost => Some(u64::from_le_bytes(host_scalar(&call, rank, scene))),
                Op::PreMulDevice => Some(data.read(Term::Fill { step: 1, rank }, 0, width)),
                _ => None,
            };
            let mut input = vec![0; terms.len() * width];
            data.write(Term::Fill { step: 0, rank }, 0, 0, &mut input);
            for (terms, input) in terms.iter_mut().zip(input.chunks(width)) {
                terms.push(kind.premultiply(load(input), scalar));
            }
        }
        let label = format!("{} {fp8} {} {} r{ranks}", call.datatype, call.op, call.inexact);
        Self { call, fp8, kind, ranks, first, terms, label }
    }

    /// Every type, encoding and op.
    fn all(ranks: u32, count: u64) -> impl Iterator<Item = Self> {
        let ops = Op::ALL.iter().map(|&op| (op, false)).chain([(Op::Sum, true)]);
        Datatype::ALL.iter().flat_map(move |&datatype| {
            let ops = ops.clone().filter(move |&(_, inexact)| !inexact || datatype.is_float());
            let encodings = &Fp8Encoding::ALL[..1 + usize::from(datatype.is_fp8())];
            ops.flat_map(move |(op, inexact)| {
                let call = Call { inexact, ..call(Collective::AllReduce, datatype, op, count) };
                encodings.iter().map(move |&fp8| Self::new(call.clone(), fp8, ranks))
            })
        })
    }

    /// Reduces the terms after `tamper` has changed them, and stores the results.
    fn run(&mut self, averaging: Averaging, seed: u64, tamper: impl Fn(&mut Vec<u64>)) -> Vec<u64> {
        let mut random = Random(seed);
        let reduce = |mut terms| {
            tamper(&mut terms);
            self.kind.reduce(self.call.op, terms, self.ranks, averaging, &mut random)
        };
        let results: Vec<_> = self.terms.iter().cloned().map(reduce).collect();
        let output = self.first.arguments(0).output;
        self.first.write(output, self.call.datatype.bytes() as usize, 0, &results);
        results
    }

    fn wrong(&self) -> u64 {
        self.first.findings().tallies.iter().map(|tally| tally.wrong).sum()
    }

    /// Whether the type has room for every rank to change every element.
    fn is_roomy(&self) -> bool {
        match (self.call.op, self.call.datatype) {
            (Op::Min | Op::Max, _) => false,
            (Op::Prod, _) | (_, Datatype::F32 | Datatype::F64) => true,
            (op, datatype) => op != Op::Avg && !datatype.is_float(),
        }
    }
}

#[test]
fn no_order_of_reduction_fails() {
    for ranks in (1..=64).chain([89, 256, 257, 1023, 1024]) {
        for mut it in Reduction::all(ranks, if ranks > 64 { 6 } else { 24 }) {
            let ways = if it.call.op == Op::Avg { 4 } else { 1 };
            for &averaging in &Averaging::ALL[..ways] {
                it.run(averaging, ranks.into(), |_| {});
                assert_eq!(it.first.verdict().wrong, [], "{} {averaging:?}", it.label);
            }
        }
    }
}

#[test]
fn rounding_stays_within_the_bound_over_many_elements() {
    for ranks in [3, 5, 6, 7, 11, 19, 24] {
        for mut it in Reduction::all(ranks, 1) {
            if it.call.inexact || (it.call.op == Op::Avg && it.call.datatype.is_float()) {
                it = Reduction::new(Call { count: 1500, ..it.call }, it.fp8, ranks);
                for averaging in Averaging::ALL {
                    it.run(averaging, averaging as u64, |_| {});
                    assert_eq!(it.wrong(), 0, "{} {averaging:?}", it.label);
                }
            }
        }
    }
}

#[test]
fn an_exact_call_has_a_bound_only_for_an_uneven_float_average() {
    let bound = |datatype, op, ranks, fp8| {
        let program = single(&call(Collective::AllReduce, datatype, op, 1), ranks);
        let rank = Rank::bare(&program, 0, ranks, Scene { fp8, ..scene(0) });
        rank.image.data.bound(Term::Reduced(0))
    };
    for ranks in 1..=64u32 {
        for (&datatype, &fp8) in
            Datatype::ALL.iter().flat_map(|it| [it; 2].into_iter().zip(Fp8Encoding::ALL))
        {
            let rounds = datatype.is_float() && !datatype.is_fp8() && !ranks.is_power_of_two();
            for &op in Op::ALL {
                assert_eq!(bound(datatype, op, ranks, fp8) > 0, rounds && op == Op::Avg);
            }
        }
    }
    assert_eq!(bound(Datatype::F32, Op::Avg, 3, Fp8Encoding::Ocp), 6);
    assert_eq!(bound(Datatype::Bf16, Op::Avg, 100, Fp8Encoding::Ocp), 8);
}

#[test]
fn dropping_or_doubling_any_rank_is_caught() {
    for (ranks, count) in [(2, 64), (3, 64), (4, 64), (7, 128), (8, 128), (13, 200), (40, 320)] {
        for mut it in Reduction::all(ranks, count) {
            let least = if it.is_roomy() { count } else { 1 };
            for rank in (0..ranks as usize).step_by(if ranks > 13 { 39 } else { 1 }) {
                it.run(Averaging::Before, 1, |terms| _ = terms.remove(rank));
                assert!(it.wrong() >= least, "{} without {rank}: {}", it.label, it.wrong());
                if !matches!(it.call.op, Op::Min | Op::Max) {
                    it.run(Averaging::Before, 2, |terms| terms.push(terms[rank]));
                    assert!(it.wrong() >= least, "{} with {rank} twice: {}", it.label, it.wrong());
                }
            }
        }
    }
}

#[test]
fn every_unwritten_element_is_caught() {
    for ranks in [1, 3, 8, 1000] {
        for &datatype in Datatype::ALL {
            for &op in Op::ALL {
                let program = single(&call(Collective::AllReduce, datatype, op, 5000), ranks);
                let wrong = Rank::new(&program, 0, ranks, scene(1)).verdict().wrong;
                assert_eq!(wrong[0].wrong, 5000, "{datatype} {op} r{ranks}");
            }
        }
    }
}

#[test]
fn float_terms_are_normal_and_of_both_signs() {
    for ranks in [1, 2, 5, 8, 32] {
        for it in Reduction::all(ranks, 256).filter(|it| it.call.datatype.is_float()) {
            let smallest_normal = match it.call.datatype {
                Datatype::E4M3 => 2f64.powi(if it.label.contains("fnuz") { -7 } else { -6 }),
                Datatype::E5M2 | Datatype::F16 => 2f64.powi(-14),
                Datatype::F64 => f64::MIN_POSITIVE,
                _ => f32::MIN_POSITIVE.into(),
            };
            let values: Vec<_> =
                it.terms.concat().iter().map(|&bits| it.kind.value(bits)).collect();
            let fine = |&it: &f64| it == 0.0 || (it.is_finite() && it.abs() >= smallest_normal);
            assert!(values.iter().all(fine), "{}", it.label);
            assert!(values.iter().any(|&it| it < 0.0) && values.iter().any(|&it| it > 0.0));
        }
    }
}

#[test]
fn every_bit_of_the_inputs_and_of_the_results_varies() {
    for mut it in Reduction::all(4, 2000) {
        let results = it.run(Averaging::Before, 0, |_| {});
        let varying =
            |values: &[u64]| values.iter().fold(0, |all, value| all | (value ^ values[0]));
        let mut wanted = u64::MAX >> (64 - 8 * it.call.datatype.bytes());
        if it.call.op == Op::Prod && !it.call.datatype.is_float() {
            wanted -= 1;
        }
        assert_eq!(varying(&it.terms.concat()), wanted, "{}", it.label);
        if it.call.op == Op::Avg && !it.call.datatype.is_float() {
            wanted >>= 2;
        }
        assert_eq!(varying(&results) & wanted, wanted, "{}", it.label);
    }
}

#[test]
fn an_integer_average_that_rounds_down_fails() {
    for datatype in [Datatype::I8, Datatype::I32, Datatype::I64] {
        let call = call(Collective::AllReduce, datatype, Op::Avg, 64);
        let mut it = Reduction::new(call, Fp8Encoding::Ocp, 3);
        let kind = it.kind;
        it.run(Averaging::Before, 0, |terms| {
            let sum = kind.reduce(Op::Sum, terms.clone(), 3, Averaging::Before, &mut Random(0));
            if kind.value(sum) < 0.0 {
                terms.push(-2i64 as u64);
            }
        });
        assert!(it.wrong() > 8, "{}", it.label);
    }
}

#[test]
fn inexact_sums_depend_on_the_order_and_the_digest_shows_it() {
    for ranks in [3, 8] {
        for mut it in Reduction::all(ranks, 300).filter(|it| it.call.inexact) {
            let digests = [1, 1, 2].map(|seed| {
                it.run(Averaging::Before, seed, |_| {});
                it.first.verdict().digests[0]
            });
            assert!(digests[0] == digests[1] && digests[1] != digests[2], "{}", it.label);
        }
    }
}

#[test]
fn scalars_differ_by_rank_and_call_and_only_on_the_device_by_repetition() {
    for &datatype in Datatype::ALL {
        for op in [Op::PreMulHost, Op::PreMulDevice] {
            let calls = vec![call(Collective::AllReduce, datatype, op, 1); 2];
            let program = Arc::new(group_of(calls).lower(9));
            let scalar = |rank, index, repetition| {
                let own = Rank::new(&program, rank, 9, Scene { repetition, ..scene(5) });
                assert_eq!(own.scalar(index), own.image.data.scalar(Term::Reduced(index), rank));
                own.scalar(index).unwrap()
            };
            for rank in 0..8 {
                assert_ne!(scalar(rank, 0, 0), scalar(rank + 1, 0, 0));
                assert_ne!(scalar(rank, 0, 0), scalar(rank, 1, 0));
                assert_eq!(scalar(rank, 0, 0) == scalar(rank, 0, 1), op == Op::PreMulHost);
            }
        }
    }
}

#[test]
fn data_has_no_period_and_follows_key_repetition_and_rank() {
    for collective in [Collective::AllReduce, Collective::AllGather] {
        for datatype in [Datatype::U8, Datatype::F32, Datatype::F64] {
            let program = single(&call(collective, datatype, Op::Sum, 1), 2);
            let mut seen = HashSet::new();
            for (key, repetition, rank) in [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)] {
                let own = Rank::bare(&program, rank, 2, Scene { repetition, ..scene(key) });
                for start in (4..60).map(|power| 1 << power).chain([0]) {
                    let mut bytes = [0; 16];
                    own.image.data.write(Term::Fill { step: 0, rank }, start, 0, &mut bytes);
                    assert!(seen.insert(bytes), "{collective} {datatype} at {start}");
                }
            }
        }
    }
}
