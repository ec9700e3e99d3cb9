//! The flags.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser};

use crate::config::{self, gtest};
use crate::model::{
    Collective, Datatype, Fp8Encoding, LibraryChoice, Mode, Named, Op, RuntimeKind, Sabotage,
};
use crate::suite::{parse_duration, parse_number};

/// One flag's value that is a list. The alias keeps clap from reading it as a repeated flag.
pub type List<T> = Vec<T>;
/// Likewise for a value that may say "automatic".
type Automatic<T> = Option<T>;

const EXAMPLES: &str = "\
Examples:
  cclcheck                                       the default suite, on the library found
  cclcheck run all_reduce --ranks 2,8 --mode threads
  cclcheck run --library /opt/rocm/lib/librccl.so.1 --suite rccl --junit report.xml
  cclcheck run --case '{collective: all_gather, counts: 4097, ranks: 3}'
  cclcheck --gtest_filter='AllReduce.*' --gtest_output=xml

Exit codes: 0 TEST_SUCCESS, 1 TEST_FAIL, 2 TEST_TIMEOUT, 3 could not run.";

/// Tests a GPU collective library (RCCL, MSCCL or NCCL) through its C API.
#[derive(Parser)]
#[command(name = "cclcheck", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Subcommand>,
    #[command(flatten)]
    pub run: RunArguments,
}

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// Run suites; also what a bare `cclcheck` does
    #[command(after_help = EXAMPLES)]
    Run(Box<RunArguments>),
    /// Print the ids that `run` would run
    #[command(after_help = "Example: cclcheck list AllReduce --suite rccl --ranks 2")]
    List(Box<RunArguments>),
    /// Run random programs until the time is up or one fails
    #[command(after_help = "Example: cclcheck explore --for 5m --ranks 2,3 --save found.yaml")]
    Explore(Box<ExploreArguments>),
    /// Time a collective over a range of sizes, checking the data at each
    Bench(Box<super::bench::Arguments>),
    /// Show what changed between two runs, from their --json files
    #[command(after_help = "Example: cclcheck compare before.jsonl after.jsonl --strict")]
    Compare(CompareArguments),
    /// Merge --json files, such as those of shards, and make reports of them
    #[command(after_help = "Example: cclcheck report shard-*.jsonl --html report.html")]
    Report(MergeArguments),
    /// Show the library found, and each GPU with its status
    #[command(after_help = "Example: cclcheck devices --library /opt/rocm/lib/librccl.so.1")]
    Devices(TargetArguments),
    /// List the algorithms that --algo can choose
    #[command(after_help = "Example: cclcheck algorithms --library reference")]
    Algorithms(TargetArguments),
    /// Plant faults in the library, and show that the default suite catches each
    #[command(after_help = "Example: cclcheck selftest --library reference")]
    Selftest(super::selftest::Arguments),
    /// Print a script that completes cclcheck's flags in a shell
    #[command(after_help = "Example: cclcheck completions bash > cclcheck.bash")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of suite files, for editors
    #[command(after_help = "Example: cclcheck schema > suite.schema.json")]
    Schema,
    /// Work with MSCCL algorithm files
    #[command(subcommand, after_help = "Example: cclcheck msccl check algorithms --target rccl")]
    Msccl(super::msccl::Command),
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Library")]
pub struct TargetArguments {
    /// The library to test, or `reference` for the built-in CPU one [env: CCLCHECK_LIBRARY]
    #[arg(long, value_name = "PATH|reference", value_parser = config::library_choice)]
    pub library: Option<LibraryChoice>,
    /// Found from the library unless given [env: CCLCHECK_RUNTIME]
    #[arg(long, value_name = "cuda|hip|host", value_parser = RuntimeKind::from_name)]
    pub runtime: Option<RuntimeKind>,
    /// The GPUs to use, such as 0,2,3; the others are not touched [env: CCLCHECK_DEVICES]
    #[arg(long, value_name = "LIST", value_parser = config::device_numbers)]
    pub devices: Option<List<u32>>,
    /// The fp8 encoding to expect; found from the library and the GPU unless given
    #[arg(long, value_name = "ocp|fnuz", value_parser = Fp8Encoding::from_name)]
    pub fp8: Option<Fp8Encoding>,
    /// How long the ranks may stand still, plus a share for large buffers [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub timeout: Option<Duration>,
    /// The same for loading, init, connecting, allocation and teardown [default: 90s on a GPU, else --timeout]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub startup_timeout: Option<Duration>,
    /// How much time failures may cost before cases are left out [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub failure_budget: Option<Duration>,
    /// Under a launcher: where task 0 listens, if that cannot be derived [env: CCLCHECK_RENDEZVOUS]
    #[arg(long, value_name = "HOST[:PORT]")]
    pub rendezvous: Option<String>,
    /// A file of failures to accept; repeatable. None is applied unless named
    #[arg(long, value_name = "FILE")]
    pub expected_failures: Vec<PathBuf>,
    /// Accept the defects that released NCCL and RCCL are known to have [env: CCLCHECK_KNOWN_DEFECTS]
    #[arg(long)]
    pub known_defects: bool,
    /// Exit with 125 in place of 3, so that `git bisect run` skips a build that cannot run
    #[arg(long)]
    pub git_bisect: bool,
    /// Show what the library prints as it comes [env: UT_VERBOSE]
    #[arg(long)]
    pub verbose: bool,
    /// Make a rank hang, crash, exit, stop or be killed, to try out the supervisor: hang:init:1
    #[arg(long, value_name = "MISHAP:PHASE:RANK[:FILTER]")]
    pub sabotage: Vec<Sabotage>,
    /// Lay one of the faults of `selftest --list` over the library
    #[arg(long, value_name = "NAME", value_parser = crate::faults::name)]
    pub plant: Option<String>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cases")]
pub struct SelectionArguments {
    /// Only the cases whose id holds one of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// `default`, `rccl`, `msccl`, `full`, a file or a folder; repeatable [env: CCLCHECK_SUITE]
    #[arg(long = "suite", value_name = "NAME|FILE|DIR")]
    pub suites: Vec<String>,
    /// Run MSCCL algorithm files, and prove that they ran; repeatable
    #[arg(long, value_name = "FILE|DIR", conflicts_with = "case")]
    pub msccl: Vec<String>,
    /// One test written in place, with the keys of a suite file
    #[arg(long, value_name = "YAML", conflicts_with = "suites")]
    pub case: Option<String>,
    /// Each FILTER is a whole id or a whole test name
    #[arg(long)]
    pub exact: bool,
    /// Leave out the cases whose id holds this; repeatable
    #[arg(long = "skip", value_name = "FILTER")]
    pub skips: Vec<String>,
    /// Rank counts, such as 2,3,8 or 1-9
    #[arg(long, value_name = "LIST", value_parser = config::rank_counts)]
    pub ranks: Option<List<u32>>,
    /// Any of single, threads and processes [env: UT_PROCESS_MASK, UT_MULTITHREADED]
    #[arg(long, alias = "modes", value_name = "LIST", value_parser = config::names::<Mode>)]
    pub mode: Option<List<Mode>>,
    /// One of N even parts of the plan, counting from 1
    #[arg(long, value_name = "I/N", value_parser = config::shard)]
    pub shard: Option<gtest::Shard>,
    /// Only the cases that call one of these
    #[arg(long, value_name = "LIST", value_parser = config::names::<Collective>)]
    pub collectives: Option<List<Collective>>,
    /// The cases that failed in these --json results, set up as they were then
    #[arg(long, value_name = "RESULTS", conflicts_with_all = ["filters", "exact"])]
    pub rerun_failed: Option<PathBuf>,
    /// The seed that each of those cases had.
    #[arg(skip)]
    pub seeds: BTreeMap<String, u64>,
    /// Those that are there only because a failure may depend on them.
    #[arg(skip)]
    pub preludes: BTreeSet<String>,
    /// Only the cases with these datatypes [env: UT_DATATYPES]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Datatype>)]
    pub datatypes: Option<List<Datatype>>,
    /// Only the reductions with these ops [env: UT_REDOPS]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Op>)]
    pub ops: Option<List<Op>>,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reports")]
pub struct ReportArguments {
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Write JSON Lines as the run goes
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Write one self-contained web page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
pub struct RunArguments {
    #[command(flatten)]
    pub selection: SelectionArguments,
    /// What all data follows from; random unless given [env: CCLCHECK_SEED]
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    /// Stop at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Start new workers for every case
    #[arg(long)]
    pub fresh: bool,
    /// How long failures may be rerun and shrunk after the last case; 0 turns that off [default: 12s, and no hangs]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub investigate_for: Option<Duration>,
    #[command(flatten)]
    pub tuning: super::algorithms::TuningArguments,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
    #[command(flatten)]
    pub gtest: GtestArguments,
}

#[derive(Args, Clone, Default)]
#[command(
    next_help_heading = "As in gtest; any of these selects the suite `rccl` unless --suite is given"
)]
pub struct GtestArguments {
    /// Test names with wildcards: `AllReduce.*:Reduce.*-*Graph`
    #[arg(long = "gtest_filter", value_name = "PATTERNS", allow_hyphen_values = true)]
    pub filter: Option<String>,
    /// Print the names of the tests
    #[arg(long = "gtest_list_tests", value_name = "0|1", value_parser = gtest::switch)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub list_tests: Option<bool>,
    /// Write JUnit XML, to test_detail.xml unless a path is given
    #[arg(long = "gtest_output", value_name = "xml[:PATH]", value_parser = gtest::output_path)]
    pub output: Option<PathBuf>,
    /// Whether to use colour
    #[arg(long = "gtest_color", value_name = "yes|no|auto", value_parser = gtest::color)]
    pub color: Option<Automatic<bool>>,
    /// Run everything this often; if negative, until stopped
    #[arg(long = "gtest_repeat", value_name = "N", allow_negative_numbers = true)]
    pub repeat: Option<i32>,
    /// The same as --fail-fast
    #[arg(id = "gtest_fail_fast", long = "gtest_fail_fast", value_name = "0|1", value_parser = gtest::switch)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub fail_fast: Option<bool>,
    /// Include the tests named DISABLED_*
    #[arg(long = "gtest_also_run_disabled_tests", value_name = "0|1", value_parser = gtest::switch)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "1")]
    pub also_run_disabled_tests: Option<bool>,
}

#[derive(Args)]
pub struct ExploreArguments {
    /// How long to go on
    #[arg(long = "for", value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    pub duration: Duration,
    /// What the programs and their data follow from; random unless given
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    /// Rank counts [default: 2,3,4,5,8]
    #[arg(long, value_name = "LIST", value_parser = config::rank_counts)]
    pub ranks: Option<List<u32>>,
    /// Any of single, threads and processes [default: all]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Mode>)]
    pub mode: Option<List<Mode>>,
    /// How long a failure may be rerun and shrunk
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    pub shrink_for: Duration,
    /// The new suite file to save a failure in [default: explore-SEED.yaml]
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}

#[derive(Args)]
pub struct CompareArguments {
    /// The earlier run
    pub before: PathBuf,
    /// The later run
    pub after: PathBuf,
    /// A case that the later run lacks is a regression too
    #[arg(long)]
    pub strict: bool,
    /// For `bench` runs: how much slower a median must be, and it must exceed the noise too
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = percentage)]
    pub threshold: f64,
}

