//! Values that flags and variables share.

use std::path::Path;

use super::gtest::Shard;
use crate::model::{LibraryChoice, MAX_RANKS, Named};
use crate::suite::parse_number;

pub fn items(text: &str) -> Result<Vec<&str>, String> {
    let is_separator = |c: char| c == ',' || c == ';' || c.is_whitespace();
    let items: Vec<&str> = text.split(is_separator).filter(|item| !item.is_empty()).collect();
    if items.is_empty() { Err("the list is empty".to_owned()) } else { Ok(items) }
}

fn without_repeats<T: PartialEq>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    values.into_iter().fold(Vec::new(), |mut kept, value| {
        if !kept.contains(&value) {
            kept.push(value);
        }
        kept
    })
}

/// `f32, ncclInt8;half`, or `all`.
pub fn names<T: Named + PartialEq>(text: &str) -> Result<Vec<T>, String> {
    let values = items(text)?.into_iter().map(|item| match item {
        all if all.eq_ignore_ascii_case("all") => Ok(T::ALL.to_vec()),
        name => T::from_name(name).map(|value| vec![value]),
    });
    Ok(without_repeats(values.collect::<Result<Vec<_>, _>>()?.into_iter().flatten()))
}

/// `2,3,8` or `1-9`.
pub fn rank_counts(text: &str) -> Result<Vec<u32>, String> {
    numbers(text, 1, "rank count")
}

fn numbers(text: &str, least: u64, kind: &str) -> Result<Vec<u32>, String> {
    let count = |word: &str| match parse_number(word) {
        Ok(count) if (least..=MAX_RANKS.into()).contains(&count) => Ok(count as u32),
        _ => Err(format!("`{word}` is not a {kind} (valid: {least} to {MAX_RANKS})")),
    };
    let range = |item: &str| match item.split_once('-').filter(|(first, _)| !first.is_empty()) {
        None => count(item).map(|count| count..=count),
        Some((first, last)) => Some(count(first)?..=count(last)?)
            .filter(|range| !range.is_empty())
            .ok_or_else(|| format!("the range `{item}` is empty")),
    };
    let ranges = items(text)?.into_iter().map(range).collect::<Result<Vec<_>, _>>()?;
    Ok(without_repeats(ranges.into_iter().flatten()))
}

/// `0,2,3` or `4-7`.
pub fn device_numbers(text: &str) -> Result<Vec<u32>, String> {
    numbers(text, 0, "device number")
}

/// `2/3`, counting from 1.
pub fn shard(text: &str) -> Result<Shard, String> {
    let number = |word: &str| word.trim().parse::<usize>().ok();
    match text.split_once('/').map(|(index, total)| (number(index), number(total))) {
        Some((Some(index), Some(total))) if (1..=total).contains(&index) => {
            Ok(Shard { index: index - 1, total })
        }
        _ => Err("valid: I/N with I from 1 to N, such as 2/3".to_owned()),
    }
}

/// A name that is no file here is left to the dynamic loader to find.
pub fn library_choice(text: &str) -> Result<LibraryChoice, String> {
    match text {
        "" => Err("the library's name is empty".to_owned()),
        name if name.eq_ignore_ascii_case("reference") => Ok(LibraryChoice::Reference),
        name if !name.contains('/') && Path::new(name).is_file() => {
            Ok(LibraryChoice::Path(format!("./{name}")))
        }
        name => Ok(LibraryChoice::Path(name.to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Datatype;

    #[test]
    fn lists_take_commas_semicolons_spaces_and_any_spelling() {
        let expected = vec![Datatype::F32, Datatype::I8, Datatype::F16];
        assert_eq!(names(" float, ncclInt8;HALF fp32,"), Ok(expected));
        assert_eq!(rank_counts("8; 1-3,2"), Ok(vec![8, 1, 2, 3]));
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["", ";", "0", "-1", "3-2", "2x", "1025", "2.5"] {
            assert!(rank_counts(text).is_err(), "{text}");
        }
        assert!(names::<Datatype>("f32,f33").unwrap_err().contains("`f33`"));
    }
}
