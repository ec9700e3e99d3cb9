#!/usr/bin/env bash
# Fuzzes the suite reader and the planner with libFuzzer, starting from the built-in suites.
#
#   scripts/fuzz-suites.sh [SECONDS]       an input that panics is kept in target/fuzz
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
work=$root/target/fuzz
mkdir -p "$work/src" "$work/corpus"
cd "$work"

# The reader is not public, so a throwaway crate takes in its source files.
cat >Cargo.toml <<EOF
[package]
name = "fuzz-suites"
edition = "2024"

[workspace]

[profile.dev]
opt-level = 1
debug = false

[dependencies]
libfuzzer-sys = "0.4"
$(grep -E '^(roxmltree|serde|serde_yaml|signal-hook|strsim|thiserror|wildmatch) ' "$root/Cargo.toml" | sort -u)
EOF
{
    echo '#![no_main] #![allow(warnings)]'
    for module in model msccl plan suite; do
        echo "#[path = \"$root/src/$module/mod.rs\"] mod $module;"
    done
    echo 'libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
        if let Ok(suites) = suite::parse("input", bytes)
            && let Ok(plan) = plan::Plan::new(suites, &Default::default(), None) {
            plan.cases().take(20).for_each(drop);
        }
    });'
} >src/main.rs

# Each test of the built-in suites is a seed of its own, as small inputs run fastest.
awk '/^  - name:/ { close(file); file = "corpus/seed-" ++count; print "suite: A\ntests:" >file }
     /^(---|[a-z#])/ { file = "" } file { print >file }' "$root"/suites/*.yaml

coverage=(passes=sancov-module llvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS="${coverage[*]/#/-C}" cargo run --quiet --target "$(rustc --print host-tuple)" -- \
    corpus -max_total_time="${1:-600}" -max_len=1024 -timeout=60 -print_final_stats=1
