//! A value for each element of a buffer, stored once for each stretch.

use std::ops::Range;

/// A value that stands for a stretch, and that can be cut.
pub trait Shift: Copy + PartialEq {
    /// What holds so many elements further on.
    fn shifted(self, by: u64) -> Self;
}

impl Shift for () {
    fn shifted(self, _: u64) {}
}

/// In ascending order, and without overlaps. There may be gaps.
#[derive(Clone)]
pub struct Ranges<T>(Vec<(Range<u64>, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Shift> Ranges<T> {
    /// The stretches within `range`, in order, with `None` for a gap.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, Option<T>)> + '_ {
        let (mut at, mut next) = (range.start, self.first_after(range.start));
        std::iter::from_fn(move || {
            if at >= range.end {
                return None;
            }
            let (end, value) = match self.0.get(next) {
                Some((own, value)) if own.start <= at => {
                    next += 1;
                    (own.end, Some(value.shifted(at - own.start)))
                }
                later => (later.map_or(range.end, |(own, _)| own.start), None),
            };
            Some((std::mem::replace(&mut at, end.min(range.end))..at, value))
        })
    }

    /// `None` makes a gap.
    pub fn set(&mut self, range: Range<u64>, value: Option<T>) {
        if range.is_empty() {
            return;
        }
        let first = self.first_after(range.start);
        let last = self.0.partition_point(|(own, _)| own.start < range.end);
        let covered = &self.0[first..last];
        let head = covered.first().filter(|(own, _)| own.start < range.start);
        let head = head.map(|(own, value)| (own.start..range.start, *value));
        let tail = covered.last().filter(|(own, _)| own.end > range.end);
        let tail =
            tail.map(|(own, value)| (range.end..own.end, value.shifted(range.end - own.start)));
        let middle = value.map(|value| (range, value));
        if first == self.0.len() {
            self.0.extend(middle);
        } else {
            self.0.splice(first..last, head.into_iter().chain(middle).chain(tail));
        }
    }

    fn first_after(&self, element: u64) -> usize {
        self.0.partition_point(|(own, _)| own.end <= element)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::derive_key;

    impl Shift for u64 {
        fn shifted(self, by: u64) -> Self {
            self + by
        }
    }

    #[test]
    fn it_agrees_with_a_value_for_each_element() {
        let (mut ranges, mut plain) = (Ranges::default(), [None; 40]);
        for turn in 0..2000 {
            let draw = |part| derive_key(turn, part) % 41;
            let span = |part| draw(part).min(draw(part + 1))..draw(part).max(draw(part + 1));
            let value = (draw(2) > 8).then_some(100 * turn);
            ranges.set(span(0), value);
            span(0).for_each(|at| plain[at as usize] = value.map(|it| it + at - span(0).start));
            let each = |(range, value): (Range<u64>, Option<u64>)| {
                (0..range.end - range.start).map(move |by| value.map(|it| it + by))
            };
            assert!(ranges.within(span(3)).flat_map(each).eq(span(3).map(|at| plain[at as usize])));
        }
    }
}
