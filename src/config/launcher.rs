//! Reads a launcher's variables.

use crate::model::{Launch, MAX_RANKS, Rendezvous, case_key};

/// Below the range that Linux gives to outgoing connections.
const PORTS: std::ops::Range<u64> = 20_000..30_000;
const PORTS_TRIED: u64 = 8;

/// The variables that hold a task's number, the number of tasks, and its number on its host.
/// `mpirun` inside a Slurm job has Slurm's too, so the order matters.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["CCLCHECK_TASK", "CCLCHECK_TASKS", "CCLCHECK_LOCAL_TASK"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but only `srun` sets the step's count.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"],
];

/// `None` unless this is one of several tasks. `address` is what the user gave as a flag.
pub fn launch(address: Option<&str>) -> Result<Option<Launch>, String> {
    read(address, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// One that a launcher has set for this process. Tasks started by hand have none.
pub fn launchers_variable() -> Option<&'static str> {
    LAUNCHERS[1..].iter().map(|[_, tasks, _]| *tasks).find(|name| std::env::var_os(name).is_some())
}

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

fn read(address: Option<&str>, variable: Environment) -> Result<Option<Launch>, String> {
    let number = |name: &str| {
        let parse = |text: String| {
            text.trim().parse::<u32>().map_err(|_| format!("{name}={text}: not a number"))
        };
        variable(name).map(parse).transpose()
    };
    let is_present = |[task, tasks, _]: &&[&str; 3]| {
        variable(tasks).is_some() || (*task != "SLURM_PROCID" && variable(task).is_some())
    };
    let Some([task_name, tasks_name, local_name]) = LAUNCHERS.iter().find(is_present) else {
        return match variable("PMIX_RANK") {
            None => Ok(None),
            Some(_) => {
                Err("PMIX_RANK shows a launcher that does not say how many tasks there are; \
                            set CCLCHECK_TASK and CCLCHECK_TASKS"
                    .to_owned())
            }
        };
    };
    let (task, tasks) = match (number(task_name)?, number(tasks_name)?) {
        (Some(task), Some(tasks)) if task < tasks && tasks <= MAX_RANKS => (task, tasks),
        _ => {
            return Err(format!(
                "{task_name} must be below {tasks_name}, which is at most {MAX_RANKS}"
            ));
        }
    };
    if tasks == 1 {
        return Ok(None);
    }
    let names = ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID"];
    // mpirun starts a step of Slurm's on the other nodes only, so its tasks disagree about that.
    let is_mpirun = task_name.starts_with("OMPI");
    let shared = |name: &str| variable(name).filter(|_| !is_mpirun || !name.contains("_STEP_"));
    let job = names.map(|name| shared(name).unwrap_or_default()).join("/");
    let local_tasks = number("OMPI_COMM_WORLD_LOCAL_SIZE")?.or(number("MPI_LOCALNRANKS")?);
    let on_one_host = match local_tasks {
        Some(local_tasks) => local_tasks == tasks,
        None => number("SLURM_STEP_NUM_NODES")? == Some(1),
    };
    let secret =
        variable("CCLCHECK_SECRET").or_else(|| variable("OMPI_MCA_orte_precondition_transports"));
    let given = address.map(str::to_owned).or_else(|| variable("CCLCHECK_RENDEZVOUS"));
    let rendezvous = rendezvous(given, on_one_host, &job, &shared);
    let has_id = names.into_iter().any(|name| shared(name).is_some());
    Ok(Some(Launch {
        is_anonymous: !has_id && rendezvous.as_ref().is_ok_and(|it| it.ports.len() > 1),
        task,
        tasks,
        local_task: number(local_name)?.or(number("SLURM_LOCALID")?).unwrap_or(task),
        rendezvous,
        job,
        secret,
    }))
}

fn rendezvous(
    given: Option<String>,
    on_one_host: bool,
    job: &str,
    variable: Environment,
) -> Result<Rendezvous, String> {
    let derived =
        |attempt| (PORTS.start + case_key(attempt, job) % (PORTS.end - PORTS.start)) as u16;
    let mut ports: Vec<u16> = (0..PORTS_TRIED).map(derived).collect();
    let host = match &given {
        Some(address) => match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|&port| port > 0);
                ports = vec![port.ok_or_else(|| format!("`{address}` is not HOST or HOST:PORT"))?];
                host.to_owned()
            }
            None => address.clone(),
        },
        None if on_one_host => "127.0.0.1".to_owned(),
        None => variable("OMPI_MCA_orte_hnp_uri")
            .and_then(|uri| Some(uri.split_once("tcp://")?.1.split([',', ':']).next()?.to_owned()))
            .or_else(|| {
                let nodes = variable("SLURM_STEP_NODELIST").or(variable("SLURM_JOB_NODELIST"));
                nodes.map(|list| first_host(&list))
            })
            .ok_or("the launcher does not say where task 0 is; give --rendezvous HOST[:PORT]")?,
    };
    let host = host.trim_matches(['[', ']']).to_owned();
    let is_name = host.parse::<std::net::IpAddr>().is_err() && host != "localhost";
    Ok(Rendezvous { listens_everywhere: is_name && !on_one_host, host, ports })
}

