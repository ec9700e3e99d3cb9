//! Whether a case can run, or else the reason to skip it.

pub type Verdict = Result<(), String>;

pub fn need(holds: bool, reason: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(reason()) }
}
