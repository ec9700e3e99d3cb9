//! What `import` has found in a job's records.

use serde::Serialize;

use super::{Suspect, counted};

#[derive(Debug, Serialize)]
pub struct Imported {
    /// The form of record that was read.
    pub form: &'static str,
    pub notes: Vec<String>,
    /// Several if no rank joins them, as after a restart.
    pub jobs: Vec<ImportedJob>,
    pub tests: usize,
}

#[derive(Debug, Serialize)]
pub struct ImportedJob {
    pub ranks: u32,
    pub communicators: u32,
    /// Of all ranks together.
    pub calls: u64,
    /// What was not recorded, assumed, changed or left out.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub suspects: Vec<Suspect>,
}

impl Imported {
    pub fn suspects(&self) -> impl Iterator<Item = &Suspect> {
        self.jobs.iter().flat_map(|job| &job.suspects)
    }

    pub fn exit_code(&self) -> u8 {
        self.suspects().next().is_some().into()
    }

    /// `job 2: `, where there is more than one.
    pub fn label(&self, job: usize) -> String {
        if self.jobs.len() > 1 { format!("job {}: ", job + 1) } else { String::new() }
    }

    /// The lines that say what was read and assumed.
    pub fn summary(&self) -> impl Iterator<Item = String> + '_ {
        let note = |note: &String| format!("- {note}");
        let of_job = move |(number, job): (usize, &ImportedJob)| {
            let heading = format!(
                "{}{} shows {}, {} and {}.",
                self.label(number),
                self.form,
                counted(job.ranks.into(), "rank"),
                counted(job.communicators.into(), "communicator"),
                counted(job.calls, "call"),
            );
            [vec![heading], job.notes.iter().map(note).collect()].concat()
        };
        self.jobs.iter().enumerate().flat_map(of_job).chain(self.notes.iter().map(note))
    }
}
