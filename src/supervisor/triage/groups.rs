//! Sorts failures into groups that look like they have one cause.
//!
//! Failures of one kind start as one group. It is split where two sets of traits each explain their
//! failures far better than what all of them share.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::census::{BAD_ARGUMENT, Census, SCALING, Traits, bytes_of, suspect_calls};
use crate::model::{Case, CaseResult, Failure, Symptom, UNDIAGNOSED, byte_size, case_key, set_of};

const MOST_LOTS: usize = 1000;
const OTHERS_KEPT: usize = 50;
/// A shared trait is worth saying if chance would give it less often than this.
const CHANCE: f64 = 0.02;
/// Sizes further apart than this factor are no band.
const WIDEST_BAND: u64 = 4;
/// Each part of a split must fail this many times more often than the whole.
const GAIN_OF_ALL_PARTS: f64 = 4.0;
/// Or else one part this many times, which leaves the rest to a fault that strikes anywhere.
const GAIN_OF_ONE_PART: f64 = 25.0;
/// Or else each must have this many traits that no other has, such as a type and an op.
const OWN_TRAITS: usize = 2;

/// Also a lot: the failures of one kind that have the same traits.
#[derive(Clone)]
pub struct Group {
    pub signature: String,
    /// The function of the GPU runtime that it happened in.
    place: Option<String>,
    is_wrong_data: bool,
    pub cases: u64,
    /// Hashes of the ids that failed.
    pub ids: BTreeSet<u64>,
    /// How often such cases ran, where that tells how rare the fault is.
    pub runs: Option<u64>,
    pub first: CaseResult,
    /// What its workers had run before the first.
    pub history: Vec<Case>,
    /// Some of the others.
    pub others: Vec<Case>,
    shared: Traits,
    /// Of the calls that failed.
    sizes: RangeInclusive<u64>,
    counts: RangeInclusive<u64>,
    /// How many lots there were before its first failure.
    order: usize,
}

#[derive(Default)]
pub struct Failures {
    lots: Vec<Group>,
}

fn span(values: impl Iterator<Item = u64> + Clone) -> RangeInclusive<u64> {
    values.clone().min().unwrap_or(0)..=values.max().unwrap_or(0)
}

impl Group {
    fn is_of_kind(&self, other: &Self) -> bool {
        (&self.signature, &self.place) == (&other.signature, &other.place)
    }

    fn take_in(&mut self, other: Self) {
        let joined = |left: &RangeInclusive<u64>, right: &RangeInclusive<u64>| {
            *left.start().min(right.start())..=*left.end().max(right.end())
        };
        self.cases += other.cases;
        self.ids.extend(other.ids);
        self.shared = self.shared.shared_with(other.shared);
        (self.sizes, self.counts) =
            (joined(&self.sizes, &other.sizes), joined(&self.counts, &other.counts));
        self.others.extend([other.first.case].into_iter().chain(other.others));
        self.others.truncate(OTHERS_KEPT);
    }

    /// How many cases had all the traits that its own share.
    pub fn cases_like_it(&self, census: &Census) -> u64 {
        census.scaled(census.executed_with(self.shared))
    }

    /// What its cases share, beyond what chance and the choice of cases explain.
    pub fn common(&self, census: &Census) -> Vec<String> {
        let chance =
            |with: u64| (with as f64 / census.executed as f64).powf(self.cases as f64 - 1.0);
        let names = || self.shared.each().map(|one| (one, census.name(one)));
        let has_one_op = names().any(|(_, name)| name.starts_with("op ") && name != SCALING);
        let telling = names().filter(|(one, _)| chance(census.executed_with(*one)) < CHANCE);
        let mut common: Vec<_> = telling.map(|(_, name)| name.to_owned()).collect();
        let has_one_argument = common.iter().any(|name| name.starts_with("the bad argument"));
        common.retain(|name| name != SCALING || !has_one_op);
        common.retain(|name| name != BAD_ARGUMENT || !has_one_argument);
        common.sort_by_cached_key(|name| {
            let of_call =
                ["collective ", "type ", "op "].iter().position(|it| name.starts_with(it));
            let of_layout = name.starts_with("mode ") || name.starts_with(char::is_numeric);
            (of_layout, of_call.unwrap_or(usize::MAX), name.clone())
        });

        // Libraries choose their algorithm and protocol by size.
        let (&least, &most) = (self.sizes.start(), self.sizes.end());
        let within = chance(census.executed_within(least..=most));
        if self.counts.start() == self.counts.end() && self.first.case.program().is_some() {
            common.extend((within < CHANCE).then(|| format!("count {}", self.counts.start())));
        } else if least < most && most / WIDEST_BAND <= least && self.cases as f64 * within < CHANCE
        {
            common.push(format!("a count of {} to {}", byte_size(least), byte_size(most)));
        }
        common
    }
}

