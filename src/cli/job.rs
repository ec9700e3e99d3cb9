//! Flags and variables, resolved into what is to be run. A flag beats a variable.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::args::{self, RunArguments, SelectionArguments, TuningArguments};
use super::execute::{as_value, run_info};
use super::start_up::{Purpose, StartUp};
use super::{cluster, functions};
use crate::config::Variables;
use crate::config::gtest::{self, Shard};
use crate::model::{Part, RunInfo, Target, counted, set_of};
use crate::plan::{self, Plan, Selection};
use crate::suite::{self, Suite, SuiteError, Test};

const TIME_TO_INVESTIGATE: Duration = Duration::from_secs(12);

pub struct Job {
    pub start: StartUp,
    pub selection: Selection,
    pub suites: Vec<Suite>,
    suite_words: Vec<String>,
    shard: Option<Shard>,
    gtest_shard: Option<Shard>,
    gtest_filter: Option<String>,
    tuning: TuningArguments,
}

impl Job {
    pub fn new(purpose: Purpose, arguments: &RunArguments) -> Result<Self, String> {
        let mut start = StartUp::new(purpose, &arguments.target, arguments.seed)?;
        let (chosen, StartUp { settings, variables, .. }) = (&arguments.selection, &mut start);
        settings.investigate_for = arguments.investigate_for.unwrap_or(TIME_TO_INVESTIGATE);
        settings.investigate_hangs = arguments.investigate_for.is_some();
        settings.fail_fast = arguments.fail_fast || arguments.gtest.fail_fast == Some(true);
        settings.fresh |= arguments.fresh;
        settings.lanes = arguments.lanes;
        settings.preludes.clone_from(&chosen.preludes);

        let (suites, suite_words) =
            load_suites(arguments, variables).map_err(|error| error.to_string())?;
        yield_to_explicit_cases(variables, chosen, &suites);
        let include_disabled = arguments.gtest.also_run_disabled_tests == Some(true);
        let narrowing = [
            chosen
                .datatypes
                .as_ref()
                .map(|_| "--datatypes")
                .or(variables.datatypes.as_ref().map(|_| "UT_DATATYPES")),
            chosen.ops.as_ref().map(|_| "--ops").or(variables.ops.as_ref().map(|_| "UT_REDOPS")),
        ];
        let selection = Selection {
            filters: chosen.filters.clone(),
            exact: chosen.exact,
            skips: chosen.skips.clone(),
            tests: None,
            ranks: chosen.ranks.clone(),
            modes: chosen.mode.clone().or(variables.modes.clone()),
            datatypes: chosen.datatypes.clone().or(variables.datatypes.clone()),
            ops: chosen.ops.clone().or(variables.ops.clone()),
            narrowed_by: Vec::from_iter(narrowing.into_iter().flatten()).join(" with "),
            collectives: chosen.collectives.clone(),
            min_gpus: variables.min_gpus,
            max_gpus: variables.max_gpus,
            pow2_gpus: variables.pow2_gpus.unwrap_or(false),
            max_ranks_per_gpu: variables.max_ranks_per_gpu,
            include_disabled,
            ..Selection::default()
        };
        start.min_gpus =
            selection.min_gpus.filter(|_| chosen.ranks.is_none() || cluster::tasks().is_some());
        start.is_gtest = arguments.gtest.is_in_use();
        let gtest_shard = Shard::from_environment()?.filter(|_| !are_ids(chosen));
        let mut job = Self {
            start,
            selection,
            suites,
            suite_words,
            shard: chosen.shard,
            gtest_shard,
            gtest_filter: arguments.gtest.filter.clone(),
            tuning: arguments.tuning.clone(),
        };
        cluster::restrict(&mut job.selection.ranks, &mut job.selection.modes)?;
        job.selection.tests = job.gtest_filter.is_some().then(|| set_of(job.tests_matching()));
        Ok(job)
    }

    /// Disabled tests included, as gtest lists them.
    pub fn tests_matching(&self) -> Vec<String> {
        let mut tests = plan::test_names(&self.suites);
        tests.retain(|test| {
            gtest::filter_matches(self.gtest_filter.as_deref().unwrap_or("*"), test)
        });
        tests
    }

    /// Those that would run if they were not disabled.
    fn disabled_tests(&self) -> BTreeSet<&str> {
        let Selection { include_disabled, exact, filters, tests, .. } = &self.selection;
        let is_chosen = |test: &&Test| tests.as_ref().is_none_or(|it| it.contains(&test.name));
        let all = self.suites.iter().flat_map(|suite| &suite.tests).filter(is_chosen);
        let is_left = !include_disabled && (!exact || filters.is_empty());
        set_of(all.filter(|test| is_left && test.is_disabled()).map(|test| &test.name[..]))
    }

    /// Of all shards.
    pub fn plan(&self, target: &Target) -> Result<Plan, String> {
        let mut selection = self.selection.clone();
        selection.pow2_gpus = self.start.variables.pow2_gpus.unwrap_or(target.is_partitioned());
        selection.tuning = self.tuning.resolve(target.library.flavor)?;
        selection.shares_only_across_processes = !target.library.can_share_in_a_process();
        let gpus = cluster::tasks().or(target.gpus());
        Plan::new(self.suites.clone(), &selection, gpus).map_err(|error| error.to_string())
    }

