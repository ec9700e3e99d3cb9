//! The library and the devices under test.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Collective, Feature, FileHash, FileStamp, Fp8Encoding, Task, named_enum};

/// Overrides whether any communicator blocks, so workers never get it.
pub const BLOCKING_VARIABLE: &str = "NCCL_COMM_BLOCKING";
/// Chooses the reference's fp8 encoding, which is probed once for the whole run.
pub const REFERENCE_FP8_VARIABLE: &str = "CCLCHECK_REFERENCE_FP8";

pub const ASK_FOR_REFERENCE: &str =
    "to run on the CPU instead, give `--library reference` or set CCLCHECK_LIBRARY=reference";

named_enum! {
    pub enum Flavor: "library" {
        Nccl = "nccl" | "",
        Rccl = "rccl",
        Msccl = "msccl",
        Reference = "reference",
    }
}

named_enum! {
    pub enum RuntimeKind: "runtime" {
        Cuda = "cuda",
        Hip = "hip" | "rocm",
        Host = "host" | "cpu",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    /// From the number that `ncclGetVersion` gives, whose scale changed in 2.9.
    pub fn from_code(code: u32) -> Self {
        let major = if code < 10_000 { 1000 } else { 10_000 };
        Self(code / major, code % major / 100, code % 100)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts: Result<Vec<u32>, _> = text.trim().split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(&[major, minor]) => Ok(Self(major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err(format!("`{text}` is not a version such as 2.28 or 2.28.9")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryInfo {
    /// The file that was loaded; none for the built-in reference.
    pub path: Option<String>,
    pub flavor: Flavor,
    pub version: Version,
    pub features: BTreeSet<Feature>,
    pub stamp: Option<FileStamp>,
    pub sha256: FileHash,
}

impl LibraryInfo {
    /// Whether it has `NCCL_MULTI_RANK_GPU_ENABLE`.
    pub fn can_share_in_a_process(&self) -> bool {
        self.version >= Version(2, 30, 3)
    }

    /// Each set of workers loads the file anew, so a rebuild would mix two libraries in one verdict.
    pub fn check_unchanged(&self) -> Result<(), String> {
        match &self.path {
            Some(path) if FileStamp::of(path) != self.stamp => {
                Err(format!("the library {path} changed during the run"))
            }
            _ => Ok(()),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether the collective must be built from other calls.
    pub fn composes(&self, collective: Collective) -> bool {
        let descriptor = collective.descriptor();
        match (descriptor.function, descriptor.feature) {
            (Some(_), Some(feature)) => descriptor.is_messages && !self.has(feature),
            (function, _) => function.is_none() && !descriptor.is_messages,
        }
    }
}

/// The library that the user asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LibraryChoice {
    /// The one that fits the machine's GPU driver, or the reference if there is no driver.
    #[default]
    Found,
    Reference,
    Path(String),
}

named_enum! {
    pub enum DeviceStatus: "device status" {
        Compatible = "compatible",
        Nonexistent = "nonexistent",
        /// It works, but the library has no code for it.
        Incompatible = "incompatible",
        NonFunctional = "non-functional",
        /// Busy: out of memory, or held exclusively by another process.
        Unavailable = "unavailable",
        /// It works, but the library could not make a communicator or a call on it. It stays in
        /// use, so that the cases report that.
        LibraryFails = "library fails",
        /// `--devices` names others, so it was not touched.
        NotChosen = "not chosen",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceProperties {
    pub name: String,
    /// `sm_90`, `gfx942` or `cpu`.
    pub architecture: String,
    pub total_bytes: u64,
    pub compute_units: u32,
    /// Tells GPUs apart where a launcher shows each task its own as number 0.
    pub bus_id: String,
    /// False in an exclusive compute mode, and where that is not known.
    pub admits_many_processes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub index: u32,
    pub properties: DeviceProperties,
    pub free_bytes: u64,
    pub status: DeviceStatus,
    /// Why the status is not `compatible`.
    pub problem: Option<String>,
}

impl Device {
    pub fn untried(index: u32, status: DeviceStatus, problem: Option<String>) -> Self {
        Self { index, properties: DeviceProperties::default(), free_bytes: 0, status, problem }
    }

    pub fn is_faulty(&self) -> bool {
        matches!(self.status, DeviceStatus::NonFunctional | DeviceStatus::Nonexistent)
    }

    pub fn is_in_use(&self) -> bool {
        matches!(self.status, DeviceStatus::Compatible | DeviceStatus::LibraryFails)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub library: LibraryInfo,
    pub runtime: RuntimeKind,
    pub fp8: Fp8Encoding,
    /// Why that is only assumed.
    pub fp8_doubt: Option<String>,
    pub devices: Vec<Device>,
    /// By rank, under a launcher; otherwise empty.
    pub tasks: Vec<Task>,
}

impl Target {
    pub fn usable_devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.devices.iter().filter(|device| device.is_in_use())
    }

    /// Those of every task, each once; without a launcher, the usable ones.
    pub fn devices_of_job(&self) -> Vec<&Device> {
        let mut seen = BTreeSet::new();
        let is_new = |task: &&Task| {
            seen.insert((
                task.host.clone(),
                task.device.index,
                task.device.properties.bus_id.clone(),
            ))
        };
        match self.tasks.is_empty() {
            true => self.usable_devices().collect(),
            false => self.tasks.iter().filter(is_new).map(|task| &task.device).collect(),
        }
    }

    /// Each once, with its host if that may be another.
    pub fn faulty_devices(&self) -> Vec<(Option<&str>, &Device)> {
        let mut seen = BTreeSet::new();
        let of_tasks = self
            .tasks
            .iter()
            .flat_map(|task| task.faulty.iter().map(|device| (Some(task.host.as_str()), device)));
        let own = self.devices.iter().filter(|device| self.tasks.is_empty() && device.is_faulty());
        let all = own.map(|device| (None, device)).chain(of_tasks);
        all.filter(|(host, device)| seen.insert((*host, device.index))).collect()
    }

    /// An MI300 in CPX mode shows as very many small GPUs.
    pub fn is_partitioned(&self) -> bool {
        self.usable_devices().next().is_some_and(|Device { properties, .. }| {
            properties.architecture.starts_with("gfx94")
                && matches!(properties.compute_units, 20 | 38)
        })
    }

    /// The GPUs that ranks may use; none on the host runtime, which has room for any rank count.
    pub fn gpus(&self) -> Option<u32> {
        (self.runtime != RuntimeKind::Host).then(|| self.usable_devices().count() as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_codes_of_both_scales_are_read() {
        assert_eq!(Version::from_code(22105), Version(2, 21, 5));
        assert_eq!(Version::from_code(2708), Version(2, 7, 8));
        assert_eq!("2.20".parse(), Ok(Version(2, 20, 0)));
        assert!("2.x".parse::<Version>().is_err());
    }
}
