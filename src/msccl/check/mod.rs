//! Proves an algorithm right or wrong by running it on symbols.

mod dataflow;
mod deadlock;
mod executor;
mod layout;
mod program;
mod race;
mod report;
mod result;
mod schedule;
#[cfg(test)]
mod tests;
mod trace;
mod value;
mod wiring;

pub use executor::Executor;
pub use report::{Finding, Report, Severity};

use super::Algorithm;
use layout::Layout;
use program::Program;
use report::{Kind, Place};
use trace::Trace;

/// These bound memory and time: the race check costs chunk moves times blocks.
const MAX_MOVES: u64 = 1 << 20;
const MAX_WORK: u64 = 1 << 31;

/// With an executor, what it would refuse is an error too, and its message size applies.
pub fn check(algorithm: &Algorithm, executor: Option<Executor>) -> Report {
    let mut report = Report::default();
    for warning in &algorithm.warnings {
        let kind =
            if warning.is_refused && executor.is_some() { Kind::Refused } else { Kind::Form };
        report.add(kind, Place::line(warning.line), || warning.message.clone());
    }
    let program = Program::lower(algorithm, &mut report);
    if let Some(executor) = executor {
        executor.check(algorithm, &program, &mut report);
    }
    verify(algorithm, program, executor, &mut report);
    report.findings.sort_by_key(Finding::severity);
    report
}

/// Every early return follows an error, so nothing is called sound unproved.
fn verify(
    algorithm: &Algorithm,
    mut program: Program,
    executor: Option<Executor>,
    report: &mut Report,
) {
    let Some(layout) = Layout::of(algorithm, report) else { return };
    let is_in_bounds = layout.check_bounds(algorithm, &program, report);
    if !wiring::connect(algorithm, &mut program, report) {
        return;
    }
    let (moves, blocks) = (program.moves(), program.blocks.len() as u64);
    if moves > MAX_MOVES || moves * blocks > MAX_WORK {
        return report.add(Kind::Unproved, Place::line(algorithm.line), || {
            format!("{moves} chunk moves in {blocks} blocks are too many to verify")
        });
    }
    let trace = match Trace::record(&program) {
        Ok(trace) => trace,
        Err(cycle) => return deadlock::at_every_size(&program, &cycle, report),
    };
    deadlock::check(algorithm, &program, executor, report);
    if !is_in_bounds {
        return;
    }
    for in_place in algorithm.placements() {
        let layout = Layout { in_place, ..layout };
        let memory = dataflow::run(&program, &trace, layout, report);
        race::check(&program, &trace, &memory.conflicts, layout, report);
        result::check(algorithm, &memory, report);
    }
}
