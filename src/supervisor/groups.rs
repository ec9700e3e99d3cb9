//! Sorts failures into groups that look like they have one cause.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use crate::model::{
    Call, Case, CaseResult, Failure, Memory, Op, Program, Symptom, byte_size, counted,
};

const GROUPS_KEPT: usize = 100;
const MEMBERS_KEPT: usize = 50;
/// Counts alone can be a million different traits.
const TRAITS_COUNTED: usize = 10_000;
/// A shared trait is worth saying if chance would give it less often than this.
const CHANCE: f64 = 0.02;
/// Sizes further apart than this factor are no band.
const WIDEST_BAND: u64 = 4;

const SCALING: &str = "op avg or PreMulSum";

pub struct Group {
    pub signature: String,
    pub cases: u64,
    pub first: CaseResult,
    /// What its workers had run before the first.
    pub history: Vec<Case>,
    /// Some of the others.
    pub others: Vec<Case>,
    shared: Vec<String>,
    /// Of the calls that failed.
    sizes: RangeInclusive<u64>,
}

#[derive(Default)]
pub struct Groups {
    pub groups: Vec<Group>,
    executed: u64,
    executed_with: HashMap<String, u64>,
    /// By the size of their first call.
    executed_by_size: BTreeMap<u64, u64>,
}

impl Groups {
    pub fn note_executed(&mut self, case: &Case) {
        self.executed += 1;
        let calls: Vec<&Call> = case.program().into_iter().flat_map(Program::calls).collect();
        let size = calls.first().map_or(0, |call| size_of_call(call));
        if self.executed_by_size.len() < TRAITS_COUNTED || self.executed_by_size.contains_key(&size)
        {
            *self.executed_by_size.entry(size).or_default() += 1;
        }
        for name in traits(case, &calls) {
            if self.executed_with.len() < TRAITS_COUNTED || self.executed_with.contains_key(&name) {
                *self.executed_with.entry(name).or_default() += 1;
            }
        }
    }

    pub fn note_failure(&mut self, result: &CaseResult, failure: &Failure, history: Vec<Case>) {
        let calls = suspect_calls(&result.case, failure);
        let (signature, own) = (failure.signature(), traits(&result.case, &calls));
        let sizes = || calls.iter().map(|call| size_of_call(call));
        let (least, most) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
        if let Some(group) = self.groups.iter_mut().find(|group| group.signature == signature) {
            group.cases += 1;
            group.shared.retain(|name| own.contains(name));
            group.sizes = least.min(*group.sizes.start())..=most.max(*group.sizes.end());
            if group.others.len() < MEMBERS_KEPT {
                group.others.push(result.case.clone());
            }
        } else if self.groups.len() < GROUPS_KEPT {
            let (first, others) = (result.clone(), Vec::new());
            self.groups.push(Group {
                signature,
                cases: 1,
                first,
                history,
                others,
                shared: own,
                sizes: least..=most,
            });
        }
    }

    /// What the group's cases share, beyond what chance and the choice of cases explain.
    pub fn common(&self, group: &Group) -> Vec<String> {
        let is_telling = |name: &&String| {
            let share = self
                .executed_with
                .get(*name)
                .map_or(0.0, |&with| with as f64 / self.executed as f64);
            share.powf(group.cases as f64 - 1.0) < CHANCE
        };
        let has_one_op = group.shared.iter().any(|name| name.starts_with("op ") && name != SCALING);
        let adds_something = |name: &&String| *name != SCALING || !has_one_op;
        let shared = group.shared.iter().filter(is_telling).filter(adds_something).cloned();
        shared.chain(self.size_band(group)).collect()
    }

    /// Libraries choose their algorithm and protocol by size.
    fn size_band(&self, group: &Group) -> Option<String> {
        let (&least, &most) = (group.sizes.start(), group.sizes.end());
        let inside: u64 = self.executed_by_size.range(least..=most).map(|(_, cases)| cases).sum();
        let (share, cases) = (inside as f64 / self.executed as f64, group.cases as f64);
        let has_one_count = group.shared.iter().any(|name| name.starts_with("count "));
        let is_band = !has_one_count && least < most && most / WIDEST_BAND <= least;
        (is_band && cases * share.powf(cases - 1.0) < CHANCE)
            .then(|| format!("a count of {} to {}", byte_size(least), byte_size(most)))
    }
}

