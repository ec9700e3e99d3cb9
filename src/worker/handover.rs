//! Lets one thread act for all the ranks of a worker: to make their communicators, or to launch.
//!
//! Streams of one context share a few hardware queues. If a rank puts two kernels on a queue before
//! a peer has put its first there, the second holds up the peer, for which the first is waiting. A
//! library that is given all ranks in one group launches everyone's first kernel first.

use std::sync::Mutex;

use super::driver::{Driver, Stop};
use super::lockstep::Lockstep;
use super::presence;
use super::rank::Rank;
use super::serve::Context;
use crate::model::{Group, lock};

pub struct Handover {
    lent: Mutex<Vec<Rank>>,
    /// Answers whether the launch succeeded.
    meeting: Lockstep<bool>,
}

impl Handover {
    pub fn new(threads: usize) -> Self {
        Self { lent: Mutex::default(), meeting: Lockstep::new(threads) }
    }
}

impl Context {
    /// Whether threads share a GPU, and the group can be several kernels.
    pub fn hands_over(&self, group: &Group) -> bool {
        // MSCCL needs a thread for each rank.
        let is_several_calls = group.calls.len() > 1 && self.assignment.layout.msccl.is_none();
        self.threads_share_a_gpu && (group.graph || is_several_calls)
    }
}

impl Driver {
    /// The last thread to arrive runs `launch` with every rank, and reports what goes wrong in it.
    pub fn as_one_thread(
        &mut self,
        launch: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (context, mut outcome) = (self.context, Err(Stop::Cancelled));
        let Handover { lent, meeting } = &context.handover;
        presence::advance();
        presence::attend(0..0);
        lock(lent).append(&mut self.ranks);
        let has_succeeded = meeting.meet(|| {
            let mut lent = lock(lent);
            // A cancelled thread may have taken its rank back.
            if presence::is_cancelled() {
                return false;
            }
            let mut all = Self::of(context, std::mem::take(&mut *lent));
            outcome = all.catching_panics(launch);
            presence::attend(0..0);
            *lent = all.ranks;
            outcome.is_ok()
        });
        let seats = self.seats();
        self.ranks.extend(lock(lent).extract_if(.., |rank| seats.contains(&rank.seat)));
        let selected = self.each(|rank| rank.select_device());
        if has_succeeded.is_ok_and(|yes| yes) { selected } else { outcome }
    }
}
