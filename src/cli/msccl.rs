//! `cclcheck msccl check`.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::arguments::ReportArguments;
use super::{Exit, outputs, print};
use crate::model::{Named, counted};
use crate::msccl::{self, Algorithm, Executor, Finding, ReadError, Severity};
use crate::report::msccl::{self as render, CheckedFile, Remark, Soundness};
use crate::report::{ReportFile, Reports};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Prove algorithm files right or wrong, without a GPU
    #[command(after_help = "Exit codes: 0 all are sound, 1 one is not, 3 one cannot be read.")]
    Check(CheckArguments),
}

#[derive(clap::Args)]
#[command(mut_arg("html", |flag| flag.hide(true)))]
#[command(after_help = "Example: cclcheck msccl check algorithms --junit report.xml")]
pub struct CheckArguments {
    /// Algorithm XML, or folders to search for .xml files
    #[arg(value_name = "FILE|DIR", required = true)]
    paths: Vec<PathBuf>,
    /// Also find what this executor would refuse
    #[arg(long, value_name = "rccl|azure|microsoft", value_parser = Executor::from_name)]
    target: Option<Executor>,
    #[command(flatten)]
    reports: ReportArguments,
}

type Input = Result<PathBuf, ReadError>;

pub fn run(Command::Check(arguments): &Command) -> Exit {
    let mut inputs: Vec<Input> = Vec::new();
    for path in &arguments.paths {
        match msccl::files(path) {
            Ok(files) => inputs.extend(files.into_iter().map(Ok)),
            Err(error) => inputs.push(Err(error)),
        }
    }
    // These guard the inputs, and hold an error until the verdicts replace it.
    let mut placeholders = Reports::default();
    let paths: Vec<PathBuf> = inputs.iter().flatten().cloned().collect();
    outputs::open(&mut placeholders, &arguments.reports, None, &paths)
        .and_then(|()| check_all(inputs, arguments).map_err(|error| error.to_string()))
        .inspect_err(|reason| placeholders.could_not_run(reason))
}

fn check_all(inputs: Vec<Input>, arguments: &CheckArguments) -> io::Result<u8> {
    if arguments.reports.html.is_some() {
        return Err(io::Error::other("`msccl check` has no --html; use --junit or --json"));
    }
    let mut json = arguments.reports.json.as_deref().map(ReportFile::create).transpose()?;
    let mut record = |line: serde_json::Value| {
        json.as_mut().map_or(Ok(()), |file| file.append(format!("{line}\n").as_bytes()))
    };
    record(render::json_start(inputs.len(), arguments.target.map(Named::name)))?;
    let mut files = Vec::new();
    for input in inputs {
        let file = input.and_then(|path| check(&path, arguments.target)).unwrap_or_else(unreadable);
        print(&file.text()).map_err(io::Error::other)?;
        record(file.json())?;
        files.push(file);
    }
    print(&render::summary(&files)).map_err(io::Error::other)?;
    if let Some(path) = &arguments.reports.junit {
        ReportFile::create(path)?.append(render::junit(&files)?.as_bytes())?;
    }
    record(render::json_end(&files))?;
    Ok(render::worst(&files).exit_code())
}

fn check(path: &Path, target: Option<Executor>) -> Result<CheckedFile, ReadError> {
    let start = Instant::now();
    let algorithm = msccl::read_file(path)?;
    let report = msccl::check(&algorithm, target);
    Ok(CheckedFile {
        soundness: if report.is_sound() { Soundness::Sound } else { Soundness::Unsound },
        description: Some(describe(&algorithm, report.root)),
        path: algorithm.origin,
        remarks: report.findings.iter().map(remark).collect(),
        cut_short: report.cut_short.iter().map(|kind| kind.name()).collect(),
        deadlock_above: report.deadlock_above,
        elapsed: start.elapsed(),
    })
}

fn describe(algorithm: &Algorithm, root: Option<u32>) -> String {
    let mut words =
        vec![algorithm.collective_word.clone(), counted(algorithm.ranks.into(), "rank")];
    words.extend(root.map(|root| format!("root {root}")));
    words.push(algorithm.protocol.to_string());
    let placement = |in_place| if in_place { "in place" } else { "out of place" }.to_owned();
    words.extend(algorithm.placements().into_iter().map(placement));
    words.join(", ")
}

fn remark(finding: &Finding) -> Remark {
    let Finding { kind, place, message } = finding;
    Remark {
        severity: finding.severity().name(),
        kind: kind.name(),
        line: Some(place.line),
        rank: place.rank,
        block: place.block,
        step: place.step,
        message: if place.rank.is_some() { format!("{place}: {message}") } else { message.clone() },
    }
}

fn unreadable(ReadError { origin, line, message }: ReadError) -> CheckedFile {
    let (severity, kind) = (Severity::Error.name(), Soundness::Unreadable.name());
    CheckedFile {
        path: origin,
        soundness: Soundness::Unreadable,
        description: None,
        remarks: vec![Remark {
            severity,
            kind,
            line,
            rank: None,
            block: None,
            step: None,
            message,
        }],
        cut_short: Vec::new(),
        deadlock_above: None,
        elapsed: Duration::ZERO,
    }
}
