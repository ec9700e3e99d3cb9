//! Tests of the API that move no data.

use std::collections::HashSet;

use crate::model::status::{INVALID_ARGUMENT, Status, error_name};
use crate::model::{Check, Phase, Promise};
use crate::native::handles::{Comm, Registration};
use crate::native::memory::Allocation;
use crate::native::runtime::Space;
use crate::wire::Pass;
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

const SWITCH: &str = "NCCL_LOCAL_REGISTER";
/// Registered side by side.
const BUFFER_BYTES: [usize; 7] =
    [4 << 10, 64 << 10, 64 << 10, 64 << 10, 64 << 10, 1 << 20, 4 << 20];

pub fn run_check(driver: &mut Driver, check: Check) -> Result<Pass, Stop> {
    driver.enter(Phase::Allocate);
    driver.every(|rank| match check {
        Check::Registration => check_registration(rank),
        Check::NullQueries => check_null_queries(rank),
    })?;
    driver.meet().map(|()| Pass::default())
}

fn check_registration(rank: &Rank) -> Result<(), Halt> {
    let (library, comm) = (rank.library(), rank.comms.home());
    let mut registered = Vec::new();
    for bytes in BUFFER_BYTES {
        let buffer = Allocation::new(rank.runtime(), Space::Device, bytes)?;
        let (registration, progress) = library.register(comm, buffer.span(), false)?;
        rank.settle(progress)?;
        registered.push((buffer, registration));
    }
    let handles: HashSet<usize> = registered.iter().map(|(_, it)| it.handle()).collect();
    let (has_none, has_all) =
        (handles == HashSet::from([0]), handles.len() == registered.len() && !handles.contains(&0));
    let wanted = match std::env::var(SWITCH).as_deref().map(str::trim) {
        Ok("0") => (!has_none).then_some("null handles"),
        Ok("1") => (!has_all).then_some("a handle of its own for each"),
        _ => (!has_none && !has_all).then_some("a handle of its own for each, or for none"),
    };
    if let Some(wanted) = wanted {
        let shown = registered.iter().map(|(_, it)| format!("{:#x}", it.handle()));
        let detail =
            format!("the handles are {}; expected {wanted}", Vec::from_iter(shown).join(", "));
        return Err(Halt::broken(Promise::Registers, detail));
    }
    rank.settle(library.deregister(comm, Registration::default())?)?;
    for (buffer, registration) in registered {
        rank.settle(library.deregister(comm, registration)?)?;
        buffer.free(rank.runtime())?;
    }
    Ok(())
}

fn check_null_queries(rank: &Rank) -> Result<(), Halt> {
    let (library, null) = (rank.library(), Comm::null());
    for answer in
        [library.user_rank(&null), library.count(&null)].into_iter().chain(library.device(&null))
    {
        expect_error(answer.map(drop), &[INVALID_ARGUMENT], "a null communicator")?;
    }
    library.place(rank.comms.home())?;
    Ok(())
}

pub fn expect_error(
    answer: crate::native::runtime::Result<()>,
    codes: &[Status],
    of: &str,
) -> Result<(), Halt> {
    let answer = match answer {
        Err(error) if codes.contains(&error.code) => return Ok(()),
        Err(error) => error.to_string(),
        Ok(()) => "the call succeeded".to_owned(),
    };
    let codes =
        codes.iter().map(|&code| format!("{code} ({})", error_name(code).replace('_', " ")));
    let detail =
        format!("expected result {} for {of}, but {answer}", Vec::from_iter(codes).join(" or "));
    Err(Halt::broken(Promise::RefusesBadArguments, detail))
}
