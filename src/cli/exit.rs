//! What a command prints, and the code that it exits with.

use std::io::{self, Write};

use crate::model::{ErrCode, indented};
use crate::report::{Reports, Verdict, could_not_run_code};
use crate::supervisor;

/// An exit code, or why the command could not run.
pub type Exit = Result<u8, String>;

/// A report that could not be written spoils a pass, but does not hide a failure.
pub fn exit_of(reports: &Reports) -> Exit {
    let verdict = reports.tally().map_or(Verdict::NothingRan, |tally| tally.verdict());
    match (reports.error(), verdict) {
        (Some(error), Verdict::Ran(ErrCode::Fail | ErrCode::Timeout) | Verdict::Interrupted(_)) => {
            warn(error);
            Ok(verdict.exit_code())
        }
        (Some(error), _) => Err(error.to_owned()),
        (None, verdict) => Ok(verdict.exit_code()),
    }
}

/// The last thing that a command does. Prints the reason, if there is one.
pub fn exit_code(exit: Exit) -> u8 {
    supervisor::await_probes_end();
    supervisor::end_strays();
    exit.unwrap_or_else(|reason| {
        let _ = writeln!(io::stderr(), "error: {}", indented(&reason));
        code_of_error()
    })
}

pub fn code_of_error() -> u8 {
    let interrupted = supervisor::interruption().map(Verdict::Interrupted);
    interrupted.map_or(could_not_run_code(), Verdict::exit_code)
}

pub fn warn(warning: &str) {
    let _ = writeln!(io::stderr(), "warning: {}", indented(warning));
}

pub fn print(text: &str) -> Result<(), String> {
    writeln!(io::stdout(), "{text}").map_err(cannot_print)
}

/// For help and listings, where `| head` is ordinary use. A verdict must reach its reader.
pub fn for_skimming(written: io::Result<()>) -> Result<(), String> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(cannot_print(error)),
        _ => Ok(()),
    }
}

pub fn cannot_print(error: io::Error) -> String {
    format!("cannot write to standard output: {error}")
}
