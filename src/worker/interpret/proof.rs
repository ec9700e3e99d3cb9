//! Reads from the library's log whether each call ran the MSCCL file.

use super::script::Script;
use crate::model::{Call, Flavor, Promise, counted};
use crate::worker::halt::{Halt, Stop};
use crate::worker::log;
use crate::worker::threads::Driver;

/// After init. A library that still has MSCCL but did not start it goes on, to fail its cases.
pub fn confirm_msccl(driver: &Driver) -> Result<(), Stop> {
    let is_due = driver.context.assignment.layout.msccl.is_some();
    if !is_due
        || log::read().heard.msccl_has_started
        || !driver.context.backend.library.loads_msccl_from_nowhere()
    {
        return Ok(());
    }
    let detail = "the library's MSCCL functions do nothing".to_owned();
    Err(driver.blame_all(Halt::broken(Promise::HasMsccl, detail)))
}

/// Those of calls that the harness made for its own ends.
pub fn forget_msccl_runs(driver: &Driver) {
    if driver.context.assignment.layout.msccl.is_some() {
        log::take_msccl_runs();
    }
}

/// After this thread has made a group's calls for each of its ranks.
pub fn prove_msccl(driver: &Driver, script: &Script, calls: &[Call]) -> Result<(), Stop> {
    let (layout, library) = (&driver.context.assignment.layout, &driver.context.backend.info);
    let Some(file) = &layout.msccl else { return Ok(()) };
    let own = |rank: u32| {
        calls.iter().filter_map(move |call| {
            Some((script.flow.teams.place_in(call, rank)?.0.len() as u32, call))
        })
    };
    let (served, others): (Vec<_>, Vec<_>) = driver
        .ranks
        .iter()
        .flat_map(|rank| own(rank.index))
        .partition(|&(ranks, call)| file.serves(call, ranks));
    let (expected, ran) = (served.len(), log::take_msccl_runs());
    // Some releases run a whole group without MSCCL if one of its calls has no file.
    let may_fall_back =
        calls.len() > 1 && !others.is_empty() && library.flavor != Flavor::Reference;
    if ran == expected {
        return Ok(());
    }
    let (has_started, refusal) = {
        let heard = &log::read().heard;
        (heard.msccl_has_started, heard.msccl_refusal.clone())
    };
    let declined: Vec<_> =
        served.iter().filter_map(|(_, call)| file.is_declined(call, library)).collect();
    let excuse = match declined.first() {
        Some(reason) if ran + declined.len() == expected => Some((*reason).to_owned()),
        _ if ran > 0 => None,
        _ if may_fall_back => Some("the library runs a mixed group without MSCCL".to_owned()),
        _ => refusal.map(|reason| format!("the library does not load the file: {reason}")),
    };
    if let Some(excuse) = excuse {
        driver.context.note_unproven(excuse);
        return Ok(());
    }
    let promise = if ran < expected { Promise::RunsItsFile } else { Promise::KeepsFileToItsCalls };
    let mut detail = format!(
        "the log shows {} of {} by this thread, expected {expected}",
        counted(ran as u64, "run"),
        file.name
    );
    if !has_started {
        detail += "; MSCCL did not start: it is switched off, or not built in";
    }
    Err(driver.blame_all(Halt::broken(promise, detail)))
}
