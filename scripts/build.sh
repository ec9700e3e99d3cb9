#!/usr/bin/env bash
# Builds the release binary, and clears the reports of earlier builds out of the workspace.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf reports
cargo build --release --locked
