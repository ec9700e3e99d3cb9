//! `cclcheck compare` and `cclcheck report`, which read what earlier runs stored.

use crate::cli::args::{CompareArguments, MergeArguments};
use crate::cli::exit::{Exit, exit_of, print};
use crate::report::{self, Console, ConsoleOptions, RecordedRun, Reports};

pub fn compare(arguments: &CompareArguments) -> Exit {
    let (before, after) =
        (RecordedRun::read(&arguments.before)?, RecordedRun::read(&arguments.after)?);
    let comparison = report::compare(&before, &after, arguments.strict, arguments.threshold)?;
    print(&comparison.text).map(|()| comparison.is_regression.into())
}

pub fn merge(arguments: &MergeArguments, reports: &mut Reports) -> Exit {
    reports.add(Console::new(ConsoleOptions::default()));
    report::merge(&arguments.results, reports).and_then(|()| exit_of(reports))
}