impl Failures {
    pub fn note(
        &mut self,
        census: &mut Census,
        result: &CaseResult,
        failure: &Failure,
        history: Vec<Case>,
    ) {
        let calls = suspect_calls(&result.case, failure);
        let lot = Group {
            signature: failure.signature(),
            place: failure.causes().find_map(|(report, _)| report.runtime_call.clone()),
            is_wrong_data: failure.causes().all(|(_, it)| matches!(it, Symptom::WrongData(_))),
            cases: 1,
            ids: set_of([case_key(0, &result.case.id)]),
            runs: None,
            first: result.clone(),
            history,
            others: Vec::new(),
            shared: census.profile_of(&result.case, &calls).traits,
            sizes: span(calls.iter().map(|call| bytes_of(call))),
            counts: span(calls.iter().map(|call| call.count)),
            order: self.lots.len(),
        };
        let is_full = self.lots.len() >= MOST_LOTS;
        let of_kind = self.lots.iter_mut().filter(|known| known.is_of_kind(&lot));
        let alike = of_kind.filter(|known| is_full || known.shared == lot.shared);
        match alike.max_by_key(|known| known.shared.shared_with(lot.shared).len()) {
            Some(known) => known.take_in(lot),
            None => self.lots.push(lot),
        }
    }

    /// In the order of their first failures.
    pub fn into_groups(self, census: &Census) -> Vec<Group> {
        let (mut unnamed, named): (Vec<_>, Vec<_>) =
            self.lots.into_iter().partition(|lot| lot.signature == UNDIAGNOSED);
        let mut groups = divide(named, census);
        // A few wrong elements are too little for a diagnosis, but their traits give them away.
        for group in groups.iter_mut().filter(|group| group.is_wrong_data) {
            let shared = group.shared;
            if Fit::of(&[group], census).rate() >= 0.5 {
                let alike = unnamed.extract_if(.., |lot| shared.are_all_in(lot.shared));
                alike.for_each(|lot| group.take_in(lot));
            }
        }
        groups.extend(divide(unnamed, census));
        groups.sort_by_key(|group| group.order);
        groups
    }
}

/// How well the traits that some failures share pick them out.
struct Fit {
    failed: f64,
    /// The cases with those traits.
    executed: f64,
}

impl Fit {
    fn of(lots: &[&Group], census: &Census) -> Self {
        let shared = lots.iter().map(|lot| lot.shared).reduce(Traits::shared_with);
        let failed: u64 = lots.iter().map(|lot| lot.cases).sum();
        let executed = census.executed_with(shared.unwrap_or_default()).max(failed);
        Self { failed: failed as f64, executed: executed as f64 }
    }

    fn rate(&self) -> f64 {
        self.failed / self.executed
    }

    /// What it takes to say which of the cases with those traits failed.
    fn bits(&self) -> f64 {
        let part =
            |cases: f64| if cases > 0.0 { cases * (self.executed / cases).log2() } else { 0.0 };
        part(self.failed) + part(self.executed - self.failed)
    }
}

/// The trait that best tells two causes among these lots apart, and the bits that it saves.
fn dividing_trait(lots: &[Group], census: &Census) -> Option<(f64, Traits)> {
    let whole = Fit::of(&Vec::from_iter(lots), census);
    let mut seen = BTreeSet::new();
    let candidates = lots.iter().flat_map(|lot| lot.shared.each());
    let saving = |one: Traits| {
        let (with, without): (Vec<_>, Vec<_>) =
            lots.iter().partition(|lot| one.are_all_in(lot.shared));
        let left = || Fit::of(&with, census).bits() + Fit::of(&without, census).bits();
        (!without.is_empty()).then(|| (whole.bits() - left(), one))
    };
    let savings = candidates.filter(|&one| seen.insert(one)).filter_map(saving);
    savings.max_by(|left, right| left.0.total_cmp(&right.0))
}

