//! Flags and variables, resolved into what is to be run. A flag beats a variable.

use std::collections::BTreeSet;
use std::time::Duration;

use super::algorithms::TuningArguments;
use super::arguments::{self, GtestArguments, RunArguments, SelectionArguments, TargetArguments};
use super::cluster;
use crate::config::Variables;
use crate::config::gtest::{self, Shard};
use crate::model::{Device, Flavor, LibraryChoice, Named, RunInfo, Target};
use crate::plan::{self, Plan, Selection};
use crate::report::describe_target;
use crate::suite::{self, Suite, SuiteError, Test};
use crate::supervisor::{self, Depth, Settings, Timeouts};

const TIME_TO_INVESTIGATE: Duration = Duration::from_secs(12);

pub struct Job {
    pub settings: Settings,
    pub selection: Selection,
    pub suites: Vec<Suite>,
    pub variables: Variables,
    suite_words: Vec<String>,
    shard: Option<Shard>,
    is_gtest_shard: bool,
    tuning: TuningArguments,
}

pub fn read_variables() -> Result<Variables, String> {
    let variables = Variables::from_environment()?;
    variables.warnings.iter().for_each(|warning| super::warn(warning));
    Ok(variables)
}

pub fn settings(
    arguments: &TargetArguments,
    seed: Option<u64>,
    variables: &Variables,
) -> Result<Settings, String> {
    let mut expected_failures = Vec::new();
    for path in &arguments.expected_failures {
        expected_failures
            .extend(suite::expected_failures(path).map_err(|error| error.to_string())?);
    }
    if let Some(fault) = &arguments.plant {
        super::warn(&format!("the fault `{fault}` is planted in the library"));
    }
    Ok(Settings {
        expected_failures,
        cluster: None,
        investigate_for: Duration::ZERO,
        investigate_hangs: false,
        failure_budget: arguments.failure_budget,
        library: arguments.library.clone().or(variables.library.clone()).unwrap_or_default(),
        runtime: arguments.runtime.or(variables.runtime),
        fp8: arguments.fp8,
        seed: seed.or(variables.seed).unwrap_or_else(random_seed),
        timeouts: Timeouts {
            general: arguments.timeout,
            start_up: arguments.startup_timeout,
            stream_wait: variables.stream_wait,
            connect: None,
        },
        fail_fast: false,
        fresh: variables.fresh,
        is_one_of_many: false,
        echo_logs: arguments.verbose || variables.verbose || variables.print_values > 0,
        interactive: variables.interactive,
        print_values: variables.print_values,
        sabotage: arguments.sabotage.clone(),
        plant: arguments.plant.clone(),
    })
}

/// Short enough to type, and exact in any JSON reader.
fn random_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id()) % 1_000_000_000
}

/// Fails unless there is a device to run on.
pub fn probe(settings: &Settings, depth: Depth) -> Result<Target, String> {
    let target = supervisor::probe(settings, depth)?;
    match target.devices.iter().any(Device::is_in_use) {
        true => Ok(target),
        false => Err(format!("no device can be used\n{}", describe_target(&target))),
    }
}

