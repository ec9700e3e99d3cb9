use super::*;
use crate::oracle::Piece;

fn random_call(collective: Collective, ranks: u32, random: &mut Random) -> Call {
    let mut call = Call::new(collective);
    if collective != Collective::Barrier {
        call.datatype = random.pick(Datatype::ALL);
        call.op = random.pick(Op::ALL);
        call.count = random.pick(&[0, 1, 2, 7, 33, 600]);
    }
    Call {
        root: random.below(ranks as usize) as u32,
        peer: random.pick(&[None, Some(0), Some(ranks - 1)]),
        shape: random.pick(Shape::ALL),
        in_place: random.pick(&[false, true]),
        null_unused: random.pick(&[false, true]),
        input_offset: random.pick(&[0, 1, 3, 300]),
        output_offset: random.pick(&[0, 1, 2]),
        inexact: random.pick(&[false, true]),
        scope: random.pick(Scope::ALL),
        ..call
    }
}

fn random_world(seed: u64) -> World {
    let mut random = Random(seed);
    let ranks = random.pick(&[1, 2, 3, 4, 5, 8]);
    let calls = (0..1 + random.below(3))
        .map(|_| random_call(random.pick(Collective::ALL), ranks, &mut random))
        .collect();
    let split = Some(random.pick(Split::ALL));
    let program = Program { split, ..Program::of(vec![Group { calls, graph: false }]) };
    World::new(program, Scene { fp8: random.pick(Fp8Encoding::ALL), ..scene(0, ranks, seed) })
}

#[test]
fn a_naive_library_passes_random_programs() {
    for seed in 0..1500 {
        let mut world = random_world(seed);
        world.run();
        for rank in &world.ranks {
            assert_eq!(rank.verdict().wrong, [], "{:?}", world.program);
        }
    }
}

#[test]
fn layout_is_the_same_on_every_rank_and_in_every_repetition() {
    for seed in 0..500 {
        let World { program, ranks, .. } = random_world(seed);
        let first = &ranks[0].image;
        let again = Scene { repetition: 1, ..scene(0, ranks.len() as u32, seed) };
        let again = Image::new(&program, again);
        let mut end = 0;
        for (index, call) in program.calls().enumerate() {
            let region = first.region(index);
            assert!(region.start == end && region.end.is_multiple_of(4096));
            end = region.end;
            let places = |image: &Image| {
                let Arguments { input, output, sends, receives, .. } =
                    image.arguments(index)?.clone();
                Some((input, output, sends, receives))
            };
            assert_eq!(places(first), places(&again));
            assert!(ranks.iter().all(|rank| rank.image.region(index) == region));
            let arguments = || ranks.iter().filter_map(|rank| rank.image.arguments(index));
            if !call.in_place && call.collective != Collective::LegacyBroadcast {
                let same = |offsets: Vec<u64>, misalignment: u32| {
                    let misalignment = u64::from(misalignment) * call.datatype.bytes();
                    offsets.iter().all(|&it| it == offsets[0] && (it - misalignment) % 256 == 0)
                };
                assert!(same(arguments().filter_map(|it| it.input).collect(), call.input_offset));
                assert!(same(arguments().filter_map(|it| it.output).collect(), call.output_offset));
            }
        }
        assert_eq!(end, first.bytes());
        for segment in ranks.iter().flat_map(|rank| &rank.image.segments) {
            if matches!(segment.zone.role, BufferRole::GuardBefore | BufferRole::GuardAfter) {
                assert!(segment.bytes.end - segment.bytes.start >= 1024);
            }
        }
    }
}

#[test]
fn in_place_pointers_follow_the_api() {
    use Collective::*;
    for (collective, input_after_output) in [
        (AllReduce, 0),
        (Broadcast, 0),
        (AllGather, 80),
        (Gather, 80),
        (ReduceScatter, -80),
        (Scatter, -80),
    ] {
        let call = Call { in_place: true, root: 2, ..call(collective, Datatype::F32, Op::Sum, 10) };
        let world = World::of(&call, 3, 0);
        let Arguments { input, output, .. } = world.ranks[2].arguments(0);
        assert_eq!(input.unwrap() as i64 - output.unwrap() as i64, input_after_output);
    }
}

#[test]
fn only_ignored_buffers_are_null() {
    use Collective::*;
    for &collective in Collective::ALL {
        let world = World::of(&Call { null_unused: true, ..Call::new(collective) }, 2, 0);
        let nulls = |rank: usize| {
            let Arguments { input, output, .. } = world.ranks[rank].arguments(0);
            (input.is_none(), output.is_none())
        };
        assert_eq!(nulls(0), (false, false));
        let wanted =
            (matches!(collective, Broadcast | Scatter), matches!(collective, Reduce | Gather));
        assert_eq!(nulls(1), wanted);
    }
}

