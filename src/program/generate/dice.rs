//! Seeded choices.

use crate::model::derive_key;

pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = derive_key(self.0, 0);
        self.0 % limit
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.below(values.len() as u64) as usize]
    }

    pub fn weighted<T: Copy>(&mut self, values: &[(u64, T)]) -> T {
        let mut left = self.below(values.iter().map(|(weight, _)| weight).sum());
        let is_hit =
            |(weight, _): &&(u64, T)| left.checked_sub(*weight).map(|rest| left = rest).is_none();
        values.iter().find(is_hit).expect("the draw is below the sum").1
    }

    /// Small sizes as often as large ones, and half of them next to a power of two.
    pub fn count(&mut self) -> u64 {
        let bits = if self.one_in(8) { 21 } else { 15 };
        let power = 1 << self.below(bits);
        if self.one_in(2) { power + self.below(3) - 1 } else { self.below(2 * power) }
    }
}
