use super::*;

/// Runs `call(input, output)` apart, and again in one buffer with each at the offset given.
fn check(
    (input, input_at): (Vec<i32>, usize),
    (expected, output_at): (&[i32], usize),
    call: impl Fn(*mut c_void, *mut c_void) -> Status,
) {
    let or_null = |buffer: &mut [i32]| if buffer.is_empty() { null_mut() } else { at(buffer) };
    let (mut sent, mut output) = (input.clone(), vec![-7; expected.len() + 2]);
    assert_eq!(call(or_null(&mut sent), or_null(&mut output[1..=expected.len()])), 0);
    assert!(output == [&[-7], expected, &[-7]].concat() && sent == input, "out of place");

    let mut both = vec![-7; (input_at + input.len()).max(output_at + expected.len())];
    both[input_at..][..input.len()].copy_from_slice(&input);
    assert_eq!(call(at(&mut both[input_at..]), at(&mut both[output_at..])), 0);
    assert!(both[output_at..][..expected.len()] == *expected, "in place");
}

fn every_collective(n: usize, c: usize, rank: usize, comm: RawComm) {
    let (root, s) = (n as c_int / 2, null_mut());
    let on_root = |data: Vec<i32>| if rank == n / 2 { data } else { Vec::new() };
    let (own, block) = (|| values(rank, 0..c), rank * c..(rank + 1) * c);
    let (all, total) =
        ((0..n).flat_map(|from| values(from, 0..c)).collect::<Vec<_>>(), sums(n, 0..c));

    check((own(), 0), (&total, 0), |i, o| nccl!(all_reduce(i, o, c, I32, SUM, comm, s)));
    check((own(), 0), (&on_root(total), 0), |i, o| nccl!(reduce(i, o, c, I32, SUM, root, comm, s)));
    check((on_root(own()), 0), (&values(n / 2, 0..c), 0), |i, o| {
        nccl!(broadcast(i, o, c, I32, root, comm, s))
    });
    check((own(), block.start), (&all, 0), |i, o| nccl!(all_gather(i, o, c, I32, comm, s)));
    check((own(), block.start), (&on_root(all), 0), |i, o| {
        nccl!(gather(i, o, c, I32, root, comm, s))
    });
    let mut whole = values(rank, 0..n * c);
    check((whole.clone(), 0), (&sums(n, block.clone()), block.start), |i, o| {
        nccl!(reduce_scatter(i, o, c, I32, SUM, comm, s))
    });
    check((on_root(whole.clone()), 0), (&values(n / 2, block.clone()), block.start), |i, o| {
        nccl!(scatter(i, o, c, I32, root, comm, s))
    });
    let mut output = vec![0; n * c];
    ok!(all_to_all(at(&mut whole), at(&mut output), c, I32, comm, s));
    assert!(output.into_iter().eq((0..n).flat_map(|from| values(from, block.clone()))));
    let mut buffer = own();
    ok!(bcast(at(&mut buffer), c, I32, root, comm, s));
    assert!(buffer == values(n / 2, 0..c));
}

#[test]
fn every_collective_is_right_in_and_out_of_place() {
    for (ranks, counts) in [
        (1, &[1, LARGE][..]),
        (2, &[1, 32_768, 32_769, LARGE]),
        (3, &[2, 20_001, LARGE]),
        (8, &[5, 40_001]),
        (64, &[1, 1025]),
    ] {
        on_ranks(ranks, |rank, comm| {
            counts.iter().for_each(|&count| every_collective(ranks, count, rank, comm));
        });
    }
}

#[test]
fn all_to_all_v_takes_empty_pairs_and_leaves_gaps_alone() {
    let count = |from: usize, to: usize| [0, 3, LARGE][(from + 2 * to + from * to) % 3];
    on_ranks(3, |rank, comm| {
        let starts = [2 * LARGE + 2, LARGE + 1, 0];
        let (sent, received) =
            ([0, 1, 2].map(|to| count(rank, to)), [0, 1, 2].map(|from| count(from, rank)));
        let (mut input, mut output) = (values(rank, 0..3 * LARGE + 3), vec![-7; 3 * LARGE + 3]);
        let mut expected = output.clone();
        for from in 0..3 {
            let piece = values(from, starts[rank]..starts[rank] + received[from]);
            expected[starts[from]..][..piece.len()].copy_from_slice(&piece);
        }
        let (i, o, starts) = (at(&mut input), at(&mut output), starts.as_ptr());
        ok!(all_to_all_v(
            i,
            sent.as_ptr(),
            starts,
            o,
            received.as_ptr(),
            starts,
            I32,
            comm,
            null_mut()
        ));
        assert!(output == expected);
    });
}

