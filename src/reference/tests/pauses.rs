use super::*;

fn stat(comm: RawComm, stat: c_int) -> u64 {
    let mut value = u64::MAX;
    ok!(comm_mem_stats(comm, stat, &mut value));
    value
}

fn try_work(comm: RawComm) -> Status {
    nccl!(bcast(null_mut(), 0, I32, 0, comm, null_mut()))
}

#[test]
fn revoke_ends_work_and_leaves_split_shrink_and_destroy() {
    for blocking in [true, false] {
        let (mut world, mut data) = (World::<2>::new(blocking), [0]);
        let (queue, comms) = (world.strand(0, &mut data), world.0);
        assert_eq!([nccl!(comm_revoke(comms[0], 1)), nccl!(comm_revoke(null_mut(), 0))], [4, 0]);
        for comm in comms {
            finish(nccl!(comm_revoke(comm, 0)), blocking, &[comm]);
            queue.drain();
            let again = nccl!(comm_revoke(comm, 0));
            assert_eq!([try_work(comm), again, nccl!(comm_finalize(comm))], [5, 4, 4]);
        }
        let (mut both, mut one) = (World([null_mut(); 2]), World([null_mut()]));
        let status = group_of(2, |r| ok!(comm_split(comms[r], 0, 0, &mut both.0[r], null_mut())));
        finish(status, blocking, &comms);
        finish(
            nccl!(comm_shrink(comms[1], &mut 0, 1, &mut one.0[0], null_mut(), 0)),
            blocking,
            &comms,
        );
        ok!(comm_destroy(std::mem::take(&mut world.0[0])));
        both.assert_works();
        one.assert_works();
    }
}

#[test]
fn a_suspended_communicator_refuses_work_until_it_is_resumed() {
    for blocking in [true, false] {
        let world = World::<2>::new(blocking);
        let comm = world.0[0];
        ok!(comm_suspend(comm, 0));
        assert_eq!((stat(comm, 1), nccl!(comm_resume(comm))), (0, 5));
        finish(group_of(2, |r| ok!(comm_suspend(world.0[r], 1))), blocking, &world.0);
        assert_eq!((stat(comm, 1), try_work(comm), nccl!(comm_suspend(comm, 1))), (1, 5, 5));
        finish(group_of(2, |r| ok!(comm_resume(world.0[r]))), blocking, &world.0);
        assert_eq!(stat(comm, 1), 0);
        world.assert_works();
    }
}

#[test]
fn suspend_and_resume_wait_for_every_rank() {
    let mut world = World::<2>::new(false);
    let calls: [fn(RawComm) -> Status; 2] =
        [|comm| nccl!(comm_suspend(comm, 1)), |comm| nccl!(comm_resume(comm))];
    for call in calls {
        assert_eq!([call(world.0[0]), async_error(world.0[0])], [7, 7]);
        finish(call(world.0[1]), false, &world.0);
    }
    assert_eq!(calls[0](world.0[0]), 7);
    ok!(comm_abort(std::mem::take(&mut world.0[1])));
    assert_eq!(settle(world.0[0]), 6);
}

#[test]
fn memory_statistics_add_up() {
    let world = World::<2>::new(true);
    let comm = world.0[0];
    assert!(stat(comm, 0) > 0 && stat(comm, 3) == stat(comm, 0) + stat(comm, 2));
    assert_eq!(nccl!(comm_mem_stats(comm, 4, &mut 0)), 4);
    assert_eq!(nccl!(comm_mem_stats(comm, 0, null_mut())), 4);
}
