//! A job that a launcher such as `mpirun` or `srun` has spread over several tasks.

use serde::{Deserialize, Serialize};

use super::Device;

/// Names a host to the library, in place of the host's own name.
pub const HOST_ID_VARIABLE: &str = "NCCL_HOSTID";

/// This process's place in the job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub task: u32,
    pub tasks: u32,
    /// Among the tasks of this host.
    pub local_task: u32,
    /// Where task 0 is, or why that is not known.
    pub rendezvous: Result<Rendezvous, String>,
    /// Tells this job from others of the same user.
    pub job: String,
    /// Neither an id nor a port tells it from another job on the same host.
    pub is_anonymous: bool,
    /// Without one, the user's own secret file is used.
    pub secret: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rendezvous {
    pub host: String,
    /// Task 0 takes the first that is free.
    pub ports: Vec<u16>,
    /// The host's name may mean another address on the host itself than elsewhere.
    pub listens_everywhere: bool,
}

/// Where one rank of a task runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub host: String,
    #[serde(default)]
    pub host_id: Option<String>,
    /// The id of the task's own process.
    #[serde(default)]
    pub process: u32,
    pub device: Device,
    /// Those that it sees.
    #[serde(default)]
    pub faulty: Vec<Device>,
}
