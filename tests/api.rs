//! The Rust API. This program is both the tests and, started again, the harness under test.

use std::ffi::{c_int, c_void};
use std::process::{Command, ExitCode};

use cclcheck::{Communicator, Error, Harness, Op};
use libtest_mimic::{Arguments, Trial};

const AS_HARNESS: &str = "API_TEST_HARNESS";

fn collectives_give_their_results(comm: &Communicator) -> Result<(), Error> {
    let (rank, size) = (comm.rank(), comm.size());
    let mut id = comm.array(&[comm.id()])?;
    comm.broadcast(size - 1, &mut id)?;
    assert_eq!(id.to_vec()?, [comm.id()]);

    // Longer than a staging buffer.
    let input = comm.array(&(0..100_000).map(|i| i + rank as i32).collect::<Vec<_>>())?;
    let mut output = comm.array(&vec![0; input.len()])?;
    comm.all_reduce(&input, &mut output, Op::Max)?;
    assert!(output.to_vec()?.into_iter().eq((size as i32 - 1..).take(input.len())));

    let previous = (rank + size - 1) % size;
    comm.send_recv((rank + 1) % size, &input, previous, &mut output)?;
    assert_eq!(output.to_vec()?[7], 7 + previous as i32);
    assert!(comm.array::<half::bf16>(&[])?.to_vec()?.is_empty());
    Ok(())
}

fn bad_arguments_never_reach_the_library(comm: &Communicator) -> Result<(), Error> {
    let (input, mut output) = (comm.array(&[1u8; 4])?, comm.array(&[0u8; 5])?);
    for refused in [
        comm.all_reduce(&input, &mut output, Op::Sum),
        comm.reduce(&input, &mut output, Op::Sum),
        comm.all_gather(&input, &mut output),
        comm.reduce_scatter(&input, &mut output, Op::Sum),
        comm.reduce_to(comm.rank(), &input, Op::Sum),
        comm.broadcast(comm.size(), &mut output),
    ] {
        assert!(matches!(refused, Err(Error::Arguments(_))), "{refused:?}");
    }
    comm.all_reduce_in_place(&mut output, Op::Sum)
}

fn rank_one_panics(comm: &Communicator) -> Result<(), Error> {
    assert_ne!(comm.rank(), 1, "planted");
    comm.all_reduce_in_place(&mut comm.array(&[0f64])?, Op::Sum)
}

fn rank_one_stays_away(comm: &Communicator) -> Result<(), Error> {
    match comm.rank() {
        1 => Ok(()),
        _ => comm.all_reduce_in_place(&mut comm.array(&[0f64])?, Op::Sum),
    }
}

fn library_error_is_ignored(comm: &Communicator) -> Result<(), Error> {
    let (input, mut output) = (comm.array(&[0u8; 4])?, comm.array(&[0u8; 5])?);
    let mismatched = comm.send_recv(comm.rank(), &input, comm.rank(), &mut output);
    assert!(matches!(mismatched, Err(Error::Library { .. } | Error::Cancelled)), "{mismatched:?}");
    Ok(())
}

fn an_unknown_entry_point(comm: &Communicator, name: &str, root: c_int) -> Result<(), Error> {
    type Bcast =
        unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, *mut c_void, *mut c_void) -> c_int;
    let data = comm.array(&[comm.rank() as i32])?;
    // SAFETY: the function has this signature, and the array has one element.
    let result = unsafe {
        let bcast = std::mem::transmute::<*mut c_void, Bcast>(comm.symbol(name)?);
        bcast(data.as_ptr(), 1, data.datatype(), root, comm.raw(), comm.stream())
    };
    comm.check(name, result)?;
    comm.wait()?;
    assert_eq!(data.to_vec()?, [root]);
    Ok(())
}

/// Fails if another test holds the file.
fn holds_a_file(comm: &Communicator) -> Result<(), Error> {
    let path = std::env::var("CCLCHECK_JUNIT").unwrap() + ".held";
    if comm.rank() == 0 {
        std::fs::File::create_new(&path).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(50));
        std::fs::remove_file(&path).unwrap();
    }
    Ok(())
}

/// This program as a target of `cargo test`.
fn under_libtest() -> Result<(), libtest_mimic::Failed> {
    let report = tempfile::NamedTempFile::new()?;
    let run = |words: &[&str], code| -> std::io::Result<String> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env_clear().env(AS_HARNESS, "libtest").env("CCLCHECK_LIBRARY", "reference");
        let output = command.env("CCLCHECK_JUNIT", report.path()).args(words).output()?;
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        std::fs::read_to_string(report.path())
    };
    let junit = run(&["Api.Raw"], 101)?;
    assert!(junit.contains(r#"tests="3" skipped="1" failures="1""#), "{junit}");
    assert!(run(&["--exact", "Api.Raw/threads/r5"], 0)?.contains("1 passed"));
    assert!(run(&["Api.Holds"], 0)?.contains(r#"tests="2" skipped="0" failures="0""#));
    assert!(run(&["--exact", "Api.Raw/nowhere"], 3)?.contains("no case matches"));
    Ok(())
}

fn expect(test: &'static str, timeout: &'static str, code: i32, text: &'static str) -> [Trial; 3] {
    ["single", "threads", "processes"].map(|mode| {
        Trial::test(format!("{test} in {mode}"), move || {
            let output = Command::new(std::env::current_exe()?)
                .env_clear()
                .env(AS_HARNESS, "1")
                .args(["run", test, "--library", "reference", "--ranks", "3", "--mode", mode])
                .args(["--timeout", timeout, "--startup-timeout", "30s"])
                .output()?;
            let printed = String::from_utf8(output.stdout)?;
            assert_eq!(output.status.code(), Some(code), "{printed}");
            assert!(printed.contains(text), "{printed}");
            Ok(())
        })
    })
}

fn main() -> ExitCode {
    if let Some(way) = std::env::var_os(AS_HARNESS) {
        let raw = |name, root| move |comm: &Communicator| an_unknown_entry_point(comm, name, root);
        let harness = Harness::new()
            .test("Api.Raw", raw("ncclBcast", 1))
            .test("Api.RawRefused", raw("ncclBcast", 99))
            .test("Api.RawAbsent", raw("ncclFuture", 1))
            .test("Api.Collectives", collectives_give_their_results)
            .test("Api.BadArguments", bad_arguments_never_reach_the_library)
            .test("Api.Holds", holds_a_file)
            .test("Api.HoldsToo", holds_a_file)
            .test("Api.Panic", rank_one_panics)
            .test("Api.Hang", rank_one_stays_away)
            .test("Api.IgnoredError", library_error_is_ignored);
        return if way == "libtest" { harness.test_main() } else { harness.main() };
    }
    let trials = [
        expect("Api.Collectives", "30s", 0, "1 passed"),
        expect("Api.BadArguments", "30s", 0, "1 passed"),
        expect("Api.Panic", "30s", 1, "rank 1: TEST_FAIL: test function failed: assertion"),
        expect("Api.Hang", "500ms", 2, "in phase wait"),
        expect("Api.IgnoredError", "30s", 1, "returned 5"),
        expect("Api.Raw/", "30s", 0, "1 passed"),
        expect("Api.RawRefused", "30s", 1, "ncclBcast returned 4"),
        expect("Api.RawAbsent", "30s", 3, "skipped: the library lacks ncclFuture"),
    ];
    let mut trials = Vec::from_iter(trials.into_iter().flatten());
    trials.push(Trial::test("under_libtest", under_libtest));
    // They mostly wait.
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(6);
    libtest_mimic::run(&arguments, trials).exit_code()
}
