#!/usr/bin/env bash
# Runs suites on $LIBRARY, and writes reports/NAME.*
#
#   LIBRARY=/path/to/librccl.so.1 [SUITE=quick] [FILTER=AllReduce] scripts/gpu-tests.sh NAME
#
# SUITE names the suites, separated by spaces. Without it they are default, rccl and msccl.
# EXPECTED_FAILURES names a file of failures to accept.
# CCLCHECK names another binary than the release build, and REPORTS another folder.
set -euo pipefail

name=${1:?give the reports a name}
library=${LIBRARY:-}
if [[ -z $library || ${library,,} == reference ]]; then
    echo "LIBRARY must name the native library under test" >&2
    exit 3
fi
read -r -a suites <<<"${SUITE:-default rccl msccl}"
reports=${REPORTS:-reports}
mkdir -p "$reports"

exec "${CCLCHECK:-$(dirname "$0")/../target/release/cclcheck}" run \
    --library="$library" "${suites[@]/#/--suite=}" \
    --junit="$reports/$name.xml" --json="$reports/$name.jsonl" --html="$reports/$name.html" \
    ${EXPECTED_FAILURES:+"--expected-failures=$EXPECTED_FAILURES"} -- ${FILTER:+"$FILTER"}
