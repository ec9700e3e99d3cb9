//! Which cases run abreast, and what becomes of a failure among them.
//!
//! Processes take turns on a GPU that they share, and a kernel that waits for its peer uses up a
//! whole turn. With the kernels of several cases on the GPU at once, one turn serves them all.

use std::collections::VecDeque;
use std::ops::Range;

use crate::model::{Action, Case, Failure, Manner, Memory, Program, StreamId, Work, counted};
use crate::program::Arena;
use crate::wire::Pass;

pub const USUAL_LANES: usize = 8;
/// A lane costs as much as dozens of cases, so workers that run only a few open none.
const CASES_BEFORE_LANES: usize = 64;
/// A larger case keeps the GPU busy by itself, and each lane would keep as much memory.
const MOST_BYTES_IN_A_LANE: u64 = 64 << 20;
/// Of each other kind than plain device memory.
const MOST_BYTES_OF_A_KIND: u64 = 8 << 20;

/// Of one layout.
pub struct Lanes {
    pub width: usize,
    /// For the cases at the head of the queue.
    pub passes: VecDeque<Pass>,
    doubt: Option<Doubt>,
}

/// A failure among cases that ran abreast, which any of them may have caused.
pub struct Doubt {
    cases: Vec<Case>,
    /// The one that the failed rank was working on.
    pub suspect: Case,
    pub failure: Failure,
    /// What the workers had begun before it.
    pub earlier: Vec<Case>,
}

impl Lanes {
    pub fn new(width: usize) -> Self {
        Self { width, passes: VecDeque::new(), doubt: None }
    }

    /// Those of the next cases that are to run abreast, on workers that have passed so many.
    pub fn take<'a>(&self, next: impl Iterator<Item = &'a Case>, passed: usize) -> Vec<Case> {
        let may_begin = self.width > 1 && self.passes.is_empty() && passed >= CASES_BEFORE_LANES;
        let next = next.take(if may_begin { self.width } else { 0 });
        let cases = Vec::from_iter(next.take_while(|case| can_run_abreast(case)).cloned());
        if cases.len() > 1 { cases } else { Vec::new() }
    }

    /// Keeps the failure until these cases have run again alone.
    pub fn doubt(&mut self, cases: Vec<Case>, lane: usize, mut failure: Failure, past: Vec<Case>) {
        let others = cases.iter().enumerate().filter(|(own, _)| *own != lane);
        let others = Vec::from_iter(others.map(|(_, case)| case.id.as_str()));
        failure.notes.push(format!(
            "it ran abreast of {}, any of which may be the cause, and this failure has not come back \
             with them alone; the whole run with its seed may show it again, and --lanes 1 keeps \
             them apart: {}",
            counted(others.len() as u64, "other case"),
            others.join(", ")
        ));
        let (suspect, earlier) = (cases[lane].clone(), [&past, &cases[..lane]].concat());
        self.doubt = Some(Doubt { cases, suspect, failure, earlier });
    }

    /// For a case that has failed alone. Another case's failure of another kind explains nothing.
    pub fn note_failure(&mut self, case: &Case, failure: &Failure) {
        self.doubt.take_if(|doubt| {
            *case == doubt.suspect
                || (doubt.cases.contains(case) && failure.signature() == doubt.failure.signature())
        });
    }

    /// Once each of its cases has had its turn alone, or none comes `next`.
    pub fn take_unexplained(&mut self, next: Option<&Case>) -> Option<Doubt> {
        self.doubt.take_if(|doubt| next.is_none_or(|case| !doubt.cases.contains(case)))
    }
}

/// Only data that moves through the world. Whatever is about timing, communicators, refusals, the
/// moment of a registration or the end of an allocation would not be the same test in company.
fn can_run_abreast(case: &Case) -> bool {
    let is_plain = |action: &Action| {
        use Action::*;
        matches!(action, Fill { .. } | Calls { .. } | Copy { .. } | After { .. })
            || matches!(action, BeginCapture { .. } | EndCapture | Launch { .. })
    };
    let fits = |(memory, bytes): &(Memory, Range<u64>)| {
        let most =
            if *memory == Memory::Device { MOST_BYTES_IN_A_LANE } else { MOST_BYTES_OF_A_KIND };
        bytes.end - bytes.start <= most
    };
    let can = |program: &Program| {
        !program.is_measured()
            && program.steps.iter().all(|it| is_plain(&it.action) && it.manner == Manner::default())
            && program
                .calls()
                .all(|call| !(call.must_fail() || call.is_lost || call.is_one_sided()))
            && !program.has_buffer_at_end()
            && program.streams_in(0..program.steps.len()).iter().all(|&it| it != StreamId::Null)
            && Arena::at_ranks(program, case.layout.ranks).regions.iter().all(fits)
    };
    matches!(&case.work, Work::Program(program) if can(program))
}
