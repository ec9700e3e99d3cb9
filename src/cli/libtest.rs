//! The suites as a `cargo test` target: one trial for each test.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use super::arguments::RunArguments;
use super::job::{self, Job};
use crate::model::{ErrCode, Target};
use crate::plan::Plan;
use crate::report::{self, Reports, Verdict};
use crate::supervisor::{self, Depth};

/// The `main` of a `harness = false` test target that runs cclcheck's suites.
///
/// It takes libtest's arguments. `CCLCHECK_LIBRARY`, `CCLCHECK_SUITE` and the `UT_*` variables
/// choose what is run.
pub fn test_main() -> ExitCode {
    super::serve_if_worker();
    // A failure's rerun command names this program. libtest has no --seed, so it is unmistakable.
    if std::env::args_os().any(|word| word == "--seed") {
        return super::main();
    }
    let mut arguments = Arguments::from_args();
    // Each test already uses every GPU.
    arguments.test_threads.get_or_insert(1);
    let _turn = match (!arguments.list).then(wait_for_turn).transpose() {
        Ok(turn) => turn,
        Err(error) => return super::finish(Err(format!("cannot lock the test program: {error}"))),
    };
    match trials(&arguments) {
        Ok(trials) => libtest_mimic::run(&arguments, trials).exit_code(),
        Err(reason) => super::finish(Err(reason)),
    }
}

/// nextest starts this program once for each test, and several at a time.
fn wait_for_turn() -> io::Result<Option<File>> {
    if std::env::var_os("NEXTEST").is_none() {
        return Ok(None);
    }
    let program = File::open(std::env::current_exe()?)?;
    program.lock().map(|()| Some(program))
}

fn trials(arguments: &Arguments) -> Result<Vec<Trial>, String> {
    super::cluster::refuse("a test target")?;
    let mut job = Job::new(&RunArguments::default())?;
    if let (true, Some(name)) = (arguments.exact, &arguments.filter) {
        job.selection.tests = Some(BTreeSet::from([name.clone()]));
    }
    let target =
        job::probe(&job.settings, if arguments.list { Depth::ToList } else { Depth::ToRun })?;
    let plan = job.plan(&target)?;
    if plan.tests().is_empty() && job.selection.tests.is_none() {
        return Err("the variables select no case".to_owned());
    }
    if !arguments.list {
        eprintln!("{}\nseed {}", report::describe_target(&target), job.settings.seed);
    }
    // nextest shows a test that is skipped as it runs as passed, so skips are foreseen.
    let runnable = plan.cases().filter(|case| supervisor::skip_reason(case, &target).is_none());
    let runnable: BTreeSet<String> = runnable.map(|case| case.test().to_owned()).collect();
    let names: Vec<String> = plan.tests().iter().map(|test| test.name.clone()).collect();
    let shared = Arc::new((job, target, plan));
    let trial = |name: String| {
        let (shared, is_ignored) = (shared.clone(), !runnable.contains(&name));
        Trial::ignorable_test(name.clone(), move || run_test(&shared, &name))
            .with_ignored_flag(is_ignored)
    };
    Ok(names.into_iter().map(trial).collect())
}

fn run_test((job, target, plan): &(Job, Target, Plan), name: &str) -> Result<Completion, Failed> {
    let mut info = job.info(target, plan, 1);
    info.tests.retain(|(test, _)| test == name);
    let cases = plan.cases().filter(|case| case.test() == name);
    let mut reports = Reports::default();
    let verdict = super::run::execute(&mut reports, &info, &job.settings, cases, Instant::now());
    let tally = reports.tally().ok_or("the test did not start")?;
    let summary = report::test_failures(&tally.tests[0], tally);
    match verdict {
        Verdict::Ran(ErrCode::Success) => Ok(Completion::Completed),
        Verdict::NothingRan => Ok(Completion::ignored_with(summary.replace('\n', "; "))),
        verdict => Err(format!("{verdict}: {summary}").into()),
    }
}
