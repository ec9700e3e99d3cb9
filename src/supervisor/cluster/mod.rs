//! One job across a launcher's tasks.
//!
//! Task 0 leads: it runs the plan and writes the reports. Every other task starts, watches and ends
//! its own rank's worker as the leader says, and relays what that worker does.

mod admission;
mod follower;
mod link;
mod message;
mod rendezvous;

use std::sync::Arc;
use std::time::Duration;

pub use follower::follow;
pub use link::Link;
pub use message::Readiness;

use super::Timeouts;
use crate::model::{Flavor, Launch, Task};
use message::{Greeting, Order};

const TIME_TO_ARRIVE: Duration = Duration::from_secs(90);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

fn time_to_arrive(timeouts: Timeouts) -> Duration {
    timeouts.start_up.unwrap_or(TIME_TO_ARRIVE)
}

/// Shorter than a case's deadline, so that a cut link is not taken for a hung rank.
fn longest_silence(timeouts: Timeouts) -> Duration {
    let share = timeouts.general.map_or(LONGEST_SILENCE, |timeout| timeout / 4 * 3);
    share.clamp(Duration::from_secs(1), LONGEST_SILENCE)
}

/// The leader's links to the other tasks.
#[derive(Debug, Default)]
pub struct Cluster {
    links: Vec<Arc<Link>>,
}

impl Cluster {
    /// Waits for every task and checks that all agree. Those that came are kept even if that fails,
    /// to be told how the job ends.
    pub fn gather(
        launch: &Launch,
        own: Result<Readiness, String>,
        timeouts: Timeouts,
    ) -> (Self, Result<Vec<Task>, String>) {
        let own = Greeting::new(launch, own);
        let (arrivals, complete) =
            rendezvous::host(launch, &own, time_to_arrive(timeouts), longest_silence(timeouts));
        let (links, greetings): (Vec<_>, Vec<_>) = arrivals.into_iter().unzip();
        let agreed = agree(&own, &greetings);
        (Self { links }, agreed.and_then(|tasks| complete.map(|()| tasks)))
    }

    /// `None` for rank 0, which is the leader's own.
    pub fn link_of(&self, rank: u32) -> Option<Arc<Link>> {
        self.links.get((rank as usize).checked_sub(1)?).cloned()
    }

    /// Why the job can no longer run, if a task is gone.
    pub fn loss(&self) -> Option<String> {
        self.links.iter().find_map(|link| link.loss())
    }

    /// Comes after the reports are written, as a launcher kills all tasks once one has failed.
    pub fn disband(&self, exit_code: u8) {
        self.links.iter().for_each(|link| link.order(Order::End { exit_code }));
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_secs(2)
            && self.links.iter().any(|link| link.loss().is_none())
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

/// How a task's job differs from the leader's, if both can run.
fn difference(own: &Greeting, other: &Greeting) -> Option<String> {
    let (ours, theirs) = (own.readiness.as_ref().ok()?, other.readiness.as_ref().ok()?);
    let facts = |greeting: &Greeting, Readiness { target, plan }: &Readiness| {
        let (library, runtime, fp8) = (&target.library, target.runtime, target.fp8);
        // Another host may have another build of the same release.
        let file = library.sha256.clone().filter(|_| own.host == other.host);
        [
            ("number of tasks", greeting.tasks.to_string()),
            (
                "library",
                format!("{} {} ({runtime} runtime, {fp8} fp8)", library.flavor, library.version),
            ),
            ("set of library features", format!("{:?}", library.features)),
            ("library file", file.unwrap_or("none".to_owned())),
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

fn agree(own: &Greeting, others: &[Greeting]) -> Result<Vec<Task>, String> {
    let ours = own.readiness.as_ref().map_err(String::clone)?;
    let task_of = |greeting: &Greeting| {
        let name = format!("task {} on {}", greeting.task, greeting.host);
        let theirs =
            greeting.readiness.as_ref().map_err(|reason| format!("{name} cannot run: {reason}"))?;
        if let Some(difference) = difference(own, greeting) {
            return Err(difference);
        }
        if ours.target.library.flavor == Flavor::Reference && greeting.host != own.host {
            return Err(format!("{name}: the reference needs all ranks on one machine"));
        }
        let devices = theirs.target.usable_devices();
        let device = devices
            .cycle()
            .nth(greeting.local_task as usize)
            .ok_or(format!("{name} has no device"))?;
        let faulty = theirs.target.devices.iter().filter(|it| it.is_faulty()).cloned().collect();
        Ok(Task { host: greeting.host.clone(), device: device.clone(), faulty })
    };
    let (tasks, problems): (Vec<_>, Vec<_>) =
        [own].into_iter().chain(others).map(task_of).partition(Result::is_ok);
    let problems: Vec<String> = problems.into_iter().filter_map(Result::err).collect();
    if problems.is_empty() { tasks.into_iter().collect() } else { Err(problems.join("\n")) }
}
