//! Owns processes, deadlines and cancellation. It never loads the library or a GPU runtime.

pub mod cluster;
mod interrupt;
mod placement;
mod pool;
mod probe;
mod run;
mod settings;
mod skip;
mod strays;
mod switches;
mod triage;
mod workers;

pub use interrupt::{catch_interrupts, interruption};
pub use placement::devices_of;
pub use pool::deadlines::Timeouts;
pub use probe::{Depth, await_probes_end, probe};
pub use run::company::can_have_company;
pub use run::runner::{run, run_with_forecast};
pub use run::session::{Halted, Session};
pub use settings::Settings;
pub use skip::eligibility::{can_place, skip_reason};
pub use strays::end_strays;
pub use switches::switches_on_one_host;
