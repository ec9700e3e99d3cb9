//! The flags of `import`.

use std::path::PathBuf;

use clap::Args;

use crate::model::MAX_RANKS;

#[derive(Args)]
#[command(after_help = "Example: cclcheck import logs -o job.yaml --ranks 4\n\n\
    Exit codes: 0 the ranks' calls match, 1 they do not, 3 the records cannot be read.")]
pub struct ImportArguments {
    /// NCCL's or RCCL's logs, PyTorch's flight recorder dumps, RCCL's recorder files, or folders of them
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// The suite file to write, or - for standard output [default: only compare the ranks' calls]
    #[arg(short, long, value_name = "SUITE.yaml")]
    pub output: Option<PathBuf>,
    /// Scale the job down to this many ranks [default: the job's, up to 256]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    pub ranks: Option<u32>,
    /// Write what was found as JSON Lines
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
}
