//! Task 0: it gathers the others, and tells them how the job ends.

use std::sync::Arc;
use std::time::Duration;

use super::link::Link;
use super::message::{Greeting, Order, Readiness, difference};
use super::rendezvous::{self, longest_silence, time_to_arrive};
use crate::model::{Flavor, Launch, Task};
use crate::supervisor::pool::deadlines::Timeouts;
use crate::supervisor::pool::handle::RemoteHost;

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

    /// `None` for task 0, which is the leader.
    pub fn host_of(&self, task: u32) -> Option<Arc<dyn RemoteHost>> {
        Some(self.links.get((task as usize).checked_sub(1)?)?.clone())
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

fn agree(own: &Greeting, others: &[Greeting]) -> Result<Vec<Task>, String> {
    let ours = own.readiness.as_ref().map_err(String::clone)?;
    let task_of = |greeting: &Greeting| {
        let name = format!("task {} on {}", greeting.task, greeting.host);
        let theirs =
            greeting.readiness.as_ref().map_err(|reason| format!("{name} cannot run: {reason}"))?;
        if let Some(difference) = difference(own, greeting) {
            return Err(difference);
        }
        let is_near =
            greeting.host == own.host || (ours.boot_id.is_some() && ours.boot_id == theirs.boot_id);
        if ours.target.library.flavor == Flavor::Reference && !is_near {
            return Err(format!("{name}: the reference needs all ranks on one machine"));
        }
        if theirs.target.usable_devices().next().is_none() {
            return Err(format!("{name} has no device"));
        }
        let (ranks, process) = (theirs.ranks as usize, greeting.process);
        let devices = theirs.target.usable_devices().cycle();
        let faulty = theirs.target.devices.iter().filter(|it| it.is_faulty());
        let own = devices.skip(greeting.local_task as usize * ranks).take(ranks).map(|device| {
            let (host, faulty) = (greeting.host.clone(), faulty.clone().cloned().collect());
            Task { host, host_id: theirs.host_id.clone(), process, device: device.clone(), faulty }
        });
        Ok(Vec::from_iter(own))
    };
    let (tasks, problems): (Vec<_>, Vec<_>) =
        [own].into_iter().chain(others).map(task_of).partition(Result::is_ok);
    let problems: Vec<String> = problems.into_iter().filter_map(Result::err).collect();
    if problems.is_empty() {
        Ok(tasks.into_iter().flatten().flatten().collect())
    } else {
        Err(problems.join("\n"))
    }
}
