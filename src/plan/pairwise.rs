//! Picks few cases of a space such that any two values that can meet do.
//!
//! Greedy: take a pair that has not met, then give each other factor the tuple that makes the most
//! new pairs. Ties are broken by a hash, so that each rank count gets other triples.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::model::derive_key;
use crate::suite::{Setting, Space, Tuple};

const MAX_VALUES: usize = 1500;
const MAX_PAIRS: usize = 200_000;

/// A factor's tuples, each as the numbers of its values.
type Factor = Vec<Vec<usize>>;

/// Rows as a branch and a case number in it, in the order of the full product.
pub fn cover(space: &Space, seed: u64) -> Result<Vec<(usize, u64)>, String> {
    let too_large =
        || format!("is over the limits of `pairwise`: {MAX_VALUES} values and {MAX_PAIRS} pairs");
    if space.branches.iter().any(|branch| branch.cases() == u64::MAX) {
        return Err(too_large());
    }
    let (values, branches) = number_values(space);
    if values > MAX_VALUES {
        return Err(too_large());
    }
    let mut pairs = Pairs::new(values, &branches);
    if pairs.open.iter().filter(|&&branches| branches != 0).count() / 2 > MAX_PAIRS {
        return Err(too_large());
    }
    let mut rows = Vec::new();
    for (a, b) in (0..values).flat_map(|a| (a + 1..values).map(move |b| (a, b))) {
        let possible = pairs.open[a * values + b];
        let key = derive_key(seed, rows.len() as u64);
        let new_pairs = |branch: usize| {
            let collective = branches[branch][0][0].iter();
            collective.map(|&c| pairs.is_open(c, a) + pairs.is_open(c, b)).sum::<u32>()
        };
        let best = (0..branches.len())
            .filter(|branch| possible >> branch & 1 == 1)
            .max_by_key(|&branch| (new_pairs(branch), derive_key(key, branch as u64)));
        if let Some(branch) = best {
            rows.push((branch, pairs.add_row(&branches[branch], [a, b], key)));
        }
    }
    rows.sort_unstable();
    Ok(rows)
}

/// Numbers the values, those of the longest axes first, because their pairs set the row count.
fn number_values(space: &Space) -> (usize, Vec<Vec<Factor>>) {
    let tuples = space.branches.iter().flat_map(|branch| branch.factors.iter().flatten());
    let (mut numbers, mut lengths) = (HashMap::new(), HashMap::new());
    let mut values: Vec<Setting> = Vec::new();
    for &value in tuples.flatten().flatten() {
        if numbers.insert(value, 0).is_none() {
            values.push(value);
            *lengths.entry(value.key()).or_insert(0) += 1;
        }
    }
    values.sort_by_key(|value| (Reverse(lengths[&value.key()]), value.key()));
    numbers.extend(values.iter().copied().zip(0..));
    let tuple = |tuple: &Tuple| tuple.iter().flatten().map(|value| numbers[value]).collect();
    let factor = |tuples: &Vec<Tuple>| tuples.iter().map(tuple).collect();
    (values.len(), space.branches.iter().map(|b| b.factors.iter().map(factor).collect()).collect())
}

struct Pairs {
    values: usize,
    /// For each two values that have yet to meet, a bit for each branch in which they can.
    open: Vec<u32>,
}

impl Pairs {
    fn new(values: usize, branches: &[Vec<Factor>]) -> Self {
        let mut open = vec![0; values * values];
        for (branch, factors) in branches.iter().enumerate() {
            let mut homes = vec![None; values];
            for (factor, tuples) in factors.iter().enumerate() {
                for tuple in tuples {
                    for &a in tuple {
                        homes[a] = Some(factor);
                        for &b in tuple.iter().filter(|&&b| b != a) {
                            open[a * values + b] |= 1 << branch;
                        }
                    }
                }
            }
            for (row, home) in open.chunks_mut(values).zip(&homes).filter(|(_, h)| h.is_some()) {
                for (pair, other) in row.iter_mut().zip(&homes) {
                    *pair |= u32::from(other.is_some() && other != home) << branch;
                }
            }
        }
        Self { values, open }
    }

    fn is_open(&self, a: usize, b: usize) -> u32 {
        u32::from(self.open[a * self.values + b] != 0)
    }

    /// Builds a case that holds both values of `pair`, closes its pairs and returns its number.
    fn add_row(&mut self, factors: &[Factor], pair: [usize; 2], key: u64) -> u64 {
        // For each value, how many new pairs it would make with the row so far.
        let mut gains = vec![0; self.values];
        let (mut row, mut number) = (pair.to_vec(), 0);
        pair.iter().for_each(|&value| self.add_gains(value, &mut gains));
        // One of the pair outweighs any number of new pairs.
        pair.iter().for_each(|&value| gains[value] += 1 << 16);
        for (tuples, part) in factors.iter().zip(0..) {
            let start = derive_key(key, part) as usize % tuples.len();
            let gain = |&index: &usize| match tuples[index][..] {
                [a, b] => gains[a] + gains[b] + self.is_open(a, b),
                ref tuple => tuple.iter().map(|&value| gains[value]).sum(),
            };
            let best = (start..tuples.len()).chain(0..start).max_by_key(gain).unwrap_or(start);
            number = number * tuples.len() as u64 + best as u64;
            for &value in tuples[best].iter().filter(|value| !pair.contains(value)) {
                self.add_gains(value, &mut gains);
                row.push(value);
            }
        }
        for &a in &row {
            row.iter().for_each(|&b| self.open[a * self.values + b] = 0);
        }
        number
    }

    fn add_gains(&self, value: usize, gains: &mut [u32]) {
        let pairs = &self.open[value * self.values..][..self.values];
        gains.iter_mut().zip(pairs).for_each(|(gain, &open)| *gain += u32::from(open != 0));
    }
}
