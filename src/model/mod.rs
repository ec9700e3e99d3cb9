//! Plain data shared by every other part: what a case is and how it ended.

mod activity;
mod call;
mod case;
mod event;
mod evidence;
mod expected;
mod failure;
mod hash;
mod launch;
mod measurement;
mod msccl;
mod names;
mod outcome;
mod program;
pub mod status;
mod target;
mod text;
mod tuning;

pub use activity::*;
pub use call::*;
pub use case::*;
pub use event::*;
pub use evidence::*;
pub use expected::*;
pub use failure::*;
pub use hash::*;
pub use launch::*;
pub use measurement::*;
pub use msccl::*;
pub use names::*;
pub use outcome::*;
pub use program::*;
pub use target::*;
pub use text::*;
pub use tuning::*;