#[derive(Args)]
pub struct MergeArguments {
    /// Files that --json wrote
    #[arg(value_name = "RESULTS", required = true)]
    pub results: Vec<PathBuf>,
    #[command(flatten)]
    pub reports: ReportArguments,
}

fn percentage(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "valid: a percentage such as 10%".to_owned())
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() { Err("it must be above 0".to_owned()) } else { Ok(duration) }
}

pub const GTEST_FLAGS: [&str; 6] =
    ["filter", "output", "color", "repeat", "fail_fast", "also_run_disabled_tests"];

pub fn gtest_variable(flag: &str) -> (String, Option<String>) {
    let name = format!("GTEST_{}", flag.to_uppercase());
    let value = std::env::var(&name).ok().filter(|value| !value.is_empty());
    (name, value)
}

/// Whether the command line starts with a flag, or is empty.
pub fn is_bare() -> bool {
    std::env::args_os().nth(1).is_none_or(|word| word.to_string_lossy().starts_with('-'))
}

/// gtest reads each flag from a variable too. Like its flags, these count without a subcommand.
pub fn with_gtest_variables() -> Vec<OsString> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    for name in GTEST_FLAGS.into_iter().filter(|_| is_bare()) {
        let flag = format!("--gtest_{name}");
        let is_given = words.iter().any(|word| word.to_string_lossy().starts_with(&flag));
        if let Some(value) = gtest_variable(name).1.filter(|_| !is_given) {
            words.insert(1.min(words.len()), format!("{flag}={value}").into());
        }
    }
    words
}

