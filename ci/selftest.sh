#!/usr/bin/env bash
# Plants each fault in the CPU reference, and fails unless the default suite catches it.
set -euo pipefail
cd "$(dirname "$0")/.."

"${CCLCHECK:-target/debug/cclcheck}" selftest --library reference
