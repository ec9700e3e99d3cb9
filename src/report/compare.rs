//! What changed between two runs, from their JSON Lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::json::FORMAT_VERSION;
use crate::model::{counted, printable};

const MAX_LINE_BYTES: u64 = 64 << 20;
const LISTED_OF_A_KIND: usize = 200;

/// In rising order of badness: of a case that ran several times, the worst counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Skip,
    Success,
    #[serde(skip)]
    NotRun,
    ExpectedFail,
    Fail,
    Timeout,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Line {
    Start {
        format: u32,
    },
    Case {
        id: String,
        status: Status,
        #[serde(default)]
        not_run: bool,
        message: Option<String>,
        reason: Option<String>,
        bench: Option<Speed>,
    },
    End {
        not_reached: u64,
    },
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Deserialize)]
struct Speed {
    median_us: f64,
    noise_us: f64,
}

#[derive(Default)]
pub struct RecordedRun {
    speeds: BTreeMap<String, Speed>,
    cases: BTreeMap<String, (Status, String)>,
    /// A run has started and not ended. Files joined with `cat` hold several.
    is_open: bool,
    is_cut_short: bool,
}

impl RecordedRun {
    pub fn read(path: &Path) -> Result<Self, String> {
        let name = path.display();
        let file = File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let (mut reader, mut run) = (BufReader::new(file), Self::default());
        for number in 1.. {
            let mut text = String::new();
            let place = |cause: &dyn std::fmt::Display| format!("{name}:{number}: {cause}");
            if (&mut reader)
                .take(MAX_LINE_BYTES)
                .read_line(&mut text)
                .map_err(|error| place(&error))?
                == 0
            {
                break;
            }
            let line = text.trim_start_matches('\u{feff}').trim();
            match serde_json::from_str(line) {
                _ if line.is_empty() => {}
                Ok(line) => run.take(line).map_err(|cause| place(&cause))?,
                // A killed run may end in the middle of a line.
                Err(error) if error.is_eof() && !text.ends_with('\n') => run.is_cut_short = true,
                Err(error) => return Err(place(&format!("not a line of --json output: {error}"))),
            }
        }
        run.is_cut_short |= run.is_open;
        if run.cases.is_empty() { Err(format!("{name} holds no case")) } else { Ok(run) }
    }

    fn take(&mut self, line: Line) -> Result<(), String> {
        match line {
            Line::Start { format } if format > FORMAT_VERSION => {
                return Err(format!(
                    "format {format} is from a newer cclcheck; this one reads {FORMAT_VERSION}"
                ));
            }
            Line::Start { .. } => self.is_cut_short |= std::mem::replace(&mut self.is_open, true),
            Line::End { not_reached } => {
                self.is_open = false;
                self.is_cut_short |= not_reached > 0;
            }
            Line::Case { id, status, not_run, message, reason, bench } => {
                self.speeds.extend(bench.map(|speed| (id.clone(), speed)));
                let status = if not_run { Status::NotRun } else { status };
                let entry = (status, message.or(reason).unwrap_or_default());
                let known = self.cases.entry(id).or_insert(entry.clone());
                *known = entry.max(known.clone());
            }
            Line::Other => {}
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    NewlyFailing,
    NotRun,
    Slower,
    NewlySkipped,
    Missing,
    Fixed,
    Faster,
    StillFailing,
}

impl Change {
    fn between(before: Option<Status>, after: Option<Status>) -> Option<Self> {
        use Status::*;
        let ran = |status| matches!(status, Some(Success | ExpectedFail | Fail | Timeout));
        let failed = |status| matches!(status, Some(ExpectedFail | Fail | Timeout));
        match after {
            Some(Fail | Timeout) if before == Some(ExpectedFail) => Some(Self::NewlyFailing),
            _ if failed(before) && failed(after) => Some(Self::StillFailing),
            Some(Fail | Timeout) => Some(Self::NewlyFailing),
            Some(ExpectedFail) if before == Some(Success) => Some(Self::NewlyFailing),
            Some(Success) if failed(before) => Some(Self::Fixed),
            Some(NotRun) if before != Some(NotRun) => Some(Self::NotRun),
            Some(Skip) if ran(before) => Some(Self::NewlySkipped),
            None if ran(before) => Some(Self::Missing),
            _ => None,
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::NewlyFailing => "newly failing",
            Self::NotRun => "given up on",
            Self::NewlySkipped => "newly skipped",
            Self::Missing => "missing from the second run",
            Self::Fixed => "fixed",
            Self::Slower => "slower",
            Self::Faster => "faster",
            Self::StillFailing => "still failing",
        }
    }
}

pub struct Comparison {
    pub text: String,
    pub is_regression: bool,
}

/// With `strict`, a case that no longer runs is a regression too. `threshold` is the share by
/// which a median must change.
pub fn compare(
    before: &RecordedRun,
    after: &RecordedRun,
    strict: bool,
    threshold: f64,
) -> Result<Comparison, String> {
    let shared = before.cases.keys().filter(|id| after.cases.contains_key(*id)).count();
    if shared == 0 {
        return Err("the two runs have no case in common".to_owned());
    }
    let mut changes = BTreeMap::<Change, Vec<String>>::new();
    let only_after = after.cases.keys().filter(|id| !before.cases.contains_key(*id));
    for id in before.cases.keys().chain(only_after) {
        let (old, new) = (before.cases.get(id), after.cases.get(id));
        if let Some(change) = Change::between(old.map(|case| case.0), new.map(|case| case.0)) {
            let detail = new.filter(|case| !case.1.is_empty()).map(|case| format!(": {}", case.1));
            changes
                .entry(change)
                .or_default()
                .push(printable(&format!("  {id}{}", detail.unwrap_or_default())));
        }
    }
    for (id, old) in &before.speeds {
        let Some(new) = after.speeds.get(id) else { continue };
        let (difference, noise) = (new.median_us - old.median_us, old.noise_us + new.noise_us);
        if difference.abs() > noise.max(old.median_us * threshold) {
            let change = if difference > 0.0 { Change::Slower } else { Change::Faster };
            let (old, new, percent) =
                (old.median_us, new.median_us, 100.0 * difference / old.median_us);
            let line =
                format!("  {id}: {old:.2} us to {new:.2} us ({percent:+.0}%, noise {noise:.2} us)");
            changes.entry(change).or_default().push(printable(&line));
        }
    }
    let mut lines = Vec::new();
    for (change, cases) in &changes {
        lines.push(format!("{} {}", cases.len(), change.words()));
        if *change != Change::StillFailing {
            lines.extend(cases.iter().take(LISTED_OF_A_KIND).cloned());
            lines.extend((cases.len() > LISTED_OF_A_KIND).then(|| "  ...".to_owned()));
        }
    }
    lines
        .extend(after.is_cut_short.then(|| "the second run ended before its last case".to_owned()));
    let worst_accepted = if strict { Change::Fixed } else { Change::NewlySkipped };
    let is_regression = after.is_cut_short || changes.keys().any(|&change| change < worst_accepted);
    let verdict = if is_regression { "REGRESSION" } else { "no regression" };
    lines.push(format!("{verdict}; {} in both runs", counted(shared as u64, "case")));
    Ok(Comparison { text: lines.join("\n"), is_regression })
}
