use super::*;
use crate::native::abi::WaitDescriptor;

/// A registered buffer of `i32`s on each of two ranks.
struct Windows {
    buffers: [*mut c_void; 2],
    handles: [*mut c_void; 2],
    count: usize,
}

impl Windows {
    fn new(world: &World<2>, count: usize, flags: c_int) -> Self {
        let [mut buffers, mut handles] = [[null_mut(); 2]; 2];
        group_of(2, |r| {
            ok!(mem_alloc(&mut buffers[r], count * 4));
            ok!(window_register(world.0[r], buffers[r], count * 4, &mut handles[r], flags));
        });
        assert_eq!(world.0.map(settle), [0, 0]);
        Self { buffers, handles, count }
    }

    fn of(&mut self, rank: usize) -> &mut [i32] {
        // SAFETY: the tests look at a buffer only while no work uses it.
        unsafe { std::slice::from_raw_parts_mut(self.buffers[rank].cast(), self.count) }
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        self.buffers.into_iter().for_each(|buffer| ok!(mem_free(buffer)));
    }
}

fn from(peer: c_int, count: c_int) -> WaitDescriptor {
    WaitDescriptor { count, peer, signal: 0, context: 0 }
}

#[test]
fn large_puts_to_each_other_and_to_oneself_share_a_group_with_their_waits() {
    const COUNT: usize = 1 << 20;
    for blocking in [true, false] {
        let (world, queue) = (World::new(blocking), Queue::new());
        let [mut source, mut target] = [1, 2].map(|parts| Windows::new(&world, parts * COUNT, 1));
        let inputs = [0, 1].map(|rank| values(rank, 0..COUNT));
        let status = group_of(2, |r| {
            let (comm, s, window) = (world.0[r], queue.raw(), target.handles[r]);
            source.of(r).copy_from_slice(&inputs[r]);
            ok!(wait_signal(2, [from(0, 1), from(1, 1)].as_mut_ptr(), comm, s));
            for peer in 0..2 {
                let (input, offset) = (source.buffers[r], r * COUNT * 4);
                ok!(put_signal(input, COUNT, I32, peer, window, offset, 0, 0, 0, comm, s));
            }
        });
        finish(status, blocking, &world.0);
        queue.drain();
        assert!((0..2).all(|rank| target.of(rank) == inputs.concat()));
    }
}

#[test]
fn many_puts_end_without_the_peer_and_arrive_in_order() {
    let world = World::new(true);
    let ([sender, receiver], s) = (world.0, null_mut());
    let mut windows = Windows::new(&world, 1, 1);
    for value in 1..=1000 {
        windows.of(0)[0] = value;
        ok!(put_signal(windows.buffers[0], 1, I32, 1, windows.handles[0], 0, 0, 0, 0, sender, s));
        ok!(signal(1, 0, 0, 0, sender, s));
    }
    for (signals, value) in [(1, 1), (2, 2), (1997, 1000)] {
        ok!(wait_signal(1, &mut from(0, signals), receiver, s));
        assert_eq!(windows.of(1), [value]);
    }
}

#[test]
fn a_wait_ends_with_a_signal_a_revoke_or_the_peers_abort() {
    for (ending, error) in [(0, 0), (1, 0), (2, 6)] {
        let (mut world, queue) = (World::<2>::new(true), Queue::new());
        ok!(wait_signal(1, &mut from(0, 1), world.0[1], queue.raw()));
        super::streams::assert_is_blocked(&queue);
        match ending {
            0 => ok!(signal(1, 0, 0, 0, world.0[0], null_mut())),
            1 => ok!(comm_revoke(world.0[1], 0)),
            _ => ok!(comm_abort(std::mem::take(&mut world.0[0]))),
        }
        queue.drain();
        assert_eq!(async_error(world.0[1]), error);
    }
}

#[test]
fn bad_one_sided_arguments_are_refused() {
    let world = World::new(true);
    let [good, plain] = [1, 0].map(|flags| Windows::new(&world, 4, flags));
    let (comm, s, input, window) = (world.0[0], null_mut(), good.buffers[0], good.handles[0]);
    for (input, count, datatype, window, offset) in [
        (null_mut(), 1, I32, window, 0),
        (plain.buffers[0], 1, I32, window, 0),
        (input.wrapping_byte_add(4), 4, I32, window, 0),
        (input, 1, 99, window, 0),
        (input, 1, I32, null_mut(), 0),
        (input, 4, I32, window, 1),
    ] {
        assert_eq!(
            nccl!(put_signal(input, count, datatype, 1, window, offset, 0, 0, 0, comm, s)),
            4
        );
    }
    for (peer, index, context, flags) in [(2, 0, 0, 0), (1, 1, 0, 0), (1, 0, 1, 0), (1, 0, 0, 1)] {
        assert_eq!(nccl!(signal(peer, index, context, flags, comm, s)), 4);
    }
    let other_signal = WaitDescriptor { signal: 1, ..from(1, 1) };
    for (count, mut wait) in [(0, from(1, 1)), (1, from(1, 0)), (1, from(2, 1)), (1, other_signal)]
    {
        assert_eq!(nccl!(wait_signal(count, &mut wait, comm, s)), 4);
    }
    assert_eq!(nccl!(wait_signal(1, null_mut(), comm, s)), 4);
    world.assert_works();
}

#[test]
fn windows_may_touch_but_not_overlap() {
    const PAGE: usize = 4096;
    let (mut memory, mut handle) = (null_mut(), null_mut());
    ok!(mem_alloc(&mut memory, 3 * PAGE));
    for (start, bytes, answer) in [(0, PAGE + 1, 5), (PAGE, 1, 5), (0, PAGE, 0), (2 * PAGE, 1, 0)] {
        let world = World::<1>::new(true);
        let mut register = |start, bytes| {
            let buffer = memory.wrapping_byte_add(start);
            nccl!(window_register(world.0[0], buffer, bytes, &mut handle, 1))
        };
        assert_eq!([register(PAGE, PAGE), register(start, bytes)], [0, answer]);
    }
    ok!(mem_free(memory));
}
