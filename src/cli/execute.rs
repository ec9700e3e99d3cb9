//! Runs cases, and tells the reports what was run and how it went.

use std::ops::ControlFlow;
use std::time::{Duration, SystemTime};

use super::args::choices_of;
use super::start_up::{StartUp, stands_in};
use crate::config;
use crate::model::{
    Case, CaseResult, Device, Ending, Event, Failure, Layout, LibraryChoice, Mode, Named, Outcome,
    Phase, Promise, Provenance, RunInfo, Site, Symptom, Target, Work, host_name,
};
use crate::report::{Contest, Reports};
use crate::supervisor::{self, Settings};

pub const PROBE_TEST: &str = "Devices.Probe";

/// Runs the cases and tells the reports, from the first event to the last.
pub fn execute(
    reports: &mut Reports,
    info: &RunInfo,
    notes: &[String],
    start: &StartUp,
    mut cases: impl Iterator<Item = Case>,
    mut samples: impl Iterator<Item = Case>,
) {
    execute_reviewed(reports, info, notes, start, &mut cases, &mut samples, None);
}

/// A contest sees every result, and has its say before the run ends.
pub fn execute_reviewed(
    reports: &mut Reports,
    info: &RunInfo,
    notes: &[String],
    StartUp { settings, began, .. }: &StartUp,
    cases: &mut dyn Iterator<Item = Case>,
    samples: &mut dyn Iterator<Item = Case>,
    mut contest: Option<Contest>,
) {
    let (mut flaw, mut has_begun) = (None, false);
    // The reports wait for the library's hash, so they begin once the first workers are on their way.
    let mut begin_once = |reports: &mut Reports| {
        if !std::mem::replace(&mut has_begun, true) {
            begin(reports, info, notes);
        }
    };
    if !settings.fail_fast || info.target.faulty_devices().is_empty() {
        let ran =
            supervisor::run_with_forecast(cases, samples, &info.target, settings, &mut |event| {
                begin_once(reports);
                if let (Event::Case(result), Some(contest)) = (&event, &mut contest) {
                    contest.note(result);
                }
                reports.event(&event);
                reports.error().map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
            });
        let is_unharmed = reports.tally().is_some_and(|tally| {
            tally.counts.passed > 0 && tally.counts.passed == tally.counts.executed()
        });
        flaw = ran.err().or(unnoticed_harm(settings).filter(|_| is_unharmed));
    }
    begin_once(reports);
    if let Some(contest) = contest {
        contest.lines().iter().for_each(|line| reports.event(&Event::Note(line)));
        flaw = flaw.or(contest.flaw());
    }
    let (elapsed, interrupted) = (began.elapsed(), supervisor::interruption());
    reports.event(&Event::Finished(&Ending { elapsed, interrupted, flaw }));
}

/// Why a run in which nothing failed is no pass.
pub fn unnoticed_harm(settings: &Settings) -> Option<String> {
    let plant = settings.plant.as_ref();
    let unseen = plant.map(|it| format!("--plant {it} never struck, or no case noticed"));
    settings.sabotage.first().map(|idle| format!("--sabotage {idle} never struck")).or(unseen)
}

/// The events that come before the first case.
pub fn begin(reports: &mut Reports, info: &RunInfo, notes: &[String]) {
    reports.event(&Event::Started(info));
    notes.iter().for_each(|note| reports.event(&Event::Note(note)));
    for (host, device) in info.target.faulty_devices() {
        reports.event(&Event::Case(&failed_probe(host, device)));
    }
}

fn failed_probe(host: Option<&str>, device: &Device) -> CaseResult {
    let Device { index, properties, problem, .. } = device;
    let id =
        format!("{PROBE_TEST}/{}device{index}", host.map_or(String::new(), |it| format!("{it}/")));
    let detail = format!("device {index}: {}", problem.as_deref().unwrap_or_default());
    let symptom = Symptom::Broken { promise: Promise::GpuWorks, detail };
    let mut failure = Failure::without_workers(Phase::Probe, symptom);
    let (host, gpu) =
        (host.map_or_else(host_name, str::to_owned), (*index, properties.bus_id.clone()));
    failure.ranks[0].site = Some(Site { host, gpu: Some(gpu) });
    let case = Case::new(id, Layout::new(Mode::Single, 1), Work::Probe);
    CaseResult { is_extra: true, ..CaseResult::new(case, Outcome::Failed(failure)) }
}

pub fn run_info(
    subcommand: &str,
    settings: &Settings,
    target: &Target,
    tests: Vec<(String, u64)>,
    suite_words: Vec<String>,
) -> RunInfo {
    let library = match &settings.library {
        LibraryChoice::Found => None,
        LibraryChoice::Reference => Some("reference".to_owned()),
        LibraryChoice::Path(path) => Some(as_value(path)),
    };
    let time = |time: Duration| format!("{}s", time.as_secs_f64());
    let list = |all: &Vec<u32>| Vec::from_iter(all.iter().map(u32::to_string)).join(",");
    let options = [
        ("--library", library),
        ("--runtime", settings.runtime.map(|runtime| runtime.name().to_owned())),
        ("--fp8", settings.fp8.map(|encoding| encoding.name().to_owned())),
        ("--timeout", settings.timeouts.general.map(time)),
        ("--startup-timeout", settings.timeouts.start_up.map(time)),
        ("--devices", settings.devices.as_ref().map(list)),
        ("--lanes", settings.lanes.map(|lanes| lanes.to_string())),
        ("--plant", settings.plant.clone()),
    ];
    let sabotage =
        settings.sabotage.iter().map(|planted| ("--sabotage", Some(planted.to_string())));
    let options = options
        .into_iter()
        .chain(sabotage)
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
    let provenance = Provenance {
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        host: host_name(),
        library_sha256: target.library.sha256.clone(),
        variables: config::recorded_variables(),
        shard: None,
    };
    RunInfo {
        target: target.clone(),
        stand_in: stands_in(settings, target),
        choices: choices_of(target.library.flavor),
        seed: settings.seed,
        tests,
        is_open_ended: false,
        command: [program_name(), subcommand.to_owned()]
            .into_iter()
            .chain(options.flatten())
            .collect(),
        suite_words,
        provenance: vec![provenance],
    }
}

/// A path that cannot be taken for a flag.
pub fn as_value(path: &str) -> String {
    format!("{}{path}", if path.starts_with('-') { "./" } else { "" })
}

/// As it was started, so that the command works where the run did.
fn program_name() -> String {
    std::env::args_os().next().map_or("cclcheck".into(), |word| word.to_string_lossy().into_owned())
}
