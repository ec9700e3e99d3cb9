//! Turns the supervisor's events into output.

mod bench;
mod choices;
mod command;
mod compare;
mod console;
mod contest;
mod describe;
mod devices;
mod exit;
mod file;
mod html;
mod json;
mod junit;
mod merge;
pub mod msccl;
pub mod perf;
mod stored;
mod tally;

use std::io;

pub use command::read as read_command;
pub use compare::{RecordedRun, compare};
pub use console::{Console, ConsoleOptions};
pub use contest::Contest;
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

use crate::model::{Event, Imported, Target};

/// What an output can be told.
pub enum Message<'a> {
    /// An event of a run, which the tally has already counted.
    Run(&'a Event<'a>, &'a Tally),
    /// The result of `msccl check`, which has no library and so no tally.
    Checked(&'a msccl::Verdicts),
    /// What `devices` has found.
    Devices(&'a Target),
    /// What `import` has found.
    Imported(&'a Imported),
    /// Why the command could not start or could not be reported, and its exit code.
    CouldNotRun(&'a str, u8),
}

pub trait Output: Send {
    fn take(&mut self, message: &Message) -> io::Result<()>;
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

    /// An output that fails is dropped. The others go on, and `error` keeps the cause.
    pub fn send(&mut self, message: &Message) {
        self.outputs.retain_mut(|output| {
            let Err(cause) = output.take(message) else { return true };
            let _ = output.take(&Message::CouldNotRun(&cause.to_string(), could_not_run_code()));
            self.error.get_or_insert(cause.to_string());
            false
        });
    }

    pub fn event(&mut self, event: &Event) {
        if let Event::Started(info) = event {
            self.tally = Some(Tally::new((*info).clone()));
        }
        let Some(mut tally) = self.tally.take() else { return };
        tally.count(event);
        self.send(&Message::Run(event, &tally));
        self.tally = Some(tally);
    }

    pub fn could_not_run(&mut self, reason: &str, exit_code: u8) {
        self.send(&Message::CouldNotRun(reason, exit_code));
    }

    /// Why an output could not be written.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn tally(&self) -> Option<&Tally> {
        self.tally.as_ref()
    }
}
