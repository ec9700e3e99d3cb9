//! The flags of `run` and `list`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::shared::{List, ReportArguments, TargetArguments, positive_duration};
use super::tuning::TuningArguments;
use crate::config::{self, gtest};
use crate::model::{Collective, Datatype, Mode, Op};
use crate::suite::{parse_duration, parse_number};

/// A value that may say "automatic". The alias keeps clap from reading it as an optional value.
type Automatic<T> = Option<T>;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cases")]
pub struct SelectionArguments {
    /// Only the cases whose id holds one of these
    #[arg(value_name = "FILTER")]
    pub filters: Vec<String>,
    /// `default`, `quick`, `rccl`, `msccl`, `full`, a file or a folder; repeatable [env: CCLCHECK_SUITE]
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
    #[arg(long, value_name = "LIST", value_parser = config::names::<Mode>)]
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
pub struct RunArguments {
    #[command(flatten)]
    pub selection: SelectionArguments,
    /// What all data follows from; random unless given [env: CCLCHECK_SEED]
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    /// Repeat the cases, each round with new data, until this time is up
    #[arg(long = "for", value_name = "TIME", value_parser = positive_duration, conflicts_with = "repeat")]
    pub duration: Option<Duration>,
    /// Begin with the data of this round, counting from 0
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub round: Option<u64>,
    /// Stop at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Start new workers for every case
    #[arg(long)]
    pub fresh: bool,
    /// How many cases may run at once in the mode `processes` [default: up to 8 if they share an NVIDIA GPU, or else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=16))]
    pub lanes: Option<u32>,
    /// How long failures may be rerun and shrunk after the last case; 0 turns that off [default: 12s, and no hangs]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub investigate_for: Option<Duration>,
    #[command(flatten)]
    pub tuning: TuningArguments,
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

impl GtestArguments {
    /// Whether this stands in for rccl-UnitTests. A CI may set the other variables for all its jobs.
    pub fn is_in_use(&self) -> bool {
        self.filter.is_some()
            || super::perf::own_name() == super::perf::UNIT_TESTS
            || std::env::args_os().any(|word| word.to_string_lossy().starts_with("--gtest_"))
    }
}
