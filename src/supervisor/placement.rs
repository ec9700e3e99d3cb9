//! Which device each rank gets, and the variables that let ranks share one.

use std::collections::BTreeMap;

use super::switches::{self, Registration};
use crate::model::{
    ALGORITHM_VARIABLE, CHANNEL_VARIABLES, Case, Device, Failure, Flavor,
    HOST_ID_VARIABLE as HOST_ID, Layout, Mode, PROTOCOL_VARIABLE, Phase, Site, Symptom, Target,
    counted, host_name, map_of,
};

const SHARING_SWITCH: &str = "NCCL_MULTI_RANK_GPU_ENABLE";
/// For ranks that share a GPU in one process.
const HIP_IN_ONE_PROCESS: [(&str, &str); 1] = [("GPU_MAX_HW_QUEUES", "32")];
const CUDA_IN_ONE_PROCESS: [(&str, &str); 3] = [
    ("CUDA_DEVICE_MAX_CONNECTIONS", "32"),
    // The first would also give each copy engine 32, which doubles the time to make a context.
    ("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "4"),
    // Loading kernels one by one takes the GPU from other workers for three times as long.
    ("CUDA_MODULE_LOADING", "EAGER"),
];
/// Of one kernel of a rank that shares its GPU.
pub const MOST_SHARING_BLOCKS: u32 = 8;
/// In a host id, it stands for the rank.
const RANK: &str = "{rank}";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    /// By rank.
    pub devices: Vec<u32>,
    pub sites: Vec<Site>,
    /// Each device in use, with its number of ranks.
    pub crowds: Vec<(Device, u32)>,
    /// What cclcheck adds to the user's environment.
    pub variables: BTreeMap<String, String>,
    /// Ranks share a GPU in a way that this library is not known to accept.
    pub may_be_refused: bool,
    /// The values of `NCCL_ALGO` and `NCCL_PROTO`, from the layout or else from the user.
    pub algorithms: Option<String>,
    pub protocols: Option<String>,
    /// The layout or the user sets a number of channels.
    pub has_channel_count: bool,
    threads_share_a_gpu: bool,
    from_suite: BTreeMap<String, String>,
}

impl Placement {
    /// Fails with the reason to skip the layout.
    pub fn new(layout: &Layout, target: &Target) -> Result<Self, String> {
        Self::given_variables(layout, Registration::AsUsual, target, users_variable)
    }

    pub fn for_case(case: &Case, target: &Target) -> Result<Self, String> {
        Self::given_variables(&case.layout, Registration::of(case, target), target, users_variable)
    }

    fn given_variables(
        layout: &Layout,
        registration: Registration,
        target: &Target,
        user: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let usable = in_order_of_use(target);
        if usable.is_empty() {
            return Err("no GPU works".to_owned());
        }
        let (own_host, on_gpu) = (host_name(), target.gpus().is_some());
        let in_tasks = layout.mode == Mode::Processes && !target.tasks.is_empty();
        if in_tasks && layout.ranks as usize > target.tasks.len() {
            return Err(format!("needs {} tasks of the launcher", layout.ranks));
        }
        let site_of = |rank: u32| match target.tasks.get(rank as usize).filter(|_| in_tasks) {
            Some(task) => (task.host.as_str(), &task.device),
            None => {
                (own_host.as_str(), usable[(rank / layout.ranks_per_gpu) as usize % usable.len()])
            }
        };
        let sites: Vec<_> = (0..layout.ranks).map(site_of).collect();
        let identity = |(host, device): &(&str, &Device)| {
            (host.to_string(), device.index, device.properties.bus_id.clone())
        };
        let mut crowds = BTreeMap::<_, (Device, u32)>::new();
        for site in &sites {
            crowds.entry(identity(site)).or_insert((site.1.clone(), 0)).1 += 1;
        }
        let chosen = |name: &str| layout.env.get(name).cloned().or_else(|| user(name));
        let site = |(host, device): &(&str, &Device)| Site {
            host: (*host).to_owned(),
            gpu: on_gpu.then(|| (device.index, device.properties.bus_id.clone())),
        };
        let mut placement = Self {
            devices: sites.iter().map(|(_, device)| device.index).collect(),
            sites: sites.iter().map(site).collect(),
            crowds: crowds.into_values().collect(),
            from_suite: layout.env.clone(),
            algorithms: chosen(ALGORITHM_VARIABLE),
            protocols: chosen(PROTOCOL_VARIABLE),
            has_channel_count: CHANNEL_VARIABLES.iter().any(|name| chosen(name).is_some()),
            ..Self::default()
        };
        let switches =
            switches::wanted(layout, target.library.flavor, registration, placement.has_choice());
        let mut wanted: Vec<_> =
            switches.into_iter().map(|(name, value)| (name, value.to_owned())).collect();
        let on_one_host = sites.iter().all(|(host, _)| *host == sites[0].0);
        if on_gpu && on_one_host {
            wanted.push(("NCCL_SOCKET_IFNAME", "lo".to_owned()));
        }
        let crowd = placement.crowds.iter().map(|(_, ranks)| *ranks).max().unwrap_or(0);
        if on_gpu && crowd > 1 {
            let library = &target.library;
            let switched_off = chosen(SHARING_SWITCH).is_some_and(|value| value.trim() == "0");
            if library.can_share_in_a_process() && !switched_off {
                // Every rank's kernel must be resident at once, or they wait for each other for ever.
                let blocks = (sites[0].1.properties.compute_units / (2 * crowd))
                    .clamp(1, MOST_SHARING_BLOCKS);
                wanted.push((SHARING_SWITCH, "1".to_owned()));
                wanted.push(("NCCL_MAX_CTAS", blocks.to_string()));
                // Each process has queues of its own, and they are slow to make and to free.
                if layout.each_process().ranks() > 1 {
                    let of_runtime = match library.flavor {
                        Flavor::Rccl => &HIP_IN_ONE_PROCESS[..],
                        _ => &CUDA_IN_ONE_PROCESS,
                    };
                    wanted.extend(of_runtime.iter().map(|&(name, value)| (name, value.to_owned())));
                }
            } else if layout.mode == Mode::Processes
                && chosen(HOST_ID).is_none_or(|id| id.contains(RANK))
            {
                wanted.push((HOST_ID, "cclcheck-rank-{rank}".to_owned()));
            } else {
                let obstacle = match layout.mode {
                    Mode::Processes => {
                        format!("{HOST_ID} is set, and each rank would need its own")
                    }
                    _ if switched_off => format!("{SHARING_SWITCH} is 0"),
                    _ => format!(
                        "{} {} allows that only across processes",
                        library.flavor, library.version
                    ),
                };
                let gpus = counted(usable.len() as u64, "GPU");
                return Err(format!(
                    "{} ranks would have to share {gpus}, but {obstacle}",
                    layout.ranks
                ));
            }
            wanted.push(("NCCL_NVLS_ENABLE", "0".to_owned()));
            wanted.extend(on_one_host.then(|| ("NCCL_IB_DISABLE", "1".to_owned())));
            placement.may_be_refused = library.flavor == Flavor::Rccl;
            placement.threads_share_a_gpu = layout.each_process().threads > 1;
        }
        let unset = wanted.into_iter().filter(|(name, _)| chosen(name).is_none());
        placement.variables = map_of(unset.map(|(name, value)| (name.to_owned(), value)));
        Ok(placement)
    }

