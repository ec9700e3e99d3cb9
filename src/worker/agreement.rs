//! Small things that ranks must agree on in the middle of a case. They go through the communicator
//! that the ranks already have, which reaches them on any host.

use super::driver::{Driver, Stop};
use super::rank::{Halt, Rank};
use crate::model::{Datatype, Memory, Phase};
use crate::native::abi::UniqueId;
use crate::native::request::{Entry, Request};

const BYTES: usize = size_of::<UniqueId>();

impl Driver {
    pub fn share_new_id(&mut self) -> Result<UniqueId, Stop> {
        self.enter(Phase::UniqueId);
        let own = |rank: &Rank| {
            Ok(if rank.index == 0 { rank.library().unique_id()?.0 } else { [0; BYTES] })
        };
        self.exchange(Entry::Broadcast, own).map(UniqueId)
    }

    pub fn holds_on_any_rank(&mut self, holds: impl Fn(&Rank) -> bool) -> Result<bool, Stop> {
        self.enter(Phase::Enqueue);
        let vote =
            |rank: &Rank| Ok(std::array::from_fn(|index| u8::from(index == 0 && holds(rank))));
        self.exchange(Entry::AllReduce, vote).map(|votes| votes != [0; BYTES])
    }

    /// Broadcasts from rank 0, or sums as i32.
    fn exchange(
        &mut self,
        entry: Entry,
        own: impl Fn(&Rank) -> Result<[u8; BYTES], Halt>,
    ) -> Result<[u8; BYTES], Stop> {
        let place = |rank: &Rank| rank.arena(Memory::Device).slice(0..BYTES);
        self.ensure_arena(Memory::Device, BYTES)?;
        self.meet()?;
        self.each(|rank| {
            let bytes = own(rank)?;
            rank.upload(place(rank), |_, chunk| chunk.copy_from_slice(&bytes))?;
            rank.finish_uploads()
        })?;
        self.meet_if_sharing()?;
        self.grouped(false, |rank| {
            let (address, comm, stream) =
                (place(rank).address, rank.comms.world(), rank.main_stream());
            let request =
                Request::new(entry, Datatype::I32, BYTES / size_of::<i32>(), comm, stream);
            Ok(rank.library().enqueue(&Request { input: address, output: address, ..request })?)
        })?;
        self.each(|rank| rank.settle_all())?;
        self.wait(1, Phase::Check)?;
        let mut result = [0; BYTES];
        self.each(|rank| rank.download(place(rank), |_, chunk| result.copy_from_slice(chunk)))?;
        self.meet().map(|()| result)
    }
}