/// The lots of each cause. Among three causes the first split saves little, so with
/// `may_look_ahead` the splits after it may pay for it.
fn causes(lots: Vec<Group>, census: &Census, may_look_ahead: bool) -> Vec<Vec<Group>> {
    // In bits, for naming one more cause.
    let price = 2.0 * (census.executed as f64).log2();
    let best = dividing_trait(&lots, census).filter(|(saved, _)| *saved > price || may_look_ahead);
    let Some((saved, one)) = best else { return vec![lots] };
    let fit = |lots: &Vec<Group>| Fit::of(&Vec::from_iter(lots), census);
    let whole = fit(&lots);
    let (with, without) = lots.into_iter().partition(|lot| one.are_all_in(lot.shared));
    let parts = [with, without].into_iter().flat_map(|part| causes(part, census, saved > price));
    let parts: Vec<_> = parts.collect();

    let saved = whole.bits() - parts.iter().map(|part| fit(part).bits()).sum::<f64>();
    let gains = || parts.iter().map(|part| fit(part).rate() / whole.rate());
    let is_sharper = gains().all(|gain| gain >= GAIN_OF_ALL_PARTS)
        || gains().any(|gain| gain >= GAIN_OF_ONE_PART);
    let shared =
        parts.iter().flat_map(|part| part.iter().map(|it| it.shared).reduce(Traits::shared_with));
    let shared = Vec::from_iter(shared);
    let is_own = |one: &Traits| shared.iter().filter(|&&all| one.are_all_in(all)).count() == 1;
    let are_unlike = shared.iter().all(|all| all.each().filter(is_own).count() >= OWN_TRAITS);
    if (is_sharper || are_unlike) && saved > price * (parts.len() - 1) as f64 {
        return parts;
    }
    vec![parts.into_iter().flatten().collect()]
}

fn divide(mut lots: Vec<Group>, census: &Census) -> Vec<Group> {
    let mut groups = Vec::new();
    while let Some(first) = lots.first().cloned() {
        let of_kind = lots.extract_if(.., |lot| lot.is_of_kind(&first)).collect();
        for mut cause in causes(of_kind, census, true) {
            cause.sort_by_key(|lot| lot.order);
            groups.extend(cause.into_iter().reduce(|mut group, lot| {
                group.take_in(lot);
                group
            }));
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::*;
    use crate::program::Outline;

    /// What each group has in common, when `fails` says which of many all-reduces fail alike.
    fn groups_of(fails: impl Fn(u32, &Call) -> bool) -> Vec<(u64, Vec<String>)> {
        let (mut census, mut failures) = (Census::default(), Failures::default());
        let failure = Failure::without_workers(Phase::Wait, Symptom::Hung);
        for (ranks, count) in (1..4).flat_map(|ranks| (1..21).map(move |k| (ranks, k * k * 50))) {
            for (&op, &datatype) in
                Op::ALL.iter().flat_map(|op| Datatype::ALL.iter().map(move |of| (op, of)))
            {
                let call = Call { op, datatype, count, ..Call::new(Collective::AllReduce) };
                let has_failed = fails(ranks, &call);
                let layout = Layout::new(Mode::Single, ranks).into();
                let program = Outline::single(call).lower(ranks);
                let (work, requires) = (Work::Program(program.into()), Default::default());
                let case = Case { id: String::new(), layout, requires, work, round: 0 };
                census.note(&case, !has_failed);
                if has_failed {
                    let result = CaseResult::new(case, Outcome::Passed);
                    failures.note(&mut census, &result, &failure, Vec::new());
                }
            }
        }
        let groups = failures.into_groups(&census);
        groups.iter().map(|group| (group.cases, group.common(&census))).collect()
    }

    fn is_unlucky(seed: u64, ranks: u32, call: &Call, odds: u64) -> bool {
        case_key(seed, &format!("{ranks}{call:?}")).is_multiple_of(odds)
    }

    #[test]
    fn a_group_names_what_sets_its_cases_apart() {
        let groups = groups_of(|ranks, call| (ranks, call.op) == (1, Op::Avg));
        assert_eq!(groups, [(240, vec!["op avg".to_owned(), "1 rank".to_owned()])]);
    }

    #[test]
    fn a_sure_fault_and_a_rare_one_of_the_same_kind_are_two_groups() {
        for seed in 0..5 {
            let groups = groups_of(|ranks, call| match (call.datatype, call.op) {
                (Datatype::Bf16, Op::Max) => true,
                (Datatype::F32, Op::Sum) => is_unlucky(seed, ranks, call, 6),
                _ => false,
            });
            let has = |name: &str| groups.iter().any(|(_, common)| common.contains(&name.into()));
            assert!(groups.len() == 2 && has("type bf16") && has("type f32"), "{groups:?}");
        }
    }

    #[test]
    fn three_small_faults_of_one_kind_are_three_groups() {
        let hit = [(Datatype::U8, Op::Max), (Datatype::F16, Op::Sum), (Datatype::I64, Op::Prod)];
        let groups = groups_of(|ranks, call| {
            call.count < 1000 && (call.datatype, call.op) == hit[ranks as usize - 1]
        });
        assert_eq!(Vec::from_iter(groups.iter().map(|(cases, _)| *cases)), [4, 4, 4]);
    }

    #[test]
    fn a_fault_that_strikes_at_random_stays_one_group() {
        for (seed, odds) in [(1, 3), (2, 30), (3, 300), (4, 1000)] {
            assert_eq!(groups_of(|ranks, call| is_unlucky(seed, ranks, call, odds)).len(), 1);
        }
    }
}
