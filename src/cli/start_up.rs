//! The start-up of every command that loads the library: variables, settings, interrupts, the
//! probe, and whether the machine is what the user takes it for.

use std::time::Instant;

use super::args::{self, TargetArguments};
use super::cluster;
use super::exit::warn;
use crate::config::{self, JUNIT_VARIABLE, Variables};
use crate::model::{ASK_FOR_REFERENCE, DeviceStatus, Flavor, LibraryChoice, Mode, Target, counted};
use crate::report::{Console, ConsoleOptions, describe_target};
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

/// These mean nothing to `bench`, `explore` and `health`, which make their own cases.
const SELECT_CASES: [&str; 6] = [
    "CCLCHECK_SUITE",
    "UT_DATATYPES",
    "UT_REDOPS",
    "UT_MAX_GPUS",
    "UT_POW2_GPUS",
    "UT_MAX_RANKS_PER_GPU",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Run,
    Explore,
    Bench,
    Health,
    Selftest,
    List,
    Devices,
    /// A test target, which takes libtest's arguments.
    RunTrials,
    ListTrials,
}

type RanksAndModes = (Option<Vec<u32>>, Option<Vec<Mode>>);

/// A command makes one, checks and adds what is its own, and then asks it for the target.
pub struct StartUp {
    purpose: Purpose,
    pub began: Instant,
    pub variables: Variables,
    pub settings: Settings,
    /// `UT_MIN_GPUS`, unless something more explicit has overruled it.
    pub min_gpus: Option<u32>,
    /// The command stands in for rccl-UnitTests.
    pub is_gtest: bool,
}

impl StartUp {
    pub fn new(
        purpose: Purpose,
        arguments: &TargetArguments,
        seed: Option<u64>,
    ) -> Result<Self, String> {
        let (began, variables) = (Instant::now(), Variables::from_environment()?);
        variables.warnings.iter().for_each(|warning| warn(warning));
        warn_of_idle_variables(purpose);
        let settings = settings(arguments, seed, &variables)?;
        let min_gpus = variables.min_gpus.filter(|_| purpose != Purpose::Selftest);
        Ok(Self { purpose, began, variables, settings, min_gpus, is_gtest: false })
    }

    /// For a command that makes its own cases: what its flags, the variables and a launcher leave.
    pub fn ranks_and_modes(
        &mut self,
        ranks: Option<Vec<u32>>,
        modes: Option<Vec<Mode>>,
    ) -> Result<RanksAndModes, String> {
        self.min_gpus = self.min_gpus.filter(|_| ranks.is_none());
        let mut chosen = (ranks, modes.or(self.variables.modes.clone()));
        cluster::restrict(&mut chosen.0, &mut chosen.1).map(|()| chosen)
    }

    pub fn console(&self) -> Console {
        let Variables { show_names, show_timing, .. } = self.variables;
        Console::new(match self.purpose {
            Purpose::Bench => {
                ConsoleOptions { is_bench: true, show_names: false, show_timing: Some(false) }
            }
            _ => ConsoleOptions { is_bench: false, show_names, show_timing },
        })
    }

    /// Fails unless every device that is meant to be used can be, or is faulty, which the run reports.
    pub fn target(&self) -> Result<Target, String> {
        let target = self.probe()?;
        let has = |status| target.devices.iter().any(|device| device.status == status);
        let problem = if has(DeviceStatus::Unavailable) {
            "a device is busy; --devices can name the others"
        } else if has(DeviceStatus::Incompatible) && self.settings.devices.is_some() {
            "--devices names a device that the library has no code for"
        } else if !target.devices.iter().any(|it| it.is_in_use() || it.is_faulty()) {
            "no device can be used"
        } else {
            return self.confirm(&target).map(|()| target);
        };
        Err(format!("{problem}\n{}", describe_target(&target)))
    }

    /// The target as it is, usable or not.
    pub fn probe(&self) -> Result<Target, String> {
        let depth = match self.purpose {
            Purpose::Run
            | Purpose::Explore
            | Purpose::Bench
            | Purpose::Health
            | Purpose::Selftest => {
                supervisor::catch_interrupts(config::launchers_variable())
                    .map_err(|error| format!("cannot catch signals: {error}"))?;
                Depth::ToRun
            }
            // libtest cannot be stopped between trials, and the others have no results to save.
            Purpose::RunTrials => Depth::ToRun,
            Purpose::List | Purpose::ListTrials => Depth::ToList,
            Purpose::Devices => Depth::Thorough,
        };
        supervisor::probe(&self.settings, depth)
    }

    /// Refuses a machine that is less than the user takes it for.
    pub fn confirm(&self, target: &Target) -> Result<(), String> {
        let sign = POINT_TO_A_LIBRARY.into_iter().find(|name| is_set(name));
        if let Some(sign) = sign.or(self.is_gtest.then_some("a gtest flag"))
            && stands_in(&self.settings, target)
            && self.settings.runtime.is_none()
        {
            return Err(format!(
                "{sign} points to a real library, but there is no GPU driver; {ASK_FOR_REFERENCE}"
            ));
        }
        // A faulty one fails the run anyway.
        let own =
            target.devices.iter().filter(|it| it.is_in_use() || it.is_faulty()).count() as u32;
        match (self.min_gpus, cluster::tasks().or(target.gpus().map(|_| own))) {
            (Some(least), Some(found)) if least > found => Err(format!(
                "UT_MIN_GPUS={least}, but only {} can be used; with --ranks, ranks share them",
                counted(found.into(), "GPU")
            )),
            _ => Ok(()),
        }
    }
}

fn warn_of_idle_variables(purpose: Purpose) {
    let is_test_target = matches!(purpose, Purpose::RunTrials | Purpose::ListTrials);
    for (name, value) in args::GTEST_FLAGS.map(args::gtest_variable) {
        if value.is_some() && (is_test_target || !args::is_bare()) {
            warn(&format!("{name} counts only for a `cclcheck` without a subcommand"));
        }
    }
    if is_set(JUNIT_VARIABLE) && !is_test_target {
        warn(&format!("{JUNIT_VARIABLE} counts only under `cargo test`; use --junit"));
    }
    let command = match purpose {
        Purpose::Explore => "explore",
        Purpose::Bench => "bench",
        Purpose::Health => "health",
        _ => return,
    };
    for name in SELECT_CASES.into_iter().filter(|name| is_set(name)) {
        warn(&format!("{name} has no effect on `{command}`"));
    }
}

fn settings(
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
        warn(&format!("the fault `{fault}` is planted in the library"));
    }
    Ok(Settings {
        expected_failures,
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
        fresh: variables.fresh,
        echo_logs: arguments.verbose || variables.verbose || variables.print_values > 0,
        interactive: variables.interactive,
        print_values: variables.print_values,
        sabotage: arguments.sabotage.clone(),
        plant: arguments.plant.clone(),
        ..Settings::default()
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

pub fn stands_in(settings: &Settings, target: &Target) -> bool {
    settings.library == LibraryChoice::Found && target.library.flavor == Flavor::Reference
}
