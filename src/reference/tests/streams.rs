use std::sync::mpsc::{self, Receiver, Sender};

use super::*;
use crate::native::host::stream_abi::{StreamAbi, Work};
use crate::native::runtime::{Direction, Transfer};

fn copy(from: &mut [i32], to: &mut [i32], queue: &Queue) {
    let (bytes, from, to) = (size_of_val(from), at(from) as usize, at(to) as usize);
    // SAFETY: the tests keep their buffers until the streams have drained.
    unsafe { HOST.copy(Transfer { from, to, bytes, direction: Direction::OnDevice }, &queue.0) }
        .unwrap();
}

/// Holds back a queue's later work until it is dropped.
struct Gate {
    _closed: Sender<()>,
}

impl Gate {
    fn on(queue: &Queue) -> Self {
        unsafe extern "C" fn wait(data: *mut c_void, _: u64) {
            // SAFETY: the box was made for this work, which is in no graph and so runs once.
            let _ = unsafe { Box::from_raw(data.cast::<Receiver<()>>()) }.recv();
        }
        let ((_closed, opened), stream) = (mpsc::channel(), queue.raw() as *const StreamAbi);
        let data = Box::into_raw(Box::new(opened)).cast();
        let work = Work { data, run: wait, release: None, launch: None };
        // SAFETY: a host stream's handle points to its functions.
        assert_eq!(unsafe { ((*stream).enqueue)(stream, &work) }, 0);
        Self { _closed }
    }
}

/// A slow machine can only hide a queue that wrongly goes ahead, and never fails a sound one.
pub fn assert_is_blocked(queue: &Queue) {
    assert!(!HOST.wait_for_stream(&queue.0, Duration::from_millis(20)).unwrap());
}

#[test]
fn a_group_waits_for_all_its_streams_and_blocks_them() {
    on_ranks(2, |rank, comm| {
        for late in 0..2 {
            let queues = [Queue::new(), Queue::new()];
            let (mut input, mut data, mut seen) = (values(rank, 0..4), [0; 4], [0; 4]);
            let gate = Gate::on(&queues[late]);
            copy(&mut input, &mut data, &queues[late]);
            ok!(group_start());
            for (half, queue) in data.chunks_mut(2).zip(&queues) {
                ok!(all_reduce(at(half), at(half), 2, I32, SUM, comm, queue.raw()));
            }
            ok!(group_end());
            copy(&mut data, &mut seen, &queues[1 - late]);
            assert_is_blocked(&queues[1 - late]);
            drop(gate);
            queues.iter().for_each(Queue::drain);
            assert_eq!(seen[..], sums(2, 0..4));
        }
    });
}

#[test]
fn calls_and_replays_run_in_launch_order_across_streams() {
    on_ranks(2, |rank, comm| {
        let queues = [Queue::new(), Queue::new()];
        let (mut first, mut second) = ([0; 4], [0; 4]);
        HOST.begin_capture(&queues[0].0).unwrap();
        ok!(all_reduce(at(&mut first), at(&mut first), 4, I32, SUM, comm, queues[0].raw()));
        let graph = HOST.end_capture(&queues[0].0).unwrap();
        for round in 0..3 {
            first.copy_from_slice(&values(rank, round..round + 4));
            second.copy_from_slice(&values(rank, 50..54));
            // Left to themselves, the ranks would run the two in opposite orders.
            let gate = Gate::on(&queues[rank]);
            HOST.launch(&graph, &queues[0].0).unwrap();
            ok!(all_reduce(at(&mut second), at(&mut second), 4, I32, SUM, comm, queues[1].raw()));
            assert_is_blocked(&queues[1]);
            drop(gate);
            queues.iter().for_each(Queue::drain);
            assert_eq!(
                [first, second].concat(),
                [sums(2, round..round + 4), sums(2, 50..54)].concat()
            );
        }
        HOST.destroy_graph(graph).unwrap();
    });
}

#[test]
fn one_thread_drives_all_ranks_on_any_streams() {
    let mut comms = [null_mut(); 3];
    ok!(comm_init_all(comms.as_mut_ptr(), 3, std::ptr::null()));
    let queues = [Queue::new(), Queue::new(), Queue::new()];
    let [a, b, c] = queues.each_ref().map(Queue::raw);
    for streams in [[a, b, c], [a, a, a], [null_mut(); 3], [null_mut(), a, a]] {
        let mut data = [0, 1, 2].map(|rank| values(rank, 0..LARGE));
        ok!(group_start());
        for ((data, comm), stream) in data.iter_mut().zip(comms).zip(streams) {
            ok!(all_reduce(at(data), at(data), LARGE, I32, SUM, comm, stream));
        }
        ok!(group_end());
        queues.iter().for_each(Queue::drain);
        assert!(data.iter().all(|data| *data == sums(3, 0..LARGE)));
    }
    comms.into_iter().for_each(|comm| ok!(comm_destroy(comm)));
}

#[test]
fn premul_scalars_are_read_at_creation_or_at_each_run() {
    on_ranks(2, |rank, comm| {
        let queue = Queue::new();
        for (residence, expected) in
            [(1, [2 * 10 + 3 * 11; 2]), (0, [5 * 10 + 6 * 11, 7 * 10 + 8 * 11])]
        {
            let (mut scalar, mut op) = ([2 + rank as i32], -1);
            let (mut input, mut output) = ([10 + rank as i32], [0]);
            let (i, o) = (at(&mut input), at(&mut output));
            ok!(create_premul_sum(&mut op, at(&mut scalar), I32, residence, comm));
            assert_eq!(nccl!(all_reduce(i, o, 1, U8, op, comm, queue.raw())), 4);
            HOST.begin_capture(&queue.0).unwrap();
            ok!(all_reduce(i, o, 1, I32, op, comm, queue.raw()));
            let graph = HOST.end_capture(&queue.0).unwrap();
            ok!(destroy_op(op, comm));
            assert_eq!(nccl!(all_reduce(i, o, 1, I32, op, comm, queue.raw())), 4);
            assert_eq!((nccl!(destroy_op(op, comm)), nccl!(destroy_op(SUM, comm))), (4, 4));
            for (factor, expected) in [5, 7].into_iter().zip(expected) {
                copy(&mut [factor + rank as i32], &mut scalar, &queue);
                HOST.launch(&graph, &queue.0).unwrap();
                queue.drain();
                assert_eq!(output, [expected]);
            }
            HOST.destroy_graph(graph).unwrap();
        }
    });
}

#[test]
fn abort_ends_running_work_and_fails_waiting_peers() {
    let mut comms = [null_mut(); 3];
    ok!(comm_init_all(comms.as_mut_ptr(), 3, std::ptr::null()));
    let (queues, mut data) = ([Queue::new(), Queue::new()], [[0; 4]; 2]);
    for rank in [0, 0, 1] {
        let buffer = at(&mut data[rank]);
        ok!(all_reduce(buffer, buffer, 4, I32, SUM, comms[rank], queues[rank].raw()));
    }
    assert_is_blocked(&queues[0]);
    ok!(comm_abort(comms[0]));
    queues[0].drain();
    ok!(comm_abort(comms[2]));
    queues[1].drain();
    assert_eq!(async_error(comms[1]), 6);
    assert_eq!(nccl!(bcast(at(&mut data), 1, I32, 0, comms[1], null_mut())), 6);
    ok!(comm_abort(comms[1]));
}