#[test]
fn arithmetic_follows_nccl() {
    let int = |value: i64| value as u64;
    let (f, d) = (|value: f32| u64::from(value.to_bits()), f64::to_bits);
    // Datatype, width, three ranks' inputs, and their sum, prod, max, min and avg.
    let cases = [
        (0, 1, [100, 100, int(-3)], [-59, -48, 100, -3, -19].map(int)),
        (1, 1, [200, 100, 3], [47, 96, 200, 3, 15]),
        (2, 4, [-9, 2, -1].map(int), [-8, 18, 2, -9, -2].map(int)),
        (3, 4, [0xffff_ffff, 2, 7], [8, 0xffff_fff2, 0xffff_ffff, 2, 2]),
        (
            4,
            8,
            [i64::MAX, 2, -9].map(int),
            [i64::MAX - 7, 18, i64::MAX, -9, (i64::MAX - 7) / 3].map(int),
        ),
        (5, 8, [u64::MAX, 2, 7], [8, u64::MAX - 13, u64::MAX, 2, 2]),
        // 2048 + 1 + 1 ties down twice. The average is 682.5 + 0.33 = 683, + 0.33 = 683.5.
        (6, 2, [0x6800, 0x3c00, 0x3c00], [0x6800, 0x6800, 0x6800, 0x3c00, 0x6157]),
        (7, 4, [3.0, -6.0, 12.0].map(f), [9.0, -216.0, 12.0, -6.0, 3.0].map(f)),
        (8, 8, [3.0, -6.0, 12.0].map(d), [9.0, -216.0, 12.0, -6.0, 3.0].map(d)),
        // 256 + 1 + 1 likewise. The average is 85.5 + 0.33 = 86, + 0.33 = 86.5.
        (9, 2, [0x4380, 0x3f80, 0x3f80], [0x4380, 0x4380, 0x4380, 0x3f80, 0x42ad]),
        // 1, 2 and -4. A third is 0.34375 in e4m3, and 0.3125 in e5m2.
        (10, 1, [0x38, 0x40, 0xc8], [0xb8, 0xd0, 0x40, 0xc8, 0xac]),
        (11, 1, [0x3c, 0x40, 0xc4], [0xbc, 0xc8, 0x40, 0xc4, 0xb4]),
    ];
    on_ranks(3, |rank, comm| {
        for (datatype, width, inputs, results) in cases {
            for (op, count) in (0..5).flat_map(|op| [(op, 67), (op, 70_001)]) {
                let filled = |bits: u64| bits.to_le_bytes()[..width].repeat(count);
                let mut data = filled(inputs[rank]);
                let buffer = at(&mut data);
                ok!(all_reduce(buffer, buffer, count, datatype, op, comm, null_mut()));
                let right = data == filled(results[op as usize]);
                assert!(right, "type {datatype} op {op} count {count}: {:x?}", &data[..width]);
            }
        }
    });
}

