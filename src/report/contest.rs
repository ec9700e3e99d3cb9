//! Holds an MSCCL file's times against those of the library's own algorithm.

use std::collections::HashMap;

use crate::model::{Case, CaseResult, Outcome, RuntimeKind, Target};

/// The share of the slower time by which two must differ, besides their noise.
const MARGIN: f64 = 0.05;
const LOGGING: &str =
    "the file's times include the logging that proves its runs; -G keeps that out of them";

#[derive(Clone, Copy)]
struct Time {
    median_us: f64,
    noise_us: f64,
}

impl Time {
    fn beats(self, other: Self) -> bool {
        let needed = (self.noise_us + other.noise_us).max(other.median_us * MARGIN);
        other.median_us - self.median_us > needed
    }
}

/// What became of one case, which runs once in each cycle.
#[derive(Default)]
struct Runs {
    planned: usize,
    times: Vec<Time>,
    /// The first reason why a run does not count.
    doubt: Option<String>,
}

impl Runs {
    fn all(&self) -> Result<&[Time], &str> {
        match &self.doubt {
            Some(doubt) => Err(doubt),
            None if self.times.len() < self.planned => Err("was not reached"),
            None => Ok(&self.times),
        }
    }
}

struct Row {
    bytes: u64,
    /// Of the library's case and the file's, if the file serves the call.
    ids: Option<[String; 2]>,
}

struct Comparison {
    own_us: f64,
    file_us: f64,
    wins: bool,
    loses: bool,
}

/// Rows that differ only in size.
struct Series {
    title: String,
    rows: Vec<Row>,
}

pub struct Contest {
    file: String,
    is_on_a_cpu: bool,
    times_logging: bool,
    series: Vec<Series>,
    runs: HashMap<String, Runs>,
}

impl Contest {
    pub fn new(file: &str, target: &Target) -> Self {
        Self::of(file, target.runtime == RuntimeKind::Host)
    }

    fn of(file: &str, is_on_a_cpu: bool) -> Self {
        let (times_logging, series, runs) = Default::default();
        Self { file: file.to_owned(), is_on_a_cpu, times_logging, series, runs }
    }

    /// Plans a row. If the file serves it, `ids` are those of the library's case and of the file's.
    pub fn enter(&mut self, row: &Case, ids: Option<[&str; 2]>) {
        let Some(call) = row.program().and_then(|program| program.calls().next()) else { return };
        for id in ids.into_iter().flatten() {
            self.runs.entry(id.to_owned()).or_default().planned += 1;
        }
        self.times_logging |= row.stopwatch().is_some_and(|watch| watch.graph_launches == 0);
        if row.round > 0 {
            return;
        }
        let op = if call.collective.reduces() { format!(", {}", call.op) } else { String::new() };
        let placement = if call.is_in_place() { "in place" } else { "out of place" };
        let title = format!("{}, {}{op}, {placement}", row.layout, call.datatype);
        let bytes = call.size_bytes(row.layout.ranks);
        let row = Row { bytes, ids: ids.map(|ids| ids.map(str::to_owned)) };
        match self.series.iter_mut().find(|series| series.title == title) {
            Some(series) => series.rows.push(row),
            None => self.series.push(Series { title, rows: vec![row] }),
        }
    }

    /// A skipped case may have a time too, so only a pass counts: it alone proves that the file ran.
    pub fn note(&mut self, result: &CaseResult) {
        let Some(runs) = self.runs.get_mut(&result.case.id) else { return };
        let doubt = match (&result.outcome, &result.measurement) {
            (Outcome::Passed, Some(it)) => {
                return runs.times.push(Time { median_us: it.median_us, noise_us: it.noise_us });
            }
            (Outcome::Passed, None) => "was not timed".to_owned(),
            (Outcome::Skipped(reason), _) => format!("was skipped: {reason}"),
            (Outcome::NotRun(reason), _) => format!("was not run: {reason}"),
            (Outcome::Failed(failure) | Outcome::ExpectedFailure(failure, _), _) => {
                format!("failed: {}", failure.signature())
            }
        };
        runs.doubt.get_or_insert(doubt);
    }

    fn compare(&self, row: &Row) -> Result<Comparison, String> {
        let [own, file] = row.ids.as_ref().ok_or("the file does not serve this call")?;
        let file = self.runs[file].all().map_err(|doubt| format!("the file's case {doubt}"))?;
        let own = self.runs[own].all().map_err(|doubt| format!("the library's case {doubt}"))?;
        let always = |winner: &[Time], loser: &[Time]| {
            winner.iter().zip(loser).all(|(winner, &loser)| winner.beats(loser))
        };
        let mean = |all: &[Time]| all.iter().map(|it| it.median_us).sum::<f64>() / all.len() as f64;
        let (wins, loses) = (always(file, own), always(own, file));
        Ok(Comparison { own_us: mean(own), file_us: mean(file), wins, loses })
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for Series { title, rows } in &self.series {
            let heading = format!("{} against the library's own algorithm ({title}):", self.file);
            if rows.iter().all(|row| row.ids.is_none()) {
                lines.push(format!("{heading} the file serves none of these calls"));
                continue;
            }
            lines.push(heading);
            lines.push(format!(
                "{:>14} {:>11} {:>11} {:>9}",
                "size B", "own us", "file us", "speed-up"
            ));
            let compared = Vec::from_iter(rows.iter().map(|row| (row.bytes, self.compare(row))));
            lines.extend(compared.iter().map(row_line));
            lines.push(format!("  {}", conclusion(&compared)));
        }
        if self.flaw().is_none() {
            lines.extend(self.times_logging.then(|| LOGGING.to_owned()));
            lines.extend(self.is_on_a_cpu.then(|| super::bench::ON_A_CPU.to_owned()));
        }
        lines
    }

