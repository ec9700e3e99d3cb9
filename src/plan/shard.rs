//! Divides a plan among CI agents.

use std::ops::Range;

/// Whole layouts are shared out if no shard then has more than this times its share.
const EVEN_ENOUGH: f64 = 1.25;

/// The positions in the plan that shard `index` of `total` takes, given each layout's case count.
///
/// Starting a layout is the cost to avoid, so layouts stay whole where that comes out even.
/// Otherwise the plan is cut into equal stretches, which splits at most `total - 1` layouts.
pub fn positions(layout_sizes: &[u64], index: usize, total: usize) -> Vec<Range<u64>> {
    let mut end = 0;
    let mut layouts: Vec<Range<u64>> = layout_sizes
        .iter()
        .map(|size| {
            end += size;
            end - size..end
        })
        .collect();
    if total <= layouts.len() {
        layouts.sort_by_key(|layout| std::cmp::Reverse(layout.end - layout.start));
        let mut shards = vec![(0, Vec::new()); total];
        for layout in layouts {
            if let Some((load, own)) = shards.iter_mut().min_by_key(|(load, _)| *load) {
                *load += layout.end - layout.start;
                own.push(layout);
            }
        }
        let share = end as f64 / total as f64;
        if shards
            .iter()
            .all(|&(load, _)| (share / EVEN_ENOUGH..=share * EVEN_ENOUGH).contains(&(load as f64)))
        {
            return shards.swap_remove(index).1;
        }
    }
    let cut = |shard: usize| (u128::from(end) * shard as u128 / total as u128) as u64;
    std::iter::once(cut(index)..cut(index + 1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::derive_key;

    #[test]
    fn equal_layouts_stay_whole() {
        assert_eq!(positions(&[10, 11, 10, 9], 0, 2), [10..21, 31..40]);
    }

    #[test]
    fn shards_cover_every_case_once_and_evenly() {
        for key in 0..300 {
            let sizes: Vec<u64> =
                (0..1 + key % 9).map(|layout| 1 + derive_key(key, layout) % 200).collect();
            let (cases, total) = (sizes.iter().sum::<u64>(), 1 + key as usize % 7);
            let mut all = Vec::new();
            for index in 0..total {
                let own: Vec<u64> = positions(&sizes, index, total).into_iter().flatten().collect();
                assert!(own.len() as f64 <= cases as f64 / total as f64 * EVEN_ENOUGH + 1.0);
                all.extend(own);
            }
            all.sort();
            assert!(all.into_iter().eq(0..cases));
        }
    }
}
