//! The library and the devices in words.

use crate::model::{Device, DeviceStatus, Flavor, Named, Target, byte_size, indented, printable};

pub fn library_line(target: &Target) -> String {
    let library = &target.library;
    let name = match library.flavor {
        Flavor::Reference => "the CPU reference".to_owned(),
        flavor => flavor.name().to_uppercase(),
    };
    let path = library.path.as_deref().unwrap_or("built in");
    printable(&format!("{name} {} ({path}), {} runtime", library.version, target.runtime))
}

pub fn device_line(device: &Device) -> String {
    let Device { index, properties, free_bytes, status, problem } = device;
    let mut line = format!("device {index}: ");
    if !properties.name.is_empty() {
        let (total, free) = (byte_size(properties.total_bytes), byte_size(*free_bytes));
        line +=
            &format!("{}, {}, {total} ({free} free): ", properties.name, properties.architecture);
    }
    line += status.name();
    if *status == DeviceStatus::Incompatible {
        line += ", LEFT OUT";
    }
    line.extend(problem.iter().map(|problem| format!(": {problem}")));
    indented(&line)
}

pub fn fp8_line(target: &Target) -> String {
    let doubt = target.fp8_doubt.as_ref().map(|doubt| format!(" is only assumed: {doubt}"));
    printable(&format!("fp8 encoding: {}{}", target.fp8, doubt.unwrap_or_default()))
}

/// `8 tasks: 4 on gpu01, 4 on gpu02`, under a launcher.
pub fn tasks_line(target: &Target) -> Option<String> {
    let mut tasks = Vec::from_iter(&target.tasks);
    // A task is listed once for each of its ranks. Older results have no process ids.
    tasks.dedup_by(|one, other| {
        one.process > 0 && (&one.host, one.process) == (&other.host, other.process)
    });
    let runs = tasks.chunk_by(|left, right| left.host == right.host);
    let hosts: Vec<_> = runs.map(|run| format!("{} on {}", run.len(), run[0].host)).collect();
    (!hosts.is_empty()).then(|| printable(&format!("{} tasks: {}", tasks.len(), hosts.join(", "))))
}

/// What `cclcheck devices` prints.
pub fn describe_target(target: &Target) -> String {
    let features: Vec<_> = target.library.features.iter().map(|feature| feature.name()).collect();
    let mut lines = vec![
        format!("library: {}", library_line(target)),
        format!("features: {}", features.join(", ")),
        fp8_line(target),
    ];
    lines.extend(target.devices.iter().map(device_line));
    if target.devices.is_empty() {
        lines.push(format!("no device: {}", DeviceStatus::Nonexistent));
    }
    lines.join("\n")
}
