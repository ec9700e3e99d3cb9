//! Finds a smaller case that fails in the same way.
//!
//! A case that passes costs microseconds and one that fails costs new workers. So each stage tries
//! its candidates from the simplest up, and takes the first that fails.

use std::time::{Duration, Instant};

use super::trial::{Trial, Trials};
use crate::model::{Case, CaseResult, Outcome, Program};
use crate::plan;
use crate::program::STAGES;

/// The result has been seen to fail alone, on new workers.
pub fn shrink(trials: &mut Trials, case: &Case, signature: &str) -> Option<(String, CaseResult)> {
    // With the case's key, each candidate runs on the data that failed.
    let program = Program { key: Some(case.key(trials.seed())), ..case.program()?.clone() };
    let original = ((*case.layout).clone(), program);
    let same_way = |trial| match trial {
        Trial::Failed(failure) if failure.signature() == signature => Some(failure),
        _ => None,
    };
    let mut best = original.clone();
    for stage in STAGES {
        while let Some(smaller) =
            stage(&best).into_iter().filter(|smaller| *smaller != best).find(|(layout, program)| {
                !trials.is_out_of_time()
                    && plan::inline_case(layout, program)
                        .is_some_and(|(_, case)| same_way(trials.run(&case)).is_some())
            })
        {
            best = smaller;
        }
    }
    if best == original {
        return None;
    }
    // What has been found is worth this one run beyond the time allowed.
    trials.deadline = Instant::now() + Duration::from_secs(60);
    let (text, case) = plan::inline_case(&best.0, &best.1)?;
    let failure = same_way(trials.afresh(&[&case], false))?;
    Some((text, CaseResult::new(case, Outcome::Failed(failure))))
}
