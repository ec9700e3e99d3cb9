//! The valid combinations of a test's axes.
//!
//! Once the collective is fixed, axes constrain each other only within small sets, the factors. So
//! any choice of one valid tuple from each factor is a case, and no two choices are the same case.

use std::collections::{BTreeSet, HashSet};

use super::setting::Pick;
use super::template::Draft;
use super::{Chosen, Key, Setting, Template};
use crate::model::{MAX_RANKS, Memory, Route, WORLD};

/// The values of one factor's axes, without those that no call uses.
pub type Tuple = [Option<Setting>; 5];

/// Each factor's axes and the rule that binds them. In a product the first changes least often.
const FACTORS: [(&[Key], &str); 17] = [
    (&[Key::Collective], OVERRIDDEN),
    (&[Key::Scope, Key::Split], "`scope: child` needs a `split` and a call that inherits it"),
    (&[Key::Memory, Key::Register], "only device and managed memory can take `register`"),
    (
        &[Key::Datatype, Key::Op, Key::Inexact, Key::Edges, Key::Bias],
        "`inexact` needs a reducing sum of floats, and `bias` an all_reduce with sum, prod, min or \
         max; `edges` needs floats with one of those ops or (but for fp8) avg, and no `inexact`",
    ),
    (
        &[Key::Peer, Key::Root],
        "in lists of roots and peers, equal ones are left out; `peers: self` sends to oneself",
    ),
    (&[Key::Shape, Key::Zeros], "`zeros` needs all_to_all_v or all_gather_v"),
    (
        &[Key::InPlace, Key::OutputOffset],
        "only reductions, broadcast, gathers and scatter can be in place, and a call with one \
         buffer has no output offset",
    ),
    (&[Key::NullUnused], "only reduce, broadcast, gather and scatter have an unused buffer"),
    (&[Key::InputOffset], OVERRIDDEN),
    (&[Key::Count], OVERRIDDEN),
    (&[Key::Stream], "each stream needs a call that inherits it"),
    (&[Key::Graph], "every group sets its own"),
    (&[Key::Ordered], ""),
    (&[Key::Late], ""),
    (&[Key::BadArgument], "the first call has no such argument"),
    (&[Key::LeakCheck], ""),
    (&[Key::Repeats], ""),
];
const OVERRIDDEN: &str = "every call sets its own";

/// The cases of one value of the `collective` axis. No factor is empty.
#[derive(Debug)]
pub struct Branch {
    pub factors: Vec<Vec<Tuple>>,
}

impl Branch {
    pub fn cases(&self) -> u64 {
        self.factors.iter().fold(1, |cases, tuples| cases.saturating_mul(tuples.len() as u64))
    }

    /// The case with this number, which is below [`Self::cases`].
    pub fn case(&self, mut number: u64) -> Chosen {
        let tuples = self.factors.iter().rev().map(|tuples| {
            let size = tuples.len() as u64;
            let tuple = &tuples[(number % size) as usize];
            number /= size;
            tuple
        });
        tuples.flatten().flatten().copied().collect()
    }
}

#[derive(Debug)]
pub struct Space {
    pub branches: Vec<Branch>,
}

impl Space {
    /// Takes the tuples it looks at from `budget`, and gives up if that runs out.
    pub fn new(template: &Template, ranks: u32, budget: &mut usize) -> Option<Self> {
        let search = Search { template, ranks, each: ranks };
        let mut branches = Vec::new();
        for collective in search.values(Key::Collective) {
            let mut factors = Vec::new();
            for (keys, _) in FACTORS {
                let (mut tuples, mut known) = (Vec::new(), HashSet::new());
                for written in search.tuples(collective, keys) {
                    *budget = budget.checked_sub(1)?;
                    let used = search.used(collective, keys, written);
                    tuples.extend(used.filter(|&tuple| known.insert(tuple)));
                }
                tuples.shrink_to_fit();
                factors.push(tuples);
            }
            if factors.iter().all(|tuples| !tuples.is_empty()) {
                branches.push(Branch { factors });
            }
        }
        Some(Self { branches })
    }
}

/// Why a test does not run all that it names.
pub struct Barren {
    /// The value that is in no case; with none, the test's own calls are at fault.
    pub setting: Option<Setting>,
    pub rule: &'static str,
}

/// How many calls [`check_fruitful`] looks at, at most.
pub fn checking_effort(template: &Template) -> usize {
    let values = |&key: &Key| template.values(key).len().max(1);
    let factors = FACTORS[1..].iter().filter(|(keys, _)| keys[0] != Key::Count);
    let tuples: usize = factors.map(|(keys, _)| keys.iter().map(values).product::<usize>()).sum();
    values(&Key::Collective) * tuples * template.own_settings().count()
}

