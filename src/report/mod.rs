//! Turns the supervisor's events into output.

mod bench;
mod command;
mod compare;
mod console;
mod describe;
mod devices;
mod file;
mod html;
mod json;
mod junit;
pub mod msccl;
mod tally;

use std::io;

pub use compare::{RecordedRun, compare};
pub use console::{Console, ConsoleOptions};
pub use describe::{headline, test_failures};
pub use devices::describe_target;
pub use file::ReportFile;
pub use html::Html;
pub use json::JsonLines;
pub use junit::Junit;
pub use tally::{Tally, Verdict};

use crate::model::Event;

pub trait Output {
    /// The tally has already counted the event.
    fn event(&mut self, event: &Event, tally: &Tally) -> io::Result<()>;

    /// The run could not start, or could not be reported.
    fn could_not_run(&mut self, reason: &str) -> io::Result<()>;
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
            error.get_or_insert(cause.to_string());
            false
        });
    }

    pub fn could_not_run(&mut self, reason: &str) {
        for output in &mut self.outputs {
            // The reason also goes to standard error, and the exit code is already 3.
            let _ = output.could_not_run(reason);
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
