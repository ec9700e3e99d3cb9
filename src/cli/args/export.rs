//! The flags of `export`.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::run::SelectionArguments;
use super::shared::positive_duration;
use super::tuning::TuningArguments;
use crate::model::{Fp8Encoding, Named, RuntimeKind};
use crate::suite::parse_number;

#[derive(Args)]
#[command(mut_arg("rerun_failed", |flag| flag.hide(true)), mut_arg("msccl", |flag| flag.hide(true)))]
pub struct ExportArguments {
    /// What the file is for: NCCL, RCCL or the CPU reference
    #[arg(long, value_name = "cuda|hip|host", value_parser = RuntimeKind::from_name)]
    pub runtime: RuntimeKind,
    /// The C file to write, or - for standard output
    #[arg(short, long, value_name = "FILE.c")]
    pub output: PathBuf,
    /// After how long the file reports a hang [default: 10s, or 90s on a GPU, plus a share for its work]
    #[arg(long, value_name = "TIME", value_parser = positive_duration)]
    pub timeout: Option<Duration>,
    /// The fp8 encoding to expect [default: fnuz on gfx94x, else ocp]
    #[arg(long, value_name = "ocp|fnuz", value_parser = Fp8Encoding::from_name)]
    pub fp8: Option<Fp8Encoding>,
    /// What all data follows from; random unless given [env: CCLCHECK_SEED]
    #[arg(long, value_name = "N", value_parser = parse_number)]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub selection: SelectionArguments,
    #[command(flatten)]
    pub tuning: TuningArguments,
}
