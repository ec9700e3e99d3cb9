//! `--rerun-failed`: the command that all the failures' own commands add up to.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;

use clap::Parser;

use super::args::{self, Cli, RunArguments, Subcommand};
use super::execute::PROBE_TEST;
use super::exit::warn;
use crate::model::Recurrence;
use crate::report::{self, Line, Status};

/// As many as a run remembers of the cases before a failure.
const MOST_EARLIER: usize = 256;

#[derive(Default)]
struct Failures {
    seed_of_run: u64,
    /// By id.
    seeds: BTreeMap<String, u64>,
    preludes: BTreeSet<String>,
    set_up: Option<SetUp>,
}

#[derive(PartialEq)]
struct SetUp {
    variables: BTreeMap<String, String>,
    flags: Vec<(String, String)>,
}

/// Fills in what the results say and the user does not. Does not return if variables must be added,
/// but starts this program anew with them.
pub fn resolve(cli: &mut Cli) -> Result<(), String> {
    let arguments = match &mut cli.command {
        None => &mut cli.run,
        Some(Subcommand::Run(arguments) | Subcommand::List(arguments)) => arguments,
        Some(_) => return Ok(()),
    };
    let Some(path) = arguments.selection.rerun_failed.clone() else { return Ok(()) };
    let Failures { seed_of_run, seeds, preludes, set_up: Some(SetUp { mut variables, flags }) } =
        read(&path)?
    else {
        return Err(format!("{} holds no failed case to rerun", path.display()));
    };
    variables.retain(|name, _| std::env::var_os(name).is_none());
    if !variables.is_empty() {
        let (mut words, program) = (std::env::args_os(), std::env::current_exe());
        let error = std::process::Command::new(program.map_err(|error| error.to_string())?)
            .arg0(words.next().unwrap_or_default())
            .args(words)
            .envs(variables)
            .exec();
        return Err(format!("cannot start with the variables of {}: {error}", path.display()));
    }
    *arguments = with_flags(&flags)?;
    (arguments.selection.filters, arguments.selection.exact) =
        (seeds.keys().cloned().collect(), true);
    arguments.selection.preludes = preludes;
    if arguments.seed.is_none() {
        // Each case then gets the round that it had.
        arguments.seed = Some(seed_of_run);
        arguments.selection.seeds = seeds;
    }
    Ok(())
}

fn with_flags(flags: &[(String, String)]) -> Result<RunArguments, String> {
    const SOURCES: [&str; 3] = ["--suite", "--case", "--msccl"];
    let mut words = args::with_gtest_variables();
    words.drain(1..1 + usize::from(!args::is_bare()));
    let is_given =
        |flag: &str| words.iter().any(|it| it.to_string_lossy().split('=').next() == Some(flag));
    let is_replaced = |flag: &str| {
        is_given(flag) || (SOURCES.contains(&flag) && SOURCES.into_iter().any(is_given))
    };
    let kept = flags.iter().filter(|(flag, _)| !is_replaced(flag));
    let kept = Vec::from_iter(kept.map(|(flag, value)| OsString::from(format!("{flag}={value}"))));
    words.splice(1..1, kept);
    let cli = Cli::try_parse_from(words);
    cli.map(|cli| cli.run).map_err(|error| format!("the results' set-up is not valid: {error}"))
}

fn read(path: &Path) -> Result<Failures, String> {
    let mut failures = Failures::default();
    // The cases that passed, and for each failure those that its workers had run.
    let (mut passed, mut workers_began) = (Vec::new(), 0);
    let (mut histories, mut failing_alone) = (Vec::new(), HashSet::new());
    let wholeness = report::read_lines(&[path], |line| {
        match line {
            Line::Start(start) => failures.seed_of_run = start.seed,
            Line::Layout { .. } => workers_began = passed.len(),
            Line::Rerun { id, recurrence, .. } if recurrence == Recurrence::REPRODUCIBLE => {
                failing_alone.insert(id);
            }
            Line::Case(case) if case.status == Status::Success => passed.push(case.id),
            Line::Case(case) if case.more.not_run => {
                failures.seeds.entry(case.id).or_insert(failures.seed_of_run);
            }
            // A faulty GPU is no case of a suite, and any run tries it again.
            Line::Case(case) if case.id.starts_with(PROBE_TEST) => {}
            Line::Case(case) if matches!(case.status, Status::Fail | Status::Timeout) => {
                let seed = failures.add(case.id.clone(), &case.more.rerun.unwrap_or_default())?;
                let first = workers_began.max(passed.len().saturating_sub(MOST_EARLIER));
                histories.push((case.id, first..passed.len(), seed));
                workers_began = passed.len();
            }
            _ => {}
        }
        Ok(())
    })?;
    for (_, earlier, seed) in histories.into_iter().filter(|it| !failing_alone.contains(&it.0)) {
        for id in &passed[earlier] {
            if !failures.seeds.contains_key(id) {
                failures.seeds.insert(id.clone(), seed);
                failures.preludes.insert(id.clone());
            }
        }
    }
    if let Some(gap) = wholeness.gap() {
        warn(&format!("the run of {} {gap}; what it did not reach is not rerun", path.display()));
    }
    Ok(failures)
}

impl Failures {
    /// Gives the case's seed.
    fn add(&mut self, id: String, command: &str) -> Result<u64, String> {
        let unknown =
            || format!("{id} has no command of `cclcheck run`; use the one in its report");
        let (variables, words) = report::read_command(command).ok_or_else(unknown)?;
        if words.get(1).is_none_or(|word| word != "run") {
            return Err(unknown());
        }
        let words = words[2..].iter().take_while(|word| *word != "--exact");
        let words = Vec::from_iter(words.filter(|word| !word.starts_with("--gtest_")));
        let pairs = words.as_chunks().0.iter().map(|&[flag, value]| (flag.clone(), value.clone()));
        let (seeds, flags): (Vec<_>, _) =
            pairs.partition(|(flag, _)| flag == "--seed" || flag == "--round");
        let numbers = seeds.iter().filter_map(|(_, number)| number.parse().ok());
        let seed = numbers.reduce(u64::wrapping_add).ok_or_else(unknown)?;
        let set_up = SetUp { variables, flags };
        if self.set_up.as_ref().is_some_and(|known| *known != set_up) {
            return Err(
                "this run was set up otherwise than the one before; rerun each apart".into()
            );
        }
        self.set_up = Some(set_up);
        Ok(*self.seeds.entry(id).or_insert(seed))
    }
}
