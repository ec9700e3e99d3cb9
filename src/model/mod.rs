//! Plain data shared by every other part: what a case is and how it ended.

mod call;
mod case;
mod evidence;
mod hash;
mod names;
mod outcome;
mod program;
mod target;

pub use call::*;
pub use case::*;
pub use evidence::*;
pub use hash::*;
pub use names::*;
pub use outcome::*;
pub use program::*;
pub use target::*;
