//! Writes a case as one C file that checks its own result. Nothing here does any I/O.
//!
//! `steps` follows the worker's interpreter, which defines what a step does. The data is not the
//! oracle's: `inputs` are simpler, and `results` is a naive model that the file carries with it.

mod calls;
mod communicators;
mod contents;
mod file;
mod inputs;
mod lines;
mod machine;
mod making;
mod requests;
mod results;
mod snippets;
mod steps;
mod streams;
mod subject;
mod text;
mod writer;

use std::collections::BTreeMap;
use std::time::Duration;

use self::subject::Subject;
use crate::model::{Case, Flavor, Fp8Encoding, Making, Mode, Program, RuntimeKind, Work};
use crate::program::Flow;

/// How every exported file begins.
pub const MARK: &str = "/* Exported by cclcheck: ";

pub struct Options {
    pub runtime: RuntimeKind,
    pub seed: u64,
    pub fp8: Option<Fp8Encoding>,
    /// For the whole run of the file.
    pub timeout: Option<Duration>,
    /// The file sets them unless they are set.
    pub variables: BTreeMap<String, String>,
    /// For the build line.
    pub file_name: String,
}

pub fn flavor_of(runtime: RuntimeKind) -> Flavor {
    match runtime {
        RuntimeKind::Cuda => Flavor::Nccl,
        RuntimeKind::Hip => Flavor::Rccl,
        RuntimeKind::Host => Flavor::Reference,
    }
}

/// Fails for a case whose file could pass where the case does not.
pub fn c_file(case: &Case, options: &Options) -> Result<String, String> {
    let program = match &case.work {
        Work::Program(program) => program,
        Work::Impossible(reason) => return Err(reason.clone()),
        Work::Function => return Err("it is a test function in Rust".to_owned()),
        Work::StackSize => return Err("it is a stack size check, and makes no call".to_owned()),
        Work::Check(_)
        | Work::Timed(..)
        | Work::Laps(_)
        | Work::Survey
        | Work::Probe
        | Work::Deadlock(_) => {
            return Err("it is a check that is built into cclcheck, and has no steps".to_owned());
        }
    };
    if let Some(obstacle) = obstacle(case, program, options.runtime) {
        return Err(obstacle.to_owned());
    }
    let (layout, key) = (&*case.layout, case.key(options.seed));
    let flows = (0..layout.ranks).map(|rank| Flow::of_rank(program, layout.ranks, rank, key));
    let flows = flows.collect::<Result<_, _>>().map_err(|flaw| flaw.reason)?;
    Ok(file::write(&Subject { case, layout, program, options, key, flows }))
}

fn obstacle(case: &Case, program: &Program, runtime: RuntimeKind) -> Option<&'static str> {
    let (layout, requires, is_on_host) =
        (&case.layout, &case.requires, runtime == RuntimeKind::Host);
    let is_one_process = layout.mode != Mode::Processes || layout.ranks == 1;
    let has_two_gpus = !is_on_host && is_one_process && layout.ranks > layout.ranks_per_gpu;
    let suits = |&it: &Flavor| {
        it == flavor_of(runtime) || (it, runtime) == (Flavor::Msccl, RuntimeKind::Cuda)
    };
    let obstacles = [
        (program.leak_check.is_some(), "it has a leak check, which only cclcheck can make"),
        (program.latency_limit.is_some(), "it has a latency limit, which only cclcheck can check"),
        (program.returns_at_once, "it times its calls, which only cclcheck can do"),
        (
            !is_on_host && program.has_buffer_at_end(),
            "it has a buffer with `at_end`, and only cclcheck opens a gap behind that on a GPU",
        ),
        (layout.msccl.is_some(), "it runs an MSCCL file, and only cclcheck can prove that it ran"),
        (
            !requires.libraries.is_empty() && !requires.libraries.iter().any(suits),
            "it requires a library of another runtime",
        ),
        (
            is_on_host && (requires.min_gpus > 0 || !requires.architectures.is_empty()),
            "it requires GPUs",
        ),
        (
            runtime == RuntimeKind::Cuda && program.calls().any(|call| call.bias.is_some()),
            "it has a bias, and NCCL has no ncclAllReduceWithBias",
        ),
        (
            !has_two_gpus && program.steps.iter().any(|step| step.manner.other_device),
            "`device: other` needs ranks on 2 GPUs in one process",
        ),
        (
            !(is_one_process && layout.blocking)
                && program.makings().any(|it| *it.1 == Making::All),
            "ncclCommInitAll needs one process and blocking communicators",
        ),
    ];
    obstacles.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}
