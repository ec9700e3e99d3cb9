//! Faults that can be laid over any library. See `docs/selftest.md`.
//!
//! `shims` stand in for the library's entry points and hand each call to the `layer`, which sums it
//! up as `facts`. A fault of the `catalogue` that is due then acts through an `intercept`, which also
//! holds the communicator's `history`. `watch` does for the runtime what the shims do for the library.

mod catalogue;
mod facts;
mod graphs;
mod history;
mod intercept;
mod layer;
mod scratch;
mod shims;
mod sickness;
mod span;
#[cfg(test)]
mod tests;
mod watch;

use std::ffi::c_int;

use crate::model::{
    Case, Collective, Diagnosis, Failure, Function, Program, Promise, Symptom, nearest,
};
use crate::native::handles::Place;
use crate::native::request::RawRequest;
use crate::native::runtime::Runtime;
use facts::Facts;
use intercept::Intercept;

pub use catalogue::all;
pub use shims::wrap;
pub use sickness::{plant_name, to_plant};

pub struct Fault {
    pub name: &'static str,
    pub summary: &'static str,
    pub expected: Expected,
    hook: Hook,
    /// Narrows the cases that a self-test tries first. The planted fault never sees a case.
    hint: fn(&Case, &Program) -> bool,
}

/// Where a fault acts.
#[derive(Clone, Copy)]
enum Hook {
    /// On the valid communication calls that meet a condition.
    Call(fn(&Facts) -> bool, fn(&mut Intercept)),
    /// On every communication call, before the library checks its arguments.
    Arguments(fn(&mut RawRequest, Place)),
    /// Before a communicator is made.
    Init(fn(&dyn Runtime)),
    /// On the key of a split.
    SplitKey(fn(c_int) -> c_int),
    /// A call of this entry, or its group, answers "done" in place of "in progress".
    DoneTooSoon(Function),
    /// A PreMulSum's scalar in device memory is read when the op is made.
    ScalarReadEarly,
    Revoke(fn()),
    Destroy(fn()),
    Abort(fn()),
}

/// The failure that a fault must be reported as.
#[derive(Clone, Debug, PartialEq)]
pub enum Expected {
    /// This kind of diagnosis, whatever its numbers.
    Diagnosed(Diagnosis),
    WrongData,
    Broken(Promise),
    Leak(Resource),
    /// Inside this function, or else while waiting for a stream.
    Hang(Option<Function>),
    Crash,
    Error,
    /// For a race between the library's work and its caller's next step.
    WrongDataOrError,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Heap,
    DeviceMemory,
    Descriptors,
    Threads,
}

impl Expected {
    /// `on_gpu` is false for the host runtime, whose device memory is address space.
    pub fn is_met_by(&self, failure: &Failure, on_gpu: bool) -> bool {
        failure.causes().any(|(report, symptom)| match (self, symptom) {
            (Self::Diagnosed(Diagnosis::OpOfCall(_)), Symptom::WrongData(wrong)) => {
                wrong.iter().any(|data| matches!(data.diagnosis, Some(Diagnosis::OpOfCall(_))))
            }
            (Self::Diagnosed(wanted), Symptom::WrongData(_)) => {
                failure.signature() == wanted.kind()
            }
            (Self::Broken(wanted), Symptom::Broken { promise, .. }) => wanted == promise,
            (Self::Leak(resource), Symptom::Broken { promise: Promise::DoesNotLeak, detail }) => {
                detail.contains(match resource {
                    Resource::DeviceMemory if on_gpu => "device memory",
                    Resource::DeviceMemory => "address space",
                    Resource::Heap => "heap",
                    Resource::Descriptors => "descriptors",
                    Resource::Threads => "threads",
                })
            }
            (Self::Hang(place), Symptom::Hung) => {
                *place == report.last_call.filter(|_| report.inside_call)
            }
            (Self::WrongData | Self::WrongDataOrError, Symptom::WrongData(_))
            | (Self::Crash, Symptom::Crashed { .. })
            | (Self::Error | Self::WrongDataOrError, Symptom::CallFailed(_)) => true,
            _ => false,
        })
    }
}

impl Fault {
    const fn new(
        name: &'static str,
        summary: &'static str,
        expected: Expected,
        hook: Hook,
    ) -> Self {
        Self { name, summary, expected, hook, hint: |_, _| true }
    }

    const fn hinted(mut self, hint: fn(&Case, &Program) -> bool) -> Self {
        self.hint = hint;
        self
    }

    pub fn hangs_in_teardown(&self) -> bool {
        matches!(self.expected, Expected::Hang(Some(Function::Destroy | Function::Abort)))
    }

    /// Whether the case should set the fault off, on a library that composes these collectives from
    /// sends and receives.
    pub fn is_likely_in(&self, case: &Case, composes: impl Fn(Collective) -> bool) -> bool {
        let has_kind = case.layout.blocking != matches!(self.hook, Hook::DoneTooSoon(_));
        let Some(program) = case.program().filter(|_| has_kind) else { return false };
        (self.hint)(case, program)
            && match self.hook {
                Hook::Call(is_due, _) => {
                    Facts::foresee(program, case.layout.ranks, composes).any(|facts| is_due(&facts))
                }
                _ => true,
            }
    }
}

pub fn find(name: &str) -> Result<&'static Fault, String> {
    all().find(|fault| fault.name == name).ok_or_else(|| {
        let hint = nearest(name, all().map(|fault| fault.name));
        let hint = hint.map_or(String::new(), |near| format!("; did you mean `{near}`?"));
        format!("unknown fault `{name}`{hint} (`cclcheck selftest --list` shows them)")
    })
}

/// Checks a name on the command line.
pub fn name(text: &str) -> Result<String, String> {
    find(text).map(|fault| fault.name.to_owned())
}
