#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."

cargo fmt --check
cargo clippy --locked --all-targets -- -D warnings
git ls-files -z .ci/run '*.sh' | xargs -0 shellcheck