#[test]
fn sends_and_receives_of_a_group_progress_together() {
    on_ranks(3, |rank, comm| {
        let (next, previous, s) = ((rank + 1) % 3, (rank + 2) % 3, null_mut());
        let (mut input, mut total) = (values(rank, 0..LARGE), values(rank, 0..LARGE));
        let mut got = [LARGE, 5, LARGE].map(|count| vec![0; count]);
        ok!(group_start());
        ok!(recv(at(&mut got[0]), LARGE, I32, previous as c_int, comm, s));
        ok!(recv(null_mut(), 0, I32, previous as c_int, comm, s));
        ok!(recv(at(&mut got[1]), 5, I32, previous as c_int, comm, s));
        ok!(group_start());
        ok!(all_reduce(at(&mut total), at(&mut total), LARGE, I32, SUM, comm, s));
        ok!(recv(at(&mut got[2]), LARGE, I32, rank as c_int, comm, s));
        ok!(group_end());
        ok!(send(at(&mut input), LARGE, I32, rank as c_int, comm, s));
        for count in [LARGE, 0, 5] {
            ok!(send(at(&mut input[LARGE - count..]), count, I32, next as c_int, comm, s));
        }
        ok!(group_end());
        let tail = values(previous, LARGE - 5..LARGE);
        assert!(got == [values(previous, 0..LARGE), tail, input] && total == sums(3, 0..LARGE));
    });
}

#[test]
fn bad_arguments_leave_the_communicator_usable() {
    on_ranks(2, |rank, comm| {
        let mut data = values(rank, 0..4);
        let (b, s) = (at(&mut data), null_mut());
        let mut not_a_stream = [0u64; 4];
        let fake = at(&mut not_a_stream);
        let bad_calls: [&dyn Fn() -> Status; 10] = [
            &|| nccl!(all_reduce(b, b, 4, I32, SUM, null_mut(), s)),
            &|| nccl!(all_reduce(b, b, 0, 12, SUM, comm, s)),
            &|| nccl!(all_reduce(b, b, 4, I32, 5, comm, s)),
            &|| nccl!(all_reduce(b, b, 4, I32, -1, comm, s)),
            &|| nccl!(all_reduce(b, b, usize::MAX / 2, I32, SUM, comm, s)),
            &|| nccl!(all_reduce(b, null_mut(), 4, I32, SUM, comm, s)),
            &|| nccl!(all_reduce(b, b, 4, I32, SUM, comm, fake)),
            &|| nccl!(reduce(b, b, 4, I32, SUM, 2, comm, s)),
            &|| nccl!(broadcast(b, b, 4, I32, -1, comm, s)),
            &|| nccl!(send(b, 4, I32, 2, comm, s)),
        ];
        for (index, call) in bad_calls.into_iter().enumerate() {
            assert_eq!(call(), 4, "call {index}");
            let mut other = [1];
            ok!(group_start());
            ok!(all_reduce(at(&mut other), at(&mut other), 1, I32, SUM, comm, s));
            assert_eq!((call(), nccl!(group_end()), other), (4, 0, [2]), "call {index} in a group");
        }
        assert_eq!(nccl!(send(b, 4, I32, rank as c_int, comm, s)), 5);
        assert_eq!(nccl!(group_end()), 5);
        // An empty collective is no barrier: only one rank makes this one.
        if rank == 0 {
            ok!(all_gather(null_mut(), null_mut(), 0, I32, comm, s));
        }
        ok!(all_reduce(b, b, 4, I32, SUM, comm, s));
        assert_eq!(data, sums(2, 0..4));
    });
}

#[test]
fn mismatched_counts_give_an_error_and_write_nothing() {
    on_ranks(2, |rank, comm| {
        let mut data = values(rank, 0..LARGE);
        let status = nccl!(bcast(at(&mut data), [LARGE, 4][rank], I32, 0, comm, null_mut()));
        assert_eq!((status, async_error(comm)), [(6, 6), (5, 5)][rank]);
        let cause = ["rank 1 aborted or failed", "sent 1200028 bytes where 16 are expected"][rank];
        assert!(last_error(comm).contains(cause), "{}", last_error(comm));
        assert!(data == values(rank, 0..LARGE));
    });
}

#[test]
#[ignore = "needs 4 GiB of memory"]
fn counts_above_32_bits_work() {
    const COUNT: usize = (1 << 32) + 5;
    on_ranks(2, |rank, comm| {
        let mut data = vec![0u8; COUNT];
        (data[3], data[COUNT - 2]) = (1 + rank as u8, 10);
        let buffer = at(&mut data);
        ok!(reduce(buffer, buffer, COUNT, U8, SUM, 0, comm, null_mut()));
        assert_eq!((data[3], data[COUNT - 2]), [(3, 20), (2, 10)][rank]);
    });
}
