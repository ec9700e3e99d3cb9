//! Finds a smaller case that fails in the same way.
//!
//! A case that passes costs microseconds and one that fails costs new workers. So each step tries
//! its candidates from the simplest up, and takes the first that fails.

use std::time::{Duration, Instant};

use super::trial::{Trial, Trials};
use crate::model::{
    Call, Case, CaseResult, Datatype, Group, Init, Layout, Memory, Op, Outcome, Program, Scope,
};
use crate::plan;

type Candidate = (Layout, Program);

/// Fewer ranks come last, as every candidate there needs new workers.
const STEPS: [fn(&Candidate) -> Vec<Candidate>; 4] =
    [fewer_calls, plainer, smaller_counts, fewer_ranks];

/// The result has been seen to fail alone, on new workers.
pub fn shrink(trials: &mut Trials, case: &Case, signature: &str) -> Option<(String, CaseResult)> {
    let original = ((*case.layout).clone(), case.program()?.clone());
    let same_way = |trial| match trial {
        Trial::Failed(failure) if failure.signature() == signature => Some(failure),
        _ => None,
    };
    let mut best = original.clone();
    for step in STEPS {
        while let Some(smaller) =
            step(&best).into_iter().filter(|smaller| *smaller != best).find(|(layout, program)| {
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

fn fewer_calls((layout, program): &Candidate) -> Vec<Candidate> {
    let keeping = |keep: &dyn Fn(usize) -> bool| {
        let mut indices = 0..;
        let mut kept = |_: &&Call| indices.next().is_some_and(keep);
        let groups = program.groups.iter().map(|group| Group {
            calls: group.calls.iter().filter(&mut kept).cloned().collect(),
            graph: group.graph,
        });
        let groups = groups.filter(|group| !group.calls.is_empty()).collect();
        (layout.clone(), Program { groups, ..program.clone() })
    };
    let calls = program.calls().count();
    if calls == 1 {
        return Vec::new();
    }
    let alone = (0..calls).map(|only| keeping(&|index| index == only));
    let halves = [keeping(&|index| index < calls / 2), keeping(&|index| index >= calls / 2)];
    alone.chain(halves).chain((0..calls).map(|gone| keeping(&|index| index != gone))).collect()
}

fn each_call(program: &mut Program, change: impl Fn(&mut Call)) {
    program.groups.iter_mut().flat_map(|group| &mut group.calls).for_each(change);
}

/// All conditions dropped, then all but one, then one at a time.
fn plainer((layout, program): &Candidate) -> Vec<Candidate> {
    const DROPS: [fn(&mut Program); 16] = [
        |program| program.groups.iter_mut().for_each(|group| group.graph = false),
        |program| program.repeats = 1,
        |program| (program.memory, program.register) = (Memory::Device, false),
        |program| each_call(program, |call| call.bias = false),
        |program| each_call(program, |call| call.zeros = 0),
        |program| program.ordered = false,
        |program| program.late = None,
        |program| {
            program.split = None;
            each_call(program, |call| call.scope = Scope::Parent);
        },
        |program| each_call(program, |call| call.stream = 0),
        |program| each_call(program, |call| call.input_offset = 0),
        |program| each_call(program, |call| call.output_offset = 0),
        |program| each_call(program, |call| call.in_place = false),
        |program| each_call(program, |call| call.null_unused = false),
        |program| each_call(program, |call| (call.root, call.peer) = (0, None)),
        |program| each_call(program, |call| call.op = Op::Sum),
        |program| {
            each_call(program, |call| {
                call.datatype = if call.collective == crate::model::Collective::Barrier {
                    call.datatype
                } else {
                    Datatype::F32
                }
            })
        },
    ];
    let dropping = |chosen: &dyn Fn(usize) -> bool| {
        let mut plainer = program.clone();
        (0..)
            .zip(DROPS)
            .filter(|(index, _)| chosen(*index))
            .for_each(|(_, drop)| drop(&mut plainer));
        (layout.clone(), plainer)
    };
    let indices = 0..DROPS.len();
    let all_but_one = indices.clone().map(|kept| dropping(&|index| index != kept));
    let all_but_the_kernel = dropping(&|index| index < DROPS.len() - 2);
    let one = indices.map(|gone| dropping(&|index| index == gone));
    let mut candidates = vec![dropping(&|_| true)];
    for candidate in all_but_one.chain([all_but_the_kernel]).chain(one) {
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    candidates
}

/// Counts around each power of two, and those that keep the original's remainder.
fn smaller_counts((layout, program): &Candidate) -> Vec<Candidate> {
    let largest = program.calls().map(|call| call.count).max().unwrap_or(0);
    let powers = (0..u64::BITS - 1).map(|bits| 1u64 << bits).take_while(|&power| power <= largest);
    let mut counts: Vec<u64> =
        powers.flat_map(|power| [power - 1, power, power + 1, power + largest % power]).collect();
    counts.retain(|&count| (1..largest).contains(&count));
    counts.sort();
    counts.dedup();
    let capped = |most: u64| {
        let mut smaller = program.clone();
        each_call(&mut smaller, |call| call.count = call.count.min(most));
        (layout.clone(), smaller)
    };
    counts.into_iter().map(capped).collect()
}

fn fewer_ranks((layout, program): &Candidate) -> Vec<Candidate> {
    let with = |ranks: u32| {
        let mut smaller = program.clone();
        each_call(&mut smaller, |call| {
            (call.root, call.peer) =
                (call.root.min(ranks - 1), call.peer.map(|peer| peer.min(ranks - 1)));
        });
        let init = if ranks > 1 { layout.init } else { Init::PerRank };
        (Layout { ranks, ranks_per_gpu: 1, init, ..layout.clone() }, smaller)
    };
    [1, 2, 3, layout.ranks / 2]
        .into_iter()
        .filter(|ranks| (1..layout.ranks).contains(ranks))
        .map(with)
        .collect()
}
