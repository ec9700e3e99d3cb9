//! The flags of the commands that have only a few.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::shared::{List, ReportArguments, TargetArguments, positive_duration};
use crate::model::{Collective, Mode, Named};
use crate::msccl::Executor;
use crate::suite::{parse_duration, parse_number};
use crate::{config, faults};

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
    /// Stop at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// How long the failures may be rerun and shrunk, all groups together
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = parse_duration)]
    pub shrink_for: Duration,
    /// The new suite file to save the failures in [default: explore-SEED.yaml]
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}

#[derive(Args)]
pub struct SelftestArguments {
    /// Only these faults
    #[arg(value_name = "NAME", value_parser = faults::name)]
    pub names: Vec<String>,
    /// Print the faults and what they do
    #[arg(long)]
    pub list: bool,
    /// How many faults to try side by side [default: 1 on a GPU, else 3]
    #[arg(long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// The suite that must catch them [default: `default` and `msccl`]
    #[arg(long, value_name = "NAME|FILE|DIR")]
    pub suite: Option<String>,
    /// Do not run the suite without a fault first
    #[arg(long)]
    pub skip_clean: bool,
    /// What all data follows from; random unless given [env: CCLCHECK_SEED]
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub target: TargetArguments,
}

#[derive(clap::Subcommand)]
pub enum MscclCommand {
    /// Prove algorithm files right or wrong, without a GPU
    #[command(after_help = "Exit codes: 0 all are sound, 1 one is not, 3 one cannot be read.")]
    Check(CheckArguments),
}

#[derive(Args)]
#[command(mut_arg("html", |flag| flag.hide(true)))]
#[command(after_help = "Example: cclcheck msccl check algorithms --junit report.xml")]
pub struct CheckArguments {
    /// Algorithm XML, or folders to search for .xml files
    #[arg(value_name = "FILE|DIR", required = true)]
    pub paths: Vec<PathBuf>,
    /// Also find what this executor would refuse
    #[arg(long, value_name = "rccl|azure|microsoft", value_parser = Executor::from_name)]
    pub target: Option<Executor>,
    /// What the files that say `coll="custom"` are meant to be
    #[arg(long, value_name = "NAME", value_parser = Collective::from_name)]
    pub collective: Option<Collective>,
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
