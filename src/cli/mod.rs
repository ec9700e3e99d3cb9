//! Wiring: the command line and the `cargo test` target.

mod algorithms;
mod arguments;
mod bench;
mod cluster;
mod completions;
mod explore;
mod harness;
mod job;
mod libtest;
mod list;
mod msccl;
mod outputs;
mod run;
mod selftest;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::model::printable;
use crate::report::{self, RecordedRun, Verdict};
use crate::supervisor::{self, Timeouts};
use crate::{reference, wire, worker};
use arguments::{Cli, CompareArguments, Subcommand};

pub use harness::Harness;
pub use libtest::test_main;

/// An exit code, or why the command could not run.
type Exit = Result<u8, String>;

/// The `cclcheck` command.
pub fn main() -> ExitCode {
    serve_if_worker();
    let cli = match Cli::try_parse_from(arguments::with_gtest_variables()) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            outputs::spoil_after_usage_error(&error.to_string());
            // clap's own code, 2, would read as a timeout.
            return Verdict::COULD_NOT_RUN.into();
        }
        Err(help) => return finish(help.print().map(|()| 0).map_err(cannot_print)),
    };
    let joined = join_launcher(&cli).inspect_err(|reason| outputs::spoil_after_usage_error(reason));
    finish(joined.and_then(|()| dispatch(cli)))
}

fn join_launcher(cli: &Cli) -> Result<(), String> {
    let target = match &cli.command {
        None => &cli.run.target,
        Some(Subcommand::Run(arguments)) => &arguments.target,
        Some(Subcommand::Explore(arguments)) => &arguments.target,
        Some(Subcommand::Bench(arguments)) => &arguments.target,
        Some(Subcommand::Selftest(_)) => return cluster::refuse("selftest"),
        Some(_) => return Ok(()),
    };
    let (general, start_up) = (target.timeout, target.startup_timeout);
    cluster::detect(
        target.rendezvous.as_deref(),
        Timeouts { general, start_up, ..Timeouts::default() },
    )
}

fn dispatch(cli: Cli) -> Exit {
    match cli.command {
        None => run::run(cli.run),
        Some(Subcommand::Run(arguments)) => run::run(*arguments),
        Some(Subcommand::List(arguments)) => list::cases(&arguments),
        Some(Subcommand::Explore(arguments)) => explore::explore(&arguments),
        Some(Subcommand::Bench(arguments)) => bench::bench(&arguments),
        Some(Subcommand::Compare(arguments)) => compare(&arguments),
        Some(Subcommand::Completions { shell }) => completions::for_shell(shell),
        Some(Subcommand::Schema) => completions::suite_schema(),
        Some(Subcommand::Algorithms(arguments)) => algorithms::list(&arguments),
        Some(Subcommand::Devices(arguments)) => list::devices(&arguments),
        Some(Subcommand::Selftest(arguments)) => selftest::run(arguments),
        Some(Subcommand::Msccl(command)) => msccl::run(&command),
    }
}

fn compare(arguments: &CompareArguments) -> Exit {
    let (before, after) =
        (RecordedRun::read(&arguments.before)?, RecordedRun::read(&arguments.after)?);
    let comparison = report::compare(&before, &after, arguments.strict, arguments.threshold)?;
    print(&comparison.text).map(|()| comparison.is_regression.into())
}

fn serve_if_worker() {
    if std::env::var_os(wire::WORKER_VARIABLE).is_some() {
        worker::main(&worker::Equipment {
            reference: reference::table(),
            functions: harness::functions(),
        });
    }
}

fn finish(exit: Exit) -> ExitCode {
    let code = exit_code(exit.clone());
    cluster::leave(&exit, code);
    code.into()
}

/// Prints the reason, if there is one.
fn exit_code(exit: Exit) -> u8 {
    exit.unwrap_or_else(|reason| {
        let _ = writeln!(io::stderr(), "error: {}", printable(&reason));
        let interrupted = supervisor::interruption().map(Verdict::Interrupted);
        interrupted.map_or(Verdict::COULD_NOT_RUN, Verdict::exit_code)
    })
}

fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", printable(warning));
}

fn print(text: &str) -> Result<(), String> {
    writeln!(io::stdout(), "{text}").map_err(cannot_print)
}

fn cannot_print(error: io::Error) -> String {
    format!("cannot write to standard output: {error}")
}
