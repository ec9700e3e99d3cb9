//! A failed case: what each rank did, and which of them caused it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    CallError, Diagnosis, ErrCode, Function, Named, Origin, Phase, Site, WrongData, named_enum,
    nearest,
};

named_enum! {
    /// A promise of the library, other than right data, that a case can find broken.
    pub enum Promise: "promise" {
        RefusesBadArguments = "bad argument not refused",
        KnowsItsRanks = "wrong communicator",
        DoesNotLeak = "leak",
        IsFastEnough = "too slow",
        ReturnsAtOnce = "call waits for its stream",
        RanksAgree = "ranks disagree",
        Registers = "wrong registration",
        FitsItsStack = "stack too large",
        HasMsccl = "no MSCCL",
        RunsItsFile = "MSCCL fallback",
        KeepsFileToItsCalls = "MSCCL file ran outside its conditions",
        FileCanFinish = "MSCCL file deadlocks",
        SatisfiesSanitizers = "sanitizer report",
        GpuWorks = "faulty GPU",
        PartIsSound = "suspect part",
        PassesUserTest = "test function failed",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    WrongData(Vec<WrongData>),
    CallFailed(CallError),
    Broken {
        promise: Promise,
        detail: String,
    },
    Crashed {
        signal: i32,
    },
    Exited {
        code: i32,
    },
    Hung,
    /// Suspended by a signal.
    Stopped,
    /// cclcheck itself could not go on, so the library's result is unknown.
    Harness(String),
}

impl Symptom {
    /// For a case that the ranks got through: whether it only refused a call, miscalculated or leaked
    /// a little, rather than losing track of its work.
    pub fn leaves_library_sound(&self) -> bool {
        use Diagnosis::*;
        let is_arithmetic = |data: &WrongData| {
            data.diagnosis.as_ref().is_none_or(|diagnosis| {
                matches!(
                    diagnosis,
                    Halved
                        | Doubled
                        | OtherOp(_)
                        | OpOfCall(_)
                        | BiasMissing
                        | PrecisionLost
                        | TailNeverWritten
                )
            })
        };
        match self {
            Self::WrongData(wrong) => wrong.iter().all(is_arithmetic),
            Self::Broken { promise, .. } => *promise == Promise::DoesNotLeak,
            other => matches!(other, Self::CallFailed(_)),
        }
    }

    pub fn code(&self) -> ErrCode {
        match self {
            Self::Hung | Self::Stopped => ErrCode::Timeout,
            _ => ErrCode::Fail,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RankState {
    Passed,
    /// Stopped because of another rank.
    Cancelled,
    Cause(Symptom),
}

#[derive(Clone, Debug)]
pub struct RankReport {
    pub rank: u32,
    pub state: RankState,
    pub phase: Phase,
    pub last_call: Option<Function>,
    /// The last call has not returned.
    pub inside_call: bool,
    /// The function of the GPU runtime that has not returned.
    pub runtime_call: Option<String>,
    /// How long the rank had made no progress when the case was given up.
    pub stalled: Duration,
    /// Of a program of several calls: the first group whose work has not finished.
    pub waiting_for: Option<String>,
    pub site: Option<Site>,
    /// Where it crashed or was stuck, the innermost frame first.
    pub stack: Vec<String>,
}

impl RankReport {
    /// A rank of whose calls nothing is known.
    pub fn new(rank: u32, state: RankState, phase: Phase) -> Self {
        let (last_call, inside_call, runtime_call, stalled) = Default::default();
        let (waiting_for, site) = Default::default();
        Self {
            rank,
            state,
            phase,
            last_call,
            inside_call,
            runtime_call,
            stalled,
            waiting_for,
            site,
            stack: Vec::new(),
        }
    }

    /// `in phase wait, last call ncclAllReduce`.
    pub fn whereabouts(&self) -> String {
        let call = match (&self.runtime_call, self.last_call, self.inside_call) {
            (Some(function), ..) => format!(", inside {function}"),
            (_, _, false) if let Some(group) = &self.waiting_for => format!(", for {group}"),
            (None, Some(function), true) => format!(", inside {function}"),
            (None, Some(function), false) => format!(", last call {function}"),
            (None, None, _) => String::new(),
        };
        format!("in phase {}{call}", self.phase)
    }

    /// What happened to this rank, in one line with no subject.
    pub fn describe(&self, symptom: &Symptom) -> String {
        let (place, seconds) = (self.whereabouts(), self.stalled.as_secs_f64());
        match symptom {
            Symptom::WrongData(wrong) => wrong.first().map(ToString::to_string).unwrap_or_default(),
            Symptom::CallFailed(error) => format!("{error} (in phase {})", self.phase),
            Symptom::Broken { promise, detail } => format!("{promise}: {detail}"),
            Symptom::Crashed { signal } => format!("crashed with {} {place}", signal_name(*signal)),
            Symptom::Exited { code } => format!("exited early with status {code} {place}"),
            Symptom::Hung => format!("hung for {seconds:.1} s {place}"),
            Symptom::Stopped => format!("was stopped by a signal for {seconds:.1} s {place}"),
            Symptom::Harness(message) => format!("harness error {place}: {message}"),
        }
    }
}

/// The end of what one worker printed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerLog {
    pub ranks: Vec<u32>,
    pub tail: String,
}

#[derive(Clone, Debug)]
pub struct Failure {
    /// Every rank, at least one of them a cause.
    pub ranks: Vec<RankReport>,
    pub logs: Vec<WorkerLog>,
    /// What else the reader should know, such as what went wrong while the workers were ended.
    pub notes: Vec<String>,
}

impl Failure {
    /// A failure that no worker had a part in.
    pub fn without_workers(phase: Phase, symptom: Symptom) -> Self {
        Self::of(vec![RankReport::new(0, RankState::Cause(symptom), phase)])
    }

    pub fn of(ranks: Vec<RankReport>) -> Self {
        Self { ranks, logs: Vec::new(), notes: Vec::new() }
    }

    pub fn causes(&self) -> impl Iterator<Item = (&RankReport, &Symptom)> {
        self.ranks.iter().filter_map(|report| match &report.state {
            RankState::Cause(symptom) => Some((report, symptom)),
            _ => None,
        })
    }

    pub fn code(&self) -> ErrCode {
        self.causes().map(|(_, symptom)| symptom.code()).max().unwrap_or(ErrCode::Fail)
    }

    /// A cancelled rank has the code of the case that it was cancelled for.
    pub fn code_of(&self, report: &RankReport) -> ErrCode {
        match &report.state {
            RankState::Passed => ErrCode::Success,
            RankState::Cancelled => self.code(),
            RankState::Cause(symptom) => symptom.code(),
        }
    }

    /// The kind of failure in a few words, without ranks or numbers: failures of one cause share it.
    pub fn signature(&self) -> String {
        let diagnosis = self.causes().find_map(|(_, symptom)| match symptom {
            Symptom::WrongData(wrong) => wrong.iter().find_map(|data| data.diagnosis.as_ref()),
            _ => None,
        });
        if let Some(diagnosis) = diagnosis {
            return diagnosis.kind().to_owned();
        }
        self.kinds().into_iter().next().unwrap_or("failed".to_owned())
    }

    /// The kind of each thing that went wrong, on any rank and in any buffer.
    pub fn kinds(&self) -> Vec<String> {
        self.causes().flat_map(|(report, symptom)| kinds_of(symptom, report.phase)).collect()
    }
}

pub const UNDIAGNOSED: &str = "wrong values";

/// Whether failures of this kind are crashes or hangs.
pub fn is_grave(kind: &str) -> bool {
    ["killed by", "exited with", "hung in", "stopped by"].iter().any(|it| kind.starts_with(it))
}

/// Checks that a failure can have this kind. Numbers do not count.
pub fn check_kind(text: &str) -> Result<(), String> {
    let error = |origin| CallError { origin, call: String::new(), code: 1, message: String::new() };
    let symptoms = [Origin::Library, Origin::Runtime]
        .map(|origin| Symptom::CallFailed(error(origin)))
        .into_iter()
        .chain([Symptom::Exited { code: 1 }, Symptom::Stopped])
        .chain((1..=32).map(|signal| Symptom::Crashed { signal }));
    let words = Diagnosis::ONE_OF_EACH_KIND.iter().map(Diagnosis::kind).chain([UNDIAGNOSED]);
    let known: Vec<String> = words
        .chain(Promise::ALL.iter().map(|promise| promise.name()))
        .map(str::to_owned)
        .chain(symptoms.flat_map(|symptom| kinds_of(&symptom, Phase::Wait)))
        .chain(Phase::ALL.iter().flat_map(|&phase| kinds_of(&Symptom::Hung, phase)))
        .collect();
    let shape =
        |kind: &str| kind.to_lowercase().replace(|c: char| c.is_ascii_digit() || c == '-', "");
    if known.iter().any(|kind| shape(kind) == shape(text)) {
        return Ok(());
    }
    let hint = nearest(text, known.iter().map(String::as_str));
    let hint = hint.map_or(String::new(), |kind| format!("; did you mean `{kind}`?"));
    Err(format!("no failure is of the kind `{text}`{hint}"))
}

fn kinds_of(symptom: &Symptom, phase: Phase) -> Vec<String> {
    let kind = match symptom {
        Symptom::WrongData(wrong) => {
            let kind =
                |data: &WrongData| data.diagnosis.as_ref().map_or(UNDIAGNOSED, Diagnosis::kind);
            return wrong.iter().map(|data| kind(data).to_owned()).collect();
        }
        Symptom::CallFailed(error) => match error.origin {
            Origin::Library => format!("library error {}", error.code),
            Origin::Runtime => format!("runtime error {}", error.code),
        },
        Symptom::Broken { promise, .. } => promise.name().to_owned(),
        Symptom::Crashed { signal } => format!("killed by {}", signal_name(*signal)),
        Symptom::Exited { code } => format!("exited with status {code}"),
        Symptom::Hung => format!("hung in phase {phase}"),
        Symptom::Stopped => "stopped by a signal".to_owned(),
        Symptom::Harness(_) => "harness error".to_owned(),
    };
    vec![kind]
}

/// `signal 11 (SIGSEGV)`.
pub fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => format!("signal {signal} ({name})"),
        None => format!("signal {signal}"),
    }
}
