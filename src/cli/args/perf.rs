//! The names that the program can stand in under, and its flags under a `*_perf` name.

use std::path::PathBuf;

use clap::Parser;

use super::shared::TargetArguments;
use super::sweep::SweepArguments;
use crate::model::Collective;
use crate::suite::parse_number;

pub const UNIT_TESTS: &str = "rccl-UnitTests";

/// One of the programs of nccl-tests and rccl-tests.
#[derive(Clone, Copy)]
pub struct PerfProgram {
    pub name: &'static str,
    /// What rccl-tests' records call it.
    pub title: &'static str,
    pub collective: Collective,
    pub has_bias: bool,
}

const fn program(name: &'static str, title: &'static str, collective: Collective) -> PerfProgram {
    PerfProgram { name, title, collective, has_bias: false }
}

pub const PERF_PROGRAMS: [PerfProgram; 10] = [
    program("all_reduce_perf", "AllReduce", Collective::AllReduce),
    program("all_gather_perf", "AllGather", Collective::AllGather),
    program("reduce_scatter_perf", "ReduceScatter", Collective::ReduceScatter),
    program("broadcast_perf", "Broadcast", Collective::Broadcast),
    program("reduce_perf", "Reduce", Collective::Reduce),
    program("gather_perf", "Gather", Collective::Gather),
    program("scatter_perf", "Scatter", Collective::Scatter),
    program("alltoall_perf", "AlltoAll", Collective::AllToAll),
    program("sendrecv_perf", "SendRecv", Collective::SendRecv),
    PerfProgram {
        has_bias: true,
        ..program("all_reduce_bias_perf", "AllReduceBias", Collective::AllReduce)
    },
];

/// Their traffic has patterns that cclcheck lacks, so its times would not be theirs.
pub const MISSING_PERF_PROGRAMS: &str = "alltoallv_perf and hypercube_perf";

/// The file name that the program was started under.
pub fn own_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `None` unless the name is of nccl-tests' form. Its MPI builds often have a suffix.
pub fn perf_program() -> Option<Result<PerfProgram, String>> {
    let name = own_name();
    let plain =
        Some(name.strip_suffix("_mpi").unwrap_or(&name)).filter(|it| it.ends_with("_perf"))?;
    let known = PERF_PROGRAMS.into_iter().find(|program| program.name == plain);
    Some(known.ok_or_else(|| format!("cclcheck cannot stand in for {name}")))
}

/// cclcheck, standing in for a program of nccl-tests or rccl-tests.
#[derive(Parser)]
#[command(args_override_self = true, infer_long_args = true)]
#[command(after_help = "Example: all_reduce_perf -b 8 -e 128M -f 2 -g 8")]
#[command(mut_args = hide_if_refused)]
pub struct PerfArguments {
    /// What the data follows from; random unless given
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub sweep: SweepArguments,
    #[command(flatten)]
    pub target: TargetArguments,
}

fn hide_if_refused(argument: clap::Arg) -> clap::Arg {
    let refused = ["expected_failures", "known_defects", "failure_budget", "git_bisect"];
    if refused.contains(&argument.get_id().as_str()) { argument.hide(true) } else { argument }
}

impl PerfArguments {
    /// Refuses cclcheck's flags that would change nccl-tests' verdicts and exit codes.
    pub fn check(&self) -> Result<(), String> {
        let flags = [
            ("--expected-failures", !self.target.expected_failures.is_empty()),
            ("--known-defects", self.target.known_defects),
            ("--failure-budget", self.target.failure_budget.is_some()),
            ("--git-bisect", self.target.git_bisect),
        ];
        match flags.into_iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => Err(format!("{flag} works only with `cclcheck bench`")),
            None => Ok(()),
        }
    }
}
