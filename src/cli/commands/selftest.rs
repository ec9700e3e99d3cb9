//! `cclcheck selftest`: shows that the default suite catches each fault that can be planted.

use std::collections::HashMap;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use colored::Colorize;

use crate::cli::args::SelftestArguments;
use crate::cli::exit::{Exit, print};
use crate::cli::start_up::{Purpose, StartUp};
use crate::faults::{self, Expected, Fault, Resource};
use crate::model::{Case, CaseResult, ErrCode, Event, Mode, Outcome, Target, counted, lock};
use crate::plan::{Plan, Selection};
use crate::report::{describe_target, headline};
use crate::suite;
use crate::supervisor::{self, Settings};

const HANG_TIMEOUT: Duration = Duration::from_secs(2);
/// A hang in teardown has the deadline of start-up, which takes seconds on a GPU.
const GPU_TEARDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// How many failures of the wrong kind are seen before a fault is given up.
const MOST_MISSES: usize = 4;
const FAILURES_SHOWN: usize = 10;
const JOBS_WITHOUT_GPU: usize = 3;

/// What became of one fault.
enum Fate {
    /// By this case, with this report.
    Caught(String, String),
    /// The case failed, but not as this fault makes it fail.
    Mistaken(String, String),
    Survived,
    Inapplicable(String),
}

struct Trial<'a> {
    settings: &'a Settings,
    target: &'a Target,
    cases: &'a [Case],
    /// The cases that did not pass without a fault, and so prove nothing, each with the reason.
    unsound: HashMap<String, String>,
}

pub fn run(arguments: SelftestArguments) -> Exit {
    let is_chosen = |name: &str| arguments.names.iter().any(|chosen| chosen == name);
    let chosen = faults::all().filter(|fault| arguments.names.is_empty() || is_chosen(fault.name));
    if arguments.list {
        let lines: Vec<_> = chosen.map(|it| format!("{:<26}{}", it.name, it.summary)).collect();
        return print(&lines.join("\n")).map(|()| 0);
    }
    if arguments.target.plant.is_some() {
        return Err("selftest takes faults by name, without --plant".to_owned());
    }
    let start = StartUp::new(Purpose::Selftest, &arguments.target, arguments.seed)?;
    let (target, mut settings) = (start.target()?, start.settings);
    if !target.faulty_devices().is_empty() {
        let target = describe_target(&target);
        return print(&format!("{target}\n{}: a GPU is faulty", ErrCode::Fail))
            .map(|()| ErrCode::Fail as u8);
    }
    let default_jobs = if target.gpus().is_some() { 1 } else { JOBS_WITHOUT_GPU };
    let jobs = arguments.jobs.map_or(default_jobs, usize::from);
    settings.is_one_of_many = jobs > 1;
    let suites = arguments.suite.as_deref().map_or_else(suite::for_selftest, suite::load);
    let suites = suites.map_err(|error| error.to_string())?;
    let plan = Plan::new(suites, &Selection::default(), target.gpus());
    let cases: Vec<Case> = plan.map_err(|error| error.to_string())?.cases().collect();
    print(&format!("{}\nseed {}\n", describe_target(&target), settings.seed))?;

    let mut trial =
        Trial { settings: &settings, target: &target, cases: &cases, unsound: HashMap::new() };
    let clean = if arguments.skip_clean { None } else { Some(trial.run_clean()?) };
    // Other workers' device memory comes and goes, which would hide a leak of it.
    let (alone, together): (Vec<_>, Vec<_>) =
        chosen.partition(|fault| fault.expected == Expected::Leak(Resource::DeviceMemory));
    let mut fates = trial.try_all(together, jobs)?;
    fates.extend(trial.try_all(alone, 1)?);
    conclude(&fates, clean, start.began.elapsed())
}

/// `clean` says whether the clean run passed, if there was one.
fn conclude(fates: &[Fate], clean: Option<bool>, elapsed: Duration) -> Exit {
    let count = |is: fn(&&Fate) -> bool| fates.iter().filter(is).count();
    let caught = count(|fate| matches!(fate, Fate::Caught(..)));
    let planted = count(|fate| !matches!(fate, Fate::Inapplicable(_)));
    if planted == 0 {
        return Err("none of the faults applies here".to_owned());
    }
    let passed = caught == planted && clean != Some(false);
    let code = if passed { ErrCode::Success } else { ErrCode::Fail };
    let clean = clean.map_or("was skipped", |passed| if passed { "passed" } else { "failed" });
    print(&format!(
        "\n{code}: caught {caught} of {} in {:.1} s; {} not applicable; the clean run {clean}",
        counted(planted as u64, "fault"),
        elapsed.as_secs_f64(),
        fates.len() - planted,
    ))?;
    Ok(code as u8)
}

fn why_unsound(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Skipped(reason) | Outcome::NotRun(reason) => reason.clone(),
        _ => "its cases fail without it".to_owned(),
    }
}

fn unless_interrupted() -> Result<(), String> {
    supervisor::interruption().map_or(Ok(()), |_| Err("interrupted".to_owned()))
}

