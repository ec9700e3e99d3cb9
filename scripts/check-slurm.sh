#!/usr/bin/env bash
# Runs the checks of ci/mpirun.sh under a throwaway Slurm, in a network of its own.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:-} != --inside ]]; then
    exec unshare --net "scripts/$(basename "$0")" --inside
fi
ip link set lo up
# Slurm resolves no name unless an interface has an address other than 127.0.0.1.
ip address add 127.0.0.2/8 dev lo

work=$(mktemp -d)
chmod 755 "$work"
daemons=()
trap 'kill "${daemons[@]}"; wait; rm -rf "$work"' EXIT

export SLURM_CONF=$work/slurm.conf HOME=$work
cat >"$SLURM_CONF" <<EOF
ClusterName=cclcheck
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work
SlurmdSpoolDir=$work
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
(umask 077 && head -c 128 /dev/urandom >"$work/munge.key")
munged --foreground --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munged.pid" --seed-file="$work/munged.seed" 2>"$work/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D 2>"$work/slurmctld.log" &
daemons+=($!)
slurmd -D -N localhost 2>"$work/slurmd.log" &
daemons+=($!)
timeout 30 bash -c 'until sinfo -h -o %t 2>/dev/null | grep -qx idle; do sleep 0.5; done' ||
    { tail "$work"/*.log && exit 1; }

ci/mpirun.sh srun -n 4
