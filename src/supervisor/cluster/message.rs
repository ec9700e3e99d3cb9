//! What tasks say to each other once admitted.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Launch, Target, host_name};
use crate::supervisor::pool::handle::Life;
use crate::wire::{Command, Reply, Setup, Status};

/// Each side says something this often, so that silence means the link is cut.
pub const PING_EVERY: Duration = Duration::from_millis(200);
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a task is about to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Readiness {
    pub target: Target,
    /// Of this task alone.
    pub ranks: u32,
    /// Differs if any case does.
    pub plan: String,
    pub host_id: Option<String>,
    /// The same in all containers of one machine, whatever their host names.
    pub boot_id: Option<String>,
}

/// The one message whose shape must never change, so that any two versions can tell they differ.
#[derive(Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub version: String,
    pub task: u32,
    pub host: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub task: u32,
    pub tasks: u32,
    pub local_task: u32,
    pub host: String,
    pub process: u32,
    pub readiness: Result<Readiness, String>,
}

impl Greeting {
    pub fn new(launch: &Launch, readiness: Result<Readiness, String>) -> Self {
        Self {
            task: launch.task,
            tasks: launch.tasks,
            local_task: launch.local_task,
            host: host_name(),
            process: std::process::id(),
            readiness,
        }
    }
}

/// How a task's job differs from the leader's, if both can run.
pub fn difference(own: &Greeting, other: &Greeting) -> Option<String> {
    let (ours, theirs) = (own.readiness.as_ref().ok()?, other.readiness.as_ref().ok()?);
    let facts = |greeting: &Greeting, Readiness { target, plan, .. }: &Readiness| {
        let (library, runtime, fp8) = (&target.library, target.runtime, target.fp8);
        // Another host may have another build of the same release.
        let file = library.sha256.wait().filter(|_| own.host == other.host);
        [
            ("number of tasks", greeting.tasks.to_string()),
            (
                "library",
                format!("{} {} ({runtime} runtime, {fp8} fp8)", library.flavor, library.version),
            ),
            ("set of library features", format!("{:?}", library.features)),
            ("library file", file.unwrap_or("none").to_owned()),
            ("plan", plan.clone()),
        ]
    };
    let mut pairs = facts(own, ours).into_iter().zip(facts(other, theirs));
    let ((what, ours), (_, theirs)) = pairs.find(|(ours, theirs)| ours != theirs)?;
    Some(format!(
        "task {} on {} has another {what}: {theirs}, but task 0 on {} has {ours}",
        other.task, other.host, own.host
    ))
}

/// From the leader. A task has one worker at a time; its serial number tells it from earlier ones.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Ping,
    End { exit_code: u8 },
    Spawn { serial: usize, variables: BTreeMap<String, String>, setup: Box<Setup> },
    Pass(Box<Command>),
    Cancel,
    Signal(i32),
    Dismiss,
}

/// To the leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Ping,
    Mail { serial: usize, reply: Option<Reply> },
    View { serial: usize, view: View },
}

/// A worker as its own task sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    /// By seat.
    pub statuses: Vec<Status>,
    pub life: Life,
    /// Empty until the worker has ended.
    pub log_tail: String,
    /// Likewise, and by seat.
    pub stacks: Vec<Vec<String>>,
}

impl View {
    pub fn before_start(seats: usize) -> Self {
        let (name, log_tail) = ("a process".to_owned(), String::new());
        let statuses = vec![Status::AT_START; seats];
        Self { name, statuses, life: Life::Running, log_tail, stacks: Vec::new() }
    }
}
