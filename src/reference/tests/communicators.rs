use super::*;

fn start_init(id: UniqueId, ranks: c_int, rank: c_int) -> RawComm {
    let mut comm = null_mut();
    assert_eq!(
        nccl!(comm_init_rank_config(&mut comm, ranks, id, rank, &mut Config::new(false))),
        7
    );
    comm
}

#[test]
fn split_orders_by_key_and_children_share_a_group_with_the_parent() {
    on_ranks(5, |rank, comm| {
        let (color, mut child) = ([7, 0, 7, -1, 7][rank], comm);
        ok!(comm_split(comm, color, [1, 0, -5, 0, 1][rank], &mut child, null_mut()));
        assert_eq!(child.is_null(), rank == 3);
        let (queue, mut whole, mut part) = (Queue::new(), [rank as i32], [rank as i32]);
        ok!(group_start());
        ok!(all_reduce(at(&mut whole), at(&mut whole), 1, I32, SUM, comm, queue.raw()));
        if rank != 3 {
            assert_eq!(identity(child), [(1, 3), (0, 1), (0, 3), (-1, -1), (2, 3)][rank]);
            ok!(all_reduce(at(&mut part), at(&mut part), 1, I32, SUM, child, queue.raw()));
        }
        ok!(group_end());
        queue.drain();
        assert_eq!((whole, part), ([10], [[6, 1, 6, 3, 6][rank]]));
        ok!(comm_destroy(child));
    });
}

#[test]
fn one_thread_groups_init_split_and_windows() {
    let id = unique_id();
    let [mut comms, mut children, mut buffers, mut windows] = [[null_mut(); 3]; 4];
    assert_eq!(group_of(3, |rank| ok!(comm_init_rank(&mut comms[rank], 3, id, rank as c_int))), 0);
    assert_eq!(
        group_of(3, |r| ok!(comm_split(comms[r], 0, -(r as c_int), &mut children[r], null_mut()))),
        0
    );
    assert_eq!(children.map(identity), [(2, 3), (1, 3), (0, 3)]);
    buffers.iter_mut().for_each(|buffer| ok!(mem_alloc(buffer, 100)));
    assert_eq!(
        group_of(3, |r| ok!(window_register(comms[r], buffers[r], 100, &mut windows[r], 1))),
        0
    );
    for rank in 0..3 {
        let (comm, child, mut handle) = (comms[rank], children[rank], null_mut());
        ok!(comm_register(comm, buffers[rank], 100, &mut handle));
        assert_eq!(nccl!(comm_deregister(child, handle)), 4);
        ok!(comm_deregister(comm, handle));
        assert_eq!([(); 2].map(|()| nccl!(window_deregister(comm, windows[rank]))), [0, 4]);
        ok!(mem_free(buffers[rank]));
        assert_eq!([(); 2].map(|()| nccl!(comm_finalize(comm))), [0, 4]);
        ok!(comm_destroy(comm));
        ok!(comm_destroy(child));
    }
    assert_eq!(nccl!(mem_free(at(&mut comms))), 4);
}

#[test]
fn non_blocking_calls_end_in_the_background() {
    let (id, mut ranks) = (unique_id(), 0);
    let first = start_init(id, 2, 0);
    assert_eq!((async_error(first), nccl!(comm_count(first, &mut ranks))), (7, 4));
    let comms = [first, start_init(id, 2, 1)];
    assert_eq!(comms.map(settle), [0, 0]);

    let mut children = [null_mut(); 2];
    assert_eq!(nccl!(comm_split(comms[0], 0, 0, &mut children[0], null_mut())), 7);
    assert_eq!((async_error(first), nccl!(comm_finalize(first))), (7, 4));
    assert_eq!(nccl!(comm_split(comms[1], 0, 0, &mut children[1], null_mut())), 7);
    assert_eq!(comms.map(settle), [0, 0]);

    let (queues, mut data) = ([Queue::new(), Queue::new()], [[1], [2]]);
    for status in [7, 0] {
        for rank in 0..2 {
            let (buffer, stream) = (at(&mut data[rank]), queues[rank].raw());
            assert_eq!(
                nccl!(all_reduce(buffer, buffer, 1, I32, SUM, children[rank], stream)),
                status
            );
            assert_eq!(settle(children[rank]), 0);
        }
    }
    queues.iter().for_each(Queue::drain);
    assert_eq!(data, [[6], [6]]);
    comms.into_iter().chain(children).for_each(|comm| ok!(comm_destroy(comm)));
}

