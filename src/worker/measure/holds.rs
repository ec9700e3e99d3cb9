//! Finds a call that blocks the host until the earlier work on its stream has ended.

use crate::model::{Program, Promise};
use crate::worker::halt::{Halt, Stop};
use crate::worker::interpret::{Run, holds_on_any_rank};

/// With one of these set, the runtime itself waits for each kernel.
const SERIALISING: [&str; 4] =
    ["CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "AMD_SERIALIZE_KERNEL", "AMD_SERIALIZE_COPY"];

pub fn expect_prompt_returns(run: &mut Run) -> Result<(), Stop> {
    // A first call may wait, as it connects.
    run.repeat_within_setup(run.script.program.repeats)?;
    let is_set = |name: &&str| std::env::var(name).is_ok_and(|it| !matches!(it.trim(), "" | "0"));
    if let Some(name) = SERIALISING.into_iter().find(is_set) {
        run.driver.context.note_unproven(format!("{name} makes every call wait"));
        return Ok(());
    }
    let mut slow = None;
    for time in Program::HOLDS {
        slow = run.repeat_held_up(time)?.map(|step| (step, time));
        if !holds_on_any_rank(run.driver, |_| slow.is_some())? {
            break;
        }
    }
    let Some((step, time)) = slow else { return Ok(()) };
    let calls = Vec::from_iter(run.script.program.calls_at(step).iter().map(|call| call.name()));
    let detail = format!(
        "with {time:?} of work before it on its stream, the {} returned only after that time",
        calls.join(" + ")
    );
    Err(run.driver.blame_all(Halt::broken(Promise::ReturnsAtOnce, detail)))
}
