//! `UT_*` as rccl-UnitTests has them, and cclcheck's own variables. An empty one counts as unset.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::lists::{device_numbers, library_choice, names};
use crate::model::{
    BLOCKING_VARIABLE, Datatype, LibraryChoice, MAX_RANKS, Mode, Named, Op, REFERENCE_FP8_VARIABLE,
    RuntimeKind, map_of, nearest,
};
use crate::suite::parse_number;

/// Upstream has these, and they mean nothing here: data is always made and checked on the host.
const WITHOUT_EFFECT: [&str; 3] =
    ["UT_DEVICE_DATA", "UT_DEVICE_DATA_MIN_ELEMS", "UT_DEVICE_DATA_FAULT"];
pub const JUNIT_VARIABLE: &str = "CCLCHECK_JUNIT";
/// These are read where they act.
const READ_ELSEWHERE: [&str; 18] = [
    JUNIT_VARIABLE,
    REFERENCE_FP8_VARIABLE,
    "CCLCHECK_CODE_OBJECTS",
    "CCLCHECK_STACK_LIMIT",
    "CCLCHECK_RENDEZVOUS",
    "CCLCHECK_SECRET",
    "CCLCHECK_TASK",
    "CCLCHECK_TASKS",
    "CCLCHECK_LOCAL_TASK",
    "GTEST_FILTER",
    "GTEST_OUTPUT",
    "GTEST_COLOR",
    "GTEST_REPEAT",
    "GTEST_FAIL_FAST",
    "GTEST_ALSO_RUN_DISABLED_TESTS",
    "GTEST_TOTAL_SHARDS",
    "GTEST_SHARD_INDEX",
    "GTEST_SHARD_STATUS_FILE",
];
const PREFIXES: [&str; 3] = ["UT_", "CCLCHECK_", "GTEST_"];

#[derive(Debug, Default, PartialEq)]
pub struct Variables {
    pub library: Option<LibraryChoice>,
    pub runtime: Option<RuntimeKind>,
    /// Separated by `:`.
    pub suites: Vec<String>,
    pub seed: Option<u64>,
    pub devices: Option<Vec<u32>>,
    pub known_defects: bool,
    pub modes: Option<Vec<Mode>>,
    pub datatypes: Option<Vec<Datatype>>,
    pub ops: Option<Vec<Op>>,
    pub min_gpus: Option<u32>,
    pub max_gpus: Option<u32>,
    pub pow2_gpus: Option<bool>,
    pub max_ranks_per_gpu: Option<u32>,
    pub stream_wait: Option<Duration>,
    pub print_values: u64,
    pub show_names: bool,
    pub show_timing: Option<bool>,
    pub verbose: bool,
    pub interactive: bool,
    pub fresh: bool,
    pub warnings: Vec<String>,
}

impl Variables {
    pub fn from_environment() -> Result<Self, String> {
        let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
        Self::read(map_of(std::env::vars_os().map(|(name, value)| (text(name), text(value)))))
    }

    fn read(values: BTreeMap<String, String>) -> Result<Self, String> {
        let mut reader = Reader { values, known: READ_ELSEWHERE.to_vec() };
        let rank_count =
            |text: &str| number_in(text, 1..=MAX_RANKS.into()).map(|count| count as u32);
        let mut variables = Self {
            library: reader.get("CCLCHECK_LIBRARY", library_choice)?,
            runtime: reader.get("CCLCHECK_RUNTIME", RuntimeKind::from_name)?,
            suites: reader
                .get("CCLCHECK_SUITE", |text| Ok(text.split(':').map(str::to_owned).collect()))?
                .unwrap_or_default(),
            seed: reader.get("CCLCHECK_SEED", parse_number)?,
            devices: reader.get("CCLCHECK_DEVICES", device_numbers)?,
            known_defects: reader.get("CCLCHECK_KNOWN_DEFECTS", switch)?.unwrap_or(false),
            modes: reader.modes()?,
            datatypes: reader.get("UT_DATATYPES", names)?,
            ops: reader.get("UT_REDOPS", names)?,
            min_gpus: reader.get("UT_MIN_GPUS", rank_count)?,
            max_gpus: reader.get("UT_MAX_GPUS", rank_count)?,
            pow2_gpus: reader.get("UT_POW2_GPUS", switch)?,
            max_ranks_per_gpu: reader.get("UT_MAX_RANKS_PER_GPU", rank_count)?,
            stream_wait: reader
                .get("UT_TIMEOUT_US", |text| number_in(text, 1..=u64::MAX))?
                .map(Duration::from_micros),
            print_values: reader.get("UT_PRINT_VALUES", element_count)?.unwrap_or(0),
            show_names: reader.get("UT_SHOW_NAMES", switch)?.unwrap_or(false),
            show_timing: reader.get("UT_SHOW_TIMING", switch)?,
            verbose: reader.get("UT_VERBOSE", switch)?.unwrap_or(false),
            interactive: reader.get("UT_INTERACTIVE", switch)?.unwrap_or(false)
                | reader.get("UT_DEBUG_PAUSE", switch)?.unwrap_or(false),
            fresh: reader.get("UT_COMM_POOL", switch)? == Some(false),
            warnings: Vec::new(),
        };
        if let (Some(least), Some(most)) = (variables.min_gpus, variables.max_gpus)
            && least > most
        {
            return Err(format!("UT_MIN_GPUS={least} is above UT_MAX_GPUS={most}"));
        }
        variables.warnings = reader.warnings();
        if reader.values.get(BLOCKING_VARIABLE).is_some_and(|value| !value.is_empty()) {
            let reason = "each test's `blocking` decides that";
            variables.warnings.push(format!("{BLOCKING_VARIABLE} is ignored: {reason}"));
        }
        Ok(variables)
    }
}

