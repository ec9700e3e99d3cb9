#!/usr/bin/env bash
# Counts how often `health` names a planted fault at 8 ranks on the reference, and how often it
# accuses a sound machine, idle and with a busy loop on every core.
#
#   scripts/check-health.sh [SEEDS [SOUND_RUNS]]      CCLCHECK names another binary than the release build
set -euo pipefail
cclcheck=${CCLCHECK:-$(dirname "$0")/../target/release/cclcheck}
seeds=${1:-20} sound_runs=${2:-50} failed=0 loops=()
work=$(mktemp -d)
trap 'kill "${loops[@]}" 2>/dev/null; rm -rf "$work"' EXIT
export CCLCHECK_LIBRARY=reference

on_one_host() { "$cclcheck" health --json "$work/run.jsonl" "$@"; }

on_four_hosts() {
    local task tasks=() code=0 address=127.0.0.1:$((20000 + RANDOM % 10000))
    for task in {0..7}; do
        CCLCHECK_TASK=$task CCLCHECK_TASKS=8 NCCL_HOSTID=host$((task / 2)) \
            on_one_host --rendezvous "$address" "$@" &
        tasks+=($!)
    done
    for task in "${tasks[@]}"; do wait "$task" || code=$?; done
    return "$code"
}

# KIND SEED: runs health, and sets `wanted` to the exit code and the suspects that it should give.
try() {
    local rank=$(($2 % 8)) host=$(($2 % 4))
    local peer=$(((rank + 1 + $2 % 7) % 8))
    case $1 in
    sick-gpu) wanted="1 gpu[$rank]" && on_one_host --seed "$2" --plant "sick-gpu:$rank" ;;
    slow-link) wanted="1 link[$rank,$peer]" && on_one_host --seed "$2" --plant "slow-link:$rank:$peer" ;;
    slow-host) wanted="1 host[$((2 * host)),$((2 * host + 1))]" && on_four_hosts --seed "$2" --plant "slow-host:host$host" ;;
    *) wanted="0 " && on_one_host --seed "$2" ;;
    esac
}

count() {
    local seed right=0 longest=0 start code named
    for ((seed = 1; seed <= $2; seed++)); do
        start=$SECONDS code=0
        try "$1" "$seed" >"$work/log" 2>&1 || code=$?
        ((SECONDS - start <= longest)) || longest=$((SECONDS - start))
        named=$(sed -nE 's/^\{"event":"suspect","kind":"([a-z]+)","ranks":([^]]*\]).*/\1\2/p' "$work/run.jsonl")
        if [[ "$code $named" == "$wanted" ]]; then
            right=$((right + 1))
        else
            echo "$1, seed $seed: gave '$code $named', not '$wanted'"
            failed=1
        fi
    done
    echo "$1: right in $right of $2 runs, the longest $longest s"
}

for fault in sick-gpu slow-link slow-host; do count "$fault" "$seeds"; done
count idle "$sound_runs"
for ((core = 0; core < $(nproc); core++)); do
    while :; do :; done &
    loops+=($!)
done
count loaded "$sound_runs"
exit "$failed"
