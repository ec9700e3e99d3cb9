//! The run as a person follows it.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use colored::{ColoredString, Colorize};
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use super::describe::STAND_IN;
use super::tally::{Standing, Tally, TestTally, Verdict};
use super::{Message, Output, bench, command, describe, devices};
use crate::model::{
    CaseResult, DeviceStatus, ErrCode, Event, Layout, Outcome, RunInfo, Timing, counted, indented,
    printable,
};

/// Further failures of the same kind get one line each.
const IN_FULL_OF_A_KIND: u32 = 25;

#[derive(Clone, Copy, Debug, Default)]
pub struct ConsoleOptions {
    /// A table of measurements in place of a line for each test.
    pub is_bench: bool,
    /// A line for every case.
    pub show_names: bool,
    /// `None` gives one line for the run, true a table by test, and false nothing.
    pub show_timing: Option<bool>,
}

pub struct Console {
    options: ConsoleOptions,
    progress: ProgressBar,
    failures_by_kind: HashMap<String, u32>,
    variables: BTreeMap<String, String>,
    /// When the run had its plan, and its latest result.
    span: Option<(Instant, Instant)>,
}

impl Console {
    pub fn new(options: ConsoleOptions) -> Self {
        let (failures_by_kind, variables) = Default::default();
        Self { options, progress: ProgressBar::hidden(), failures_by_kind, variables, span: None }
    }

    fn print(&self, lines: &[String]) -> io::Result<()> {
        let write = || lines.iter().try_for_each(|line| writeln!(io::stdout(), "{line}"));
        let written = if lines.is_empty() { Ok(()) } else { self.progress.suspend(write) };
        written
            .map_err(|error| io::Error::other(format!("cannot write to standard output: {error}")))
    }

    fn start(&mut self, info: &RunInfo, planned: u64) -> Vec<String> {
        // Stored runs have no command, and their times are not of this clock.
        self.span = (!info.command.is_empty()).then(|| (Instant::now(), Instant::now()));
        // mpirun gives its tasks a terminal even when its own output goes to a file.
        if io::stdout().is_terminal() && !info.is_open_ended && info.target.tasks.is_empty() {
            let style = ProgressStyle::with_template(
                "{bar:30} {pos}/{len} {elapsed}, {left} left {wide_msg}",
            );
            self.progress =
                ProgressBar::with_draw_target(Some(planned), ProgressDrawTarget::stdout())
                    .with_style(
                        style.expect("the template is valid").with_key("left", write_time_left),
                    );
        }
        let mut first = format!(
            "cclcheck {} on {}",
            env!("CARGO_PKG_VERSION"),
            devices::library_line(&info.target)
        );
        if info.stand_in {
            first += &format!(": {}", STAND_IN.yellow());
        }
        let facts = describe::provenance(info);
        let facts = Vec::from_iter(facts.iter().map(|(name, value)| format!("{name} {value}")));
        let mut lines = vec![first];
        lines.extend((!facts.is_empty()).then(|| facts.join(", ").dimmed().to_string()));
        lines.extend(info.target.devices.iter().map(|device| match device.status {
            DeviceStatus::Compatible | DeviceStatus::NotChosen => devices::device_line(device),
            _ => devices::device_line(device).red().bold().to_string(),
        }));
        lines.extend(devices::tasks_line(&info.target));
        lines.extend(info.target.fp8_doubt.is_some().then(|| devices::fp8_line(&info.target)));
        let (cases, tests) = (counted(planned, "case"), counted(info.tests.len() as u64, "test"));
        let extent =
            if info.is_open_ended { String::new() } else { format!("; {cases} in {tests}") };
        let suites = info.suite_words.windows(2).filter(|pair| pair[0] == "--suite");
        let suites = Vec::from_iter(suites.map(|pair| printable(&pair[1]))).join(", ");
        let is_told = !suites.is_empty() && !info.is_open_ended;
        let source = if is_told { format!(" of {suites}") } else { String::new() };
        lines.push(format!("seed {}{extent}{source}", info.seed));
        if self.options.is_bench {
            lines.extend(bench::header(info));
        }
        lines
    }

