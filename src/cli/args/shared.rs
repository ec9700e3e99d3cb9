//! The flags that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::config;
use crate::model::{Fp8Encoding, LibraryChoice, Named, RuntimeKind, Sabotage};
use crate::suite::parse_duration;

/// One flag's value that is a list. The alias keeps clap from reading it as a repeated flag.
pub type List<T> = Vec<T>;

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
    /// Lay one of the faults of `selftest --list` over the library, or sick-gpu:RANK, slow-link:SENDER:RECEIVER or slow-host:HOST
    #[arg(long, value_name = "NAME", value_parser = crate::faults::plant_name)]
    pub plant: Option<String>,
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

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration.is_zero() { Err("it must be above 0".to_owned()) } else { Ok(duration) }
}
