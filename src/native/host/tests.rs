use std::ffi::c_void;
use std::sync::mpsc;

use super::stream_abi::{MAGIC, StreamAbi, Work};
use super::*;
use crate::native::runtime::Direction;

const LONG: Duration = Duration::from_secs(30);

type Action = Box<dyn FnMut() + Send>;

/// Enqueues through the C layout, as a library does.
fn enqueue(stream: &Stream, action: impl FnMut() + Send + 'static) {
    unsafe extern "C" fn run(data: *mut c_void, _: u64) {
        // SAFETY: `data` is the box below.
        unsafe { (*data.cast::<Action>())() }
    }
    unsafe extern "C" fn release(data: *mut c_void) {
        // SAFETY: as above.
        drop(unsafe { Box::from_raw(data.cast::<Action>()) });
    }
    let data = Box::into_raw(Box::new(Box::new(action) as Action)).cast();
    let abi = stream.0 as *const StreamAbi;
    // SAFETY: the stream is live.
    unsafe {
        assert_eq!((*abi).magic, MAGIC);
        assert_eq!(
            ((*abi).enqueue)(abi, &Work { data, run, release: Some(release), launch: None }),
            0
        );
    }
}

fn say(stream: &Stream, log: &mpsc::Sender<char>, letter: char) {
    let log = log.clone();
    enqueue(stream, move || log.send(letter).unwrap());
}

/// Holds the stream until the result is dropped.
fn hold(stream: &Stream) -> mpsc::Sender<()> {
    let (gate, opened) = mpsc::channel();
    enqueue(stream, move || assert!(opened.recv().is_err()));
    gate
}

fn setup() -> (HostRuntime, [Stream; 2], Event) {
    let host = HostRuntime::new();
    let (streams, event) =
        ([(); 2].map(|()| host.create_stream().unwrap()), host.create_event(EventUse::Timing));
    (host, streams, event.unwrap())
}

#[test]
fn no_allocation_begins_where_another_ends() {
    let (host, bytes) = (HostRuntime::new(), 1 << 20);
    for start in [(); 3].map(|()| host.allocate(Space::Device, bytes).unwrap()) {
        let answers =
            [0, bytes - 1, bytes].map(|offset| host.allocation_at(start + offset).unwrap());
        assert_eq!(answers, [Some(start..start + bytes), Some(start..start + bytes), None]);
    }
}

#[test]
fn there_is_one_device_with_finite_memory() {
    let host = HostRuntime::new();
    let properties = host.properties(0).unwrap();
    assert_eq!((&*properties.name, &*properties.architecture), ("CPU", "cpu"));
    assert!((1..=properties.total_bytes).contains(&host.free_bytes().unwrap()));
    assert_eq!(host.status_after(host.select(1).unwrap_err().code), DeviceStatus::Nonexistent);
    let refused = host.allocate(Space::Device, properties.total_bytes as usize + 1).unwrap_err();
    assert_eq!(host.status_after(refused.code), DeviceStatus::Unavailable);
    let address = host.allocate(Space::Pinned, 3).unwrap();
    assert_eq!(address % 256, 0);
    // SAFETY: just allocated.
    unsafe { host.free(Space::Pinned, address) }.unwrap();
}

#[test]
fn a_copy_runs_at_once_only_on_an_idle_stream() {
    let (host, [ref stream, _], _) = setup();
    let cells = [1, 2, 0].map(AtomicUsize::new);
    let copy = |from: usize| {
        let (from, to) = (cells[from].as_ptr() as usize, cells[2].as_ptr() as usize);
        let transfer =
            Transfer { from, to, bytes: size_of::<usize>(), direction: Direction::OnDevice };
        // SAFETY: the cells outlive the wait below.
        unsafe { host.copy(transfer, stream) }.unwrap();
        cells[2].load(Ordering::SeqCst)
    };
    assert_eq!(copy(0), 1);
    let gate = hold(stream);
    assert_eq!(copy(1), 1);
    assert!(!host.wait_for_stream(stream, Duration::from_millis(5)).unwrap());
    drop(gate);
    assert!(host.wait_for_stream(stream, LONG).unwrap());
    assert_eq!(cells[2].load(Ordering::SeqCst), 2);
}

