//! A library or a driver that cannot be used is an error, never a run on the reference.

use crate::sandbox::{Expect, Sandbox, assert_holds, compile, reference_library};

fn build(sandbox: &Sandbox, name: &str, source: &str) {
    sandbox.write("source.c", source);
    compile(&sandbox.path("source.c"), &sandbox.path(name), &[]);
}

#[test]
fn an_unusable_library_is_named_with_the_cause() {
    let sandbox = Sandbox::new();
    build(&sandbox, "partial.so", "int ncclGetVersion(int *version) { return 0; }");
    let mut foreign = std::fs::read(sandbox.path("partial.so")).unwrap();
    const MACHINE_AT: usize = 18;
    const S390: u8 = 22;
    foreign[MACHINE_AT] = S390;
    std::fs::write(sandbox.path("foreign.so"), foreign).unwrap();
    for (library, cause) in [
        ("./missing.so", "No such file"),
        ("partial.so", "lacks ncclGetUniqueId"),
        ("foreign.so", "another architecture"),
        ("source.c", "source.c: "),
    ] {
        assert_holds(&sandbox.suite(&format!("--library {library}")).exits(3), &[library, cause]);
    }
    assert_holds(
        &sandbox.faulty("crash_on_load", "").exits(3),
        &["cannot load the library", "SIGSEGV"],
    );
    assert_holds(&sandbox.suite("--runtime cuda").exits(3), &["host runtime only"]);
}

#[test]
fn a_broken_driver_is_not_taken_for_no_driver() {
    let sandbox = Sandbox::new();
    build(&sandbox, "libcuda.so.1", "int cuInit(unsigned flags) { return 999; }");
    let found = || {
        let mut command = sandbox.suite("");
        command.env_remove("CCLCHECK_LIBRARY").env("LD_LIBRARY_PATH", sandbox.path("")).exits(3)
    };
    assert!(!found().contains("stands in"));
    std::fs::copy(reference_library(), sandbox.path("libnccl.so.2")).unwrap();
    assert_holds(&found(), &["the CUDA driver does not work: cuInit returned 999"]);
    build(&sandbox, "libcuda.so.1", "int cuInit(unsigned flags) { return 226; }");
    assert_holds(&found(), &["cuInit returned 226"]);
}

#[test]
fn the_reference_says_so_on_the_first_and_last_line_when_it_stands_in() {
    let sandbox = Sandbox::new();
    let unnamed = |words: &str| sandbox.cclcheck(words).env_remove("CCLCHECK_LIBRARY").exits(0);
    let text = unnamed("run --suite suite.yaml --runtime host");
    for line in [text.lines().next(), text.lines().last()] {
        assert_holds(line.unwrap(), &["the CPU reference stands in"]);
    }
    assert_holds(&unnamed("devices --runtime host"), &["the CPU reference", "cpu", "compatible"]);
}