fn size_of_call(call: &Call) -> u64 {
    call.count * call.datatype.bytes()
}

/// Those whose data was wrong; for other failures, all.
fn suspect_calls<'a>(case: &'a Case, failure: &Failure) -> Vec<&'a Call> {
    let wrong = failure.causes().flat_map(|(_, symptom)| match symptom {
        Symptom::WrongData(wrong) => &wrong[..],
        _ => &[],
    });
    let wrong: Vec<u32> = wrong.map(|data| data.call).collect();
    let calls = (0..).zip(case.program().into_iter().flat_map(Program::calls));
    calls
        .filter(|(index, _)| wrong.is_empty() || wrong.contains(index))
        .map(|(_, call)| call)
        .collect()
}

fn traits(case: &Case, calls: &[&Call]) -> Vec<String> {
    let layout = &case.layout;
    let mut traits: Vec<String> = calls.iter().flat_map(|call| call_traits(call)).collect();
    if calls.len() > 1 {
        traits.sort();
        traits.dedup();
    }
    traits.extend(case.program().into_iter().flat_map(program_traits));
    traits.extend([counted(layout.ranks.into(), "rank"), format!("mode {}", layout.mode)]);
    traits.extend((!layout.blocking).then(|| "a non-blocking communicator".to_owned()));
    traits.extend(layout.env.iter().map(|(name, value)| format!("{name}={value}")));
    traits
}

fn program_traits(program: &Program) -> Vec<String> {
    let flags = [
        (program.groups.iter().any(|group| group.graph), "a graph"),
        (program.groups.iter().any(|group| group.calls.len() > 1), "a group of calls"),
        (program.repeats > 1, "repeats"),
        (program.ordered, "input written on the stream"),
        (program.late.is_some(), "a late rank"),
        (program.split.is_some(), "a split"),
    ];
    let mut traits = holding(&flags);
    traits.extend((program.memory != Memory::Device).then(|| format!("{} memory", program.memory)));
    traits
}

fn call_traits(call: &Call) -> Vec<String> {
    let collective = call.collective;
    let mut traits = vec![format!("collective {collective}"), format!("type {}", call.datatype)];
    traits.extend(collective.reduces().then(|| format!("op {}", call.op)));
    traits.push(format!("count {}", call.count));
    traits.extend(collective.has_root().then(|| format!("root {}", call.root)));
    traits.extend(holding(&[
        (call.datatype.is_fp8(), "an fp8 type"),
        (call.op == Op::Avg || call.op.is_premul(), SCALING),
        (call.count % 2 == 1, "an odd count"),
        (call.in_place, "in-place buffers"),
        (!call.in_place && collective.has_placement(), "out-of-place buffers"),
        (call.input_offset > 0, "a misaligned input"),
        (call.output_offset > 0, "a misaligned output"),
        (call.stream > 0, "several streams"),
        (call.inexact, "inexact floats"),
    ]));
    traits
}

fn holding(flags: &[(bool, &str)]) -> Vec<String> {
    flags.iter().filter(|(holds, _)| *holds).map(|(_, name)| (*name).to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::*;

    #[test]
    fn a_group_names_what_sets_its_cases_apart() {
        let mut groups = Groups::default();
        let failure = Failure::without_workers(Phase::Wait, Symptom::Hung);
        for (ranks, &op, &datatype) in (1..4)
            .flat_map(|ranks| Op::ALL.iter().map(move |op| (ranks, op)))
            .flat_map(|(ranks, op)| Datatype::ALL.iter().map(move |datatype| (ranks, op, datatype)))
        {
            let call = Call { op, datatype, ..Call::new(Collective::AllReduce) };
            let layout = Layout::new(Mode::Single, ranks).into();
            let work = Work::Program(Program::single(call));
            let case =
                Case { id: String::new(), layout, requires: Default::default(), work, round: 0 };
            groups.note_executed(&case);
            if (ranks, op) == (1, Op::Avg) {
                groups.note_failure(&CaseResult::new(case, Outcome::Passed), &failure, Vec::new());
            }
        }
        assert_eq!(groups.groups[0].cases, 12);
        assert_eq!(groups.common(&groups.groups[0]), ["op avg", "1 rank"]);
    }
}
