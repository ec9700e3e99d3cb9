//! The values that keys take: words, flags, numbers and ranges.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::RangeInclusive;

use super::keys::Mapping;
use super::setting::Pick;
use super::tree::{Kind, MAX_VALUES, Node, Problem, too_many_values};
use super::{Key, RankCount, Setting, parse_number};
use crate::model::{MAX_COUNT, MAX_RANKS, Mode, Named, fold, nearest, unknown_word};

pub const MAX_OFFSET: u32 = 1 << 20;
pub const MAX_STREAMS: u32 = 1024;
pub const MAX_REPEATS: u32 = 1_000_000_000;

impl Node {
    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Problem> {
        parse(self.text()?.trim()).map_err(|message| self.problem(message))
    }

    /// A list whose items may each stand for several values. A repeated value counts once.
    pub fn read_list<T: Clone + Eq + Hash>(
        &self,
        parse: impl Fn(&str) -> Result<Vec<T>, String>,
    ) -> Result<Vec<T>, Problem> {
        let mut values = Vec::new();
        for leaf in self.leaves()? {
            values.extend(leaf.read(&parse)?);
        }
        Ok(distinct(values))
    }
}

pub fn distinct<T: Clone + Eq + Hash>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut known = HashSet::new();
    values.into_iter().filter(|value| known.insert(value.clone())).collect()
}

pub fn is_all(text: &str) -> bool {
    text.trim().eq_ignore_ascii_case("all")
}

pub fn words<T: Named>(text: &str) -> Result<Vec<T>, String> {
    if is_all(text) { Ok(T::ALL.to_vec()) } else { Ok(vec![T::from_name(text)?]) }
}

pub fn words_or_none<T: Named>(text: &str) -> Result<Vec<Option<T>>, String> {
    if matches!(fold(text).as_str(), "none" | "no" | "off" | "false") {
        return Ok(vec![None]);
    }
    Ok(words(text)?.into_iter().map(Some).collect())
}

pub fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(unknown("flag value", text, &["true", "false"])),
    }
}

pub fn flags(text: &str) -> Result<Vec<bool>, String> {
    let both = is_all(text) || text.eq_ignore_ascii_case("both");
    Ok(if both { vec![false, true] } else { vec![flag(text)?] })
}

pub fn unknown(kind: &str, text: &str, valid: &[&str]) -> String {
    unknown_word(kind, text, nearest(text, valid.iter().copied()), valid)
}

pub fn number_in(text: &str, range: RangeInclusive<u32>) -> Result<u32, String> {
    let number = u32::try_from(parse_number(text)?).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| {
        format!("`{text}` is outside the limits of {} to {}", range.start(), range.end())
    })
}

pub fn count(text: &str) -> Result<u64, String> {
    let count = Some(parse_number(text)?).filter(|&count| count <= MAX_COUNT);
    if text.trim_end().ends_with(['b', 'B']) && !text.contains(['x', 'X']) {
        return Err(format!(
            "`{text}` reads as bytes, but a count is in elements: divide by the type's size, as 1MiB of bf16 is 512Ki"
        ));
    }
    count.ok_or_else(|| format!("count `{text}` is above the limit of 2^40 elements"))
}

pub fn rank_count(text: &str) -> Result<RankCount, String> {
    match fold(text).as_str() {
        "max" => Ok(RankCount::Max),
        "each" => Ok(RankCount::Each),
        word if word.starts_with(char::is_alphabetic) => {
            Err(unknown("rank count", text, &["max", "each", "a number"]))
        }
        _ => number_in(text, 1..=MAX_RANKS).map(RankCount::Exactly),
    }
}

/// `threads/r3` or `single/max`.
pub fn mode_and_ranks(text: &str) -> Result<(Mode, RankCount), String> {
    let (mode, ranks) = text
        .split_once('/')
        .ok_or_else(|| format!("`{text}` is not a layout such as threads/r3 or single/max"))?;
    Ok((Mode::from_name(mode)?, rank_count(ranks.strip_prefix(['r', 'R']).unwrap_or(ranks))?))
}

