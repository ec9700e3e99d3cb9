#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")/.."

cargo test --locked
cargo test --locked --test cli -- --ignored schema
cargo run --locked --example custom -- --library reference --mode single,threads,processes
