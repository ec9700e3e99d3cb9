//! Turns the supervisor's events into output.

mod bench;
mod command;
mod compare;
mod console;
mod describe;
mod devices;
mod exit;
mod file;
mod html;
mod json;
mod junit;
mod merge;
pub mod msccl;
mod stored;
mod tally;

use std::io;

pub use command::read as read_command;
pub use compare::{RecordedRun, compare};
pub use console::{Console, ConsoleOptions};
pub use describe::{headline, notes, test_failures};
pub use devices::describe_target;
pub use exit::{could_not_run_code, serve_git_bisect};
pub use file::ReportFile;
pub use html::Html;
pub use json::JsonLines;
pub use junit::Junit;
pub use merge::merge;
pub use stored::{Line, Status, read_lines};
pub use tally::{Tally, Verdict};

use crate::model::Event;

pub trait Output: Send {
    /// The tally has already counted the event.
    fn event(&mut self, event: &Event, tally: &Tally) -> io::Result<()>;

    /// In place of a run's events.
    fn verdicts(&mut self, _: &msccl::Verdicts) -> io::Result<()> {
        Ok(())
    }

    /// The run could not start, or could not be reported.
    fn could_not_run(&mut self, reason: &str, exit_code: u8) -> io::Result<()>;
}

/// All of a run's outputs.
#[derive(Default)]
pub struct Reports {
    outputs: Vec<Box<dyn Output>>,
    tally: Option<Tally>,
    error: Option<String>,
}

impl Reports {
    pub fn add(&mut self, output: impl Output + 'static) {
        self.outputs.push(Box::new(output));
    }

    /// An output that fails is dropped. The others go on, and say that the run is incomplete.
    pub fn event(&mut self, event: &Event) {
        let tally = match (event, &mut self.tally) {
            (Event::Started(info), tally) => tally.insert(Tally::new((*info).clone())),
            (_, Some(tally)) => tally,
            (_, None) => return,
        };
        tally.count(event);
        let error = &mut self.error;
        self.outputs.retain_mut(|output| {
            let Err(cause) = output.event(event, tally) else { return true };
            let _ = output.could_not_run(&cause.to_string(), could_not_run_code());
            error.get_or_insert(cause.to_string());
            false
        });
    }

    pub fn verdicts(&mut self, verdicts: &msccl::Verdicts) -> io::Result<()> {
        self.outputs.iter_mut().try_for_each(|output| output.verdicts(verdicts))
    }

    pub fn could_not_run(&mut self, reason: &str, exit_code: u8) {
        for output in &mut self.outputs {
            // The reason also goes to standard error, and the exit code already says so.
            let _ = output.could_not_run(reason, exit_code);
        }
    }

    /// Why an output could not be written.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn tally(&self) -> Option<&Tally> {
        self.tally.as_ref()
    }
}
