//! Turns what a real job recorded of its calls into suspects and a suite. `docs/import.md` is the manual.
//!
//! `read` gives each rank's calls, `analysis` finds those that belong together, and `suite` writes
//! them as steps. Only `read` does any I/O.

mod analysis;
mod job;
mod read;
mod suite;

use std::path::PathBuf;

pub use read::{files_in, serve_if_decoder};
pub use suite::MARK;

use crate::model::{Imported, ImportedJob, Named};

pub struct Options {
    pub suite_name: String,
    pub ranks: Option<u32>,
}

/// The text of the suite is `None` if no call was made by all of its ranks.
pub fn import(files: &[PathBuf], options: &Options) -> Result<(Imported, Option<String>), String> {
    let (jobs, notes) = read::jobs(files)?;
    let mut file = suite::File::new(options, jobs.len());
    let mut imported = Imported { form: jobs[0].form.name(), notes, jobs: Vec::new(), tests: 0 };
    for job in &jobs {
        let order = analysis::Order::of(job);
        let mut notes = file.add(job, &order)?;
        notes.extend(analysis::notes(job, &order));
        imported.jobs.push(ImportedJob {
            ranks: job.ranks.len() as u32,
            communicators: job.comms.len() as u32,
            calls: job.ranks.iter().map(|rank| rank.events.len() as u64).sum(),
            suspects: analysis::suspects(job, &order),
            notes,
        });
    }
    imported.tests = file.tests();
    let text = file.text(&imported);
    Ok((imported, text))
}