impl Trial<'_> {
    fn run_clean(&mut self) -> Result<bool, String> {
        let (mut passed, mut failures) = (0, Vec::new());
        supervisor::run(self.cases.iter().cloned(), self.target, self.settings, &mut |event| {
            if let Event::Case(CaseResult { case, outcome, .. }) = event {
                match outcome {
                    Outcome::Passed => passed += 1,
                    _ => drop(self.unsound.insert(case.id.clone(), why_unsound(outcome))),
                }
                if let Outcome::Failed(failure) = outcome {
                    failures.push(format!("  {}\n    {}", case.id, headline(failure)));
                }
            }
            Continue(())
        })?;
        unless_interrupted()?;
        let (failed, others) = (failures.len(), self.unsound.len() - failures.len());
        print(&format!("clean run: {passed} passed, {failed} failed, {others} left aside"))?;
        failures.iter().take(FAILURES_SHOWN).try_for_each(|failure| print(failure))?;
        Ok(failed == 0 && passed > 0)
    }

    /// Prints each fate as it becomes known.
    fn try_all(&self, faults: Vec<&'static Fault>, jobs: usize) -> Result<Vec<Fate>, String> {
        let (jobs, queue) = (jobs.min(faults.len()), Mutex::new(faults.into_iter()));
        let next = || lock(&queue).next();
        std::thread::scope(|scope| {
            let (sender, fates) = mpsc::channel();
            for sender in std::iter::repeat_n(sender, jobs) {
                scope.spawn(move || {
                    while let Some(fault) = next()
                        && sender.send((fault, self.try_one(fault))).is_ok()
                    {}
                });
            }
            let show = |(fault, fate): (_, Result<Fate, String>)| {
                let fate = unless_interrupted().and(fate)?;
                print(&describe(fault, &fate)).map(|()| fate)
            };
            fates.into_iter().map(show).collect()
        })
    }

    fn try_one(&self, fault: &Fault) -> Result<Fate, String> {
        let composes = |collective| self.target.library.composes(collective);
        let mut likely: Vec<&Case> =
            self.cases.iter().filter(|case| fault.is_likely_in(case, composes)).collect();
        if likely.is_empty() && self.cases.iter().any(|case| fault.is_likely_in(case, |_| false)) {
            return Ok(Fate::Inapplicable("the library lacks the function".to_owned()));
        }
        let reasons = likely.iter().map(|case| {
            supervisor::skip_reason(case, self.target)
                .or_else(|| self.unsound.get(&case.id).cloned())
        });
        if let Some(reason) = reasons.collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
            return Ok(Fate::Inapplicable(reason));
        }
        // Processes that share a GPU are slow.
        likely.sort_by_key(|case| case.layout.mode == Mode::Processes);
        match self.hunt(fault, likely.into_iter())? {
            Fate::Survived => self.hunt(fault, self.cases.iter()),
            fate => Ok(fate),
        }
    }

    fn hunt<'a>(
        &self,
        fault: &Fault,
        cases: impl Iterator<Item = &'a Case>,
    ) -> Result<Fate, String> {
        let on_gpu = self.target.gpus().is_some();
        let mut settings = Settings { plant: Some(fault.name.to_owned()), ..self.settings.clone() };
        if let Expected::Hang(_) = fault.expected {
            let timeout = *settings.timeouts.general.get_or_insert(HANG_TIMEOUT);
            settings.timeouts.connect = Some(timeout);
            if on_gpu && fault.hangs_in_teardown() {
                settings.timeouts.start_up.get_or_insert(GPU_TEARDOWN_TIMEOUT);
            }
        }
        let (mut fate, mut misses, mut has_run) = (Fate::Survived, 0, false);
        let sound = cases.filter(|case| !self.unsound.contains_key(&case.id)).cloned();
        supervisor::run(sound, self.target, &settings, &mut |event| {
            let Event::Case(CaseResult { case, outcome, .. }) = event else { return Continue(()) };
            // Only by trying does one learn that a library declines some calls.
            if let Outcome::Skipped(reason) = outcome {
                if !has_run {
                    fate = Fate::Inapplicable(reason.clone());
                }
            } else if !std::mem::replace(&mut has_run, true) {
                fate = Fate::Survived;
            }
            let Outcome::Failed(failure) = outcome else { return Continue(()) };
            if fault.expected.is_met_by(failure, on_gpu) {
                fate = Fate::Caught(case.id.clone(), headline(failure));
                return Break(());
            }
            fate = Fate::Mistaken(case.id.clone(), headline(failure));
            misses += 1;
            if misses < MOST_MISSES { Continue(()) } else { Break(()) }
        })?;
        Ok(fate)
    }
}

fn describe(fault: &Fault, fate: &Fate) -> String {
    let (word, detail) = match fate {
        Fate::Caught(id, report) => ("caught".green(), format!("{id}\n{:10}{report}", "")),
        Fate::Mistaken(id, report) => {
            let wanted = &fault.expected;
            ("MISTAKEN".red(), format!("{id}\n{:10}{report}\n{:10}expected: {wanted:?}", "", ""))
        }
        Fate::Survived => ("SURVIVED".red(), fault.summary.to_owned()),
        Fate::Inapplicable(reason) => ("n/a".yellow(), reason.clone()),
    };
    format!("{word:<10}{:<26}{detail}", fault.name)
}
