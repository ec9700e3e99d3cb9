//! The files that a command line names: its inputs, and the reports that must not harm them.

use std::path::{Path, PathBuf};

use super::args::{
    self, Cli, MscclCommand, ReportArguments, RunArguments, Subcommand, TargetArguments,
};
use super::outputs::{self, Files};
use crate::config::{Variables, gtest};
use crate::model::{LibraryChoice, ReportKind, is_original_result};
use crate::report::{Reports, could_not_run_code};
use crate::suite;

pub fn of(cli: &Cli) -> Files {
    let (inputs, reports) = match &cli.command {
        None => return files_of_run(&cli.run),
        Some(Subcommand::Run(arguments)) => return files_of_run(arguments),
        Some(Subcommand::Explore(it)) => (inputs_of_target(&it.target), &it.reports),
        Some(Subcommand::Bench(it)) => {
            ([inputs_of_target(&it.target), algorithms(it.msccl.as_slice())].concat(), &it.reports)
        }
        Some(Subcommand::Health(it)) => (
            inputs_of_target(&it.target).into_iter().chain(it.baseline.clone()).collect(),
            &it.reports,
        ),
        Some(Subcommand::Devices(it)) => (
            inputs_of_target(&it.target),
            &ReportArguments { json: it.json.clone(), ..ReportArguments::default() },
        ),
        Some(Subcommand::Import(it)) => (
            crate::import::files_in(&it.paths).unwrap_or_default(),
            &ReportArguments { json: it.json.clone(), ..ReportArguments::default() },
        ),
        Some(Subcommand::Report(it)) => {
            // `report --json *.jsonl` means the first of them as an input.
            let meant = it.reports.json.iter().filter(|path| is_original_result(path));
            (it.results.iter().chain(meant).cloned().collect(), &it.reports)
        }
        Some(Subcommand::Msccl(MscclCommand::Check(it))) => (algorithms(&it.paths), &it.reports),
        Some(_) => return Files::default(),
    };
    Files { inputs, outputs: outputs_of(reports) }
}

fn outputs_of(
    ReportArguments { junit, json, html }: &ReportArguments,
) -> Vec<(ReportKind, PathBuf)> {
    let named = [(ReportKind::Junit, junit), (ReportKind::Json, json), (ReportKind::Html, html)];
    named.into_iter().filter_map(|(kind, path)| Some((kind, path.clone()?))).collect()
}

/// An input that cannot be found or read is reported by what reads it. One that is named only
/// inside another is no report, which keeps it safe too.
fn files_of_run(arguments: &RunArguments) -> Files {
    if arguments.gtest.list_tests == Some(true) {
        return Files::default();
    }
    let (chosen, mut inputs) = (&arguments.selection, inputs_of_target(&arguments.target));
    let of_variable = Variables::from_environment().unwrap_or_default().suites;
    for path in chosen.suites.iter().chain(&of_variable).map(Path::new) {
        inputs.extend(suite::files_in(path).unwrap_or(vec![path.to_owned()]));
    }
    inputs.extend(algorithms(&chosen.msccl).into_iter().chain(chosen.rerun_failed.clone()));
    let mut outputs = outputs_of(&arguments.reports);
    if let Some(path) = &arguments.gtest.output {
        // gtest makes the folder. If that fails, so does creating the file, with the reason.
        let _ = path.parent().map(std::fs::create_dir_all);
        outputs.push((ReportKind::Junit, path.clone()));
    }
    Files { inputs, outputs }
}

fn inputs_of_target(arguments: &TargetArguments) -> Vec<PathBuf> {
    let of_variable = Variables::from_environment().unwrap_or_default().library;
    let library = match arguments.library.clone().or(of_variable) {
        Some(LibraryChoice::Path(path)) => Some(path.into()),
        _ => None,
    };
    arguments.expected_failures.iter().cloned().chain(library).collect()
}

fn algorithms(paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    let all = paths.iter().flat_map(|path| crate::msccl::files(path.as_ref()).unwrap_or_default());
    all.filter(|path| ReportKind::of_file(path).is_none()).collect()
}

/// After a mistyped flag, the reports that the command names must not show an older run's result.
pub fn spoil_after_usage_error(reason: &str) {
    let words = args::with_gtest_variables();
    let words = Vec::from_iter(words.iter().skip(1).map(|word| word.to_string_lossy()));
    let command = words.first().and_then(|word| args::subcommand_near(word));
    if command.as_ref().is_some_and(|it| {
        !["run", "explore", "bench", "health", "import", "devices", "msccl", "report"]
            .contains(&&it[..])
    }) {
        return;
    }
    let mut parts = words.iter().flat_map(|word| word.splitn(2, '='));
    let mut files = Files::default();
    while let Some(part) = parts.next() {
        let kind = match part {
            "--junit" | "--gtest_output" => ReportKind::Junit,
            "--json" => ReportKind::Json,
            "--html" => ReportKind::Html,
            // The command was not understood, so any other word may be an input.
            other => {
                files.inputs.push(other.into());
                continue;
            }
        };
        let value = parts.next().unwrap_or_default();
        let path = if part == "--gtest_output" {
            gtest::output_path(value).ok()
        } else {
            Some(value.into())
        };
        files
            .outputs
            .extend(path.filter(|it| ReportKind::of_file(it).is_some()).map(|it| (kind, it)));
    }
    if command.as_deref() == Some("report") {
        files.outputs.retain(|(_, path)| !is_original_result(path));
    }
    let mut reports = Reports::default();
    let _ = outputs::open(&mut reports, &files);
    reports.could_not_run(reason, could_not_run_code());
}