    fn layout(&mut self, layout: &Layout, variables: &BTreeMap<String, String>) -> Vec<String> {
        let name = printable(&layout.to_string());
        self.progress.set_message(name.clone());
        let mut line = format!("layout {name}");
        if *variables != self.variables {
            let pairs: Vec<_> =
                variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
            line += &format!(", from here on with {}", printable(&pairs.join(" ")));
            self.variables = variables.clone();
        }
        vec![line.dimmed().to_string()]
    }

    fn case(&mut self, result: &CaseResult, tally: &Tally) -> Vec<String> {
        self.progress.inc(1);
        self.span = self.span.map(|(planned, _)| (planned, Instant::now()));
        let id = || printable(&result.case.id);
        let mut lines = Vec::new();
        if let Outcome::Failed(failure) = &result.outcome {
            let title = format!("{} {}", paint(failure.code()), id().bold());
            let seen = self.failures_by_kind.entry(failure.signature()).or_default();
            *seen += 1;
            if *seen > IN_FULL_OF_A_KIND {
                lines.push(format!("{title}: {}", describe::headline(failure)));
            } else {
                lines.push(title);
                lines.extend(
                    describe::details(&result.case, failure).iter().map(|line| format!("  {line}")),
                );
                let rerun = command::rerun(&tally.info, result, None);
                lines.push(format!("  rerun: {}", printable(&rerun)));
            }
        } else if let Some(reason) = &result.unexpected_pass {
            let flag = "UNEXPECTED PASS".yellow().bold();
            lines.push(format!("{flag} {}: listed as failing: {}", id(), printable(reason)));
        } else if self.options.show_names {
            lines.push(format!("  {} {}", result.outcome.status(), id()));
        }
        if self.options.is_bench {
            lines.extend(bench::row(result));
            return lines;
        }
        let test = tally.test(result.case.test()).filter(|_| !tally.info.is_open_ended);
        lines.extend(test.filter(|test| test.is_complete()).map(test_line));
        lines
    }

    fn finish(&mut self, tally: &Tally) -> Vec<String> {
        self.progress.finish_and_clear();
        let begun = |test: &&TestTally| {
            (tally.info.is_open_ended || !test.is_complete()) && test.counts.total() > 0
        };
        let mut lines: Vec<String> = tally.tests.iter().filter(begun).map(test_line).collect();
        let reasons = describe::reasons_of_run(tally);
        lines.push(String::new());
        lines.extend(reasons.iter().map(|(reason, cases)| printable(&format!("{cases} {reason}"))));
        lines.extend(describe::notes(tally));
        lines.extend(tally.timings.iter().filter_map(describe::timings));
        lines.extend(self.timing(tally));
        for suspect in &tally.suspects {
            lines.push(format!("\n{} {}", "SUSPECT".red().bold(), printable(&suspect.title())));
            lines.extend(suspect.evidence.iter().map(|line| format!("  {}", printable(line))));
        }
        for finding in &tally.findings {
            let mut described = describe::finding(finding, &tally.info);
            described[0] = format!("\n{}", described[0].bold());
            lines.extend(described);
        }
        lines.extend(tally.ending.flaw.iter().map(|flaw| format!("error: {}", indented(flaw))));
        lines.push(last_line(tally));
        lines
    }

