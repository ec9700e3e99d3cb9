//! The flags of `bench`, which are those of nccl-tests.

use clap::Args;

use super::shared::{List, ReportArguments, TargetArguments};
use crate::config;
use crate::model::{Collective, Datatype, Mode, Op};
use crate::suite::parse_number;

const MOST_LAPS: i64 = 100_000;

#[derive(Args)]
#[command(after_help = "Example: cclcheck bench all_reduce -b 8 -e 128M -f 2 -g 8")]
pub struct BenchArguments {
    /// One collective, a list, or `all`
    #[arg(default_value = "all_reduce", value_parser = config::names::<Collective>)]
    pub collectives: List<Collective>,
    /// The first size, in bytes; K, M and G are powers of 1024
    #[arg(short = 'b', long, default_value = "32M", value_parser = parse_number)]
    pub minbytes: u64,
    /// The last size [default: 32M, or the first if that is larger]
    #[arg(short = 'e', long, value_parser = parse_number)]
    pub maxbytes: Option<u64>,
    /// Add this from one size to the next
    #[arg(short = 'i', long, default_value = "1M", value_parser = parse_number)]
    pub stepbytes: u64,
    /// Multiply by this instead, if it is above 1
    #[arg(short = 'f', long, default_value = "1", value_parser = parse_number)]
    pub stepfactor: u64,
    /// Timed iterations
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=MOST_LAPS))]
    pub iters: u32,
    /// Iterations before those
    #[arg(short = 'w', long = "warmup_iters", default_value_t = 5, value_parser = clap::value_parser!(u32).range(0..=MOST_LAPS))]
    pub warmup_iters: u32,
    /// One datatype, a list, or `all`
    #[arg(short = 'd', long, default_value = "f32", value_parser = config::names::<Datatype>)]
    pub datatype: List<Datatype>,
    /// One op, a list, or `all`
    #[arg(short = 'o', long, default_value = "sum", value_parser = config::names::<Op>)]
    pub op: List<Op>,
    /// A rank, or `all`
    #[arg(short = 'r', long, default_value = "0", value_parser = root)]
    pub root: Root,
    /// Capture the iterations in a graph, and launch it this often
    #[arg(short = 'G', long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(0..=MOST_LAPS))]
    pub cudagraph: u32,
    /// Rank counts [default: one for each GPU, and at least 2]
    #[arg(short = 'g', long, alias = "ngpus", value_name = "LIST", value_parser = config::rank_counts)]
    pub ranks: Option<List<u32>>,
    /// Any of single, threads and processes [default: threads, or processes where that cannot run]
    #[arg(long, value_name = "LIST", value_parser = config::names::<Mode>)]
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
    pub target: TargetArguments,
    #[command(flatten)]
    pub reports: ReportArguments,
}

#[derive(Clone, Copy)]
pub enum Root {
    Rank(u32),
    All,
}

fn root(text: &str) -> Result<Root, String> {
    if text.eq_ignore_ascii_case("all") {
        return Ok(Root::All);
    }
    text.parse().map(Root::Rank).map_err(|_| "valid: a rank, or `all`".to_owned())
}