impl Job {
    pub fn new(arguments: &RunArguments) -> Result<Self, String> {
        let (chosen, mut variables) = (&arguments.selection, read_variables()?);
        let mut settings = settings(&arguments.target, arguments.seed, &variables)?;
        settings.investigate_for = arguments.investigate_for.unwrap_or(TIME_TO_INVESTIGATE);
        settings.investigate_hangs = arguments.investigate_for.is_some();
        settings.fail_fast = arguments.fail_fast || arguments.gtest.fail_fast == Some(true);
        settings.fresh |= arguments.fresh;

        let (suites, mut suite_words) =
            load_suites(arguments, &variables).map_err(|error| error.to_string())?;
        yield_to_explicit_cases(&mut variables, chosen, &suites);
        let include_disabled = arguments.gtest.also_run_disabled_tests == Some(true);
        if include_disabled {
            suite_words.push("--gtest_also_run_disabled_tests".to_owned());
        }
        let selection = Selection {
            filters: chosen.filters.clone(),
            exact: chosen.exact,
            skips: chosen.skips.clone(),
            tests: None,
            ranks: chosen.ranks.clone(),
            modes: chosen.mode.clone().or(variables.modes.clone()),
            datatypes: chosen.datatypes.clone().or(variables.datatypes.clone()),
            ops: chosen.ops.clone().or(variables.ops.clone()),
            min_gpus: variables.min_gpus,
            max_gpus: variables.max_gpus,
            pow2_gpus: variables.pow2_gpus.unwrap_or(false),
            max_ranks_per_gpu: variables.max_ranks_per_gpu,
            include_disabled,
            ..Selection::default()
        };
        let gtest_shard = Shard::from_environment()?;
        let mut job = Self {
            settings,
            selection,
            suites,
            variables,
            suite_words,
            shard: chosen.shard,
            is_gtest_shard: gtest_shard.is_some(),
            tuning: arguments.tuning.clone(),
        };
        cluster::restrict(&mut job.selection.ranks, &mut job.selection.modes)?;
        job.selection.tests = job.gtest_choice(arguments.gtest.filter.as_deref(), gtest_shard);
        Ok(job)
    }

    /// Disabled tests included, as gtest lists them.
    pub fn tests_matching(&self, filter: Option<&str>) -> Vec<String> {
        let mut tests = plan::test_names(&self.suites);
        tests.retain(|test| gtest::filter_matches(filter.unwrap_or("*"), test));
        tests
    }

    fn gtest_choice(&self, filter: Option<&str>, shard: Option<Shard>) -> Option<BTreeSet<String>> {
        if filter.is_none() && shard.is_none() {
            return None;
        }
        let Shard { index, total } = shard.unwrap_or(Shard { index: 0, total: 1 });
        let runs = |test: &String| self.selection.include_disabled || !test.contains("DISABLED_");
        let tests = self.tests_matching(filter).into_iter().filter(runs);
        Some(tests.skip(index).step_by(total).collect())
    }

    pub fn plan(&self, target: &Target) -> Result<Plan, String> {
        let mut selection = self.selection.clone();
        selection.pow2_gpus = self.variables.pow2_gpus.unwrap_or(target.is_partitioned());
        selection.tuning = self.tuning.resolve(target.library.flavor)?;
        let gpus = cluster::tasks().or(target.gpus());
        let mut plan =
            Plan::new(self.suites.clone(), &selection, gpus).map_err(|error| error.to_string())?;
        if let Some(Shard { index, total }) = self.shard {
            plan.keep_shard(index, total);
        }
        Ok(plan)
    }

    pub fn plan_with_cases(&self, target: &Target) -> Result<Plan, String> {
        let plan = self.plan(target)?;
        // A gtest shard has only some of the tests, so a sound filter may find nothing in it.
        let idle = if self.is_gtest_shard { Vec::new() } else { plan.idle_filters() };
        if idle.is_empty() && !plan.tests().is_empty() {
            return Ok(plan);
        }
        Err(self.why_nothing_matches(&idle))
    }

    fn why_nothing_matches(&self, idle_filters: &[&str]) -> String {
        if let Some(word) = idle_filters.iter().find(|word| arguments::is_subcommand(word)) {
            return format!("`{word}` is a command, and must come before any flag");
        }
        if idle_filters.is_empty() && (self.shard.is_some() || self.is_gtest_shard) {
            return "this shard has no case; select more, or use fewer shards".to_owned();
        }
        let what = match idle_filters {
            [] => "the selection".to_owned(),
            filters => format!("`{}`", filters.join("` or `")),
        };
        let suites = self.suite_words.join(" ");
        let mut reason =
            format!("no case matches {what} with `{suites}`; `cclcheck list` shows the ids");
        let has_disabled = self.suites.iter().flat_map(|suite| &suite.tests).any(Test::is_disabled);
        if has_disabled && !self.selection.include_disabled {
            reason += ", and disabled tests need --gtest_also_run_disabled_tests";
        }
        reason
    }

    pub fn info(&self, target: &Target, plan: &Plan, repeats: u64) -> RunInfo {
        let tests = plan.tests().iter().map(|test| (test.name.clone(), test.cases * repeats));
        run_info(&self.settings, target, tests.collect(), self.suite_words.clone())
    }
}

