//! The output of nccl-tests and rccl-tests, which other people's scripts read.

mod files;
mod sheet;
mod table;

use std::io::{self, Write};

pub use files::{Files, RecordFormat};
use sheet::{Cell, Row};
pub use sheet::{Heading, Label, Seat, Sheet};

use super::describe;
use crate::model::{Case, CaseResult, Failure, Symptom, printable};

/// Which ranks failed, and where.
pub fn account(case: &Case, failure: &Failure) -> String {
    format!("{} failed\n{}", printable(&case.id), describe::details(case, failure).join("\n"))
}

impl Sheet {
    /// Prints all that comes before the rows.
    pub fn begin(heading: Heading, files: &Files) -> io::Result<Self> {
        print(&table::head(&heading, files.json_path()))?;
        Ok(Self::new(heading, files.want_rows()))
    }

    /// Takes a result that has a measurement, and prints its row if that is now whole.
    pub fn add(&mut self, label: Label, result: &CaseResult) -> io::Result<()> {
        let failure = describe::failure_of(result);
        let wrong = failure.iter().flat_map(|it| it.causes()).map(|(_, symptom)| match symptom {
            Symptom::WrongData(all) => all.iter().map(|data| data.wrong).sum(),
            _ => 0,
        });
        // A failure must never read as 0.
        let wrong = wrong.sum::<u64>().max(failure.is_some().into());
        let is_checked = result.case.stopwatch().is_some_and(|watch| watch.checks > 0);
        let measurement = result.measurement.as_ref().expect("the caller has seen to that");
        let cell = Cell::new(&self.heading, &label, measurement, is_checked.then_some(wrong));
        if let Some(failure) = failure {
            let _ = writeln!(io::stderr(), "{}", account(&result.case, failure));
        }
        self.note(label, cell).map_or(Ok(()), |row: Row| print(&[table::row(&self.heading, &row)]))
    }

    /// Only for a run that has all its rows.
    pub fn end(&mut self) -> io::Result<()> {
        print(&table::foot(self))
    }
}

fn print(lines: &[String]) -> io::Result<()> {
    lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)))
}
