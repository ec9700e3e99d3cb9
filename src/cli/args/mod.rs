//! The flags.

mod bench;
mod export;
mod health;
mod import;
mod line;
mod others;
mod perf;
mod run;
mod shared;
mod sweep;
mod tuning;

pub use bench::*;
pub use export::*;
pub use health::*;
pub use import::*;
pub use line::*;
pub use others::*;
pub use perf::*;
pub use run::*;
pub use shared::*;
pub use sweep::*;
pub use tuning::*;
