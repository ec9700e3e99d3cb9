#!/usr/bin/env bash
# All that can be proved of the HIP path without an AMD GPU. Needs libamdhip64-dev and LLVM's llc.
set -euo pipefail
cd "$(dirname "$0")/.."

# HIP's headers, its real library, real code objects, and the stand-in in every mode.
cargo test --locked --lib -- --ignored native::hip
cargo test --locked --test cli -- --ignored hip:: stack_size::

export HIP_PATH=${HIP_PATH:-/usr}
cargo clippy --locked --features hip -- -D warnings
# Unoptimised, which builds quickly but is too slow for whole suites. The folder is its own, as
# both builds would write one libcclcheck.so.
CARGO_PROFILE_DEV_OPT_LEVEL=0 cargo test --locked --features hip --test cli \
    --target-dir "${CARGO_TARGET_DIR:-target}/hip" -- --include-ignored hip:: \
    --skip the_rccl_suite --skip a_fault_that_needs --skip the_known_defects
