//! What a process does before its ranks start: variables, and whether the machine suits the case.

use super::subject::Subject;
use super::text::{escaped, string, words};
use crate::model::{BLOCKING_VARIABLE, Fp8Encoding, Making, Mode, RuntimeKind, StreamId, Version};

const HOST_ID: &str = "NCCL_HOSTID";

/// The case's own variables come first. The others give way to the user's.
pub fn variables(subject: &Subject) -> Vec<String> {
    let mut lines = Vec::new();
    let defaults =
        subject.options.variables.iter().filter(|it| !subject.layout.env.contains_key(it.0));
    let own = subject.layout.env.iter().map(|it| (it, 1));
    for ((name, value), overrides) in own.chain(defaults.map(|it| (it, 0))) {
        if name == HOST_ID && value.contains("{rank}") {
            let format = escaped(&value.replace('%', "%%")).replace("{rank}", "%d");
            let ranks = ", r".repeat(value.matches("{rank}").count());
            lines.push(format!("char host[{}];", value.len() * 2));
            lines.push(format!(
                "sprintf(host, \"{format}\"{ranks}), setenv(\"{HOST_ID}\", host, {overrides});"
            ));
        } else {
            lines.push(format!("setenv({}, {}, {overrides});", string(name), string(value)));
        }
    }
    if !subject.layout.env.contains_key(BLOCKING_VARIABLE) {
        lines.push(format!("unsetenv(\"{BLOCKING_VARIABLE}\");"));
    }
    let mut lines = Vec::from_iter(lines.chunks(3).map(|some| some.join(" ")));
    if subject.is_on_gpu() {
        let scheduler = r#"setenv("MSCCL_SCHEDULER", "/dev/null/none.so", 0);"#;
        let why = "/* its plug-in would go online */";
        lines.push(format!("if (!getenv(\"MSCCL_ALGO_DIR\")) {scheduler} {why}"));
    }
    if subject.is_on_gpu() && subject.mode().is_some_and(|mode| mode != Mode::Processes) {
        let is_hip = subject.options.runtime == RuntimeKind::Hip;
        let queues = if is_hip { "GPU_MAX_HW_QUEUES" } else { "CUDA_DEVICE_MAX_CONNECTIONS" };
        let why = "/* in case ranks share a GPU: the runtime reads it as it starts */";
        lines.push(format!("setenv(\"{queues}\", \"32\", 0); {why}"));
    }
    lines
}

/// `code` is what the ranks will do.
pub fn preparations(subject: &Subject, code: &str) -> Vec<String> {
    let (requires, program, mut lines) = (&subject.case.requires, subject.program, Vec::new());
    let mut refuse = |test: &str, need: &str| {
        lines.push(format!("if ({test}) QUIT(2, \"the case needs {need}\");"));
    };
    if subject.is_on_gpu() {
        let is_astray = program.steps.iter().any(|step| step.manner.other_device);
        let least = requires.min_gpus.max(1 + u32::from(is_astray));
        let need = crate::model::counted(least.into(), "GPU");
        refuse(&format!("$GetDeviceCount(&gpus) || gpus < {least}"), &need);
        if let Some(most) = requires.max_gpus {
            refuse(&format!("gpus > {most}"), &format!("to see at most {most} of the GPUs"));
        }
        let has = |start: &String| format!("has_architecture({})", string(start));
        let lacks = Vec::from_iter(requires.architectures.iter().map(|it| format!("!{}", has(it))));
        let tests = requires.excluded_architectures.iter().map(has);
        let tests = tests.chain((!lacks.is_empty()).then(|| lacks.join(" && ")));
        tests.for_each(|test| refuse(&test, "another kind of GPU"));
        let needs_own = program.makings().any(|(_, making)| *making == Making::All)
            || program.calls().any(|call| call.stream == StreamId::Null);
        if needs_own && subject.mode().is_some_and(|mode| mode != Mode::Processes) {
            refuse("is_shared()", "a GPU for each rank");
        }
    }
    if let Some(first @ Version(major, minor, patch)) = requires.min_version {
        let code =
            major * if first < Version(2, 9, 0) { 1000 } else { 10_000 } + minor * 100 + patch;
        let test = format!("ncclGetVersion(&version) || version < {code}");
        refuse(&test, &format!("version {first} of the library"));
        lines.insert(0, "int version;".to_owned());
    }
    if subject.is_on_gpu() && subject.mode().is_some() {
        lines.push("if (is_shared()) share_gpus(r);".to_owned());
    }
    if words(code).iter().any(|word| ["e4m3", "e5m2"].contains(word)) {
        lines.extend(match (subject.options.fp8.or(requires.fp8), subject.options.runtime) {
            (Some(Fp8Encoding::Fnuz), _) => Some("is_fnuz = 1;".to_owned()),
            (None, RuntimeKind::Hip) => Some(r#"is_fnuz = has_architecture("gfx94");"#.to_owned()),
            _ => None,
        });
    }
    lines
}
