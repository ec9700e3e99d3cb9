//! Finds the calls that belong together, an order for them, and the ranks that are to blame if there is none.

mod blame;
mod deadlock;
mod evidence;
mod habits;
mod matching;
mod order;
mod vote;

pub use blame::suspects;
pub use evidence::notes;
pub use order::Order;

use super::job::EventId;

/// A call that cannot finish as the ranks made it.
pub struct Fault {
    pub problem: Problem,
    /// The calls that were made.
    pub parties: Vec<EventId>,
    /// Those that the problem is about, in ascending order.
    pub ranks: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Problem {
    /// They never made it.
    Absent,
    /// They gave it other arguments.
    Differs,
    /// They made it in another order among other calls.
    Deadlock,
}
