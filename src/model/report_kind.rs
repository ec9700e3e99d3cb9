//! Tells a report from a file that must not be written over.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::named_enum;

/// Near the start of every page.
pub const HTML_MARK: &str = r#"<meta name="generator" content="cclcheck">"#;

named_enum! {
    pub enum ReportKind: "report" {
        Junit = "JUnit",
        Json = "JSON",
        Html = "HTML",
    }
}

fn start_of(path: &Path) -> Option<String> {
    let mut start = Vec::new();
    // Opening a pipe would wait for its writer.
    File::open(Some(path).filter(|path| path.is_file())?)
        .ok()?
        .take(256)
        .read_to_end(&mut start)
        .ok()?;
    Some(String::from_utf8_lossy(&start).into_owned())
}

/// Whether it is what a run itself wrote, which cannot be made again from other files.
pub fn is_original_result(path: &Path) -> bool {
    let is_original =
        |it: String| it.starts_with(r#"{"event":"start""#) && !it.contains(r#""merged":true"#);
    start_of(path).is_some_and(is_original)
}

impl ReportKind {
    /// Any JUnit file counts, as gtest may have left one in the same place.
    pub fn of_file(path: &Path) -> Option<Self> {
        let start = start_of(path)?;
        let root = start.split_once("?>").map_or(&*start, |(_, rest)| rest).trim_start();
        [
            (Self::Junit, root.starts_with("<testsuite")),
            (Self::Json, start.starts_with(r#"{"event":"#)),
            (Self::Html, start.starts_with("<!DOCTYPE") && start.contains(HTML_MARK)),
        ]
        .into_iter()
        .find_map(|(kind, fits)| fits.then_some(kind))
    }
}
