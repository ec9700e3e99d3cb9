//! The program under a `*_perf` name, where it stands in for nccl-tests.

mod machine;
mod rows;
mod stop;

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};

use self::rows::Rows;
use self::stop::{Code, OrStop, Stop};
use crate::cli::args::{PerfArguments, PerfProgram, own_name};
use crate::cli::cluster;
use crate::cli::exit::{cannot_print, for_skimming, warn};
use crate::cli::start_up::{Purpose, StartUp};
use crate::cli::sweep::DEFAULT_BYTES;
use crate::config::{self, PerfVariables};
use crate::model::{Blocking, Event, Target, indented};
use crate::report::perf::{Files, Heading, Sheet};
use crate::supervisor::{self, Settings, Timeouts};

pub fn main(program: Result<PerfProgram, String>) -> ExitCode {
    let ended = program.or_stop(Code::Unimplemented).and_then(parse_and_run);
    supervisor::await_probes_end();
    supervisor::end_strays();
    let code = ended.as_ref().map_or_else(Stop::exit_code, |()| 0);
    if let Err(Stop { reason, .. }) = &ended {
        let _ = writeln!(io::stderr(), "error: {}", indented(reason));
    }
    cluster::leave(&ended.map(|()| 0).map_err(|stop| stop.reason), code);
    code.into()
}

fn parse_and_run(program: PerfProgram) -> Result<(), Stop> {
    let mut arguments = match PerfArguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() => return Err(refusal(&error)),
        Err(help) => return for_skimming(help.print()).or_stop(Code::Internal),
    };
    arguments.sweep.parallel_init.get_or_insert(0);
    let (general, start_up) = (arguments.target.timeout, arguments.target.startup_timeout);
    let timeouts = Timeouts { general, start_up, ..Timeouts::default() };
    cluster::detect(arguments.target.rendezvous.as_deref(), timeouts).or_stop(Code::Usage)?;
    let table = &arguments.sweep.table;
    let records = table.rccl_output_file.as_deref().zip(table.rccl_output_format);
    let files = match cluster::is_follower() {
        true => Files::default(),
        false => Files::open(table.output_file.as_deref(), records).or_stop(Code::Internal)?,
    };
    let mut sheet = None;
    let ended = run(program, &arguments, &files, &mut sheet);
    let variables = config::recorded_variables().into_iter();
    let variables = variables.map(|(name, value)| format!("{name}={value}")).collect();
    let error = ended.as_ref().err().map(|stop| &stop.reason[..]);
    let written = files.write(sheet.as_ref(), error, variables);
    ended?;
    let sheet = sheet.expect("a run that has ended has begun");
    sheet.complaint().map_or(Ok(()), Err).or_stop(Code::Results)?;
    written.or_stop(Code::Internal)
}

fn refusal(error: &clap::Error) -> Stop {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let is_size = error.kind() == ErrorKind::ValueValidation && flag.contains("bytes");
    let text = error.to_string();
    let reason = text.trim_start_matches("error: ").trim_end().to_owned();
    Stop { code: if is_size { Code::Sizes } else { Code::Usage }, reason }
}

/// The sheet keeps what was measured, however the run ends.
fn run(
    program: PerfProgram,
    arguments: &PerfArguments,
    files: &Files,
    sheet: &mut Option<Sheet>,
) -> Result<(), Stop> {
    let sweep = &arguments.sweep;
    arguments.check().or_stop(Code::Usage)?;
    let mut start =
        StartUp::new(Purpose::Bench, &arguments.target, arguments.seed).or_stop(Code::Usage)?;
    let variables =
        PerfVariables::from_environment(cluster::tasks().unwrap_or(1)).or_stop(Code::Usage)?;
    sweep.apply(&mut start.settings).or_stop(Code::Usage)?;
    if sweep.blocking == Blocking::MeetAfterCall && cluster::tasks().is_some() {
        let reason = "-z 1 would time a barrier of MPI's, which cclcheck lacks; use -z 2 or -z 3";
        return Err(reason.to_owned()).or_stop(Code::Usage);
    }
    let last = sweep.maxbytes.unwrap_or(DEFAULT_BYTES);
    sweep.sizes(sweep.minbytes, last).or_stop(Code::Sizes)?;
    let layout = sweep.layout_of_tasks(&mut start.settings).or_stop(Code::Usage)?;
    start.settings.expected_failures.clear();
    start.settings.echo_logs |= std::env::var_os("NCCL_DEBUG").is_some();

    let mut target = machine::find(&mut start, &layout, variables.first_device)?;
    let layout = sweep.complete(layout, &target).or_stop(Code::Unimplemented)?;
    let last = machine::largest_size(last, sweep.check > 0, &layout, &target);
    let rows = Rows::new(program, sweep, layout.clone(), &variables.groups, last, &target)?;
    let settings = &mut start.settings;
    cluster::assemble(settings, &mut target, rows.for_digest()).or_stop(Code::Internal)?;
    let seats = machine::seats(&layout, &target, &variables.groups)?;
    let rows = rows.that_can_run(&target)?;
    settings.preludes = rows.warm_up_ids();

    let heading = Heading {
        name: own_name(),
        title: program.title,
        library: target.library.clone(),
        runtime: target.runtime,
        seed: settings.seed,
        tasks: cluster::tasks(),
        crew: layout.each_process(),
        seats,
        team: rows.team,
        bytes: sweep.minbytes.min(last)..=last,
        step_factor: sweep.stepfactor,
        step_bytes: sweep.stepbytes,
        watch: rows.watch,
        unalign: sweep.unalign,
        parallel_init: sweep.parallel_init == Some(1),
        placements: sweep.placements(),
        shows_enqueue: sweep.table.report_cputime == 1,
        shows_timestamps: sweep.table.report_timestamps == 1,
        min_bandwidth: variables.min_bandwidth,
    };
    let sheet =
        sheet.insert(Sheet::begin(heading, files).map_err(cannot_print).or_stop(Code::Internal)?);
    measure(&rows, &target, settings, sheet)?;
    sheet.end().map_err(cannot_print).or_stop(Code::Internal)
}

/// Goes on after wrong data, and stops at any other failure.
fn measure(
    rows: &Rows,
    target: &Target,
    settings: &Settings,
    sheet: &mut Sheet,
) -> Result<(), Stop> {
    let (mut due, mut ended) = (rows.cells(), Ok(()));
    let ran = supervisor::run(rows.cases(), target, settings, &mut |event| {
        if let (Event::Case(result), Ok(())) = (event, &ended) {
            result.warnings.iter().for_each(|it| warn(&format!("the library warned: {it}")));
            ended = stop::unless_measured(result).and_then(|()| match due.next() {
                Some((label, case)) if case == result.case => {
                    sheet.add(label, result).map_err(cannot_print).or_stop(Code::Internal)
                }
                _ => Err(format!("{} came out of turn", result.case.id)).or_stop(Code::Internal),
            });
        }
        if ended.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    ended.and(ran.or_stop(Code::Internal))?;
    let flaw = match settings.sabotage.first() {
        _ if supervisor::interruption().is_some() => "interrupted".to_owned(),
        _ if due.next().is_some() => "the run ended before its last row".to_owned(),
        Some(idle) => format!("--sabotage {idle} never struck"),
        None => return Ok(()),
    };
    Err(flaw).or_stop(Code::Internal)
}
