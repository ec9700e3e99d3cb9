//! The flags of `health` and `devices`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::shared::{ReportArguments, TargetArguments, positive_duration};
use crate::model::MAX_RANKS;
use crate::suite::parse_number;

#[derive(Args)]
#[command(after_help = "Example: cclcheck health --gpus 8 --for 10m --html node.html\n\n\
    Exit codes: 0 sound, 1 a suspect or a failure, 2 a hang with no suspect, 3 could not run.")]
pub struct HealthArguments {
    /// Go on for this long [default: until every path has had enough calls, or about 30s]
    #[arg(long = "for", value_name = "TIME", value_parser = positive_duration)]
    pub duration: Option<Duration>,
    /// How many GPUs each host must have
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub gpus: Option<u32>,
    /// The --json results of a sound machine of the same kind, to compare each host's times with
    #[arg(long, value_name = "RESULTS")]
    pub baseline: Option<PathBuf>,
    /// How many ranks [default: one for each GPU or task, and at least 2; on the CPU, --gpus or 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub ranks: Option<u32>,
    /// What the data and the order of the probes follow from; random unless given
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}

#[derive(Args)]
pub struct DevicesArguments {
    /// Write one JSON object to FILE, or else to standard output
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    pub json: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArguments,
}