/// A whole id or a case written in place is as explicit as a flag, so that a printed command also
/// works in a shell whose variables would select something else.
fn yield_to_explicit_cases(
    variables: &mut Variables,
    chosen: &SelectionArguments,
    suites: &[Suite],
) {
    let are_ids = chosen.exact
        && !chosen.filters.is_empty()
        && chosen.filters.iter().all(|id| id.contains('/'));
    let inline = suites
        .first()
        .filter(|_| chosen.case.is_some())
        .map(|suite| &suite.tests[0].sweeps[0].layouts);
    if are_ids || inline.is_some() {
        (variables.datatypes, variables.ops) = (None, None);
    }
    if are_ids || inline.is_some_and(|own| own.modes.is_some()) {
        variables.modes = None;
    }
    if inline.is_some_and(|own| own.ranks.is_some()) {
        (variables.min_gpus, variables.max_gpus, variables.pow2_gpus) = (None, None, Some(false));
    }
}

/// Also gives the words that select the same suites again.
fn load_suites(
    arguments: &RunArguments,
    variables: &Variables,
) -> Result<(Vec<Suite>, Vec<String>), SuiteError> {
    if let Some(text) = &arguments.selection.case {
        return Ok((vec![suite::inline(text)?], vec!["--case".to_owned(), text.clone()]));
    }
    let functions = super::harness::functions().iter().map(|(name, _)| suite::function_test(name));
    let mut suites = functions.collect::<Result<Vec<_>, _>>()?;
    let files = &arguments.selection.msccl;
    if !files.is_empty() {
        suites.extend(suite::msccl_suite(files)?);
    }
    let mut sources = match &arguments.selection.suites {
        flags if flags.is_empty() && files.is_empty() => variables.suites.clone(),
        flags => flags.clone(),
    };
    if sources.is_empty() && suites.is_empty() {
        let is_gtest = arguments.gtest != GtestArguments::default();
        sources.push(if is_gtest { "rccl" } else { "default" }.to_owned());
    }
    for source in &sources {
        suites.extend(suite::load(source)?);
    }
    let words = sources.into_iter().flat_map(|source| ["--suite".to_owned(), source]);
    let more = files.iter().flat_map(|file| ["--msccl".to_owned(), file.clone()]);
    Ok((suites, words.chain(more).collect()))
}

pub fn run_info(
    settings: &Settings,
    target: &Target,
    tests: Vec<(String, u64)>,
    suite_words: Vec<String>,
) -> RunInfo {
    let library = match &settings.library {
        LibraryChoice::Found => None,
        LibraryChoice::Reference => Some("reference".to_owned()),
        LibraryChoice::Path(path) => Some(path.clone()),
    };
    let time = |time: Duration| format!("{}s", time.as_secs_f64());
    let options = [
        ("--library", library),
        ("--runtime", settings.runtime.map(|runtime| runtime.name().to_owned())),
        ("--fp8", settings.fp8.map(|encoding| encoding.name().to_owned())),
        ("--timeout", settings.timeouts.general.map(time)),
        ("--startup-timeout", settings.timeouts.start_up.map(time)),
        ("--plant", settings.plant.clone()),
    ];
    let sabotage =
        settings.sabotage.iter().map(|planted| ("--sabotage", Some(planted.to_string())));
    let options = options
        .into_iter()
        .chain(sabotage)
        .chain([("--seed", Some(settings.seed.to_string()))])
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
    let command = [program_name(), "run".to_owned()].into_iter().chain(options.flatten()).collect();
    let stand_in =
        settings.library == LibraryChoice::Found && target.library.flavor == Flavor::Reference;
    RunInfo {
        target: target.clone(),
        stand_in,
        seed: settings.seed,
        tests,
        is_open_ended: false,
        command,
        suite_words,
    }
}

/// As it was started, so that the command works where the run did.
fn program_name() -> String {
    std::env::args_os().next().map_or("cclcheck".into(), |word| word.to_string_lossy().into_owned())
}
