#!/usr/bin/env bash
# Four tasks under a real launcher, on the reference: a pass, a killed task and a mismatched plan.
#
#   ci/mpirun.sh [LAUNCHER...]      the launcher must start 4 tasks; Open MPI unless given
set -euo pipefail
cd "$(dirname "$0")/.."

# Open MPI listens on every interface, so it gets a network that has only loopback.
if (($# == 0)); then
    as_root=()
    ((EUID == 0)) || as_root=(--map-root-user)
    exec unshare --net "${as_root[@]}" bash -c 'ip link set lo up && exec "$@"' - ci/mpirun.sh \
        mpirun --allow-run-as-root --oversubscribe -np 4
fi
launcher=("$@")
cclcheck=$(realpath "${CCLCHECK:-target/debug/cclcheck}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CCLCHECK_LIBRARY=reference CLUSTER_CHECK=$work

# Runs a task script under the launcher, and checks its success and what task 0 recorded.
expect() {
    local outcome=$1 recorded=$2 script=$3 status=0
    rm -f "$work/run.jsonl"
    timeout 120 "${launcher[@]}" bash -c "task=\${OMPI_COMM_WORLD_RANK:-\$SLURM_PROCID}; $script" \
        "$cclcheck" run --json "$work/run.jsonl" >"$work/log" 2>&1 || status=$?
    local actual=failure
    ((status != 0)) || actual=success
    if [[ $actual != "$outcome" ]] || ((status == 124)) || ! grep -q "$recorded" "$work/run.jsonl"; then
        cat "$work/log"
        echo "expected $outcome with $recorded, got exit code $status" >&2
        exit 1
    fi
    sleep 1
    if grep -lszxF CCLCHECK_WORKER=1 /proc/[0-9]*/environ | xargs -r grep -qszxF "CLUSTER_CHECK=$work"; then
        echo "a worker outlived the job" >&2
        exit 1
    fi
    echo "${launcher[0]}: $outcome: $(grep -o -m 1 "${recorded}[^\"]*" "$work/run.jsonl" | head -n 1)"
}

# shellcheck disable=SC2016
{
    expect success 'Group.Sequence/processes/r4/' 'exec "$0" "$@" Group.Sequence Communicator.Split Leak.Communicators'
    expect failure 'task 2 on .* has another plan' '((task != 2)) || set -- "$@" --skip f32; exec "$0" "$@" Group.'
    expect failure 'task 3 on [^ ]* is gone' '
        if ((task == 3)); then
            (until grep -qs success "$CLUSTER_CHECK/run.jsonl"; do sleep 0.1; done; kill -KILL $$) &
        fi
        exec "$0" "$@" --suite default --gtest_repeat=-1 --fail-fast Sweep.Pairs'
}
