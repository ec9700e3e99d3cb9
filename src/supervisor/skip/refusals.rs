//! Algorithms and calls that a library does not offer. Each refusal costs a set of workers, so those of a
//! layout are remembered.

use std::collections::BTreeSet;

use crate::model::{Case, CaseResult, Collective, Datatype, Op, Outcome, set_of};

pub const NOT_OFFERED: &str = "the library does not offer this algorithm and protocol here";
pub const NO_ONE_SIDED: &str = "the library offers no one-sided calls on this layout";
/// After this many refused types and ops of a collective and no pass, only its plainest is tried.
const ENOUGH: usize = 3;

/// What an algorithm's availability depends on. The number is that of the communicator.
type Kind = (Collective, usize, Datatype, Op);

fn kinds(case: &Case) -> BTreeSet<Kind> {
    let calls = case.program().into_iter().flat_map(|program| program.calls());
    let calls = calls.filter(|call| call.count > 0);
    set_of(calls.map(|call| (call.collective, call.comm, call.datatype, call.op)))
}

#[derive(Default)]
pub struct Refusals {
    refused: Vec<BTreeSet<Kind>>,
    passed: BTreeSet<(Collective, usize)>,
    lacks_one_sided: bool,
    /// Why no further case can run.
    of_all: Option<String>,
}

impl Refusals {
    pub fn note(&mut self, result: &CaseResult) {
        let kinds = kinds(&result.case);
        match &result.outcome {
            Outcome::Skipped(reason) if reason == NOT_OFFERED && !kinds.is_empty() => {
                self.refused.push(kinds);
            }
            Outcome::Skipped(reason) if super::msccl::ends_layout(reason) => {
                self.of_all = Some(reason.clone())
            }
            Outcome::Skipped(reason) if reason == NO_ONE_SIDED => self.lacks_one_sided = true,
            Outcome::Passed => self.passed.extend(kinds.iter().map(|kind| (kind.0, kind.1))),
            _ => {}
        }
    }

    pub fn check(&self, case: &Case) -> Result<(), String> {
        if let Some(reason) = &self.of_all {
            return Err(reason.clone());
        }
        if self.lacks_one_sided
            && case.program().is_some_and(|it| it.calls().any(|call| call.is_one_sided()))
        {
            return Err(NO_ONE_SIDED.to_owned());
        }
        if self.refused.is_empty() {
            return Ok(());
        }
        let kinds = kinds(case);
        if self.refused.iter().any(|refused| refused.is_subset(&kinds)) {
            return Err(NOT_OFFERED.to_owned());
        }
        match kinds.into_iter().find(|&kind| self.is_hopeless(kind)) {
            Some((collective, ..)) => Err(format!(
                "the library refused this algorithm and protocol for every {collective} tried"
            )),
            None => Ok(()),
        }
    }

    fn is_hopeless(&self, kind @ (collective, comm, ..): Kind) -> bool {
        let plainest = (collective, comm, Datatype::F32, Op::Sum);
        let alone = self.refused.iter().filter(|kinds| kinds.len() == 1).flatten();
        let refused: Vec<_> = alone.filter(|own| (own.0, own.1) == (collective, comm)).collect();
        !self.passed.contains(&(collective, comm))
            && (refused.contains(&&plainest) || (refused.len() >= ENOUGH && kind != plainest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ALGORITHM_VARIABLE, Call, Layout, Mode, Work};
    use crate::program::Outline;

    fn case(choice: &str, collective: Collective, datatype: Datatype) -> Case {
        let mut layout = Layout::new(Mode::Threads, 2);
        layout.env.insert(ALGORITHM_VARIABLE.into(), choice.into());
        let call = Call { datatype, ..Call::new(collective) };
        let work = Work::Program(Outline::single(call).lower(2).into());
        Case {
            id: "A.B/x".into(),
            layout: layout.into(),
            requires: Default::default(),
            work,
            round: 0,
        }
    }

    #[test]
    fn refused_types_do_not_rule_out_the_plainest() {
        let (mut refusals, sum) =
            (Refusals::default(), |of| case("nvls", Collective::AllReduce, of));
        for datatype in [Datatype::I8, Datatype::U8, Datatype::F64] {
            assert_eq!(refusals.check(&sum(datatype)), Ok(()));
            refusals.note(&CaseResult::new(sum(datatype), Outcome::Skipped(NOT_OFFERED.into())));
        }
        assert!(refusals.check(&sum(Datatype::I32)).is_err());
        assert_eq!(refusals.check(&sum(Datatype::F32)), Ok(()));
        assert_eq!(refusals.check(&case("nvls", Collective::AllGather, Datatype::I8)), Ok(()));
        refusals.note(&CaseResult::new(sum(Datatype::F32), Outcome::Passed));
        assert_eq!(refusals.check(&sum(Datatype::I32)), Ok(()));
        assert!(refusals.check(&sum(Datatype::I8)).is_err());
    }
}
