//! The values at the edges, against naive arithmetic in random orders.

use super::*;
use crate::program::Term;

const COUNT: u64 = 160;

/// An all-reduce with `edges` on its first rank.
struct Bench {
    call: Call,
    kind: Kind,
    rank: Rank,
    /// By element, then by rank.
    terms: Vec<Vec<u64>>,
    label: String,
}

impl Bench {
    fn new(call: Call, fp8: Fp8Encoding, ranks: u32) -> Self {
        let rank = Rank::new(&single(&call, ranks), 0, ranks, Scene { fp8, ..scene(ranks.into()) });
        let width = call.datatype.bytes();
        let input = |index: u64, own| {
            rank.image.data.read(Term::Fill { step: 0, rank: own }, index * width, width as usize)
        };
        let terms = (0..COUNT).map(|at| (0..ranks).map(|own| input(at, own)).collect()).collect();
        let label = format!("{} {fp8} {} r{ranks}", call.datatype, call.op);
        Self { kind: Kind::new(call.datatype, fp8), call, rank, terms, label }
    }

    fn all(ranks: u32) -> impl Iterator<Item = (Self, Fp8Encoding)> {
        let calls = Datatype::ALL.iter().flat_map(|&datatype| {
            Op::ALL.iter().map(move |&op| call(Collective::AllReduce, datatype, op, COUNT))
        });
        calls.filter(Call::can_have_edges).flat_map(move |call| {
            let encodings = &Fp8Encoding::ALL[..1 + usize::from(call.datatype.is_fp8())];
            let call = Call { edges: true, ..call };
            encodings.iter().map(move |&fp8| (Self::new(call.clone(), fp8, ranks), fp8))
        })
    }

    fn reduce(&self, averaging: Averaging) -> Vec<u64> {
        let mut random = Random(averaging as u64);
        let reduce = |terms: &Vec<u64>| {
            let ranks = terms.len() as u32;
            self.kind.reduce(self.call.op, terms.clone(), ranks, averaging, &mut random)
        };
        self.terms.iter().map(reduce).collect()
    }

    fn wrong_in(&mut self, results: &[u64]) -> u64 {
        let output = self.rank.arguments(0).output;
        self.rank.write(output, self.call.datatype.bytes() as usize, 0, results);
        self.rank.verdict().wrong.iter().map(|data| data.wrong).sum()
    }
}

#[test]
fn no_order_and_no_payload_fails() {
    for ranks in [1, 2, 3, 4, 5, 7, 8, 31] {
        for (mut it, _) in Bench::all(ranks) {
            assert_eq!(it.wrong_in(&[]), COUNT, "{}: poison passes", it.label);
            for averaging in Averaging::ALL {
                assert_eq!(it.wrong_in(&it.reduce(averaging)), 0, "{} {averaging:?}", it.label);
            }
        }
    }
}

#[test]
fn most_results_are_at_an_edge_and_each_kind_can_fail() {
    for (mut it, fp8) in Bench::all(3) {
        let (kind, Call { datatype, op, .. }) = (it.kind, it.call.clone());
        let (right, mut edges) = (it.reduce(Averaging::Before), 0);
        let least = kind.value(1 << (datatype.precision().unwrap() - 1));
        let nan = kind.nearest(f64::NAN);
        let is_subnormal = |value: f64| value != 0.0 && value.abs() < least;
        type Edge<'a> = (&'a dyn Fn(f64) -> bool, bool, [u64; 2]);
        let kinds: [Edge; 4] = [
            (&|value| value == 0.0 && value.is_sign_negative(), fp8 == Fp8Encoding::Ocp, [0, nan]),
            (&is_subnormal, true, [0, nan]),
            (&f64::is_infinite, !datatype.is_fp8(), [kind.nearest(f64::INFINITY) - 1, nan]),
            (&f64::is_nan, !matches!(op, Op::Min | Op::Max), [0, kind.nearest(f64::INFINITY)]),
        ];
        for (number, (is_edge, is_due, mistakes)) in kinds.into_iter().enumerate() {
            let is_hit = |bits: u64| is_edge(kind.value(bits));
            let hits = right.iter().filter(|&&bits| is_hit(bits)).count() as u64;
            assert_eq!(hits > 0, is_due, "{} kind {number}", it.label);
            for mistake in mistakes {
                let spoilt = right.iter().map(|&bits| if is_hit(bits) { mistake } else { bits });
                assert_eq!(it.wrong_in(&Vec::from_iter(spoilt)), hits, "{} {number}", it.label);
            }
            edges += hits;
        }
        edges += right.iter().filter(|&&bits| bits == 0).count() as u64;
        assert!(edges > COUNT / 2, "{}: {edges}", it.label);
    }
}
