use super::*;

fn random_call(collective: Collective, ranks: u32, random: &mut Random) -> OutlinedCall {
    let mut call = Call::new(collective);
    if collective != Collective::Barrier {
        call.datatype = random.pick(Datatype::ALL);
        call.count = random.pick(&[0, 1, 2, 7, 33, 600]);
    }
    if collective.reduces() {
        call.op = random.pick(Op::ALL);
    }
    if collective == Collective::SendRecv {
        call.route = random.pick(&[Route::Ring, Route::Pair(0), Route::Pair(ranks - 1)]);
    }
    OutlinedCall {
        in_place: random.pick(&[false, collective.has_placement()]),
        input_offset: random.pick(&[0, 1, 3, 300]),
        output_offset: random.pick(&[0, 1, 2]),
        bias: random.pick(&[false, call.can_take_bias()]),
        call: Call {
            root: random.below(ranks as usize) as u32,
            shape: random.pick(Shape::ALL),
            null_unused: random.pick(&[false, true]),
            inexact: random.pick(&[false, call.can_be_inexact()]),
            comm: random.pick(Scope::ALL) as usize,
            ..call
        },
    }
}

fn random_world(seed: u64) -> (Vec<OutlinedCall>, World) {
    let mut random = Random(seed);
    let ranks = random.pick(&[1, 2, 3, 4, 5, 8]);
    let calls: Vec<_> = (0..1 + random.below(3))
        .map(|_| random_call(random.pick(Collective::ALL), ranks, &mut random))
        .collect();
    let outline = Outline { split: Some(random.pick(Split::ALL)), ..group_of(calls.clone()) };
    let scene = Scene { fp8: random.pick(Fp8Encoding::ALL), ..scene(seed) };
    (calls, World::new(outline.lower(ranks), ranks, scene))
}

#[test]
fn a_naive_library_passes_random_programs() {
    for seed in 0..1500 {
        let (_, mut world) = random_world(seed);
        world.run();
        for rank in &world.ranks {
            assert_eq!(rank.verdict().wrong, [], "{:?}", world.program);
        }
    }
}

#[test]
fn layout_is_the_same_on_every_rank_and_in_every_repetition() {
    for seed in 0..500 {
        let (calls, World { program, ranks, .. }) = random_world(seed);
        let again = Scene { repetition: 1, ..scene(seed) };
        let (first, again) = (&ranks[0], Rank::bare(&program, 0, ranks.len() as u32, again));
        let slots = |rank: &Rank| {
            Vec::from_iter(rank.image.data.flow.arena.slots.iter().map(|it| it.bytes.clone()))
        };
        let mut end = 0;
        for slot in slots(first) {
            assert!(slot.start == end && slot.end.is_multiple_of(256));
            end = slot.end;
        }
        assert!(ranks.iter().all(|it| slots(it) == slots(first) && it.image.bytes() == (0..end)));
        for (index, outlined) in calls.iter().enumerate() {
            let &OutlinedCall { ref call, in_place, input_offset, output_offset, .. } = outlined;
            assert_eq!(first.part_in(index), again.part_in(index));
            let arguments = || ranks.iter().filter_map(|rank| rank.part_in(index));
            if !in_place && call.collective != Collective::LegacyBroadcast {
                let same = |offsets: Vec<u64>, misalignment: u32| {
                    let misalignment = u64::from(misalignment) * call.datatype.bytes();
                    offsets.iter().all(|&it| it == offsets[0] && (it - misalignment) % 256 == 0)
                };
                assert!(same(arguments().filter_map(|it| it.input).collect(), input_offset));
                assert!(same(arguments().filter_map(|it| it.output).collect(), output_offset));
            }
        }
        for segment in ranks.iter().flat_map(|rank| rank.image.segments.iter()) {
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
        let call = Call { root: 2, ..call(collective, Datatype::F32, Op::Sum, 10) };
        let world = World::of(&OutlinedCall { in_place: true, ..call.into() }, 3, 0);
        let Arguments { input, output, .. } = world.ranks[2].arguments(0);
        assert_eq!(input.unwrap() as i64 - output.unwrap() as i64, input_after_output);
    }
}

#[test]
fn only_ignored_buffers_are_null() {
    use Collective::*;
    for &collective in Collective::ALL {
        // A suite cannot ask it of a call whose one buffer is always used.
        let null_unused = !collective.has_one_buffer();
        let world = World::of(&Call { null_unused, ..Call::new(collective) }, 2, 0);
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
        for in_place in [false, collective.has_placement()] {
            // With 4 ranks and no inexact sum, nothing has a tolerance.
            let outlined = random_call(collective, 4, &mut random);
            let call = Call { count: 9, inexact: false, comm: WORLD, ..outlined.call };
            let mut world = World::of(&OutlinedCall { call, in_place, ..outlined }, 4, 3);
            world.run();
            let rank = &mut world.ranks[random.below(4)];
            for offset in 0..rank.arena.len() {
                rank.arena[offset] ^= 1 << (offset % 8);
                let (page, mut findings) = (offset / 4096 * 4096, Findings::default());
                let end = rank.arena.len().min(page + 4096);
                rank.image.check(page as u64, &rank.arena[page..end], &mut findings);
                assert_eq!(findings.tallies.len(), 1, "{:?} at {offset}", world.program);
                rank.arena[offset] ^= 1 << (offset % 8);
            }
        }
    }
}

#[test]
fn ragged_layouts_have_empty_pieces_gaps_and_either_order() {
    let world = World::of(&call(Collective::AllToAllV, Datatype::I8, Op::Sum, 50), 8, 0);
    let pieces: Vec<_> = world.ranks.iter().flat_map(|it| it.arguments(0).sends).collect();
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
    let mut world = World::of(&OutlinedCall { output_offset: 1, ..call.into() }, 3, 0);
    let rank = &mut world.ranks[1];
    let mut paged = vec![0; rank.arena.len()];
    for (page, offset) in paged.chunks_mut(4096).zip((0..).step_by(4096)) {
        rank.start.fill(offset, page);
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
    let ranks = [0, 1].map(|rank| Rank::bare(&single(&call, 2), rank, 2, scene(0)));
    let Arguments { input, output, .. } = ranks[0].arguments(0);
    let window = |rank: &Rank, at: u64| {
        let mut pages = vec![0; 8192];
        rank.start.fill(at / 4096 * 4096, &mut pages);
        (pages, (at % 4096) as usize)
    };
    let (mut pages, start) = window(&ranks[0], output.unwrap() + index);
    let [(a, from), (b, _)] = ranks.each_ref().map(|it| window(it, input.unwrap() + index));
    for element in 0..100 {
        pages[start + element] = a[from + element].wrapping_add(b[from + element]);
    }
    let mut findings = Findings::default();
    ranks[0].image.check((output.unwrap() + index) / 4096 * 4096, &pages, &mut findings);
    let wrong = &ranks[0].image.verdict(findings, None).wrong[0];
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
