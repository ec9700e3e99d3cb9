//! The flags of nccl-tests and rccl-tests, which `bench` and the `*_perf` programs share.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use clap::builder::ValueParser;

use super::shared::List;
use crate::config;
use crate::model::{Average, Blocking, Datatype, MAX_RANKS, Named, Op};
use crate::report::perf::RecordFormat;
use crate::suite::parse_number;

const MOST_LAPS: u32 = 100_000;

#[derive(Args)]
#[command(next_help_heading = "As in nccl-tests")]
pub struct SweepArguments {
    /// The first size, in bytes; K, M and G are powers of 1024
    #[arg(short = 'b', long, default_value = "32M", value_parser = size)]
    pub minbytes: u64,
    /// The last size [default: 32M]
    #[arg(short = 'e', long, value_parser = size)]
    pub maxbytes: Option<u64>,
    /// Add this from one size to the next
    #[arg(short = 'i', long, default_value = "1M", value_parser = size)]
    pub stepbytes: u64,
    /// Multiply by this instead, if it is above 1
    #[arg(short = 'f', long, default_value = "1", value_parser = parse_number)]
    pub stepfactor: u64,
    /// Ranks for each thread of each task [default: 1; for bench without -t or a launcher, each GPU]
    #[arg(short = 'g', long, value_parser = config::rank_counts)]
    pub ngpus: Option<List<u32>>,
    /// Threads for each task
    #[arg(short = 't', long, value_parser = within(1..=MAX_RANKS))]
    pub nthreads: Option<u32>,
    /// Each thread makes its own communicators [default: 0; 1 for bench]
    #[arg(short = 'p', long = "parallel_init", value_name = "0|1", value_parser = within(0..=1))]
    pub parallel_init: Option<u32>,
    /// Timed iterations
    #[arg(short = 'n', long, default_value = "20", value_parser = within(1..=MOST_LAPS))]
    pub iters: u32,
    /// Iterations before those [default: 1; 5 for bench]
    #[arg(short = 'w', long = "warmup_iters", value_parser = within(0..=MOST_LAPS))]
    pub warmup_iters: Option<u32>,
    /// Calls in each iteration, as one group
    #[arg(short = 'm', long = "agg_iters", default_value = "1", value_parser = within(1..=MOST_LAPS))]
    pub agg_iters: u32,
    /// How often to go through the sizes; 0 is without end
    #[arg(short = 'N', long = "run_cycles", default_value = "1", value_parser = within(0..=u32::MAX))]
    pub run_cycles: u32,
    /// Checked calls for each size; with 0, no data is checked
    #[arg(short = 'c', long, default_value = "1", value_parser = within(0..=MOST_LAPS))]
    pub check: u32,
    /// One datatype, a list, or `all`
    #[arg(short = 'd', long, default_value = "float", value_parser = config::names::<Datatype>)]
    pub datatype: List<Datatype>,
    /// One op, a list, or `all`
    #[arg(short = 'o', long, default_value = "sum", value_parser = config::names::<Op>)]
    pub op: List<Op>,
    /// A rank; `all` or -1 for each in turn
    #[arg(short = 'r', long, default_value = "0", value_parser = root, allow_negative_numbers = true)]
    pub root: Root,
    /// Wait after each call: 1 also meets the other ranks, 2 does not, 3 meets them untimed
    #[arg(short = 'z', long, default_value = "0", value_name = "0|1|2|3", value_parser = Blocking::from_name)]
    pub blocking: Blocking,
    /// The time of 0 rank 0, 1 the mean, 2 the fastest or 3 the slowest rank [default: 1; 3 for bench]
    #[arg(short = 'a', long, value_name = "0|1|2|3", value_parser = Average::from_name)]
    pub average: Option<Average>,
    /// Capture the iterations in a graph, and launch it this often
    #[arg(short = 'G', long, default_value = "0", value_parser = within(0..=MOST_LAPS))]
    pub cudagraph: u32,
    /// Use the default stream
    #[arg(short = 'y', long = "stream_null", default_value = "0", value_name = "0|1", value_parser = within(0..=1))]
    pub stream_null: u32,
    /// Elements by which the buffers are off alignment
    #[arg(short = 'u', long, default_value = "0", value_parser = within(0..=1 << 20))]
    pub unalign: u32,
    /// 1 registers the buffers, and 2 makes them a symmetric window
    #[arg(short = 'R', long = "local_register", default_value = "0", value_name = "0|1|2", value_parser = within(0..=2))]
    pub local_register: u32,
    /// The communicator's CTA policy
    #[arg(short = 'x', long = "cta_policy", value_name = "0|1|2", value_parser = cta_policy)]
    pub cta_policy: Option<CtaPolicy>,
    /// The deadline of a wait for a stream; 0 leaves it at 10
    #[arg(short = 'T', value_name = "SECONDS", default_value = "0", value_parser = within(0..=u32::MAX))]
    pub stream_timeout: u32,
    /// Where the buffers live
    #[arg(short = 'Y', long = "memory_type", default_value = "coarse", value_parser = ["coarse", "managed"])]
    pub memory_type: String,
    /// Only out of place (1), or only in place (0)
    #[arg(short = 'O', long = "out_of_place", value_name = "0|1", value_parser = within(0..=1))]
    pub out_of_place: Option<u32>,
    #[command(flatten)]
    pub table: TableArguments,
    #[command(flatten)]
    _off: FeaturesThatStayOff,
}

