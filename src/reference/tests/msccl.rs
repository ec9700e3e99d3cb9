//! MSCCL's direct interface, and the executor as a witness for the checker.

use std::ffi::CString;
use std::io::Write;
use std::ptr::null;

use super::*;
use crate::model::{Collective, Named, Protocol};
use crate::msccl::{self, Algorithm, Options, Pattern};

fn load(xml: &str) -> c_int {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(xml.as_bytes()).unwrap();
    let (path, mut handle) = (CString::new(file.path().to_str().unwrap()).unwrap(), -1);
    ok!(msccl_load(path.as_ptr(), &mut handle, 0));
    handle
}

/// One rank's input and right output, each with its offset in an in-place buffer.
fn buffers(file: &Algorithm, rank: usize, count: usize) -> [(Vec<i32>, usize); 2] {
    let n = file.ranks as usize;
    let own = rank * count..(rank + 1) * count;
    let from_all =
        |part: std::ops::Range<usize>| (0..n).flat_map(|from| values(from, part.clone())).collect();
    match file.collective.unwrap() {
        Collective::AllReduce => [(values(rank, 0..count), 0), (sums(n, 0..count), 0)],
        Collective::AllGather => [(values(rank, 0..count), own.start), (from_all(0..count), 0)],
        Collective::ReduceScatter => {
            [(values(rank, 0..n * count), 0), (sums(n, own.clone()), own.start)]
        }
        Collective::AllToAll => [(values(rank, 0..n * count), 0), (from_all(own), 0)],
        other => panic!("we have no algorithm for {other}"),
    }
}

fn is_right(
    file: &Algorithm,
    handle: c_int,
    rank: usize,
    comm: RawComm,
    count: usize,
    in_place: bool,
) -> bool {
    let [(input, input_at), (expected, output_at)] = buffers(file, rank, count);
    let (input_at, output_at) = if in_place { (input_at, output_at) } else { (0, input.len()) };
    let mut memory = vec![-7; (input_at + input.len()).max(output_at + expected.len())];
    memory[input_at..][..input.len()].copy_from_slice(&input);
    let (from, to, queue) =
        (at(&mut memory[input_at..]), at(&mut memory[output_at..]), Queue::new());
    ok!(msccl_run(
        from,
        null(),
        null(),
        to,
        null(),
        null(),
        count,
        I32,
        0,
        0,
        SUM,
        handle,
        comm,
        queue.raw()
    ));
    queue.drain();
    async_error(comm) == 0
        && memory[output_at..][..expected.len()] == expected
        && (in_place || memory[..input.len()] == input)
}

/// Runs every placement at chunks of one element, and of more than an LL message where admitted.
fn runs_right(xml: &str) -> bool {
    let (file, handle) = (msccl::read("test", xml.as_bytes()).unwrap(), load(xml));
    let ranks = file.ranks as usize;
    let per_count = if file.collective == Some(Collective::AllReduce) { 1 } else { ranks };
    let elements = [1, 4099].map(|chunk| chunk * file.chunks_per_loop as usize);
    let is_admitted =
        |&total: &usize| total == elements[0] || file.sizes().contains(&(4 * total as u64));
    let wrong = std::sync::atomic::AtomicBool::new(false);
    on_ranks(ranks, |rank, comm| {
        for total in elements.into_iter().filter(is_admitted) {
            for in_place in file.placements() {
                let is_right = is_right(&file, handle, rank, comm, total / per_count, in_place);
                wrong.fetch_or(!is_right, std::sync::atomic::Ordering::Relaxed);
            }
        }
    });
    ok!(msccl_unload(handle));
    !wrong.into_inner()
}

fn own_algorithms(rank_counts: &[u32]) -> Vec<String> {
    let mut all = Vec::new();
    for &pattern in Pattern::ALL {
        for (&collective, in_place) in
            pattern.collectives().iter().flat_map(|it| [(it, false), (it, true)])
        {
            let options = Options { protocol: Protocol::Ll, in_place, ..Options::default() };
            let counts = rank_counts.iter().filter(|_| !in_place || collective.has_placement());
            all.extend(counts.map(|&ranks| msccl::generate(pattern, collective, ranks, options)));
        }
    }
    all
}

#[test]
fn our_own_algorithms_run_right() {
    own_algorithms(&[1, 2, 5]).iter().for_each(|xml| assert!(runs_right(xml), "{xml}"));
}

#[test]
fn no_mutation_that_the_checker_calls_sound_fails() {
    let originals = own_algorithms(&[2, 3, 4]);
    let mutants = (0..1000).map(|key| msccl::mutate(&originals[key % originals.len()], key as u64));
    let is_sound =
        |xml: &String| msccl::check(&msccl::read("test", xml.as_bytes()).unwrap(), None).is_sound();
    let sound: Vec<_> = mutants.filter(is_sound).collect();
    assert!((50..900).contains(&sound.len()), "{} are sound", sound.len());
    sound.iter().for_each(|xml| assert!(runs_right(xml), "{xml}"));
}

#[test]
fn a_wrong_file_gives_a_wrong_result() {
    let xml = msccl::generate(Pattern::AllPairs, Collective::AllReduce, 2, Options::default());
    assert!(!runs_right(&xml.replace(r#"type="re""#, r#"type="cpy""#)));
}

#[test]
fn a_step_outside_its_buffer_and_a_stale_handle_are_errors() {
    let xml = msccl::generate(Pattern::Ring, Collective::AllReduce, 1, Options::default());
    let handle = load(&xml.replace(r#"dstoff="0""#, r#"dstoff="1""#));
    on_ranks(1, |_, comm| {
        let data = &mut [0; 2];
        let mut run = |handle| {
            let (data, none) = (at(data), null());
            nccl!(msccl_run(
                data,
                none,
                none,
                data,
                none,
                none,
                1,
                I32,
                0,
                0,
                SUM,
                handle,
                comm,
                null_mut()
            ))
        };
        assert_eq!([run(-1), run(handle)], [4, 5]);
        assert!(last_error(comm).contains("reaches outside buffer o"));
    });
    assert_eq!([nccl!(msccl_unload(handle)), nccl!(msccl_unload(handle))], [0, 4]);
}