#[test]
fn events_order_streams_and_time_delays() {
    let (host, [ref first, ref second], ref end) = setup();
    let (log, said) = mpsc::channel();
    let start = &host.create_event(EventUse::Timing).unwrap();
    assert!(host.wait_for_event(end, Duration::ZERO).unwrap());
    let gate = hold(first);
    host.record(start, first).unwrap();
    host.delay(first, Duration::from_millis(10)).unwrap();
    say(first, &log, 'a');
    host.record(end, first).unwrap();
    host.follow(second, end).unwrap();
    say(second, &log, 'b');
    assert!(!host.wait_for_event(end, Duration::from_millis(5)).unwrap());
    assert_eq!(host.elapsed(start, end).unwrap_err().code, 600);
    drop((gate, log));
    assert_eq!(said.iter().collect::<String>(), "ab");
    assert!(host.elapsed(start, end).unwrap() >= Duration::from_millis(10));
    let untimed = &host.create_event(EventUse::Ordering).unwrap();
    host.record(untimed, first).unwrap();
    assert!(host.elapsed(start, untimed).unwrap_err().message.contains("not made for timing"));
}

#[test]
fn a_graph_of_two_streams_replays_and_is_released() {
    let (host, [ref main, ref side], ref event) = setup();
    let (log, said) = mpsc::channel();
    let order =
        |stream, leader| host.record(event, leader).and(host.follow(stream, event)).unwrap();
    host.begin_capture(main).unwrap();
    say(main, &log, 'a');
    order(side, main);
    say(side, &log, 'b');
    order(main, side);
    say(main, &log, 'c');
    let graph = host.end_capture(main).unwrap();
    assert!(host.wait_for_stream(side, LONG).unwrap() && said.try_recv().is_err());

    let gate = hold(side);
    (0..2).for_each(|_| host.launch(&graph, side).unwrap());
    let stale = Graph(graph.0);
    host.destroy_graph(graph).unwrap();
    drop((gate, log));
    // This ends only when every callback has been released.
    assert_eq!(said.iter().collect::<String>(), "abcabc");
    assert_eq!(host.launch(&stale, side).unwrap_err().code, 400);
}

#[test]
fn captures_that_cuda_refuses_are_refused() {
    let (host, [ref main, ref side], ref event) = setup();
    let (log, said) = mpsc::channel();
    host.record(event, side).unwrap();
    host.begin_capture(main).unwrap();
    assert_eq!(host.follow(main, event).unwrap_err().code, 905);
    assert_eq!(host.wait_for_stream(main, LONG).unwrap_err().code, 900);
    host.record(event, main).and(host.follow(side, event)).unwrap();
    say(side, &log, 'a');
    assert_eq!(host.end_capture(side).unwrap_err().code, 903);
    assert_eq!(host.end_capture(main).unwrap_err().code, 904);
    assert_eq!(host.follow(side, event).unwrap_err().code, 907);
    drop(log);
    assert_eq!(said.iter().count(), 0);
}

#[test]
fn a_destroyed_stream_finishes_its_work() {
    let (host, [ref stream, _], _) = setup();
    let (log, said) = mpsc::channel();
    let gate = hold(stream);
    say(stream, &log, 'a');
    host.destroy_stream(Stream(stream.0)).unwrap();
    assert_eq!(host.delay(stream, Duration::ZERO).unwrap_err().code, 400);
    drop((gate, log));
    assert_eq!(said.iter().collect::<String>(), "a");
}

#[test]
fn the_c_example_in_the_manual_enqueues_its_work() {
    let manual = include_str!("../../../docs/reference.md");
    let source = manual.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("wrapper.c"), source).unwrap();
    let mut compiler = std::process::Command::new("cc");
    compiler.args(["-Wall", "-Werror", "-shared", "-fPIC", "-o", "wrapper.so", "wrapper.c"]);
    assert!(compiler.current_dir(&folder).status().unwrap().success());

    let (host, [ref stream, _], _) = setup();
    let byte = std::sync::atomic::AtomicU8::new(6);
    // SAFETY: the signature is the example's, and the library and the byte outlive the wait.
    unsafe {
        let wrapper = libloading::Library::new(folder.path().join("wrapper.so")).unwrap();
        let flip = wrapper.get::<unsafe extern "C" fn(*mut u8, usize) -> i32>("flip_on_stream");
        assert_eq!(flip.unwrap()(byte.as_ptr(), stream.0), 0);
        assert!(host.wait_for_stream(stream, LONG).unwrap());
    }
    assert_eq!(byte.into_inner(), 7);
}
