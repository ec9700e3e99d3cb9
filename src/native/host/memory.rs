//! How much memory this process may use: the machine's, within its control groups' limits.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub total: u64,
    pub free: u64,
}

/// The file names of one version of control groups.
struct Hierarchy {
    controller: &'static str,
    mount: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The line of `memory.stat` for cache that the kernel drops on demand.
    reclaimable: &'static str,
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        controller: "",
        mount: "sys/fs/cgroup",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: "inactive_file",
    },
    Hierarchy {
        controller: "memory",
        mount: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: "total_inactive_file",
    },
];

/// Reads the `proc` and `sys` folders of `root`. None if `meminfo` cannot be read.
pub fn budget(root: &Path) -> Option<Budget> {
    let meminfo = read(&root.join("proc/meminfo"));
    let machine = Budget {
        total: field(&meminfo, "MemTotal:")? * 1024,
        free: field(&meminfo, "MemAvailable:")? * 1024,
    };
    let groups = read(&root.join("proc/self/cgroup"));
    let limits = HIERARCHIES.iter().flat_map(|hierarchy| hierarchy.limits(root, &groups));
    Some(limits.fold(machine, |least, limit| Budget {
        total: least.total.min(limit.total),
        free: least.free.min(limit.free),
    }))
}

impl Hierarchy {
    /// The limits of this process's group and of those above it.
    fn limits(&self, root: &Path, groups: &str) -> Vec<Budget> {
        let own = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == self.controller).then_some(path)
        });
        let groups = Path::new(own.unwrap_or_default()).ancestors();
        groups.filter_map(|group| self.limit(&root.join(self.mount).join(group))).collect()
    }

    fn limit(&self, group: &Path) -> Option<Budget> {
        let number = |name| read(&group.join(name)).trim().parse::<u64>().ok();
        let total = number(self.limit)?;
        let cache = field(&read(&group.join("memory.stat")), self.reclaimable).unwrap_or(0);
        let used = number(self.usage).unwrap_or(0).saturating_sub(cache);
        Some(Budget { total, free: total.saturating_sub(used) })
    }
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_wins() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        assert_eq!(budget(root.path()), None);
        write("proc/meminfo", "MemTotal:  100 kB\nMemFree: 1 kB\nMemAvailable:  50 kB\n");
        assert_eq!(budget(root.path()), Some(Budget { total: 102_400, free: 51_200 }));

        write("proc/self/cgroup", "3:cpu,memory:/old\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "9000\n");
        write("sys/fs/cgroup/job/memory.current", "5000\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 4000\ninactive_file 1000\n");
        assert_eq!(budget(root.path()), Some(Budget { total: 9000, free: 5000 }));

        write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "700\n");
        write("sys/fs/cgroup/memory/old/memory.usage_in_bytes", "800\n");
        assert_eq!(budget(root.path()), Some(Budget { total: 700, free: 0 }));
    }
}
