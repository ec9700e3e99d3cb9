//! The verdicts of `msccl check` as text, JSON Lines and JUnit XML. A file is a case.

use std::time::Duration;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;
use serde_json::{Value, json};

use super::json::FORMAT_VERSION;
use crate::model::{Collective, ErrCode, Named, counted, named_enum, printable};

named_enum! {
    /// In rising order of badness.
    pub enum Soundness: "verdict" {
        Sound = "sound",
        /// No error was found, but the file could not be verified.
        Unproved = "unproved",
        Unsound = "unsound",
        Unreadable = "unreadable",
    }
}

impl Soundness {
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Sound => ErrCode::Success as u8,
            Self::Unproved | Self::Unsound => ErrCode::Fail as u8,
            Self::Unreadable => super::could_not_run_code(),
        }
    }
}

#[derive(Serialize)]
pub struct Remark {
    pub severity: &'static str,
    pub kind: &'static str,
    pub line: Option<u32>,
    pub rank: Option<u32>,
    pub block: Option<u32>,
    pub step: Option<u32>,
    pub message: String,
}

pub struct CheckedFile {
    pub path: String,
    pub soundness: Soundness,
    /// What the file is an algorithm for.
    pub description: Option<String>,
    /// The errors come first.
    pub remarks: Vec<Remark>,
    /// The kinds of which there are more than `remarks` holds.
    pub cut_short: Vec<&'static str>,
    pub deadlock_above: Option<u64>,
    pub elapsed: Duration,
}

impl CheckedFile {
    /// The lines have a compiler's form, so that editors can jump to them.
    pub fn text(&self) -> String {
        let mut lines: Vec<String> = self.remarks.iter().map(|remark| self.line(remark)).collect();
        if !self.cut_short.is_empty() {
            lines.push(format!("{}: more are not shown: {}", self.path, self.cut_short.join(", ")));
        }
        let description =
            self.description.as_ref().map_or(String::new(), |text| format!(" ({text})"));
        lines.push(format!("{}: {}{description}", self.path, self.soundness));
        lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }

    fn line(&self, remark: &Remark) -> String {
        let line = remark.line.map_or(String::new(), |line| format!(":{line}"));
        format!("{}{line}: {}[{}]: {}", self.path, remark.severity, remark.kind, remark.message)
    }

    fn headline(&self) -> Option<String> {
        let first = self.remarks.first().filter(|_| self.soundness != Soundness::Sound);
        first.map(|remark| printable(&self.line(remark)))
    }

    fn json(&self) -> Value {
        json!({
            "event": "case",
            "id": self.path,
            "status": if self.soundness == Soundness::Sound { "success" } else { "fail" },
            "seconds": self.elapsed.as_secs_f64(),
            "verdict": self.soundness,
            "message": self.headline(),
            "deadlock_above": self.deadlock_above,
            "findings": self.remarks,
            "cut_short": self.cut_short,
        })
    }

    fn test_case(&self) -> TestCase {
        let status = self.headline().map_or(TestCaseStatus::success(), |headline| {
            let is_read = self.soundness != Soundness::Unreadable;
            let kind = if is_read { NonSuccessKind::Failure } else { NonSuccessKind::Error };
            let mut status = TestCaseStatus::non_success(kind);
            status
                .set_type(self.remarks[0].kind)
                .set_message(headline)
                .set_description(self.text());
            status
        });
        let mut case = TestCase::new(printable(&self.path), status);
        case.set_classname("msccl").set_time(self.elapsed).set_system_out(self.text());
        case
    }
}

/// An overlap or a gap between the files of a folder. It changes no verdict.
#[derive(Serialize)]
pub struct FolderNote {
    pub folder: String,
    pub collective: Collective,
    pub ranks: u32,
    pub in_place: bool,
    pub min_bytes: u64,
    /// `None` if there is no end.
    pub max_bytes: Option<u64>,
    /// Empty for a gap.
    pub files: Vec<String>,
}

impl FolderNote {
    fn kind(&self) -> &'static str {
        if self.files.is_empty() { "gap" } else { "overlap" }
    }

    pub fn text(&self) -> String {
        let Self { folder, collective, min_bytes, .. } = self;
        let sizes = match self.max_bytes {
            None => format!("{min_bytes} bytes and more"),
            Some(max_bytes) if max_bytes == *min_bytes => format!("exactly {min_bytes} bytes"),
            Some(max_bytes) => format!("{min_bytes} to {max_bytes} bytes"),
        };
        let claim = match self.files.split_last() {
            None => format!("no file claims {sizes}"),
            Some((last, others)) => format!("{} and {last} claim {sizes}", others.join(", ")),
        };
        let (kind, ranks) = (self.kind(), counted(self.ranks.into(), "rank"));
        let placement = if self.in_place { "in place" } else { "out of place" };
        printable(&format!("{folder}: note[{kind}]: {collective}, {ranks}, {placement}: {claim}"))
    }

    fn json(&self) -> Value {
        json!({"event": "note", "message": self.text(), self.kind(): self})
    }
}

pub struct Verdicts {
    pub files: Vec<CheckedFile>,
    pub notes: Vec<FolderNote>,
    pub target: Option<&'static str>,
}

impl Verdicts {
    pub fn worst(&self) -> Soundness {
        self.files.iter().map(|file| file.soundness).max().unwrap_or(Soundness::Unreadable)
    }

    fn count(&self, soundness: Soundness) -> usize {
        self.files.iter().filter(|file| file.soundness == soundness).count()
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.files.iter().map(|file| file.elapsed).sum()
    }

    pub fn summary(&self) -> String {
        let counts = Soundness::ALL.iter().map(|&soundness| (self.count(soundness), soundness));
        let counts = counts.filter(|&counted| counted != (0, Soundness::Unproved));
        let counts = Vec::from_iter(counts.map(|(count, word)| format!("{count} {word}")));
        format!("{}: {}", counted(self.files.len() as u64, "file"), counts.join(", "))
    }

    pub(super) fn json(&self) -> impl Iterator<Item = Value> {
        let start = json!({
            "event": "start",
            "format": FORMAT_VERSION,
            "cclcheck": env!("CARGO_PKG_VERSION"),
            "target": self.target,
            "cases": self.files.len(),
        });
        let counts = Soundness::ALL.iter().map(|&it| (it.to_string(), json!(self.count(it))));
        let end = json!({
            "event": "end",
            "verdict": self.worst(),
            "exit_code": self.worst().exit_code(),
            "counts": serde_json::Map::from_iter(counts),
            "not_reached": 0,
            "seconds": self.elapsed().as_secs_f64(),
        });
        let (cases, notes) = (self.files.iter().map(CheckedFile::json), self.notes.iter());
        [start].into_iter().chain(cases).chain(notes.map(FolderNote::json)).chain([end])
    }

    pub(super) fn junit(&self) -> TestSuite {
        let mut suite = TestSuite::new("msccl");
        suite
            .set_time(self.elapsed())
            .add_test_cases(self.files.iter().map(CheckedFile::test_case));
        if !self.notes.is_empty() {
            suite
                .set_system_out(Vec::from_iter(self.notes.iter().map(FolderNote::text)).join("\n"));
        }
        suite
    }
}