    /// Whether the ranks pass for hosts of their own, and so talk through sockets.
    pub fn feigns_hosts(&self) -> bool {
        self.variables
            .get(HOST_ID)
            .or(self.from_suite.get(HOST_ID))
            .is_some_and(|id| id.contains(RANK))
    }

    pub fn has_choice(&self) -> bool {
        self.algorithms.is_some() || self.protocols.is_some()
    }

    /// For a failure that the placement may have caused. docs/nccl.md says how.
    pub fn caveat(&self, failure: &Failure) -> Option<String> {
        let kernels_wait = failure
            .causes()
            .all(|(report, symptom)| (report.phase, symptom) == (Phase::Wait, &Symptom::Hung));
        (self.threads_share_a_gpu && kernels_wait).then(|| {
            "threads that share a GPU can block each other in its queues, through no fault of the \
             library: try the mode single"
                .to_owned()
        })
    }

    pub fn variables_of(&self, rank: u32) -> BTreeMap<String, String> {
        let mut variables = self.variables.clone();
        variables.extend(self.from_suite.clone());
        if let Some(host) = variables.get_mut(HOST_ID) {
            *host = host.replace(RANK, &rank.to_string());
        }
        variables
    }
}

/// Each rank's device, or why the layout cannot run.
pub fn devices_of(layout: &Layout, target: &Target) -> Result<Vec<u32>, String> {
    Placement::new(layout, target).map(|placement| placement.devices)
}

