//! What became of one case on its workers, before the user's expectations are applied.

use std::collections::BTreeSet;

use crate::model::{Case, Choice, Failure, Measurement};
use crate::supervisor::placement::Placement;
use crate::supervisor::skip::choices;
use crate::wire::Pass;

#[derive(Default)]
pub struct Observed {
    pub failure: Option<Failure>,
    /// Why the case, though nothing failed, did not take the path that it is for.
    pub unproven: Option<String>,
    pub measurement: Option<Measurement>,
    pub warnings: Vec<String>,
    pub choices: BTreeSet<Choice>,
}

impl Observed {
    /// The workers got through the case, which may still have failed.
    pub fn in_pass(pass: Pass, case: &Case, placement: Option<&Placement>) -> Self {
        let (call, ranks) = (case.program().and_then(|it| it.calls().next()), case.layout.ranks);
        let measurement = call.and_then(|call| Measurement::of(call, ranks, &pass.laps));
        let Some(mut failure) = pass.failure(ranks) else {
            let of_choice = || choices::unproven(case, placement?, &pass.choices);
            let (unproven, warnings) =
                (pass.unproven.or_else(of_choice), Vec::from_iter(pass.warnings));
            return Self { failure: None, unproven, measurement, warnings, choices: pass.choices };
        };
        let sites = placement.into_iter().flat_map(|placement| &placement.sites);
        failure.ranks.iter_mut().zip(sites).for_each(|(rank, site)| rank.site = Some(site.clone()));
        Self { failure: Some(failure), measurement, choices: pass.choices, ..Self::default() }
    }

    /// The workers are gone.
    pub fn in_failure(mut failure: Failure, placement: Option<&Placement>) -> Self {
        failure.notes.extend(placement.and_then(|placement| placement.caveat(&failure)));
        Self { failure: Some(failure), ..Self::default() }
    }
}
