//! One job across a launcher's tasks.
//!
//! Task 0 leads: it runs the plan and writes the reports. Every other task starts, watches and ends
//! its own rank's worker as the leader says, and relays what that worker does.

mod admission;
mod follower;
mod leader;
mod link;
mod message;
mod rendezvous;

pub use follower::follow;
pub use leader::Cluster;
pub use message::Readiness;