impl GtestArguments {
    /// Whether this stands in for rccl-UnitTests. A CI may set the other variables for all its jobs.
    pub fn is_in_use(&self) -> bool {
        self.filter.is_some()
            || std::env::args_os().any(|word| word.to_string_lossy().starts_with("--gtest_"))
    }
}

/// `device` would be taken for a filter, match some ids, and pass.
pub fn check_first_word() -> Result<(), String> {
    let word = std::env::args_os().nth(1).unwrap_or_default().to_string_lossy().into_owned();
    let is_slip = |command: &String| strsim::damerau_levenshtein(command, &word) == 1;
    match subcommand_near(&word).filter(is_slip) {
        Some(command) if word.chars().all(|c| c.is_ascii_lowercase()) => Err(format!(
            "`{word}` is no command; did you mean `{command}`? As a filter, it must follow `run`"
        )),
        _ => Ok(()),
    }
}

/// The subcommand that `word` is, or nearly is.
pub fn subcommand_near(word: &str) -> Option<String> {
    let command = <Cli as clap::CommandFactory>::command();
    let names = command.get_subcommands().map(clap::Command::get_name);
    let is_near = |name: &&str| strsim::damerau_levenshtein(name, word) <= 2;
    crate::model::nearest(word, names).filter(is_near).map(str::to_owned)
}