    fn timing(&self, tally: &Tally) -> Vec<String> {
        let row = |name: &str, timing: &Timing| {
            let [start_up, library, harness] =
                [timing.startup, timing.library, timing.harness].map(|time| time.as_secs_f64());
            format!("{start_up:>10.3} {library:>10.3} {harness:>10.3}  {}", printable(name))
        };
        let (outside, reruns) = self.time_outside_cases(tally);
        let mut total = tally.timing;
        total += outside;
        let mut summary = format!("time: {}", describe::time_spent(&total));
        summary.extend(reruns.map(|time| format!(", reruns {:.1} s", time.as_secs_f64())));
        match self.options.show_timing {
            Some(false) => Vec::new(),
            None => vec![summary],
            Some(true) => {
                let header =
                    format!("{:>10} {:>10} {:>10}  (seconds)", "start-up", "library", "harness");
                let rows = tally.tests.iter().map(|test| row(&test.name, &test.timing));
                let last =
                    [row("(before and between cases)", &outside), row("total", &total), summary];
                [header].into_iter().chain(rows).chain(last).collect()
            }
        }
    }

    /// The rest of the wall time. The probe and the plan count as start-up, and what lies between
    /// the cases as the harness's. The second part went into looking into failures.
    fn time_outside_cases(&self, tally: &Tally) -> (Timing, Option<Duration>) {
        let Some((planned, latest)) = self.span else { return Default::default() };
        let rest = tally.ending.elapsed.saturating_sub(tally.timing.total());
        let startup = tally.ending.elapsed.saturating_sub(planned.elapsed()).min(rest);
        let reruns = (!tally.findings.is_empty()).then(|| latest.elapsed().min(rest - startup));
        let harness = rest - startup - reruns.unwrap_or_default();
        (Timing { startup, harness, ..Timing::default() }, reruns)
    }
}

/// By the pace of the whole run, as the latest cases say little about the next layout's.
fn write_time_left(state: &ProgressState, text: &mut dyn std::fmt::Write) {
    let left = state.len().unwrap_or(0).saturating_sub(state.pos()) as f64 / state.pos() as f64;
    let _ = match Duration::try_from_secs_f64(state.elapsed().as_secs_f64() * left) {
        Ok(time) => write!(text, "about {:#}", HumanDuration(time)),
        Err(_) => write!(text, "?"),
    };
}

fn paint(code: ErrCode) -> ColoredString {
    match code {
        ErrCode::Success => code.to_string().green(),
        ErrCode::Fail => code.to_string().red().bold(),
        ErrCode::Timeout => code.to_string().magenta().bold(),
    }
}

fn test_line(test: &TestTally) -> String {
    let word = match test.standing() {
        Standing::Ran(code) => paint(code),
        Standing::Skipped => "SKIPPED".yellow(),
        Standing::Unfinished => "UNFINISHED".yellow(),
    };
    let detail = match test.counts.code() {
        Some(_) => format!("{}; {:.2} s", test.counts, test.timing.total().as_secs_f64()),
        None => describe::reasons(test).collect::<Vec<_>>().join("; "),
    };
    format!("{word:<12} {} ({detail})", printable(&test.name))
}

fn last_line(tally: &Tally) -> String {
    let word = match tally.verdict() {
        Verdict::Ran(code) => paint(code),
        other => other.to_string().red().bold(),
    };
    let mut line = format!("{word}: {}", describe::totals(tally));
    if tally.info.stand_in {
        line += &format!("; {}", STAND_IN.yellow());
    }
    if tally.findings.is_empty() && tally.suspects.is_empty() { line } else { format!("\n{line}") }
}

impl Output for Console {
    fn take(&mut self, message: &Message) -> io::Result<()> {
        let Message::Run(event, tally) = message else {
            self.progress.finish_and_clear();
            return Ok(());
        };
        let lines = match event {
            Event::Started(info) => self.start(info, tally.planned),
            Event::Layout(layout, variables) => self.layout(layout, variables),
            Event::Case(result) => self.case(result, tally),
            Event::Rerun(id, recurrence) => {
                self.progress.set_message("looking into the failures");
                vec![printable(&format!("on fresh workers, {id} is {recurrence}"))]
            }
            Event::Finding(_) | Event::Note(_) | Event::Timings(_) | Event::Suspect(_) => {
                Vec::new()
            }
            Event::Finished(_) => self.finish(tally),
        };
        self.print(&lines)
    }
}
