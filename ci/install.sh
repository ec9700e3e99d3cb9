#!/usr/bin/env bash
# Installs the Debian packages that the checks need, where they are missing.
set -euo pipefail

packages=(gcc groovy iproute2 openmpi-bin libamdhip64-dev libxml2-utils libc6-dev libjemalloc2
    libtcmalloc-minimal4 llvm python3-jsonschema shellcheck)

missing=()
for package in "${packages[@]}"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
done
if ((${#missing[@]})); then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
fi
