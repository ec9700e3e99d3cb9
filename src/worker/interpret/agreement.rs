//! Small things that ranks must agree on in the middle of a case. They go through the communicator
//! that the worker started with, which reaches the ranks on any host.

use crate::model::{CallError, Datatype, Function, Phase};
use crate::native::abi::UniqueId;
use crate::native::memory::{Allocation, Span};
use crate::native::request::Request;
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

const BYTES: usize = size_of::<UniqueId>();

/// The rank `maker` makes the id, and all get it.
pub fn share_id(
    driver: &mut Driver,
    maker: u32,
    make: impl Fn(&Rank) -> Result<UniqueId, CallError>,
) -> Result<UniqueId, Stop> {
    driver.enter(Phase::UniqueId);
    let own = |rank: &Rank| Ok(if rank.index == maker { make(rank)?.0 } else { [0; BYTES] });
    exchange(driver, Some(maker), own).map(UniqueId)
}

pub fn holds_on_any_rank(driver: &mut Driver, holds: impl Fn(&Rank) -> bool) -> Result<bool, Stop> {
    driver.enter(Phase::Enqueue);
    let vote = |rank: &Rank| Ok(std::array::from_fn(|index| u8::from(index == 0 && holds(rank))));
    exchange(driver, None, vote).map(|votes| votes != [0; BYTES])
}

/// Returns once every rank of the case has come here.
pub fn barrier(driver: &mut Driver) -> Result<(), Stop> {
    if driver.context.has_all_ranks() {
        driver.meet()
    } else {
        holds_on_any_rank(driver, |_| false).map(drop)
    }
}

fn place(scratch: &Option<Allocation>) -> Span<'_> {
    scratch.as_ref().expect("the rank has started").span().slice(0..BYTES)
}

/// Broadcasts from the root, or else sums as i32.
fn exchange(
    driver: &mut Driver,
    root: Option<u32>,
    own: impl Fn(&Rank) -> Result<[u8; BYTES], Halt>,
) -> Result<[u8; BYTES], Stop> {
    let function = if root.is_some() { Function::Broadcast } else { Function::AllReduce };
    driver.meet()?;
    driver.each(|rank| {
        let bytes = own(rank)?;
        rank.transfer.upload(place(&rank.scratch), rank.streams.main(), |_, chunk| {
            chunk.copy_from_slice(&bytes)
        })?;
        rank.transfer.finish_uploads()
    })?;
    driver.meet_if_sharing()?;
    driver.grouped(false, |rank| {
        let (span, count) = (place(&rank.scratch), BYTES / size_of::<i32>());
        let request =
            Request::new(function, Datatype::I32, count, rank.comms.home(), rank.streams.main());
        Ok(rank.library().enqueue(Request {
            input: span,
            output: span,
            root: root.unwrap_or(0) as i32,
            ..request
        })?)
    })?;
    driver.wait(Phase::Check)?;
    let mut result = [0; BYTES];
    driver.each(|rank| {
        rank.transfer.download(place(&rank.scratch), rank.streams.main(), |_, chunk| {
            result.copy_from_slice(chunk)
        })
    })?;
    driver.meet().map(|()| result)
}