    /// The library's own cases must not make a pass of a run in which the file never ran.
    pub fn flaw(&self) -> Option<String> {
        let mut rows = self.series.iter().flat_map(|series| &series.rows);
        (!rows.any(|row| self.compare(row).is_ok()))
            .then(|| format!("{} could be compared with the library at no size", self.file))
    }
}

type Compared = (u64, Result<Comparison, String>);

fn row_line((bytes, comparison): &Compared) -> String {
    match comparison {
        Ok(Comparison { own_us, file_us, wins, loses }) => {
            let word = match (wins, loses) {
                (true, _) => "wins",
                (_, true) => "loses",
                _ => "level",
            };
            format!("{bytes:>14} {own_us:>11.2} {file_us:>11.2} {:>8.2}x  {word}", own_us / file_us)
        }
        Err(reason) => format!("{bytes:>14}  not compared: {reason}"),
    }
}

/// A size that was not compared ends a range, as a loss does.
fn conclusion(rows: &[Compared]) -> String {
    let ranges = rows.split(|(_, it)| !it.as_ref().is_ok_and(|it| it.wins));
    let ranges = Vec::from_iter(ranges.filter_map(|range| match range {
        [] => None,
        [(only, _)] => Some(format!("at {only} bytes")),
        [(first, _), .., (last, _)] => Some(format!("from {first} to {last} bytes")),
    }));
    let compared = rows.iter().filter(|(_, it)| it.is_ok()).count();
    let sizes = if ranges.is_empty() { "at no size".to_owned() } else { ranges.join(", and ") };
    format!("the file wins {sizes} ({compared} of {} compared)", rows.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Call, Collective, Layout, Measurement, Mode, Work};
    use crate::program::Outline;

    /// Each row has its count, its cycle, and the file's outcome and time. The library takes 100 us.
    fn contest(noise_us: f64, rows: &[(u64, u64, Option<Outcome>, f64)]) -> Contest {
        let mut contest = Contest::of("a.xml", false);
        for (count, round, outcome, file_us) in rows.iter().cloned() {
            let call = Call { count, ..Call::new(Collective::AllReduce) };
            let work = Work::Program(Outline::single(call).lower(2).into());
            let case = |side: &str| Case {
                round,
                ..Case::new(format!("{side}{count}"), Layout::new(Mode::Threads, 2), work.clone())
            };
            let (own, file) = (case("own"), case("file"));
            contest.enter(&own, Some([&own.id, &file.id]));
            for (case, outcome, median_us) in
                [(own, Some(Outcome::Passed), 100.0), (file, outcome, file_us)]
            {
                let Some(outcome) = outcome else { continue };
                let measurement = Some(Measurement { median_us, noise_us, ..Default::default() });
                contest.note(&CaseResult { measurement, ..CaseResult::new(case, outcome) });
            }
        }
        contest
    }

    fn last_line(contest: &Contest) -> String {
        contest.lines().pop().unwrap().trim().to_owned()
    }

    const PASSED: Option<Outcome> = Some(Outcome::Passed);

    #[test]
    fn a_fast_time_without_proof_is_no_win_and_ends_a_range() {
        let unproved = Some(Outcome::Skipped("declined".into()));
        let rows = [
            (1, 0, PASSED, 50.0),
            (2, 0, PASSED, 50.0),
            (4, 0, unproved, 1.0),
            (8, 0, PASSED, 50.0),
            (16, 0, None, 1.0),
            (32, 0, PASSED, 200.0),
        ];
        let all = contest(1.0, &rows);
        let expected = "the file wins from 4 to 8 bytes, and at 32 bytes (4 of 6 compared)";
        assert_eq!((last_line(&all).as_str(), all.flaw()), (expected, None));
        assert!(all.lines()[4].ends_with("not compared: the file's case was skipped: declined"));
        assert!(all.lines()[7].ends_with("0.50x  loses"));
        assert!(contest(1.0, &rows[2..3]).flaw().is_some());
    }

    #[test]
    fn a_win_exceeds_the_noise_and_the_margin_in_every_cycle() {
        let wins =
            |noise_us, rows: &[_]| last_line(&contest(noise_us, rows)).contains("at 4 bytes");
        assert!(wins(0.0, &[(1, 0, PASSED, 94.0)]));
        assert!(!wins(0.0, &[(1, 0, PASSED, 96.0)]));
        assert!(!wins(30.0, &[(1, 0, PASSED, 50.0)]));
        assert!(wins(0.0, &[(1, 0, PASSED, 50.0), (1, 1, PASSED, 60.0)]));
        assert!(!wins(0.0, &[(1, 0, PASSED, 50.0), (1, 1, PASSED, 100.0)]));
        assert!(!wins(0.0, &[(1, 0, PASSED, 50.0), (1, 1, None, 50.0)]));
    }
}
