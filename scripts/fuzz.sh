#!/usr/bin/env bash
# Fuzzes a reader with libFuzzer. An input that panics is kept in target/fuzz.
#
#   scripts/fuzz.sh suites [SECONDS]               the suite reader and the planner
#   scripts/fuzz.sh import [SECONDS [FOLDER...]]   all of `import`; each folder is one job to start from
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
reader=${1:-}
work=$root/target/fuzz
corpus=$work/corpus-$reader
mkdir -p "$work/src" "$corpus"

case $reader in
suites)
    modules=(model msccl plan program suite) longest=1024
    body='if let Ok(suites) = suite::parse("input", bytes)
        && let Ok(plan) = plan::Plan::new(suites, &Default::default(), None) {
        plan.cases().take(20).for_each(drop);
    }'
    # Each test of the built-in suites is a seed of its own, as small inputs run fastest.
    awk -v corpus="$corpus" '
        /^  - name:/ { close(file); file = corpus "/seed-" ++count; print "suite: A\ntests:" >file }
        /^(---|[a-z#])/ { file = "" } file { print >file }' "$root"/suites/*.yaml
    ;;
import)
    modules=(import model program) longest=16384
    # An input is the files of up to four ranks, each ended by this mark.
    body='let path = |rank| std::path::PathBuf::from(format!("rank_{rank}"));
    let (mut rest, mut files) = (bytes, Vec::new());
    while let Some(end) = rest.windows(5).position(|it| it == b"<END>").filter(|_| files.len() < 4) {
        // A crate decodes pickles, in a process that this program cannot stand in for.
        if rest[0] == 0x80 { return; }
        std::fs::write(path(files.len()), &rest[..end]).unwrap();
        files.push(path(files.len()));
        rest = &rest[end + 5..];
    }
    let ranks = Some(1 + bytes.len() as u32 % 5);
    if let Err(reason) = import::import(&files, &import::Options { suite_name: "A".into(), ranks }) {
        assert!(!reason.contains("cannot be written as steps"), "{reason}");
    }'
    for folder in "${@:3}"; do
        for file in "$folder"/*; do
            cat "$file" && printf '<END>'
        done >"$(mktemp -p "$corpus")"
    done
    ;;
*) sed -n '2,5s/^# \?//p' "$0" >&2 && exit 3 ;;
esac
cd "$work"

# The readers are not public, so a throwaway crate takes in their source files.
cat >Cargo.toml <<EOF
[package]
name = "fuzz"
edition = "2024"

[workspace]

[profile.dev]
opt-level = 1
debug = false

[dependencies]
libfuzzer-sys = "0.4"
$(grep -E '^(aho-corasick|encoding_rs|encoding_rs_io|humantime|indexmap|libyaml-safer|pickled|postcard|roxmltree|rustix|serde|serde_json|serde_yaml|signal-hook|strsim|thiserror|walkdir|wildmatch) ' "$root/Cargo.toml")
EOF
{
    echo '#![no_main] #![allow(warnings)]'
    for module in "${modules[@]}"; do
        echo "#[path = \"$root/src/$module/mod.rs\"] mod $module;"
    done
    echo "libfuzzer_sys::fuzz_target!(|bytes: &[u8]| { $body });"
} >src/main.rs

coverage=(passes=sancov-module llvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
RUSTFLAGS="${coverage[*]/#/-C}" cargo run --quiet --target "$(rustc --print host-tuple)" -- \
    "$corpus" -max_total_time="${2:-600}" -max_len="$longest" -timeout=60 -print_final_stats=1