struct Reader {
    values: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Reader {
    fn get<T>(
        &mut self,
        name: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.known.push(name);
        let value =
            self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
        value
            .map(|value| parse(value).map_err(|cause| format!("{name}={value}: {cause}")))
            .transpose()
    }

    fn modes(&mut self) -> Result<Option<Vec<Mode>>, String> {
        let mask = self.get("UT_PROCESS_MASK", |text| {
            let valid = "valid: 1 for one process, 2 for a process per rank, 3 for both";
            number_in(text, 1..=3).map_err(|_| format!("not a process mask ({valid})"))
        })?;
        let threads =
            match (self.get("UT_MULTITHREADED", switch)?, self.get("UT_MULTITHREAD", switch)?) {
                (Some(one), Some(other)) if one != other => {
                    return Err(
                        "UT_MULTITHREADED and UT_MULTITHREAD are one setting, but differ".into()
                    );
                }
                (one, other) => one.or(other),
            };
        if mask.is_none() && threads.is_none() {
            return Ok(None);
        }
        let one_process = if threads == Some(true) { Mode::Threads } else { Mode::Single };
        let by_bit = [(1, one_process), (2, Mode::Processes)];
        let chosen = by_bit.into_iter().filter(|(bit, _)| mask.unwrap_or(3) & bit != 0);
        Ok(Some(chosen.map(|(_, mode)| mode).collect()))
    }

    fn warnings(&self) -> Vec<String> {
        let is_unknown = |name: &&String| {
            PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !self.known.contains(&name.as_str())
        };
        let warning = |name: &String| match nearest(name, self.known.iter().copied()) {
            _ if WITHOUT_EFFECT.contains(&name.as_str()) => format!("{name} has no effect here"),
            Some(near) => format!("unknown variable {name} is ignored; did you mean {near}?"),
            None => format!("unknown variable {name} is ignored"),
        };
        self.values.keys().filter(is_unknown).map(warning).collect()
    }
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("not a switch (valid: 0, 1)".to_owned()),
    }
}

fn number_in(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let valid = match *range.end() {
        u64::MAX => format!("{} or more", range.start()),
        end => format!("{} to {end}", range.start()),
    };
    let number = parse_number(text).ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("not a valid number (valid: {valid})"))
}

fn element_count(text: &str) -> Result<u64, String> {
    if text == "-1" {
        return Ok(u64::MAX);
    }
    parse_number(text).map_err(|_| "not a count (valid: 0 or more, or -1 for all)".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Variables, String> {
        Variables::read(pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn the_mask_and_either_spelling_choose_the_modes() {
        use Mode::*;
        let modes = |pairs| read(pairs).unwrap().modes;
        assert_eq!(modes(&[]), None);
        assert_eq!(modes(&[("UT_PROCESS_MASK", "3")]), Some(vec![Single, Processes]));
        assert_eq!(modes(&[("UT_MULTITHREADED", "1")]), Some(vec![Threads, Processes]));
        assert_eq!(
            modes(&[("UT_MULTITHREAD", "1"), ("UT_PROCESS_MASK", "1")]),
            Some(vec![Threads])
        );
        assert_eq!(
            modes(&[("UT_MULTITHREAD", "1"), ("UT_PROCESS_MASK", "2")]),
            Some(vec![Processes])
        );
        assert!(read(&[("UT_MULTITHREAD", "1"), ("UT_MULTITHREADED", "0")]).is_err());
    }

    #[test]
    fn a_bad_value_names_the_variable_and_the_valid_ones() {
        for (name, value) in [
            ("UT_PROCESS_MASK", "0"),
            ("UT_REDOPS", "sum,mix"),
            ("UT_DATATYPES", "ncclFloat128"),
            ("UT_TIMEOUT_US", "5s"),
            ("UT_VERBOSE", "maybe"),
            ("UT_MAX_GPUS", "0"),
            ("UT_PRINT_VALUES", "-2"),
        ] {
            let message = read(&[(name, value)]).unwrap_err();
            assert!(message.starts_with(name) && message.contains("valid: "), "{message}");
        }
    }

    #[test]
    fn an_unknown_name_gets_the_nearest() {
        let warnings =
            read(&[("UT_REDOP", "sum"), ("UT_VERBOSE", ""), ("PATH", "/")]).unwrap().warnings;
        assert_eq!(warnings, ["unknown variable UT_REDOP is ignored; did you mean UT_REDOPS?"]);
        let others = [("CCLCHECK_LIBARY", "x"), ("CCLCHECK_TASK", "0"), ("GTEST_SHUFFLE", "1")];
        let warnings = read(&others).unwrap().warnings;
        assert!(warnings[0].ends_with("did you mean CCLCHECK_LIBRARY?"));
        assert!(warnings[1].starts_with("unknown variable GTEST_SHUFFLE is ignored"));
    }
}
