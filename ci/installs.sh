#!/usr/bin/env bash
# Installs cclcheck from a git repository and from its package archive, and runs each binary.
set -euo pipefail
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
    echo "installs: $*" >&2
    exit 1
}

# A repository of the tracked files as they are now, committed or not.
mkdir "$scratch/repository"
git ls-files -z | tar --null -T - -c | tar -x -C "$scratch/repository"
git -C "$scratch/repository" init -q
git -C "$scratch/repository" add -A
git -C "$scratch/repository" -c user.name=ci -c user.email=ci@localhost commit -qm 'To install'

# The dev build's dependencies are reused, from a copy: in its own folder an install would replace
# the libcclcheck.so that the tests load.
built=${CARGO_TARGET_DIR:-target}/debug
export CARGO_TARGET_DIR=$scratch/target CARGO_INCREMENTAL=0
mkdir -p "$CARGO_TARGET_DIR/debug"
if [[ -d $built/deps ]]; then
    tar -c --format=posix -C "$built" --exclude='*cclcheck*' .fingerprint build deps |
        tar -x -C "$CARGO_TARGET_DIR/debug"
fi

install_to() {
    cargo install --locked --debug --config profile.dev.package.cclcheck.opt-level=0 \
        --root "$scratch/$1" "${@:2}"
}

install_to from-git --git "file://$scratch/repository"

(cd "$scratch/repository" && cargo package --locked --no-verify)
archive=$(echo "$CARGO_TARGET_DIR"/package/cclcheck-*.crate)
(($(stat -c %s "$archive") < 1000000)) || fail "the archive is over 1 MB"
mkdir "$scratch/unpacked"
tar -xf "$archive" -C "$scratch/unpacked" --strip-components=1
[[ -f $scratch/unpacked/LICENSE ]] || fail "the archive has no licence"
install_to from-archive --path "$scratch/unpacked"

# The binaries must need nothing that they were built from.
rm -rf "$scratch"/{repository,unpacked,target}
mkdir "$scratch/elsewhere"
cd "$scratch/elsewhere"
for root in from-git from-archive; do
    [[ $(ls "$scratch/$root/bin") == cclcheck ]] || fail "$root: expected one binary, cclcheck"
    "$scratch/$root/bin/cclcheck" --version
    "$scratch/$root/bin/cclcheck" run Group.Roots --library reference --ranks 2 \
        --mode single,threads,processes --html "$root.html"
    grep -q '<h1>TEST_SUCCESS' "$root.html" || fail "$root: no report"
done
