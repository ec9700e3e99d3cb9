//! What changes when the command is one task of a launcher's job.

use std::sync::{Arc, OnceLock};

use super::exit::{self, Exit};
use crate::config;
use crate::model::{Case, HOST_ID_VARIABLE, Launch, Mode, Target};
use crate::supervisor::cluster::{self, Cluster, Readiness};
use crate::supervisor::{Settings, Timeouts, await_probes_end};

static LAUNCH: OnceLock<Launch> = OnceLock::new();
/// Set once this task has been to the rendezvous. Empty on a follower.
static CLUSTER: OnceLock<Arc<Cluster>> = OnceLock::new();
static TIMEOUTS: OnceLock<Timeouts> = OnceLock::new();

/// For the commands that run as one job across the tasks.
pub fn detect(address: Option<&str>, timeouts: Timeouts) -> Result<(), String> {
    if let Some(launch) = config::launch(address)? {
        LAUNCH.get_or_init(|| launch);
        TIMEOUTS.get_or_init(|| timeouts);
    }
    Ok(())
}

/// For the others, which would pass as many separate runs.
pub fn refuse(what: &str) -> Result<(), String> {
    match config::launch(None)? {
        Some(launch) => {
            Err(format!("{what} cannot run across a launcher's {} tasks", launch.tasks))
        }
        None => Ok(()),
    }
}

pub fn tasks() -> Option<u32> {
    LAUNCH.get().map(|launch| launch.tasks)
}

pub fn is_follower() -> bool {
    LAUNCH.get().is_some_and(|launch| launch.task > 0)
}

/// Each task is one process with one rank.
pub fn restrict(ranks: &mut Option<Vec<u32>>, modes: &mut Option<Vec<Mode>>) -> Result<(), String> {
    let Some(tasks) = tasks() else { return Ok(()) };
    if modes.replace(vec![Mode::Processes]).is_some_and(|chosen| !chosen.contains(&Mode::Processes))
    {
        return Err(
            "under a launcher each rank is a process, so only the mode `processes` can run".into(),
        );
    }
    match ranks.get_or_insert(vec![tasks]).iter().max() {
        Some(&most) if most > tasks => {
            Err(format!("{most} ranks need {most} tasks, but the launcher started {tasks}"))
        }
        _ => Ok(()),
    }
}

/// Meets the other tasks. Only the leader returns: a follower serves it and then exits.
pub fn assemble(
    settings: &mut Settings,
    target: &mut Target,
    cases: impl Iterator<Item = Case>,
) -> Result<(), String> {
    let Some(launch) = LAUNCH.get() else { return Ok(()) };
    let ranks = settings.ranks_per_task.unwrap_or(1);
    let host_id = std::env::var(HOST_ID_VARIABLE).ok().filter(|id| !id.is_empty());
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let own =
        Ok(Readiness { target: target.clone(), ranks, plan: digest(cases), host_id, boot_id });
    if is_follower() {
        CLUSTER.get_or_init(Arc::default);
        // No case of this task's own would end it.
        await_probes_end();
        let exit = cluster::follow(launch, own, settings.timeouts, settings.echo_logs);
        std::process::exit(exit::exit_code(exit).into());
    }
    let (cluster, tasks) = Cluster::gather(launch, own, settings.timeouts);
    settings.cluster = Some(CLUSTER.get_or_init(|| Arc::new(cluster)).clone());
    target.tasks = tasks?;
    Ok(())
}

fn digest(cases: impl Iterator<Item = Case>) -> String {
    use sha2::{Digest, Sha256};
    let (mut hash, mut count) = (Sha256::new(), 0u64);
    for case in cases {
        hash.update(postcard::to_stdvec(&case).unwrap_or_default());
        count += 1;
    }
    let start: String = hash.finalize()[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{count} cases with the digest {start}")
}

/// Tells the other tasks how the job ended. A task that failed before the rendezvous still goes
/// there, so that the others learn why and do not wait for it.
pub fn leave(exit: &Exit, exit_code: u8) {
    let Some(launch) = LAUNCH.get() else { return };
    let timeouts = TIMEOUTS.get().copied().unwrap_or_default();
    match (CLUSTER.get(), exit) {
        (Some(cluster), _) => cluster.disband(exit_code),
        (None, Ok(_)) => {}
        (None, Err(reason)) if is_follower() => {
            let _ = cluster::follow(launch, Err(reason.clone()), timeouts, false);
        }
        (None, Err(reason)) => {
            Cluster::gather(launch, Err(reason.clone()), timeouts).0.disband(exit_code)
        }
    }
}
