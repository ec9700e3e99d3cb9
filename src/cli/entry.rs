//! Where the `cclcheck` command begins and ends.

use std::process::ExitCode;
use std::sync::atomic::AtomicBool;

use clap::Parser;

use super::args::{self, Cli, Subcommand};
use super::commands::{
    bench, completions, explore, export, health, import, links, list, msccl, perf, results, run,
    selftest,
};
use super::exit::{Exit, code_of_error, exit_code, for_skimming};
use super::{cluster, files, functions, outputs, rerun};
use crate::report::{self, Reports, could_not_run_code};
use crate::supervisor::Timeouts;
use crate::{reference, wire, worker};

/// The `cclcheck` command.
pub fn main() -> ExitCode {
    serve_if_worker();
    crate::import::serve_if_decoder();
    if let Some(program) = args::perf_program() {
        return perf::main(program);
    }
    if std::env::args_os().any(|word| word == "--git-bisect") {
        report::serve_git_bisect();
    }
    if let Err(reason) = args::check_first_word() {
        files::spoil_after_usage_error(&reason);
        return finish(Err(reason));
    }
    let mut cli = match Cli::try_parse_from(args::with_gtest_variables()) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            files::spoil_after_usage_error(&error.to_string());
            // clap's own code, 2, would read as a timeout.
            return could_not_run_code().into();
        }
        Err(help) => return finish(for_skimming(help.print()).map(|()| 0)),
    };
    let (resolved, mut reports) = (rerun::resolve(&mut cli), Reports::default());
    let started = open(&cli, &mut reports).and(resolved);
    let exit = started.and_then(|()| dispatch(cli, &mut reports));
    finish(exit.inspect_err(|reason| reports.could_not_run(reason, code_of_error())))
}

/// Meets the launcher, and opens the reports.
fn open(cli: &Cli, reports: &mut Reports) -> Result<(), String> {
    // A write beyond `ulimit -f` then fails, and does not kill.
    let _ = signal_hook::flag::register(
        signal_hook::consts::SIGXFSZ,
        std::sync::Arc::<AtomicBool>::default(),
    );
    let joined = join_launcher(cli);
    let opened =
        if cluster::is_follower() { Ok(()) } else { outputs::open(reports, &files::of(cli)) };
    joined.and(opened)
}

fn join_launcher(cli: &Cli) -> Result<(), String> {
    let target = match &cli.command {
        None => &cli.run.target,
        Some(Subcommand::Run(arguments)) => &arguments.target,
        Some(Subcommand::Explore(arguments)) => &arguments.target,
        Some(Subcommand::Bench(arguments)) => &arguments.target,
        Some(Subcommand::Health(arguments)) => &arguments.target,
        Some(Subcommand::Selftest(_)) => return cluster::refuse("selftest"),
        Some(_) => return Ok(()),
    };
    let (general, start_up) = (target.timeout, target.startup_timeout);
    cluster::detect(
        target.rendezvous.as_deref(),
        Timeouts { general, start_up, ..Timeouts::default() },
    )
}

fn dispatch(cli: Cli, reports: &mut Reports) -> Exit {
    match cli.command {
        None => run::run(&cli.run, reports),
        Some(Subcommand::Run(arguments)) => run::run(&arguments, reports),
        Some(Subcommand::List(arguments)) => list::cases(&arguments),
        Some(Subcommand::Explore(arguments)) => explore::explore(&arguments, reports),
        Some(Subcommand::Bench(arguments)) => bench::bench(*arguments, reports),
        Some(Subcommand::Health(arguments)) => health::health(&arguments, reports),
        Some(Subcommand::Links { folder }) => links::make(&folder),
        Some(Subcommand::Export(arguments)) => export::export(&arguments),
        Some(Subcommand::Import(arguments)) => import::import(&arguments, reports),
        Some(Subcommand::Compare(arguments)) => results::compare(&arguments),
        Some(Subcommand::Report(arguments)) => results::merge(&arguments, reports),
        Some(Subcommand::Completions { shell }) => completions::for_shell(shell),
        Some(Subcommand::Schema) => completions::suite_schema(),
        Some(Subcommand::Algorithms(arguments)) => list::algorithms(&arguments),
        Some(Subcommand::Devices(arguments)) => list::devices(&arguments, reports),
        Some(Subcommand::Selftest(arguments)) => selftest::run(arguments),
        Some(Subcommand::Msccl(command)) => msccl::run(&command, reports),
    }
}

pub fn serve_if_worker() {
    if std::env::var_os(wire::WORKER_VARIABLE).is_some() {
        worker::main(&worker::Equipment {
            reference: reference::table(),
            functions: functions::all(),
        });
    }
}

pub fn finish(exit: Exit) -> ExitCode {
    let code = exit_code(exit.clone());
    cluster::leave(&exit, code);
    code.into()
}
