//! Why a rank or a thread cannot go on, and waiting that can end that way.

use std::any::Any;
use std::time::Duration;

use super::presence;
use crate::model::{CallError, Promise, Symptom, clipped};

/// How long any wait lasts before it looks for cancellation and asynchronous errors.
pub const PATIENCE: Duration = Duration::from_millis(10);

/// Why a rank cannot go on.
pub enum Halt {
    Cancelled,
    Failed(Symptom),
}

impl Halt {
    pub fn broken(promise: Promise, detail: String) -> Self {
        Self::Failed(Symptom::Broken { promise, detail })
    }
}

impl From<CallError> for Halt {
    fn from(error: CallError) -> Self {
        Self::Failed(Symptom::CallFailed(error))
    }
}

pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    clipped(text.or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("panicked"))
}

/// Why a thread cannot go on.
pub enum Stop {
    Cancelled,
    /// By rank.
    Failed(Vec<(u32, Symptom)>),
}

impl Stop {
    fn of(halts: impl IntoIterator<Item = (u32, Halt)>) -> Self {
        let failures: Vec<_> = halts
            .into_iter()
            .filter_map(|(rank, halt)| match halt {
                Halt::Cancelled => None,
                Halt::Failed(symptom) => Some((rank, symptom)),
            })
            .collect();
        if failures.is_empty() { Self::Cancelled } else { Self::Failed(failures) }
    }

    pub fn unless_none(halts: Vec<(u32, Halt)>) -> Result<(), Self> {
        if halts.is_empty() { Ok(()) } else { Err(Self::of(halts)) }
    }
}

/// Has no deadline of its own: the supervisor keeps them all.
pub fn poll_until(mut is_done: impl FnMut() -> Result<bool, Halt>) -> Result<(), Halt> {
    while !is_done()? {
        if presence::is_cancelled() {
            return Err(Halt::Cancelled);
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(())
}
