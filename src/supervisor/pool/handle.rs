//! A worker as the pool sees it, whether on this host or another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::model::Symptom;
use crate::wire::{Command, Reply, Setup, Status};

/// A worker's number and its reply, or `None` when it will send no more.
pub type Mail = (usize, Option<Reply>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Life {
    Running,
    Stopped,
    Ended(Symptom),
}

/// Another task of the job, which starts workers on this one's behalf.
pub trait RemoteHost {
    fn spawn(
        self: Arc<Self>,
        variables: BTreeMap<String, String>,
        setup: Setup,
        number: usize,
        mail: Sender<Mail>,
    ) -> Box<dyn Worker>;
}

/// No method blocks. Dropping a worker kills it.
pub trait Worker: Send {
    /// `process 4711`, with the task and the host if it is elsewhere.
    fn name(&self) -> String;
    fn is_remote(&self) -> bool;
    fn send(&self, command: Command);
    fn statuses(&self) -> Vec<Status>;
    fn life(&self) -> Life;
    /// Ends the replies after those already sent, even if a child of the worker holds its socket.
    fn stop_listening(&self);
    fn cancel(&self);
    fn signal(&self, signal: Signal);
    /// Due every few milliseconds: passes on what it has printed, and frees what is old.
    fn tend_log(&mut self) {}
    fn resident_bytes(&self) -> Option<u64> {
        None
    }
    fn log_tail(&self) -> String;
    /// Of a worker that has ended: where its rank in this seat had crashed or been stuck.
    fn stack(&self, seat: usize) -> Vec<String>;

    fn has_ended(&self) -> bool {
        matches!(self.life(), Life::Ended(_))
    }
}
