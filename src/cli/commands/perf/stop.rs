//! Why a `*_perf` program did not succeed, with the exit codes of nccl-tests.

use crate::model::{CaseResult, Failure, Origin, Outcome, Promise, Symptom};
use crate::report::{Verdict, perf};
use crate::supervisor;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Code {
    Internal = 1,
    Gpu = 2,
    Library = 3,
    Timeout = 4,
    /// Also too few GPUs.
    Unimplemented = 5,
    Usage = 6,
    /// Wrong data, or too little bandwidth.
    Results = 7,
    Sizes = 255,
}

pub struct Stop {
    pub code: Code,
    pub reason: String,
}

impl Stop {
    pub fn exit_code(&self) -> u8 {
        supervisor::interruption()
            .map_or(self.code as u8, |it| Verdict::Interrupted(it).exit_code())
    }
}

pub trait OrStop<T> {
    fn or_stop(self, code: Code) -> Result<T, Stop>;
}

impl<T> OrStop<T> for Result<T, String> {
    fn or_stop(self, code: Code) -> Result<T, Stop> {
        self.map_err(|reason| Stop { code, reason })
    }
}

/// A cell of the table needs a time, and no failure but wrong data.
pub fn unless_measured(result: &CaseResult) -> Result<(), Stop> {
    let id = &result.case.id;
    match &result.outcome {
        Outcome::Passed if result.measurement.is_some() => Ok(()),
        Outcome::Passed => Err(format!("{id} was not timed")).or_stop(Code::Internal),
        Outcome::Skipped(reason) | Outcome::NotRun(reason) => {
            Err(format!("{id} cannot run: {reason}")).or_stop(Code::Unimplemented)
        }
        Outcome::Failed(failure) | Outcome::ExpectedFailure(failure, _) => {
            let is_data = failure.causes().all(|(_, it)| matches!(it, Symptom::WrongData(_)));
            if is_data && result.measurement.is_some() {
                return Ok(());
            }
            Err(perf::account(&result.case, failure)).or_stop(code_of(failure))
        }
    }
}

fn code_of(failure: &Failure) -> Code {
    let codes = failure.causes().map(|(_, symptom)| match symptom {
        Symptom::WrongData(_) | Symptom::Broken { promise: Promise::RanksAgree, .. } => {
            Code::Results
        }
        Symptom::Hung | Symptom::Stopped => Code::Timeout,
        Symptom::CallFailed(error) if error.origin == Origin::Runtime => Code::Gpu,
        Symptom::Harness(_) => Code::Internal,
        _ => Code::Library,
    });
    codes.max().unwrap_or(Code::Internal)
}
