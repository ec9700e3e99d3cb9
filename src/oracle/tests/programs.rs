//! Whole programs of steps: a sound library passes them, and one that skips a call does not.

use super::*;
use crate::program::{generate, test_inline, validate};

/// The naive library is slow, so counts are cut to this.
const MOST_ELEMENTS: u64 = 70;
/// With fewer elements, a skipped call can leave the right values by chance.
const TELLING_ELEMENTS: u64 = 32;

fn programs() -> impl Iterator<Item = (Arc<Program>, u32)> {
    (0..800).filter_map(|key| {
        let ranks = [1, 2, 3, 4, 5][key as usize % 5];
        let mut program = generate(key, ranks);
        for call in &mut program.calls {
            // The naive library has no arithmetic for infinities; `edges.rs` has.
            call.edges = false;
            let counts = call.table.iter_mut().flatten().chain([&mut call.count]);
            counts.for_each(|count| *count = MOST_ELEMENTS.min(*count));
        }
        for step in &mut program.steps {
            if let Action::Copy { count: Some(count), .. } = &mut step.action {
                *count = MOST_ELEMENTS.min(*count);
            }
        }
        validate(&program, ranks).is_ok().then(|| (program.into(), ranks))
    })
}

fn text_of(program: &Program, ranks: u32) -> String {
    test_inline(&Layout::new(Mode::Threads, ranks), program)
}

/// The world after the last check.
fn after(program: &Arc<Program>, ranks: u32, scene: Scene, skipped: Option<usize>) -> World {
    let mut world = World { skipped, ..World::new(program.clone(), ranks, scene) };
    world.run();
    world.wrong.extend(world.ranks.iter().flat_map(|rank| rank.verdict().wrong));
    world
}

#[test]
fn a_naive_library_passes_generated_programs() {
    let kinds: [fn(&World) -> bool; 7] = [
        |it| it.program.has_graph(),
        |it| it.program.has(|action| matches!(action, Action::Copy { .. })),
        |it| it.program.has(|action| matches!(action, Action::Check { .. })),
        |it| it.program.calls().any(|call| call.is_half() && call.comm != WORLD),
        |it| it.program.calls().any(|call| !call.table.is_empty()),
        |it| it.ranks[0].image.data.flow.recipes.reductions.iter().any(|it| it.is_folded),
        |it| {
            let calls = &it.program.calls;
            calls.windows(2).any(|pair| pair[0].output.is_some() && pair[0].output == pair[1].input)
        },
    ];
    let mut met = [0; 7];
    for (key, (program, ranks)) in (0..).zip(programs()) {
        let fp8 = Fp8Encoding::ALL[key as usize % 2];
        let world = after(&program, ranks, Scene { key, repetition: key as u32 % 3, fp8 }, None);
        assert_eq!(world.wrong, [], "key {key}: {}", text_of(&program, ranks));
        met.iter_mut().zip(kinds).for_each(|(met, kind)| *met += u32::from(kind(&world)));
    }
    assert!(met.iter().all(|&programs| programs >= 10), "{met:?}");
}

#[test]
fn a_library_that_skips_any_one_call_fails() {
    let (mut trials, mut unnoticed) = (0, Vec::new());
    for (program, ranks) in programs() {
        let sound = after(&program, ranks, scene(0), None);
        for (place, &(index, elements)) in sound.made.iter().enumerate() {
            let call = &program.calls[index];
            let is_alone = sound.ranks[0].image.data.flow.teams.largest(call.comm) == 1;
            let is_idle =
                call.collective == Collective::Barrier || (call.is_in_place() && is_alone);
            if elements == 0 || is_idle {
                continue;
            }
            trials += 1;
            let is_telling = call.count >= TELLING_ELEMENTS && !call.collective.has_shape();
            let fails = |key| !after(&program, ranks, scene(key), Some(place)).wrong.is_empty();
            if !(0..if is_telling { 1 } else { 16 }).any(fails) {
                unnoticed.push(format!("call {index} of {}", text_of(&program, ranks)));
            }
        }
    }
    unnoticed.sort_by_key(String::len);
    assert!(unnoticed.is_empty(), "{}", unnoticed.join("\n\n"));
    assert!(trials > 2000, "{trials}");
}

#[test]
fn every_type_folds_under_every_plain_op() {
    use Op::*;
    for (&datatype, &fp8) in
        Datatype::ALL.iter().flat_map(|it| [it; 2].into_iter().zip(Fp8Encoding::ALL))
    {
        for ops in [[Sum, Max], [Prod, Min]] {
            let calls = ops.map(|op| call(Collective::AllReduce, datatype, op, 200));
            let mut program = group_of(calls.to_vec()).lower(3);
            program.calls[1].input = program.calls[0].input;
            let world = after(&program.into(), 3, Scene { fp8, ..scene(0) }, None);
            assert!(world.ranks[0].image.data.flow.recipes.reductions[0].is_folded);
            assert_eq!(world.wrong, [], "{datatype} {fp8} {ops:?}");
        }
    }
}