/// Of a Slurm list such as `gpu[03-05,09]-ib,login1`.
fn first_host(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    while let Some(at) = rest.find(['[', ',']).filter(|&at| rest[at..].starts_with('[')) {
        let (range, after) = rest[at + 1..].split_once(']').unwrap_or((&rest[at + 1..], ""));
        host = host + &rest[..at] + range.split([',', '-']).next().unwrap_or_default();
        rest = after;
    }
    host + rest.split(',').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch_in(variables: &str) -> Result<Option<Launch>, String> {
        let pairs = || variables.split(' ').filter_map(|pair| pair.split_once('='));
        read(None, &|wanted| {
            pairs().find(|(name, _)| *name == wanted).map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn a_batch_script_is_not_a_task_but_a_step_is() {
        assert_eq!(launch_in("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_ID=7"), Ok(None));
        let step =
            "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=gpu[03-04]";
        let launch = launch_in(step).unwrap().unwrap();
        assert_eq!((launch.task, launch.tasks, launch.local_task), (5, 8, 1));
        assert_eq!(launch.rendezvous.unwrap().host, "gpu03");
    }

    #[test]
    fn the_tasks_of_mpirun_in_a_slurm_job_agree_though_only_some_are_in_a_step() {
        let job = "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_NAMESPACE=n \
                   SLURM_JOB_ID=7 SLURM_JOB_NODELIST=gpu[03-04] OMPI_COMM_WORLD_RANK";
        let first = launch_in(&format!("{job}=0")).unwrap().unwrap();
        let in_step = format!("{job}=1 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=gpu04");
        let second = launch_in(&in_step).unwrap().unwrap();
        assert_eq!((&first.job, &first.rendezvous), (&second.job, &second.rendezvous));
        assert_eq!(first.rendezvous.unwrap().host, "gpu03");
    }

    #[test]
    fn tasks_on_one_host_meet_on_loopback() {
        let variables =
            "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2";
        let rendezvous = launch_in(variables).unwrap().unwrap().rendezvous.unwrap();
        assert_eq!((rendezvous.host.as_str(), rendezvous.listens_everywhere), ("127.0.0.1", false));
    }

    #[test]
    fn half_a_launcher_is_an_error_rather_than_a_lone_run() {
        for variables in [
            "PMIX_RANK=0",
            "OMPI_COMM_WORLD_RANK=1",
            "PMI_RANK=4 PMI_SIZE=4",
            "PMI_RANK=x PMI_SIZE=2",
        ] {
            assert!(launch_in(variables).is_err(), "{variables}");
        }
    }

    #[test]
    fn the_first_host_of_a_slurm_list() {
        for (list, first) in [
            ("a,b", "a"),
            ("n[01-03,07],x", "n01"),
            ("r[1,2]n[4-5]-ib", "r1n4-ib"),
            ("a,b[1-2]", "a"),
        ] {
            assert_eq!(first_host(list), first);
        }
    }
}
