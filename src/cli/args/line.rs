//! The command line as a whole: its commands, and the variables that add flags to it.

use std::ffi::OsString;

use clap::Parser;

use super::bench::BenchArguments;
use super::export::ExportArguments;
use super::health::{DevicesArguments, HealthArguments};
use super::import::ImportArguments;
use super::others::{
    CompareArguments, ExploreArguments, MergeArguments, MscclCommand, SelftestArguments,
};
use super::run::RunArguments;
use super::shared::TargetArguments;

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
    /// Write one case as a C file that checks its own result, for a bug report
    #[command(after_help = "Example: cclcheck export --exact ID --runtime cuda -o defect.c")]
    Export(Box<ExportArguments>),
    /// Turn a job's log into a suite, and name the rank whose calls do not match
    Import(ImportArguments),
    /// Time a collective over a range of sizes, checking the data at each
    Bench(Box<BenchArguments>),
    /// Accept a node or a cluster, or name its sick GPU, link or host
    Health(Box<HealthArguments>),
    /// Make all_reduce_perf, its siblings and rccl-UnitTests in a folder, as links to this program
    #[command(after_help = "Example: cclcheck links /opt/nccl-tests/build")]
    Links {
        #[arg(value_name = "DIR")]
        folder: std::path::PathBuf,
    },
    /// Show what changed between two runs, from their --json files
    #[command(after_help = "Example: cclcheck compare before.jsonl after.jsonl --strict")]
    Compare(CompareArguments),
    /// Merge --json files, such as those of shards, and make reports of them
    #[command(after_help = "Example: cclcheck report shard-*.jsonl --html report.html")]
    Report(MergeArguments),
    /// Show the library found, and each GPU with its status
    #[command(after_help = "Example: cclcheck devices --library /opt/rocm/lib/librccl.so.1")]
    Devices(DevicesArguments),
    /// List the algorithms that --algo can choose
    #[command(after_help = "Example: cclcheck algorithms --library reference")]
    Algorithms(TargetArguments),
    /// Plant faults in the library, and show that the default suite catches each
    #[command(after_help = "Example: cclcheck selftest --library reference")]
    Selftest(SelftestArguments),
    /// Print a script that completes cclcheck's flags in a shell
    #[command(after_help = "Example: cclcheck completions bash > cclcheck.bash")]
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of suite files, for editors
    #[command(after_help = "Example: cclcheck schema > suite.schema.json")]
    Schema,
    /// Work with MSCCL algorithm files
    #[command(subcommand, after_help = "Example: cclcheck msccl check algorithms --target rccl")]
    Msccl(MscclCommand),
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
