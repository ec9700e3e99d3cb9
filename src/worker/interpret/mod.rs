//! Carries out the steps of a program. Every thread walks every step, also those that are not for
//! its own ranks, so that all of them meet at the same points.

mod abreast;
mod agreement;
mod checks;
mod expectations;
mod launch;
mod making;
mod memory;
mod proof;
mod requests;
mod run;
mod script;
mod steps;

pub use abreast::run_abreast;
pub use agreement::{barrier, holds_on_any_rank};
pub use checks::run_check;
pub use expectations::Expectations;
pub use launch::{issue, launch_graph};
pub use making::{Ids, can_connect_all_at_once, connect};
pub use memory::{deregister_windows, ensure_arena};
pub use proof::confirm_msccl;
pub use run::Run;