fn pick(text: &str, kind: &str, valid: &[&str]) -> Result<Pick, String> {
    match fold(text).as_str() {
        "first" => Ok(Pick::Rank(0)),
        "last" => Ok(Pick::Last),
        "each" | "all" => Ok(Pick::Each),
        word if word.starts_with(char::is_alphabetic) => Err(unknown(kind, text, valid)),
        _ => number_in(text, 0..=MAX_RANKS - 1).map(Pick::Rank),
    }
}

pub fn roots(text: &str) -> Result<Vec<Pick>, String> {
    Ok(vec![pick(text, "root", &["last", "each", "a number"])?])
}

/// With none, a ring.
pub fn peers(text: &str) -> Result<Vec<Option<Pick>>, String> {
    Ok(vec![match fold(text).as_str() {
        "ring" => None,
        "self" => Some(Pick::Own),
        _ => Some(pick(text, "peer", &["ring", "self", "last", "each", "a number"])?),
    }])
}

pub fn counts(text: &str) -> Result<Vec<u64>, String> {
    Ok(vec![count(text)?])
}

pub fn within(range: RangeInclusive<u32>) -> impl FnOnce(&str) -> Result<Vec<u32>, String> {
    |text| Ok(vec![number_in(text, range)?])
}

pub fn percentages(text: &str) -> Result<Vec<u32>, String> {
    within(0..=100)(text.trim_end_matches('%'))
}

/// The values of one item in the list of an axis.
pub fn axis_item(key: Key, item: &Node) -> Result<Vec<Setting>, Problem> {
    match (key, &item.kind) {
        (Key::Count, Kind::Map(_)) => Ok(range(item)?.into_iter().map(Setting::Count).collect()),
        _ => item.read(|text| key.settings(text)),
    }
}

/// The one value that a call gives a key.
pub fn call_setting(key: Key, node: &Node) -> Result<Setting, Problem> {
    if key == Key::Stream {
        return node.read(|text| number_in(text, 0..=MAX_STREAMS - 1)).map(Setting::Stream);
    }
    let values = match node.items()? {
        [item] => item.read(|text| key.settings(text))?,
        _ => Vec::new(),
    };
    match values[..] {
        [value] if value.pick() != Some(Pick::Each) => Ok(value),
        _ => Err(node.problem(format!("a call takes one value; list several `{key}` on the test"))),
    }
}

/// `{from: 4, to: 1Mi, factor: 2, neighbours: true}` or `{from: 0, to: 100, step: 5}`.
fn range(node: &Node) -> Result<Vec<u64>, Problem> {
    let fields = node.fields(&Mapping::Range.keys())?;
    let number = |key| fields.get(&key).map(|node| node.read(count)).transpose();
    let (Some(from), Some(to)) = (number(Key::From)?, number(Key::To)?) else {
        return Err(node.problem("a range needs `from` and `to`"));
    };
    let (step, factor) = match (number(Key::Step)?, number(Key::Factor)?) {
        (Some(_), Some(_)) => {
            return Err(node.problem("a range takes `step` or `factor`, not both"));
        }
        (None, Some(factor)) => (0, factor),
        (step, None) => (step.unwrap_or(1), 1),
    };
    let next = |&count: &u64| Some(count.saturating_mul(factor).saturating_add(step));
    if from > to || next(&from) <= Some(from) {
        return Err(node.problem(format!("the range never gets from {from} to {to}")));
    }
    let reach = u64::from(fields.get(&Key::Neighbours).map_or(Ok(false), |node| node.read(flag))?);
    let counts: Vec<u64> = std::iter::successors(Some(from), next)
        .take_while(|&count| count <= to)
        .flat_map(|count| count.saturating_sub(reach)..=count + reach)
        .take(MAX_VALUES + 1)
        .collect();
    if counts.last().is_some_and(|&count| count > MAX_COUNT) {
        return Err(node.problem("a neighbour is above the limit of 2^40 elements"));
    }
    if counts.len() > MAX_VALUES { Err(node.problem(too_many_values())) } else { Ok(counts) }
}
