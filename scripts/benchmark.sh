#!/usr/bin/env bash
# Measures every figure of docs/performance.md.
#
#   scripts/benchmark.sh cpu            on the reference
#   scripts/benchmark.sh gpu LIBRARY    4 ranks on the machine's GPUs
#   scripts/benchmark.sh stand-in       8 GPUs of the stand-in for ROCm, which takes 5 s to start
#   scripts/benchmark.sh builds         a release build and the tests, each in a fresh clone
#
# CCLCHECK names another binary than the release build, and REFERENCE another libcclcheck.so.
set -euo pipefail
root=$(realpath "$(dirname "$0")/..")
cclcheck=${CCLCHECK:-$root/target/release/cclcheck}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Runs cclcheck, and sets the wall time and the peak memory of it and of its largest worker.
measure() {
    local start=$EPOCHREALTIME
    "$cclcheck" "$@" >"$work/log" 2>&1 &
    local supervisor=$!
    if [[ ${watch_memory:-} ]]; then
        supervisor_kb=0 worker_kb=0
        while kill -0 "$supervisor" 2>/dev/null; do
            supervisor_kb=$(peak_kb "$supervisor_kb" "$supervisor")
            # shellcheck disable=SC2046
            worker_kb=$(peak_kb "$worker_kb" $(pgrep -P "$supervisor"))
            sleep 0.2
        done
    fi
    wait "$supervisor" || (($? <= ${worst_accepted:-0})) || { tail -n 40 "$work/log" >&2 && exit 1; }
    seconds=$(calculate "$EPOCHREALTIME - $start")
}

# The greatest of $1 and the peak resident memory of the processes after it.
peak_kb() {
    local most=$1 process kb
    for process in "${@:2}"; do
        kb=$(awk '/^VmHWM/ { print $2 }' "/proc/$process/status" 2>/dev/null) || continue
        ((${kb:-0} <= most)) || most=$kb
    done
    echo "$most"
}

calculate() { awk "BEGIN { printf \"%.${2:-2}f\", $1 }"; }

# Runs a command that sets `seconds` $1 times, and keeps the least.
best_of() {
    local run best
    for ((run = 0; run < $1; run++)); do
        "${@:2}"
        best=$(calculate "($seconds < ${best:-$seconds} ? $seconds : ${best:-$seconds})")
    done
    seconds=$best
}

# The difference between two runs leaves start-up out.
small_cases() {
    measure run --suite "$root/benches/small.yaml" Few
    local few=$seconds
    measure run --suite "$root/benches/small.yaml" Many
    echo "small cases, 4 threads: $(calculate "9000 / ($seconds - $few)" 0) a second"
    echo "ten times the cases: $(calculate "$seconds / $few" 1)x the time ($few s, $seconds s)"
}

one_case() { measure run --case "{collective: all_reduce, counts: $1, ranks: 4, modes: threads}"; }

small_test() { measure run --suite "$root/benches/small.yaml" "$1"; }

touch_memory() {
    local start=$EPOCHREALTIME
    dd if=/dev/zero of=/dev/null bs="$1" count=1 iflag=fullblock status=none
    seconds=$(calculate "$EPOCHREALTIME - $start")
}

# TITLE RUNS FUNCTION SIZE TENFOLD_SIZE: prints how much longer the function takes with the second size.
tenfold() {
    best_of "$2" "$3" "$4"
    local tenth=$seconds
    best_of "$2" "$3" "$5"
    echo "$1: $(calculate "$seconds / $tenth" 1)x the time ($tenth s, $seconds s)"
}

default_suite() {
    measure run --known-defects --investigate-for 0
    echo "default suite: $seconds s; $(tail -n 1 "$work/log")"
    grep '^time:' "$work/log"
    measure run --suite quick --known-defects --investigate-for 0
    echo "quick suite: $seconds s; $(tail -n 1 "$work/log")"
}