    pub fn plan_with_cases(&self, target: &Target) -> Result<Plan, String> {
        let mut plan = self.plan(target)?;
        if plan.is_narrowed_to_nothing() {
            return Err(format!(
                "{} leaves the selected tests no case",
                self.selection.narrowed_by
            ));
        }
        let idle = plan.idle_filters();
        if !idle.is_empty() || plan.tests().is_empty() {
            return Err(self.why_nothing_matches(&idle));
        }
        if let Some(Shard { index, total }) = self.gtest_shard {
            let (mut tests, disabled) = (self.tests_matching(), self.disabled_tests());
            tests.retain(|test| !disabled.contains(&test[..]));
            plan.keep_tests(&set_of(tests.into_iter().skip(index).step_by(total)));
        }
        if let Some(Shard { index, total }) = self.shard {
            plan.keep_shard(index, total);
        }
        match plan.tests() {
            [] => Err("this shard has no case; select more, or use fewer shards".to_owned()),
            _ => Ok(plan),
        }
    }

    fn why_nothing_matches(&self, idle_filters: &[&str]) -> String {
        let command =
            idle_filters.iter().find_map(|word| Some((word, args::subcommand_near(word)?)));
        let what = match (idle_filters, &command) {
            (_, Some((word, command))) if *word == command => {
                return format!("`{word}` is a command, and must come before any flag");
            }
            (_, Some((word, command))) => {
                return format!("no case matches `{word}`; did you mean the command `{command}`?");
            }
            ([], _) => "the selection".to_owned(),
            (filters, _) => format!("`{}`", filters[..filters.len().min(20)].join("` or `")),
        };
        let suites = self.suite_words.join(" ");
        let mut reason =
            format!("no case matches {what} with `{suites}`; `cclcheck list` shows the ids");
        if !self.disabled_tests().is_empty() {
            reason += ", and disabled tests need --gtest_also_run_disabled_tests";
        }
        reason
    }

    /// What was asked for, or written, and leads to no case.
    pub fn notes(&self, plan: &Plan) -> Vec<String> {
        let mut notes = Vec::from_iter(self.suites.iter().flat_map(|it| it.warnings.clone()));
        let (filter, tests) = (self.gtest_filter.as_deref(), plan::test_names(&self.suites));
        let patterns = gtest::idle_patterns(filter.unwrap_or_default(), &tests);
        notes.extend(patterns.iter().map(|it| format!("no test matches the gtest pattern `{it}`")));
        notes.extend(plan.idle_names().iter().map(|it| format!("no selected case has `{it}`")));
        notes
    }

    pub fn disabled_note(&self) -> Option<String> {
        let disabled = Vec::from_iter(self.disabled_tests());
        let count = counted(disabled.len() as u64, "disabled test");
        (!disabled.is_empty()).then(|| format!("{count} left out: {}", disabled.join(", ")))
    }

    pub fn info(&self, target: &Target, plan: &Plan, repeats: u64) -> RunInfo {
        let mut preludes = HashMap::<String, u64>::new();
        if !self.start.settings.preludes.is_empty() {
            let cases = plan.cases().filter(|case| self.start.settings.preludes.contains(&case.id));
            cases.for_each(|case| *preludes.entry(case.test().to_owned()).or_default() += 1);
        }
        let tests = plan.tests().iter().filter_map(|test| {
            let cases = test.cases - preludes.get(&test.name).unwrap_or(&0);
            (cases > 0).then(|| (test.name.clone(), cases * repeats))
        });
        let words = self.suite_words.clone();
        let mut info = run_info("run", &self.start.settings, target, tests.collect(), words);
        let part = |Shard { index, total }| Part { index: index + 1, total, plan: plan.key };
        info.provenance[0].shard = self.shard.or(self.gtest_shard).map(part);
        info
    }
}

fn are_ids(chosen: &SelectionArguments) -> bool {
    chosen.exact && !chosen.filters.is_empty() && chosen.filters.iter().all(|id| id.contains('/'))
}

/// A whole id or a case written in place is as explicit as a flag, so that a printed command also
/// works in a shell whose variables would select something else.
fn yield_to_explicit_cases(
    variables: &mut Variables,
    chosen: &SelectionArguments,
    suites: &[Suite],
) {
    let are_ids = are_ids(chosen);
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
    if are_ids || inline.is_some_and(|own| own.ranks.is_some()) {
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
    let functions = functions::all().iter().map(|(name, _)| suite::function_test(name));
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
        sources.push(if arguments.gtest.is_in_use() { "rccl" } else { "default" }.to_owned());
    }
    for source in &sources {
        suites.extend(suite::load(source)?);
    }
    let words = sources.into_iter().flat_map(|source| ["--suite".to_owned(), as_value(&source)]);
    let more = files.iter().flat_map(|file| ["--msccl".to_owned(), as_value(file)]);
    Ok((suites, words.chain(more).collect()))
}
