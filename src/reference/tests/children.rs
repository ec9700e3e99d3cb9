use std::ptr::null;

use super::*;

/// Shrinks `parent` to these two of its three ranks.
fn shrink(parent: &World<3>, survivors: [usize; 2], flags: c_int, blocking: bool) -> World<2> {
    let mut child = World([null_mut(); 2]);
    let comms = survivors.map(|rank| parent.0[rank]);
    let excluded = &mut ((3 - survivors[0] - survivors[1]) as c_int);
    let status = group_of(2, |r| {
        ok!(comm_shrink(comms[r], excluded, 1, &mut child.0[r], null_mut(), flags))
    });
    finish(status, blocking, &comms);
    child
}

#[test]
fn only_survivors_shrink_and_an_idle_parent_lives_on() {
    for blocking in [true, false] {
        let (parent, mut copy) = (World::new(blocking), World([null_mut(); 3]));
        for (survivors, flags) in [([0, 2], 0), ([1, 2], 1), ([0, 2], 0)] {
            shrink(&parent, survivors, flags, blocking).assert_works();
        }
        parent.assert_works();
        let status =
            group_of(3, |r| ok!(comm_split(parent.0[r], 0, 0, &mut copy.0[r], null_mut())));
        finish(status, blocking, &parent.0);
        copy.assert_works();
    }
}

#[test]
fn shrink_can_end_work_that_waits_for_a_silent_or_aborted_rank() {
    for (blocking, aborted) in [(true, false), (true, true), (false, false), (false, true)] {
        let (mut parent, mut data) = (World::new(blocking), [[0]; 2]);
        let queues = [1, 2].map(|rank| parent.strand(rank, &mut data[rank - 1]));
        if aborted {
            ok!(comm_abort(std::mem::take(&mut parent.0[0])));
            queues.iter().for_each(Queue::drain);
            assert_eq!(async_error(parent.0[1]), 6);
        }
        let child = shrink(&parent, [1, 2], 1, blocking);
        queues.iter().for_each(Queue::drain);
        child.assert_works();
    }
}

#[test]
fn shrink_refuses_bad_lists() {
    let (parent, mut child) = (World::<2>::new(true), null_mut());
    let [mut own, mut other, mut stranger] = [0, 1, 2];
    for (list, count) in
        [(null_mut(), 1), (&raw mut other, 0), (&raw mut own, 1), (&raw mut stranger, 1)]
    {
        assert_eq!(nccl!(comm_shrink(parent.0[0], list, count, &mut child, null_mut(), 1)), 4);
    }
    parent.assert_works();
}

#[test]
fn grow_keeps_the_members_ranks_whoever_makes_the_id() {
    for (blocking, maker) in [(true, 0), (false, 1)] {
        let (parent, mut grown) = (World::<2>::new(blocking), World([null_mut(); 4]));
        let (mut id, config) = (UniqueId([0; 128]), &mut Config::new(blocking));
        ok!(comm_get_unique_id(parent.0[maker], &mut id));
        let status = group_of(4, |r| match parent.0.get(r) {
            Some(&member) => {
                let id = if r == maker { &raw const id } else { null() };
                ok!(comm_grow(member, 4, id, -1, &mut grown.0[r], null_mut()));
            }
            None => ok!(comm_grow(null_mut(), 4, &id, r as c_int, &mut grown.0[r], config)),
        });
        finish(status, blocking, &grown.0);
        parent.assert_works();
        drop(parent);
        grown.assert_works();
    }
}

#[test]
fn grow_refuses_bad_sizes_ranks_and_ids() {
    let (parent, mut id, mut grown) = (World::<1>::new(true), unique_id(), null_mut());
    let (member, new) = (parent.0[0], null_mut());
    assert_eq!(nccl!(comm_get_unique_id(new, &mut id)), 4);
    assert_eq!(nccl!(comm_get_unique_id(member, null_mut())), 4);
    let id = &raw const id;
    for (comm, ranks, id, rank) in [
        (member, 1, id, -1),
        (member, 2, id, 0),
        (new, 2, null(), 1),
        (new, 2, id, -1),
        (new, 2, id, 2),
    ] {
        assert_eq!(nccl!(comm_grow(comm, ranks, id, rank, &mut grown, null_mut())), 4);
    }
    assert_eq!((nccl!(comm_grow(member, 2, null(), -1, &mut grown, null_mut())), grown), (5, new));
}
