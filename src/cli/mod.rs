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
mod rerun;
mod run;
mod selftest;
mod start_up;
mod target;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::model::indented;
use crate::report::{
    self, Console, ConsoleOptions, RecordedRun, Reports, Verdict, could_not_run_code,
};
use crate::{reference, supervisor, wire, worker};
use arguments::{Cli, CompareArguments, Subcommand};

pub use harness::Harness;
pub use libtest::test_main;

/// An exit code, or why the command could not run.
type Exit = Result<u8, String>;

/// The `cclcheck` command.
pub fn main() -> ExitCode {
    serve_if_worker();
    if std::env::args_os().any(|word| word == "--git-bisect") {
        report::serve_git_bisect();
    }
    if let Err(reason) = arguments::check_first_word() {
        start_up::spoil_after_usage_error(&reason);
        return finish(Err(reason));
    }
    let mut cli = match Cli::try_parse_from(arguments::with_gtest_variables()) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            start_up::spoil_after_usage_error(&error.to_string());
            // clap's own code, 2, would read as a timeout.
            return could_not_run_code().into();
        }
        Err(help) => return finish(help.print().map(|()| 0).map_err(cannot_print)),
    };
    let (resolved, mut reports) = (rerun::resolve(&mut cli), Reports::default());
    let started = start_up::start(&cli, &mut reports).and(resolved);
    let exit = started.and_then(|()| dispatch(cli, &mut reports));
    finish(exit.inspect_err(|reason| reports.could_not_run(reason, code_of_error())))
}

fn dispatch(cli: Cli, reports: &mut Reports) -> Exit {
    match cli.command {
        None => run::run(&cli.run, reports),
        Some(Subcommand::Run(arguments)) => run::run(&arguments, reports),
        Some(Subcommand::List(arguments)) => list::cases(&arguments),
        Some(Subcommand::Explore(arguments)) => explore::explore(&arguments, reports),
        Some(Subcommand::Bench(arguments)) => bench::bench(&arguments, reports),
        Some(Subcommand::Compare(arguments)) => compare(&arguments),
        Some(Subcommand::Report(arguments)) => {
            reports.add(Console::new(ConsoleOptions::default()));
            report::merge(&arguments.results, reports).and_then(|()| run::exit_of(reports))
        }
        Some(Subcommand::Completions { shell }) => completions::for_shell(shell),
        Some(Subcommand::Schema) => completions::suite_schema(),
        Some(Subcommand::Algorithms(arguments)) => algorithms::list(&arguments),
        Some(Subcommand::Devices(arguments)) => list::devices(&arguments),
        Some(Subcommand::Selftest(arguments)) => selftest::run(arguments),
        Some(Subcommand::Msccl(command)) => msccl::run(&command, reports),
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

/// The last thing that a command does. Prints the reason, if there is one.
fn exit_code(exit: Exit) -> u8 {
    supervisor::end_strays();
    exit.unwrap_or_else(|reason| {
        let _ = writeln!(io::stderr(), "error: {}", indented(&reason));
        code_of_error()
    })
}

fn code_of_error() -> u8 {
    let interrupted = supervisor::interruption().map(Verdict::Interrupted);
    interrupted.map_or(could_not_run_code(), Verdict::exit_code)
}

fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", indented(warning));
}

fn print(text: &str) -> Result<(), String> {
    writeln!(io::stdout(), "{text}").map_err(cannot_print)
}

fn cannot_print(error: io::Error) -> String {
    format!("cannot write to standard output: {error}")
}
