//! Ordered sets and maps from iterators.
//!
//! `from_iter` and `collect` sort their items first, and so compile a sort for each type of item,
//! which adds seconds to the build.

use std::collections::{BTreeMap, BTreeSet};

pub fn set_of<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

/// Of pairs with one key, the last counts.
pub fn map_of<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, V> {
    let mut map = BTreeMap::new();
    map.extend(pairs);
    map
}
