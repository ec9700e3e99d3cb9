//! Small things that ranks must agree on in the middle of a case. They go through the communicator
//! that the worker started with, which reaches the ranks on any host.

use crate::model::{Datatype, Function, Phase};
use crate::native::abi::UniqueId;
use crate::native::memory::{Allocation, Span};
use crate::native::request::Request;
use crate::worker::halt::{Halt, Stop};
use crate::worker::rank::Rank;
use crate::worker::threads::Driver;

const BYTES: usize = size_of::<UniqueId>();

pub fn share_new_id(driver: &mut Driver) -> Result<UniqueId, Stop> {
    driver.enter(Phase::UniqueId);
    let own =
        |rank: &Rank| Ok(if rank.index == 0 { rank.library().unique_id()?.0 } else { [0; BYTES] });
    exchange(driver, Function::Broadcast, own).map(UniqueId)
}

pub fn holds_on_any_rank(driver: &mut Driver, holds: impl Fn(&Rank) -> bool) -> Result<bool, Stop> {
    driver.enter(Phase::Enqueue);
    let vote = |rank: &Rank| Ok(std::array::from_fn(|index| u8::from(index == 0 && holds(rank))));
    exchange(driver, Function::AllReduce, vote).map(|votes| votes != [0; BYTES])
}

fn place(scratch: &Option<Allocation>) -> Span<'_> {
    scratch.as_ref().expect("the rank has started").span().slice(0..BYTES)
}

/// Broadcasts from rank 0, or sums as i32.
fn exchange(
    driver: &mut Driver,
    function: Function,
    own: impl Fn(&Rank) -> Result<[u8; BYTES], Halt>,
) -> Result<[u8; BYTES], Stop> {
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
        Ok(rank.library().enqueue(Request { input: span, output: span, ..request })?)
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
