//! What the checker found.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::named_enum;

/// One mistake in a generator repeats on every rank, and more of it tell nothing new.
const KEPT_OF_A_KIND: usize = 8;

named_enum! {
    pub enum Severity: "severity" {
        Error = "error",
        Warning = "warning",
        Note = "note",
    }
}

named_enum! {
    pub enum Kind: "finding" {
        Header = "header",
        Connection = "connection",
        Unmatched = "unmatched",
        Dependence = "dependence",
        OutOfRange = "out-of-range",
        Deadlock = "deadlock",
        Race = "race",
        Unwritten = "unwritten",
        InputWrite = "input-write",
        WrongResult = "wrong-result",
        Unproved = "unproved",
        Refused = "refused",
        Form = "form",
        Order = "reduction-order",
        LatentDeadlock = "latent-deadlock",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Place {
    pub line: u32,
    pub rank: Option<u32>,
    pub block: Option<u32>,
    /// The position in the block, from 0.
    pub step: Option<u32>,
}

impl Place {
    pub fn line(line: u32) -> Self {
        Self { line, ..Self::default() }
    }

    pub fn rank(line: u32, rank: u32) -> Self {
        Self { rank: Some(rank), ..Self::line(line) }
    }

    /// For a place that another one's message mentions.
    pub fn with_line(self) -> String {
        format!("{self} (line {})", self.line)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("rank", self.rank), ("block", self.block), ("step", self.step)];
        let words = parts.iter().filter_map(|&(name, number)| Some(format!("{name} {}", number?)));
        f.write_str(&words.collect::<Vec<_>>().join(" "))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub message: String,
}

impl Finding {
    pub fn severity(&self) -> Severity {
        match self.kind {
            Kind::Form | Kind::Order => Severity::Warning,
            Kind::LatentDeadlock => Severity::Note,
            _ => Severity::Error,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Errors first.
    pub findings: Vec<Finding>,
    /// The kinds of which there are more than `findings` holds.
    pub cut_short: BTreeSet<Kind>,
    /// The largest call in bytes up to which none deadlocks, whether or not the file admits more.
    /// `None` if there is no such limit, or if other errors kept the file from being run.
    pub deadlock_above: Option<u64>,
    /// The root that a rooted collective has built in.
    pub root: Option<u32>,
}

impl Report {
    pub fn is_sound(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity() != Severity::Error)
    }

    /// Whether nothing is wrong with the file, as far as it could be verified.
    pub fn is_only_unproved(&self) -> bool {
        let mut errors = self.findings.iter().filter(|it| it.severity() == Severity::Error);
        !self.is_sound() && errors.all(|finding| finding.kind == Kind::Unproved)
    }

    pub(super) fn add(&mut self, kind: Kind, place: Place, message: impl FnOnce() -> String) {
        if self.is_full(kind) {
            return;
        }
        let finding = Finding { kind, place, message: message() };
        // A step gets one finding of a kind, however many chunks and placements it has.
        let repeats = |other: &Finding| {
            *other == finding
                || (place.step.is_some() && (other.kind, other.place) == (kind, place))
        };
        if self.findings.iter().any(repeats) {
            return;
        }
        let kept = self.findings.iter().filter(|other| other.kind == kind).count();
        // Refusals come one for each rule, and all of them matter.
        if kept < KEPT_OF_A_KIND || kind == Kind::Refused {
            self.findings.push(finding);
        } else {
            self.cut_short.insert(kind);
        }
    }

    pub(super) fn is_full(&self, kind: Kind) -> bool {
        self.cut_short.contains(&kind)
    }
}
