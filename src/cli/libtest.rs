//! The suites as a `cargo test` target: one trial for each test.

use std::fs::File;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, RwLock};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::args::RunArguments;
use super::exit::{Exit, code_of_error};
use super::job::Job;
use super::outputs::{self, Files};
use super::start_up::Purpose;
use super::{cluster, entry, execute};
use crate::config::JUNIT_VARIABLE;
use crate::model::{Ending, ErrCode, Event, ReportKind, RunInfo, lock, set_of};
use crate::plan::Plan;
use crate::report::{self, Reports, Verdict};
use crate::supervisor::{self, Settings};

/// More take minutes without optimisation.
const MOST_CASES_UNOPTIMISED: u64 = 1000;
const TO_OPTIMISE: &str = "cclcheck was built without optimisation, which makes it 25 times slower. \
    Add these two lines to your Cargo.toml:\n[profile.dev.package.\"*\"]\nopt-level = 2";

struct Shared {
    job: Job,
    plan: Plan,
    info: RunInfo,
    /// Of all trials together.
    reports: Arc<Mutex<Reports>>,
    threads: usize,
    /// A trial that needs the machine to itself holds this for writing.
    machine: RwLock<()>,
}

/// The `main` of a `harness = false` test target that runs cclcheck's suites.
///
/// It takes libtest's arguments. `CCLCHECK_LIBRARY`, `CCLCHECK_SUITE` and the `UT_*` variables
/// choose what is run.
pub fn test_main() -> ExitCode {
    entry::serve_if_worker();
    // A failure's rerun command names this program. libtest has no --seed, so it is unmistakable.
    if std::env::args_os().any(|word| word == "--seed") {
        return entry::main();
    }
    let reports = Arc::default();
    let exit = run_trials(Arguments::from_args(), &reports);
    entry::finish(exit.inspect_err(|it| lock(&reports).could_not_run(it, code_of_error())))
}

fn is_under_nextest() -> bool {
    std::env::var_os("NEXTEST").is_some()
}

/// nextest starts this program once for each test, and several at a time.
fn wait_for_turn() -> io::Result<File> {
    let program = File::open(std::env::current_exe()?)?;
    program.lock().map(|()| program)
}

fn open_junit(reports: &mut Reports) -> Result<(), String> {
    let Some(path) = std::env::var_os(JUNIT_VARIABLE).filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let is_folder = path.as_encoded_bytes().ends_with(b"/");
    let outputs = vec![(ReportKind::Junit, PathBuf::from(path))];
    outputs::open(reports, &Files { inputs: Vec::new(), outputs })?;
    if is_under_nextest() && !is_folder {
        return Err(format!(
            "each test of nextest would replace {JUNIT_VARIABLE}; end it in `/` for a folder"
        ));
    }
    Ok(())
}

fn run_trials(mut arguments: Arguments, reports: &Arc<Mutex<Reports>>) -> Exit {
    let turn = (!arguments.list && is_under_nextest()).then(wait_for_turn).transpose();
    let _turn = turn.map_err(|error| format!("cannot lock the test program: {error}"))?;
    if !arguments.list {
        open_junit(&mut lock(reports))?;
    }
    let shared = Arc::new(prepare(&mut arguments, reports)?);
    let Shared { job, plan, info, .. } = &*shared;
    // nextest shows a test that is skipped as it runs as passed, so skips are foreseen.
    let can_run = |case| supervisor::skip_reason(&case, &info.target).is_none();
    let is_sound = info.target.faulty_devices().is_empty();
    let trial = |name: &String| {
        let (shared, test) = (shared.clone(), name.clone());
        Trial::ignorable_test(name, move || run_test(&shared, &test))
            .with_ignored_flag(is_sound && !plan.cases_of_test(name).any(can_run))
    };
    let mut trials = Vec::from_iter(info.tests.iter().map(|(name, _)| trial(name)));
    trials.retain(|trial| !arguments.is_filtered_out(trial));
    if arguments.list || trials.is_empty() {
        let _ = libtest_mimic::run(&arguments, trials);
        lock(reports).could_not_run("no test was selected", 0);
        return Ok(0);
    }

    let names = set_of(trials.iter().map(|trial| trial.name().to_owned()));
    let mut chosen = info.clone();
    chosen.tests.retain(|(name, _)| names.contains(name));
    if cfg!(unoptimised) && chosen.tests.iter().map(|it| it.1).sum::<u64>() > MOST_CASES_UNOPTIMISED
    {
        return Err(TO_OPTIMISE.to_owned());
    }
    eprintln!("{}\nseed {}", report::describe_target(&info.target), info.seed);
    let notes = Vec::from_iter(job.notes(plan).into_iter().chain(job.disabled_note()));
    execute::begin(&mut lock(reports), &chosen, &notes);
    for ignored in trials.iter().filter(|trial| arguments.is_ignored(trial)) {
        // It needs no workers, and the report gets its reasons.
        let _ = run_test(&shared, ignored.name());
    }
    let has_failed = libtest_mimic::run(&arguments, trials).has_failed();
    let reports = &mut *lock(reports);
    reports.event(&Event::Finished(&Ending {
        elapsed: job.start.began.elapsed(),
        ..Ending::default()
    }));
    reports.tally().into_iter().flat_map(report::notes).for_each(|note| eprintln!("note: {note}"));
    match reports.error() {
        Some(error) if !has_failed => Err(error.to_owned()),
        _ => Ok(if has_failed { 101 } else { 0 }),
    }
}