/// Checks that the test has a case, given enough ranks, and that each of `named` is in one.
pub fn check_fruitful(template: &Template, named: &[Setting]) -> Result<(), Barren> {
    // Rules tell values apart only by a few traits, so two ranks can stand for each.
    let search = Search { template, ranks: MAX_RANKS, each: 2 };
    let (mut in_a_tuple, mut in_a_case) = (HashSet::new(), HashSet::new());
    let mut broken_rule = None;
    for collective in search.values(Key::Collective) {
        let (mut seen, mut alive) = (Vec::new(), true);
        for (keys, rule) in FACTORS.iter().filter(|(keys, _)| keys[0] != Key::Count) {
            let mut valid = false;
            for written in search.tuples(collective, keys) {
                let Some(used) = search.used(collective, keys, written) else { continue };
                valid = true;
                let counts = |value: &Setting| used.contains(&Some(*value)) || may_idle(*value);
                seen.extend(written.into_iter().flatten().filter(counts));
            }
            if !valid {
                (alive, broken_rule) = (false, broken_rule.or(Some(*rule)));
            }
        }
        in_a_tuple.extend(seen.iter().copied());
        in_a_case.extend(seen.into_iter().filter(|_| alive));
    }
    let checked = |value: &&Setting| {
        value.key() != Key::Count && !matches!(value.pick(), Some(Pick::Each | Pick::Last))
    };
    let unused = named.iter().filter(checked).filter(|value| !in_a_tuple.contains(value));
    if let Some(&value) = unused.min_by_key(|value| (!value.is_demand(), value.is_default())) {
        let factor = FACTORS.iter().find(|(keys, _)| keys.contains(&value.key()));
        return Err(Barren { setting: Some(value), rule: factor.map_or("", |(_, rule)| rule) });
    }
    let rule = broken_rule.unwrap_or_default();
    if in_a_case.is_empty() {
        return Err(Barren { setting: None, rule });
    }
    match named.iter().filter(checked).find(|value| !in_a_case.contains(value)) {
        Some(&value) => Err(Barren { setting: Some(value), rule }),
        None => Ok(()),
    }
}

/// Whether a test may name the value though its calls ignore it, as they do `sum` in a broadcast.
fn may_idle(value: Setting) -> bool {
    use Key::*;
    value.is_default() || matches!(value.key(), Datatype | Op | Peer | Root | Shape | InputOffset)
}

struct Search<'a> {
    template: &'a Template,
    ranks: u32,
    /// How many ranks `each` stands for.
    each: u32,
}

impl Search<'_> {
    /// The values of an axis with ranks as numbers; a single `None` if it has no value.
    fn values(&self, key: Key) -> Vec<Option<Setting>> {
        let mut values = Vec::new();
        for &value in self.template.values(key) {
            let ranks = match value.pick() {
                Some(Pick::Each) => 0..self.each,
                Some(Pick::Last) => self.ranks - 1..self.ranks,
                _ => {
                    values.push(Some(value));
                    continue;
                }
            };
            values.extend(ranks.map(Pick::Rank).map(|rank| match key {
                Key::Root => Some(Setting::Root(rank)),
                _ => Some(Setting::Peer(Some(rank))),
            }));
        }
        if values.is_empty() { vec![None] } else { values }
    }

    /// Every combination of the values of `keys`, valid or not.
    fn tuples(&self, collective: Option<Setting>, keys: &[Key]) -> impl Iterator<Item = Tuple> {
        let axes: [_; 5] = std::array::from_fn(|slot| match keys.get(slot) {
            Some(Key::Collective) => vec![collective],
            Some(&key) => self.values(key),
            None => vec![None],
        });
        let product = |axes: &[Vec<_>]| axes.iter().map(Vec::len).product::<usize>();
        (0..product(&axes)).map(move |number| {
            std::array::from_fn(|slot| {
                axes[slot][number / product(&axes[slot + 1..]) % axes[slot].len()]
            })
        })
    }

    /// The values of a tuple that have an effect, or `None` if it is not valid.
    fn used(&self, collective: Option<Setting>, keys: &[Key], tuple: Tuple) -> Option<Tuple> {
        let chosen: Chosen = tuple.into_iter().chain([collective]).flatten().collect();
        let (mut inherited, mut dealt_streams) = (0, BTreeSet::new());
        for (index, draft) in self.template.drafts(&chosen, keys, self.ranks).enumerate() {
            if !self.is_valid(&draft, index == 0, &chosen) {
                return None;
            }
            inherited |= draft.inherited;
            if draft.inherited >> Key::Stream as u32 & 1 == 1 {
                dealt_streams.insert(draft.outlined.call.stream);
            }
        }
        let mut used = tuple;
        for slot in &mut used {
            let Some(value) = *slot else { continue };
            let has_effect = match value {
                Setting::Stream(streams @ 2..) if streams as usize > dealt_streams.len() => {
                    return None;
                }
                Setting::Graph(_) => self.template.groups.iter().any(|group| group.graph.is_none()),
                _ => value.key() > Key::Graph || inherited >> value.key() as u32 & 1 == 1,
            };
            if !has_effect && value.is_demand() {
                return None;
            }
            *slot = has_effect.then_some(value);
        }
        Some(used)
    }

    fn is_valid(&self, draft: &Draft, is_first: bool, chosen: &Chosen) -> bool {
        let call = &draft.outlined.call;
        let has_bad_argument = match chosen.get(Key::BadArgument).filter(|_| is_first) {
            Some(Setting::BadArgument(Some(bad))) => bad.applies_to(call.collective),
            _ => true,
        };
        let can_register = chosen.get(Key::Register) != Some(Setting::Register(true))
            || matches!(
                chosen.get(Key::Memory),
                Some(Setting::Memory(Memory::Device | Memory::Managed))
            );
        !draft.contradicts
            && can_register
            && has_bad_argument
            && call.root < self.ranks
            && !draft.is_stray_pair
            && !matches!(call.route, Route::Pair(peer) if peer >= self.ranks)
            && (call.comm == WORLD || chosen.get(Key::Split) != Some(Setting::Split(None)))
    }
}
