//! The API for tests that a suite file cannot express: functions that run on every rank.

mod array;
mod collectives;
mod communicator;
mod error;
mod raw;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::time::Instant;

pub use array::{DeviceArray, Element};
pub use collectives::Op;
pub use communicator::Communicator;
pub use error::Error;

use super::halt::{Halt, Stop, panic_message};
use super::threads::Driver;
use crate::model::{Phase, Promise, Symptom, clipped};
use crate::wire::Pass;

pub type TestFunction = Box<dyn Fn(&Communicator) -> Result<(), Error> + Send + Sync>;

/// A function waits for its peers, so each rank gets a thread even in `single` mode.
pub(super) fn run_function(
    driver: &mut Driver,
    functions: &[(String, TestFunction)],
    name: &str,
) -> Result<Pass, Stop> {
    let registered = functions.iter().find(|(known, _)| known == name);
    let Some((_, function)) = registered else {
        let message = format!("no function is registered as {name}");
        return Err(driver.blame_all(Halt::Failed(Symptom::Harness(message))));
    };
    let start = Instant::now();
    let arrays = Mutex::new(Vec::new());
    driver.each(|rank| rank.streams.use_only(Vec::new()).map(drop))?;
    driver.enter(Phase::Check);
    driver.side_by_side(|rank| {
        let (seat, context) = (rank.seat, rank.context);
        let communicator = Communicator::new(rank);
        let result = catch_unwind(AssertUnwindSafe(|| function(&communicator)));
        let (allocations, fatal) = communicator.close();
        arrays.lock().expect("no thread panics with the lock").push((seat, allocations));
        // An error of the library or the runtime fails the test even if the function hid it.
        match (fatal, result) {
            (Some(halt), _) => Err(halt),
            (None, Ok(Ok(()))) => Ok(()),
            (None, Ok(Err(Error::Skipped(reason)))) => {
                context.note_unproven(clipped(&reason));
                Ok(())
            }
            (None, Ok(Err(error))) => {
                Err(Halt::broken(Promise::PassesUserTest, clipped(&error.to_string())))
            }
            (None, Err(panic)) => {
                Err(Halt::broken(Promise::PassesUserTest, panic_message(&*panic)))
            }
        }
    })?;
    driver.enter(Phase::Idle);
    // Freeing can wait for the whole GPU, so it comes after every rank's last collective.
    driver.meet()?;
    let mut arrays = arrays.into_inner().expect("no thread panics with the lock");
    driver.each(|rank| {
        let own = arrays.extract_if(.., |(seat, _)| *seat == rank.seat);
        Ok(own.flat_map(|(_, own)| own).try_for_each(|array| array.free(rank.runtime()))?)
    })?;
    let mut pass = Pass::default();
    pass.timing.library = start.elapsed();
    Ok(pass)
}