fn prepare(arguments: &mut Arguments, reports: &Arc<Mutex<Reports>>) -> Result<Shared, String> {
    cluster::refuse("a test target")?;
    let mut run = RunArguments::default();
    // No trial's name has a slash, so such a filter is meant for ids.
    let for_ids = |filter: &mut String| filter.contains('/');
    run.selection.filters.extend(arguments.filter.take_if(for_ids));
    run.selection.exact = arguments.exact;
    run.selection.skips.extend(arguments.skip.extract_if(.., for_ids));
    let purpose = if arguments.list { Purpose::ListTrials } else { Purpose::RunTrials };
    let mut job = Job::new(purpose, &run)?;
    if let (true, Some(name)) = (arguments.exact, &arguments.filter) {
        job.selection.tests = Some(set_of([name.clone()]));
    }
    let target = job.start.target()?;
    // cargo gives a test's name to every target, and only one need have it.
    let is_one_test = job.selection.tests.is_some();
    let plan = if is_one_test { job.plan(&target) } else { job.plan_with_cases(&target) }?;
    // Each test already uses every GPU. On the host, a second fills the time that the first waits.
    let take_turns = target.gpus().is_some()
        || is_under_nextest()
        || std::env::var_os("RUST_TEST_THREADS").is_some_and(|threads| threads == "1");
    let threads = *arguments.test_threads.get_or_insert(if take_turns { 1 } else { 2 });
    let (info, machine) = (job.info(&target, &plan, 1), RwLock::default());
    Ok(Shared { info, job, plan, reports: reports.clone(), threads, machine })
}

fn run_test(shared: &Shared, name: &str) -> Result<Completion, Failed> {
    let (mut info, mut own) = (shared.info.clone(), Reports::default());
    info.tests.retain(|(test, _)| test == name);
    execute::begin(&mut own, &info, &[]);
    let (cases, settings) = (|| shared.plan.cases_of_test(name), &shared.job.start.settings);
    let is_one_of_many =
        shared.threads > 1 && supervisor::can_have_company(cases(), &info.target, settings);
    let settings = &Settings { is_one_of_many, ..settings.clone() };
    let _turn = match is_one_of_many {
        true => (Some(shared.machine.read()), None),
        false => (None, Some(shared.machine.write())),
    };
    supervisor::run(cases(), &info.target, settings, &mut |event| {
        own.event(&event);
        // An entry that this test does not match may match another.
        if !matches!(event, Event::Note(_)) {
            lock(&shared.reports).event(&event);
        }
        ControlFlow::Continue(())
    })?;
    let tally = own.tally().ok_or("the test did not start")?;
    let summaries = tally.tests.iter().map(|test| report::test_failures(test, tally));
    let summary = Vec::from_iter(summaries).join("\n");
    match tally.verdict() {
        Verdict::Ran(ErrCode::Success) => Ok(Completion::Completed),
        Verdict::NothingRan => Ok(Completion::ignored_with(summary.replace('\n', "; "))),
        verdict => Err(format!("{verdict}: {summary}").into()),
    }
}
