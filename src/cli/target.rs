//! Flags and variables, resolved into the library and the devices to run on.

use std::time::{Duration, SystemTime};

use super::arguments::{self, TargetArguments};
use super::cluster;
use crate::config::{self, JUNIT_VARIABLE, Variables};
use crate::model::{
    ASK_FOR_REFERENCE, DeviceStatus, Flavor, LibraryChoice, Named, Provenance, RunInfo, Target,
    counted, host_name,
};
use crate::report::describe_target;
use crate::suite;
use crate::supervisor::{self, Depth, Settings, Timeouts};

/// Whoever sets one of these means to test a real library.
const POINT_TO_A_LIBRARY: [&str; 7] = [
    "RCCL_HOME",
    "NCCL_HOME",
    "ROCM_PATH",
    "UT_MIN_GPUS",
    "UT_MAX_GPUS",
    "UT_POW2_GPUS",
    "GTEST_FILTER",
];

pub fn read_variables() -> Result<Variables, String> {
    let variables = Variables::from_environment()?;
    variables.warnings.iter().for_each(|warning| super::warn(warning));
    let is_test_target = super::libtest::is_running();
    for (name, value) in arguments::GTEST_FLAGS.map(arguments::gtest_variable) {
        if value.is_some() && (is_test_target || !arguments::is_bare()) {
            super::warn(&format!("{name} counts only for a `cclcheck` without a subcommand"));
        }
    }
    if is_set(JUNIT_VARIABLE) && !is_test_target {
        super::warn(&format!("{JUNIT_VARIABLE} counts only under `cargo test`; use --junit"));
    }
    Ok(variables)
}

pub fn settings(
    arguments: &TargetArguments,
    seed: Option<u64>,
    variables: &Variables,
) -> Result<Settings, String> {
    let mut expected_failures = Vec::new();
    for path in &arguments.expected_failures {
        expected_failures
            .extend(suite::expected_failures(path).map_err(|error| error.to_string())?);
    }
    if arguments.known_defects || variables.known_defects {
        expected_failures.extend(suite::known_defects().map_err(|error| error.to_string())?);
    }
    if let Some(fault) = &arguments.plant {
        super::warn(&format!("the fault `{fault}` is planted in the library"));
    }
    Ok(Settings {
        expected_failures,
        cluster: None,
        preludes: Default::default(),
        investigate_for: Duration::ZERO,
        investigate_hangs: false,
        failure_budget: arguments.failure_budget,
        library: arguments.library.clone().or(variables.library.clone()).unwrap_or_default(),
        runtime: arguments.runtime.or(variables.runtime),
        fp8: arguments.fp8,
        devices: arguments.devices.clone().or(variables.devices.clone()),
        seed: seed.or(variables.seed).unwrap_or_else(random_seed),
        timeouts: Timeouts {
            general: arguments.timeout,
            start_up: arguments.startup_timeout,
            stream_wait: variables.stream_wait,
            connect: None,
        },
        fail_fast: false,
        fresh: variables.fresh,
        is_one_of_many: false,
        echo_logs: arguments.verbose || variables.verbose || variables.print_values > 0,
        interactive: variables.interactive,
        print_values: variables.print_values,
        sabotage: arguments.sabotage.clone(),
        plant: arguments.plant.clone(),
    })
}

/// Short enough to type, and exact in any JSON reader.
fn random_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id()) % 1_000_000_000
}

fn is_set(name: &str) -> bool {
    std::env::var_os(name).is_some_and(|value| !value.is_empty())
}

/// For `bench` and `explore`, which make their own cases.
pub fn warn_of_selecting_variables(command: &str) {
    let names = [
        "CCLCHECK_SUITE",
        "UT_DATATYPES",
        "UT_REDOPS",
        "UT_MAX_GPUS",
        "UT_POW2_GPUS",
        "UT_MAX_RANKS_PER_GPU",
    ];
    for name in names.into_iter().filter(|name| is_set(name)) {
        super::warn(&format!("{name} has no effect on `{command}`"));
    }
}

