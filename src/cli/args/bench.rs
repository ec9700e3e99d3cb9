//! The flags of `bench`, besides those of nccl-tests.

use clap::Args;

use super::shared::{List, ReportArguments, TargetArguments};
use super::sweep::SweepArguments;
use crate::config;
use crate::model::{Collective, Mode};
use crate::suite::parse_number;

#[derive(Args)]
#[command(after_help = "Example: cclcheck bench all_reduce -b 8 -e 128M -f 2 -g 8")]
#[command(args_override_self = true)]
pub struct BenchArguments {
    /// One collective, a list, or `all`
    #[arg(default_value = "all_reduce", value_parser = config::names::<Collective>)]
    pub collectives: List<Collective>,
    /// Rank counts of the whole job [default: one for each GPU, and at least 2]
    #[arg(long, value_name = "LIST", value_parser = config::rank_counts, conflicts_with_all = ["ngpus", "nthreads"])]
    pub ranks: Option<List<u32>>,
    /// Any of single, threads and processes [default: threads, or processes where that cannot run]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Mode>, conflicts_with = "nthreads")]
    pub mode: Option<List<Mode>>,
    /// Also time one checked run against the host-device copies that it needs
    #[arg(long)]
    pub overhead: bool,
    /// Only the row with this id
    #[arg(long, value_name = "ID")]
    pub exact: Option<String>,
    /// What the data follows from; random unless given
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub sweep: SweepArguments,
    #[command(flatten)]
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}
