//! Finds the loops in a job's rounds, each of which is known by a hash.

use std::ops::Range;

/// A longer stretch is searched for loops of its own, and then cut.
const MOST_IN_A_BLOCK: usize = 100;
const LONGEST_LOOP: usize = 20_000;
/// From how many places of a long stretch a loop is looked for.
const ANCHORS: usize = 32;
/// Comparisons, after which what is left is only cut.
const EFFORT: usize = 400_000_000;

/// Rounds that the job made so many times. In a loop inside a loop, those are not all in a row.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub rounds: Range<usize>,
    pub times: u64,
}

/// In the job's order.
pub fn fold(rounds: &[u64]) -> Vec<Block> {
    let (mut blocks, mut effort) = (Vec::new(), EFFORT);
    // Each with whether it may yet be searched. The last is the earliest.
    let mut open = vec![(Block { rounds: 0..rounds.len(), times: 1 }, true)];
    while let Some((Block { rounds: Range { start, end }, times }, may_search)) = open.pop() {
        match may_search.then(|| longest_loop(&rounds[start..end], &mut effort)).flatten() {
            Some((run, period)) => {
                let (first, turns) = (start + run.start, run.len() / period);
                open.push((Block { rounds: first + turns * period..end, times }, true));
                let body = Block { rounds: first..first + period, times: times * turns as u64 };
                open.push((body, period > MOST_IN_A_BLOCK));
                open.push((Block { rounds: start..first, times }, true));
            }
            None => blocks.extend(
                (start..end)
                    .step_by(MOST_IN_A_BLOCK)
                    .map(|first| Block { rounds: first..end.min(first + MOST_IN_A_BLOCK), times }),
            ),
        }
    }
    blocks
}

/// The longest stretch that repeats itself, and after how many rounds. One call made twice is no loop.
fn longest_loop(rounds: &[u64], effort: &mut usize) -> Option<(Range<usize>, usize)> {
    let mut best: Option<(Range<usize>, usize)> = None;
    let mut left = (64 * rounds.len() + 10_000).min(*effort);
    let (allowed, stride) =
        (left, if rounds.len() <= MOST_IN_A_BLOCK { 1 } else { rounds.len() / ANCHORS });
    for anchor in (0..rounds.len()).step_by(stride) {
        // Within a loop, a multiple of its period only finds it again.
        let known = best.as_ref().filter(|(run, _)| run.contains(&anchor));
        let mut twin = known.map_or(anchor + 1, |(run, _)| run.end);
        while left > 0 && twin < rounds.len().min(anchor + LONGEST_LOOP) {
            let (period, is_same) = (twin - anchor, |(a, b): &(&u64, &u64)| a == b);
            let after = rounds[anchor..].iter().zip(&rounds[twin..]).take_while(is_same).count();
            let backwards = rounds[..anchor].iter().rev().zip(rounds[..twin].iter().rev());
            let before = if after == 0 { 0 } else { backwards.take_while(is_same).count() };
            let run = anchor - before..twin + after;
            left = left.saturating_sub(1 + before + after);
            let is_loop = run.len() >= (2 * period).max(3);
            twin = if is_loop { run.end } else { twin + 1 };
            if is_loop && best.as_ref().is_none_or(|(other, _)| run.len() > other.len()) {
                best = Some((run, period));
            }
        }
    }
    *effort -= allowed - left;
    best
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn folded(rounds: &[u64]) -> Vec<(&[u64], u64)> {
        fold(rounds).into_iter().map(|block| (&rounds[block.rounds], block.times)).collect()
    }

    #[test]
    fn the_training_step_wins_over_the_loops_inside_it() {
        let rounds = [vec![8, 9], [1, 2, 2, 2, 3].repeat(1000), vec![1, 7]].concat();
        let blocks: [(&[u64], u64); 3] = [(&[8, 9], 1), (&[1, 2, 2, 2, 3], 1000), (&[1, 7], 1)];
        assert_eq!(folded(&rounds), blocks);
    }

    #[test]
    fn a_long_step_has_its_layers_folded_too() {
        let rounds = [vec![1], [2, 3].repeat(80), vec![4]].concat().repeat(50);
        let blocks: [(&[u64], u64); 3] = [(&[1], 50), (&[2, 3], 4000), (&[4], 50)];
        assert_eq!(folded(&rounds), blocks);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_round_is_counted_once(parts in prop::collection::vec((prop::collection::vec(0..4u64, 1..130), 1..5usize), 0..5)) {
            let rounds = Vec::from_iter(parts.iter().flat_map(|(body, times)| body.repeat(*times)));
            let mut unfolded = Vec::from_iter(folded(&rounds).iter().flat_map(|(body, times)| body.repeat(*times as usize)));
            let mut sorted = rounds.clone();
            sorted.sort_unstable();
            unfolded.sort_unstable();
            prop_assert_eq!(unfolded, sorted);
        }
    }
}