/// Fails unless every device that is meant to be used can be, or is faulty, which the run reports.
pub fn probe(settings: &Settings, depth: Depth) -> Result<Target, String> {
    let target = supervisor::probe(settings, depth)?;
    let has = |status| target.devices.iter().any(|device| device.status == status);
    let problem = if has(DeviceStatus::Unavailable) {
        "a device is busy; --devices can name the others"
    } else if has(DeviceStatus::Incompatible) && settings.devices.is_some() {
        "--devices names a device that the library has no code for"
    } else if !target.devices.iter().any(|it| it.is_in_use() || it.is_faulty()) {
        "no device can be used"
    } else {
        return Ok(target);
    };
    Err(format!("{problem}\n{}", describe_target(&target)))
}

fn stands_in(settings: &Settings, target: &Target) -> bool {
    settings.library == LibraryChoice::Found && target.library.flavor == Flavor::Reference
}

/// Refuses a machine that is less than the user takes it for.
pub fn confirm(
    settings: &Settings,
    target: &Target,
    min_gpus: Option<u32>,
    is_gtest: bool,
) -> Result<(), String> {
    let sign = POINT_TO_A_LIBRARY.into_iter().find(|name| is_set(name));
    if let Some(sign) = sign.or(is_gtest.then_some("a gtest flag"))
        && stands_in(settings, target)
        && settings.runtime.is_none()
    {
        return Err(format!(
            "{sign} points to a real library, but there is no GPU driver; {ASK_FOR_REFERENCE}"
        ));
    }
    // A faulty one fails the run anyway.
    let own = target.devices.iter().filter(|it| it.is_in_use() || it.is_faulty()).count() as u32;
    match (min_gpus, cluster::tasks().or(target.gpus().map(|_| own))) {
        (Some(least), Some(found)) if least > found => Err(format!(
            "UT_MIN_GPUS={least}, but only {} can be used; with --ranks, ranks share them",
            counted(found.into(), "GPU")
        )),
        _ => Ok(()),
    }
}

pub fn run_info(
    subcommand: &str,
    settings: &Settings,
    target: &Target,
    tests: Vec<(String, u64)>,
    suite_words: Vec<String>,
) -> RunInfo {
    let library = match &settings.library {
        LibraryChoice::Found => None,
        LibraryChoice::Reference => Some("reference".to_owned()),
        LibraryChoice::Path(path) => Some(as_value(path)),
    };
    let time = |time: Duration| format!("{}s", time.as_secs_f64());
    let list = |all: &Vec<u32>| Vec::from_iter(all.iter().map(u32::to_string)).join(",");
    let options = [
        ("--library", library),
        ("--runtime", settings.runtime.map(|runtime| runtime.name().to_owned())),
        ("--fp8", settings.fp8.map(|encoding| encoding.name().to_owned())),
        ("--timeout", settings.timeouts.general.map(time)),
        ("--startup-timeout", settings.timeouts.start_up.map(time)),
        ("--devices", settings.devices.as_ref().map(list)),
        ("--plant", settings.plant.clone()),
    ];
    let sabotage =
        settings.sabotage.iter().map(|planted| ("--sabotage", Some(planted.to_string())));
    let options = options
        .into_iter()
        .chain(sabotage)
        .filter_map(|(flag, value)| Some([flag.to_owned(), value?]));
    let provenance = Provenance {
        started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        host: host_name(),
        library_sha256: target.library.sha256.clone(),
        variables: config::recorded_variables(),
        shard: None,
    };
    RunInfo {
        target: target.clone(),
        stand_in: stands_in(settings, target),
        seed: settings.seed,
        tests,
        is_open_ended: false,
        command: [program_name(), subcommand.to_owned()]
            .into_iter()
            .chain(options.flatten())
            .collect(),
        suite_words,
        provenance: vec![provenance],
    }
}

/// A path that cannot be taken for a flag.
pub fn as_value(path: &str) -> String {
    format!("{}{path}", if path.starts_with('-') { "./" } else { "" })
}

/// As it was started, so that the command works where the run did.
fn program_name() -> String {
    std::env::args_os().next().map_or("cclcheck".into(), |word| word.to_string_lossy().into_owned())
}