#[test]
fn flipping_any_byte_of_the_arena_fails() {
    let mut random = Random(7);
    for &collective in Collective::ALL {
        for in_place in [false, true] {
            // With 4 ranks and no inexact sum, nothing has a tolerance.
            let call = Call { in_place, inexact: false, ..random_call(collective, 4, &mut random) };
            let mut world = World::of(&Call { count: 9, ..call }, 4, 3);
            world.run();
            let rank = &mut world.ranks[random.below(4)];
            for offset in 0..rank.arena.len() {
                rank.arena[offset] ^= 1 << (offset % 8);
                let (page, mut findings) = (offset / 4096 * 4096, Findings::default());
                rank.image.check(page as u64, &rank.arena[page..][..4096], &mut findings);
                assert_eq!(findings.tallies.len(), 1, "{:?} at {offset}", world.program);
                rank.arena[offset] ^= 1 << (offset % 8);
            }
        }
    }
}

#[test]
fn ragged_layouts_have_empty_pieces_gaps_and_either_order() {
    let world = World::of(&call(Collective::AllToAllV, Datatype::I8, Op::Sum, 50), 8, 0);
    let pieces: Vec<_> = world.ranks.iter().flat_map(|it| it.arguments(0).sends.clone()).collect();
    assert!(pieces.iter().any(|it| it.count == 0) && pieces.iter().any(|it| it.count == 50));
    let mut neighbours = pieces.chunks(8).flat_map(|sends| sends.windows(2));
    assert!(neighbours.any(|pair| pair[1].offset > pair[0].offset + pair[0].count));
    let is_ascending = |sends: &[Piece]| sends.is_sorted_by_key(|piece| piece.offset);
    let ascending = pieces.chunks(8).filter(|sends| is_ascending(sends)).count();
    assert!((1..8).contains(&ascending), "{ascending}");
}

#[test]
fn chunks_and_threads_do_not_change_the_data_or_the_verdict() {
    let call = call(Collective::AllReduce, Datatype::Bf16, Op::Avg, 1_100_003);
    let mut world = World::of(&Call { output_offset: 1, ..call }, 3, 0);
    let rank = &mut world.ranks[1];
    let mut paged = vec![0; rank.arena.len()];
    for (page, offset) in paged.chunks_mut(4096).zip((0..).step_by(4096)) {
        rank.image.fill(offset, page);
    }
    assert!(paged == rank.arena);

    let output = rank.arguments(0).output.unwrap() as usize;
    for right in [1000..300_000, 900_000..900_002, 2_000_000..2_100_000] {
        rank.arena[output..][right].iter_mut().for_each(|byte| *byte ^= 0xa5);
    }
    let mut findings = Findings::default();
    for (chunk, offset) in rank.arena.chunks(3 * 4096).zip((0..).step_by(3 * 4096)) {
        rank.image.check(offset, chunk, &mut findings);
    }
    let verdict = rank.image.verdict(findings, None);
    assert_eq!(verdict, rank.verdict());
    let WrongData { ranges, wrong, last_index, strip, .. } = &verdict.wrong[0];
    assert_eq!(*ranges, [0..500, 150_000..450_000, 450_001..1_000_000, 1_050_000..1_100_003]);
    assert_eq!((*wrong, *last_index, *strip), (900_502, 1_100_002, 0xe7ff_ffff_ffff_ff01));
}

#[test]
fn indices_above_two_to_the_32_are_filled_checked_and_reported() {
    let index = (5 << 32) + 4096;
    let call = call(Collective::AllReduce, Datatype::U8, Op::Sum, 6 << 32);
    let images = [0, 1].map(|rank| Image::new(&Program::single(call.clone()), scene(rank, 2, 0)));
    let &Arguments { input, output, .. } = images[0].arguments(0).unwrap();
    let window = |image: &Image, at: u64| {
        let mut pages = vec![0; 8192];
        image.fill(at / 4096 * 4096, &mut pages);
        (pages, (at % 4096) as usize)
    };
    let (mut pages, start) = window(&images[0], output.unwrap() + index);
    let [(a, from), (b, _)] = images.each_ref().map(|it| window(it, input.unwrap() + index));
    for element in 0..100 {
        pages[start + element] = a[from + element].wrapping_add(b[from + element]);
    }
    let mut findings = Findings::default();
    images[0].check((output.unwrap() + index) / 4096 * 4096, &pages, &mut findings);
    let wrong = &images[0].verdict(findings, None).wrong[0];
    assert_eq!((wrong.ranges[0].end, wrong.ranges[1].start), (index, index + 100));
    assert_eq!((wrong.wrong, &wrong.diagnosis), (8092, &Some(Diagnosis::NeverWritten)));
}

#[test]
fn describe_lists_the_first_elements_of_each_output() {
    let mut world = World::of(&call(Collective::AllReduce, Datatype::U8, Op::Sum, 9), 2, 0);
    world.run();
    let rank = &mut world.ranks[0];
    let output = rank.arguments(0).output;
    let right = rank.read(output, 1, 0, 2);
    rank.write(output, 1, 1, &[right[1] ^ 1]);
    let show = |value: u64| format!("{value} ({value:#04x})");
    let wanted = [
        format!("call 0 [0]: expected {0}, got {0}", show(right[0])),
        format!("call 0 [1]: expected {}, got {}  WRONG", show(right[1]), show(right[1] ^ 1)),
    ];
    assert_eq!(rank.image.describe(0, &rank.arena, 2), wanted);
}
