//! gtest's ways of choosing tests and naming its report.

use std::path::PathBuf;

use crate::model::matches_wildcard;

/// `POSITIVE[-NEGATIVE]`, each a list of wildcard patterns separated by `:`.
fn halves(filter: &str) -> (&str, &str) {
    match filter.split_once('-') {
        Some(("", negative)) => ("*", negative),
        parts => parts.unwrap_or((filter, "")),
    }
}

fn any_matches(patterns: &str, test: &str) -> bool {
    // Upstream renamed AllToAll, and filters with either name are in use.
    let names = [test.replace("AlltoAll", "AllToAll"), test.replace("AllToAll", "AlltoAll")];
    patterns.split(':').any(|pattern| names.iter().any(|name| matches_wildcard(pattern, name)))
}

pub fn filter_matches(filter: &str, test: &str) -> bool {
    let (positive, negative) = halves(filter);
    any_matches(positive, test) && !any_matches(negative, test)
}

/// The positive patterns that match none of the tests.
pub fn idle_patterns<'a>(filter: &'a str, tests: &[String]) -> Vec<&'a str> {
    let patterns = halves(filter).0.split(':').filter(|pattern| !pattern.is_empty());
    patterns.filter(|pattern| !tests.iter().any(|test| any_matches(pattern, test))).collect()
}

/// The file that `--gtest_output` names, or the folder, which ends in `/`.
pub fn output_path(text: &str) -> Result<PathBuf, String> {
    match text.split_once(':').unwrap_or((text, "")) {
        ("xml", "") => Ok("test_detail.xml".into()),
        ("xml", path) => Ok(path.into()),
        _ => Err("valid: xml, xml:FILE, xml:FOLDER/; for JSON use --json FILE".to_owned()),
    }
}

/// `None` leaves it to the terminal.
pub fn color(text: &str) -> Result<Option<bool>, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(None);
    }
    switch(text).map(Some).map_err(|_| "valid: yes, no, auto".to_owned())
}

pub fn switch(text: &str) -> Result<bool, String> {
    super::variables::switch(text)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: usize,
    pub total: usize,
}

impl Shard {
    pub fn from_environment() -> Result<Option<Self>, String> {
        let read = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let shard = Self::parse(read("GTEST_SHARD_INDEX"), read("GTEST_TOTAL_SHARDS"))?;
        // A test runner looks for this file to learn that the program understands shards.
        if let Some(path) = read("GTEST_SHARD_STATUS_FILE") {
            let touched = std::fs::File::options().create(true).append(true).open(&path);
            touched.map_err(|error| format!("cannot write {path}: {error}"))?;
        }
        Ok(shard)
    }

    fn parse(index: Option<String>, total: Option<String>) -> Result<Option<Self>, String> {
        let number = |text: &Option<String>| text.as_ref()?.trim().parse::<usize>().ok();
        match (number(&index), number(&total)) {
            _ if index.is_none() && total.is_none() => Ok(None),
            (Some(index), Some(total)) if index < total => Ok(Some(Self { index, total })),
            _ => Err(format!(
                "GTEST_SHARD_INDEX={} and GTEST_TOTAL_SHARDS={}: both must be set, with the index \
                 from 0 to one less than the total",
                index.unwrap_or_default(),
                total.unwrap_or_default()
            )),
        }
    }
}

/// As `--gtest_list_tests` prints them: each suite once, with its tests under it.
pub fn listing(tests: &[String]) -> String {
    let mut suites: Vec<(&str, String)> = Vec::new();
    for (suite, name) in tests.iter().filter_map(|test| test.split_once('.')) {
        match suites.iter_mut().find(|(known, _)| *known == suite) {
            Some((_, text)) => *text += &format!("  {name}\n"),
            None => suites.push((suite, format!("{suite}.\n  {name}\n"))),
        }
    }
    suites.into_iter().map(|(_, text)| text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filters_follow_gtest() {
        let matches = |filter| filter_matches(filter, "AllToAll.OutOfPlace");
        for filter in
            ["*", "AlltoAll.*", "Allto*", "Reduce.*:*.Out?fPlace", "-*Graph", "All*-*.InPlace"]
        {
            assert!(matches(filter), "{filter}");
        }
        for filter in ["", "AllToAll", "*.OutOf", "-AlltoAll.*", "*-Reduce.*:*Place", "alltoall.*"]
        {
            assert!(!matches(filter), "{filter}");
        }
    }

    #[test]
    fn a_shard_needs_both_numbers_in_range() {
        let parse = |index: Option<&str>, total: Option<&str>| {
            Shard::parse(index.map(str::to_owned), total.map(str::to_owned))
        };
        assert_eq!(parse(None, None), Ok(None));
        assert_eq!(parse(Some("1"), Some("2")), Ok(Some(Shard { index: 1, total: 2 })));
        assert!(parse(Some("2"), Some("2")).is_err() && parse(None, Some("2")).is_err());
    }
}