/// They shape the output of a `*_perf` program.
#[derive(Args)]
pub struct TableArguments {
    /// Show the time to enqueue a call (not for bench)
    #[arg(short = 'C', long = "report_cputime", default_value = "0", value_name = "0|1", value_parser = within(0..=1))]
    pub report_cputime: u32,
    /// End each row with the time, in UTC (not for bench)
    #[arg(short = 'S', long = "report_timestamps", default_value = "0", value_name = "0|1", value_parser = within(0..=1))]
    pub report_timestamps: u32,
    /// Write nccl-tests' JSON to a new file (not for bench)
    #[arg(short = 'J', long = "output_file", value_name = "NAME.json", value_parser = json_name)]
    pub output_file: Option<PathBuf>,
    /// Write rccl-tests' records (not for bench)
    #[arg(
        short = 'X',
        long = "rccl_output_file",
        value_name = "FILE",
        requires = "rccl_output_format"
    )]
    pub rccl_output_file: Option<PathBuf>,
    /// The format of those records
    #[arg(short = 'Z', long = "rccl_output_format", value_name = "csv|json", requires = "rccl_output_file", value_parser = RecordFormat::from_name)]
    pub rccl_output_format: Option<RecordFormat>,
}

/// Scripts often spell out a default, so 0 is taken.
#[derive(Args)]
struct FeaturesThatStayOff {
    #[arg(short = 'D', long = "device_implementation", hide = true, value_parser = off)]
    device_implementation: Option<()>,
    /// It counts only with `-D`.
    #[arg(short = 'V', long = "device_cta_count", hide = true, value_parser = within(1..=128))]
    device_cta_count: Option<u32>,
    #[arg(short = 'M', long, alias = "memory_report", hide = true, value_parser = off)]
    memory: Option<()>,
    #[arg(short = 'I', long = "per_iter_timing", hide = true, value_parser = off)]
    per_iter_timing: Option<()>,
    #[arg(short = 'K', long = "per_iter_skip", hide = true, value_parser = off)]
    per_iter_skip: Option<()>,
    #[arg(short = 'U', long, hide = true, value_parser = off)]
    cumask: Option<()>,
    #[arg(short = 'q', long = "delay_inout_place", hide = true, value_parser = off)]
    delay_inout_place: Option<()>,
    #[arg(short = 'F', long = "cache_flush", hide = true, value_parser = off)]
    cache_flush: Option<()>,
    #[arg(short = 'E', long = "rotating_tensor", hide = true, value_parser = off)]
    rotating_tensor: Option<()>,
    #[arg(short = 'A', long = "output_algo_proto_channels", hide = true, value_parser = off)]
    output_algo_proto_channels: Option<()>,
}

#[derive(Clone, Copy)]
pub enum Root {
    Rank(u32),
    All,
}

#[derive(Clone)]
pub enum CtaPolicy {
    Number(u32),
    /// `-x NAME=VALUE` is meant for `mpirun`, but a public health check passes it to the program.
    Stray(String),
}

fn off(text: &str) -> Result<(), &'static str> {
    if text == "0" { Ok(()) } else { Err("cclcheck does not have this feature, so it must be 0") }
}

fn number_in(text: &str, range: &RangeInclusive<u32>) -> Result<u32, String> {
    let number = u32::try_from(parse_number(text)?).ok().filter(|it| range.contains(it));
    number.ok_or_else(|| format!("it must be from {} to {}", range.start(), range.end()))
}

fn within(range: RangeInclusive<u32>) -> ValueParser {
    ValueParser::new(move |text: &str| number_in(text, &range))
}

/// A size such as `0.1G` is cut to whole bytes.
fn size(text: &str) -> Result<u64, String> {
    let inexact = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let number = number.parse::<f64>().ok().filter(|it| it.fract() > 0.0)?;
        let bytes = number * parse_number(&format!("1{unit}")).ok()? as f64;
        (bytes < u64::MAX as f64).then_some(bytes as u64)
    };
    parse_number(text).or_else(|error| inexact().ok_or(error))
}

fn root(text: &str) -> Result<Root, String> {
    if text.eq_ignore_ascii_case("all") || text == "-1" {
        return Ok(Root::All);
    }
    text.parse().map(Root::Rank).map_err(|_| "valid: a rank, or `all`".to_owned())
}

fn cta_policy(text: &str) -> Result<CtaPolicy, String> {
    if text.contains('=') {
        return Ok(CtaPolicy::Stray(text.to_owned()));
    }
    number_in(text, &(0..=2)).map(CtaPolicy::Number)
}

fn json_name(text: &str) -> Result<PathBuf, &'static str> {
    if text.ends_with(".json") { Ok(text.into()) } else { Err("the name must end in .json") }
}
