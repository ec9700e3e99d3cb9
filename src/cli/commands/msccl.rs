//! `cclcheck msccl check`.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::cli::args::{CheckArguments, MscclCommand};
use crate::cli::exit::{Exit, print};
use crate::model::{Collective, Named, counted};
use crate::msccl::{self, Algorithm, Claims, Executor, Finding, ReadError, Severity, Stretch};
use crate::report::Reports;
use crate::report::msccl::{CheckedFile, FolderNote, Remark, Soundness, Verdicts};

pub fn run(MscclCommand::Check(arguments): &MscclCommand, reports: &mut Reports) -> Exit {
    if arguments.reports.html.is_some() {
        return Err("`msccl check` has no --html; use --junit or --json".to_owned());
    }
    let (mut files, mut claims) = (Vec::new(), Claims::default());
    // A pattern such as *.xml also finds the last report.
    for path in
        arguments.paths.iter().filter(|&path| Some(path) != arguments.reports.junit.as_ref())
    {
        let found = msccl::files(path).map(|files| Vec::from_iter(files.into_iter().map(Ok)));
        for file in found.unwrap_or_else(|error| vec![Err(error)]) {
            let file = file.and_then(|path| check(&path, arguments, &mut claims));
            let file = file.unwrap_or_else(unreadable);
            print(&file.text())?;
            files.push(file);
        }
    }
    let notes = claims.overlaps_and_gaps().into_iter().map(folder_note).collect();
    let verdicts = Verdicts { files, notes, target: arguments.target.map(Named::name) };
    verdicts.notes.iter().try_for_each(|note| print(&note.text()))?;
    print(&verdicts.summary())?;
    reports.send(&crate::report::Message::Checked(&verdicts));
    reports.error().map_or(Ok(verdicts.worst().exit_code()), |error| Err(error.to_owned()))
}

fn check(
    path: &Path,
    arguments: &CheckArguments,
    claims: &mut Claims,
) -> Result<CheckedFile, ReadError> {
    let start = Instant::now();
    let written = msccl::read_file(path)?;
    claims.add(path, &written, arguments.target);
    let mut algorithm = written.clone();
    if let (None, Some(meant)) = (algorithm.collective, arguments.collective) {
        let has_result = !matches!(meant, Collective::AllGatherV | Collective::Barrier);
        algorithm.collective = has_result.then(|| meant.carrier());
        algorithm.collective_word += &format!(" as {meant}");
    }
    let report = msccl::check(&algorithm, arguments.target);
    let soundness = match report.is_sound() {
        true => Soundness::Sound,
        false if report.is_only_unproved() => Soundness::Unproved,
        false => Soundness::Unsound,
    };
    let mut remarks = Vec::from_iter(report.findings.iter().map(remark));
    if report.is_sound() && arguments.target.is_none() {
        remarks.extend(Executor::ALL.iter().filter_map(|&executor| refusal(&written, executor)));
    }
    Ok(CheckedFile {
        soundness,
        description: Some(describe(&algorithm, report.root)),
        path: algorithm.origin,
        remarks,
        cut_short: report.cut_short.iter().map(|kind| kind.name()).collect(),
        deadlock_above: report.deadlock_above,
        elapsed: start.elapsed(),
    })
}

fn refusal(algorithm: &Algorithm, executor: Executor) -> Option<Remark> {
    let objections = msccl::objections(algorithm, executor);
    let (first, others) = objections.split_first()?;
    // Most reasons begin with the executor's name.
    let reason = match first.message.strip_prefix(executor.name()) {
        Some(rest) => format!("it{rest}"),
        None => first.message.clone(),
    };
    let mut message = format!("{executor} would refuse the file: {reason}");
    if !others.is_empty() {
        message += &format!(" (and {} more; see --target {executor})", others.len());
    }
    Some(Remark { severity: Severity::Note.name(), kind: "not-portable", message, ..remark(first) })
}

fn folder_note(Stretch { rivalry, bytes, files }: Stretch) -> FolderNote {
    FolderNote {
        folder: rivalry.folder.display().to_string(),
        collective: rivalry.collective,
        ranks: rivalry.ranks,
        in_place: rivalry.in_place,
        min_bytes: *bytes.start(),
        max_bytes: Some(*bytes.end()).filter(|&end| end < u64::MAX),
        files,
    }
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
