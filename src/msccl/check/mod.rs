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
    let program = load(algorithm, executor, &mut report);
    verify(algorithm, program, executor, &mut report);
    report.findings.sort_by_key(Finding::severity);
    report
}

/// Why the executor would not load, select or run the file, or would hang at a size that it admits.
pub fn objections(algorithm: &Algorithm, executor: Executor) -> Vec<Finding> {
    let mut report = Report::default();
    let mut program = load(algorithm, Some(executor), &mut report);
    if Layout::of(algorithm, &mut report).is_some() {
        trace(algorithm, &mut program, Some(executor), &mut report);
    }
    report.findings.retain(|finding| matches!(finding.kind, Kind::Refused | Kind::Deadlock));
    report.findings
}

/// The executor's hang at a size that the file admits, if one can be proved.
pub fn deadlock_on(algorithm: &Algorithm, executor: Executor) -> Option<Finding> {
    objections(algorithm, executor).into_iter().find(|finding| finding.kind == Kind::Deadlock)
}

fn load(algorithm: &Algorithm, executor: Option<Executor>, report: &mut Report) -> Program {
    for warning in &algorithm.warnings {
        let kind =
            if warning.is_refused && executor.is_some() { Kind::Refused } else { Kind::Form };
        report.add(kind, Place::line(warning.line), || warning.message.clone());
    }
    let program = Program::lower(algorithm, report);
    if let Some(executor) = executor {
        executor.check(algorithm, &program, report);
    }
    program
}

/// Connects the blocks and looks for deadlocks. `None` follows an error.
fn trace(
    algorithm: &Algorithm,
    program: &mut Program,
    executor: Option<Executor>,
    report: &mut Report,
) -> Option<Trace> {
    if !wiring::connect(algorithm, program, report) {
        return None;
    }
    let (moves, blocks) = (program.moves(), program.blocks.len() as u64);
    if moves > MAX_MOVES || moves * blocks > MAX_WORK {
        report.add(Kind::Unproved, Place::line(algorithm.line), || {
            format!("{moves} chunk moves in {blocks} blocks are too many to verify")
        });
        return None;
    }
    let recorded = Trace::record(program);
    match &recorded {
        Ok(_) => deadlock::check(algorithm, program, executor, report),
        Err(cycle) => deadlock::at_every_size(program, cycle, report),
    }
    recorded.ok()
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
    let Some(trace) = trace(algorithm, &mut program, executor, report) else { return };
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
