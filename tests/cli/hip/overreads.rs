//! `at_end` on GPUs whose allocations lie back to back.

use super::stand_in::{Ran, Rocm};
use super::{NO_RERUNS, cases};

const READS_ON: (&str, &str) = ("STAND_IN_READS_ON", "1");

fn run(condition: &str, variables: &[(&str, &str)], keys: &str) -> Ran {
    let rocm = Rocm::new(6);
    let text = format!(
        "{{suite: T, tests: [{{name: A, {keys}, datatypes: u8, ranks: 2,
           buffers: {{a: {{at_end: true}}, b: {{}}}}, steps: [fill: a, broadcast: {{from: a, to: b}}]}}]}}"
    );
    std::fs::write(rocm.path("suite.yaml"), text).unwrap();
    let words = format!("run {NO_RERUNS} --suite {}", rocm.path("suite.yaml").display());
    let variables = [variables, &[("STAND_IN_VERSION", "23004")]].concat();
    rocm.cclcheck(&format!("gfx942/{condition},gfx942/{condition}"), &variables, &words)
}

#[test]
fn one_byte_too_many_fails_though_the_library_allocates_too() {
    let litters = ("STAND_IN_LITTERS", "1");
    for (condition, modes) in [("upwards", "[single, processes]"), ("downwards", "threads")] {
        let keys = format!("modes: {modes}, memory: [device, registered, window], counts: [1, 37]");
        let sound = run(condition, &[litters], &keys);
        assert!(cases(sound.exits(0)).all(|case| case["status"] == "success"), "{}", sound.text);
        let faulty = run(condition, &[litters, READS_ON], &keys);
        faulty.exits(1).says("memory access fault");
        assert!(cases(&faulty).all(|case| case["status"] == "fail"), "{}", faulty.text);
    }
}

#[test]
fn the_buffer_ends_where_a_rounded_allocation_does() {
    let (rounds, keys) = (("STAND_IN_ROUNDS", "1"), "modes: threads, counts: 37, memory: library");
    run("upwards", &[rounds], keys).exits(0).says("1 passed");
    run("upwards", &[rounds, READS_ON], keys).exits(1).says("memory access fault");
}

#[test]
fn a_case_without_a_gap_does_not_pass() {
    let ran = run("endless", &[READS_ON], "modes: processes, counts: 37");
    assert_eq!(Vec::from_iter(cases(&ran).map(|case| &case["status"])), ["skip"]);
    ran.says("an allocation followed the device buffer with `at_end`");
}
