#!/usr/bin/env bash
# Runs four tasks across two network namespaces: a pass, then a link that is cut mid-run.
# Needs root and iproute2.
set -euo pipefail
cd "$(dirname "$0")/.."

cclcheck=$(realpath "${CCLCHECK:-target/debug/cclcheck}")
work=$(mktemp -d)
hosts=("cclcheck-$$-a" "cclcheck-$$-b")
trap 'ip netns delete "${hosts[0]}"; ip netns delete "${hosts[1]}"; rm -rf "$work"' EXIT
ip netns add "${hosts[0]}"
ip netns add "${hosts[1]}"
ip link add wire netns "${hosts[0]}" type veth peer name wire netns "${hosts[1]}"
for side in 0 1; do
    ip -n "${hosts[side]}" address add "192.0.2.$((side + 1))/24" dev wire
    ip -n "${hosts[side]}" link set wire up
    ip -n "${hosts[side]}" link set lo up
done

export CCLCHECK_LIBRARY=reference CCLCHECK_TASKS=4 CCLCHECK_RENDEZVOUS=192.0.2.1 CCLCHECK_SECRET=$SRANDOM$SRANDOM

start_tasks() {
    tasks=()
    rm -f "$work/run.jsonl"
    for task in 0 1 2 3; do
        CCLCHECK_TASK=$task CCLCHECK_LOCAL_TASK=$((task % 2)) ip netns exec "${hosts[task / 2]}" \
            timeout 60 "$cclcheck" run --json "$work/run.jsonl" "$@" >"$work/$task.log" 2>&1 &
        tasks+=($!)
    done
}

expect_exit_codes() {
    local codes=() status
    for task in "${tasks[@]}"; do
        status=0
        wait "$task" || status=$?
        codes+=("$status")
    done
    echo "exit codes: ${codes[*]}"
    [[ ${codes[*]} == "$1" ]] || { tail -n 20 "$work"/*.log && exit 1; }
}

start_tasks Group.Sequence Sweep.Pairs
expect_exit_codes "0 0 0 0"
tail -n 1 "$work/0.log"

start_tasks --suite default --gtest_repeat=-1 --fail-fast Sweep.Pairs
timeout 30 bash -c "until grep -qs success '$work/run.jsonl'; do sleep 0.1; done"
ip -n "${hosts[1]}" link set wire down
cut_at=$SECONDS
expect_exit_codes "1 1 3 3"
echo "all tasks had ended $((SECONDS - cut_at)) s after the cut"
grep -m 1 'task [23] on .* is cut off' "$work/0.log"
