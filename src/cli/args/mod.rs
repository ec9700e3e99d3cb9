//! The flags.

mod bench;
mod export;
mod health;
mod line;
mod others;
mod run;
mod shared;
mod tuning;

pub use bench::*;
pub use export::*;
pub use health::*;
pub use line::*;
pub use others::*;
pub use run::*;
pub use shared::*;
pub use tuning::*;