#[test]
fn an_init_that_cannot_end_fails_or_can_be_aborted() {
    ok!(comm_abort(start_init(unique_id(), 2, 0)));
    for second in [(3, 1), (2, 0)] {
        let id = unique_id();
        let comms = [start_init(id, 2, 0), start_init(id, second.0, second.1)];
        let mut statuses = comms.map(settle);
        statuses.sort_unstable();
        assert_eq!(statuses, [5, 6]);
        comms.into_iter().for_each(|comm| ok!(comm_abort(comm)));
    }
    let (id, mut comm) = (unique_id(), null_mut());
    assert_eq!(nccl!(comm_init_rank(&mut comm, 1, UniqueId([0; 128]), 0)), 4);
    assert_eq!(nccl!(comm_init_rank(&mut comm, 1, id, 1)), 4);
    assert_eq!(nccl!(comm_init_rank(&mut comm, 0, id, 0)), 4);
    ok!(comm_init_rank(&mut comm, 1, id, 0));
    ok!(comm_destroy(comm));
    assert_eq!((nccl!(comm_init_rank(&mut comm, 1, id, 0)), comm), (2, null_mut()));
}

#[test]
fn scalable_init_uses_up_every_id() {
    for blocking in [true, false] {
        let (mut ids, mut world) = ([unique_id(), unique_id()], World([null_mut(); 3]));
        let (list, config, mut comm) = (ids.as_mut_ptr(), &mut Config::new(blocking), null_mut());
        for (count, list) in [(0, list), (4, list), (1, null_mut())] {
            assert_eq!(nccl!(comm_init_rank_scalable(&mut comm, 3, 0, count, list, config)), 4);
        }
        let status = group_of(3, |r| {
            ok!(comm_init_rank_scalable(&mut world.0[r], 3, r as c_int, 2, list, config));
        });
        finish(status, blocking, &world.0);
        world.assert_works();
        assert_eq!(ids.map(|id| nccl!(comm_init_rank(&mut comm, 1, id, 0))), [2, 2]);
    }
}

#[test]
fn a_config_is_read_only_within_its_size() {
    #[repr(align(8))]
    struct Words([u32; 24]);
    // The zeros ask for a non-blocking communicator without one-sided calls.
    for (size, init, signal) in [(16, 0, 0), (24, 7, 0), (80, 7, 0), (88, 7, 4), (96, 7, 4)] {
        let (mut config, mut world) = (Words([0; 24]), World([null_mut()]));
        config.0[..3].copy_from_slice(&[size, 0, Config::MAGIC]);
        let config = at(&mut config.0).cast();
        assert_eq!(nccl!(comm_init_rank_config(&mut world.0[0], 1, unique_id(), 0, config)), init);
        assert_eq!(settle(world.0[0]), 0);
        assert_eq!(nccl!(signal(0, 0, 0, 0, world.0[0], null_mut())), signal, "{size}");
    }
}

#[test]
fn aborting_stranded_work_harms_no_other_communicator() {
    for blocking in [true, false] {
        let (world, bystander, mut data) =
            (World::<3>::new(blocking), World::<3>::new(true), [[0]; 2]);
        let queues = [0, 1].map(|rank| world.strand(rank, &mut data[rank]));
        drop(world);
        queues.iter().for_each(Queue::drain);
        bystander.assert_works();
        World::<3>::new(blocking).assert_works();
    }
}
