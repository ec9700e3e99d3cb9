#!/usr/bin/env bash
# Strikes many short runs of `run`, `bench` and `explore` with seeded faults and signals, and fails
# on a false pass, a run that does not end, a broken report, or a process or file left behind.
#
#   scripts/soak.sh [RUNS] [SEED] [JOBS]        LOAD=1 also keeps every core busy
set -euo pipefail

# Without it, every report would be called broken.
hash xmllint || exit 3

runs=${1:-1000} seed=${2:-1} jobs=${3:-8}
cclcheck=$(realpath "${CCLCHECK:-$(dirname "$0")/../target/release/cclcheck}")
timeout_s=1
work=$(mktemp -d)
loaders=()
trap '((${#loaders[@]} == 0)) || kill "${loaders[@]}"; rm -rf "$work"' EXIT

pick() {
    shift $((RANDOM % $#))
    picked=$1
}

now_ms() { echo $((${EPOCHREALTIME/[.,]/} / 1000)); }

# Polls a command for at most $1 ms.
within() {
    local deadline=$(($(now_ms) + $1))
    shift
    until "$@"; do
        (($(now_ms) < deadline)) || return 1
        sleep 0.05
    done
}

has_passed_a_case() { grep -qs '"success"' "$1"; }
has_failed_a_case() { grep -qs '"status":"\(fail\|timeout\)"' "$1"; }
has_ended() { ! kill -0 "$1" 2>/dev/null; }
session_is_empty() { ! pgrep --session "$1" --runstates D,R,S,T >/dev/null; }

# Both can be read, and neither reads as a pass.
reports_are_sound() {
    local text
    xmllint --noout "$2" && grep -q '<failure\|<error' "$2" || return 1
    ! text=$("$cclcheck" report "$1" 2>&1) && [[ $text != *'not a line'* ]]
}

# Prints one line: the verdict, the fault, and for a hang how many ms late it was reported.
soak_one() {
    local number=$1 json=$work/$1.jsonl picked mode ranks fault expected signal='' late=-
    RANDOM=$((seed * 100003 + number))
    pick single threads processes && mode=$picked
    pick 2 3 4 && ranks=$picked
    pick all_reduce all_gather reduce_scatter broadcast all_to_all send_recv
    local collective=$picked size=$((RANDOM + 1)) junit=$work/$1.xml subcommand endless=()
    pick run bench explore && subcommand=$picked
    local command=("$cclcheck" "$subcommand" --library reference --json "$json" --junit "$junit"
        --timeout "$timeout_s" --mode "$mode" --ranks "$ranks" --seed "$number")
    pick mishap mishap worker supervisor && fault=$picked
    case $subcommand/$fault in
    run/*)
        command+=(--fail-fast --investigate-for 0 --case "{collective: $collective, counts: $size}")
        endless=(--gtest_repeat=-1)
        ;;
    bench/*)
        command+=("$collective" -b "$size" -i 64)
        [[ $fault == mishap ]] && command+=(-e "$size" -n 2 -w 0) || endless=(-e $((size + 20000)) -n 50)
        ;;
    explore/*)
        command+=(--fail-fast --shrink-for 0 --save "$work/$number.yaml")
        [[ $fault == mishap ]] && command+=(--for 300ms) || endless=(--for 1h)
        ;;
    esac
    if [[ $fault == mishap ]]; then
        pick hang crash exit stop kill && fault=$picked
        expected=1
        [[ $fault != hang && $fault != stop ]] || expected=2
        pick load unique_id init allocate fill enqueue wait check destroy exit
        fault=$fault:$picked:$((RANDOM % ranks))
        command+=(--sabotage "$fault")
    else
        command+=("${endless[@]}")
        if [[ $fault == worker ]]; then pick KILL TERM SEGV STOP; else pick INT TERM KILL; fi
        signal=$picked
        expected=$((128 + $(kill -l "$signal")))
        [[ $fault == supervisor ]] || expected=1
        [[ $signal != STOP ]] || expected=2
    fi

    # A session of its own tells what the run has started, also once the supervisor is gone.
    TMPDIR=$work/tmp setsid nice "${command[@]}" >"$work/$number.log" 2>&1 &
    local supervisor=$! verdict=ok status=0
    if [[ -n $signal ]]; then
        within 30000 has_passed_a_case "$json" || verdict=no-start
        sleep "0.0$((RANDOM % 10))"
        local targets=("$supervisor")
        [[ $fault == supervisor ]] || mapfile -t targets < <(pgrep --parent "$supervisor")
        ((${#targets[@]})) && pick "${targets[@]}" && kill -s "$signal" "$picked" || verdict=ended-early
        # It has no --fail-fast.
        if [[ $subcommand/$fault == bench/worker ]]; then
            within 30000 has_failed_a_case "$json" || verdict=unnoticed
            kill -TERM "$supervisor" && expected=143
        fi
        fault=$fault:$signal
    fi
    within 30000 has_ended "$supervisor" || { verdict=hang && kill -KILL "$supervisor"; }
    wait "$supervisor" || status=$?

    if ((status == 0)); then
        verdict=false-pass
    elif ((status != expected)) && [[ $verdict == ok ]]; then
        verdict=exit-$status
    elif ((status == 2)); then
        late=$(grep -om1 '"status":"timeout","seconds":[0-9.]*' "$json" |
            awk -F: -v timeout="$timeout_s" '{ printf "%d", ($3 - timeout) * 1000 }')
    fi
    within 2000 session_is_empty "$supervisor" || verdict=orphan
    reports_are_sound "$json" "$junit" || verdict=broken-report
    echo "$verdict $subcommand/$fault/$mode/r$ranks ${late:--}"
    [[ $verdict == ok ]] || cat "$work/$number.log" >&2
    rm -f "$work/$number".*
}

mkdir "$work/tmp"
if [[ ${LOAD:-} == 1 ]]; then
    for _ in $(seq "$(nproc)"); do
        sha256sum /dev/zero &
        loaders+=($!)
    done
fi
soakers=()
for ((job = 0; job < jobs; job++)); do
    # bash announces each child that a signal ends.
    for ((number = job; number < runs; number += jobs)); do
        soak_one "$number"
    done >>"$work/results" 2> >(grep -v 'Killed\|Terminated' >&2) &
    soakers+=($!)
done
wait "${soakers[@]}"

grep -v '^ok ' "$work/results" || true
awk -v runs="$runs" -v files="$(find "$work/tmp" -mindepth 1 | wc -l)" '
    $1 == "ok" { ok++ }
    $3 != "-" { hangs++; if ($3 > latest) latest = $3 }
    END {
        printf "%d of %d runs ended as they should; %d files left\n", ok, runs, files
        printf "%d hangs, the latest reported %d ms after its timeout\n", hangs, latest
        exit !(ok == runs && files == 0)
    }' "$work/results"
