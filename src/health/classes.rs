//! Sorts paths into the classes within which they should be equally fast.
//!
//! Whether a link lies within a host is known. Which kind it is, such as NVLink or PCIe, follows
//! from the times: a design is the same in both directions and gives every GPU equally many slower
//! links, and a fault does not.

use std::collections::BTreeMap;

use super::Path;
use super::roster::Roster;
use crate::model::map_of;

/// A smaller step between two pairs' times does not part two kinds of link.
const LEAST_GAP: f32 = 1.1;
const GAPS_TRIED: usize = 8;

/// A pair of ranks, with the time of its faster direction.
type Pair = (Path, f32);

pub fn of(times: &BTreeMap<Path, f32>, roster: &Roster) -> Vec<Vec<Path>> {
    let own = Vec::from_iter(times.keys().copied().filter(|(from, to)| from == to));
    let mut pairs = BTreeMap::<Path, f32>::new();
    for (&(from, to), &time) in times.iter().filter(|((from, to), _)| from != to) {
        let faster = pairs.entry((from.min(to), from.max(to))).or_insert(time);
        *faster = faster.min(time);
    }
    let (within, between) = pairs.into_iter().partition(|(it, _)| roster.is_within_a_host(*it));
    let directions = |pairs: Vec<Pair>| {
        let both = pairs.into_iter().flat_map(|((low, high), _)| [(low, high), (high, low)]);
        Vec::from_iter(both.filter(|path| times.contains_key(path)))
    };
    let links = [within, between].into_iter().flat_map(kinds).map(directions);
    [own].into_iter().chain(links).filter(|class| !class.is_empty()).collect()
}

fn kinds(mut pairs: Vec<Pair>) -> Vec<Vec<Pair>> {
    pairs.sort_by(|left, right| left.1.total_cmp(&right.1));
    let gap = |cut: usize| pairs[cut].1 / pairs[cut - 1].1;
    let mut cuts = Vec::from_iter((1..pairs.len()).filter(|&cut| gap(cut) >= LEAST_GAP));
    cuts.sort_by(|&left, &right| gap(right).total_cmp(&gap(left)));
    match cuts.into_iter().take(GAPS_TRIED).find_map(|cut| split_by_design(&pairs, cut)) {
        Some(sides) => sides.into_iter().flat_map(kinds).collect(),
        None => vec![pairs],
    }
}

/// The faster pairs and the slower ones, if those from `cut` on form a design.
fn split_by_design(pairs: &[Pair], cut: usize) -> Option<[Vec<Pair>; 2]> {
    let degrees = |slower: &[Pair]| {
        let ends = |pairs: &[Pair]| Vec::from_iter(pairs.iter().flat_map(|((a, b), _)| [*a, *b]));
        let mut degrees = map_of(ends(pairs).into_iter().map(|rank| (rank, 0)));
        ends(slower).into_iter().for_each(|rank| *degrees.entry(rank).or_default() += 1);
        degrees
    };
    let found = degrees(&pairs[cut..]);
    let usual: u32 = found.values().copied().min().filter(|&least| least > 0)?;
    // A fast link that has become slow gives both of its ends one too many.
    let (fallen, slower): (Vec<Pair>, Vec<Pair>) =
        pairs[cut..].iter().partition(|((a, b), _)| found[a] > usual && found[b] > usual);
    let is_design = degrees(&slower).values().all(|&degree| degree == usual);
    is_design.then(|| [[&pairs[..cut], &fallen].concat(), slower])
}
