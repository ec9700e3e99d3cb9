//! Every call must leave a trace that a check can see, or a library that skipped it would pass.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::model::{Collective, Op, Program};
use crate::program::{At, Effect, Flaw, Flow, Ranges, Reduction, Shift, Source, Term, Touch};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trace {
    /// It writes only what is there already.
    None,
    Overwritten,
    Seen,
}

pub fn check(program: &Program, flow: &Flow) -> Result<(), Flaw> {
    let changes = changes(program, flow);
    let effects = Vec::from_iter(flow.effects.iter().zip(changes));
    // Going backwards: the elements whose present values no check will see. The last one sees all.
    let mut unseen = HashMap::<(u32, usize), Ranges<()>>::new();
    let mut traces = BTreeMap::new();
    let together = |a: &(&Effect, bool), b: &(&Effect, bool)| {
        (a.0.moment, a.0.operation) == (b.0.moment, b.0.operation)
    };
    for operation in effects.chunk_by(together).rev() {
        let (mut is_needed, mut best) = (false, None);
        for &(effect, changes) in
            operation.iter().filter(|(it, _)| matches!(it.touch, Touch::Write(_)))
        {
            let unseen = unseen.entry((effect.rank, effect.buffer)).or_default();
            let is_seen = unseen.within(effect.elements.clone()).any(|(_, it)| it.is_none());
            unseen.set(effect.elements.clone(), Some(()));
            is_needed |= is_seen;
            let trace = if !changes {
                Trace::None
            } else if is_seen {
                Trace::Seen
            } else {
                Trace::Overwritten
            };
            if let At::Call(call) = effect.at {
                let (_, best) = best.get_or_insert(((effect.moment, call), trace));
                *best = trace.max(*best);
            }
        }
        for (effect, _) in operation {
            // A put's data arrives later, with the wait.
            let is_put = matches!(effect.at, At::Call(call) if program.calls[call].is_one_sided());
            if effect.touch == Touch::Check
                || (effect.touch == Touch::Read && (is_needed || is_put))
            {
                unseen
                    .entry((effect.rank, effect.buffer))
                    .or_default()
                    .set(effect.elements.clone(), None);
            }
        }
        if let Some((call, trace)) = best {
            traces.insert(call, trace.max(traces.get(&call).copied().unwrap_or(trace)));
        }
    }
    traces.into_iter().try_for_each(|((_, index), trace)| {
        let call = &program.calls[index];
        let is_idle_by_nature = call.is_in_place() && flow.teams.largest(call.comm) == 1;
        let why = match trace {
            _ if call.collective == Collective::Barrier || call.is_lost => return Ok(()),
            Trace::None if !is_idle_by_nature => {
                "its output holds that very data already; `fill` its input anew first"
            }
            Trace::Overwritten => "it is overwritten before any step reads it; add a `check`",
            Trace::None | Trace::Seen => return Ok(()),
        };
        At::Call(index)
            .flaw(format!("nothing could observe the result of this {}: {why}", call.name()))
    })
}

/// For each effect, whether it is a write that changes what is there.
fn changes(program: &Program, flow: &Flow) -> Vec<bool> {
    let mut contents = HashMap::<(u32, usize), Ranges<Source>>::new();
    let mut neighbour = None;
    let changes = |effect: &Effect| {
        let (Touch::Write(new) | Touch::Preset(new)) = effect.touch else { return false };
        let contents = contents.entry((effect.rank, effect.buffer)).or_default();
        let mut is_same = contents.within(effect.elements.clone()).all(|(range, old)| {
            let new = new.shifted(range.start - effect.elements.start);
            old.is_some_and(|old| {
                (old.first == new.first && is_same(program, flow, old.term, new.term))
                    || chooses_again(program, flow, old, new)
            })
        });
        // In place, seeded pieces stay where they are, so only ranks that differ gain anything.
        if let At::Call(call) = effect.at
            && program.calls[call].has_seeded_counts()
            && program.calls[call].is_in_place()
        {
            let old = Vec::from_iter(contents.within(effect.elements.clone()));
            is_same = neighbour.as_ref().is_none_or(|(of, other)| *of != new || *other == old);
            neighbour = Some((new, old));
        }
        contents.set(effect.elements.clone(), Some(new));
        !is_same
    };
    flow.effects.iter().map(changes).collect()
}

fn is_same(program: &Program, flow: &Flow, old: Term, new: Term) -> bool {
    let value = |number: usize| {
        let it = &flow.recipes.reductions[number];
        let call = &program.calls[it.call];
        (
            call.op,
            (call.op == Op::PreMulHost).then_some(call.id),
            &it.inputs,
            &it.biases,
            &it.scalars,
        )
    };
    match (old, new) {
        (Term::Reduced(old), Term::Reduced(new)) => value(old) == value(new),
        _ => old == new,
    }
}

/// Whether `new` is a maximum or a minimum of no more than `old` was chosen from, as when all ranks
/// hold the same data. A reduction on one rank chooses too, unless it has a scalar.
fn chooses_again(program: &Program, flow: &Flow, old: Source, new: Source) -> bool {
    let reduction = |source: Source| match source.term {
        Term::Reduced(number) => Some(&flow.recipes.reductions[number]),
        _ => None,
    };
    // A reduction that is not folded has a value of its own from each rank.
    let Some(outer) = reduction(new).filter(|it| it.is_folded || it.inputs.len() == 1) else {
        return false;
    };
    let chooses = |it: &&Reduction| {
        let op = program.calls[it.call].op;
        let is_alike = matches!(op, Op::Min | Op::Max) && op == program.calls[outer.call].op;
        it.biases.is_empty() && (is_alike || (!op.is_premul() && it.inputs.len() == 1))
    };
    let choices = |source: Source| {
        let (mut met, mut open) = (HashSet::from([source]), vec![source]);
        while let Some(next) = open.pop() {
            let Some(inner) = reduction(next).filter(chooses) else { continue };
            let by = next.first.wrapping_sub(inner.inputs[0].first);
            open.extend(inner.inputs.iter().map(|it| it.shifted(by)).filter(|&it| met.insert(it)));
        }
        met.retain(|&it| reduction(it).filter(chooses).is_none());
        met
    };
    choices(old) == choices(new)
}