on_cpu() {
    export CCLCHECK_LIBRARY=reference
    small_cases
    tenfold "ten times the cases, best of five" 5 small_test Few Many
    tenfold "ten times the count, first run" 1 one_case 10M 100M
    tenfold "ten times the count, best of five" 5 one_case 10M 100M
    measure list
    echo "list: $seconds s"
    measure run --exact "$(grep -m 1 '^Sweep.Pairs/threads/r3/all_reduce' "$work/log")"
    echo "run --exact: $seconds s"
    default_suite
    watch_memory=1 measure run --suite "$root/benches/million.yaml" --json "$work/run.jsonl"
    echo "a million cases: $seconds s, supervisor $((supervisor_kb / 1024)) MB"
    # The million cases need little memory, so it has lain unused again.
    tenfold "dd touching as much memory, first run" 1 touch_memory 320M 3200M
    (cd "$root" && cargo bench --quiet --bench oracle)
}

on_gpu() {
    export CCLCHECK_LIBRARY=${1:?name the library}
    measure --gtest_filter='-*.Channels:SendRecv.*:Standalone.*:*Bias*:*Registration:*ROCTX:Register.*' --ranks 4 --mode single
    echo "rccl suite: $seconds s; $(tail -n 1 "$work/log")"
    small_cases
    measure bench all_reduce -g 4 -b 8 -e 8M -f 2 -d all -n 1 -w 0
    echo "bench: $seconds s; $(tail -n 1 "$work/log")"
    measure bench -b 256M -e 256M -g 4 --overhead
    echo "256 MB a rank:$(grep -m 1 'checked run' "$work/log")"
    for count in 64M 1G; do
        watch_memory=1 one_case "$count"
        echo "worker memory at $count elements a rank: $((worker_kb / 1024)) MB"
    done
    default_suite
}

on_stand_in() {
    local reference=${REFERENCE:-$root/target/release/libcclcheck.so}
    local compile=(cc -shared -fPIC -pthread -DROCM=6 -DDEVICE_GIB=192 -L "$work")
    cd "$root/tests/hip_stand_in"
    "${compile[@]}" -o "$work/libamdhip64.so.5" devices.c streams.c
    "${compile[@]}" -o "$work/librccl.so.1" "-DREFERENCE=\"$reference\"" rccl.c -l:libamdhip64.so.5 -ldl
    export LD_LIBRARY_PATH=$work CCLCHECK_LIBRARY=$work/librccl.so.1 STAND_IN_START=5
    export STAND_IN_DEVICES=gfx942,gfx942,gfx942,gfx942,gfx942,gfx942,gfx942,gfx942
    # A CPU would spend longer on the large cases than on all the starts.
    local skips
    mapfile -t skips < <("$cclcheck" list --suite rccl | grep -oE '/n[0-9]{5,}' | sort -u | sed 's/^/--skip=/')
    # A busy machine may miss RegressionTiming's limit.
    worst_accepted=1 measure run --suite rccl --investigate-for 0 "${skips[@]}"
    echo "rccl suite, $(grep -c '^layout' "$work/log") layouts: $seconds s; $(tail -n 1 "$work/log")"
    grep '^time:' "$work/log"
    # Workers that share a log file do not overlap.
    NCCL_DEBUG_FILE=/dev/null worst_accepted=1 measure run --suite rccl --investigate-for 0 "${skips[@]}"
    echo "one layout after another: $seconds s"
}

builds() {
    local command start
    for command in "build --release" test; do
        git clone --quiet "$root" "$work/clone"
        start=$SECONDS
        # shellcheck disable=SC2086
        (cd "$work/clone" && cargo $command --locked >"$work/log" 2>&1) || { tail -n 40 "$work/log" >&2 && exit 1; }
        echo "cargo $command: $((SECONDS - start)) s"
        rm -rf "$work/clone"
    done
}

case ${1:-} in
cpu) on_cpu ;;
gpu) on_gpu "${2:-}" ;;
stand-in) on_stand_in ;;
builds) builds ;;
*) sed -n '2,9s/^# \?//p' "$0" >&2 && exit 3 ;;
esac
