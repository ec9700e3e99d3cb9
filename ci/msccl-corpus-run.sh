#!/usr/bin/env bash
# Runs a corpus of public MSCCL files on the reference. A sound file must pass. One
# that deadlocks must pass at the size that the checker gives, and time out just above it.
set -euo pipefail
cd "$(dirname "$0")/.."

archive=${1:?name the folder that holds corpus.tar.xz}/corpus.tar.xz
if [[ -z ${CCLCHECK:-} ]]; then
    cargo build --locked --quiet
    CCLCHECK=${CARGO_TARGET_DIR:-target}/debug/cclcheck
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -xf "$archive" -C "$work"

# expect CODES ARGUMENT...
expect() {
    local code=0
    "$CCLCHECK" run --library reference "${@:2}" >"$work/log" 2>&1 || code=$?
    [[ $code == [$1] ]] && return
    cat "$work/log"
    echo "expected exit code $1, got $code: ${*:2}"
    exit 1
}

attribute() { grep -om1 " $1=\"[^\"]*" "$file" | cut -d'"' -f2; }

sound=0 deadlocking=0
while IFS= read -r -d '' file; do
    if verdict=$("$CCLCHECK" msccl check "$file"); then
        if [[ $verdict == *reduction-order* ]]; then
            expect 0 --msccl "$file" --mode threads,processes --skip /inexact/
        else
            expect 0 --msccl "$file" --mode threads,processes
        fi
        sound=$((sound + 1))
        continue
    fi
    bytes=$(grep -oPm1 'above \K\d+(?= bytes)' <<<"$verdict")
    collective=$(attribute coll) parts=$(attribute ngpus)
    [[ $collective == allreduce ]] && parts=1
    below=$((bytes / 4 / parts))
    # One with other errors too may give a wrong result, but it must end.
    ends=0
    grep -qP 'error\[(?!deadlock)' <<<"$verdict" && ends=01
    for mode in threads processes; do
        test="msccl: '$file', collective: $collective, in_place: $(attribute inplace), modes: $mode"
        expect "$ends" --case "{$test, counts: $below}" --investigate-for 0s
        expect 2 --case "{$test, counts: $((below + $(attribute nchunksperloop)))}" --timeout 1s
    done
    deadlocking=$((deadlocking + 1))
done < <(find "$work" -name '*.xml' -print0 | sort -z)

((sound > 0))
echo "$sound files ran right; $deadlocking hung just above the predicted size, and not at it"
