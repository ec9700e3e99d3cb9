//! What changed between two runs, from their JSON Lines.

use std::collections::BTreeMap;
use std::path::Path;

use super::stored::{self, Line, StoredCase, Wholeness};
use crate::model::{Measurement, NOT_TRIED, counted, is_grave, printable};

const LISTED_OF_A_KIND: usize = 200;

/// In rising order of badness: of a case that ran several times, the worst counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Skip,
    Success,
    NotRun,
    /// This includes a case that was not tried because it was sure to fail.
    ExpectedFail,
    Fail,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Recorded {
    status: Status,
    /// It crashed or hung.
    is_grave: bool,
    words: String,
}

impl Recorded {
    fn of(case: &StoredCase) -> Self {
        let words = case.more.message.clone().or(case.more.reason.clone()).unwrap_or_default();
        let status = match case.status {
            stored::Status::Skip if case.more.not_run => Status::NotRun,
            stored::Status::Skip if words.starts_with(NOT_TRIED) => Status::ExpectedFail,
            stored::Status::Skip => Status::Skip,
            stored::Status::Success => Status::Success,
            stored::Status::ExpectedFail => Status::ExpectedFail,
            stored::Status::Fail | stored::Status::Timeout => Status::Fail,
        };
        let is_grave = case.status == stored::Status::Timeout
            || case.more.kind.as_deref().is_some_and(is_grave);
        Self { status, is_grave, words }
    }
}

pub struct RecordedRun {
    speeds: BTreeMap<String, Measurement>,
    cases: BTreeMap<String, Recorded>,
    wholeness: Wholeness,
    /// In some of its runs, the reference ran unasked.
    stand_in: bool,
}

impl RecordedRun {
    pub fn read(path: &Path) -> Result<Self, String> {
        let (mut speeds, mut cases) = (BTreeMap::new(), BTreeMap::<_, Recorded>::new());
        let mut stand_in = false;
        let wholeness = stored::read_lines(&[path], |line| {
            stand_in |= matches!(&line, Line::Start(start) if start.stand_in);
            if let Line::Case(case) = line {
                let recorded = Recorded::of(&case);
                let known = cases.entry(case.id.clone()).or_insert(recorded.clone());
                *known = recorded.max(known.clone());
                speeds.extend(case.more.bench.clone().map(|speed| (case.id.clone(), speed)));
            }
            Ok(())
        })?;
        if cases.is_empty() && wholeness.gap().is_none() {
            return Err(format!("{} holds no case", path.display()));
        }
        Ok(Self { speeds, cases, wholeness, stand_in })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    NewlyFailing,
    Worse,
    NotRun,
    Slower,
    NewlySkipped,
    Missing,
    Fixed,
    Faster,
    StillFailing,
}

impl Change {
    fn between(before: Option<&Recorded>, after: Option<&Recorded>) -> Option<Self> {
        use Status::*;
        let was_mild = |it: &Recorded| !it.is_grave && !it.words.starts_with(NOT_TRIED);
        let is_worse = before.is_some_and(was_mild) && after.is_some_and(|it| it.is_grave);
        let (before, after) = (before.map(|it| it.status), after.map(|it| it.status));
        let ran = |status| matches!(status, Some(Success | ExpectedFail | Fail));
        let failed = |status| matches!(status, Some(ExpectedFail | Fail));
        match after {
            Some(Fail) if before != Some(Fail) => Some(Self::NewlyFailing),
            _ if failed(before) && is_worse => Some(Self::Worse),
            _ if failed(before) && failed(after) => Some(Self::StillFailing),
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
            Self::Worse => "now crashing or hanging",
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

/// With `strict`, a case that the second run lacks is a regression too. `threshold` is the share by
/// which a median must change.
pub fn compare(
    before: &RecordedRun,
    after: &RecordedRun,
    strict: bool,
    threshold: f64,
) -> Result<Comparison, String> {
    let shared = before.cases.keys().filter(|id| after.cases.contains_key(*id)).count();
    let gap = after.wholeness.gap();
    if shared == 0 && (gap.is_none() || before.cases.is_empty()) {
        return Err("the two runs have no case in common".to_owned());
    }
    let mut changes = BTreeMap::<Change, Vec<String>>::new();
    let only_after = after.cases.keys().filter(|id| !before.cases.contains_key(*id));
    for id in before.cases.keys().chain(only_after) {
        let (old, new) = (before.cases.get(id), after.cases.get(id));
        if let Some(change) = Change::between(old, new) {
            let detail = new.filter(|it| !it.words.is_empty()).map(|it| format!(": {}", it.words));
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
    let shard = after.wholeness.missing_shard().filter(|_| changes.contains_key(&Change::Missing));
    let gap = gap.or(shard.map(|shard| format!("lacks the shard {shard}")));
    let lost_library = after.stand_in && !before.stand_in;
    let gap =
        gap.or(lost_library.then(|| "found no library, and ran the CPU reference".to_owned()));
    lines.extend(gap.iter().map(|gap| printable(&format!("the second run {gap}"))));
    let worst_accepted = if strict { Change::Fixed } else { Change::Missing };
    let is_regression = gap.is_some() || changes.keys().any(|&change| change < worst_accepted);
    let verdict = if is_regression { "REGRESSION" } else { "no regression" };
    lines.push(format!("{verdict}; {} in both runs", counted(shared as u64, "case")));
    Ok(Comparison { text: lines.join("\n"), is_regression })
}
