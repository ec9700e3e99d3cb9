//! What the suite `quick` promises.

use std::collections::BTreeSet;

use crate::sandbox::{Expect, Sandbox, assert_holds};

/// These need hundreds or thousands of like calls.
const BEYOND_QUICK: [&str; 2] = ["rare-race", "counter-wraps"];

#[test]
fn it_catches_every_fault_but_those_named() {
    let sandbox = Sandbox::new();
    let listing = sandbox.cclcheck("selftest --list").exits(0);
    let names = listing.lines().filter_map(|line| line.split(' ').next());
    let (beyond, within): (Vec<_>, Vec<_>) = names.partition(|it| BEYOND_QUICK.contains(it));
    assert_eq!(beyond.len(), BEYOND_QUICK.len());
    let text = sandbox.cclcheck("selftest --suite quick").args(within).exits(0);
    assert_holds(&text, &["n/a       other-device ", "; 1 not applicable; the clean run passed"]);
}

#[test]
fn it_runs_every_collective_with_every_type_and_op() {
    let kernels = |suite: &str, prefix: &str| -> BTreeSet<String> {
        let ids = Sandbox::new().cclcheck(&format!("list --suite {suite} {prefix}")).exits(0);
        let up_to_count = |tokens: &str| tokens.split("/n").next().unwrap().to_owned();
        ids.lines().filter_map(|id| id.strip_prefix(prefix)).map(up_to_count).collect()
    };
    let all = kernels("default", "Sweep.Kernels/threads/r3/");
    assert!(all.contains("reduce_scatter/e5m2/premul_device"), "{all:?}");
    assert_eq!(kernels("quick", "Quick.Kernels/threads/r3/odd/"), all);
}
