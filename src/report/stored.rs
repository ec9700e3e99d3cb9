//! Reads the JSON Lines of earlier runs. A field that some release did not write has a default.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::json::FORMAT_VERSION;
use crate::model::{
    Choice, Collective, Datatype, Device, Feature, Flavor, Fp8Encoding, Function, Layout,
    Measurement, Part, Phase, Provenance, RuntimeKind, Suspect, Symptom, Task, Timings, WorkerLog,
};

const CUT_SHORT: &str = "ended before its last case";
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Line {
    Start(Box<Start>),
    Layout {
        layout: Layout,
        variables: BTreeMap<String, String>,
    },
    Case(Box<StoredCase>),
    Rerun {
        id: String,
        recurrence: String,
        detail: String,
    },
    Group(Group),
    Note {
        message: String,
    },
    Timings(Timings),
    Suspect(Suspect),
    End(End),
    Error {
        message: String,
    },
    #[serde(other)]
    Other,
}

/// The `start` line. It names no library if `msccl check` wrote it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    pub format: u32,
    pub library: Option<Library>,
    pub stand_in: bool,
    pub runtime: Option<RuntimeKind>,
    pub fp8: Option<Fp8Encoding>,
    pub fp8_doubt: Option<String>,
    pub devices: Vec<Device>,
    pub tasks: Vec<Task>,
    pub seed: u64,
    pub tests: BTreeMap<String, u64>,
    pub runs: Vec<Provenance>,
}

#[derive(Deserialize)]
pub struct Library {
    pub name: Flavor,
    pub path: Option<String>,
    pub version: String,
    pub features: BTreeSet<Feature>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Skip,
    Success,
    ExpectedFail,
    Fail,
    Timeout,
}

#[derive(Deserialize)]
pub struct StoredCase {
    pub id: String,
    pub status: Status,
    #[serde(flatten)]
    pub more: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub seconds: f64,
    pub calls: Vec<(Collective, Datatype, u64)>,
    pub not_run: bool,
    pub composed: bool,
    pub extra: bool,
    pub warnings: Vec<String>,
    pub choices: BTreeSet<Choice>,
    pub unexpected_pass: Option<String>,
    pub reason: Option<String>,
    pub kind: Option<String>,
    pub message: Option<String>,
    pub rerun: Option<String>,
    pub ranks: Vec<Rank>,
    pub logs: Vec<WorkerLog>,
    pub notes: Vec<String>,
    pub bench: Option<Measurement>,
}

#[derive(Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: Option<String>,
    pub device: Option<u32>,
    pub bus_id: Option<String>,
    pub role: String,
    pub phase: Phase,
    pub last_call: Option<Function>,
    pub inside_call: bool,
    pub runtime_call: Option<String>,
    pub waiting_for: Option<String>,
    pub stalled_seconds: f64,
    pub symptom: Option<Symptom>,
    #[serde(default)]
    pub stack: Vec<String>,
}

#[derive(Deserialize)]
pub struct Group {
    pub kind: String,
    pub cases: u64,
    pub runs: Option<u64>,
    pub common: Vec<String>,
    pub first: String,
    pub rerun: Option<String>,
    pub shrunk: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct End {
    pub exit_code: u8,
    pub not_reached: u64,
    pub reached: Vec<Choice>,
    pub never_reached: Vec<Choice>,
    pub error: Option<String>,
    pub seconds: f64,
}

/// Whether the runs in some files came to their ends. Files joined with `cat` hold several.
#[derive(Default)]
pub struct Wholeness {
    is_open: bool,
    gap: Option<String>,
    /// The shards seen so far, by plan and number of shards.
    shards: BTreeMap<(u32, usize), BTreeSet<usize>>,
    /// A shard that was given twice, such as `2/3`.
    pub repeated_shard: Option<String>,
}

impl Wholeness {
    fn take(&mut self, line: &Line) {
        let gap = match line {
            Line::Start(start) => {
                for Part { index, total, plan } in start.runs.iter().filter_map(|run| run.shard) {
                    if !self.shards.entry((plan, total)).or_default().insert(index) {
                        self.repeated_shard = Some(format!("{index}/{total}"));
                    }
                }
                std::mem::replace(&mut self.is_open, true).then(|| CUT_SHORT.to_owned())
            }
            Line::End(end) => {
                self.is_open = false;
                let early = (end.not_reached > 0).then(|| CUT_SHORT.to_owned());
                let interrupted = (end.exit_code > 128).then(|| "was interrupted".to_owned());
                end.error.as_ref().map(|it| format!("broke off: {it}")).or(interrupted).or(early)
            }
            Line::Error { message } => Some(format!("could not run: {message}")),
            _ => None,
        };
        self.gap = self.gap.take().or(gap);
    }

    /// What became of a run that did not end as it should: `was interrupted`.
    pub fn gap(&self) -> Option<String> {
        self.gap.clone().or(self.is_open.then(|| CUT_SHORT.to_owned()))
    }

    /// The first shard that was not given, such as `2/3`.
    pub fn missing_shard(&self) -> Option<String> {
        self.shards.iter().find_map(|(&(_, total), found)| {
            (1..=total).find(|index| !found.contains(index)).map(|index| format!("{index}/{total}"))
        })
    }
}

/// Gives `take` each line of each file. An error that it returns gets the line's place.
pub fn read_lines(
    paths: &[impl AsRef<Path>],
    mut take: impl FnMut(Line) -> Result<(), String>,
) -> Result<Wholeness, String> {
    let mut wholeness = Wholeness::default();
    for path in paths {
        let name = path.as_ref().display();
        let file = File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?;
        let (mut reader, mut is_empty) = (BufReader::new(file), true);
        for number in 1.. {
            let place = |cause: &dyn std::fmt::Display| format!("{name}:{number}: {cause}");
            let mut text = String::new();
            let read = (&mut reader).take(MAX_LINE_BYTES).read_line(&mut text);
            if read.map_err(|error| place(&error))? == 0 {
                break;
            }
            let line = match text.trim_start_matches('\u{feff}').trim() {
                "" => continue,
                line => serde_json::from_str(line),
            };
            match line {
                Ok(Line::Start(start)) if start.format > FORMAT_VERSION => {
                    let own = format!("this one reads {FORMAT_VERSION}");
                    let format = start.format;
                    return Err(place(&format!("format {format} is from a newer cclcheck; {own}")));
                }
                Ok(line) => {
                    wholeness.take(&line);
                    take(line).map_err(|cause| place(&cause))?;
                }
                // A killed run may end in the middle of a line.
                Err(error) if error.is_eof() && !text.ends_with('\n') => wholeness.is_open = true,
                Err(error) => return Err(place(&format!("not a line of --json output: {error}"))),
            }
            is_empty = false;
        }
        if is_empty {
            return Err(format!("{name} holds no case"));
        }
    }
    Ok(wholeness)
}