pub fn users_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The partitions of one package lie next to each other, so that few ranks stay within it. Like
/// rccl-UnitTests, begin with the package that shows the most.
fn in_order_of_use(target: &Target) -> Vec<&Device> {
    let mut usable: Vec<_> = target.usable_devices().collect();
    if target.is_partitioned() {
        fn package(device: &Device) -> Option<&str> {
            device.properties.bus_id.split('.').next()
        }
        usable.sort_by_cached_key(|device| {
            let parts = target.usable_devices().filter(|other| package(other) == package(device));
            (std::cmp::Reverse(parts.clone().count()), parts.map(|part| part.index).min())
        });
    }
    usable
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::*;

    pub fn nccl(version: Version, statuses: &[DeviceStatus]) -> Target {
        let properties = DeviceProperties {
            architecture: "sm_90".to_owned(),
            compute_units: 132,
            ..DeviceProperties::default()
        };
        let device = |(index, &status)| Device {
            index,
            properties: properties.clone(),
            free_bytes: 1 << 30,
            status,
            problem: None,
        };
        let features = Feature::ALL.iter().copied().collect();
        Target {
            library: LibraryInfo {
                path: None,
                flavor: Flavor::Nccl,
                version,
                features,
                stamp: None,
                sha256: None.into(),
            },
            runtime: RuntimeKind::Cuda,
            fp8: Fp8Encoding::Ocp,
            fp8_doubt: None,
            devices: (0..).zip(statuses).map(device).collect(),
            tasks: Vec::new(),
        }
    }

    pub fn rccl(version: Version, gpus: usize) -> Target {
        let mut target = nccl(version, &vec![GOOD; gpus]);
        (target.library.flavor, target.runtime) = (Flavor::Rccl, RuntimeKind::Hip);
        for device in &mut target.devices {
            device.properties.architecture = "gfx942".to_owned();
        }
        target
    }

    const GOOD: DeviceStatus = DeviceStatus::Compatible;

    fn place_with(
        layout: &Layout,
        target: &Target,
        user: impl Fn(&str) -> Option<String>,
    ) -> Result<Placement, String> {
        Placement::given_variables(layout, Registration::AsUsual, target, user)
    }

    #[test]
    fn rccl_gets_what_a_choice_needs_but_never_over_the_users_setting() {
        let (layout, target) = (Layout::new(Mode::Threads, 2), rccl(Version(2, 27, 7), 2));
        let plain = place_with(&layout, &target, |_| None).unwrap().variables;
        assert_eq!(plain["HSA_NO_SCRATCH_RECLAIM"], "1");
        assert!(
            !plain.contains_key("RCCL_DDA_ENABLE") && !plain.contains_key("NCCL_LOCAL_REGISTER")
        );

        let users = ["NCCL_ALGO", "RCCL_MSCCL_ENABLE", "HSA_NO_SCRATCH_RECLAIM"];
        let user = |name: &str| users.contains(&name).then(|| "x".to_owned());
        let chosen = place_with(&layout, &target, user).unwrap().variables;
        assert_eq!(chosen["RCCL_DDA_ENABLE"], "0");
        assert!(users.iter().all(|name| !chosen.contains_key(*name)));
    }

    #[test]
    fn partitions_of_the_fullest_package_come_first() {
        let mut target = rccl(Version(2, 27, 7), 4);
        for (device, bus) in target.devices.iter_mut().zip(["a:0.0", "b:0.0", "c:0.0", "b:0.1"]) {
            (device.properties.bus_id, device.properties.compute_units) = (bus.to_owned(), 38);
        }
        let placement = place_with(&Layout::new(Mode::Threads, 4), &target, |_| None).unwrap();
        assert_eq!(placement.devices, [1, 3, 0, 2]);
    }

    #[test]
    fn ranks_go_on_compatible_devices_only() {
        let target = nccl(Version(2, 28, 9), &[GOOD, DeviceStatus::Unavailable, GOOD]);
        let placement = place_with(&Layout::new(Mode::Threads, 2), &target, |_| None).unwrap();
        assert_eq!(placement.devices, [0, 2]);
        assert!(!placement.variables.contains_key(SHARING_SWITCH));
    }

    #[test]
    fn sharing_never_overrides_the_users_variables() {
        let user = |name: &str| (name == "NCCL_MAX_CTAS").then(|| "2".to_owned());
        let target = nccl(Version(2, 32, 3), &[GOOD]);
        let placement = place_with(&Layout::new(Mode::Threads, 4), &target, user).unwrap();
        assert_eq!(placement.variables[SHARING_SWITCH], "1");
        assert!(!placement.variables.contains_key("NCCL_MAX_CTAS"));
    }

    #[test]
    fn only_ranks_that_share_a_process_get_the_runtimes_variables() {
        let target = nccl(Version(2, 32, 3), &[GOOD]);
        let has_them = |mode| {
            let placement = place_with(&Layout::new(mode, 2), &target, |_| None);
            let variables = placement.unwrap().variables;
            CUDA_IN_ONE_PROCESS.map(|(name, _)| variables.contains_key(name))
        };
        assert_eq!([Mode::Single, Mode::Threads].map(has_them), [[true; 3]; 2]);
        assert_eq!(has_them(Mode::Processes), [false; 3]);
    }

    #[test]
    fn only_waiting_kernels_of_threads_on_one_gpu_get_the_caveat() {
        let has_caveat = |gpus: &[DeviceStatus], mode, phase| {
            let target = nccl(Version(2, 32, 3), gpus);
            let placement = place_with(&Layout::new(mode, 2), &target, |_| None);
            placement.unwrap().caveat(&Failure::without_workers(phase, Symptom::Hung)).is_some()
        };
        assert!(has_caveat(&[GOOD], Mode::Threads, Phase::Wait));
        assert!(!has_caveat(&[GOOD], Mode::Threads, Phase::Init));
        assert!(!has_caveat(&[GOOD], Mode::Single, Phase::Wait));
        assert!(!has_caveat(&[GOOD, GOOD], Mode::Threads, Phase::Wait));
    }

    #[test]
    fn an_older_library_shares_across_processes_only() {
        let target = nccl(Version(2, 28, 9), &[GOOD]);
        let place = |mode| place_with(&Layout::new(mode, 2), &target, |_| None);
        assert_eq!(place(Mode::Processes).unwrap().variables_of(1)[HOST_ID], "cclcheck-rank-1");
        assert!(place(Mode::Threads).unwrap_err().contains("only across processes"));
    }
}
