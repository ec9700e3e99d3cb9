#!/usr/bin/env bash
# Checks the Jenkinsfile's structure, and runs its GPU stages on libcclcheck.so.
set -euo pipefail
cd "$(dirname "$0")/.."

JAVA_HOME=${JAVA_HOME:-$(dirname "$(dirname "$(readlink -f "$(command -v java)")")")}
export JAVA_HOME
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

groovy ci/jenkins-grammar.groovy Jenkinsfile >"$work/steps"
cat "$work/steps"

# The grammar must be able to say no.
# shellcheck disable=SC2016
for fault in 's/stages {/stage {/' '/^    agent/d' 's/always/allways/' 's/{ sh /{ shell /' \
    's/sh .ci.lint.sh./sh "ci\/lint.sh ${params.FILTER}"/'; do
    sed "$fault" Jenkinsfile >"$work/faulty"
    if groovy ci/jenkins-grammar.groovy "$work/faulty" >/dev/null 2>&1; then
        echo "the grammar accepted a Jenkinsfile changed by $fault" >&2
        exit 1
    fi
done

while read -r -a step; do
    script=$(printf '%s\n' "${step[@]}" | grep -m1 '\.sh$')
    test -x "$script"
done <"$work/steps"

export CCLCHECK=target/debug/cclcheck REPORTS=$work/reports
for mode in threads processes; do
    read -r -a step < <(grep "gpu-tests.sh $mode" "$work/steps")
    env LIBRARY=target/debug/deps/libcclcheck.so FILTER=GroupCall.MixedDataType "${step[@]}" | tail -n 1
    xmllint --noout "$REPORTS/$mode.xml"
    modes=$(grep -o '"id":"[^/]*/[a-z]*' "$REPORTS/$mode.jsonl" | cut -d/ -f2 | sort -u)
    test "$modes" = "$mode"
done

expect_refusal() {
    local status=0
    env "$@" scripts/gpu-tests.sh refused 2>/dev/null || status=$?
    test "$status" = 3
}
expect_refusal LIBRARY=
expect_refusal LIBRARY=reference
expect_refusal LIBRARY=target/debug/deps/libcclcheck.so "FILTER=--help \$(touch $work/ran)"
test ! -e "$work/ran"
echo "Jenkinsfile: ok"
