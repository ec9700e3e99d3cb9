//! Opens the report files.

use std::path::{Path, PathBuf};

use super::arguments::ReportArguments;
use crate::config::gtest;
use crate::report::{Html, JsonLines, Junit, ReportFile, Reports};

/// Comes before anything else can fail, so that no older report outlives a failed start.
pub fn open(
    reports: &mut Reports,
    arguments: &ReportArguments,
    gtest_output: Option<&Path>,
    inputs: &[PathBuf],
) -> Result<(), String> {
    if super::cluster::is_follower() {
        return Ok(());
    }
    let mut taken = inputs.to_vec();
    let mut create = |path: &Path| {
        let is_same = |other: &PathBuf| {
            path.is_file()
                && path
                    .canonicalize()
                    .is_ok_and(|own| other.canonicalize().is_ok_and(|other| own == other))
        };
        if taken.iter().any(is_same) {
            return Err(std::io::Error::other(format!(
                "{} is already in use in this command",
                path.display()
            )));
        }
        taken.push(path.to_owned());
        ReportFile::create(path)
    };
    if let Some(folder) = gtest_output.and_then(Path::parent) {
        // gtest makes the folder. If that fails, so does creating the file, with the reason.
        let _ = std::fs::create_dir_all(folder);
    }
    let mut results = Vec::new();
    for path in arguments.junit.as_deref().into_iter().chain(gtest_output) {
        results.push(create(path).and_then(Junit::new).map(|junit| reports.add(junit)));
    }
    if let Some(path) = &arguments.json {
        results.push(create(path).map(|file| reports.add(JsonLines(file))));
    }
    if let Some(path) = &arguments.html {
        results.push(create(path).and_then(Html::new).map(|html| reports.add(html)));
    }
    results.into_iter().try_for_each(|result| result.map_err(|error| error.to_string()))
}

/// After a mistyped flag, the reports that the command names must not show an older run's result.
pub fn spoil_after_usage_error(reason: &str) {
    let words = super::arguments::with_gtest_variables();
    let value_of = |flag: &str| {
        let joined =
            words.iter().find_map(|word| word.to_str()?.strip_prefix(flag)?.strip_prefix('='));
        let apart = words.windows(2).find(|pair| pair[0] == flag).and_then(|pair| pair[1].to_str());
        joined.or(apart)
    };
    // The command was not understood, so only a file that is plainly a report is touched.
    let report = |path: PathBuf| {
        let mut start = [0; 256];
        let length = std::io::Read::read(&mut std::fs::File::open(&path).ok()?, &mut start).ok()?;
        let start = String::from_utf8_lossy(&start[..length]);
        let is_markup = start.contains("<testsuites") || start.contains(Html::MARK);
        (is_markup || start.starts_with("{\"event\"")).then_some(path)
    };
    let named =
        |flag| value_of(flag).map(PathBuf::from).filter(|path| path.is_file()).and_then(report);
    let arguments =
        ReportArguments { junit: named("--junit"), json: named("--json"), html: named("--html") };
    let gtest_output = value_of("--gtest_output").and_then(|text| gtest::output_path(text).ok());
    let gtest_output = gtest_output.filter(|path| path.is_file()).and_then(report);
    let mut reports = Reports::default();
    let _ = open(&mut reports, &arguments, gtest_output.as_deref(), &[]);
    reports.could_not_run(reason);
}
